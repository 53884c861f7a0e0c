//! The TUN device, which lasts as long as its descriptor.

use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};

use softrdma::{Buffer, Device};
use tun_rs::{DeviceBuilder, SyncDevice};

use super::offload::Offload;
use crate::Error;
use crate::error::failed_to;
use crate::wire::HEADER_LENGTH;

const MAX_NAME: usize = 15;
/// Linux refuses these.
const RESERVED_NAMES: [&str; 5] = ["", ".", "..", "all", "default"];
/// The user may raise the MTU this far.
pub const MAX_PACKET: usize = u16::MAX as usize;
/// A frame this short is copied, so that it does not keep a long buffer while it waits.
const MAX_COPIED: usize = 2048;

pub struct Tun {
    file: SyncDevice,
    pub index: u32,
    spare: Option<Buffer>,
    offload: Option<Offload>,
}

impl Tun {
    /// The interface starts down.
    pub fn create(name: &str, offloads: bool) -> Result<Self, Error> {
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
            let file = builder.offload(offloads).build_sync()?;
            file.set_nonblocking(true)?;
            let offload = file.tcp_gso().then(Offload::new);
            Ok(Self { index: getifs::ifname_to_index(name)?, file, spare: None, offload })
        };
        create().map_err(|error: io::Error| match error.kind() {
            ErrorKind::PermissionDenied | ErrorKind::NotFound => Error::NotPermitted(error),
            _ => failed_to("make a TUN device")(error),
        })
    }

    pub fn set_mtu(&self, mtu: usize) -> Result<(), Error> {
        self.file.set_mtu(mtu as u16).map_err(failed_to("set the interface's MTU"))
    }

    pub fn bring_up(&self) -> Result<(), Error> {
        self.file.enabled(true).map_err(failed_to("bring the interface up"))
    }

    pub fn is_up(&self) -> io::Result<bool> {
        let interface = getifs::interface_by_index(self.index)?;
        Ok(interface.is_some_and(|it| it.flags().contains(getifs::Flags::UP)))
    }

    /// Gives `each` the packets of one read, each behind room for the encapsulation. Says whether there
    /// was anything to read.
    pub fn read(&mut self, device: &Device, mut each: impl FnMut(Buffer)) -> Result<bool, Error> {
        let failed = |error: io::Error| match error.raw_os_error() {
            Some(libc::EAGAIN) => Ok(false),
            Some(libc::EBADFD) => Err(Error::Deleted),
            Some(_) => Err(failed_to("read from the interface")(error)),
            // It could not be cut into segments.
            None => Ok(true),
        };
        let copy = |packet: &[u8]| {
            let mut frame = device.allocate_dirty(HEADER_LENGTH + packet.len())?;
            frame[HEADER_LENGTH..].copy_from_slice(packet);
            Ok::<_, Error>(frame)
        };
        if let Some(offload) = &mut self.offload {
            return match offload.read(&self.file) {
                Ok(mut packets) => {
                    packets.try_for_each(|it| copy(it).map(&mut each)).map(|()| true)
                }
                Err(error) => failed(error),
            };
        }
        let mut spare = match self.spare.take() {
            Some(spare) => spare,
            None => device.allocate_dirty(HEADER_LENGTH + MAX_PACKET)?,
        };
        let outcome = match self.file.recv(&mut spare[HEADER_LENGTH..]) {
            Ok(length) if HEADER_LENGTH + length > MAX_COPIED => {
                spare.truncate(HEADER_LENGTH + length);
                each(spare);
                return Ok(true);
            }
            Ok(length) => copy(&spare[HEADER_LENGTH..][..length]).map(each).map(|()| true),
            Err(error) => failed(error),
        };
        self.spare = Some(spare);
        outcome
    }

    /// For when later reads have another device.
    pub fn drop_buffers(&mut self) {
        self.spare = None;
    }

    /// It may hold the packet back until [`Self::flush`].
    pub fn write(&mut self, packet: &[u8]) -> io::Result<()> {
        match &mut self.offload {
            Some(offload) => offload.write(&self.file, packet),
            None => self.file.send(packet).map(drop),
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.offload.as_mut().map_or(Ok(()), |offload| offload.flush(&self.file))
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
    Tun::create(name, false).map(drop)
}

impl AsFd for Tun {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
