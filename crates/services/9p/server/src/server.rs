//! Listens, and admits clients.

use std::net::{SocketAddr, TcpListener};
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use ipnet::IpNet;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::Mode;
use rustix::io::retry_on_intr;
use rustix::net::sockopt;
use rustix::process;
use softrdma::{Device, Listener};
use softrdma_ninep_protocol::MAX_MSIZE;
use softrdma_ninep_protocol::transport::{Capacity, Connection};
use softrdma_os::{Bell, raise_descriptor_limit};

use crate::budget::{Budget, Resource};
use crate::export::{Export, Policy};
use crate::files::{Files, Owners};
use crate::session::{Session, Watchdog};

const MOST_CLIENTS: NonZeroUsize = NonZeroUsize::new(256).unwrap();
/// Linux's client has so many requests in flight.
const DEPTH: usize = 32;
/// What a connection and its first thread take, with room to spare.
const DESCRIPTORS_PER_CONNECTION: usize = 12;
/// TCP sends no keep-alive while a reply is on its way, and would repeat that for 15 minutes.
const DELIVERY_MILLISECONDS: u32 = 30_000;
/// Refusals are counted between two lines of the log, so that a peer cannot flood it.
const LOG_INTERVAL: Duration = Duration::from_secs(10);
/// How long requests in progress are given when the server stops.
const GRACE: Duration = Duration::from_secs(5);
const NAP: Duration = Duration::from_millis(10);

#[derive(Clone, Debug)]
pub struct Options {
    pub policy: Policy,
    /// The networks whose clients are served. With none, all are.
    pub allowed: Vec<IpNet>,
    pub most_clients: NonZeroUsize,
}

impl Default for Options {
    fn default() -> Self {
        Self { policy: Policy::default(), allowed: Vec::new(), most_clients: MOST_CLIENTS }
    }
}

enum Door {
    Rdma(Listener, Device),
    Tcp(TcpListener),
}

pub struct Server {
    options: Options,
    doors: Vec<Door>,
    export: Arc<Export>,
    owners: Arc<Owners>,
    budget: Arc<Budget>,
    watchdog: Arc<Watchdog>,
    stopper: Stopper,
}

/// Ends [`Server::run`] from another thread.
#[derive(Clone)]
pub struct Stopper(Arc<Bell>);

impl Stopper {
    pub fn stop(&self) {
        self.0.ring();
    }
}

impl Server {
    /// This changes the whole process. It clears the umask, since clients have applied their own,
    /// and raises the limit on descriptors as far as it may, since a fid needs one.
    pub fn new(directory: &Path, options: Options) -> io::Result<Self> {
        let export = Arc::new(Export::open(directory, options.policy)?);
        process::umask(Mode::empty());
        Ok(Self {
            options,
            doors: Vec::new(),
            export,
            owners: Arc::default(),
            budget: Budget::new(raise_descriptor_limit()?),
            watchdog: Watchdog::start()?,
            stopper: Stopper(Arc::new(Bell::new()?)),
        })
    }

    /// Returns the address, with the port that it got.
    pub fn listen_rdma(&mut self, device: &Device, address: SocketAddr) -> io::Result<SocketAddr> {
        let listener = Listener::bind(device, address)?;
        let port = listener.address().port().unwrap_or(address.port());
        self.doors.push(Door::Rdma(listener, device.clone()));
        Ok(SocketAddr::new(address.ip(), port))
    }

    /// Returns the address, with the port that it got.
    pub fn listen_tcp(&mut self, address: SocketAddr) -> io::Result<SocketAddr> {
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        self.doors.push(Door::Tcp(listener));
        Ok(address)
    }

    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// Serves until it is stopped, and then disconnects every client.
    pub fn run(mut self) -> io::Result<()> {
        let outcome = self.admit_until_stopped();
        self.doors.clear();
        self.watchdog.sessions().into_iter().for_each(|session| session.end());
        let start = Instant::now();
        while self.watchdog.count() > 0 && start.elapsed() < GRACE {
            thread::sleep(NAP);
        }
        outcome
    }

    fn admit_until_stopped(&self) -> io::Result<()> {
        let doors = self.doors.iter().map(|door| match door {
            Door::Rdma(listener, _) => listener.as_fd(),
            Door::Tcp(listener) => listener.as_fd(),
        });
        let all = [self.stopper.0.as_fd()].into_iter().chain(doors);
        let mut watched: Vec<_> =
            all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let mut log = RefusalLog::default();
        loop {
            retry_on_intr(|| poll(&mut watched, None))?;
            if !watched[0].revents().is_empty() {
                return Ok(());
            }
            for door in &self.doors {
                match self.answer(door) {
                    Ok(None) => {}
                    Ok(Some((peer, Ok(())))) => tracing::debug!("{peer} has connected"),
                    Ok(Some((peer, Err(error)))) => log.note(&peer, &error),
                    Err(error) => {
                        log.note(&"a client", &error);
                        // The listener may stay readable, as when descriptors have run out.
                        thread::sleep(NAP);
                    }
                }
            }
        }
    }

    /// Who was waiting, if anyone, and whether they were admitted.
    fn answer(&self, door: &Door) -> io::Result<Option<(SocketAddr, io::Result<()>)>> {
        let capacity = Capacity { message_length: MAX_MSIZE as usize, depth: DEPTH };
        Ok(match door {
            Door::Rdma(listener, device) => listener.try_request()?.map(|request| {
                let peer = request.peer().address;
                (peer, self.admit(peer, || Connection::accept(device, request, capacity)))
            }),
            Door::Tcp(listener) => match listener.accept() {
                Ok((stream, peer)) => {
                    let accept = || {
                        sockopt::set_tcp_user_timeout(&stream, DELIVERY_MILLISECONDS)?;
                        Connection::over_tcp(stream, capacity)
                    };
                    Some((peer, self.admit(peer, accept)))
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
                Err(error) => return Err(error),
            },
        })
    }

    /// Dropping `accept` turns the client away.
    pub fn admit(
        &self,
        peer: SocketAddr,
        accept: impl FnOnce() -> io::Result<Connection>,
    ) -> io::Result<()> {
        let Options { allowed, most_clients, .. } = &self.options;
        let address = peer.ip().to_canonical();
        if !allowed.is_empty() && !allowed.iter().any(|network| network.contains(&address)) {
            return Err(io::Error::other("its address is not allowed"));
        }
        if self.watchdog.count() >= most_clients.get() {
            return Err(io::Error::other(format!("{most_clients} clients are connected")));
        }
        let account = self.budget.open_account();
        let account = account.ok_or_else(|| io::Error::other("too few descriptors are left"))?;
        let charge = account.take(Resource::Descriptors, DESCRIPTORS_PER_CONNECTION)?;
        let files =
            Files::new(Arc::clone(&self.export), Arc::clone(&self.owners), Arc::clone(&account));
        Session::start(
            charge.for_holding(accept()?),
            peer,
            files,
            account,
            Arc::clone(&self.watchdog),
        )
    }
}

#[derive(Default)]
struct RefusalLog {
    last_line: Option<Instant>,
    unlogged: u64,
}

impl RefusalLog {
    fn note(&mut self, who: &dyn std::fmt::Display, why: &io::Error) {
        if self.last_line.is_some_and(|time| time.elapsed() < LOG_INTERVAL) {
            self.unlogged += 1;
            return;
        }
        self.last_line = Some(Instant::now());
        match mem::take(&mut self.unlogged) {
            0 => tracing::warn!("refused {who}: {why}"),
            more => {
                tracing::warn!("refused {who}: {why} (and {more} more since the last such line)")
            }
        }
    }
}
