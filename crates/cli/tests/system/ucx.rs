//! UCX. Open MPI runs over it in `cluster`.

use crate::harness::{HostPair, Listener, Setting, Suite};

const UCX_OVER_VERBS: &str = "UCX_TLS=rc_v,ud_v";

pub fn register(suite: &mut Suite) {
    let settings = [Setting::MAIN, &[Setting::Pages]].concat();
    suite.add_each("ucx_perftest", &settings, &["ucx_perftest"], ucx);
}

fn ucx(setting: Setting) {
    let pair = HostPair::new(setting);
    let server = format!("env {UCX_OVER_VERBS} ucx_perftest");
    for test in ["tag_lat -s 8", "tag_bw -s 300000", "ucp_put_bw -s 9000", "ucp_get -s 9000"] {
        let client = format!("{server} {} -n 200 -w 10 -t {test}", pair.address());
        let sides = pair.run(&server, Listener::Tcp(13337), &client);
        assert!(sides[1].output().contains("Final:"));
    }
}
