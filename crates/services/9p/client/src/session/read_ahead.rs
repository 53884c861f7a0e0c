//! Keeps reads in flight ahead of a program that reads a file in order.

use std::collections::VecDeque;
use std::io;
use std::ops::{Deref, Range};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use softrdma_os::lock;

use crate::session::Handle;
use crate::session::call::{Call, Response};

/// Large enough to hide the cost of a request, and small enough to stay in the processor's cache
/// between its copies.
const CHUNK: u32 = 128 << 10;
/// How far ahead to read, at most. It starts from what has been read in order so far. With a near
/// server, more would only fill the processors' caches.
const LEAD: u64 = 1 << 20;
/// After a read that had to wait this long, the lead is doubled.
const LONG_WAIT: Duration = Duration::from_millis(1);
/// Half of the tags, so that other requests find some.
const MAX_CHUNKS_OF_A_FILE: usize = 16;
const MAX_CHUNKS_OF_A_SESSION: usize = 256;
/// Each holds a receive buffer, however few bytes a server has put in it.
const MAX_PIECES: usize = 128;
/// Another client may have written since.
const SHELF_LIFE: Duration = Duration::from_secs(1);

/// One Tread, which several readers may wait for.
struct Chunk {
    range: Range<u64>,
    started: Instant,
    call: async_lock::Mutex<Call>,
    /// `None` after an error, which the reader meets again by asking for itself.
    response: OnceLock<Option<Arc<Response>>>,
}

impl Chunk {
    fn start(file: &Handle, offset: u64, count: u32) -> io::Result<Arc<Self>> {
        let call = file.start_read(offset, count)?.into();
        file.session.chunks_read_ahead.fetch_add(1, Ordering::Relaxed);
        let range = offset..offset + u64::from(count);
        Ok(Arc::new(Self { range, started: Instant::now(), call, response: OnceLock::new() }))
    }

    async fn response(&self) -> Option<&Arc<Response>> {
        let mut call = self.call.lock().await;
        if self.response.get().is_none() {
            let fits = |it: &Response| it.data().len() as u64 <= self.range.end - self.range.start;
            let response = (&mut *call).await.ok().filter(fits);
            self.response.get_or_init(|| response.map(Arc::new));
        }
        self.response.get()?.as_ref()
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        self.call.get_mut().session().chunks_read_ahead.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Bytes of a file, as a rule in the memory where they arrived.
pub struct Piece(Bytes);

enum Bytes {
    Received(Arc<Response>, Range<usize>),
    Joined(Vec<u8>),
}

impl Piece {
    fn new(response: Arc<Response>, part: Range<usize>) -> Self {
        Self(Bytes::Received(response, part))
    }

    fn join(pieces: &[Self]) -> Self {
        Self(Bytes::Joined(Vec::from_iter(pieces.iter().map(Deref::deref)).concat()))
    }
}

impl Deref for Piece {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.0 {
            Bytes::Received(response, part) => &response.data()[part.clone()],
            Bytes::Joined(bytes) => bytes,
        }
    }
}

/// The reads of one open file.
#[derive(Default)]
pub struct ReadAhead(Mutex<Window>);

#[derive(Default)]
struct Window {
    /// Each starts where the one before it ends.
    chunks: VecDeque<Arc<Chunk>>,
    /// What has been read in order.
    run: Range<u64>,
    /// Of that, the bytes before the latest read.
    earlier: u64,
    has_waited_long: bool,
}

impl ReadAhead {
    /// Forgets what was read ahead, since the file has changed.
    pub fn discard(&self) {
        *lock(&self.0) = Window::default();
    }

