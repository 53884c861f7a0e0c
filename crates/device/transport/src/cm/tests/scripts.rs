//! Exchanges between a client and a server, message by message.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use softrdma_wire::Qpn;
use softrdma_wire::cm::{
    CommId, LookupReply, LookupRequest, LookupStatus, Message, PrivateData, Reason, TransactionId,
};

use super::{gid, manager, reply, request, route_from};
use crate::cm::manager::MAX_CONNECTIONS;
use crate::cm::{
    Admission, CmError, Event, Executor, MAX_WAIT, Manager, Output, RoutedMad, TIMEOUT,
};

struct End {
    manager: Manager,
    now: Instant,
    admission: Admission,
    /// The connection made or admitted last.
    id: CommId,
    wills: BTreeMap<CommId, RoutedMad>,
}

impl End {
    fn new(host: usize) -> Self {
        let (now, admission) = (Instant::now(), Admission::Admit);
        Self {
            manager: manager(host, 0),
            now,
            admission,
            id: CommId::UNKNOWN,
            wills: BTreeMap::new(),
        }
    }

    fn connect(&mut self, qpn: u32) -> RoutedMad {
        self.id = self.manager.connect(self.now, route_from(0), request(qpn), 0).unwrap();
        self.sends("REQ")
    }

    fn accept(&mut self) -> RoutedMad {
        self.manager.accept(self.now, self.id, reply(200), 0).unwrap();
        self.sends("REP")
    }

    fn establish(&mut self) -> RoutedMad {
        self.manager.establish(self.now, self.id).unwrap();
        self.sends("RTU")
    }

    fn disconnect(&mut self) -> &mut Self {
        self.manager.disconnect(self.now, self.id).unwrap();
        self
    }

    fn release(&mut self) -> &mut Self {
        self.manager.release(self.now, self.id);
        self
    }

    #[track_caller]
    fn admit(&mut self, request: &RoutedMad) {
        self.id = self.manager.handle_mad(self.now, request, self.admission).unwrap();
        self.does("");
    }

    #[track_caller]
    fn feed(&mut self, routed: &RoutedMad) -> &mut Self {
        assert_eq!(self.manager.handle_mad(self.now, routed, self.admission), None);
        self
    }

    fn wait(&mut self, milliseconds: u64) -> &mut Self {
        self.now += Duration::from_millis(milliseconds);
        self.manager.handle_timeout(self.now);
        self
    }

    fn outputs(&mut self) -> (String, Vec<RoutedMad>) {
        let (mut words, mut mads) = (Vec::new(), Vec::new());
        for output in self.manager.take_outputs() {
            match output {
                Output::Transmit(routed) => {
                    words.push(message_name(&routed));
                    mads.push(routed);
                }
                Output::Event(_, event) => words.push(event_name(&event)),
                Output::Will(id, Some(will)) => _ = self.wills.insert(id, will),
                Output::Will(id, None) => assert!(self.wills.remove(&id).is_some()),
            }
        }
        assert_eq!(self.wills, self.manager.wills().collect());
        (words.join(" "), mads)
    }

    #[track_caller]
    fn does(&mut self, expected: &str) -> Vec<RoutedMad> {
        let (words, mads) = self.outputs();
        assert_eq!(words, expected);
        mads
    }

    #[track_caller]
    fn sends(&mut self, expected: &str) -> RoutedMad {
        self.does(expected)[0]
    }

    /// Lets timers run, with `answer` fed after each repeat. Returns the time and the last words.
    fn wait_out(&mut self, answer: Option<&RoutedMad>) -> (Duration, String) {
        let start = self.now;
        loop {
            self.now = self.manager.poll_timeout().unwrap();
            let (words, mads) = self.wait(0).outputs();
            if mads.len() != 1 || words.contains(' ') {
                return (self.now - start, words);
            }
            if let Some(answer) = answer {
                self.feed(answer).does("");
            }
        }
    }

    fn will(&self) -> String {
        self.wills.get(&self.id).map(message_name).unwrap_or_default()
    }
}

