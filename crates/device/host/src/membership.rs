//! A process's place on its host.

use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SocketType};
use softrdma_os::{PrivateFd, sealed_file};

use crate::connection::{Connection, SOCKET_FLAGS, until_helper_stays};
use crate::error::failed_to;
use crate::protocol::{Endpoint, Reply, Request};
use crate::retry::retry;
use crate::{Drops, HelperProgram, HostAddress, HostError, HostStatus, PartingAck, Slot};

/// How long a taken port may be one of ours: a group that is closing, or is yet to be restored.
const PORT_TIMEOUT: Duration = Duration::from_secs(2);
const SLOTS_FOR_SHARDS: u16 = 64;

/// A slot, and the connection to the helper. Drop the slot's sockets first.
///
/// Its descriptor stays the same for life, and is readable from the helper's death until a
/// successful [`Self::rejoin`], and while [`Self::take_summons`] has something.
#[derive(Debug)]
pub struct Membership {
    program: HelperProgram,
    slot: Slot,
    shard_of: Option<Slot>,
    helper: Connection,
    /// An epoll set of `helper` and `summons`.
    alarm: PrivateFd,
    parting: PrivateFd,
    /// The end to read, and the helper's.
    summons: [PrivateFd; 2],
    fd_stores: Vec<(Endpoint, [PrivateFd; 2])>,
    unreported: Drops,
    _claim: PrivateFd,
}

impl Membership {
    /// Claims a slot, and starts the helper if there is none.
    pub fn join(program: HelperProgram) -> Result<Self, HostError> {
        Self::with(program, Slot::claim(Slot::PROCESSES)?, None)
    }

    /// For a further shard of the device that has the slot `first`. These get only the lowest slots, so
    /// that most stay for processes. The device can do without, so this does not wait for a stopped helper.
    pub fn join_beside(program: HelperProgram, first: Slot) -> Result<Self, HostError> {
        if !Connection::helper_is_prompt() {
            return Err(HostError::Unresponsive);
        }
        Self::with(program, Slot::claim(SLOTS_FOR_SHARDS)?, Some(first))
    }

    fn with(
        program: HelperProgram,
        (slot, _claim): (Slot, PrivateFd),
        shard_of: Option<Slot>,
    ) -> Result<Self, HostError> {
        let alarm = epoll::create(CreateFlags::CLOEXEC).map_err(failed_to(WATCH))?.into();
        let parting = sealed_file("softrdma-parting", PartingAck::LENGTH)
            .map_err(|cause| HostError::Io { action: "make a file in memory", cause })?
            .into();
        let summons = net::socketpair(AddressFamily::UNIX, SocketType::DGRAM, SOCKET_FLAGS, None);
        let summons = <[_; 2]>::from(summons.map_err(failed_to(WATCH))?).map(PrivateFd::from);
        epoll::add(&alarm, &summons[0], EventData::new_u64(0), EventFlags::IN)
            .map_err(failed_to(WATCH))?;
        let helper = enrol(&program, slot, shard_of, [&parting, &summons[1]], &[])?;
        watch(&alarm, &helper)?;
        let (fd_stores, unreported) = Default::default();
        Ok(Self {
            program,
            slot,
            shard_of,
            helper,
            alarm,
            parting,
            summons,
            fd_stores,
            unreported,
            _claim,
        })
    }

    pub fn slot(&self) -> Slot {
        self.slot
    }

