//! Completion queues: arming, solicited events, overrun and resizing.

use super::prelude::*;

fn solicited(psn: u32) -> Frame {
    small(psn).with(|headers| headers.solicited = true)
}

fn armed(arms: &[Arm]) -> (Script, PendingEvent) {
    let mut qp = Script::new(RC);
    let cq = qp.receives(3).receive_cq;
    arms.iter().for_each(|arm| qp.resources.arm_cq(cq, *arm).unwrap());
    (qp, PendingEvent::Completion(cq))
}

#[test]
fn arming_gives_one_notice_and_is_not_narrowed() {
    let (mut qp, event) = armed(&[Arm::Any, Arm::Solicited]);
    assert_eq!(qp.feed(small(0)).pending_events(), [event]);
    assert_eq!(qp.feed(solicited(1)).pending_events(), []);
}

#[test]
fn arming_for_solicited_completions_waits_for_one_or_for_a_failure() {
    let (mut qp, event) = armed(&[Arm::Solicited]);
    assert_eq!(qp.feed(small(0)).pending_events(), []);
    assert_eq!(qp.feed(solicited(1)).pending_events(), [event]);
    let (mut qp, event) = armed(&[Arm::Solicited]);
    assert_eq!(qp.enter(QpState::Error).pending_events(), [event]);
}

#[test]
fn a_write_is_solicited_only_with_immediate_data() {
    let mut qp = Script::new(RC);
    let with_immediate = Operation::Write { to: FAR, immediate: Some(IMMEDIATE) };
    qp.post_with(WRITE, 0, SendFlags::SOLICITED).post_with(with_immediate, 0, SendFlags::SOLICITED);
    let second = write_with_immediate(1, FAR, vec![]).with(|headers| headers.solicited = true);
    qp.emits([write(0, FAR, 0, vec![]), second.clone()]);
    let (mut qp, event) = armed(&[Arm::Solicited]);
    assert_eq!(qp.feed(small(0)).feed(second).pending_events(), [event]);
}

#[test]
fn an_overrun_is_raised_once_and_the_queue_gives_what_it_held_then_errors() {
    let mut qp = Script::new(Plan { cq_entries: 2, ..RC });
    let cq = qp.send_cq;
    qp.post_small(4).emits_count(4).feed(ack(3));
    assert_eq!(qp.pending_events(), [PendingEvent::Event(Event::CqOverrun(cq))]);
    qp.completes(&[(0, Success), (1, Success)]);
    let error = qp.resources.poll_cq(cq, 1, |_| {}).unwrap_err();
    assert_eq!(error.to_string(), "the completion queue has overrun");
    qp.with(|qp, cx| qp.fail(cx));
    qp.raises(&[QpEvent::Fatal]).is_in(QpState::Error);
}

#[test]
fn resizing_keeps_the_entries_and_cannot_drop_any() {
    let mut qp = Script::new(Plan { cq_entries: 2, ..RC });
    let cq = qp.send_cq;
    qp.post_small(3).emits_count(3).feed(ack(1));
    let held = qp.resources.held_completions(cq);
    assert!(matches!(qp.resources.resize_cq(cq, 1, held), Err(VerbError::TooLarge { .. })));
    qp.resources.resize_cq(cq, 3, held).unwrap();
    assert_eq!(qp.feed(ack(2)).resources.poll_cq(cq, 1, |_| {}), Ok(1));
    qp.completes(&[(1, Success), (2, Success)]);
}

#[test]
fn what_a_queue_pair_uses_cannot_be_destroyed_before_it() {
    let plan = Plan { shares_receives: true, ..RC };
    let Node { qp, mut resources, domain, send_cq, srq, .. } = Node::connected(plan, ());
    let destroy = |resources: &mut Resources| {
        let (cq, srq) = (resources.destroy_cq(send_cq), resources.destroy_srq(srq.unwrap()));
        [cq, srq, resources.destroy_domain(domain)]
    };
    let busy = ["completion queue", "shared receive queue", "domain"].map(VerbError::Busy);
    assert_eq!(destroy(&mut resources), busy.map(Err));
    qp.destroy(&mut resources);
    assert_eq!(destroy(&mut resources), [Ok(()); 3]);
}
