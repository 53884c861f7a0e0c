//! Extended reliable connections, whose requests name a shared receive queue.

use super::prelude::*;

fn naming(srq: SrqNumber, frame: Frame) -> Frame {
    frame.with(|headers| headers.shared_queue = srq)
}

/// Another shared receive queue, with a domain and a completion queue of its own.
fn second_queue(qp: &mut Script, xrc_domain: Option<DomainId>) -> (SrqNumber, CqId) {
    let (domain, cq) = (qp.resources.create_domain(), qp.resources.create_cq(8));
    let xrc = xrc_domain.map(|xrc_domain| (xrc_domain, cq));
    let srq = qp.resources.create_srq(&SrqSetup { domain, requests: 1, sges: 1, xrc }).unwrap();
    qp.resources.post_shared_receive(srq, &ReceiveRequest { id: WorkId(9), list: &[] }).unwrap();
    (srq, cq)
}

#[test]
fn the_sending_half_names_the_queue_retries_and_serves_nothing() {
    let mut qp = Script::of_kind(QpKind::XrcSend);
    let request = naming(SrqNumber::new(1), small(0));
    qp.post_small(1).emits([request.clone()]).wait(TIMEOUT).emits([request]);
    qp.feed(ack(0)).completes(&[(0, Success)]);
    let write = qp.addressed(write(0, qp.at(0), 8, fresh(8)));
    assert_eq!(qp.accept(&write, None), Err(NotAdmitted));
}

#[test]
fn each_message_completes_where_its_queue_says() {
    let mut qp = Script::of_kind(QpKind::XrcReceive);
    let xrc_domain = qp.qp.setup().domain;
    let (srq, cq) = second_queue(&mut qp, Some(xrc_domain));
    qp.receives(1).feed(naming(srq, send(0, vec![]))).completes_receives(&[]);
    assert_eq!(qp.poll(cq)[0].id, WorkId(9));
    qp.feed(naming(srq, send(1, vec![]))).emits([not_ready(1, RNR_TIMER)]);
    qp.feed(send(1, fresh(8))).completes_receives(&[(0, Success)]).holds(0, fresh(8));
}

#[test]
fn keys_belong_to_the_domain_of_the_named_queue() {
    let mut qp = Script::of_kind(QpKind::XrcReceive);
    let (xrc_domain, at) = (qp.qp.setup().domain, qp.at(0));
    let (srq, _) = second_queue(&mut qp, Some(xrc_domain));
    qp.feed(read(0, at, 8)).emits([response(0, original(0, 8))]);
    qp.feed(naming(srq, read(1, at, 8))).emits([nak(1, Nak::RemoteAccess)]);
}

#[test]
fn a_queue_outside_the_xrc_domain_is_refused() {
    for case in 0..3 {
        let mut qp = Script::of_kind(QpKind::XrcReceive);
        let other_domain = qp.resources.create_domain();
        let srq = match case {
            0 => SrqNumber::new(77),
            1 => second_queue(&mut qp, None).0,
            _ => second_queue(&mut qp, Some(other_domain)).0,
        };
        qp.feed(naming(srq, send(0, vec![]))).emits([nak(0, Nak::RemoteAccess)]);
        qp.raises(&[QpEvent::InvalidRequest, QpEvent::LastReceiveReached]);
    }
}

#[test]
fn a_queue_that_is_destroyed_during_a_message_takes_its_receive_with_it() {
    let mut qp = Script::of_kind(QpKind::XrcReceive);
    let srq = qp.srq.unwrap();
    qp.receives(1).feed(send(0, fresh(256)).at(First)).resources.destroy_srq(srq).unwrap();
    // Its successor gets the same number.
    let xrc_domain = qp.qp.setup().domain;
    assert_eq!(second_queue(&mut qp, Some(xrc_domain)).0, srq);
    qp.feed(send(1, fresh(8)).at(Last)).emits([nak(1, Nak::RemoteAccess)]);
    qp.holds(256, original(256, 8)).completes_receives(&[]);
}
