//! A message of 2 GiB at the smallest MTU, which takes half of all PSNs.

use super::prelude::*;

/// A write of no bytes goes first, and everything that answers the first burst is lost.
fn transfer(operation: fn(RemoteAddress) -> Operation, budget: SendBudget) {
    let plan = Plan { send_psn: 0xc0_0000, receive_psn: 0xc0_0000, ..RC };
    let [mut near, mut far] =
        [0, 1].map(|side| Node::connected(Plan { side, ..plan }, Tally::default()));
    let length = MAX_MESSAGE_LENGTH;
    let [own, key] = [&mut near, &mut far].map(|node| node.register(0..length.into(), READ_WRITE));
    far.post_receive(0, &[Sge { address: 0, length, key }]).unwrap();
    for (operation, length) in [(WRITE, 0), (operation(RemoteAddress { address: 0, key }), length)]
    {
        let data = Data::List(&[Sge { address: 0, length, key: own }]);
        let (id, flags, recipient) = (WorkId(0), SendFlags::empty(), Recipient::Peer);
        near.post_send(&SendRequest { id, operation, data, flags, recipient }).unwrap();
    }
    pump(&mut near, &mut far, budget, false);
    assert!(near.qp.in_flight() <= Psn::HALF, "a duplicate would pass for a new packet");
    pump(&mut far, &mut near, budget, true);
    near.now += TIMEOUT;
    near.with(|qp, cx| qp.handle_timeout(cx));
    while pump(&mut near, &mut far, budget, false) | pump(&mut far, &mut near, budget, false) {}
    let outcomes: Vec<_> =
        near.poll(near.send_cq).iter().map(|done| (done.status, done.length)).collect();
    assert_eq!(outcomes, [(Success, 0), (Success, length)]);
    assert_eq!(near.memory.placed + far.memory.placed, length.into());
    assert_eq!(far.qp.attributes().receive_psn, Psn::new(0x40_0001));
}

#[test]
fn sends_writes_and_reads_carry_two_gibibytes() {
    let operations: [fn(RemoteAddress) -> Operation; 3] =
        [|_| SEND, |to| Operation::Write { to, immediate: None }, |from| Operation::Read { from }];
    for operation in operations {
        transfer(operation, SendBudget { burst: 250, read: 1000, ..PLENTY });
        transfer(operation, SendBudget { burst: u32::MAX, ..PLENTY });
    }
}

#[test]
fn another_stack_may_read_it_all_in_one_request_and_ask_again() {
    let mut qp = Node::connected(RC, Tally::default());
    let key = qp.register(0..MAX_MESSAGE_LENGTH.into(), READ_WRITE);
    let request = read(0, RemoteAddress { address: 0, key }, MAX_MESSAGE_LENGTH).headers;
    let budget = SendBudget { burst: u32::MAX, ..PLENTY };
    for _ in 0..2 {
        qp.deliver(request, (0, 0), None).unwrap();
        let burst = qp.with(|qp, cx| {
            qp.poll_transmit(budget, &mut Vec::new(), cx, |burst| burst)
                .map(|burst| (burst.headers.psn, burst.length))
        });
        assert_eq!(burst, Some((Psn::new(0), MAX_MESSAGE_LENGTH)));
    }
}