fn message_name(routed: &RoutedMad) -> String {
    match routed.mad.message {
        Message::Request(_) => "REQ".into(),
        Message::Receipt(_) => "MRA".into(),
        Message::Reject(reject) => format!("REJ{}", reject.reason.0),
        Message::Reply(_) => "REP".into(),
        Message::Ready(_) => "RTU".into(),
        Message::DisconnectRequest(_) => "DREQ".into(),
        Message::DisconnectReply(_) => "DREP".into(),
        Message::LookupRequest(_) => "SIDR_REQ".into(),
        Message::LookupReply(reply) => format!("SIDR_REP{}", reply.status.0),
    }
}

fn event_name(event: &Event) -> String {
    match event {
        Event::Replied { .. } => "replied".into(),
        Event::LookedUp(reply) => format!("looked_up{}", reply.status.0),
        Event::Established => "established".into(),
        Event::Rejected(reason, _) => format!("rejected{}", reason.0),
        Event::Unreachable => "unreachable".into(),
        Event::Disconnected { timed_out: false } => "disconnected".into(),
        Event::Disconnected { timed_out: true } => "timed_out".into(),
        Event::TimeWaitOver => "time_wait_over".into(),
    }
}

fn requested() -> (End, End, RoutedMad) {
    let (mut client, mut server) = (End::new(0), End::new(1));
    let request = client.connect(100);
    server.admit(&request);
    (client, server, request)
}

fn connected() -> (End, End, RoutedMad) {
    let (mut client, mut server, request) = requested();
    client.feed(&server.accept()).does("replied");
    server.feed(&client.establish()).does("established");
    (client, server, request)
}

#[test]
fn a_connection_comes_and_goes_and_leaves_nothing() {
    let (mut client, mut server, _) = connected();
    let answer = server.feed(&client.disconnect().sends("DREQ")).sends("DREP disconnected");
    client.feed(&answer).does("disconnected");
    client.wait(512).does("time_wait_over");
    server.wait(5000).does("");
    server.disconnect().wait(512).does("time_wait_over");
    for mut end in [client, server] {
        end.release().does("");
        assert_eq!((end.manager.entries(), end.wills.len()), (0, 0));
    }
}

#[test]
fn a_lost_request_is_repeated_soon_and_then_less_often() {
    let mut client = End::new(0);
    let request = client.connect(100);
    for interval in [50, 100, 200, 400, 500, 500] {
        client.wait(interval - 1).does("");
        assert_eq!(client.wait(1).sends("REQ"), request);
    }
}

#[test]
fn silence_ends_each_wait_after_the_same_time() {
    let (mut client, mut server, _) = requested();
    assert_eq!(client.wait_out(None), (TIMEOUT, "REJ4 unreachable".into()));
    server.accept();
    assert_eq!(server.wait_out(None), (TIMEOUT, "REJ4 unreachable".into()));
    let (mut client, ..) = connected();
    client.disconnect().does("DREQ");
    assert_eq!(client.wait_out(None), (TIMEOUT, "timed_out".into()));
}

#[test]
fn a_slow_program_is_waited_for_but_not_for_ever() {
    let (mut client, mut server, request) = requested();
    let receipt = server.feed(&request).sends("MRA");
    assert_eq!(client.wait_out(Some(&receipt)), (MAX_WAIT, "REJ4 unreachable".into()));

    let (mut client, mut server, _) = requested();
    let reply = server.accept();
    let receipt = client.feed(&reply).feed(&reply).sends("replied MRA");
    assert_eq!(server.wait_out(Some(&receipt)).0, MAX_WAIT);
}

