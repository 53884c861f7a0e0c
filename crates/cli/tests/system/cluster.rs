//! `softrdma cluster` and `softrdma on`, as an ordinary user, and what several hosts and devices make possible.

use std::fs;

use rustix::process::Signal;
use serde_json::Value;

use crate::commands::assert_fails;
use crate::harness::{COMPILER, Host, Process, Suite, c_program, compile, wait_until};

/// For scripts: `listens HOST PORT` waits for a TCP listener, and `serves HOST` for one of the connection manager's.
const PRELUDE: &str = r#"
listens() { until softrdma on $1 ss -Hltn sport $2 | grep -q .; do sleep 0.02; done; }
serves() { until softrdma on $1 softrdma devices | grep -q listening; do sleep 0.02; done; }
port=/sys/class/infiniband/soft0/ports/1
"#;
const MPIRUN: &str = "mpirun --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any -x UCX_TLS=rc_v,ud_v,self";
const UCX: &str = "UCX_TLS=rc_v,ud_v ucx_perftest";

pub fn register(suite: &mut Suite) {
    suite.light(|suite| {
        suite.add("cluster::hosts_are_separate", &[], hosts_are_separate);
        suite.add("cluster::statuses_and_labels", &[], statuses_and_labels);
        suite.add("cluster::nothing_is_left", &["rping"], nothing_is_left);
        suite.add("cluster::refusal_names_the_cure", COMPILER, refusal_names_the_cure);
        suite.add("cluster::failover", COMPILER, failover);
        suite.add("cluster::partition", &["rping"], partition);
        suite.add("cluster::top_and_capture", &["rping", "tshark"], top_and_capture);
        suite.add("cluster::status_tools", &["rping", "rdma"], status_tools);
    });
    suite.add("cluster::addressing", &["ibv_rc_pingpong"], addressing);
    suite.add("cluster::ucx_on_two_rails", &["ucx_perftest"], ucx_on_two_rails);
    suite.add("cluster::open_mpi_on_four_hosts", &["mpicc", "mpirun", "ucx_info"], open_mpi);
    suite.add("cluster::libfabric", &["fi_pingpong"], libfabric);
    for profile in ["connectx6", "infiniband"] {
        let needs = ["mpicc", "mpirun", "ucx_perftest", "rping"];
        suite.add(&format!("cluster::stacks_run_under_{profile}"), &needs, move || {
            stacks_run_under(profile)
        });
    }
    suite.add("cluster::connectx6_finds_bad_habits", &["ib_write_bw"], connectx6_finds_bad_habits);
}

fn start(machine: &Host, options: &str, script: &str) -> Process {
    let file =
        tempfile::Builder::new().disable_cleanup(true).tempfile_in(machine.directory()).unwrap();
    fs::write(&file, [PRELUDE, script].concat()).unwrap();
    fs::set_permissions(&file, std::os::unix::fs::PermissionsExt::from_mode(0o644)).unwrap();
    machine.user(&format!("softrdma cluster {options} -- bash -e {}", file.path().display()))
}

#[track_caller]
fn run(options: &str, script: &str) -> String {
    let machine = Host::loopback_only();
    start(&machine, options, script).finish()
}

fn hosts_are_separate() {
    let machine = Host::loopback_only();
    let user = machine.user("sh -c 'id -u; pwd'").finish();
    let script = r#"id -u; pwd; touch own; test -O own; touch /dev/shm/here
        softrdma on -x host64 'hostname; echo $(ls /sys/class/net /sys/class/infiniband); ls /dev/shm'
        softrdma on 198.18.1.7 cat /sys/class/net/eth1/mtu
        env -i TMPDIR="$TMPDIR" $(command -v softrdma) on host2 softrdma on host3 ls /sys/class/infiniband
        getent ahostsv4 host5 | grep STREAM | cut -d' ' -f1
        ! getent hosts example.com"#;
    let seen = "host64\n/sys/class/infiniband: soft0 soft1 /sys/class/net: eth0 eth1 lo\n9000\nsoft0\nsoft1\n\
                198.18.0.5\n198.18.1.5\n";
    assert_eq!(start(&machine, "--hosts 64 --nics 2 --mtu 9000", script).finish(), user + seen);
}

fn statuses_and_labels() {
    let machine = Host::loopback_only();
    assert_eq!(start(&machine, "", "softrdma on host2 exit 7").wait().code(), Some(7));
    assert_eq!(machine.user("softrdma cluster -- ./missing").wait().code(), Some(127));
    let script = "case $(hostname) in host1) ;; host2) touch failing; exit 3;; \
                  *) until test -e failing; do sleep 0.02; done; sleep 1; printf late >&2; exit 4; esac; echo early";
    let mut each = start(&machine, "--hosts 3 --each", script);
    assert_eq!((each.wait().code(), &*each.output()), (Some(3), "host1: early\nhost3: late\n"));
    assert_fails(start(&machine, "", "softrdma on host3 true"), "only host1 to host2");
    assert_fails(machine.user("softrdma on host1 true"), "not inside");
    assert_fails(start(&machine, "--fault 'port down on soft1'", "true"), "no device \"soft1\"");
}

