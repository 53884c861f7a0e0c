//! Sending and receiving, and the buffers that a peer writes directly.

use std::ffi::{c_int, c_void};
use std::ptr;

use libc::{iovec, msghdr, off_t, sockaddr, socklen_t};

use super::calls::{give_address, or_minus_one, would_block};
use super::service::socket_of;
use super::socket::{Phase, Socket};
use super::wait::{OnSignal, wait};
use crate::entry::*;

const MAX_VECTORS: usize = libc::UIO_MAXIOV as usize;

/// The part of the program's buffers that is left to send or to fill.
struct Cursor<'a> {
    vectors: &'a [iovec],
    /// Of the first vector.
    skipped: usize,
    done: usize,
    left: usize,
}

impl<'a> Cursor<'a> {
    /// # Safety
    /// There are `count` vectors, whose memory the call may use.
    unsafe fn new(first: *const iovec, count: impl TryInto<usize>) -> Result<Self> {
        // SAFETY: `first` is null, or leads to `count` vectors.
        let vectors = unsafe { array(first, count) }.filter(|vectors| vectors.len() <= MAX_VECTORS);
        let vectors =
            vectors.ok_or_else(|| Errno::INVALID.because("the list of buffers is not valid"))?;
        Errno(libc::EFAULT)
            .unless(vectors.iter().all(|it| it.iov_len == 0 || !it.iov_base.is_null()), NULL)?;
        let left =
            vectors.iter().try_fold(0, |sum: isize, it| sum.checked_add_unsigned(it.iov_len));
        let left =
            left.ok_or_else(|| Errno::INVALID.because("the buffers are too long"))?.cast_unsigned();
        Ok(Self { vectors, skipped: 0, done: 0, left })
    }

    /// Visits the next `length` bytes piece by piece, each with its distance from the first.
    fn advance(&mut self, length: usize, mut visit: impl FnMut(*mut u8, usize, usize)) {
        let mut offset = 0;
        while let Some(vector) = self.vectors.first().filter(|_| offset < length) {
            let piece = (vector.iov_len - self.skipped).min(length - offset);
            if piece > 0 {
                visit(vector.iov_base.cast::<u8>().wrapping_add(self.skipped), offset, piece);
            }
            (offset, self.skipped) = (offset + piece, self.skipped + piece);
            if self.skipped == vector.iov_len {
                (self.vectors, self.skipped) = (&self.vectors[1..], 0);
            }
        }
        (self.done, self.left) = (self.done + offset, self.left - offset);
    }

    /// What was moved counts, whatever ended the call.
    fn outcome(&self, waited: Result<Option<()>>) -> Result<isize> {
        if self.done == 0 {
            waited?.ok_or_else(would_block).map(|()| 0)
        } else {
            Ok(self.done.cast_signed())
        }
    }
}

impl Socket {
    /// With an offset, the bytes go to the peer's mapped buffers.
    fn send(
        &self,
        call: &'static str,
        mut cursor: Cursor<'_>,
        offset: Option<u64>,
        flags: c_int,
    ) -> Result<isize> {
        let timeout = self.lock().options.patience(libc::SO_SNDTIMEO, flags);
        let waited = wait(call, timeout, OnSignal::MayRestart, |sleep| {
            let state = &mut *self.look(sleep);
            if let Phase::Connecting(_) = state.phase {
                return Ok(None);
            }
            let connection = state.connection()?;
            if connection.is_broken || !connection.stream.is_writable() {
                let is_reset = connection.is_broken || connection.stream.has_peer_disconnected();
                return Err(Errno(if is_reset { libc::ECONNRESET } else { libc::EPIPE })
                    .because("the stream has ended"));
            }
            while cursor.left > 0 {
                let write = match offset.map(|offset| {
                    connection.stream.mapped_at(offset.wrapping_add(cursor.done as u64))
                }) {
                    None => connection.stream.write(cursor.left),
                    Some(Some(buffer)) => connection.stream.write_to(buffer, cursor.left),
                    Some(None) => {
                        return Err(
                            Errno::INVALID.because("the peer has mapped nothing at that offset")
                        );
                    }
                };
                let Some(write) = write else { return Ok(None) };
                let into = connection.at(&write.from);
                // SAFETY: the cursor's memory is the program's, and the pieces fill the write's range.
                cursor.advance(write.from.len(), |from, at, length| unsafe {
                    into.add(at).copy_from_nonoverlapping(from, length)
                });
                connection.post(&write);
            }
            Ok(Some(()))
        });
        cursor.outcome(waited)
    }

    fn receive(&self, call: &'static str, mut cursor: Cursor<'_>, flags: c_int) -> Result<isize> {
        let (timeout, peeks) =
            (self.lock().options.patience(libc::SO_RCVTIMEO, flags), flags & libc::MSG_PEEK != 0);
        let waited = wait(call, timeout, OnSignal::MayRestart, |sleep| {
            let state = &mut *self.look(sleep);
            if let Phase::Connecting(_) = state.phase {
                return Ok(None);
            }
            let has_stopped_reading = state.has_stopped_reading;
            let connection = state.connection()?;
            loop {
                let unread = connection.stream.unread(if peeks { cursor.done as u32 } else { 0 });
                let (from, length) = (connection.at(&unread), unread.len().min(cursor.left));
                if length == 0 {
                    break;
                }
                // SAFETY: the cursor's memory is the program's, and the pieces lie in the unread range.
                cursor.advance(length, |into, at, length| unsafe {
                    into.copy_from_nonoverlapping(from.add(at), length)
                });
                if !peeks {
                    connection.stream.consume(length as u32);
                    connection.send_controls();
                }
            }
            let is_at_end =
                has_stopped_reading || connection.is_broken || connection.stream.has_input_ended();
            if cursor.done == 0
                && cursor.left > 0
                && let Some(errno) = state.error.take()
            {
                return Err(Errno(errno).because("the connection has broken"));
            }
            Ok((is_at_end || cursor.left == 0 || cursor.done > 0 && flags & libc::MSG_WAITALL == 0)
                .then_some(()))
        });
        cursor.outcome(waited)
    }
}

