//! A socket's phases, from its making to its end.

use std::collections::{HashMap, VecDeque};
use std::ffi::{c_int, c_short};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use libc::{POLLERR, POLLHUP, POLLIN, POLLOUT, POLLRDHUP, POLLRDNORM, POLLWRNORM};
use softrdma_device::CompletionChannel;
use softrdma_device::cm::{EventKind, Id, IdKey, Reason};
use softrdma_os::lock;
use softrdma_rsocket::Greeting;

use super::connection::{Connection, Endpoint};
use super::options::Options;
use super::service::Service;
use super::wait::{Sleep, Sleepers};
use crate::entry::{Errno, Result};

const MAX_BACKLOG: usize = 1024;

pub struct Socket {
    /// Its descriptor's number is the socket's.
    channel: Arc<CompletionChannel>,
    state: Mutex<State>,
    /// After `state`, so that the queue pair goes before the peer is told.
    pub id: Id,
    pub is_ipv6: bool,
    service: &'static Service,
}

pub struct State {
    pub phase: Phase,
    pub options: Options,
    /// What `SO_ERROR` or the next call reports, once.
    pub error: Option<c_int>,
    has_reported_reset: bool,
    pub has_stopped_reading: bool,
    pub sleepers: Sleepers,
    /// Until the connection is established.
    listener: Weak<Socket>,
}

pub enum Phase {
    Idle,
    Listening(Backlog),
    Connecting(Box<Endpoint>),
    Connected(Box<Connection>),
    /// The connection could not be made.
    Failed,
    Closed,
}

pub struct Backlog {
    capacity: usize,
    /// Requests that wait for room. The connection manager bounds them.
    requests: VecDeque<(IdKey, Vec<u8>)>,
    establishing: HashMap<IdKey, Arc<Socket>>,
    established: VecDeque<Arc<Socket>>,
}

impl State {
    pub fn connection(&mut self) -> Result<&mut Connection> {
        match &mut self.phase {
            Phase::Connected(connection) => Ok(connection),
            Phase::Closed => {
                Err(Errno(libc::EBADF).because("another thread has closed the socket"))
            }
            _ => Err(Errno(self.error.take().unwrap_or(libc::ENOTCONN))
                .because("the socket is not connected")),
        }
    }

    pub fn events(&self) -> c_short {
        const READABLE: c_short = POLLIN | POLLRDNORM;
        const WRITABLE: c_short = POLLOUT | POLLWRNORM;
        let when = |holds: bool, events| if holds { events } else { 0 };
        when(self.error.is_some(), POLLERR)
            | match &self.phase {
                Phase::Idle => WRITABLE | POLLHUP,
                Phase::Listening(backlog) => when(!backlog.established.is_empty(), READABLE),
                Phase::Connecting(_) => 0,
                Phase::Failed | Phase::Closed => READABLE | WRITABLE | POLLHUP,
                Phase::Connected(connection) => {
                    let (stream, is_broken) = (&connection.stream, connection.is_broken);
                    let is_at_end =
                        is_broken || self.has_stopped_reading || stream.has_input_ended();
                    let is_shut = is_broken || !stream.is_writable();
                    let is_drained = stream.unread(0).is_empty();
                    when(!is_drained, READABLE)
                        | when(is_at_end, READABLE | POLLRDHUP)
                        | when(is_shut || stream.has_room(), WRITABLE)
                        // Programs written for rsockets take a hang-up for the end of the data.
                        | when(is_at_end && is_shut && is_drained, POLLHUP)
                }
            }
    }

    /// A connection that breaks before its peer has ended it may have lost data.
    fn note_reset(&mut self) {
        if let Phase::Connected(connection) = &self.phase
            && connection.is_broken
            && !connection.stream.has_input_ended()
            && !std::mem::replace(&mut self.has_reported_reset, true)
        {
            self.error = Some(libc::ECONNRESET);
        }
    }
}

impl Socket {
    pub fn new(
        service: &'static Service,
        id: Id,
        is_ipv6: bool,
        options: Options,
    ) -> Result<Arc<Self>> {
        let state = State {
            phase: Phase::Idle,
            options,
            error: None,
            has_reported_reset: false,
            has_stopped_reading: false,
            sleepers: Sleepers::default(),
            listener: Weak::new(),
        };
        let socket = Arc::new(Self {
            channel: CompletionChannel::new()?,
            state: state.into(),
            id,
            is_ipv6,
            service,
        });
        service.follow(&socket);
        Ok(socket)
    }

