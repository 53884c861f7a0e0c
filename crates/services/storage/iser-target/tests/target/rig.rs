//! A running target with two disks in memory, which a test can make slow.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, RwLock};
use std::thread;
use std::time::{Duration, Instant};

use softrdma::{Device, DeviceOptions};
use softrdma_iser_target::{Config, Server, TargetConfig};
use softrdma_scsi::{Properties, Storage};

pub const TARGET: &str = "iqn.2000-01.com.example:disk";
const ANY_PORT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);
pub const DISK_SIZE: usize = 8 << 20;
/// It is there to catch hangs, and measures nothing.
pub const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Disk {
    pub bytes: Mutex<Vec<u8>>,
    /// Reads and writes wait while a test holds this for writing.
    pub gate: RwLock<()>,
    /// The reads and writes that have reached the gate.
    pub calls: AtomicUsize,
    flushes: AtomicUsize,
    pub panics: AtomicBool,
}

struct Shared(Arc<Disk>);

impl Shared {
    fn access(&self, offset: u64, length: usize, action: impl FnOnce(&mut [u8])) -> io::Result<()> {
        self.0.calls.fetch_add(1, Ordering::Relaxed);
        assert!(!self.0.panics.swap(false, Ordering::Relaxed), "the test has asked for this");
        let _passage = self.0.gate.read();
        action(&mut self.0.bytes.lock().unwrap()[offset as usize..][..length]);
        Ok(())
    }
}

impl Storage for Shared {
    fn properties(&self) -> Properties {
        Properties {
            serial: None,
            rotational: false,
            name: "memory".into(),
            identity: Arc::as_ptr(&self.0).addr() as u64,
            block_size: 512,
            physical_block_size: 512,
            read_only: false,
            thin: false,
            keeps_reservations: false,
        }
    }

    fn size(&self) -> io::Result<u64> {
        Ok(DISK_SIZE as u64)
    }

    fn read(&self, offset: u64, data: &mut [u8]) -> io::Result<()> {
        self.access(offset, data.len(), |bytes| data.copy_from_slice(bytes))
    }

    fn write(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        self.access(offset, data.len(), |bytes| bytes.copy_from_slice(data))
    }

    fn flush(&self) -> io::Result<()> {
        self.0.flushes.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }
}

impl Disk {
    pub fn flushes(&self) -> usize {
        self.flushes.load(Ordering::Relaxed)
    }

    pub fn calls(&self) -> usize {
        self.calls.load(Ordering::Relaxed)
    }
}

/// No deadline passes unless a test wants it to.
pub fn config() -> Config {
    let mut config = Config::default();
    let timeouts = &mut config.timeouts;
    [timeouts.login, timeouts.idle, timeouts.ping, timeouts.logout] = [10 * TIMEOUT; 4];
    config
}

pub fn target(name: &str) -> (TargetConfig, [Arc<Disk>; 2]) {
    let disks =
        [(); 2].map(|()| Arc::new(Disk { bytes: vec![0; DISK_SIZE].into(), ..Disk::default() }));
    let storage = disks.iter().map(|disk| Box::new(Shared(Arc::clone(disk))) as _).collect();
    (TargetConfig::new(name.parse().unwrap(), storage).unwrap(), disks)
}

pub fn device() -> DeviceOptions {
    DeviceOptions::new().address([127, 0, 0, 1])
}

pub struct Rig {
    pub address: SocketAddr,
    pub device: Device,
    pub disks: [Arc<Disk>; 2],
    pub server: Arc<Server>,
    pub targets: Vec<TargetConfig>,
}

impl Rig {
    pub fn new() -> Self {
        Self::with(device(), |_| {})
    }

    pub fn with(device: DeviceOptions, adjust: impl FnOnce(&mut Config)) -> Self {
        let (mut config, (target, disks), device) =
            (config(), target(TARGET), device.open().unwrap());
        adjust(&mut config);
        let server = Arc::new(Server::new(config, Some(&device)));
        let targets = vec![target];
        let address = server.serve(&[ANY_PORT], &targets).unwrap()[0];
        Self { address, device, disks, server, targets }
    }

    pub fn with_secrets(lines: &str) -> Self {
        let mut rig = Self::new();
        rig.reload(|targets| targets[0].access.secrets = lines.parse().ok());
        rig
    }

    pub fn reload(&mut self, change: impl FnOnce(&mut Vec<TargetConfig>)) {
        change(&mut self.targets);
        assert_eq!(self.server.serve(&[ANY_PORT], &self.targets).unwrap(), [self.address]);
    }

    /// The thread ends when the server has stopped.
    pub fn stop(&self) -> thread::JoinHandle<io::Result<()>> {
        let server = self.server.clone();
        thread::spawn(move || server.stop())
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        let stopping = self.stop();
        if !thread::panicking() {
            wait_until(|| stopping.is_finished() && self.device.buffers_in_use() == 0);
        }
    }
}

#[track_caller]
pub fn wait_until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Bytes in which no two blocks are alike.
pub fn pattern(seed: usize, length: usize) -> Vec<u8> {
    (0..length as u32 / 4).flat_map(|word| (word ^ (seed as u32) << 22).to_be_bytes()).collect()
}
