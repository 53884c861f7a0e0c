//! The connection manager's protocol (chapter 12): how two queue pairs learn of each other, and
//! part.

mod connection;
mod executor;
mod history;
mod manager;
mod retry;
#[cfg(test)]
mod tests;

pub use executor::Executor;
pub use manager::{Admission, Manager};
pub use retry::{MAX_WAIT, TIMEOUT};

use softrdma_wire::Route;
use softrdma_wire::cm::{
    CommId, DisconnectReply, LookupReply, LookupStatus, Mad, Message, PrivateData, Reason, Reject,
    Reply, Subject,
};

/// A datagram and the way that it came or goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RoutedMad {
    pub route: Route,
    pub mad: Mad,
}

impl RoutedMad {
    fn answer(&self, message: impl Into<Message>) -> Self {
        let route = Route::new(self.route.destination, self.route.source);
        Self { route, mad: Mad::new(self.mad.transaction, message) }
    }

    /// The answer, if one is due, when no listener or connection takes this message.
    pub fn refusal(&self, reason: Reason) -> Option<Self> {
        let (sender, recipient) = (self.mad.message.recipient(), self.mad.message.sender());
        let reject =
            |subject, reason| Reject { sender, recipient, subject, reason, ..Reject::default() };
        Some(match self.mad.message {
            Message::Request(_) => self.answer(reject(Subject::REQUEST, reason)),
            Message::Reply(_) => self.answer(reject(Subject::REPLY, Reason::INVALID_COMM_ID)),
            Message::DisconnectRequest(_) => self.answer(DisconnectReply { sender, recipient }),
            Message::LookupRequest(request) => {
                let (status, service) = (LookupStatus::NO_LISTENER, request.service);
                self.answer(LookupReply { recipient, status, service, ..LookupReply::default() })
            }
            _ => return None,
        })
    }
}

/// What a [`Manager`] wants done, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    Transmit(RoutedMad),
    Event(CommId, Event),
    /// What an [`Executor`] should send for this connection if the process dies. `None` revokes it.
    Will(CommId, Option<RoutedMad>),
}

/// What happened to a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The peer accepted. Make the queue pair ready, then call [`Manager::establish`].
    Replied {
        reply: Reply,
        modifier: u32,
    },
    LookedUp(LookupReply),
    /// The peer has confirmed an accepted connection.
    Established,
    Rejected(Reason, PrivateData<148>),
    /// A request or a reply was never answered.
    Unreachable,
    Disconnected {
        timed_out: bool,
    },
    /// The packets of a connection that this end disconnected have left the network.
    TimeWaitOver,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CmError {
    #[error("the connection is not in a state to {0}")]
    WrongState(&'static str),
    #[error("the connection is already established")]
    AlreadyEstablished,
    #[error("the process has too many connections")]
    Exhausted,
}
