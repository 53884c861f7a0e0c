//! The device's entries in `/sys` and `/dev`, under `softrdma run`.

use crate::harness::{COMPILER, Host, Network, Suite, compile};

const DEVICE: &str = "/sys/class/infiniband/soft0";

pub fn register(suite: &mut Suite) {
    for (name, flags) in [
        ("plain", "-U_FORTIFY_SOURCE"),
        ("fortified", "-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2 -D_FILE_OFFSET_BITS=64"),
        ("sanitized", "-fsanitize=address"),
    ] {
        suite.add(&format!("view::every_call::{name}"), COMPILER, move || every_call(name, flags));
    }
    suite.add("view::shell_tools", &[], shell_tools);
    suite.add("view::follows_the_process", &[], follows_the_process);
    suite.add("view::agrees_with_the_library", &["ibv_devinfo"], agrees_with_the_library);
    suite.add("view::ucx_finds_the_device", &["ucx_info"], ucx_finds_the_device);
}

fn every_call(name: &str, flags: &str) {
    let program = compile(&format!("view-{name}"), &format!("cc view.c -pthread {flags}"));
    let host = Host::loopback_only();
    let output = host.verbs(&format!("{program} .")).finish();
    assert_eq!(output, "every call agrees\n");
}

fn shell_tools() {
    let network = Network::new(1);
    let shell = |script: &str| network.hosts[0].verbs(&format!("bash -ec '{script}'")).finish();
    assert_eq!(shell("ls /sys/class/infiniband"), "soft0\n");
    assert_eq!(shell(&format!("ls {DEVICE}/device/net/")), "eth0\n");
    assert!(shell("ls -l /dev/infiniband/uverbs0").starts_with("crw-rw-rw-"));
    assert_eq!(shell("cat /sys/class/infiniband/*/ports/1/state"), "4: ACTIVE\n");
    assert_eq!(
        shell("find /sys/class/infiniband -name state"),
        format!("{DEVICE}/ports/1/state\n")
    );
    assert_eq!(shell(&format!("cd {DEVICE}/ports/1; cat gid_attrs/types/0")), "RoCE v2\n");
    assert_eq!(shell(&format!("realpath {DEVICE}/ports/..")), format!("{DEVICE}\n"));
    assert_eq!(shell("ls /sys/class/infiniband/../net"), "eth0\nlo\n");
    assert_eq!(shell("cd /sys/class/infiniband; ls ../net"), "eth0\nlo\n");
    assert_eq!(shell("find /sys/class -name node_desc"), format!("{DEVICE}/node_desc\n"));
}

fn follows_the_process() {
    let network = Network::new(1);
    let host = &network.hosts[0];
    let show = format!("cat {DEVICE}/ports/1/gids/0 {DEVICE}/ports/1/gid_attrs/ndevs/0");
    let mapped =
        |groups, interface| format!("0000:0000:0000:0000:0000:ffff:{groups}\n{interface}\n");
    assert_eq!(host.verbs(&show).finish(), mapped("cb00:7101", "eth0"));
    assert_eq!(host.verbs_with("--address 127.1.2.3", &show).finish(), mapped("7f01:0203", "lo"));
    // One launcher, whose children then move. With no address, there is no device.
    let script =
        format!("{show}; unshare --net sh -ec \"test ! -e {DEVICE}; ip link set lo up; {show}\"");
    let moved = host.root(&format!("softrdma run -- sh -ec '{script}'")).finish();
    assert_eq!(moved, mapped("cb00:7101", "eth0") + &mapped("7f00:0001", "lo"));
}

fn agrees_with_the_library() {
    let network = Network::new(1);
    let host = &network.hosts[0];
    let report = host.verbs("ibv_devinfo -v").finish();
    let reported = |field: &str| {
        let line = report.lines().find_map(|line| line.trim().strip_prefix(field));
        line.unwrap_or_else(|| panic!("no {field} in {report}")).trim().to_owned()
    };
    let shown = |file: &str| host.verbs(&format!("cat {DEVICE}/{file}")).finish().trim().to_owned();
    for name in ["node_guid", "sys_image_guid", "fw_ver"] {
        assert_eq!(shown(name), reported(&format!("{name}:")));
    }
    assert_eq!(shown("ports/1/link_layer"), reported("link_layer:"));
    assert_eq!(shown("ports/1/cap_mask"), reported("port_cap_flags:"));
    assert_eq!(
        shown("ports/1/lid"),
        format!("{:#x}", reported("port_lid:").parse::<u16>().unwrap())
    );
    assert_eq!(shown("ports/1/rate"), "100 Gb/sec (4X EDR)");
    assert_eq!(
        [reported("active_width:"), reported("active_speed:")],
        ["4X (2)", "25.0 Gbps (32)"]
    );
    let gids = host.verbs(&format!("ls {DEVICE}/ports/1/gids")).finish();
    assert_eq!(gids.lines().count(), report.matches("GID[").count());
}

fn ucx_finds_the_device() {
    let network = Network::new(1);
    let listing = network.hosts[0].verbs("ucx_info -d").finish();
    for expected in ["Transport: rc_verbs", "Transport: ud_verbs", "Device: soft0:1"] {
        assert!(listing.contains(expected), "no {expected} in {listing}");
    }
}
