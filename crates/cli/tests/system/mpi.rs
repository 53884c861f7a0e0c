//! UCX, and Open MPI over it.

use std::fs;

use crate::harness::{
    Host, HostPair, Listener, Network, Process, Setting, Suite, compile, publish,
};

const UCX_OVER_VERBS: &str = "UCX_TLS=rc_v,ud_v";

pub fn register(suite: &mut Suite) {
    let settings = [Setting::MAIN, &[Setting::Pages]].concat();
    suite.add_each("ucx_perftest", &settings, &["ucx_perftest"], ucx);
    suite.add("open_mpi_on_three_hosts", &["mpicc", "mpirun", "ucx_info"], open_mpi);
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

fn open_mpi() {
    let network = Network::new(3);
    let [first, others @ ..] = &network.hosts[..] else { unreachable!() };
    let program = compile("allreduce", "mpicc allreduce.c");
    let addresses: Vec<_> = network.hosts.iter().map(|host| host.ipv4.to_string()).collect();
    // In place of ssh, this leaves each host's command in a file, for the test to run there.
    let remote_shell = publish("tests/leave-command");
    let mut mpirun = first.user(&format!(
        "mpirun --mca plm_rsh_agent {remote_shell} --mca plm_rsh_no_tree_spawn 1 --bind-to none \
         --host {} --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any \
         -x {UCX_OVER_VERBS},self softrdma run -- {program}",
        addresses.join(",")
    ));
    let start_daemon = |host: &Host| {
        let command = first.directory().join(host.ipv4.to_string());
        mpirun.wait_until("starts a daemon", |_| fs::exists(&command).unwrap());
        host.user(&format!("sh {}", command.display()))
    };
    let _daemons: Vec<Process> = others.iter().map(start_daemon).collect();
    let output = mpirun.finish();
    for rank in 0..3 {
        assert!(output.contains(&format!("rank {rank} of 3 on host{}: every sum", rank + 1)));
    }
}
