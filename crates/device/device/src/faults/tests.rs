//! The language of rules. What they do is tested through the command and the Rust API.

use proptest::prelude::*;
use softrdma_link::{PacketKind, Peers};
use softrdma_transport::{InjectedError, Status, WorkKind};

use super::*;

fn parse(text: &str) -> Vec<Rule> {
    text.parse::<Rules>().unwrap_or_else(|error| panic!("{text}: {error}")).0
}

fn action(text: &str) -> Action {
    parse(text).remove(0).action
}

#[test]
fn rules_mean_what_they_say() {
    let (verb, errno) = (Verb::RegMr, libc::ENOMEM);
    let fail = Action::Fail { which: Which::only(3), verb, errno };
    assert_eq!(action("fail 3rd ibv_reg_mr with ENOMEM"), fail);

    let qpn = Some(Qpn::new(0x4001));
    let injected_error =
        InjectedError { kind: WorkKind::Write, qpn, status: Status::RetryExceeded };
    let complete = Action::Complete(Which::every(2), injected_error);
    assert_eq!(action("complete every 2nd write with RETRY_EXC_ERR on qp 0x4001"), complete);

    for (text, first, last) in [("", 1, 1), ("2nd-4th", 2, 4), ("7th+", 7, u64::MAX)] {
        let drop = Action::Drop(Which { first, last, step: 1 }, PacketKind::RnrNak, Peers::All);
        assert_eq!(action(&format!("drop {text} rnr-nak")), drop);
    }

    let second = std::time::Duration::from_secs(1);
    let down = Rule {
        text: Default::default(),
        trigger: Trigger::After(second * 2),
        action: Action::PortDown(Some(second)),
        device: None,
    };
    let fatal = Rule {
        text: Default::default(),
        trigger: Trigger::At(Which::only(5), Verb::PollCq),
        action: Action::Fatal,
        device: None,
    };
    assert_eq!(parse("port down after 2s for 1s; fatal at 5th poll_cq"), [down, fatal]);
}

#[test]
fn a_rule_may_name_a_device_and_a_peer() {
    let peers = Peers::Only(
        ["fd00::3", "10.0.0.3"].map(|ip| ip.parse::<std::net::IpAddr>().unwrap().into()).into(),
    );
    let action = Action::Drop(Which::only(2), PacketKind::RnrNak, peers);
    let rule = Rule {
        trigger: Trigger::Now,
        action,
        device: Some("soft1".into()),
        text: Default::default(),
    };
    for text in [
        "drop 2nd rnr-nak on soft1 to fd00::3+10.0.0.3",
        "To:fd00::3+10.0.0.3 drop:2nd:rnr-nak on=soft1",
    ] {
        assert_eq!(parse(text), std::slice::from_ref(&rule));
    }
    for (text, reason) in [
        ("port down to 10.0.0.3", "goes only with"),
        ("port down on", "missing"),
        ("fatal on a on b", "twice"),
        ("drop 1% to host3", "not an IP address"),
    ] {
        assert!(text.parse::<Rules>().unwrap_err().contains(reason), "{text}");
    }
    assert_eq!(Rules::resolve_peers("--drop 1% to [::1], fatal").unwrap(), "drop 1% to ::1; fatal");
}

#[test]
fn only_states_outlast_the_programs_that_took_them() {
    let lasting =
        Rules::lasting("drop 1%", "fatal, port down on a, port down for 1s, delay 1ms after 1s");
    assert_eq!(lasting, "drop 1%\nport down on a");
    let rules = |text: &str| text.parse::<Rules>().unwrap();
    assert_eq!(
        ["a", "b"].map(|name| rules(&lasting).for_device(name).leave_port_down()),
        [true, false]
    );
    assert_eq!(Rules::lasting(&lasting, "clear; rate 1Mbit"), "rate 1Mbit");
}

#[test]
fn ordinary_spellings_work() {
    for (plain, others) in [
        ("fail 1st ibv_reg_mr 12", &["fail reg-mr enomem", "FAIL the 1ST Reg_Mr with ENOMEM"][..]),
        ("fail rdma_connect EIO", &["fail connect", "fail:connect", "\u{feff}fail connect;\r\n"]),
        (
            "complete recv LOC_LEN_ERR",
            &["complete receive IBV_WC_LOC_LEN_ERR", "complete recv loc_len"],
        ),
        ("port down for 1s after 2s", &["port=down after 2 s for 1000ms"]),
        ("drop 1%; fatal", &["drop 1%\rfatal"]),
        ("drop 1%; rate 0", &["--drop 1%\n--rate 0", "--drop\t1%\t--rate\t0"]),
        ("disconnect qp 16", &["disconnect every qp=0X10"]),
        (
            "drop 1%; delay 2ms",
            &["--drop 1% --delay=2ms", "drop=1%,delay=2ms", "drop 1%\r\ndelay 2ms"],
        ),
    ] {
        others.iter().for_each(|other| assert_eq!(parse(other), parse(plain), "{other}"));
    }
}

#[test]
fn errors_name_the_cause() {
    for (text, cause) in [
        (" ; ", "there is no rule"),
        ("explode", "not with \"explode\""),
        ("link udp", "not with \"link\""),
        ("fail", "the verb is missing"),
        ("fail reg_mrr", "\"reg_mrr\" is not a verb"),
        ("fail 3 reg_mr", "\"3\" does not say which"),
        ("fail 0th reg_mr", "\"0th\" does not say which"),
        ("fail 5th-3rd reg_mr", "ends before it starts"),
        ("fail reg_mr ENOPE", "\"ENOPE\" is not an errno"),
        ("fail reg_mr with ", "missing after \"with\""),
        ("fail reg_mr 0", "\"0\" is not an errno"),
        ("fail reg_mr EIO now", "\"now\" is one word too many"),
        ("fail reg_mr qp 5", "\"qp\" does not go with this rule"),
        ("complete send SUCCESS", "\"SUCCESS\" is not a failure status"),
        ("complete 2nd", "the kind of work request is missing"),
        ("drop 2nd akc", "\"akc\" is not a kind of packet"),
        ("drop 150%", "drop cannot be \"150%\""),
        ("burst 0", "burst cannot be \"0\""),
        ("rate", "rate cannot be \"\""),
        ("rate 184467440737095516159", "rate cannot be"),
        ("rate 1.84467440737095516159", "rate cannot be"),
        ("delay 18446744073709551615s1000ms", "delay cannot be"),
        ("fatal after 18446744073709551615s1000ms", "`after` takes a time"),
        ("port sideways", "`port down` or `port up`"),
        ("fatal after 5", "`after` takes a time"),
        ("fatal after 1s at poll_cq", "not both"),
        ("disconnect qp 0x1000000", "24 bits"),
        ("fatal; port up for 1s", "in \"port up for 1s\", \"for\" does not go"),
    ] {
        let error = text.parse::<Rules>().unwrap_err();
        assert!(error.contains(cause), "{text}: {error}");
    }
    assert!(Rules::for_opening("disconnect").unwrap_err().contains("no connection"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(2000)
    })]

    #[test]
    fn any_text_is_parsed_or_refused_as_plain_text(
        text in "((fail|complete|drop|port|down|disconnect|rate|delay|every|after|at|for|qp|send\
                 |poll_cq|[0-9]{1,21}(th|th\\+|s|y|%|Gbit|th-9th)?|.{0,3}|\x1b)[ ;=]){0,8}"
    ) {
        if let Err(error) = text.parse::<Rules>() {
            prop_assert!(!error.contains(char::is_control), "{error}");
        }
    }
}
