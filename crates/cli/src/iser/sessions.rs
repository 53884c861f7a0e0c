//! `softrdma iser sessions`, and the socket on which each target answers it.

use std::io::{self, ErrorKind, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::process::{self, ExitCode};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, fs, thread};

use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;
use rustix::net::sockopt::socket_peercred;
use rustix::process::{Uid, geteuid};
use serde::{Deserialize, Serialize};
use softrdma_iser_target::{Direction, Server, SessionStatus};
use softrdma_service::ACCEPT_PAUSE;

use crate::output;

/// The sockets are abstract, and so belong to the network namespace, as the targets' ports do.
const PREFIX: &str = "softrdma-iser-sessions-";
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ANSWER: u64 = 16 << 20;

/// List who is logged in to this host's targets
#[derive(clap::Args)]
#[command(after_help = "Example:\n  softrdma iser sessions --json")]
pub struct Sessions {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Listing {
    sessions: Vec<Session>,
}

#[derive(Serialize, Deserialize)]
struct Session {
    target: String,
    initiator: String,
    address: std::net::SocketAddr,
    transport: Transport,
    chap_user: Option<String>,
    seconds: u64,
    commands: u64,
    errors: u64,
    read_bytes: u64,
    written_bytes: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Transport {
    Iser,
    Tcp,
}

impl Sessions {
    pub fn execute(self) -> Result<ExitCode> {
        let table = fs::read("/proc/net/unix").context("cannot read /proc/net/unix")?;
        let table = String::from_utf8_lossy(&table);
        let names = table.lines().filter_map(|line| line.split_once(" @")).map(|(_, name)| name);
        let mut names: Vec<_> = names.filter(|name| name.starts_with(PREFIX)).collect();
        // A connection has its listener's name.
        names.sort_unstable();
        names.dedup();
        ensure!(!names.is_empty(), "no `softrdma iser serve` runs on this host");
        let (mut sessions, mut is_complete) = (Vec::new(), true);
        for name in names {
            match ask(name) {
                Ok(answer) => sessions.extend(answer),
                Err(error) => {
                    eprintln!("softrdma: cannot ask a target: {error:#}");
                    is_complete = false;
                }
            }
        }
        sessions.sort_by(|a, b| (&a.target, &a.initiator).cmp(&(&b.target, &b.initiator)));
        let code = output::print(&Listing { sessions }, self.json)?;
        Ok(if is_complete { code } else { ExitCode::FAILURE })
    }
}

fn ask(name: &str) -> Result<Vec<Session>> {
    let socket = match UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?) {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => return Ok(Vec::new()),
        socket => socket?,
    };
    let owner = socket_peercred(&socket)?.uid;
    ensure!(may_ask(geteuid(), owner), "only root and its own user, {}, may", owner.as_raw());
    socket.set_read_timeout(Some(TIMEOUT))?;
    let mut answer = Vec::new();
    socket.take(MAX_ANSWER).read_to_end(&mut answer).context("it does not answer")?;
    serde_json::from_slice(&answer).ok().context("its answer is malformed")
}

fn may_ask(asker: Uid, owner: Uid) -> bool {
    asker.is_root() || asker == owner
}

/// Answers until the process ends.
pub fn answer_for(server: Arc<Server>) -> io::Result<()> {
    let name = format!("{PREFIX}{}-{:016x}", process::id(), rand::random::<u64>());
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
    let answer = move |mut socket: UnixStream| -> Result<()> {
        ensure!(may_ask(socket_peercred(&socket)?.uid, geteuid()));
        let sessions: Vec<_> = server.sessions().iter().map(Session::new).collect();
        socket.set_write_timeout(Some(TIMEOUT))?;
        Ok(socket.write_all(&serde_json::to_vec(&sessions)?)?)
    };
    let serve = move || {
        for socket in listener.incoming() {
            match socket {
                Ok(socket) => _ = answer(socket),
                Err(_) => thread::sleep(ACCEPT_PAUSE),
            }
        }
    };
    thread::Builder::new().name("iser-sessions".into()).spawn(serve).map(drop)
}

impl Session {
    fn new(status: &SessionStatus) -> Self {
        let totals @ [read, written, _] = Direction::ALL.map(|it| status.counters.totals(it));
        Self {
            target: status.target.to_string(),
            initiator: status.initiator.to_string(),
            address: status.peer,
            transport: if status.is_rdma { Transport::Iser } else { Transport::Tcp },
            chap_user: status.chap_user.clone(),
            seconds: status.age.as_secs(),
            commands: totals.iter().map(|it| it.commands()).sum(),
            errors: totals.iter().map(|it| it.errors).sum(),
            read_bytes: read.bytes,
            written_bytes: written.bytes,
        }
    }
}

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = Vec::new();
        for sessions in self.sessions.chunk_by(|a, b| a.target == b.target) {
            lines.push(sessions[0].target.escape_debug().to_string());
            lines.extend(sessions.iter().map(Session::to_string));
        }
        f.write_str(&if lines.is_empty() {
            "Nobody is logged in.".into()
        } else {
            lines.join("\n")
        })
    }
}

impl fmt::Display for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { initiator, address, seconds, commands, errors, .. } = self;
        let transport = if let Transport::Iser = self.transport { "iSER" } else { "TCP" };
        write!(f, "  {} at {address} ({transport})", initiator.escape_debug())?;
        self.chap_user.iter().try_for_each(|user| write!(f, " as {}", user.escape_debug()))?;
        let [read, written] = [self.read_bytes, self.written_bytes].map(HumanBytes);
        write!(
            f,
            " for {seconds} s: {commands} commands, {errors} failed, {read} read, {written} written"
        )
    }
}
