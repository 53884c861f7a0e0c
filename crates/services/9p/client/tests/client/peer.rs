//! The server's end of a connection, for a test to play.

use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use softrdma::{Device, DeviceOptions, Link, Listener, Profile};
use softrdma_ninep::{Client, Options};
use softrdma_ninep_protocol::transport::{Capacity, Connection, Frame};
use softrdma_ninep_protocol::{Attributes, Qid, Reply, Request, Tag};

/// It is there to catch hangs, and measures nothing.
pub const TIMEOUT: Duration = Duration::from_secs(90);
pub const MSIZE: u32 = 8192;
const CAPACITY: Capacity = Capacity { message_length: MSIZE as usize, depth: 32 };

#[derive(Clone, Copy, Debug)]
pub enum Transport {
    Rdma(Link, Option<Profile>),
    Tcp,
}

impl Transport {
    pub const ALL: [Self; 3] =
        [Self::Rdma(Link::Auto, None), Self::Rdma(Link::Udp, None), Self::Tcp];

    pub fn device(self) -> Option<Device> {
        let Self::Rdma(link, profile) = self else { return None };
        let options = DeviceOptions::new().address([127, 0, 0, 1]).link(link);
        Some(profile.into_iter().fold(options, DeviceOptions::profile).open().unwrap())
    }
}

pub struct Peer(pub Connection);

impl Peer {
    /// `device` is the client's, and there is none for TCP.
    pub fn connect(device: Option<&Device>, options: Options) -> (Client, Self) {
        Self::connect_with_msize(device, options, MSIZE)
    }

    /// The peer agrees to any msize, but receives no more than [`MSIZE`].
    pub fn connect_with_msize(
        device: Option<&Device>,
        options: Options,
        msize: u32,
    ) -> (Client, Self) {
        let options = options.msize(msize);
        thread::scope(|scope| {
            let (client, connection) = match device {
                Some(device) => {
                    let own = Transport::Rdma(Link::Auto, None).device().unwrap();
                    let listener = Listener::bind(&own, ([127, 0, 0, 1], 0)).unwrap();
                    let address = ("127.0.0.1", listener.address().port().unwrap());
                    let client = scope.spawn(move || Client::connect(device, address, &options));
                    (client, Connection::accept(&own, listener.request(TIMEOUT).unwrap(), CAPACITY))
                }
                None => {
                    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
                    let address = listener.local_addr().unwrap();
                    let client = scope.spawn(move || Client::connect_tcp(address, &options));
                    (client, Connection::over_tcp(listener.accept().unwrap().0, CAPACITY))
                }
            };
            let peer = Self(connection.unwrap());
            (0..2).for_each(|_| peer.answer(&peer.next()));
            (client.join().unwrap().unwrap(), peer)
        })
    }

    pub fn next(&self) -> Frame {
        self.0.receive(Some(TIMEOUT)).unwrap().expect("no request came")
    }

    /// Answers as usual up to the request that is wanted, and gives its tag.
    pub fn until(&self, is_wanted: impl Fn(&Request) -> bool) -> Tag {
        loop {
            let frame = self.next();
            match Request::parse(&frame).unwrap() {
                (tag, request) if is_wanted(&request) => return tag,
                _ => self.answer(&frame),
            }
        }
    }

    /// As a server whose every file is 1 MiB long.
    pub fn answer(&self, frame: &[u8]) {
        self.send(&usual_reply(frame));
    }

    pub fn reply(&self, tag: Tag, reply: &Reply) {
        self.send(&encode(tag, reply));
    }

    /// The client may have gone.
    pub fn send(&self, bytes: &[u8]) {
        let mut frame = self.0.allocate(bytes.len()).unwrap();
        frame.copy_from_slice(bytes);
        self.0.send(frame, Some(TIMEOUT)).ok();
    }
}

pub fn usual_reply(frame: &[u8]) -> Vec<u8> {
    let ((tag, request), qid) = (Request::parse(frame).unwrap(), Qid::default());
    let reply = match request {
        Request::Version { msize, version } => Reply::Version { msize, version },
        Request::Attach { .. } => Reply::Attach { qid },
        Request::Walk { names, .. } => Reply::Walk { qids: vec![qid; names.len()] },
        Request::Open { .. } => Reply::Open { qid, io_unit: 0 },
        Request::GetAttr { .. } => {
            Reply::GetAttr { attributes: Attributes { size: 1 << 20, ..Attributes::default() } }
        }
        Request::Write { data, .. } => Reply::Write { count: data.0.len() as u32 },
        Request::Flush { .. } => Reply::Flush,
        Request::Clunk { .. } => Reply::Clunk,
        _ => Reply::Error { errno: libc::EOPNOTSUPP as u32 },
    };
    encode(tag, &reply)
}

pub fn encode(tag: Tag, reply: &Reply) -> Vec<u8> {
    let mut bytes = vec![0; reply.size()];
    reply.emit(tag, &mut bytes).unwrap();
    bytes
}

/// Opens a file while the peer answers.
pub fn open(client: &Client, peer: &Peer) -> softrdma_ninep::File {
    thread::scope(|scope| {
        let file = scope.spawn(|| client.open_writable("file").unwrap());
        (0..3).for_each(|_| peer.answer(&peer.next()));
        file.join().unwrap()
    })
}