    pub fn number(&self) -> RawFd {
        self.channel.events.as_fd().as_raw_fd()
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Brings the state up to date. With `sleep`, any later change ends that.
    pub fn look(&self, sleep: Option<&mut Sleep>) -> MutexGuard<'_, State> {
        let mut state = self.lock();
        if let Phase::Connected(connection) = &mut state.phase {
            if sleep.is_some() {
                while self.channel.events.try_take().is_some() {}
                connection.arm();
            }
            // Their event may have gone with those.
            if connection.progress() {
                state.sleepers.wake_others();
            }
            state.note_reset();
        }
        if let Some(sleep) = sleep {
            sleep.until_readable(self.number());
            state.sleepers.add(sleep);
        }
        state
    }

    /// As the socket's own family spells it.
    pub fn shown(&self, address: SocketAddr) -> SocketAddr {
        match address.ip() {
            IpAddr::V4(ip) if self.is_ipv6 => (ip.to_ipv6_mapped(), address.port()).into(),
            _ => address,
        }
    }

    pub fn listen(&self, backlog: usize) -> Result<()> {
        let (mut state, capacity) = (self.lock(), backlog.min(MAX_BACKLOG) + 1);
        match &mut state.phase {
            Phase::Listening(backlog) => backlog.capacity = capacity,
            Phase::Idle => {
                if self.is_ipv6 && self.id.addresses()?.local.is_none() {
                    self.id.bind((std::net::Ipv6Addr::UNSPECIFIED, 0).into())?;
                }
                self.id.listen(MAX_BACKLOG)?;
                let (requests, establishing, established) = Default::default();
                state.phase =
                    Phase::Listening(Backlog { capacity, requests, establishing, established });
            }
            _ => return Err(Errno::INVALID.because("the socket is in use")),
        }
        Ok(())
    }

    pub fn accept(self: &Arc<Self>, state: &mut State) -> Result<Option<Arc<Self>>> {
        let Phase::Listening(backlog) = &mut state.phase else {
            return Err(Errno::INVALID.because("the socket does not listen"));
        };
        let accepted = backlog.established.pop_front();
        self.admit_requests(state);
        Ok(accepted)
    }

    /// The outcome comes later.
    pub fn connect(&self, destination: SocketAddr) -> Result<()> {
        let mut state = self.lock();
        let refusal = match state.phase {
            Phase::Idle => None,
            Phase::Connecting(_) => Some(libc::EALREADY),
            Phase::Failed => Some(state.error.take().unwrap_or(libc::ECONNABORTED)),
            _ => Some(libc::EISCONN),
        };
        refusal.map_or(Ok(()), |errno| {
            Err(Errno(errno).because("the socket has been used already"))
        })?;
        self.id.resolve_address(None, destination)?;
        Errno(libc::ENETUNREACH)
            .unless(self.id.addresses()?.peer.is_some(), "no device has a route there")?;
        self.id.resolve_route()?;
        let endpoint = self.endpoint(&mut state.options)?;
        self.id.connect(&endpoint.parameters())?;
        state.phase = Phase::Connecting(Box::new(endpoint));
        Ok(())
    }

    fn endpoint(&self, options: &mut Options) -> Result<Endpoint> {
        let endpoint =
            Endpoint::new(&self.id, options.sizes, &self.channel, self.service.observer())?;
        options.sizes = endpoint.sizes();
        Ok(endpoint)
    }

    /// For `exit`, which may have interrupted a call on this socket. Says whether the peer has all.
    pub fn part(&self) -> bool {
        let Ok(mut state) = self.state.try_lock() else { return false };
        let Phase::Connected(connection) = &mut state.phase else { return true };
        connection.stream.disconnect();
        connection.progress();
        connection.is_drained()
    }

    /// Its objects go now, although another thread may still hold the socket.
    pub fn close(&self) {
        let mut state = self.lock();
        if let Phase::Connected(connection) = &mut state.phase {
            connection.unmap_all();
        }
        state.phase = Phase::Closed;
        state.sleepers.wake_others();
    }

