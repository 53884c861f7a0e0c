//! The loop that joins the clients to the disk.

use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use slab::Slab;
use smallvec::SmallVec;
use softrdma::Buffer;
use softrdma_iser::{Completion, Disk, Request};
use softrdma_os::Spin;
use softrdma_service::{ACCEPT_PAUSE, Log, Stopper};

use crate::client::{Client, Operation};
use crate::handshake::Export;
use crate::transmission::{Command, Errno, Header, describe};

const MAX_CLIENTS: usize = 16;
/// How long requests that have begun may take to finish, once the server is told to stop.
const GRACE: Duration = Duration::from_secs(10);
/// How long a new client is kept waiting for the disk to tell its size.
const SIZE_WAIT: Duration = Duration::from_secs(1);
/// The id of that request.
const SIZE: u64 = u64::MAX;

struct Server<'a> {
    disk: &'a mut Disk,
    export: Export,
    is_asking_size: bool,
    clients: Slab<Client<UnixStream, Buffer>>,
    /// The client and the header of each request that the disk has, by its id.
    requests: Slab<(usize, Header)>,
    log: Log,
    spin: Spin,
}

/// Serves until it is stopped.
pub fn serve(
    disk: &mut Disk,
    read_only: bool,
    listener: &UnixListener,
    stop: &Stopper,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let info = disk.info();
    let export = Export {
        size: info.size(),
        block_size: info.block_size(),
        is_read_only: read_only || info.is_read_only(),
        can_trim: info.can_discard(),
    };
    let (clients, requests) = (Slab::new(), Slab::new());
    let mut server = Server {
        disk,
        export,
        is_asking_size: false,
        clients,
        requests,
        log: Log::default(),
        spin: Spin::default(),
    };

    let (mut failed_accept, mut caller_since) = (None::<Instant>, None::<Instant>);
    loop {
        failed_accept.take_if(|failure| failure.elapsed() >= ACCEPT_PAUSE);
        let wanted = if failed_accept.or(caller_since).is_none() {
            PollFlags::IN
        } else {
            PollFlags::empty()
        };
        let watched = [PollFd::new(listener, wanted), PollFd::new(stop, PollFlags::IN)];
        let [has_caller, is_stopped] = server.turn(&watched)?;
        if is_stopped {
            break;
        }
        if has_caller && caller_since.is_none() {
            server.ask_size();
            caller_since = Some(Instant::now());
        }
        if caller_since.take_if(|it| !server.is_asking_size || it.elapsed() >= SIZE_WAIT).is_some()
            && let Err(error) = server.accept(listener)
        {
            server.log.warn("cannot accept an NBD client", error);
            failed_accept = Some(Instant::now());
        }
    }
    server.clients.iter_mut().for_each(|(_, client)| client.end_input());
    let deadline = Instant::now() + GRACE;
    while !server.clients.is_empty() && Instant::now() < deadline {
        server.turn(&[])?;
    }
    Ok(())
}

impl Server<'_> {
    /// Waits for anything to happen, and deals with it. Says which of `watched` are ready.
    fn turn<const N: usize>(&mut self, watched: &[PollFd<'_>; N]) -> io::Result<[bool; N]> {
        let is_busy =
            self.spin.goes_on(Instant::now()) || self.clients.iter().any(|(_, it)| it.can_read());
        let timeout = if is_busy { Duration::ZERO } else { self.disk.arm() };
        let ready = self.wait(watched, timeout)?;
        let has_traffic = self.take_requests() | self.take_completions();
        let now = Instant::now();
        self.clients.retain(|_, client| {
            client.send();
            !client.is_done(now)
        });
        if has_traffic {
            self.spin.end();
        }
        Ok(ready)
    }

    fn wait<const N: usize>(
        &mut self,
        watched: &[PollFd<'_>; N],
        timeout: Duration,
    ) -> io::Result<[bool; N]> {
        let mut set = SmallVec::<[PollFd<'_>; MAX_CLIENTS + 3]>::from(&watched[..]);
        let waiting = || self.clients.iter().filter(|(_, it)| !it.interest().is_empty());
        set.extend(waiting().map(|(_, it)| PollFd::new(it.socket(), it.interest())));
        set.extend((!timeout.is_zero()).then(|| PollFd::new(&*self.disk, PollFlags::IN)));
        match poll(&mut set, Timespec::try_from(timeout).ok().as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let ready = std::array::from_fn(|index| !set[index].revents().is_empty());
        let mut events = [PollFlags::empty(); MAX_CLIENTS];
        waiting().zip(&set[N..]).for_each(|((key, _), polled)| events[key] = polled.revents());
        drop(set);
        self.clients.iter_mut().for_each(|(key, client)| client.notice(events[key]));
        Ok(ready)
    }

    /// NBD tells a client the size once, so each gets what the disk has by then.
    fn ask_size(&mut self) {
        if !std::mem::replace(&mut self.is_asking_size, true) {
            self.disk.submit(SIZE, Request::size());
        }
    }

    fn accept(&mut self, listener: &UnixListener) -> io::Result<()> {
        match listener.accept() {
            Ok(_) if self.clients.len() >= MAX_CLIENTS => {
                self.log
                    .warn("refused an NBD client", format_args!("there are {MAX_CLIENTS} already"));
            }
            Ok((socket, _)) => {
                socket.set_nonblocking(true)?;
                self.clients.insert(Client::new(socket, Instant::now()));
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn take_requests(&mut self) -> bool {
        let before = self.requests.len();
        for (key, client) in &mut self.clients {
            while let Some((header, operation)) = client
                .next_request(&self.export, |length| self.disk.device().allocate_dirty(length).ok())
            {
                if self.export.is_read_only && header.command.is_change() {
                    client.finish(&header, Err(Errno::Permission));
                    continue;
                }
                let request = request(&header, operation);
                self.disk.submit(self.requests.insert((key, header)) as u64, request);
            }
        }
        self.requests.len() > before
    }

    fn take_completions(&mut self) -> bool {
        let before = self.requests.len();
        while let Some(Completion { id, result, extents, .. }) = self.disk.complete(Duration::ZERO)
        {
            if id == SIZE {
                (self.is_asking_size, self.export.size) = (false, self.disk.info().size());
                continue;
            }
            let (key, header) = self.requests.remove(id as usize);
            let mut result = result.map_err(|error| {
                let errno = header.errno(error.kind());
                if errno == Errno::Io {
                    self.log
                        .warn(format_args!("a request at byte {} failed", header.offset), error);
                }
                errno
            });
            if let (Command::BlockStatus { wants_one }, Ok(_)) = (header.command, &result) {
                let data = self.disk.device().allocate_from(&describe(&extents, wants_one));
                result = data.map(Some).or(Err(Errno::NoMemory));
            }
            if header.command == Command::Flush && result.is_err() {
                self.clients.iter_mut().for_each(|(_, client)| client.doubt_changes());
            }
            self.clients[key].finish(&header, result);
        }
        self.requests.len() < before
    }
}

fn request(header: &Header, operation: Operation<Buffer>) -> Request {
    let &Header { offset, length, is_durable, .. } = header;
    let request = match operation {
        Operation::Read => Request::read(offset, length as usize),
        Operation::Write(data) => Request::write(offset, data),
        Operation::Flush => Request::flush(),
        Operation::Trim => Request::discard(offset, length.into()),
        Operation::WriteZeroes { may_unmap } => Request::zero(offset, length.into(), may_unmap),
        Operation::BlockStatus => Request::extents(offset, length.into()),
    };
    if is_durable { request.durable() } else { request }
}
