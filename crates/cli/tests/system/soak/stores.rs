//! Each service as bytes at the other end of a connection, and the server of the plain verbs kind.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::thread;

use anyhow::{Context, Result, ensure};
use softrdma::{
    Access, Channel, ConnectOptions, ConnectRequest, Device, Listener, QueueOptions, RemoteBuffer,
    Work,
};
use softrdma_iser::{Disk, Initiator};
use softrdma_ninep::{Client, File, Options};

use super::cast::Fate;
use crate::iser_initiator::nbd_client::{FLUSH, NbdClient, READ, WRITE};

pub const STORE_BYTES: usize = 256 << 10;
pub const TARGET: &str = "iqn.2000-01.com.example:soak";
/// A dead session's last write may still land, so a client's next session takes another place.
const PLACES: u64 = 16;
/// Each client has one part of the disk for iSER, and one for NBD.
const CLIENTS: usize = 5;
pub const DISK_BYTES: u64 = 2 * CLIENTS as u64 * PLACES * STORE_BYTES as u64;
const MAX_ECHO: usize = 4096;
/// Inside an export, so that nothing is written beneath a mount that has gone.
pub const MOUNT_FILES: &str = "files";
const CHANCE_OF_FLUSHING: f64 = 0.02;
const MSIZE: u32 = 32 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Verbs,
    Iser,
    NineP,
    /// `iser nbd` and `9p mount` stand between a server and the clients on its host.
    Nbd,
    Mount,
}

impl Service {
    pub const ALL: [Self; 5] = [Self::Verbs, Self::Iser, Self::NineP, Self::Nbd, Self::Mount];

    pub fn is_local(self) -> bool {
        matches!(self, Self::Nbd | Self::Mount)
    }

    /// Of a local one's socket or mount point.
    pub fn path(self, fate: Fate) -> String {
        format!("data/{fate:?}.{self:?}")
    }

    pub fn address(self, host: Ipv4Addr, fate: Fate) -> SocketAddr {
        (host, 7000 + 10 * fate as u16 + self as u16).into()
    }

    pub fn open(
        self,
        device: &Device,
        host: Ipv4Addr,
        fate: Fate,
        client: usize,
    ) -> Result<Box<dyn Store>> {
        let at = self.address(host, fate);
        Ok(match self {
            Self::Verbs => Box::new(Memory::open(device, at)?),
            Self::Iser => {
                let initiator = Initiator::new(device).name(&format!("{TARGET}-client{client}"))?;
                Box::new(DiskPart::open(initiator.open(at, TARGET, 0)?, client)?)
            }
            Self::NineP => Box::new(open_file(device, at, client)?),
            Self::Nbd => {
                let disk = NbdClient::greet(UnixStream::connect(self.path(fate))?)?;
                Box::new(DiskPart::open(disk, CLIENTS + client)?)
            }
            Self::Mount => Box::new(MountedFile::open(&self.path(fate), client)?),
        })
    }
}

/// Bytes at the other end of a connection. [`Service::open`] gives [`STORE_BYTES`] of its own.
pub trait Store {
    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()>;
    fn read(&mut self, offset: usize, length: usize) -> Result<Vec<u8>>;
}

/// A failure that no blow can excuse.
#[derive(Debug)]
pub struct WrongData(pub String);

impl std::fmt::Display for WrongData {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "wrong data: {}", self.0)
    }
}

/// A region, whose last word counts the writes. The server also echoes messages.
struct Memory {
    channel: Channel,
    region: RemoteBuffer,
    writes: u64,
}

fn channel(device: &Device) -> softrdma::Result<Channel> {
    Channel::reliable(device, &QueueOptions::new().receive_depth(8).receive_length(MAX_ECHO))
}

impl Memory {
    fn open(device: &Device, at: SocketAddr) -> Result<Self> {
        let channel = channel(device)?;
        channel.connect(at, &ConnectOptions::new(), None)?;
        let region = RemoteBuffer::from_bytes(&channel.receive(None)?.data);
        Ok(Self { region: region.context(WrongData("the greeting".into()))?, channel, writes: 0 })
    }

    fn part(&self, offset: usize, length: usize) -> RemoteBuffer {
        self.region.slice(offset as u64, length as u64).unwrap()
    }
}

impl Store for Memory {
    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        let (channel, device) = (&self.channel, self.channel.device());
        // Several requests of different kinds are in flight together.
        let (head, tail) = bytes.split_at(bytes.len() / 3);
        for (offset, piece) in [(offset, head), (offset + head.len(), tail)] {
            let work = Work::write(device.allocate_from(piece)?, self.part(offset, piece.len()));
            channel.submit(work, None)?;
        }
        let message = &bytes[..bytes.len().min(MAX_ECHO)];
        channel.send(device.allocate_from(message)?, None)?;
        let count = Work::fetch_add(device.allocate(8)?, self.part(STORE_BYTES, 8), 1);
        let count = channel.submit(count, None)?.finish(None)?;
        ensure!(count[0][..] == self.writes.to_ne_bytes(), WrongData("an atomic's result".into()));
        ensure!(channel.receive(None)?.data[..] == *message, WrongData("an echo".into()));
        self.writes += 1;
        Ok(())
    }

    fn read(&mut self, offset: usize, length: usize) -> Result<Vec<u8>> {
        let work = Work::read(self.channel.device().allocate(length)?, self.part(offset, length));
        Ok(self.channel.submit(work, None)?.finish(None)?[0].to_vec())
    }
}

