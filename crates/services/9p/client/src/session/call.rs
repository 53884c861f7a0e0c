//! One request and its reply.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use rustix::io::Errno;
use softrdma_ninep_protocol::transport::Frame;
use softrdma_ninep_protocol::{Reply, Request};

use crate::session::requests::CallId;
use crate::session::{Session, bad_reply};

/// Linux keeps the numbers from 512 up to itself.
const ERRNOS: std::ops::Range<u32> = 1..512;

/// A request that is under way, whether or not it is polled. Dropping it cancels it.
pub struct Call {
    session: Arc<Session>,
    id: Option<CallId>,
}

impl Call {
    pub fn start(session: &Arc<Session>, request: &Request) -> io::Result<Self> {
        Ok(Self { id: Some(session.start(request)?), session: Arc::clone(session) })
    }

    pub fn session(&self) -> &Session {
        &self.session
    }
}

impl Future for Call {
    type Output = io::Result<Response>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let id = self.id.expect("a call is not polled after its end");
        let frame = ready!(self.session.poll_reply(id, context.waker()));
        self.id = None;
        let response = Response(frame?);
        Poll::Ready(match response.reply()? {
            Reply::Error { errno } if ERRNOS.contains(&errno) => {
                Err(io::Error::from_raw_os_error(errno.cast_signed()))
            }
            Reply::Error { .. } => Err(Errno::IO.into()),
            _ => Ok(response),
        })
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.id.inspect(|id| self.session.cancel(*id));
    }
}

/// A reply that is not an error, in the memory where it arrived.
pub struct Response(Frame);

impl Response {
    pub fn reply(&self) -> io::Result<Reply<'_>> {
        Ok(Reply::parse(&self.0).map_err(bad_reply)?.1)
    }

    /// Of an Rread or an Rreaddir.
    pub fn data(&self) -> &[u8] {
        self.0.get(Reply::READ_DATA..).unwrap_or_default()
    }
}

/// Takes fields out of a [`Response`], whose type the session has checked.
macro_rules! fields {
    ($response:expr, $pattern:pat => $fields:expr) => {
        match $response.reply()? {
            $pattern => $fields,
            _ => return Err($crate::session::bad_reply("its type does not match the request's")),
        }
    };
}

pub(super) use fields;