    /// Reads `length` bytes, or up to the end. `size` is the file's as last seen, and saves requests
    /// past the end.
    pub async fn read(
        &self,
        file: &Handle,
        offset: u64,
        length: usize,
        size: u64,
    ) -> io::Result<Vec<Piece>> {
        let end = offset.checked_add(length as u64).filter(|end| *end <= i64::MAX as u64);
        let end = end.ok_or(Errno::INVAL)?;
        let (start, chunks) = (Instant::now(), lock(&self.0).plan(file, offset..end, size)?);
        let (mut pieces, mut position) = (Vec::with_capacity(chunks.len()), offset);
        while position < end {
            let chunk = chunks.iter().find(|chunk| chunk.range.contains(&position));
            let (piece, is_short) = take(chunk, file, position..end).await?;
            position += piece.len() as u64;
            let is_last = piece.is_empty() || (is_short && position == size);
            if pieces.len() == MAX_PIECES {
                pieces = vec![Piece::join(&pieces)];
            }
            pieces.push(piece);
            if is_last {
                // The file may grow, and the chunks past its end would then hide that.
                lock(&self.0).chunks.clear();
                return Ok(pieces);
            }
        }
        // A failure is for the read that needs those bytes to report.
        let _ = lock(&self.0).top_up(file, size, start.elapsed());
        Ok(pieces)
    }
}

/// The start of `wanted`, and whether the server stopped there of its own accord.
async fn take(
    chunk: Option<&Arc<Chunk>>,
    file: &Handle,
    wanted: Range<u64>,
) -> io::Result<(Piece, bool)> {
    if let Some(chunk) = chunk
        && let Some(response) = chunk.response().await
        && let data_end = chunk.range.start + response.data().len() as u64
        && wanted.start < data_end
    {
        let within = |position: u64| (position.min(data_end) - chunk.range.start) as usize;
        let piece = Piece::new(Arc::clone(response), within(wanted.start)..within(wanted.end));
        return Ok((piece, data_end < chunk.range.end && data_end <= wanted.end));
    }
    let response = file.read(wanted.start, wanted.end - wanted.start).await?;
    let length = response.data().len();
    Ok((Piece::new(Arc::new(response), 0..length), length < file.io_size as usize))
}

impl Window {
    /// Gives the reads for `wanted`, and starts those that are not under way.
    fn plan(
        &mut self,
        file: &Handle,
        wanted: Range<u64>,
        size: u64,
    ) -> io::Result<Vec<Arc<Chunk>>> {
        let is_stale = self.chunks.front().is_some_and(|it| it.started.elapsed() > SHELF_LIFE);
        if is_stale || wanted.start != self.run.end {
            *self = Self { run: wanted.start..wanted.start, ..Self::default() };
        }
        self.earlier = self.run.end - self.run.start;
        self.run.end = wanted.end;
        if self.chunks.back().is_none_or(|last| last.range.end < wanted.end) {
            self.extend(file, wanted.start, size)?;
        }
        let needed = self.chunks.iter().take_while(|chunk| chunk.range.start < wanted.end);
        let needed = needed.cloned().collect();
        self.chunks.retain(|chunk| chunk.range.end > wanted.end);
        Ok(needed)
    }

    /// Starts reads up to the lead: after the last chunk or, with none, from `start`.
    fn extend(&mut self, file: &Handle, start: u64, size: u64) -> io::Result<()> {
        let lead = self.earlier.min(if self.has_waited_long { 2 * LEAD } else { LEAD });
        // One byte past the end shows that it is the end.
        let goal = self.run.end.saturating_add(lead).min(size.saturating_add(1));
        let mut next = self.chunks.back().map_or(start, |last| last.range.end);
        while next < goal && self.has_room(file, next < self.run.end) {
            let count = if lead < CHUNK.into() { goal - next } else { CHUNK.into() };
            let count = count.min(CHUNK.min(file.io_size).into());
            self.chunks.push_back(Chunk::start(file, next, count as u32)?);
            next += count;
        }
        Ok(())
    }

    /// For the end of a read. The server then fetches while the caller uses what it got, and is free
    /// to send when the caller comes for more.
    fn top_up(&mut self, file: &Handle, size: u64, wait: Duration) -> io::Result<()> {
        self.has_waited_long = wait >= LONG_WAIT;
        self.extend(file, self.run.end, size)
    }

    fn has_room(&self, file: &Handle, is_needed: bool) -> bool {
        if is_needed {
            return self.chunks.len() < MAX_PIECES;
        }
        self.chunks.len() < MAX_CHUNKS_OF_A_FILE
            && file.session.chunks_read_ahead.load(Ordering::Relaxed) < MAX_CHUNKS_OF_A_SESSION
    }
}