#[test]
fn duplicates_draw_the_lost_answer_again() {
    let (mut client, mut server, request) = requested();
    let reply = server.accept();
    assert_eq!(server.feed(&request).sends("REP"), reply);
    client.feed(&reply).does("replied");
    let ready = client.establish();
    assert_eq!(client.feed(&reply).sends("RTU"), ready);
    server.feed(&ready).feed(&ready).feed(&request).does("established");
    let goodbye = client.disconnect().sends("DREQ");
    server.feed(&goodbye).feed(&goodbye).does("DREP disconnected DREP");
    server.release().feed(&goodbye).feed(&request).does("DREP REJ10");
}

#[test]
fn a_rejection_is_repeated_with_its_data_after_the_id_is_gone() {
    let (mut client, mut server, request) = requested();
    let data = PrivateData::new(b"not today").unwrap();
    server.manager.reject(server.now, server.id, Reason::CONSUMER, data).unwrap();
    let rejection = server.sends("REJ28");
    assert_eq!(server.feed(&request).sends("REJ28"), rejection);
    assert_eq!(server.release().feed(&request).sends("REJ28"), rejection);
    let outputs = client.feed(&rejection).manager.take_outputs();
    assert!(outputs.contains(&Output::Event(client.id, Event::Rejected(Reason::CONSUMER, data))));
}

#[test]
fn crossing_disconnects_report_once_each() {
    let (mut client, mut server, _) = connected();
    let (from_client, from_server) =
        (client.disconnect().sends("DREQ"), server.disconnect().sends("DREQ"));
    let to_server = client.feed(&from_server).sends("DREP disconnected");
    let to_client = server.feed(&from_client).sends("DREP disconnected");
    client.feed(&to_client).wait(512).does("time_wait_over");
    server.feed(&to_server).wait(512).does("time_wait_over");
}

#[test]
fn a_disconnect_or_data_stands_in_for_a_lost_confirmation() {
    let (mut client, mut server, _) = requested();
    client.feed(&server.accept()).does("replied");
    client.establish();
    server.feed(&client.disconnect().sends("DREQ")).does("DREP established disconnected");

    let (_, mut server, _) = requested();
    server.accept();
    server.disconnect().does("");
    server.manager.notice_data(server.now, server.id).unwrap();
    server.does("established DREQ");
    let (_, mut server, _) = connected();
    assert_eq!(server.manager.notice_data(server.now, server.id), Err(CmError::AlreadyEstablished));
}

#[test]
fn letting_go_tells_the_peer_what_the_will_would() {
    let (mut client, mut server, _) = requested();
    assert_eq!((client.will(), server.will()), ("REJ4".into(), "REJ28".into()));
    server.feed(&client.release().sends("REJ4")).does("rejected4");

    let (mut client, mut server, _) = requested();
    let reply = server.accept();
    client.feed(&reply).does("replied");
    assert_eq!((client.will(), server.will()), ("REJ28".into(), "DREQ".into()));
    server.release().does("DREQ");
    let answer = client.feed(&server.wait(50).sends("DREQ")).sends("DREP disconnected");
    client.manager.establish(client.now, client.id).unwrap();
    server.feed(&answer).does("");
    assert_eq!(server.manager.entries(), 0);
    server.feed(&reply).does("REJ6");
}

#[test]
fn a_reused_queue_pair_ends_its_stale_connection() {
    let (mut client, mut server, _) = connected();
    let again = client.connect(100);
    server.feed(&again).does("DREQ REJ10");
    server.feed(&again).does("REJ10");
    server.admit(&client.connect(100));
    client.feed(&server.accept()).does("DREQ REJ10 rejected10");
}

#[test]
fn only_the_peer_can_end_a_connection() {
    let (client, mut server, _) = connected();
    let goodbye = client.wills[&client.id];
    let Message::DisconnectRequest(request) = goodbye.mad.message else { panic!() };
    let mut forged = [goodbye; 3];
    forged[0].route.source = gid(7);
    forged[1].mad.message =
        softrdma_wire::cm::DisconnectRequest { sender: CommId(9), ..request }.into();
    forged[2].mad.message =
        softrdma_wire::cm::DisconnectRequest { recipient_qpn: Qpn::new(9), ..request }.into();
    server.feed(&forged[0]).feed(&forged[1]).feed(&forged[2]).does("DREP DREP");
    server.feed(&goodbye).does("DREP disconnected");
}

