//! Sequence numbers, path MTUs and timer codes.

use proptest::prelude::*;
use softrdma_wire::{PathMtu, Psn, RnrTimer};

const CIRCLE: u32 = 1 << 24;

fn any_psn() -> impl Strategy<Value = Psn> {
    prop_oneof![any::<u32>(), CIRCLE - 4..CIRCLE + 4].prop_map(Psn::new)
}

proptest! {
    #[test]
    fn since_undoes_advance(base in any_psn(), packets in 0..CIRCLE) {
        let later = base.advance(packets);
        prop_assert_eq!(later.get(), (base.get() + packets) % CIRCLE);
        prop_assert_eq!(later.since(base), packets);
        prop_assert_eq!(later.advance(1).previous(), later);
    }

    #[test]
    fn less_than_half_the_circle_ahead_is_a_lead(
        base in any_psn(),
        packets in prop_oneof![0..Psn::HALF, Just(0), Just(Psn::HALF - 1)],
    ) {
        prop_assert_eq!(base.advance(packets).lead_over(base), packets.cast_signed());
        prop_assert_eq!(base.lead_over(base.advance(packets)), -packets.cast_signed());
    }

    #[test]
    fn exactly_half_the_circle_away_is_a_duplicate(base in any_psn()) {
        prop_assert_eq!(base.advance(Psn::HALF).lead_over(base), -Psn::HALF.cast_signed());
    }

    #[test]
    fn a_message_takes_as_few_packets_as_hold_it(length: u32) {
        for mtu in PathMtu::ALL {
            prop_assert_eq!(mtu.packets(length), length.div_ceil(mtu.bytes()).max(1));
        }
    }
}

#[test]
fn path_mtus_have_the_specified_codes() {
    let bytes = [0, 1, 2, 3, 4, 5, 6].map(|code| PathMtu::from_code(code).map(PathMtu::bytes));
    assert_eq!(bytes, [None, Some(256), Some(512), Some(1024), Some(2048), Some(4096), None]);
}

#[test]
fn common_interfaces_get_the_path_mtu_that_linux_gives_them() {
    let bytes = [576, 1280, 1500, 4096, 4200, 65536].map(|mtu| PathMtu::fitting(mtu).bytes());
    assert_eq!(bytes, [256, 1024, 1024, 2048, 4096, 4096]);
}

#[test]
fn receiver_not_ready_timers_have_the_specified_lengths() {
    // 9.7.5.2.8.
    const MICROSECONDS: [u128; 32] = [
        655_360, 10, 20, 30, 40, 60, 80, 120, 160, 240, 320, 480, 640, 960, 1_280, 1_920, 2_560,
        3_840, 5_120, 7_680, 10_240, 15_360, 20_480, 30_720, 40_960, 61_440, 81_920, 122_880,
        163_840, 245_760, 327_680, 491_520,
    ];
    for code in 0..=u8::MAX {
        let length = RnrTimer::from_code(code).map(|timer| timer.duration().as_micros());
        assert_eq!(length, MICROSECONDS.get(usize::from(code)).copied(), "code {code}");
    }
}
