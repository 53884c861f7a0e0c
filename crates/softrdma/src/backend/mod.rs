//! What the rest of the crate needs from a device. The built-in one and the system's both provide it.

pub mod built_in;
pub mod system;

use std::any::Any;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use softrdma_device::cm::Parameters;
use softrdma_device::wire::{GRH_LENGTH, Key, QKey, Qpn, Route, Trailer};
use softrdma_device::{Access, Operation, SendFlags, Sge};

use softrdma_os::Spin;

pub use self::built_in::Driver;

use crate::{Address, DeviceEvents, Error, ErrorKind, Limits, Peer, Result, Status};

/// For the calls that each message makes. It fits in a register, which an [`Error`] does not.
pub type Quick<T = ()> = Result<T, Box<Error>>;

/// The most completions that one poll gives.
pub const POLL_BATCH: usize = 16;

pub struct Description {
    pub name: String,
    pub limits: Limits,
    pub addresses: Vec<IpAddr>,
}

/// Part of a shared mapping of a sealed memfd.
#[derive(Clone, Copy)]
pub struct Extent<'a> {
    pub address: u64,
    pub length: usize,
    pub file: BorrowedFd<'a>,
    pub offset: u64,
}

/// A region or a window.
#[derive(Clone, Copy)]
pub struct Keys {
    /// The system library's pointer.
    pub handle: usize,
    pub local: Key,
    /// For a window, the key that its binding will give it.
    pub remote: Key,
}

/// An address handle.
#[derive(Clone, Copy)]
pub enum Path {
    Route(Route),
    Handle(usize),
}

/// An endpoint's options, checked against its device.
#[derive(Clone, Copy)]
pub struct Shape {
    /// The address of a datagram endpoint. A reliable one has none.
    pub local: Option<IpAddr>,
    /// It is a channel.
    pub is_fed: bool,
    pub send_depth: usize,
    pub receive_depth: usize,
    pub sges: usize,
    pub read_sges: usize,
    pub message_length: usize,
    pub receive_length: usize,
    pub descriptors: usize,
    pub unread: usize,
    pub datagram_key: QKey,
    pub spin: Spin,
}

impl Shape {
    /// What comes before a message in its receive.
    #[inline]
    pub fn header_length(&self) -> usize {
        if self.local.is_some() { GRH_LENGTH } else { 0 }
    }

    pub fn receive_sges(&self) -> usize {
        if self.is_fed { 1 } else { self.sges }
    }
}

pub struct Request {
    pub id: u64,
    pub operation: Operation,
    pub flags: SendFlags,
    /// Its part of the batch's list.
    pub sges: Range<usize>,
    pub objects: Objects,
}

/// What a request names, besides memory.
#[derive(Clone, Copy)]
pub enum Objects {
    None,
    Datagram(Path, Qpn),
    Binding { window: Keys, region: Keys },
}

/// A completion. A failed one has nothing but its id and status.
#[derive(Clone, Copy)]
pub struct Done {
    pub id: u64,
    pub outcome: Result<Details, Status>,
}

/// These mean something only for a receive.
#[derive(Clone, Copy)]
pub struct Details {
    pub length: u32,
    pub trailer: Trailer,
    pub is_write: bool,
    pub source: Qpn,
}

pub enum ConnectionEvent {
    /// A client has the server's answer, and its queue pair is ready.
    Replied { peer: Peer, read_depth: u8 },
    /// A server has the client's confirmation.
    Established,
}

/// Tells adapters apart, for as long as they are kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct AdapterId(usize);

impl AdapterId {
    #[inline]
    pub fn of(adapter: &Arc<dyn Adapter>) -> Self {
        Self(Arc::as_ptr(adapter).addr())
    }
}

pub trait Adapter: Send + Sync {
    fn is_built_in(&self) -> bool {
        false
    }

    fn add_rules(&self, _text: &str) -> Result<()> {
        Err(Error::fixed(ErrorKind::Unsupported, "only the built-in device follows fault rules"))
    }

    fn events(&self) -> Result<DeviceEvents> {
        Err(Error::fixed(ErrorKind::Unsupported, "only the built-in device reports its events"))
    }

