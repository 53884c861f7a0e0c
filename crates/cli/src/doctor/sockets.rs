//! What makes the UDP link fast.

use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::AsFd;
use std::time::Duration;

use indicatif::HumanBytes;
use rustix::net::sockopt;
use softrdma_device::Config;
use softrdma_host::{HostAddress, set_option};

use super::{Finding, place_of};

const SEGMENT: usize = 256;
const GSO_BATCH: usize = 8 * SEGMENT;
const TIMEOUT: Duration = Duration::from_secs(2);

pub fn offloads(own: &HostAddress) -> Finding {
    const SLOWER: &str =
        "Between hosts, each packet then crosses the kernel by itself, which is slower.";
    match send_train(own) {
        Ok(GSO_BATCH) => Finding::good("a train of packets was sent as one and received as one"),
        Ok(_) => Finding::warning(
            "a train of packets was sent as one, but arrived singly",
            format_args!(
                "{SLOWER}\nTurn on tx-udp-segmentation with `ethtool -K`, and see gso_max_segs."
            ),
        ),
        Err(error) => Finding::warning(
            format_args!("a train of packets did not get through: {error}"),
            format_args!("{SLOWER}\nUse a kernel or a sandbox that has UDP_SEGMENT and UDP_GRO."),
        ),
    }
}

/// Returns the length of the first datagram to arrive.
fn send_train(own: &HostAddress) -> io::Result<usize> {
    let (receiver, sender) = (UdpSocket::bind(place_of(own))?, UdpSocket::bind(place_of(own))?);
    set_option(receiver.as_fd(), libc::SOL_UDP, libc::UDP_GRO, 1)?;
    set_option(sender.as_fd(), libc::SOL_UDP, libc::UDP_SEGMENT, SEGMENT as i32)?;
    receiver.set_read_timeout(Some(TIMEOUT))?;
    sender.send_to(&[0; GSO_BATCH], receiver.local_addr()?)?;
    receiver.recv(&mut [0; GSO_BATCH])
}

pub fn buffers(config: &Config) -> Finding {
    let wanted = config.socket_buffer_bytes();
    let size = |bytes: usize| HumanBytes(bytes as u64);
    match granted(wanted) {
        Ok(least) if least >= wanted => Finding::good(format_args!("{}, as asked", size(wanted))),
        Ok(least) => Finding::warning(
            format_args!(
                "{} of the {} asked for, so fewer packets can be under way",
                size(least),
                size(wanted)
            ),
            format_args!(
                "Outside any container, run \
                 `sudo sysctl -w net.core.rmem_max={wanted} net.core.wmem_max={wanted}`."
            ),
        ),
        Err(error) => Finding::warning(format_args!("unknown: {error}"), "Allow UDP sockets."),
    }
}

/// The smaller of the two directions' buffers.
fn granted(wanted: usize) -> io::Result<usize> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    sockopt::set_socket_recv_buffer_size(&socket, wanted)?;
    sockopt::set_socket_send_buffer_size(&socket, wanted)?;
    // Linux doubles what it grants, to cover its own overhead.
    Ok(sockopt::socket_recv_buffer_size(&socket)?.min(sockopt::socket_send_buffer_size(&socket)?)
        / 2)
}
