//! What a process's rsockets share: the devices, the table of descriptors, and the thread for connection events.

use std::collections::HashMap;
use std::os::fd::{AsFd, RawFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock, Weak};
use std::time::{Duration, Instant};

use softrdma_device::cm::{Channel, ConnectionManager, Id, IdKey, PortSpace};
use softrdma_device::{AsyncEvent, Observer};
use softrdma_os::{EventQueue, PerProcess, lock, sleep_on, spawn_background};
use softrdma_transport::QpKind;

use super::epoll::Epoll;
use super::socket::Socket;
use crate::entry::{Errno, Result, guarded};
use crate::verbs::{Context, shared_contexts};

/// How long `exit` waits for peers to take what was written.
const TIME_AT_EXIT: Duration = Duration::from_secs(10);

static SERVICE: PerProcess<(OnceLock<Service>, Mutex<()>)> = PerProcess::new();

#[derive(Clone)]
pub enum Descriptor {
    Socket(Arc<Socket>),
    Epoll(Arc<Epoll>),
}

pub struct Service {
    manager: ConnectionManager,
    events: Channel,
    /// A connection learns of its errors from its completions, so nobody reads these.
    async_events: Arc<EventQueue<AsyncEvent>>,
    cookies: AtomicU64,
    descriptors: RwLock<HashMap<RawFd, Descriptor>>,
    by_id: Mutex<HashMap<IdKey, Weak<Socket>>>,
    _contexts: Vec<Arc<Context>>,
}

impl Service {
    /// It then stays for as long as the process.
    pub fn start() -> Result<&'static Self> {
        let (service, starting) = SERVICE.get();
        let _turn = lock(starting);
        if let Some(service) = service.get() {
            return Ok(service);
        }
        let contexts = shared_contexts()?;
        let new = Self {
            manager: contexts[0].adapter().manager(&contexts[1..])?,
            events: Arc::new(EventQueue::new()?),
            async_events: Arc::new(EventQueue::new()?),
            cookies: AtomicU64::new(0),
            descriptors: RwLock::default(),
            by_id: Mutex::default(),
            _contexts: contexts,
        };
        spawn_background(c"softrdma-rs", || service.wait().serve())?;
        // SAFETY: the handler is a plain function, and this library is never unloaded.
        unsafe { libc::atexit(deliver_at_exit) };
        Ok(service.get_or_init(|| new))
    }

    /// `None` in a process that has made no rsocket, such as a forked child.
    pub fn running() -> Option<&'static Self> {
        SERVICE.existing()?.0.get()
    }

    fn serve(&self) {
        loop {
            sleep_on([self.events.as_fd()], None);
            while let Some(event) = self.events.try_take() {
                let socket = lock(&self.by_id).get(&event.id).and_then(Weak::upgrade);
                socket.into_iter().for_each(|socket| socket.handle_event(event.kind.clone()));
            }
        }
    }

    pub fn new_id(&self) -> Result<Id> {
        Ok(self.manager.create_id(Arc::clone(&self.events), PortSpace::Tcp, QpKind::Rc)?)
    }

    pub fn observer(&self) -> Observer {
        Observer {
            events: Arc::clone(&self.async_events),
            cookie: self.cookies.fetch_add(1, Relaxed),
        }
    }

    pub fn follow(&self, socket: &Arc<Socket>) {
        lock(&self.by_id).insert(socket.id.key(), Arc::downgrade(socket));
    }

    pub fn forget(&self, key: IdKey) {
        lock(&self.by_id).remove(&key);
    }

    pub fn publish(&self, number: RawFd, descriptor: Descriptor) -> RawFd {
        self.descriptors.write().unwrap_or_else(PoisonError::into_inner).insert(number, descriptor);
        number
    }

    pub fn withdraw(&self, number: RawFd) -> Option<Descriptor> {
        self.descriptors.write().unwrap_or_else(PoisonError::into_inner).remove(&number)
    }
}

pub fn find(number: RawFd) -> Option<Descriptor> {
    Service::running()?
        .descriptors
        .read()
        .unwrap_or_else(PoisonError::into_inner)
        .get(&number)
        .cloned()
}

pub fn find_socket(number: RawFd) -> Option<Arc<Socket>> {
    if let Descriptor::Socket(socket) = find(number)? { Some(socket) } else { None }
}

pub fn socket_of(number: RawFd) -> Result<Arc<Socket>> {
    find_socket(number).ok_or_else(not_ours)
}

pub fn not_ours() -> Errno {
    Errno(libc::EBADF).because("the descriptor is no rsocket of this process")
}

/// The kernel would go on sending for a TCP socket that its process has left open.
extern "C" fn deliver_at_exit() {
    let Some(Ok(sockets)) = Service::running().map(|service| service.by_id.try_lock()) else {
        return;
    };
    let sockets: Vec<_> = { sockets }.values().filter_map(Weak::upgrade).collect();
    let deadline = Instant::now() + TIME_AT_EXIT;
    let _ = guarded(|| {
        let mut open: Vec<_> = sockets.iter().collect();
        while !open.is_empty() && Instant::now() < deadline {
            open.retain(|socket| !socket.part());
            std::thread::sleep(Duration::from_micros(100));
        }
        Ok(())
    });
    std::mem::forget(sockets);
}
