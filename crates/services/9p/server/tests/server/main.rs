//! The server in this process, against a client that sends single messages on loopback.

mod concurrency;
mod confinement;
mod files;
mod limits;
mod locks;
mod malformed;
mod peer;

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::io::Result;
use softrdma::{Device, DeviceOptions};
use softrdma_ninep_protocol::transport::Connection;
use softrdma_ninep_protocol::*;
use softrdma_ninep_server::{Options, Server, Stopper};
use tempfile::TempDir;

use crate::peer::{CAPACITY, Peer, TIMEOUT};

static DEVICE: LazyLock<Device> =
    LazyLock::new(|| DeviceOptions::new().address([127, 0, 0, 1]).open().unwrap());

/// Serves `export`, which holds `file`, in a directory that also holds `secret`.
struct Served {
    place: TempDir,
    rdma: SocketAddr,
    tcp: SocketAddr,
    running: Option<(Stopper, JoinHandle<()>)>,
}

impl Served {
    fn new() -> Self {
        Self::with(Options::default())
    }

    fn with(options: Options) -> Self {
        // Not every /tmp has extended attributes.
        let place = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        fs::create_dir(place.path().join("export")).unwrap();
        fs::write(place.path().join("export/file"), "contents").unwrap();
        fs::write(place.path().join("secret"), "secret").unwrap();
        let mut server = Server::new(&place.path().join("export"), options).unwrap();
        let anywhere = ([127, 0, 0, 1], 0).into();
        let rdma = server.listeners.listen_rdma(&DEVICE, anywhere).unwrap();
        let tcp = server.listeners.listen_tcp(anywhere).unwrap();
        let running = Some((server.stopper(), thread::spawn(|| server.run())));
        Self { place, rdma, tcp, running }
    }

    fn path(&self, inside: &str) -> PathBuf {
        self.place.path().join("export").join(inside)
    }

    fn connect_rdma(&self) -> std::io::Result<Peer> {
        Connection::connect(&DEVICE, self.rdma, CAPACITY, TIMEOUT).map(Peer::new)
    }

    fn connect_tcp(&self) -> Peer {
        Peer::over_tcp(TcpStream::connect(self.tcp).unwrap())
    }

    fn client(&self) -> Peer {
        self.connect_rdma().unwrap().attached()
    }

    /// One client for each transport.
    fn clients(&self) -> [Peer; 2] {
        [self.client(), self.connect_tcp().attached()]
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let (stopper, thread) = self.running.take().unwrap();
        stopper.stop();
        thread.join().unwrap();
    }
}

impl Peer {
    fn attributes(&self, fid: Fid) -> Attributes {
        match self.ask(Request::GetAttr { fid, mask: AttributeMask::BASIC }) {
            Ok(Reply::GetAttr { attributes }) => attributes,
            other => panic!("{other:?}"),
        }
    }

    fn list(&self, fid: Fid, offset: u64, count: u32) -> Result<Vec<Entry<'static>>> {
        let reply = self.ask(Request::ReadDir { fid, offset, count })?;
        let Reply::ReadDir { data } = reply else { panic!() };
        Ok(Entries(data.0).map(|entry| entry.unwrap()).collect())
    }

    fn attribute(&self, path: &str, name: &str) -> Result<&'static [u8]> {
        let (fid, new_fid) = (self.fid(path), self.new_fid());
        let reply = self.ask(Request::XattrWalk { fid, new_fid, name: name.as_bytes() })?;
        let value = self.read(new_fid, 0, 1 << 16)?;
        assert_eq!(reply, Reply::XattrWalk { size: value.len() as u64 });
        Ok(value)
    }
}

/// Every request that takes a name in a directory. `other` is a fid of the export's `file`.
fn requests_with_name(directory: Fid, name: &[u8], other: Fid) -> Vec<Request<'_>> {
    let (gid, mode, root) = (NO_ID, 0o700, peer::ROOT);
    vec![
        Request::Mkdir { directory, name, mode, gid },
        Request::Symlink { directory, name, target: b"target", gid },
        Request::Mknod { directory, name, mode: 0o10600, major: 0, minor: 0, gid },
        Request::Link { directory, fid: other, name },
        Request::Rename { fid: other, directory, name },
        Request::RenameAt { old_directory: root, old_name: b"file", directory, name },
        Request::RenameAt {
            old_directory: directory,
            old_name: name,
            directory: root,
            name: b"in",
        },
        Request::UnlinkAt { directory, name, flags: UnlinkFlags::empty() },
        Request::Create {
            fid: directory,
            name,
            flags: peer::WRITE | OpenFlags::TRUNCATE,
            mode,
            gid,
        },
    ]
}

#[track_caller]
fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT, "it never came about");
        thread::sleep(Duration::from_millis(5));
    }
}
