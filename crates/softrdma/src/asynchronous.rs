//! The calls that wait, for tokio.
//!
//! Each takes what it waited for in the very step in which it returns, so all are cancel-safe.

use std::future::poll_fn;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::pin;
use std::sync::OnceLock;
use std::task::Poll;

use tokio::io::unix::{AsyncFd, AsyncFdReadyGuard};
use tokio::task::coop::consume_budget;

use crate::engine::{Engine, Interest, State, Turn, WaiterId};
use crate::{
    BufferList, Channel, Completion, ConnectRequest, Endpoint, Error, Listener, Message, Peer,
    Permit, QueuePair, Result, Transfer,
};

/// A descriptor that joins the runtime of the first task that waits for it.
#[derive(Default)]
pub struct Reactor(OnceLock<AsyncFd<OwnedFd>>);

impl Reactor {
    /// Waits until the descriptor that `make` gives has had an event since it was last cleared.
    async fn readable(
        &self,
        make: impl FnOnce() -> Result<OwnedFd>,
    ) -> Result<AsyncFdReadyGuard<'_, OwnedFd>> {
        const ACTION: &str = "wait in the tokio runtime";
        let descriptor = match self.0.get() {
            Some(descriptor) => descriptor,
            None => {
                let (owned, readable) = (make()?, tokio::io::Interest::READABLE);
                // SAFETY: an `OwnedFd` stays open, and the same, until it is dropped.
                let made = unsafe { AsyncFd::register_with_interest(owned, readable) };
                let made = made.map_err(Error::failed_to(ACTION))?;
                self.0.get_or_init(|| made)
            }
        };
        descriptor.readable().await.map_err(Error::failed_to(ACTION))
    }
}

/// A task's place among the waiters.
struct Waiting<'a>(&'a Engine, Option<WaiterId>);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.1.inspect(|id| self.0.lock().waiters.remove(*id));
    }
}

/// A task's place in the line for permits.
struct Queuing<'a>(&'a Engine, Turn);

impl Drop for Queuing<'_> {
    fn drop(&mut self) {
        self.0.lock().leave_line(self.1);
    }
}

impl Engine {
    /// Calls `take` when `interest` is met.
    async fn when<T>(
        &self,
        interest: Interest,
        mut take: impl FnMut(&mut State) -> Result<T>,
    ) -> Result<T> {
        consume_budget().await;
        {
            let mut state = self.lock();
            if state.try_meet(interest) {
                return take(&mut state);
            }
        }
        let mut waiting = Waiting(self, None);
        let next_edge = || self.reactor.readable(|| self.combined_descriptor(None));
        let mut edge = pin!(next_edge());
        poll_fn(|context| {
            // This task may use up an edge that others wait for, so it always rearms after one.
            while let Poll::Ready(outcome) = edge.as_mut().poll(context) {
                outcome?.clear_ready();
                edge.set(next_edge());
            }
            let mut state = self.lock();
            waiting.1.take().inspect(|id| state.waiters.remove(*id));
            state.rearm();
            if state.meets(interest) {
                return Poll::Ready(take(&mut state));
            }
            waiting.1 = Some(state.waiters.add(interest, context.waker().clone()));
            Poll::Pending
        })
        .await
    }
}

/// With the `tokio` feature. All are cancel-safe.
impl Endpoint {
    /// As [`Self::wait_connected`].
    pub async fn wait_connected_async(&self) -> Result<Peer> {
        self.engine.when(Interest::Connected, |state| state.connected_peer()).await
    }

    /// As [`Self::flush`], for the work that was submitted before this is first polled.
    pub async fn flush_async(&self) -> Result<()> {
        let count = self.engine.lock().sends.submitted();
        self.engine
            .when(Interest::FinishedFirst(count), |state| state.outcome_of_first(count))
            .await
    }
}

/// With the `tokio` feature.
impl Channel {
    /// As [`Self::receive`]. If it is cancelled, no message is lost.
    pub async fn receive_async(&self) -> Result<Message> {
        self.engine.when(Interest::Message, State::next_message).await
    }

    /// As [`Self::reserve`]. If it is cancelled, it loses only its place in the line.
    pub async fn reserve_async(&self) -> Result<Permit<'_>> {
        let queuing = Queuing(&self.engine, self.engine.lock().sends.permits.join_line());
        self.engine.when(Interest::Permit(queuing.1), State::take_permit).await?;
        Ok(Permit(self))
    }

    /// As [`Self::send`]. If it is cancelled, nothing is sent. Then, and if it fails, the buffers go
    /// to the pool; to keep them, use [`Self::reserve_async`].
    pub async fn send_async(&self, buffers: impl Into<BufferList>) -> Result<()> {
        let work = crate::Work::send(buffers);
        self.reserve_async().await?.submit(work)?;
        Ok(())
    }
}

/// With the `tokio` feature.
impl Transfer {
    /// As [`Self::wait`]. It is cancel-safe.
    pub async fn wait_async(&self) -> Result<()> {
        self.engine.when(Interest::Finished(self.descriptor), |state| self.outcome(state)).await
    }

    /// As [`Self::finish`]. Cancelling it drops the transfer.
    pub async fn finish_async(self) -> Result<BufferList> {
        self.engine.when(Interest::Finished(self.descriptor), |state| self.collect(state)).await
    }
}

/// With the `tokio` feature.
impl QueuePair {
    /// As [`Self::wait`]. If it is cancelled, no completion is lost.
    pub async fn wait_async(&self) -> Result<Completion> {
        self.engine.when(Interest::Completion, State::next_completion).await
    }
}

/// With the `tokio` feature.
impl Listener {
    /// As [`Self::request`]. If it is cancelled, no request is lost.
    pub async fn request_async(&self) -> Result<ConnectRequest> {
        let copy =
            || self.as_fd().try_clone_to_owned().map_err(Error::failed_to("copy a descriptor"));
        consume_budget().await;
        let mut edge: Option<AsyncFdReadyGuard<'_, _>> = None;
        loop {
            if let Some(request) = self.try_request()? {
                return Ok(request);
            }
            // Only now, since one edge may stand for other tasks' requests too.
            if let Some(mut edge) = edge {
                edge.clear_ready();
            }
            edge = Some(self.reactor.readable(copy).await?);
        }
    }
}
