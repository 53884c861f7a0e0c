//! What a connection does when its peer speaks, or stays silent.

use softrdma_wire::cm::{
    CommId, DisconnectReply, Mad, Message, PrivateData, Reason, Reject, Subject,
};

use super::{Connection, Context, State};
use crate::cm::retry::Retry;
use crate::cm::{Event, Output, RoutedMad};

impl Connection {
    /// The peer's queue pair has turned up in another connection, so this one is dead (12.9.8.3).
    pub fn end_as_stale(&mut self, context: &mut Context) {
        match self.state {
            State::Established => self.start_disconnecting(context),
            _ => self.give_up(context),
        }
    }

    /// Rejects a reply from a queue pair that another connection still named.
    pub fn refuse_stale(&mut self, context: &mut Context, peer: CommId) {
        (self.peer, self.state) = (peer, State::Replied);
        self.close_with(context, self.mad(self.rejection(Reason::STALE_CONNECTION)));
        self.report(context, Event::Rejected(Reason::STALE_CONNECTION, PrivateData::default()));
    }

    /// False if `routed` is not for this connection.
    pub fn handle_mad(&mut self, context: &mut Context, routed: &RoutedMad) -> bool {
        let message = &routed.mad.message;
        if routed.route.source != self.route.destination {
            return false;
        }
        if let State::Requesting(_) = self.state {
            return self.handle_answer(context, &routed.mad);
        }
        if self.peer == CommId::UNKNOWN || message.sender() != self.peer {
            return false;
        }
        match (message, &mut self.state) {
            (Message::Request(_), State::Requested) => self.send_receipt(context, Subject::REQUEST),
            (Message::Request(_), State::Accepting { reply: Retry { mad, .. }, .. })
            | (
                Message::Request(_) | Message::LookupRequest(_) | Message::Reply(_),
                State::Closed(Some(mad)),
            ) => context.outputs.push(Output::Transmit(RoutedMad { route: self.route, mad: *mad })),
            (Message::Reply(_), State::Replied) => self.send_receipt(context, Subject::REPLY),
            (Message::Reply(_), State::Established) => self.send_ready(context),
            (Message::Receipt(receipt), State::Accepting { reply, .. }) => {
                reply.extend(context.now, receipt.wait.duration());
            }
            (Message::Ready(_), State::Accepting { .. }) => self.confirm(context),
            (Message::Reject(reject), _) => self.handle_reject(context, reject),
            (Message::DisconnectRequest(request), _) if request.recipient_qpn == self.own_qpn => {
                self.handle_disconnect_request(context, routed);
            }
            (Message::DisconnectReply(_), State::Disconnecting(_)) => {
                self.finish_disconnecting(context, false);
            }
            (
                Message::Request(_),
                State::PeerLeft | State::TimeWait { .. } | State::Closed(None),
            ) => {
                context
                    .outputs
                    .extend(routed.refusal(Reason::STALE_CONNECTION).map(Output::Transmit));
            }
            _ => {}
        }
        true
    }

    fn handle_answer(&mut self, context: &mut Context, answer: &Mad) -> bool {
        let State::Requesting(request) = &mut self.state else { return false };
        let (state, event) = match (&request.mad.message, &answer.message) {
            (Message::Request(_), Message::Receipt(receipt)) => {
                request.extend(context.now, receipt.wait.duration());
                return true;
            }
            (Message::Request(_), Message::Reply(reply)) => {
                (self.peer, self.peer_qpn) = (reply.sender, reply.sender_qpn());
                (State::Replied, Event::Replied { reply: *reply, modifier: answer.modifier })
            }
            (Message::Request(_), Message::Reject(reject)) => {
                (State::Closed(None), Event::Rejected(reject.reason, reject.data))
            }
            (Message::LookupRequest(_), Message::LookupReply(reply)) => {
                (State::Closed(None), Event::LookedUp(*reply))
            }
            _ => return false,
        };
        self.state = state;
        self.report(context, event);
        true
    }

    fn handle_reject(&mut self, context: &mut Context, reject: &Reject) {
        match self.state {
            State::Requested | State::Replied | State::Accepting { .. } | State::Established => {
                self.state = State::Closed(None);
                self.report(context, Event::Rejected(reject.reason, reject.data));
            }
            State::Disconnecting(_) => self.finish_disconnecting(context, false),
            _ => {}
        }
    }

    /// Answers at once. Linux waits for its program, which leaves the peer hanging if that is busy.
    fn handle_disconnect_request(&mut self, context: &mut Context, routed: &RoutedMad) {
        let reply = DisconnectReply { sender: self.id, recipient: self.peer };
        context.outputs.push(Output::Transmit(routed.answer(reply)));
        if let State::Accepting { then_disconnect, .. } = self.state {
            // Only an established peer disconnects, so its confirmation was lost or overtaken.
            self.report(context, Event::Established);
            if then_disconnect {
                return self.finish_disconnecting(context, false);
            }
        }
        match self.state {
            State::Replied | State::Accepting { .. } | State::Established => {
                self.state = State::PeerLeft;
                self.report(context, Event::Disconnected { timed_out: false });
            }
            State::Disconnecting(_) => self.finish_disconnecting(context, false),
            _ => {}
        }
    }

    /// Call only at the deadline.
    pub fn handle_timeout(&mut self, context: &mut Context) {
        match &mut self.state {
            State::Requesting(retry)
            | State::Accepting { reply: retry, .. }
            | State::Disconnecting(retry) => match retry.repeat(context.now) {
                Some(mad) => self.send(context, mad),
                None => self.give_up(context),
            },
            _ => {
                self.state = State::Closed(None);
                self.report(context, Event::TimeWaitOver);
            }
        }
    }

    fn give_up(&mut self, context: &mut Context) {
        match &self.state {
            State::Disconnecting(_) => return self.finish_disconnecting(context, true),
            _ if self.is_looking_up() => self.state = State::Closed(None),
            _ => self.close_with(context, self.mad(self.rejection(Reason::TIMEOUT))),
        }
        self.report(context, Event::Unreachable);
    }
}
