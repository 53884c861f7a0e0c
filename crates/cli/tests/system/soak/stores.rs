//! Each service as bytes at the other end of a connection, and the server of the plain verbs kind.

use std::net::{Ipv4Addr, SocketAddr};
use std::thread;

use anyhow::{Context, Result, ensure};
use softrdma::{
    Access, Channel, ConnectOptions, ConnectRequest, Device, Listener, QueueOptions, RemoteBuffer,
    Work,
};
use softrdma_iser::{Disk, Initiator};
use softrdma_ninep::{Client, File, Options};

use super::cast::Fate;

pub const STORE_BYTES: usize = 256 << 10;
pub const TARGET: &str = "iqn.2000-01.com.example:soak";
/// A dead session's last write may still land, so a client's next session takes another place.
const PLACES: u64 = 16;
const MOST_CLIENTS: u64 = 8;
pub const DISK_BYTES: u64 = MOST_CLIENTS * PLACES * STORE_BYTES as u64;
const LONGEST_ECHO: usize = 4096;
const MSIZE: u32 = 32 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Verbs,
    Iser,
    NineP,
}

impl Service {
    pub const ALL: [Self; 3] = [Self::Verbs, Self::Iser, Self::NineP];

    pub fn address(self, host: Ipv4Addr, fate: Fate) -> SocketAddr {
        (host, 7000 + 10 * fate as u16 + self as u16).into()
    }

    pub fn open(self, device: &Device, at: SocketAddr, client: usize) -> Result<Box<dyn Store>> {
        Ok(match self {
            Self::Verbs => Box::new(Memory::open(device, at)?),
            Self::Iser => Box::new(DiskPart::open(device, at, client)?),
            Self::NineP => Box::new(open_file(device, at, client)?),
        })
    }
}

/// [`STORE_BYTES`] that belong to one connection.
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
    Channel::reliable(device, &QueueOptions::new().receive_depth(8).receive_length(LONGEST_ECHO))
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
        let message = &bytes[..bytes.len().min(LONGEST_ECHO)];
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
struct DiskPart {
    disk: Disk,
    start: u64,
}

impl DiskPart {
    fn open(device: &Device, at: SocketAddr, client: usize) -> Result<Self> {
        let initiator = Initiator::new(device).name(&format!("{TARGET}-client{client}"))?;
        let mut disk = initiator.open(at, TARGET, 0)?;
        // The first place holds the turn, which so outlives the client.
        let first = client as u64 * PLACES * STORE_BYTES as u64;
        let turn = u64::from(disk.read(first, 1)?[0]) % (PLACES - 1) + 1;
        disk.write(first, &[turn as u8])?;
        Ok(Self { disk, start: first + turn * STORE_BYTES as u64 })
    }
}

impl Store for DiskPart {
    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        Ok(self.disk.write(self.start + offset as u64, bytes)?)
    }

    fn read(&mut self, offset: usize, length: usize) -> Result<Vec<u8>> {
        Ok(self.disk.read(self.start + offset as u64, length)?.to_vec())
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
