//! Correct programs that we did not write draw no finding.

use super::reports;
use crate::harness::{Listener, Pair, Process, Setting, Suite};
use crate::tools::run_both;

const TOOLS: [&str; 6] = [
    "ibv_rc_pingpong -g 0 -c -e -n 200",
    "ibv_ud_pingpong -g 0 -c -s 1024 -n 200",
    "ibv_srq_pingpong -g 0 -n 200",
    "ib_send_bw -F -x 0 -n 200",
    "ib_read_bw -F -x 0 -n 200",
    "ib_write_lat -F -x 0 -n 200 -s 2000",
];

pub fn register(suite: &mut Suite) {
    let needs = ["ibv_rc_pingpong", "ib_send_bw", "rping", "ucx_perftest"];
    suite.add_each(
        "checker::stock_programs",
        &[Setting::Local, Setting::Veth],
        &needs,
        |setting| {
            let pair = Pair::new(setting).with_options("--check");
            TOOLS.iter().for_each(|tool| assert_quiet(&run_both(&pair, tool)));
            assert_quiet(&rping(&pair));
            let server = "env UCX_TLS=rc_v,ud_v ucx_perftest";
            let client = format!("{server} {} -n 200 -w 10 -t tag_bw -s 30000", pair.address());
            assert_quiet(&pair.run(server, Listener::Tcp(13337), &client));
        },
    );
}

fn rping(pair: &Pair) -> [Process; 2] {
    let side = |role| format!("rping -C 20 -V {role} -a {}", pair.address());
    pair.run(&side("-s"), Listener::Cm(7174), &side("-c"))
}

/// A receive can always be late on a busy machine.
#[track_caller]
fn assert_quiet(sides: &[Process; 2]) {
    let is_brief = |report: &String| report.starts_with("note: a receive queue ran dry");
    assert!(sides.iter().all(|side| reports(&side.output()).iter().all(is_brief)));
}
