//! `softrdma devices`: the devices as programs will find them. Opens nothing and starts nothing.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::process::ExitCode;
use std::time::Duration;

use serde::Serialize;
use softrdma_device::control::Remote;
use softrdma_device::{Config, Fabric, Port};
use softrdma_host::Drops;

use crate::options::DeviceOptions;
use crate::output;

/// Show the devices, their addresses, and how they are being used
#[derive(clap::Args)]
#[command(after_help = "Example:\n  softrdma devices --json")]
pub struct Devices {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    device: DeviceOptions,
}

#[derive(Serialize)]
struct Listing {
    devices: Vec<Description>,
}

#[derive(Serialize)]
struct Description {
    name: String,
    guid: String,
    link_layer: &'static str,
    lid: u16,
    port: u8,
    mtu: u32,
    gids: Vec<GidEntry>,
    processes: usize,
    /// Counted only while some process has the device open.
    drops: Option<Drops>,
    listeners: Vec<ListenerEntry>,
}

/// A port on which a process waits for the connection manager's requests.
#[derive(Serialize)]
struct ListenerEntry {
    address: IpAddr,
    port: u16,
    pid: u32,
}

#[derive(Serialize)]
struct GidEntry {
    index: usize,
    address: IpAddr,
    interface: String,
}

impl Devices {
    pub fn execute(self) -> anyhow::Result<ExitCode> {
        let devices = self
            .device
            .config()?
            .devices()
            .map(|config| Description::of(&config))
            .collect::<Result<_, _>>()?;
        output::print(&Listing { devices }, self.json)
    }
}

impl Description {
    fn of(config: &Config) -> anyhow::Result<Self> {
        let (port, status) = (Port::discover(config)?, softrdma_host::status()?);
        let gids = port.gid_entries().map(|(index, entry)| GidEntry {
            index,
            address: entry.gid.ip(),
            interface: entry.address.interface_name.clone(),
        });
        let is_here = |ip: IpAddr| {
            config.nics.is_empty() || ip.is_unspecified() || port.address(ip).is_some()
        };
        let processes = match config.nics.is_empty() {
            true => status.map_or(0, |status| status.processes),
            // The helper does not tell the devices apart.
            false => Remote::survey(Duration::from_secs(1))
                .iter()
                .flatten()
                .filter(|it| it.device == config.name())
                .count(),
        };
        let listeners = softrdma_host::cm::listeners()?
            .into_iter()
            .filter(|it| is_here(it.claim.address))
            .map(|listener| ListenerEntry {
                address: listener.claim.address,
                port: listener.claim.service.port(),
                pid: listener.pid,
            });
        Ok(Self {
            name: config.name().into(),
            link_layer: if port.fabric == Fabric::InfiniBand { "InfiniBand" } else { "Ethernet" },
            lid: port.lid(),
            guid: format!("{:016x}", u64::from_be_bytes(port.guid())),
            port: 1,
            mtu: port.active_mtu().bytes(),
            gids: gids.collect(),
            processes,
            drops: status.map(|status| status.drops),
            listeners: listeners.collect(),
        })
    }
}

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.devices.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))
    }
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, guid, link_layer, lid, port, mtu, gids, processes, drops, listeners } =
            self;
        writeln!(f, "{name}, GUID {guid}")?;
        writeln!(f, "  port {port:<6} {link_layer}, RoCE v2, MTU {mtu}, LID {lid}")?;
        for GidEntry { index, address, interface } in gids {
            writeln!(f, "  GID {index:<7} {address} on {}", interface.escape_debug())?;
        }
        write!(f, "  processes   {processes}")?;
        for &ListenerEntry { address, port, pid } in listeners {
            write!(f, "\n  listening   {}, process {pid}", SocketAddr::new(address, port))?;
        }
        if let Some(Drops { malformed, bad_crc, no_such_qp, not_admitted }) = drops {
            write!(
                f,
                "\n  dropped     {malformed} malformed, {bad_crc} with a bad CRC, \
                 {no_such_qp} for no queue pair, {not_admitted} not admitted"
            )?;
        }
        Ok(())
    }
}