    pub fn handle_event(self: &Arc<Self>, event: EventKind) {
        let mut state = self.lock();
        let mut is_settled = None;
        match (event, &mut state.phase) {
            (EventKind::Requested { request, offer }, Phase::Listening(backlog)) => {
                backlog.requests.push_back((request, offer.data));
                self.admit_requests(&mut state);
            }
            (EventKind::Replied(offer), Phase::Connecting(_)) => {
                if let Phase::Connecting(endpoint) =
                    std::mem::replace(&mut state.phase, Phase::Failed)
                {
                    match self.establish(*endpoint, &offer.data) {
                        Ok(connection) => state.phase = Phase::Connected(Box::new(connection)),
                        Err(error) => {
                            let _ = self.id.reject(Reason::CONSUMER, &[]);
                            state.error = Some(error.0);
                        }
                    }
                }
            }
            (EventKind::Established, _) => is_settled = Some(true),
            (
                event @ (EventKind::Rejected { .. }
                | EventKind::Unreachable
                | EventKind::Disconnected { .. }
                | EventKind::DeviceRemoved),
                phase,
            ) => {
                is_settled = Some(false);
                match phase {
                    Phase::Connected(connection) => connection.stop(),
                    Phase::Connecting(_) => {
                        let errno = match event {
                            EventKind::Unreachable => libc::ETIMEDOUT,
                            EventKind::DeviceRemoved => libc::ENETDOWN,
                            _ => libc::ECONNREFUSED,
                        };
                        (state.phase, state.error) = (Phase::Failed, Some(errno));
                    }
                    _ => {}
                }
                state.note_reset();
            }
            _ => return,
        }
        state.sleepers.wake_others();
        let listener = is_settled.and_then(|_| std::mem::take(&mut state.listener).upgrade());
        drop(state);
        listener.inspect(|listener| listener.settle(self.id.key(), is_settled == Some(true)));
    }

    fn establish(&self, endpoint: Endpoint, greeting: &[u8]) -> Result<Connection> {
        let connection = endpoint.connect(&self.id, parse_greeting(greeting)?)?;
        Ok(self.id.establish().map(|()| connection)?)
    }

    /// One of the connections that this listener has accepted is made, or has failed.
    fn settle(self: &Arc<Self>, key: IdKey, is_established: bool) {
        let mut state = self.lock();
        if let Phase::Listening(backlog) = &mut state.phase {
            backlog
                .established
                .extend(backlog.establishing.remove(&key).filter(|_| is_established));
            self.admit_requests(&mut state);
            state.sleepers.wake_others();
        }
    }

    fn admit_requests(self: &Arc<Self>, State { phase, options, .. }: &mut State) {
        while let Phase::Listening(backlog) = phase
            && backlog.establishing.len() + backlog.established.len() < backlog.capacity
            && let Some((request, greeting)) = backlog.requests.pop_front()
        {
            // A request that cannot be served is rejected by its drop.
            if let Ok(socket) = self.admit(request, &greeting, options.inherited()) {
                backlog.establishing.insert(socket.id.key(), socket);
            }
        }
    }

    fn admit(
        self: &Arc<Self>,
        request: IdKey,
        greeting: &[u8],
        options: Options,
    ) -> Result<Arc<Self>> {
        let (id, greeting) = (self.id.take_request(request)?, parse_greeting(greeting)?);
        let socket = Self::new(self.service, id, self.is_ipv6, options)?;
        let mut state = socket.lock();
        let endpoint = socket.endpoint(&mut state.options)?;
        let parameters = endpoint.parameters();
        socket.id.propose(&parameters)?;
        state.phase = Phase::Connected(Box::new(endpoint.connect(&socket.id, greeting)?));
        state.listener = Arc::downgrade(self);
        socket.id.accept(&parameters)?;
        drop(state);
        Ok(socket)
    }
}

fn parse_greeting(data: &[u8]) -> Result<Greeting> {
    Greeting::parse(data).map_err(|violation| Errno(libc::EPROTO).because(violation))
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.service.forget(self.id.key());
    }
}
