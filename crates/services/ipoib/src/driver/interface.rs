//! A station behind a TUN device, kept in step with the kernel's addresses, routes and groups.

use std::io::ErrorKind;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, mem, thread};

use ipnet::IpNet;
use softrdma::{Device, DeviceOptions};
use softrdma_host::ipoib_mark;

use super::carrier::{check_network, choose_peers, open_on_one_address};
use super::line::Turn;
use super::netlink::Netlink;
use super::routes::Routes;
use super::station::{Station, StationSettings};
use super::tun::Tun;
use crate::error::failed_to;
use crate::ip::{MIN_IPV6_MTU, Packet};
use crate::wire::{CONNECTED_MTU, HEADER_LENGTH, Partition, groups};
use crate::{Counter, Counters, Error};

const DESCRIPTORS: usize = 256;
/// The kernel tells nobody of a redirect, and leaves some groups in silence.
const REFRESH_INTERVAL: Duration = Duration::from_secs(5);
/// However fast the kernel's state changes, it is read no more often than this.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(2);
/// The device hears of changes beneath it by itself, so it is asked this often.
const CARRIER_INTERVAL: Duration = Duration::from_millis(500);
/// Each is given once, when its counter first moves.
const WARNINGS: [(Counter, &str); 2] = [
    (
        Counter::RoutingLoop,
        "a route sends the device's own packets into the interface, where they are dropped; \
         give the other nodes' hosts a route by another interface",
    ),
    (Counter::AddressConflict, "another node claims one of the interface's addresses"),
];

#[derive(Clone, Debug)]
pub struct Settings {
    pub name: String,
    pub networks: Vec<IpNet>,
    pub partition: Partition,
    pub is_connected: bool,
    /// Each host as the user named it, with its addresses.
    pub peers: Vec<(String, Vec<IpAddr>)>,
}

/// Dropping it removes the interface. It displays as a line for the user.
pub struct Interface {
    tun: Tun,
    options: DeviceOptions,
    settings: Settings,
    device: Device,
    station: Station,
    netlink: Netlink,
    routes: Routes,
    carrier_checked: Instant,
    has_host_changed: bool,
    refreshed: Instant,
    refresh_at: Instant,
    warnings: Vec<(Counter, &'static str)>,
    has_warned_of_groups: bool,
}

impl Interface {
    /// When this returns, the interface is up and has its addresses.
    pub fn open(options: &DeviceOptions, settings: &Settings) -> Result<Self, Error> {
        let tun = Tun::create(&settings.name, !settings.is_connected)?;
        // The TUN device has no address yet, so none of the device's can be on it.
        let (device, gid) = open_on_one_address(options)?;
        let now = Instant::now();
        let station = start_station(now, (&device, gid), settings, Arc::default())?;
        let mut netlink = Netlink::open(tun.index).map_err(failed_to("open a netlink socket"))?;
        netlink.add_name(ipoib_mark(tun.index)).map_err(failed_to("mark the interface"))?;
        tun.set_mtu(mtu(settings, &device))?;
        tun.bring_up()?;
        for network in &settings.networks {
            netlink
                .add_address(*network)
                .map_err(failed_to(format!("add the address {network}")))?;
        }
        let mut interface = Self {
            tun,
            options: options.clone(),
            settings: settings.clone(),
            carrier_checked: now,
            has_host_changed: false,
            device,
            station,
            netlink,
            routes: Routes::default(),
            refreshed: now,
            refresh_at: now,
            warnings: WARNINGS.into(),
            has_warned_of_groups: false,
        };
        interface.refresh(now)?;
        Ok(interface)
    }

    pub fn counters(&self) -> Arc<Counters> {
        Arc::clone(self.station.counters())
    }

    /// Carries packets until `stop` is readable.
    pub fn run(mut self, stop: BorrowedFd<'_>) -> Result<(), Error> {
        let counters = self.counters();
        loop {
            let (now, node) = (Instant::now(), &self.station.node);
            let timeout =
                node.poll_timeout(now).min(self.refresh_at).saturating_duration_since(now);
            let tun = node.accepts_packets(now).then(|| self.tun.as_fd());
            let [is_stopped, has_changed, has_packets] =
                self.station.wait(timeout, [Some(stop), Some(self.netlink.changes()), tun])?;
            if is_stopped {
                return Ok(());
            }
            let now = Instant::now();
            if has_changed {
                self.has_host_changed = true;
                self.netlink.clear_changes();
                self.routes.forget();
                self.refresh_soon();
            }
            if now >= self.carrier_checked + CARRIER_INTERVAL {
                let carrier = self.better_carrier();
                (self.carrier_checked, self.has_host_changed) = (now, false);
                if let Some(carrier) = carrier {
                    self = self.move_to(now, carrier)?;
                }
            }
            if now >= self.refresh_at {
                self.refresh(now)?;
            }
            if has_packets {
                self.read_packets(now)?;
            }
            let has_moved = self.station.turn(now, |packet| {
                counters.add(Counter::HostRefused, self.tun.write(packet).is_err().into());
            })?;
            counters.add(Counter::HostRefused, self.tun.flush().is_err().into());
            for (_, warning) in self.warnings.extract_if(.., |(it, _)| counters.get(*it) > 0) {
                tracing::warn!("{}: {warning}", self.settings.name);
            }
            if !has_moved && !has_packets {
                // The programs whose packets we carry may be waiting for this core.
                thread::yield_now();
            }
        }
    }

