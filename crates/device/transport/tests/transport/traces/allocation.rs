//! Once its queues have grown, a connection works without the allocator.

use super::prelude::*;

fn exchange(near: &mut Node<Tally>, far: &mut Node<Tally>, [own, key]: [Key; 2]) {
    let (remote, length) = (RemoteAddress { address: 0, key }, 1000);
    let write = Operation::Write { to: remote, immediate: None };
    far.post_receive(0, &[Sge { address: 0, length, key }]).unwrap();
    for operation in [SEND, write, Operation::Read { from: remote }] {
        let data = Data::List(&[Sge { address: 0, length, key: own }]);
        let (id, flags, recipient) = (WorkId(0), SendFlags::empty(), Recipient::Peer);
        near.post_send(&SendRequest { id, operation, data, flags, recipient }).unwrap();
        (near.memory.placed, far.memory.placed) = (0, 0);
        assert!(pump(near, far, PLENTY, false) && pump(far, near, PLENTY, false));
    }
    let succeeded = |completion: &Completion| assert_eq!(completion.status, Success);
    assert_eq!(near.resources.poll_cq(near.send_cq, 9, succeeded), Ok(3));
    assert_eq!(far.resources.poll_cq(far.receive_cq, 9, succeeded), Ok(1));
}

#[test]
fn sends_writes_and_reads_allocate_nothing() {
    let [mut near, mut far] =
        [0, 1].map(|side| Node::connected(Plan { side, ..RC }, Tally::default()));
    let keys = [&mut near, &mut far].map(|node| node.register(0..1000, READ_WRITE));
    let mut rounds = || (0..MAX_READ_DEPTH).for_each(|_| exchange(&mut near, &mut far, keys));
    rounds();
    assert_eq!(allocation_counter::measure(rounds).count_total, 0);
}
