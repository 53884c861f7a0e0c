//! A server's replies into a live 9P client, whose calls overlap and are cancelled. They come
//! whole, as over RDMA, or through the framing of a stream.

#![no_main]

mod stream;

use std::io;
use std::pin::Pin;
use std::sync::{Arc, LazyLock, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use softrdma_fuzz::{Dice, captures};
use softrdma_ninep::session::{Handle, ReadAhead, Session, Settings, to_system_time};
use softrdma_ninep_protocol::transport::{Connection, Script};
use softrdma_ninep_protocol::{
    Attributes, Data, Entry, FileSystem, Lock, LockKind, LockStatus, MIN_MSIZE, OpenFlags, Qid,
    Reply, Request, Tag, Time, UnlinkFlags, VERSION, XattrFlags,
};

use self::stream::Stream;

/// Replies of these types have no fields.
const BARE: [Reply; 10] = {
    use Reply::*;
    [Rename, SetAttr, XattrCreate, Fsync, Link, RenameAt, UnlinkAt, Flush, Clunk, Remove]
};
const OPNOTSUPP: u32 = 95;

static CAPTURED: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| captures::sends("9p"));

/// It hangs up when its dice are spent.
struct Server {
    dice: Mutex<Dice>,
    unanswered: Mutex<Vec<Vec<u8>>>,
    stream: Option<Mutex<Stream>>,
}

/// It may give a new handle.
type Call = Pin<Box<dyn Future<Output = io::Result<Option<Handle>>>>>;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (for_stream, input) = input.split_at(input.len() / 4);
    let mut for_stream = Dice::new(for_stream);
    let stream = for_stream.flag().then(|| Stream::new(for_stream).into());
    let (for_client, for_server) = input.split_at(input.len() / 3);
    let server =
        Server { dice: Dice::new(for_server).into(), unanswered: Mutex::default(), stream };
    let settings =
        Settings { msize: MIN_MSIZE, aname: Vec::new(), timeout: Duration::from_secs(3600) };
    let Ok(root) = Session::attach(Connection::scripted(server), &settings) else { return };
    let (dice, session, ahead) =
        (&mut Dice::new(for_client), Arc::clone(root.session()), Arc::default());
    let (mut handles, mut calls) = (vec![root], Vec::new());
    while session.check().is_ok() {
        match dice.below(8) {
            4..7 => calls.push(call(
                dice.recent(&handles).unwrap(),
                dice.byte(),
                dice.number(),
                Arc::clone(&ahead),
            )),
            7 if !calls.is_empty() => drop(calls.remove(dice.below(calls.len()))),
            _ => _ = session.turn(Duration::ZERO),
        }
        poll(&mut calls, &mut handles);
    }
    poll(&mut calls, &mut handles);
    // A reader may have waited for another's turn at the same chunk.
    (0..calls.len()).for_each(|_| poll(&mut calls, &mut handles));
    assert!(calls.is_empty(), "a call outlives its connection");
});

fn poll(calls: &mut Vec<Call>, handles: &mut Vec<Handle>) {
    calls.retain_mut(|call| {
        let Poll::Ready(result) = call.as_mut().poll(&mut Context::from_waker(Waker::noop()))
        else {
            return true;
        };
        handles.extend(result.ok().flatten());
        false
    });
}

fn call(file: Handle, choice: u8, offset: u64, ahead: Arc<ReadAhead>) -> Call {
    let lock = Lock { start: 0, length: 0, process: 0, client: b"" };
    let length = [1, 256, 4096, 9000][usize::from(choice >> 6)];
    Box::pin(async move {
        match choice % 16 {
            0 => return file.walk(&[&b"a"[..]; 20][..offset as usize % 20]).await.map(Some),
            1 => return file.create(b"a", OpenFlags::empty(), 0, 0).await.map(Some),
            2 => return file.walk(&[]).await?.open(OpenFlags::empty()).await.map(Some),
            3..6 => {
                for step in 0..3 {
                    let pieces = ahead
                        .read(&file, offset.wrapping_add(step * length as u64), length, 20_000)
                        .await?;
                    assert!(pieces.iter().map(|piece| piece.len()).sum::<usize>() <= length);
                }
            }
            6 => assert!(
                file.start_write(offset, &vec![0; length.min(300)])?.finish().await? <= length
            ),
            7 => assert!(file.write_in_order(offset, &vec![0; length]).await? <= length),
            8 => assert!(
                file.list(offset, length).await?.entries().all(|it| !it.name.contains(&b'/'))
            ),
            9 => _ = file.extended_attribute(b"a").await?,
            10 => {
                file.walk(&[])
                    .await?
                    .set_extended_attribute(b"a", b"value", XattrFlags::empty())
                    .await?
            }
            11 => _ = to_system_time(file.attributes().await?.modified),
            12 => {
                _ = (
                    file.try_lock(LockKind::Read, lock).await,
                    file.test_lock(LockKind::Read, lock).await,
                )
            }
            13 => file.remove(b"a", UnlinkFlags::empty()).await?,
            14 => file.rename(b"a", &file, b"b").await?,
            _ => _ = (file.read_link().await, file.file_system().await),
        }
        Ok(None)
    })
}

