//! Reading and writing files and extended attributes.

use std::io;

use rustix::io::Errno;
use softrdma_ninep_protocol::{Data, Reply, Request, XattrFlags};

use crate::session::call::{Call, Response, fields};
use crate::session::{Handle, bad_reply, in_doubt, is_in_doubt, is_lost};

/// Linux's limit for a value, and for the list of names.
const MAX_ATTRIBUTE: u64 = 64 << 10;
/// However small a server's unit is. The rest of a write is left for the next.
const MAX_PARTS: usize = 4096;
/// The server stores one part while the next is being copied.
const PART: u32 = 128 << 10;

/// Writes that are in flight together.
pub struct Writing(Vec<(Call, usize)>);

impl Writing {
    /// How many bytes were written, from the start and without a gap.
    pub async fn finish(self) -> io::Result<usize> {
        let mut outcomes = Vec::with_capacity(self.0.len());
        // Even after a failure, so that none is still under way when the caller writes again.
        for (call, length) in self.0 {
            outcomes.push((count_written(call, length).await, length));
        }
        // A short count would say that the rest has not been written.
        if let Some(index) = outcomes.iter().position(|(it, _)| it.as_ref().is_err_and(is_in_doubt))
        {
            return outcomes.swap_remove(index).0;
        }
        let mut total = 0;
        for (outcome, length) in outcomes {
            match outcome {
                Err(error) if total > 0 && is_lost(&error) => return Err(in_doubt(error)),
                Ok(count) if count == length => total += count,
                Ok(count) => return Ok(total + count),
                Err(error) if total == 0 => return Err(error),
                Err(_) => break,
            }
        }
        Ok(total)
    }
}

async fn count_written(call: Call, length: usize) -> io::Result<usize> {
    let count = fields!(call.await?, Reply::Write { count } => count as usize);
    if count > length { Err(bad_reply("it wrote more than it was given")) } else { Ok(count) }
}

impl Handle {
    pub(super) fn start_read(&self, offset: u64, count: u32) -> io::Result<Call> {
        Call::start(&self.session, &Request::Read { fid: self.fid, offset, count })
    }

    /// One request, which may give less than `length` anywhere in the file.
    pub(super) async fn read(&self, offset: u64, length: u64) -> io::Result<Response> {
        let count = length.min(self.io_size.into()) as u32;
        let response = self.start_read(offset, count)?.await?;
        if response.data().len() > count as usize {
            return Err(bad_reply("it has more data than was asked for"));
        }
        Ok(response)
    }

    /// Finds the end of a file that the server can read but not describe.
    pub async fn size_by_reading(&self, guess: u64) -> io::Result<u64> {
        let (mut least, mut most) = (0, i64::MAX as u64 - 1);
        let mut guesses = [guess.saturating_sub(1), guess].into_iter();
        while least < most {
            let middle = least + ((most - least) / 2).min(least + 4096);
            let offset = guesses.find(|it| (least..most).contains(it)).unwrap_or(middle);
            match self.read(offset, 1).await?.data() {
                [] => most = offset,
                _ => least = offset + 1,
            }
        }
        Ok(least)
    }

    /// Copies `bytes` into as many requests as they need, which the server may take in any order.
    pub fn start_write(&self, offset: u64, bytes: &[u8]) -> io::Result<Writing> {
        self.start_parts(offset, bytes, self.io_size.min(PART))
    }

    fn start_parts(&self, offset: u64, bytes: &[u8], size: u32) -> io::Result<Writing> {
        offset.checked_add(bytes.len() as u64).ok_or(Errno::FBIG)?;
        let start = |(index, part): (usize, &[u8])| {
            let offset = offset + index as u64 * u64::from(size);
            let request = Request::Write { fid: self.fid, offset, data: Data(part) };
            let call = Call::start(&self.session, &request);
            Ok((call.map_err(|error| if index > 0 { in_doubt(error) } else { error })?, part.len()))
        };
        let parts = bytes.chunks(size as usize).take(MAX_PARTS).enumerate();
        parts.map(start).collect::<io::Result<_>>().map(Writing)
    }

    /// Writes one request at a time, as appending needs, and gives the count.
    pub async fn write_in_order(&self, offset: u64, bytes: &[u8]) -> io::Result<usize> {
        let mut total = 0;
        while let Some(part) = bytes[total..].chunks(self.io_size as usize).next() {
            match async {
                self.start_parts(offset + total as u64, part, self.io_size)?.finish().await
            }
            .await
            {
                Err(error) if total == 0 || is_in_doubt(&error) => return Err(error),
                Ok(0) | Err(_) => break,
                Ok(count) => total += count,
            }
        }
        Ok(total)
    }

    /// The value of an extended attribute or, with no name, the list of names.
    pub async fn extended_attribute(&self, name: &[u8]) -> io::Result<Vec<u8>> {
        let reader = Self::unbound(&self.session, self.qid());
        let request = Request::XattrWalk { fid: self.fid, new_fid: reader.fid, name };
        let size = fields!(self.call(request).await?, Reply::XattrWalk { size } => size);
        if size > MAX_ATTRIBUTE {
            return Err(Errno::TOOBIG.into());
        }
        let mut value = Vec::new();
        while (value.len() as u64) < size {
            match reader.read(value.len() as u64, size - value.len() as u64).await?.data() {
                [] => break,
                part => value.extend_from_slice(part),
            }
        }
        Ok(value)
    }

    /// Only for a fid that is not shared. An empty value with `REPLACE` removes the attribute.
    pub async fn set_extended_attribute(
        self,
        name: &[u8],
        value: &[u8],
        flags: XattrFlags,
    ) -> io::Result<()> {
        let size = value.len() as u64;
        self.call(Request::XattrCreate { fid: self.fid, name, size, flags }).await?;
        if self.write_in_order(0, value).await? < value.len() {
            return Err(Errno::IO.into());
        }
        self.close().await
    }
}
