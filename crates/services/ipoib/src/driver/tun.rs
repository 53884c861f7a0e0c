//! The TUN device, which lasts as long as its descriptor.

use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};

use softrdma::{Buffer, Device};
use tun_rs::{DeviceBuilder, SyncDevice};

use crate::Error;
use crate::error::failed_to;
use crate::wire::HEADER_LENGTH;

const MAX_NAME: usize = 15;
/// Linux refuses these.
const RESERVED_NAMES: [&str; 5] = ["", ".", "..", "all", "default"];
/// The user may raise the MTU this far.
const MAX_PACKET: usize = u16::MAX as usize;
/// A frame this short is copied, so that it does not keep a long buffer while it waits.
const MAX_COPIED: usize = 2048;

pub struct Tun {
    file: SyncDevice,
    pub index: u32,
    spare: Option<Buffer>,
}

impl Tun {
    /// The interface starts down.
    pub fn create(name: &str) -> Result<Self, Error> {
        let is_plain = name.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-".contains(&it));
        if !is_plain || name.len() > MAX_NAME || RESERVED_NAMES.contains(&name) {
            return Err(Error::BadName(name.into()));
        }
        // Attaching to a persistent TUN device would succeed, and leave it behind.
        if getifs::ifname_to_index(name).is_ok() {
            return Err(Error::NameTaken(name.into()));
        }
        let create = || {
            let builder = DeviceBuilder::new().name(name).enable(false).backpressure(true);
            let file = builder.build_sync()?;
            file.set_nonblocking(true)?;
            Ok(Self { index: getifs::ifname_to_index(name)?, file, spare: None })
        };
        create().map_err(|error: io::Error| match error.kind() {
            ErrorKind::PermissionDenied | ErrorKind::NotFound => Error::NotPermitted(error),
            _ => failed_to("make a TUN device")(error),
        })
    }

    pub fn bring_up(&self, mtu: usize) -> Result<(), Error> {
        let outcome = self.file.set_mtu(mtu as u16).and_then(|()| self.file.enabled(true));
        outcome.map_err(failed_to("bring the interface up"))
    }

    pub fn is_up(&self) -> io::Result<bool> {
        let interface = getifs::interface_by_index(self.index)?;
        Ok(interface.is_some_and(|it| it.flags().contains(getifs::Flags::UP)))
    }

    /// The next packet, behind room for the encapsulation.
    pub fn read(&mut self, device: &Device) -> Result<Option<Buffer>, Error> {
        let spare = match &mut self.spare {
            Some(spare) => spare,
            None => self.spare.insert(device.allocate_dirty(HEADER_LENGTH + MAX_PACKET)?),
        };
        let length = match self.file.recv(&mut spare[HEADER_LENGTH..]) {
            Ok(length) => HEADER_LENGTH + length,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
            Err(error) if error.raw_os_error() == Some(libc::EBADFD) => return Err(Error::Deleted),
            Err(error) => return Err(failed_to("read from the interface")(error)),
        };
        if length <= MAX_COPIED {
            return Ok(Some(device.allocate_from(&spare[..length])?));
        }
        spare.truncate(length);
        Ok(self.spare.take())
    }

    pub fn write(&self, packet: &[u8]) -> io::Result<()> {
        self.file.send(packet).map(drop)
    }

    /// The multicast groups that the host has joined here. A kernel may lack either IP version.
    pub fn groups(&self) -> Vec<IpAddr> {
        let ipv4 = getifs::interface_multicast_ipv4_addrs().unwrap_or_default();
        let ipv6 = getifs::interface_multicast_ipv6_addrs().unwrap_or_default();
        (ipv4.iter().map(|group| (group.index(), group.addr().into())))
            .chain(ipv6.iter().map(|group| (group.index(), group.addr().into())))
            .filter_map(|(index, group)| (index == self.index).then_some(group))
            .collect()
    }
}

/// Makes an interface and removes it again, to see whether this process may.
pub fn try_tun(name: &str) -> Result<(), Error> {
    Tun::create(name).map(drop)
}

impl AsFd for Tun {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