pub fn serve_memory(at: SocketAddr) -> Result<()> {
    let device = Device::open()?;
    let listener = Listener::bind(&device, at)?;
    println!("listening at {at}");
    loop {
        let (device, request) = (device.clone(), listener.request(None)?);
        // Every connection ends in an error, which is for its client to judge.
        thread::spawn(move || serve_client(&device, request));
    }
}

fn serve_client(device: &Device, request: ConnectRequest) -> softrdma::Result<()> {
    let channel = channel(device)?;
    channel.accept(request, &ConnectOptions::new(), None)?;
    let (buffer, access) =
        (device.allocate(STORE_BYTES + 8)?, Access::READ | Access::WRITE | Access::ATOMIC);
    // On one host, the first is copied to directly and the second through the ring.
    let region = if rand::random() {
        device.expose(buffer, access)?
    } else {
        channel.expose(buffer, access)?
    };
    channel.send(device.allocate_from(&region.remote().to_bytes())?, None)?;
    loop {
        channel.send(channel.receive(None)?.data, None)?;
    }
}

/// The initiator reconnects by itself, so its writes are checked across the target's restarts.
struct DiskPart<Disk> {
    disk: Disk,
    start: usize,
}

impl<Disk: Store> DiskPart<Disk> {
    fn open(mut disk: Disk, part: usize) -> Result<Self> {
        // The first place holds the turn, which so outlives the client.
        let first = part * PLACES as usize * STORE_BYTES;
        let turn = usize::from(disk.read(first, 1)?[0]) % (PLACES as usize - 1) + 1;
        disk.write(first, &[turn as u8])?;
        Ok(Self { disk, start: first + turn * STORE_BYTES })
    }
}

impl<Disk: Store> Store for DiskPart<Disk> {
    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.disk.write(self.start + offset, bytes)
    }

    fn read(&mut self, offset: usize, length: usize) -> Result<Vec<u8>> {
        self.disk.read(self.start + offset, length)
    }
}

impl Store for Disk {
    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        Ok(Disk::write(self, offset as u64, bytes)?)
    }

    fn read(&mut self, offset: usize, length: usize) -> Result<Vec<u8>> {
        Ok(Disk::read(self, offset as u64, length)?.to_vec())
    }
}

impl Store for NbdClient {
    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.call(WRITE, offset as u64, bytes.len(), bytes)?;
        if rand::random_bool(CHANCE_OF_FLUSHING) {
            self.call(FLUSH, 0, 0, &[])?;
        }
        Ok(())
    }

    fn read(&mut self, offset: usize, length: usize) -> Result<Vec<u8>> {
        Ok(self.call(READ, offset as u64, length, &[])?)
    }
}

/// Each read opens it by name, which also empties the kernel's cache.
struct MountedFile {
    writer: fs::File,
    path: String,
}

impl MountedFile {
    /// The last connection's file is replaced, since that may still take a write.
    fn open(mount: &str, client: usize) -> Result<Self> {
        let path = format!("{mount}/{MOUNT_FILES}/{client}");
        let draft = format!("{path}-{}", rand::random::<u64>());
        let writer = fs::File::create_new(&draft)?;
        fs::rename(draft, &path)?;
        Ok(Self { writer, path })
    }
}

impl Store for MountedFile {
    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        Ok(self.writer.write_all_at(bytes, offset as u64)?)
    }

    fn read(&mut self, offset: usize, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        fs::File::open(&self.path)?.read_exact_at(&mut bytes, offset as u64)?;
        Ok(bytes)
    }
}

/// The file has no name, so it goes with its connection.
fn open_file(device: &Device, at: SocketAddr, client: usize) -> Result<File> {
    let server = Client::connect(device, at, &Options::new().msize(MSIZE))?;
    let name = format!("{client}-{}", rand::random::<u64>());
    let file = server.create(&name, 0o600)?;
    server.remove_file(&name)?;
    Ok(file)
}

impl Store for File {
    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        let count = self.write_at(bytes, offset as u64)?;
        ensure!(count == bytes.len(), "a write stopped after {count} bytes");
        Ok(())
    }

    fn read(&mut self, offset: usize, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let count = self.read_at(&mut bytes, offset as u64)?;
        ensure!(count == length, "a read stopped after {count} bytes");
        Ok(bytes)
    }
}