impl Server {
    fn reply(&self) -> io::Result<Option<Vec<u8>>> {
        let (dice, unanswered) =
            (&mut *self.dice.lock().unwrap(), &mut *self.unanswered.lock().unwrap());
        if dice.is_spent() {
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        let index = dice.below(unanswered.len().max(1));
        let Some(request) = unanswered.get(index).cloned() else { return Ok(None) };
        // Or else it is answered again.
        if !dice.rarely() {
            unanswered.remove(index);
        }
        let (tag, request) = Request::parse(&request).unwrap();
        let reply = if dice.rarely() { dice.pick(&CAPTURED) } else { answer(dice, tag, &request) };
        let reply = dice.rarely_damage(reply);
        if let Ok((tag, parsed)) = Reply::parse(&reply) {
            assert_eq!(Reply::parse(&encode(&parsed, tag)), Ok((tag, parsed)));
        }
        Ok(Some(reply))
    }
}

impl Script for Server {
    fn speak(&self) -> io::Result<Option<Vec<u8>>> {
        let Some(stream) = &self.stream else { return self.reply() };
        let mut stream = stream.lock().unwrap();
        let replies = 1 + self.dice.lock().unwrap().below(3);
        for _ in 0..replies {
            self.reply()?.inspect(|reply| stream.write(reply));
        }
        stream.read()
    }

    fn hear(&self, message: &[u8]) -> io::Result<()> {
        assert!(message.len() <= MIN_MSIZE as usize);
        self.unanswered.lock().unwrap().push(message.into());
        Ok(())
    }
}

fn encode(reply: &Reply, tag: Tag) -> Vec<u8> {
    let mut bytes = vec![0; reply.size()];
    reply.emit(tag, &mut bytes).unwrap();
    bytes
}

fn answer(dice: &mut Dice, tag: Tag, request: &Request) -> Vec<u8> {
    let (qid, number, mut data) = (Qid::default(), dice.number(), vec![0; MIN_MSIZE as usize]);
    let reply = match *request {
        _ if dice.rarely() => Reply::Error { errno: dice.pick(&[OPNOTSUPP, number as u32]) },
        Request::Version { msize, .. } => {
            Reply::Version { msize: dice.mostly(msize), version: VERSION }
        }
        Request::Attach { .. } => Reply::Attach { qid },
        Request::Walk { ref names, .. } => {
            Reply::Walk { qids: vec![qid; dice.mostly(names.len() as u32) as usize % 17] }
        }
        Request::Open { .. } => Reply::Open { qid, io_unit: number as u32 },
        Request::Create { .. } => Reply::Create { qid, io_unit: number as u32 },
        Request::Read { count, .. } => {
            Reply::Read { data: Data(&data[..dice.mostly(count) as usize % data.len()]) }
        }
        Request::Write { data, .. } => Reply::Write { count: dice.mostly(data.0.len() as u32) },
        Request::ReadDir { .. } => {
            let length =
                Entry { qid, next: number, kind: 0, name: &dice.bytes(4) }.emit_into(&mut data);
            Reply::ReadDir {
                data: Data(&data[..dice.mostly(length.unwrap() as u32) as usize % data.len()]),
            }
        }
        Request::XattrWalk { .. } => Reply::XattrWalk { size: number },
        Request::GetAttr { .. } => {
            let modified = Time { seconds: number.cast_signed(), nanoseconds: dice.number() };
            Reply::GetAttr { attributes: Attributes { modified, ..Attributes::default() } }
        }
        Request::Lock { .. } => Reply::Lock {
            status: dice.pick(&[LockStatus::Granted, LockStatus::Grace, LockStatus::Error]),
        },
        Request::GetLock { kind, lock, .. } => {
            Reply::GetLock { kind, lock: Lock { start: number, length: dice.number(), ..lock } }
        }
        Request::ReadLink { .. } => Reply::ReadLink { target: b"a" },
        Request::StatFs { .. } => Reply::StatFs { file_system: FileSystem::default() },
        _ => BARE.into_iter().find(|reply| reply.kind() == request.kind() + 1).unwrap(),
    };
    encode(&reply, tag)
}