    /// Where the helper looks for a [`PartingAck`] when this process has gone.
    pub fn parting_file(&self) -> BorrowedFd<'_> {
        self.parting.as_fd()
    }

    /// This slot's non-blocking socket on port 4791 of `address`, with nothing from before queued.
    /// Options that an earlier owner set may remain, except `UDP_GRO`.
    pub fn socket(&mut self, address: &HostAddress) -> Result<PrivateFd, HostError> {
        until_helper_stays(|| self.borrow(address.into()))
    }

    /// Has `slot` receive on `address` of this host, if it is this user's. A process whose peers are
    /// all local opens no port by itself.
    pub fn summon(&mut self, address: &HostAddress, slot: Slot) -> Result<(), HostError> {
        until_helper_stays(|| {
            self.rejoin()?;
            self.helper.ask(&Request::Summon(address.into(), slot), &[]).map(drop)
        })
    }

    /// A socket that a local peer has had the helper send. Packets may be waiting in it.
    /// Without descriptors to spare, this fails and leaves it for the next call.
    pub fn take_summons(&mut self) -> Result<Option<(IpAddr, PrivateFd)>, HostError> {
        let summons = match Connection::receive_from::<Endpoint>(&self.summons[0], RecvFlags::PEEK)
        {
            Err(Errno::MFILE) => {
                return Err(failed_to("take a socket from softrdma's helper")(Errno::MFILE));
            }
            Err(Errno::AGAIN) => return Ok(None),
            other => other.ok(),
        };
        let _ = net::recv(&self.summons[0], &mut [0], RecvFlags::empty());
        Ok(summons.and_then(|(endpoint, files)| {
            Some((endpoint.ip, self.keep(endpoint, files.try_into().ok()?)))
        }))
    }

    fn keep(&mut self, endpoint: Endpoint, [socket, fd_store @ ..]: [PrivateFd; 3]) -> PrivateFd {
        self.fd_stores.retain(|(held, _)| *held != endpoint);
        self.fd_stores.push((endpoint, fd_store));
        socket
    }

    /// Connects to a new helper if the last has died. The slot and its sockets stay as they are.
    pub fn rejoin(&mut self) -> Result<(), HostError> {
        if net::recv(&self.helper, &mut [0], RecvFlags::PEEK) == Err(Errno::AGAIN) {
            return Ok(());
        }
        let helper = enrol(
            &self.program,
            self.slot,
            self.shard_of,
            [&self.parting, &self.summons[1]],
            &self.fd_stores,
        )?;
        watch(&self.alarm, &helper)?;
        // Closing is not enough while a child that is about to `exec` has a copy.
        epoll::delete(&self.alarm, &self.helper).map_err(failed_to(WATCH))?;
        self.helper = helper;
        Ok(())
    }

    /// Never waits. What the helper cannot take now goes with the next report.
    pub fn report_drops(&mut self, since_last: &Drops) {
        self.unreported += *since_last;
        if self.helper.send(&Request::Drops(self.unreported), &[]).is_ok() {
            self.unreported = Drops::default();
        }
    }

    fn borrow(&mut self, endpoint: Endpoint) -> Result<PrivateFd, HostError> {
        self.rejoin()?;
        let (reply, descriptors) = self.helper.ask(&Request::Socket(endpoint), &[])?;
        match (reply, <[PrivateFd; 3]>::try_from(descriptors)) {
            (Reply::Socket, Ok(files)) => Ok(self.keep(endpoint, files)),
            (Reply::Failed(libc::EADDRINUSE), _) => Err(HostError::PortTaken(endpoint.ip)),
            (other, _) => Err(refusal("open a socket on UDP port 4791", &other)),
        }
    }
}

impl AsFd for Membership {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.alarm.as_fd()
    }
}

/// Repeats `attempt` while the port that it finds taken may be one of ours.
pub fn until_port_is_free<T, E>(
    is_taken: impl Fn(&E) -> bool,
    attempt: impl FnMut() -> Result<T, E>,
) -> Result<T, E> {
    retry(PORT_TIMEOUT, is_taken, attempt)
}

/// What this user's helper knows, if one runs. Starts none.
pub fn status() -> Result<Option<HostStatus>, HostError> {
    until_helper_stays(|| {
        let Some(helper) = Connection::find()? else { return Ok(None) };
        match helper.ask(&Request::Status, &[])?.0 {
            Reply::Status(status) => Ok(Some(status)),
            other => Err(refusal("ask softrdma's helper for its status", &other)),
        }
    })
}

const WATCH: &str = "watch softrdma's helper";

fn watch(alarm: &PrivateFd, helper: &Connection) -> Result<(), HostError> {
    // Not `IN`: a reply must not look like a death.
    epoll::add(alarm, helper, EventData::new_u64(0), EventFlags::RDHUP).map_err(failed_to(WATCH))
}

fn enrol(
    program: &HelperProgram,
    slot: Slot,
    shard_of: Option<Slot>,
    files: [&PrivateFd; 2],
    fd_stores: &[(Endpoint, [PrivateFd; 2])],
) -> Result<Connection, HostError> {
    until_helper_stays(|| {
        let helper = Connection::open(program)?;
        helper.tell(&Request::Join(slot), &files.map(AsFd::as_fd))?;
        if let Some(first) = shard_of {
            helper.tell(&Request::ShardOf(first), &[])?;
        }
        for (endpoint, ends) in fd_stores {
            match helper.ask(&Request::Restore(*endpoint), &ends.each_ref().map(AsFd::as_fd))?.0 {
                Reply::Restored => {}
                other => return Err(refusal("give a new helper its sockets", &other)),
            }
        }
        Ok(helper)
    })
}

pub(crate) fn refusal(action: &'static str, reply: &Reply) -> HostError {
    let errno = if let Reply::Failed(errno) = reply { *errno } else { libc::EPROTO };
    HostError::Io { action, cause: std::io::Error::from_raw_os_error(errno) }
}
