//! What a posted request becomes, when it may go, and which requests are refused.

use super::prelude::*;

#[test]
fn a_list_is_gathered_into_packets_and_the_last_carries_the_flags() {
    let mut qp = Script::new(RC);
    let list = [qp.sge(1000, 300), Sge::default(), qp.sge(50, 220)];
    let trailer = Trailer::Immediate(IMMEDIATE);
    qp.try_post(Operation::Send(trailer), Data::List(&list), SendFlags::SOLICITED).unwrap();
    let packets = qp.drain();
    let flags =
        |Frame { headers, .. }: &Frame| (headers.position, headers.solicited, headers.ack_request);
    let expected = [(First, false, false), (Middle, false, false), (Last, true, true)];
    assert_eq!(packets.iter().map(flags).collect::<Vec<_>>(), expected);
    assert_eq!(
        (packets[2].headers.body, packets[2].headers.destination),
        (Body::Send(trailer), RC.peer())
    );
    let bytes: Vec<_> = packets.into_iter().flat_map(|packet| packet.payload).collect();
    assert_eq!(bytes, [original(1000, 300), original(50, 220)].concat());
}

#[test]
fn the_window_holds_back_requests_but_not_responses() {
    let mut qp = Script::new(RC);
    qp.receives(1).post(SEND, 1024);
    let burst = qp.transmit(SendBudget { window: 3, ..PLENTY }).unwrap();
    assert_eq!((burst.payload.len(), burst.headers.ack_request), (768, true));
    qp.budget.window = 0;
    qp.feed(small(0)).emits([ack(0)]);
}

#[test]
fn reads_and_atomics_wait_for_the_initiator_depth() {
    let mut qp = Script::new(Plan { depth: 2, ..RC });
    qp.post(READ, 8).post(ATOMIC, 8).post(READ, 8).post_small(1).emits_count(2);
    qp.feed(response(0, original(0, 8))).emits([read(2, FAR, 8), small(3)]);
}

#[test]
fn a_fence_waits_for_reads_and_atomics_only() {
    let mut qp = Script::new(RC);
    qp.post_small(1).post_with(READ, 8, SendFlags::FENCE).post(ATOMIC, 8);
    qp.post_with(SEND, 8, SendFlags::FENCE).emits_count(3).feed(response(1, fresh(8))).emits([]);
    qp.feed(atomic_ack(2, 7)).emits([send(3, 7u64.to_ne_bytes().to_vec())]);
}

#[test]
fn only_its_own_response_completes_an_atomic_write() {
    let mut qp = Script::new(RC);
    let request = atomic_write(0, FAR, original(0, 8));
    qp.post(Operation::AtomicWrite { to: FAR }, 8).emits([request.clone()]);
    qp.feed(ack(0)).completes(&[]).emits([request]);
    qp.feed(response(0, vec![])).completes(&[(0, Success)]).is_untouched();
}

#[test]
fn a_local_error_sends_nothing_and_waits_for_earlier_requests() {
    let at = Script::new(RC).sge(0, 300);
    let cases = [
        (SEND, vec![at, Sge { key: Key(1), ..at }], LocalProtection),
        (WRITE, vec![Sge { address: MEMORY_LENGTH - 299, ..at }], LocalProtection),
        (ATOMIC, vec![at], LocalLength),
        (WRITE, vec![at, Sge { length: MAX_MESSAGE_LENGTH - 299, ..at }], LocalLength),
    ];
    for (operation, list, status) in cases {
        let mut qp = Script::new(RC);
        qp.budget.burst = 1;
        qp.post_small(1).post_list(operation, &list).post_small(1).emits([small(0)]).completes(&[]);
        qp.feed(ack(0)).emits([]).completes(&[(0, Success), (1, status), (2, Flushed)]);
    }
}

#[test]
fn a_read_whose_buffer_is_deregistered_meanwhile_stores_nothing() {
    let mut qp = Script::new(RC);
    let key = qp.register(0..8, READ_WRITE);
    qp.post_list(READ, &[Sge { address: 0, length: 8, key }]).emits_count(1);
    qp.resources.deregister(key).unwrap();
    qp.feed(response(0, fresh(8))).completes(&[(0, LocalProtection)]).is_untouched();
}

#[test]
fn unsignalled_requests_keep_their_slots_until_a_later_completion() {
    let mut qp = Script::new(Plan { signal_all: false, ..RC });
    qp.post_small(31).emits_count(31).feed(ack(30)).completes(&[]);
    qp.post_with(SEND, 8, SendFlags::SIGNALLED).emits_count(1);
    let refusal = qp.try_post(SEND, Data::List(&[]), SendFlags::empty());
    assert_eq!(refusal, Err(VerbError::Full("send queue")));
    qp.feed(ack(31)).completes(&[(31, Success)]).post_small(32);
}

#[test]
fn requests_that_are_taken_back_leave_no_trace() {
    let mut qp = Script::new(RC);
    qp.post_small(1).post(WRITE, 1000).post(READ, 8).qp.take_back_sends(2);
    qp.post_small(1).emits([small(0), small(1)]);
    qp.feed(ack(1)).completes(&[(0, Success), (3, Success)]);
}

#[test]
fn a_request_that_the_queue_pair_cannot_take_is_refused_with_its_cause() {
    let (none, five) = (Data::List(&[]), Data::List(&[Sge::default(); 5]));
    let cases = [
        (QpKind::Rc, SEND, five, "the number of SGEs is 5, above the limit of 4"),
        (
            QpKind::Rc,
            SEND,
            Data::Inline(&[0; 601]),
            "the inline length is 601, above the limit of 600",
        ),
        (QpKind::Rc, READ, Data::Inline(&[]), "a read or an atomic cannot be inline"),
        (QpKind::Uc, READ, none, "a queue pair of type Uc cannot read"),
        (QpKind::Uc, ATOMIC, none, "a queue pair of type Uc cannot do atomics"),
        (QpKind::Ud, WRITE, none, "a queue pair of type Ud cannot write"),
        (QpKind::XrcReceive, SEND, none, "a queue pair of type XrcReceive cannot send"),
    ];
    for (kind, operation, data, message) in cases {
        let mut qp = Script::of_kind(kind);
        let error = qp.try_post(operation, data, SendFlags::empty()).unwrap_err();
        assert_eq!(error.to_string(), message);
        qp.emits([]).completes(&[]);
    }
}