enum Direction {
    In,
    Out,
    OutAt(u64),
}

/// # Safety
/// There are `count` vectors, whose memory the call may use. The caller is `extern "C-unwind"`.
unsafe fn transfer(
    call: &'static str,
    direction: Direction,
    number: c_int,
    (vectors, count): (*const iovec, impl TryInto<usize>),
    flags: c_int,
) -> isize {
    let parts = contained_as(call, || {
        Errno::UNSUPPORTED.unless(flags & libc::MSG_OOB == 0, "there is no urgent data")?;
        // SAFETY: there are `count` vectors, whose memory this call may use.
        Ok((socket_of(number)?, unsafe { Cursor::new(vectors, count) }?))
    });
    or_minus_one(parts.and_then(|(socket, cursor)| match direction {
        Direction::In => socket.receive(call, cursor, flags),
        Direction::Out => socket.send(call, cursor, None, flags),
        Direction::OutAt(offset) => socket.send(call, cursor, Some(offset), flags),
    }))
}

/// Defines entry points for one buffer.
macro_rules! single {
    ($($name:ident($($argument:ident: $type:ty),*) = $direction:expr, $flags:expr;)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C-unwind" fn $name(number: c_int, iov_base: *mut c_void, iov_len: usize, $($argument: $type),*) -> isize {
            // SAFETY: the caller's buffer has that length.
            unsafe { transfer(stringify!($name), $direction, number, (&iovec { iov_base, iov_len }, 1), $flags) }
        }
    )*};
}

single! {
    rread() = Direction::In, 0;
    rrecv(flags: c_int) = Direction::In, flags;
    rwrite() = Direction::Out, 0;
    rsend(flags: c_int) = Direction::Out, flags;
    // As TCP does, it ignores the address.
    rsendto(flags: c_int, _to: *const sockaddr, _length: socklen_t) = Direction::Out, flags;
    riowrite(offset: off_t, flags: c_int) = Direction::OutAt(offset.cast_unsigned()), flags;
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rrecvfrom(
    number: c_int,
    iov_base: *mut c_void,
    iov_len: usize,
    flags: c_int,
    from: *mut sockaddr,
    length: *mut socklen_t,
) -> isize {
    // SAFETY: the caller's buffer and address have those lengths.
    unsafe {
        let count =
            transfer("rrecvfrom", Direction::In, number, (&iovec { iov_base, iov_len }, 1), flags);
        if count >= 0 && !from.is_null() {
            let _ = guarded(|| give_address(socket_of(number)?.peer()?, from, length));
        }
        count
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rreadv(
    number: c_int,
    vectors: *const iovec,
    count: c_int,
) -> isize {
    // SAFETY: the caller has so many buffers.
    unsafe { transfer("rreadv", Direction::In, number, (vectors, count), 0) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rwritev(
    number: c_int,
    vectors: *const iovec,
    count: c_int,
) -> isize {
    // SAFETY: the caller has so many buffers.
    unsafe { transfer("rwritev", Direction::Out, number, (vectors, count), 0) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rrecvmsg(
    number: c_int,
    message: *mut msghdr,
    flags: c_int,
) -> isize {
    // SAFETY: the caller's message is null or valid, with its buffers.
    unsafe {
        let vectors = message.as_mut().map_or((ptr::null(), 1), |message| {
            (message.msg_namelen, message.msg_controllen, message.msg_flags) = (0, 0, 0);
            (message.msg_iov.cast_const(), message.msg_iovlen)
        });
        transfer("rrecvmsg", Direction::In, number, vectors, flags)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rsendmsg(
    number: c_int,
    message: *const msghdr,
    flags: c_int,
) -> isize {
    // SAFETY: the caller's message is null or valid, with its buffers.
    unsafe {
        if message.as_ref().is_some_and(|it| it.msg_controllen > 0 && !it.msg_control.is_null()) {
            return value_or(-1, || {
                Err(Errno::UNSUPPORTED.because("a stream carries no control messages"))
            });
        }
        let vectors = message
            .as_ref()
            .map_or((ptr::null(), 1), |it| (it.msg_iov.cast_const(), it.msg_iovlen));
        transfer("rsendmsg", Direction::Out, number, vectors, flags)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn riomap(
    number: c_int,
    buffer: *mut c_void,
    length: usize,
    protection: c_int,
    _flags: c_int,
    offset: off_t,
) -> off_t {
    value_or(-1, || {
        Errno::INVALID.unless(
            protection & !libc::PROT_WRITE == 0,
            "the protection is neither PROT_WRITE nor PROT_NONE",
        )?;
        let (socket, start) = (socket_of(number)?, buffer.expose_provenance() as u64);
        let offset = if offset == -1 { start.cast_signed() } else { offset };
        let shared = (protection == libc::PROT_WRITE).then_some(offset.cast_unsigned());
        // SAFETY: the caller asks for the peer to write there.
        unsafe {
            socket.look(None).connection()?.map(start..start.saturating_add(length as u64), shared)
        }
        .map(|()| offset)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn riounmap(number: c_int, buffer: *mut c_void, length: usize) -> c_int {
    let start = buffer.addr() as u64;
    minus_one_or_zero(|| {
        socket_of(number)?
            .look(None)
            .connection()?
            .unmap(&(start..start.saturating_add(length as u64)))
    })
}
