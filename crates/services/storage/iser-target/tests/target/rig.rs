//! A running target with two disks in memory, which a test can make slow.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, RwLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use softrdma::{Device, DeviceOptions};
use softrdma_iser_target::{Config, Server, Stopper};
use softrdma_scsi::{Properties, Storage};

pub const TARGET: &str = "iqn.2000-01.com.example:disk";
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
        Ok(())
    }
}

impl Disk {
    pub fn calls(&self) -> usize {
        self.calls.load(Ordering::Relaxed)
    }
}

pub fn config() -> (Config, [Arc<Disk>; 2]) {
    let disks =
        [(); 2].map(|()| Arc::new(Disk { bytes: vec![0; DISK_SIZE].into(), ..Disk::default() }));
    let storage = disks.iter().map(|disk| Box::new(Shared(Arc::clone(disk))) as _).collect();
    let mut config = Config::new(TARGET.parse().unwrap(), storage).unwrap();
    // No deadline passes unless a test wants it to.
    let timeouts = &mut config.timeouts;
    [timeouts.login, timeouts.idle, timeouts.ping, timeouts.logout] = [10 * TIMEOUT; 4];
    (config, disks)
}

pub fn device() -> DeviceOptions {
    DeviceOptions::new().address([127, 0, 0, 1])
}

pub struct Rig {
    pub address: SocketAddr,
    pub device: Device,
    pub disks: [Arc<Disk>; 2],
    pub stopper: Stopper,
    pub thread: JoinHandle<io::Result<()>>,
}

impl Rig {
    pub fn new() -> Self {
        Self::with(device(), |_| {})
    }

    pub fn with(device: DeviceOptions, adjust: impl FnOnce(&mut Config)) -> Self {
        let ((mut config, disks), device) = (config(), device.open().unwrap());
        adjust(&mut config);
        let server = Server::bind(config, Some(&device), ([127, 0, 0, 1], 0).into()).unwrap();
        let (address, stopper) = (server.address(), server.stopper());
        Self { address, device, disks, stopper, thread: thread::spawn(|| server.run()) }
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.stopper.stop();
        if !thread::panicking() {
            wait_until(|| self.thread.is_finished() && self.device.buffers_in_use() == 0);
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
