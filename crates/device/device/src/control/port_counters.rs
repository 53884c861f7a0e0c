//! A port's counters as sysfs shows them: the sum over this user's processes on the host, which never goes back.
//!
//! Processes come and go, so a file keeps what each was last seen to have. Whoever reads the counters
//! updates it, and so does a process that closes the device.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::net::SocketType;
use serde::{Deserialize, Serialize};
use softrdma_host::{Slot, unix_socket};
use softrdma_os::PrivateFd;

use super::{Remote, Reply, Request, Statistics};

const TIMEOUT: Duration = Duration::from_millis(300);
/// A device still answers for a moment after it has reported its last counts.
const MAX_CLOSED: usize = 64;

type Count = fn(&Statistics) -> u64;

/// By their paths below the port, with the names of Linux and of NVIDIA's driver. Data is in words of four bytes.
pub const PORT_COUNTERS: [(&str, Count); 19] = [
    ("counters/port_xmit_data", |it| it.counters.sent.bytes / 4),
    ("counters/port_rcv_data", |it| it.counters.received.bytes / 4),
    ("counters/port_xmit_packets", |it| it.counters.sent.packets),
    ("counters/port_rcv_packets", |it| it.counters.received.packets),
    ("counters/port_rcv_errors", |it| it.link_drops.malformed + it.link_drops.bad_crc),
    ("counters/port_xmit_discards", |it| it.link_drops.send_failed + it.link_drops.fault),
    ("counters/excessive_buffer_overrun_errors", |it| it.link_drops.socket_overflow),
    ("hw_counters/sent_pkts", |it| it.counters.sent.packets),
    ("hw_counters/rcvd_pkts", |it| it.counters.received.packets),
    ("hw_counters/out_of_sequence", |it| it.counters.naks_sent.sequence),
    ("hw_counters/packet_seq_err", |it| it.counters.naks_received.sequence),
    ("hw_counters/local_ack_timeout_err", |it| it.counters.retries.timeout),
    ("hw_counters/rnr_nak_retry_err", |it| it.counters.naks_received.receiver_not_ready),
    ("hw_counters/out_of_buffer", |it| {
        it.counters.naks_sent.receiver_not_ready + it.counters.drops.no_receive
    }),
    ("hw_counters/req_remote_access_errors", |it| it.counters.naks_received.remote_access),
    ("hw_counters/req_remote_invalid_request", |it| it.counters.naks_received.invalid_request),
    ("hw_counters/resp_remote_access_errors", |it| it.counters.naks_sent.remote_access),
    ("hw_counters/np_cnp_sent", |it| it.counters.congestion.notifications_sent),
    ("hw_counters/rp_cnp_handled", |it| it.counters.congestion.notifications_received),
];

type Counts = [u64; PORT_COUNTERS.len()];

fn counts_of(statistics: &Statistics) -> Counts {
    PORT_COUNTERS.map(|(_, count)| count(statistics))
}

fn sum(first: Counts, second: &Counts) -> Counts {
    std::array::from_fn(|index| first[index].wrapping_add(second[index]))
}

#[derive(Default, Serialize, Deserialize)]
struct Record {
    of_closed: Counts,
    /// By [`Statistics::opening`].
    open: BTreeMap<u64, Counts>,
    lately_closed: VecDeque<u64>,
}

pub struct PortCounters {
    device: String,
    file: PathBuf,
}

impl PortCounters {
    /// Those of `device` on the calling thread's host, with their file somewhere in `store`.
    pub fn new(store: &Path, device: &str) -> io::Result<Self> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let directory = store.join(format!("counters-{}-{}", boot.trim(), network_cookie()?));
        Ok(Self { device: device.into(), file: directory.join(device) })
    }

    /// In the order of [`PORT_COUNTERS`].
    pub fn read(&self) -> io::Result<Counts> {
        self.update(|record| {
            let answers = Remote::survey(TIMEOUT);
            let seen = answers.iter().flatten().filter(|it| it.device == self.device);
            let open = seen.filter(|it| !record.lately_closed.contains(&it.opening));
            let mut open: BTreeMap<_, _> = open.map(|it| (it.opening, counts_of(it))).collect();
            for (opening, counts) in std::mem::take(&mut record.open) {
                match answers.iter().all(Option::is_some) {
                    _ if open.contains_key(&opening) => {}
                    true => record.of_closed = sum(record.of_closed, &counts),
                    false => _ = open.insert(opening, counts),
                }
            }
            record.open = open;
            record.open.values().fold(record.of_closed, sum)
        })
    }

    /// For this process's device in `slot`, which is about to close. It takes none of the device's locks.
    pub fn keep(&self, slot: Slot) -> io::Result<()> {
        let reply = Remote::connect(slot)?.map(|own| own.ask(&Request::Statistics, TIMEOUT));
        let Some(Ok(Reply::Statistics(statistics))) = reply else { return Ok(()) };
        let counts = counts_of(&statistics);
        if counts == Counts::default() {
            return Ok(());
        }
        self.update(|record| {
            if !record.lately_closed.contains(&statistics.opening) {
                record.open.remove(&statistics.opening);
                record.of_closed = sum(record.of_closed, &counts);
                record.lately_closed.push_front(statistics.opening);
                record.lately_closed.truncate(MAX_CLOSED);
            }
        })
    }

    fn update<T>(&self, change: impl FnOnce(&mut Record) -> T) -> io::Result<T> {
        const TRIES: u32 = 1000;
        self.file.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut file =
            File::options().read(true).write(true).create(true).truncate(false).open(&self.file)?;
        // The lock's holder may be stopped.
        let is_locked = (0..TRIES).any(|_| {
            file.try_lock().inspect_err(|_| std::thread::sleep(Duration::from_millis(1))).is_ok()
        });
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let mut record = postcard::from_bytes(&bytes).unwrap_or_default();
        let result = change(&mut record);
        if is_locked {
            file.write_all_at(&postcard::to_stdvec(&record).map_err(io::Error::other)?, 0)?;
            // A child that another thread has forked meanwhile shares the lock.
            file.unlock()?;
        }
        Ok(result)
    }
}

/// Unlike its inode's number, this is never given to another network namespace.
fn network_cookie() -> io::Result<u64> {
    let socket: PrivateFd = unix_socket(SocketType::DGRAM)?;
    let (mut cookie, mut length) = (0u64, size_of::<u64>() as libc::socklen_t);
    let descriptor = std::os::fd::AsFd::as_fd(&socket).as_raw_fd();
    // SAFETY: `cookie` has the `length` bytes that the kernel may write. If the call fails, it stays zero.
    unsafe {
        let (option, place) = (libc::SO_NETNS_COOKIE, (&raw mut cookie).cast());
        libc::getsockopt(descriptor, libc::SOL_SOCKET, option, place, &raw mut length);
    }
    Ok(cookie)
}
