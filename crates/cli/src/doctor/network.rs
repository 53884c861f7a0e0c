//! Whether packets get through, here and to another host.

use std::io::{self, ErrorKind as IoKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::net::sockopt;
use softrdma::{Address, Channel, ConnectOptions, Device, ErrorKind, QueueOptions};
use softrdma_device::wire::{PathMtu, ROCE_PORT};
use softrdma_device::{Config, Port};
use softrdma_host::{HostAddress, set_option};

use super::{Finding, place_of};

/// Nobody listens for this, so asking disturbs no program: the connection manager itself refuses.
const UNUSED_SERVICE: u64 = u64::from_be_bytes(*b"\x02doctor?");
/// A refusal takes half a second, in case a listener is about to come.
const TIMEOUT: Duration = Duration::from_secs(5);
/// For an ICMP error to come back.
const ECHO_TIME: Duration = Duration::from_millis(500);
/// A host sends about one ICMP error a second, and the request's repeats have used those up.
const ICMP_TRIES: u32 = 4;

type Opened = softrdma::Result<Device>;

/// Sends a connection request, and expects any answer.
fn knock(device: &Device, place: SocketAddr) -> softrdma::Result<()> {
    let address = match place {
        // Only this form can name an interface. Nobody listens on port 0 either.
        SocketAddr::V6(place) if place.scope_id() != 0 => Address::Port(place.into()),
        _ => Address::Service(place.ip(), UNUSED_SERVICE),
    };
    let channel = Channel::reliable(device, &QueueOptions::new())?;
    match channel.connect(address, &ConnectOptions::new(), TIMEOUT) {
        Err(error) if !matches!(error.kind(), ErrorKind::Refused | ErrorKind::Rejected) => {
            Err(error)
        }
        _ => Ok(()),
    }
}

/// A RoCE adapter takes the packets to port 4791 before the kernel sees them.
pub fn adapter(own: &HostAddress) -> Option<Finding> {
    let name = &own.interface_name;
    let directory = format!("/sys/class/net/{name}/device/infiniband");
    // A bare system call, since under `softrdma run` our own devices show there.
    rustix::fs::stat(&directory).ok()?;
    let adapter = std::fs::read_dir(directory).ok()?.next()?.ok()?;
    let seen = format!(
        "{name} belongs to the RoCE adapter {}, which takes port 4791",
        adapter.file_name().display()
    );
    Some(Finding::warning(
        seen,
        "Turn its RoCE off, or give programs another interface's `--address`.",
    ))
}

pub fn own_port(device: &Opened, own: &HostAddress, config: &Config) -> Finding {
    let (place, own) = (place_of(own), own.ip);
    let cure = match config.faults.are_on() || !config.rules.is_empty() {
        true => "Faults are on, by a flag or a SOFTRDMA_ variable. Try again without them.",
        false => "Let UDP port 4791 through this host's firewall.",
    };
    match device.as_ref().map(|device| knock(device, place)) {
        Ok(Ok(())) => Finding::good(format_args!("{own} has it, and a request to it was answered")),
        Ok(Err(error)) => Finding::failure(
            format_args!("{own} has it, but a request to it was not answered: {error}"),
            cure,
        ),
        Err(error) => {
            let text = error.to_string();
            let (seen, cure) =
                text.split_once("; ").unwrap_or((&text, "nothing works until it does"));
            Finding::failure(format_args!("the device does not open: {seen}"), sentence(cure))
        }
    }
}

fn sentence(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}

pub fn other_host(device: &Opened, port: &Port, place: SocketAddr) -> Finding {
    let host = place.ip();
    let Ok(device) = device else {
        return Finding::failure(format_args!("{host} cannot be asked"), "Mend port 4791 first.");
    };
    let Err(error) = knock(device, place) else {
        return Finding::good(format_args!("{host} answers on port 4791"));
    };
    // The device's sockets are not connected, and so hear no ICMP errors.
    let listen = |socket| (0..ICMP_TRIES).try_for_each(|_| bounce(&socket, 0));
    match probe(port, place).and_then(listen) {
        Err(error) if error.kind() == IoKind::ConnectionRefused => Finding::failure(
            format_args!("{host} is up, but nothing has its UDP port 4791"),
            "Start a program there under `softrdma run`, or a service, on that address.",
        ),
        Err(error) => Finding::failure(
            format_args!("{host} cannot be reached: {error}"),
            "Check the address, the routes and the firewalls.",
        ),
        Ok(()) => Finding::failure(
            format_args!("{host} does not answer: {error}"),
            "See that softrdma runs there, and that UDP port 4791 passes both ways, untranslated.",
        ),
    }
}

pub fn mtu(port: &Port) -> Finding {
    let (mtu, first) = (port.active_mtu(), port.main());
    let is_narrow = |it: &&HostAddress| it.mtu < mtu.ip_length(it.ip);
    let Some(narrow) = port.addresses().find(is_narrow) else {
        let more = if mtu == PathMtu::Bytes4096 { "" } else { "; 4200 or more would allow 4096" };
        let (bytes, name, theirs) = (mtu.bytes(), &first.interface_name, first.mtu);
        return Finding::good(format_args!("{bytes}, since {name} has {theirs}{more}"));
    };
    let (name, needed) = (&narrow.interface_name, mtu.ip_length(narrow.ip));
    let seen = format!("{}, which needs {needed}, but {name} has {}", mtu.bytes(), narrow.mtu);
    if narrow.interface_index == first.interface_index {
        return Finding::failure(seen, format_args!("Run `ip link set {name} mtu 1500`."));
    }
    Finding::warning(seen, format_args!("To use {name}, give programs `--address {}`.", narrow.ip))
}

pub fn path_mtu(port: &Port, place: SocketAddr) -> Finding {
    let (mtu, host) = (port.active_mtu(), place.ip());
    let needed = mtu.ip_length(host);
    let measure = || {
        let socket = probe(port, place)?;
        // Whatever comes back, the kernel then knows as much of the path as it can.
        let _ = bounce(&socket, mtu.udp_payload_length());
        let known =
            if host.is_ipv4() { sockopt::ip_mtu(&socket) } else { sockopt::ipv6_mtu(&socket) };
        io::Result::Ok(known?)
    };
    match measure() {
        Ok(path) if path >= needed => {
            Finding::good(format_args!("no router objects to a packet of {needed} bytes"))
        }
        Ok(path) => Finding::failure(
            format_args!("the way to {host} takes {path} bytes, and a full packet has {needed}"),
            format_args!(
                "Raise that, or lower the MTU of {} to {path}.",
                port.main().interface_name
            ),
        ),
        Err(error) => Finding::failure(format_args!("unknown: {error}"), "Check the routes."),
    }
}

/// A socket to port 4791 of `place`, whose packets may not be fragmented.
fn probe(port: &Port, mut place: SocketAddr) -> io::Result<UdpSocket> {
    let (any, level, option): (IpAddr, _, _) = match place {
        SocketAddr::V4(_) => (Ipv4Addr::UNSPECIFIED.into(), libc::SOL_IP, libc::IP_MTU_DISCOVER),
        SocketAddr::V6(_) => {
            (Ipv6Addr::UNSPECIFIED.into(), libc::SOL_IPV6, libc::IPV6_MTU_DISCOVER)
        }
    };
    let source =
        if port.addresses().count() == 1 { place_of(port.main()) } else { (any, 0).into() };
    let socket = UdpSocket::bind(source)?;
    set_option(socket.as_fd(), level, option, libc::IP_PMTUDISC_DO)?;
    place.set_port(ROCE_PORT);
    socket.connect(place).map(|()| socket)
}

/// Sends zeroes, which a device drops, and gives any error that comes back.
fn bounce(socket: &UdpSocket, length: u32) -> io::Result<()> {
    socket.set_read_timeout(Some(ECHO_TIME))?;
    socket.send(&vec![0; length as usize])?;
    match socket.recv(&mut [0]) {
        // With a timeout, being stopped and continued interrupts the call.
        Err(error) if !matches!(error.kind(), IoKind::WouldBlock | IoKind::Interrupted) => {
            Err(error)
        }
        _ => Ok(()),
    }
}
