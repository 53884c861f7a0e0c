use softrdma_iscsi::negotiation::{Negotiation, Parameters, Role};
use softrdma_iscsi::pdu::CommandResponse;

use super::*;
use crate::protocol::login::preferences;

const FIRST: CmdSn = CmdSn(u32::MAX - 1);

fn window(exp_cmd_sn: CmdSn, max_cmd_sn: CmdSn) -> Numbering {
    Numbering { stat_sn: StatSn(7), exp_cmd_sn, max_cmd_sn }
}

fn flow(now: Instant) -> Flow {
    let usual = Negotiation::new(Role::Initiator, preferences(16)).finish();
    let parameters = Parameters { peer_unexpected_pdus: NonZeroU32::new(3), ..usual };
    Flow::new(now, &Established { parameters, cmd_sn: FIRST, numbering: window(FIRST, FIRST) }, 16)
}

fn admitted(flow: &mut Flow) -> Vec<u32> {
    std::iter::from_fn(|| flow.admits_command().then(|| flow.number_command().0.0)).collect()
}

#[test]
fn the_window_crosses_the_wrap_and_never_shrinks() {
    let now = Instant::now();
    let mut flow = flow(now);
    assert_eq!(admitted(&mut flow), [u32::MAX - 1]);
    for (exp_cmd_sn, max_cmd_sn) in [(u32::MAX, 1), (u32::MAX, 0), (20, 9)] {
        let numbering = window(CmdSn(exp_cmd_sn), CmdSn(max_cmd_sn));
        flow.handle(now, &CommandResponse { numbering, ..Default::default() }.into()).unwrap();
    }
    assert_eq!(admitted(&mut flow), [u32::MAX, 0, 1]);
}

#[test]
fn silence_draws_one_ping_and_then_ends_the_connection() {
    let start = Instant::now();
    let (mut flow, after) = (flow(start), |seconds| start + Duration::from_secs(seconds));
    assert_eq!(flow.poll_transmit(after(4), true), None);
    assert!(
        matches!(flow.poll_transmit(after(5), true), Some(Request::NopOut(it)) if it.tag == PING_TAG)
    );
    assert_eq!(flow.poll_transmit(after(34), true), None);
    assert!(flow.check_alive(after(34)).is_ok() && flow.check_alive(after(35)).is_err());
}

#[test]
fn a_logout_does_not_wait_for_commands_past_half_the_targets_time() {
    let start = Instant::now();
    let (mut flow, after) = (flow(start), |seconds| start + Duration::from_secs(seconds));
    let message =
        AsyncMessage { event: AsyncEvent::LOGOUT_REQUESTED, parameter3: 4, ..Default::default() };
    flow.handle(start, &message.into()).unwrap();
    assert!(!flow.admits_command());
    assert_eq!(flow.poll_transmit(after(1), false), None);
    assert!(matches!(flow.poll_transmit(after(2), false), Some(Request::LogoutRequest(_))));
    assert!(flow.check_alive(after(2) + LOGOUT_TIMEOUT).is_err());
}

#[test]
fn idle_pings_take_a_number_before_they_exceed_the_targets_limit() {
    let mut now = Instant::now();
    let (mut flow, mut due) = (flow(now), FIRST);
    let immediate = [(); 6].map(|()| {
        now += PING_AFTER;
        let Some(Request::NopOut(ping)) = flow.poll_transmit(now, true) else { panic!("no ping") };
        assert_eq!(ping.cmd_sn, due);
        due = due.advance((!ping.is_immediate).into());
        let pong = NopIn { tag: ping.tag, numbering: window(due, due), ..NopIn::default() };
        flow.handle(now, &pong.into()).unwrap();
        ping.is_immediate
    });
    assert_eq!(immediate, [true, true, false, true, true, false]);
}