    fn current_datagram_length(&self) -> Option<usize> {
        None
    }

    /// If it follows the host's. The caller may have heard of `wanted` sooner.
    fn current_addresses(&self, _wanted: Option<IpAddr>) -> Option<Vec<IpAddr>> {
        None
    }

    /// # Safety
    /// Until it is deregistered, the extent must stay mapped and open to whatever `access` allows, and
    /// its file must stay open.
    unsafe fn register(&self, extent: Extent<'_>, access: Access) -> Result<Keys>;

    /// # Safety
    /// `region` must be this adapter's, and not be used again.
    unsafe fn deregister(&self, region: Keys) -> Result<()>;

    fn create_window(&self) -> Result<Keys>;

    /// # Safety
    /// `window` must be this adapter's, and not be used again.
    unsafe fn destroy_window(&self, window: Keys) -> Result<()>;

    fn create_path(&self, from: IpAddr, to: IpAddr) -> Result<Path>;

    /// # Safety
    /// `path` must be this adapter's, and not be used again.
    unsafe fn destroy_path(&self, path: Path);

    /// A reliable queue pair can then take receives, and a datagram one sends too.
    fn create_queues(self: Arc<Self>, shape: &Shape) -> Result<Box<dyn Queues>>;

    fn listen(self: Arc<Self>, address: Address) -> Result<Box<dyn Listening>>;
}

/// A queue pair with its completion queue and its connection.
pub trait Queues: Send {
    fn number(&self) -> Qpn;

    /// Whether retrying a request also repeats the window bindings behind it, which then fail.
    fn repeats_bindings(&self) -> bool;

    /// The built-in device needs the program's threads to do its work.
    fn driver(&self) -> Option<Driver> {
        None
    }

    /// They stay open as long as `self`. The first tells of completions, and the second of
    /// connection events.
    fn descriptors(&self) -> [BorrowedFd<'_>; 2];

    /// If this fails, any of the requests may have been posted.
    ///
    /// # Safety
    /// All that the requests name must be this adapter's, and be left to it until they complete or
    /// [`Self::destroy`] succeeds.
    unsafe fn post_sends(&mut self, requests: &[Request], sges: &[Sge]) -> Quick;

    /// # Safety
    /// As for [`Self::post_sends`].
    unsafe fn post_receive(&mut self, id: u64, sges: &[Sge]) -> Quick;

    /// Appends up to [`POLL_BATCH`] completions. Says whether [`Self::next_event`] is worth a call.
    fn poll(&mut self, into: &mut Vec<Done>) -> Quick<bool>;

    /// Takes the last notification, and asks for the next.
    fn rearm(&mut self) -> Result<()>;

    fn connect(
        &mut self,
        source: Option<SocketAddr>,
        address: Address,
        parameters: Parameters,
    ) -> Result<()>;

    fn accept(&mut self, request: Box<dyn Incoming>, parameters: Parameters) -> Result<()>;

    /// Takes the connection as established, because a message has arrived on it.
    fn notice_data(&mut self);

    /// Never waits. The end of the connection is an error.
    fn next_event(&mut self) -> Result<Option<ConnectionEvent>>;

    fn join(&mut self, group: IpAddr) -> Result<()>;

    fn leave(&mut self, group: IpAddr) -> Result<()>;

    /// Puts the queue pair in the error state, and tells the peer.
    fn stop(&mut self);

    /// Destroys the queue pair, which must have left its groups. Only [`Self::descriptors`] and
    /// [`Self::rearm`] may follow.
    fn destroy(&mut self) -> Result<()>;
}

pub trait Listening: Send + Sync {
    fn address(&self) -> Address;

    fn descriptor(&self) -> BorrowedFd<'_>;

    /// Never waits.
    fn next_request(&self) -> Result<Option<(Box<dyn Incoming>, Offer)>>;
}

/// A client's terms.
pub struct Offer {
    pub peer: Peer,
    /// The reads that the client will serve.
    pub read_depth: u8,
    /// The reads that the client wants served.
    pub served_read_depth: u8,
}

/// A connection request.
pub trait Incoming: Any + Send + Sync {
    fn reject(&self, private_data: &[u8]) -> Result<()>;
}