    /// A device and an address for the link, if the present ones no longer do.
    fn better_carrier(&self) -> Option<(Device, IpAddr)> {
        let gid = self.station.address().node.ip();
        let is_lost = !self.device.current_addresses().contains(&gid);
        let has_other_mtu =
            self.device.current_datagram_length() != self.device.limits().datagram_length;
        if !is_lost && has_other_mtu {
            return Some((self.options.clone().address(gid).open().ok()?, gid));
        }
        // Loopback was chosen for want of anything else.
        let may_leave_loopback = gid.is_loopback() && self.has_host_changed;
        if !is_lost && !may_leave_loopback {
            return None;
        }
        let (device, new) = open_on_one_address(&self.options).ok()?;
        let is_usable =
            device.current_addresses().contains(&new) && usable_peers(&self.settings, new).is_ok();
        (is_usable && !new.is_loopback()).then_some((device, new))
    }

    /// The node gets a new link address, which it announces as after a restart.
    fn move_to(mut self, now: Instant, (device, gid): (Device, IpAddr)) -> Result<Self, Error> {
        let counters = self.counters();
        drop(self.station);
        self.station = start_station(now, (&device, gid), &self.settings, counters)?;
        self.tun.drop_buffers();
        if mtu(&self.settings, &device) != mtu(&self.settings, &self.device) {
            self.tun.set_mtu(mtu(&self.settings, &device))?;
        }
        self.device = device;
        self.refresh(now)?;
        tracing::info!("the network beneath has changed: {self}");
        Ok(self)
    }

    fn read_packets(&mut self, now: Instant) -> Result<(), Error> {
        let (mut turn, mut has_report, node) = (Turn::default(), false, &mut self.station.node);
        while turn.goes_on() && node.accepts_packets(now) {
            let take = |frame: softrdma::Buffer| {
                turn.spend(frame.len());
                has_report |= Packet::parse(&frame[HEADER_LENGTH..])
                    .is_some_and(|it| it.is_membership_report());
                let route = |packet: &Packet<'_>| self.routes.next_hop(packet, &mut self.netlink);
                node.handle_packet(now, frame, route);
            };
            if !self.tun.read(&self.device, take)? {
                break;
            }
        }
        if has_report {
            self.refresh_soon();
        }
        Ok(())
    }

    fn refresh_soon(&mut self) {
        self.refresh_at = self.refreshed + MIN_REFRESH_INTERVAL;
    }

    fn refresh(&mut self, now: Instant) -> Result<(), Error> {
        (self.refreshed, self.refresh_at) = (now, now + REFRESH_INTERVAL);
        self.routes.forget();
        // An interface that is down keeps its IPv4 addresses, which another node may take over.
        let addresses = match self.tun.is_up() {
            Ok(true) => self.netlink.addresses().map_err(failed_to("list the addresses"))?,
            Ok(false) => Vec::new(),
            // Other interfaces came or went while the kernel listed them.
            Err(error) if error.kind() == ErrorKind::Interrupted => {
                self.refresh_soon();
                return Ok(());
            }
            Err(error) => return Err(failed_to("read the interface's state")(error)),
        };
        // The kernel does no neighbour discovery on a TUN device, and so has not joined these.
        let solicited = addresses.iter().filter_map(|address| match address {
            IpAddr::V4(_) => None,
            IpAddr::V6(address) => Some(groups::solicited_node(*address).into()),
        });
        if let Err(error) = self.station.set_groups(solicited.chain(self.tun.groups()))
            && !mem::replace(&mut self.has_warned_of_groups, true)
        {
            tracing::warn!("{error}; without multicast, nodes find each other only by --peer");
        }
        self.station.node.set_addresses(now, addresses);
        Ok(())
    }
}

fn start_station(
    now: Instant,
    (device, gid): (&Device, IpAddr),
    settings: &Settings,
    counters: Arc<Counters>,
) -> Result<Station, Error> {
    let (peers, &Settings { partition, is_connected, .. }) =
        (usable_peers(settings, gid)?, settings);
    let descriptors = DESCRIPTORS;
    Station::new(
        now,
        device,
        StationSettings { gid, partition, is_connected, peers, descriptors, counters },
    )
}

/// Fails if `gid` cannot carry the link.
fn usable_peers(settings: &Settings, gid: IpAddr) -> Result<Vec<IpAddr>, Error> {
    let peers = choose_peers(&settings.peers, gid)?;
    settings.networks.iter().try_for_each(|network| check_network(*network, gid, &peers))?;
    Ok(peers)
}

fn mtu(settings: &Settings, device: &Device) -> usize {
    match settings.is_connected {
        true => CONNECTED_MTU,
        false => MIN_IPV6_MTU.max(device.limits().datagram_length - HEADER_LENGTH),
    }
}

impl fmt::Display for Interface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = self.station.address();
        let mode = if address.takes_connections { "connected" } else { "datagram" };
        write!(
            f,
            "{} is up in {mode} mode with MTU {}, ",
            self.settings.name,
            mtu(&self.settings, &self.device)
        )?;
        let (device, node) = (self.device.name(), address.node);
        write!(f, "on {device} at {}, queue pair {:#08x}", node.ip(), node.number())
    }
}