/// With two clusters side by side, which use the same names and addresses.
fn nothing_is_left() {
    let machine = Host::loopback_only();
    let script = "softrdma on host2 setsid rping -s -P & serves host2; rping -c -a host2 -C 3; echo ready; exec sleep 1000";
    let mut clusters = [(); 2].map(|()| start(&machine, "", script));
    clusters.iter_mut().for_each(|cluster| cluster.wait_for_output("ready"));
    let inside = |cluster: &Process| {
        let first =
            fs::read_to_string(format!("/proc/{0}/task/{0}/children", cluster.id())).unwrap();
        fs::read_link(format!("/proc/{}/ns/pid", first.trim())).unwrap()
    };
    let namespaces = clusters.each_ref().map(inside);
    clusters[0].signal(Signal::KILL);
    clusters[1].signal(Signal::TERM);
    assert_eq!(clusters[1].wait().code(), Some(143));
    wait_until("every process has ended", || {
        let mut running = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .map(|it| it.path())
            .filter(|it| it.join("cwd").exists());
        !running.any(|process| {
            fs::read_link(process.join("ns/pid")).is_ok_and(|it| namespaces.contains(&it))
        })
    });
    assert_eq!(
        machine
            .user("sh -c 'ls -A /dev/shm; ip -br link | wc -l; ls -A softrdma-*/*/view'")
            .finish(),
        "1\n"
    );
}

fn refusal_names_the_cure() {
    let (machine, refuse) = (Host::loopback_only(), c_program("refuse"));
    assert_fails(
        machine.user(&format!("{refuse} unshare softrdma cluster -- true")),
        "sudo sysctl",
    );
}

fn failover() {
    let program = c_program("failover");
    for outage in ["softrdma fault host2 port down on soft0", "ip link set eth0 down"] {
        let script = format!(
            "softrdma on host2 {program} > served & serves host2
             OUTAGE='{outage}' {program} 198.18.0.2 198.18.1.2; wait $!; cat served"
        );
        let rails = "rail 0 is on soft0\nrail 1 is on soft1\n";
        assert_eq!(run("--nics 2", &script), format!("{rails}{rails}every number has come\n"));
    }
}

fn partition() {
    let script = "
        for host in host1 host2 host3; do softrdma on $host rping -s -P > /dev/null 2>&1 & serves $host; done
        reaches() { if softrdma on $1 timeout $3 rping -c -a $2 -C 3 -V > /dev/null 2>&1; then echo yes; else echo no; fi; }
        softrdma fault host1 drop 100% to host3
        reaches host1 host2 60; reaches host2 host3 60; reaches host2 host1 60
        reaches host1 host3 1 & reaches host3 198.18.1.1 1; wait $!
        softrdma fault host1 clear
        reaches host1 host3 60";
    assert_eq!(run("--hosts 3 --nics 2", script), "yes\nyes\nyes\nno\nno\nyes\n");
}

fn top_and_capture() {
    let machine = Host::loopback_only();
    let script = "softrdma on host2 rping -s -P > /dev/null 2>&1 & serves host2
        softrdma on host3 rping -c -a 198.18.1.2 -C 3 > /dev/null 2>&1
        softrdma on host3 ibv_rc_pingpong -d soft1 > /dev/null & listens host3 18515; softrdma top --json";
    let report: Value = start(&machine, "--hosts 3 --nics 2 --capture all.pcapng", script)
        .finish()
        .parse()
        .unwrap();
    let processes = report["processes"].as_array().unwrap();
    let places: Vec<_> = processes
        .iter()
        .map(|it| format!("{} {}", it["host"], it["device"]).replace('"', ""))
        .collect();
    assert_eq!(places, ["host2 soft0", "host2 soft1", "host3 soft1"]);
    assert_eq!(processes[2]["regions"][0]["length"], 4096);
    assert_eq!(processes[2]["completion_queues"][0]["capacity"], 501);
    let sources = machine
        .user("tshark -r all.pcapng -Y frame.packet_flags_direction==2 -T fields -e ip.src")
        .finish();
    assert!(sources.contains("198.18.1.2") && sources.contains("198.18.1.3"), "{sources}");
}

fn status_tools() {
    let script = "
        rdma link; rdma -j dev show mlx5_1 | grep -o 'ifname...mlx5_1'; ls /sys/class | grep infiniband
        cd /sys/class; ls net/eth1/device/infiniband; cd infiniband/mlx5_1/ports/1; cat counters/port_rcv_data
        softrdma on host2 rping -s -P -S 4000 > /dev/null 2>&1 & serves host2
        for run in 1 2; do rping -c -a 198.18.1.2 -C 10 -S 4000 > /dev/null 2>&1; test $(cat counters/port_rcv_data) -ge ${run}0000; done
        cat ../../../mlx5_0/ports/1/counters/port_rcv_data hw_counters/out_of_sequence
        softrdma fault host1 port down on mlx5_1; cat state; rdma link | cut -d' ' -f2,4";
    let link = |number| {
        format!("link mlx5_{number}/1 state ACTIVE physical_state LINK_UP netdev eth{number} \n")
    };
    let rest = "ifname\":\"mlx5_1\ninfiniband\ninfiniband_verbs\nmlx5_1\n0\n0\n0\n1: DOWN\nmlx5_0/1 ACTIVE\nmlx5_1/1 DOWN\n";
    assert_eq!(
        run("--nics 2 --nic mlx5_0=eth0 --nic mlx5_1=eth1", script),
        link(0) + &link(1) + rest
    );
}