#[test]
fn a_full_backlog_keeps_the_client_trying_and_a_missing_listener_does_not() {
    let (mut client, mut server) = (End::new(0), End::new(1));
    let request = client.connect(100);
    server.admission = Admission::Defer;
    client.wait(9000).feed(&server.feed(&request).sends("MRA")).wait(9000).does("REQ REQ");
    server.admission = Admission::Refuse(Reason::NO_LISTENER);
    client.feed(&server.feed(&request).sends("REJ8")).does("rejected8");
    assert_eq!(server.manager.entries(), 0);
}

#[test]
fn a_flood_of_requests_is_bounded() {
    let (_, mut server, mut routed) = requested();
    let admitted = (1..MAX_CONNECTIONS as u32 + 10).filter(|&number| {
        routed.mad.transaction = TransactionId(number.into());
        routed.mad.message =
            softrdma_wire::cm::Request { sender: CommId(number), ..request(1000 + number) }.into();
        server.manager.take_outputs();
        server.manager.handle_mad(server.now, &routed, Admission::Admit).is_some()
    });
    assert_eq!(admitted.count(), MAX_CONNECTIONS - 1);
}

#[test]
fn a_lookup_is_shown_once_and_its_answer_repeated() {
    let (mut client, mut server) = (End::new(0), End::new(1));
    client.id =
        client.manager.look_up(client.now, route_from(0), LookupRequest::default()).unwrap();
    let question = client.sends("SIDR_REQ");
    assert_eq!(
        question.refusal(Reason::NO_LISTENER).as_ref().map(message_name).unwrap(),
        "SIDR_REP1"
    );
    server.admit(&question);
    assert_eq!(server.will(), "SIDR_REP2");
    server.feed(&client.wait(250).sends("SIDR_REQ")).does("");
    let found =
        LookupReply { status: LookupStatus::FOUND, qpn: Qpn::new(5), ..LookupReply::default() };
    server.manager.answer_lookup(server.now, server.id, found).unwrap();
    let answer = server.sends("SIDR_REP0");
    assert_eq!(server.release().feed(&question).sends("SIDR_REP0"), answer);
    client.feed(&answer).feed(&answer).wait(60_000).does("looked_up0");
}

#[test]
fn a_will_is_repeated_until_it_is_answered_or_given_up() {
    let (client, mut server, _) = connected();
    let (will, start) = (client.wills[&client.id], client.now);
    let mut executor = Executor::default();
    executor.execute(start, will);
    let mut last = start;
    while let Some(deadline) = executor.poll_timeout() {
        assert_eq!(executor.poll_transmit(), Some(will));
        executor.handle_timeout(deadline);
        last = deadline;
    }
    assert_eq!((last - start, executor.poll_transmit()), (Duration::from_secs(3), None));

    executor.execute(start, will);
    assert!(executor.handle_mad(start, &server.feed(&will).sends("DREP disconnected")));
    assert_eq!(executor.poll_timeout(), None);
}

#[test]
fn many_wills_go_a_few_at_a_time_even_to_a_silent_peer() {
    const WILLS: u32 = 1000;
    let (client, ..) = connected();
    let (mut will, mut executor) = (client.wills[&client.id], Executor::default());
    for number in 1..=WILLS {
        let Message::DisconnectRequest(request) = &mut will.mad.message else { panic!("{will:?}") };
        request.sender = CommId(number);
        executor.execute(client.now, will);
    }
    let mut sent = std::collections::BTreeSet::new();
    while let Some(deadline) = executor.poll_timeout() {
        let before = sent.len();
        sent.extend(
            std::iter::from_fn(|| executor.poll_transmit()).map(|it| it.mad.message.sender()),
        );
        assert!(sent.len() - before <= 32);
        executor.handle_timeout(deadline);
    }
    assert_eq!(sent.len(), WILLS as usize);
}
