//! The soak's own clients and server, which are this test program started again.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io::Read;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Result, bail};
use rand::Rng;
use serde::{Deserialize, Serialize};
use signal_hook::consts::SIGUSR1;
use signal_hook::iterator::Signals;
use softrdma::Device;

use super::cast::Fate;
use super::stores::{self, STORE_BYTES, Service, Store, WrongData};

pub const STARTED: &str = "started";
const FLAG: &str = "--soak-worker";
/// Between rounds, so that other tests can run beside the soak.
const PAUSE: Duration = Duration::from_millis(400);
/// How long SIGUSR1 does away with the pauses.
const SPRINT: Duration = Duration::from_millis(50);
const REPORT_INTERVAL: Duration = Duration::from_millis(100);
/// Of a round being the last of its connection, unless that is a bystander.
const CHANCE_OF_LEAVING: f64 = 0.03;

#[derive(Serialize, Deserialize)]
pub enum Role {
    Server(SocketAddr),
    Client { number: usize, fate: Fate, servers: Ipv4Addr, is_local: bool, report: PathBuf },
}

impl Role {
    pub fn arguments(&self) -> String {
        format!("{FLAG} '{}'", serde_json::to_string(self).unwrap())
    }
}

/// Of a client with one server.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Progress {
    pub name: String,
    /// It must keep its first connection to the end.
    pub is_bystander: bool,
    pub connections: u64,
    pub rounds: u64,
    pub bytes: u64,
    pub slowest: Duration,
}

pub fn read_report(path: &Path) -> Vec<Progress> {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

pub fn run_if_asked() -> Option<ExitCode> {
    let role = env::args().skip_while(|word| word != FLAG).nth(1)?;
    let outcome = match serde_json::from_str(&role).unwrap() {
        Role::Server(at) => stores::serve_memory(at),
        Role::Client { number, fate, servers, is_local, report } => {
            run_client(number, fate, servers, is_local, &report)
        }
    };
    eprintln!("{outcome:?}");
    Some(ExitCode::FAILURE)
}

struct Client {
    number: usize,
    servers: Ipv4Addr,
    device: Device,
    /// Each write is some part of this.
    noise: Vec<u8>,
    sprint_end: Mutex<Instant>,
    sprint_began: Condvar,
}

fn run_client(
    number: usize,
    fate: Fate,
    servers: Ipv4Addr,
    is_local: bool,
    report: &Path,
) -> Result<()> {
    let mut signals = Signals::new([SIGUSR1])?;
    let mut noise = vec![0; 2 * STORE_BYTES];
    File::open("/dev/urandom")?.read_exact(&mut noise)?;
    let (sprint_end, sprint_began) = (Instant::now().into(), Condvar::new());
    let client =
        &Client { number, servers, device: Device::open()?, noise, sprint_end, sprint_began };
    let with = |server| {
        Service::ALL.into_iter().filter(|it| is_local || !it.is_local()).map(move |service| {
            let name = format!("{server:?} {service:?} server");
            let is_bystander = fate == Fate::Spared && server == Fate::Spared;
            let progress = Mutex::new(Progress { name, is_bystander, ..Progress::default() });
            (service, server, progress)
        })
    };
    let lines = &Vec::from_iter([Fate::Spared, Fate::Struck].into_iter().flat_map(with));
    let write_report = || {
        let progress: Vec<_> = lines.iter().map(|(.., it)| it.lock().unwrap().clone()).collect();
        let draft = report.with_extension("draft");
        fs::write(&draft, serde_json::to_vec(&progress).unwrap()).unwrap();
        fs::rename(draft, report).unwrap();
    };
    write_report();
    println!("{STARTED}");
    thread::scope(|scope| {
        for (service, server, progress) in lines {
            scope.spawn(move || {
                let Err(error) = client.keep_using(*service, *server, progress);
                eprintln!("FAILED with the {}: {error:#}", progress.lock().unwrap().name);
                process::exit(1);
            });
        }
        scope.spawn(move || signals.forever().for_each(|_| client.sprint()));
        loop {
            thread::sleep(REPORT_INTERVAL);
            write_report();
        }
    })
}

impl Client {
    fn keep_using(
        &self,
        service: Service,
        server: Fate,
        progress: &Mutex<Progress>,
    ) -> Result<Infallible> {
        let Progress { name, is_bystander, .. } = progress.lock().unwrap().clone();
        loop {
            let store = service.open(&self.device, self.servers, server, self.number);
            match store.and_then(|mut store| self.use_once(&mut *store, progress)) {
                Err(error) if is_bystander || error.is::<WrongData>() => return Err(error),
                Err(error) => println!("lost the {name}: {error:#}"),
                Ok(()) => continue,
            }
            self.pause();
        }
    }

    /// Writes and reads at random, beside a model of what the store must hold.
    fn use_once(&self, store: &mut dyn Store, progress: &Mutex<Progress>) -> Result<()> {
        let mut model = self.noise(STORE_BYTES).to_vec();
        store.write(0, &model)?;
        progress.lock().unwrap().connections += 1;
        loop {
            let start = Instant::now();
            let (offset, length) = any_range();
            let bytes = self.noise(length);
            store.write(offset, bytes)?;
            model[offset..][..length].copy_from_slice(bytes);

            let (offset, length) = if rand::random() { (offset, length) } else { any_range() };
            let (found, expected) = (store.read(offset, length)?, &model[offset..][..length]);
            if found != expected {
                let good = found.iter().zip(expected).take_while(|(a, b)| a == b).count();
                bail!(WrongData(format!("{good} bytes into a read of {length} at {offset}")));
            }

            let mut progress = progress.lock().unwrap();
            progress.rounds += 1;
            progress.bytes += length as u64;
            progress.slowest = progress.slowest.max(start.elapsed());
            if !progress.is_bystander && rand::random_bool(CHANCE_OF_LEAVING) {
                return Ok(());
            }
            drop(progress);
            self.pause();
        }
    }

    fn noise(&self, length: usize) -> &[u8] {
        &self.noise[rand::random_range(0..STORE_BYTES)..][..length]
    }

    fn sprint(&self) {
        *self.sprint_end.lock().unwrap() = Instant::now() + SPRINT;
        self.sprint_began.notify_all();
    }

    fn pause(&self) {
        let is_calm = |end: &mut Instant| *end < Instant::now();
        drop(self.sprint_began.wait_timeout_while(self.sprint_end.lock().unwrap(), PAUSE, is_calm));
    }
}

/// An offset and a length, with short and long ones alike.
fn any_range() -> (usize, usize) {
    let mut random = rand::rng();
    let longest = STORE_BYTES >> random.random_range(0..16);
    let length = random.random_range(1..=longest);
    (random.random_range(0..=STORE_BYTES - length), length)
}
