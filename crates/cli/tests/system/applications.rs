//! Benchmarks and storage software that connect through librdmacm, as Debian ships them.

use crate::harness::{HostPair, Listener, Setting, Suite};
use crate::tools::{PERFTESTS, reported_sizes};

pub fn register(suite: &mut Suite) {
    suite.add_each("perftest_with_cm", Setting::MAIN, &PERFTESTS, perftest);
    suite.add_each("qperf", Setting::MAIN, &["qperf"], qperf);
    suite.add_each("fio", Setting::MAIN, &["fio"], fio);
    suite.add_each("fi_pingpong", Setting::MAIN, &["fi_pingpong"], libfabric);
    suite.add_each("tgt", Setting::MAIN, &["tgtd", "iscsi-inq"], iser);
}

fn perftest(setting: Setting) {
    let pair = HostPair::new(setting);
    for tool in PERFTESTS {
        let server = format!("{tool} -R -F -n 100");
        let sides = pair.run(&server, Listener::Cm(18515), &format!("{server} {}", pair.address()));
        assert_eq!(reported_sizes(&sides[1]).len(), 1);
    }
}

fn qperf(setting: Setting) {
    let pair = HostPair::new(setting);
    let _server = pair.server().serve("qperf", Listener::Tcp(19765));
    let qperf = |arguments| pair.client().verbs(&format!("qperf {} {arguments}", pair.address()));
    // A test that runs for a time ends by a signal, which must interrupt the wait for an event.
    let mut timed = qperf("-cm1 -t 1 rc_lat");
    assert!(timed.finish().contains("latency  ="));
    let mut counted = qperf("-cm1 -n 200 rc_bw");
    assert!(counted.finish().contains("bw  ="));
}

fn fio(setting: Setting) {
    let pair = HostPair::new(setting);
    for verb in ["write", "read", "send"] {
        let fio = "fio --name=test --ioengine=rdma --port=8998 --bs=32k --size=2m";
        let client =
            format!("{fio} --iodepth=4 --rw=write --verb={verb} --hostname={}", pair.address());
        // fio allows no receiver-not-ready retry, so the server posts all its receives at once.
        let server = format!("{fio} --iodepth=64 --rw=read");
        let [_, client] = pair.run(&server, Listener::Cm(8998), &client);
        let report = client.output();
        assert!(report.contains("err= 0") && report.contains("io=2048KiB"));
    }
}

fn libfabric(setting: Setting) {
    let pair = HostPair::new(setting);
    let server = "fi_pingpong -p verbs -e msg -c -I 20";
    let sides = pair.run(server, Listener::Tcp(47592), &format!("{server} {}", pair.address()));
    assert!(sides[1].output().lines().any(|row| row.starts_with("1m ") && row.contains("=20")));
}

fn iser(setting: Setting) {
    const TARGET: &str = "iqn.2000-01.com.example:disk";
    const INITIATOR: &str = "iqn.2000-01.com.example:host";
    let pair = HostPair::new(setting);
    let host = pair.server();
    let control = "env TGT_IPC_SOCKET=tgtd";
    let _tgtd = host.serve(&format!("{control} tgtd -f --iser pool_sz_mb=16"), Listener::Cm(3260));
    host.user("truncate -s 8M disk").finish();
    for step in [
        &format!("--mode target --op new --targetname {TARGET}"),
        "--mode logicalunit --op new --lun 1 --backing-store disk",
        "--mode target --op bind --initiator-address ALL",
        &format!("--mode target --op bind --initiator-name {INITIATOR}"),
    ] {
        host.user(&format!("{control} tgtadm --lld iser --tid 1 {step}")).finish();
    }
    let url = format!("iser://{}/{TARGET}/1", pair.address());
    let mut inquiry = pair.client().verbs(&format!("iscsi-inq -i {INITIATOR} {url}"));
    assert!(inquiry.finish().contains("Product:VIRTUAL-DISK"));
}
