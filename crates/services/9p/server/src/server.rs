//! Listens, and admits clients.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use rustix::fs::Mode;
use rustix::net::sockopt;
use rustix::process;
use softrdma::Device;
use softrdma_ninep_protocol::MAX_MSIZE;
use softrdma_ninep_protocol::transport::{Capacity, Connection};
use softrdma_os::raise_descriptor_limit;
use softrdma_service::{AllowList, Caller, Link, Listeners, Log, Stopper};

use crate::Counters;
use crate::budget::{Budget, Resource};
use crate::export::{Export, Policy};
use crate::files::{Files, Owners};
use crate::session::{Session, Shared, Stay, Watchdog};

const MAX_CLIENTS: NonZeroUsize = NonZeroUsize::new(256).unwrap();
/// Linux's client has so many requests in flight.
const DEPTH: usize = 32;
/// What a connection and its first thread take, with room to spare.
const DESCRIPTORS_PER_CONNECTION: usize = 12;
/// TCP sends no keep-alive while a reply is on its way, and would repeat that for 15 minutes.
const DELIVERY_MILLISECONDS: u32 = 30_000;
/// How long requests in progress are given when the server stops.
const GRACE: Duration = Duration::from_secs(5);
const NAP: Duration = Duration::from_millis(10);

#[derive(Clone, Debug)]
pub struct Options {
    pub policy: Policy,
    pub allowed: AllowList,
    pub max_clients: NonZeroUsize,
}

impl Default for Options {
    fn default() -> Self {
        Self { policy: Policy::default(), allowed: AllowList::default(), max_clients: MAX_CLIENTS }
    }
}

pub struct Server {
    options: Options,
    pub listeners: Listeners,
    export: Arc<Export>,
    owners: Arc<Owners>,
    budget: Arc<Budget>,
    shared: Arc<Shared>,
    stopper: Stopper,
}

impl Server {
    /// This changes the whole process. It clears the umask, since clients have applied their own,
    /// and raises the limit on descriptors as far as it may, since a fid needs one.
    pub fn new(directory: &Path, options: Options) -> io::Result<Self> {
        if options.policy.acts_as_client && !process::geteuid().is_root() {
            return Err(io::Error::other("only root can act as its clients' users"));
        }
        let export = Arc::new(Export::open(directory, options.policy)?);
        process::umask(Mode::empty());
        Ok(Self {
            options,
            listeners: Listeners::default(),
            export,
            owners: Arc::default(),
            budget: Budget::new(raise_descriptor_limit()?),
            shared: Arc::new(Shared {
                watchdog: Watchdog::start()?,
                log: Log::default(),
                counters: Arc::default(),
            }),
            stopper: Stopper::new()?,
        })
    }

    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    pub fn counters(&self) -> Arc<Counters> {
        self.shared.counters.clone()
    }

    /// Serves until it is stopped, and then disconnects every client.
    pub fn run(mut self) {
        let (listeners, log) = (mem::take(&mut self.listeners), &self.shared.log);
        listeners.serve(
            &self.stopper,
            |peer| self.options.allowed.allows(peer),
            log,
            |caller| self.answer(caller),
        );
        self.shared.watchdog.sessions().into_iter().for_each(|session| session.end());
        let start = Instant::now();
        while self.shared.watchdog.count() > 0 && start.elapsed() < GRACE {
            thread::sleep(NAP);
        }
    }

    fn answer(&self, caller: Caller) -> io::Result<()> {
        let (peer, link) = (caller.to_string(), caller.link);
        let device = if let Link::Rdma(device, _) = &link { Some(device.clone()) } else { None };
        let capacity = Capacity { message_length: MAX_MSIZE as usize, depth: DEPTH };
        let accept = || match link {
            Link::Rdma(device, request) => Connection::accept(&device, request, capacity),
            Link::Tcp(stream) => {
                sockopt::set_tcp_user_timeout(&stream, DELIVERY_MILLISECONDS)?;
                Connection::over_tcp(stream, capacity)
            }
        };
        self.admit(peer, device, accept)
    }

    /// Dropping `accept` turns the client away.
    pub fn admit(
        &self,
        peer: String,
        device: Option<Device>,
        accept: impl FnOnce() -> io::Result<Connection>,
    ) -> io::Result<()> {
        let max_clients = self.options.max_clients;
        if self.shared.watchdog.count() >= max_clients.get() {
            return Err(io::Error::other(format!("{max_clients} clients are connected")));
        }
        let account = self.budget.open_account();
        let account = account.ok_or_else(|| io::Error::other("too few descriptors are left"))?;
        let charge = account.take(Resource::Descriptors, DESCRIPTORS_PER_CONNECTION)?;
        let files =
            Files::new(Arc::clone(&self.export), Arc::clone(&self.owners), Arc::clone(&account));
        Session::start(
            charge.for_holding(accept()?),
            Stay::begin(peer, device, &self.shared),
            files,
            account,
            Arc::clone(&self.shared),
        )
    }
}