fn addressing() {
    let pingpong = |command: &str| {
        format!(
            "softrdma on host2 {command} -c -n 20 & listens host2 18515; {command} -c -n 20 host2; wait $!\n"
        )
    };
    let ways = [
        "rc_pingpong -g 1",
        "rc_pingpong -g 3 -d soft1",
        "rc_pingpong",
        "ud_pingpong -s 512 -d soft1",
    ];
    let output = run("--nics 2", &ways.map(|way| pingpong(&format!("ibv_{way}"))).concat());
    assert_eq!(output.matches("\n20 iters in ").count(), 2 * ways.len());
}

fn ucx_on_two_rails() {
    let script = format!(
        "softrdma on host2 {UCX} > /dev/null & listens host2 13337
         {UCX} host2 -t tag_bw -s 1000000 -n 20 -w 1 > /dev/null; wait $!
         cat /sys/class/infiniband/*/ports/1/counters/port_*_data"
    );
    let words: Vec<u64> =
        run("--nics 2", &script).lines().map(|line| line.parse().unwrap()).collect();
    assert!(
        words.len() == 4 && words.chunks(2).all(|rail| 4 * (rail[0] + rail[1]) > 5_000_000),
        "{words:?}"
    );
}

fn all_reduce(hosts: u8) -> String {
    let names: Vec<_> = (1..=hosts).map(|number| format!("host{number}")).collect();
    format!("{MPIRUN} --host {} {}", names.join(","), compile("allreduce", "mpicc allreduce.c"))
}

fn open_mpi() {
    let machine = Host::loopback_only();
    let output =
        machine.user(&format!("softrdma cluster --hosts 4 --check -- {}", all_reduce(4))).finish();
    for rank in 0..4 {
        assert!(output.contains(&format!("rank {rank} of 4 on host{}: every sum", rank + 1)));
    }
}

fn libfabric() {
    let tool = "fi_pingpong -p verbs -e msg -c -I 5 -S 4096";
    let script = format!("softrdma on host2 {tool} & listens host2 47592; {tool} host2; wait $!");
    assert_eq!(run("", &script).matches("=5").count(), 2);
}

/// An ordinary user cannot raise the limit on locked memory, so UCX gets pools that fit the usual 8 MiB.
fn stacks_run_under(profile: &str) {
    let script = format!(
        "export UCX_IB_{{RX_QUEUE_LEN,RX_BUFS_GROW,TX_BUFS_GROW,TX_QUEUE_LEN}}=128 UCX_IB_SEG_SIZE=2k UCX_IB_ALLOC=mmap
         export UCX_UD_RX_QUEUE_LEN_INIT=64 UCX_ALLOC_PRIO=mmap,heap UCX_RCACHE_ENABLE=n UCX_IB_REG_METHODS=direct UCX_WARN_UNUSED_ENV_VARS=n
         softrdma on host2 {UCX} & listens host2 13337; {UCX} host2 -t tag_bw -s 100000 -n 20 -w 1; wait $!
         softrdma on host2 rping -s -C 3 & serves host2; rping -c -a host2 -C 3 -V -v; wait $!
         {} 65536; ibv_devinfo",
        all_reduce(2)
    );
    let machine = Host::loopback_only();
    let output = start(&machine, &format!("--profile {profile}"), &script).finish();
    let words = output.split_whitespace().collect::<Vec<_>>().join(" ");
    let port = if profile == "infiniband" {
        "port_lid: 2 port_lmc: 0x00 link_layer: InfiniBand"
    } else {
        "port_lid: 0"
    };
    for expected in ["Final:", "rdma-ping-2", "rank 1 of 2 on host2: every sum", port] {
        assert!(words.contains(expected), "no {expected:?} in {output}");
    }
}

fn connectx6_finds_bad_habits() {
    let attempt = |options: &str| {
        let tool = format!("ib_write_bw -F -n 5 {options}");
        let script =
            format!("ulimit -l 1024; softrdma on host2 {tool} & listens host2 18515; {tool} host2");
        let machine = Host::loopback_only();
        let mut cluster = start(&machine, "--profile connectx6", &script);
        (cluster.wait().success(), cluster.output())
    };
    assert!(attempt("-x 3").0);
    for (options, cause) in
        [("-x 0", "index 3 is the first"), ("-x 3 -s 1048576", "raise `ulimit -l`")]
    {
        let (has_worked, output) = attempt(options);
        assert!(!has_worked && output.contains(cause), "{output}");
    }
}
