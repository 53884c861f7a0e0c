//! Correct programs that we did not write draw no finding, which would make them fail.

use crate::harness::{Listener, Pair, Setting, Suite};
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
            TOOLS.iter().for_each(|tool| _ = run_both(&pair, tool));
            rping(&pair);
            let server = "env UCX_TLS=rc_v,ud_v ucx_perftest";
            let client = format!("{server} {} -n 200 -w 10 -t tag_bw -s 30000", pair.address());
            pair.run(server, Listener::Tcp(13337), &client);
        },
    );
}

fn rping(pair: &Pair) {
    let side = |role| format!("rping -C 20 -V {role} -a {}", pair.address());
    pair.run(&side("-s"), Listener::Cm(7174), &side("-c"));
}
