//! A mount whose programs are interrupted, or whose server dies or lies.

use rustix::process::Signal;

use super::puppet::{self, Kind};
use super::site::{Server, Site, is_mounted, mount, needs, shell, start};
use crate::commands::assert_fails;
use crate::harness::{Host, Process, Setting, Suite, publish, wait_until};

pub fn register(suite: &mut Suite) {
    let mut add = |name: &str, programs, test: Box<dyn FnOnce() + Send>| {
        suite.add(&format!("ninep_client::{name}"), &needs(programs), test);
    };
    add("signals_flush_requests_and_free_their_tags", &[], Box::new(interrupted_programs));
    add("an_interrupted_call_has_no_effect", &["python3"], Box::new(interrupted_changes));
    add("a_mount_point_must_be_vacant", &[], Box::new(mount_points));
    add("a_mount_survives_names_that_are_paths", &[], Box::new(bad_names));
    add("a_mount_ends_on_a_signal_while_in_use", &[], Box::new(busy_mount));
    add("a_read_only_mount_changes_nothing", &[], Box::new(read_only));
    add("calls_fail_until_a_vanished_host_is_back", &[], Box::new(vanished_host));
    for server in [Server::LOCAL, Server::Rdma(Setting::Veth), Server::Tcp] {
        let name = format!("calls_wait_for_a_killed_server::{}", server.name());
        add(&name, &[], Box::new(move || killed_server(server)));
    }
}

fn interrupted_programs() {
    /// As many as there are tags for requests.
    const WAITERS: usize = 30;
    let host = Host::loopback_only();
    let tree = [("", Kind::Directory(vec![])), ("stuck", Kind::Stuck), ("fine", Kind::File(0o644))];
    let record = puppet::serve(&host, tree.into());
    let _mount = mount(&host, puppet::ARGUMENTS, "mnt");
    for (round, signal) in (1..).zip([Signal::TERM, Signal::KILL]) {
        let mut waiters: Vec<_> = (0..WAITERS).map(|_| start(&host, "cat mnt/stuck")).collect();
        wait_until("every tag is taken", || record.lock().unwrap().stuck.len() == round * WAITERS);
        waiters.iter().for_each(|waiter| waiter.signal(signal));
        waiters.iter_mut().for_each(|waiter| assert!(!waiter.wait().success()));
        wait_until("all are flushed", || record.lock().unwrap().flushed.len() == round * WAITERS);
        assert_eq!(start(&host, "cat mnt/fine").finish(), "text");
    }
}

fn interrupted_changes() {
    let site = Site::new(Server::LOCAL);
    let _mount = site.mount("mnt");
    site.run(&format!("{} mnt $export {}", publish("tests/9p/signals.py"), site.server.id()));
}

fn mount_points() {
    let site = Site::new(Server::LOCAL);
    let refused = |place: &str, reason: &str| {
        let output = site.run(&format!("timeout 60 softrdma 9p mount $url {place} || true"));
        assert!(output.contains(reason), "{output}");
    };
    let mut mount = site.mount("mnt");
    refused("missing", "No such file");
    refused("/etc/passwd", "it is not a directory");
    refused("mnt", "already mounted");
    mount.signal(Signal::KILL);
    mount.wait();
    refused("mnt", "fusermount3 -u");
    site.run("fusermount3 -u mnt");
}

fn bad_names() {
    let host = Host::loopback_only();
    let tree = [("", Kind::Directory(vec!["../etc/passwd"])), ("fine", Kind::File(0o4755))];
    puppet::serve(&host, tree.into());
    let _mount = mount(&host, puppet::ARGUMENTS, "mnt");
    let output = shell(&host, "! ls mnt; cat mnt/fine; findmnt -no options mnt").finish();
    for expected in ["Input/output error", "text", "nosuid,nodev"] {
        assert!(output.contains(expected), "{output}");
    }
}

fn busy_mount() {
    let site = Site::new(Server::LOCAL);
    let mut mount = site.mount("mnt");
    let mut user = shell(site.host(), "cd mnt; exec 3> file; echo ready; cat");
    user.wait_for_output("ready");
    mount.signal(Signal::INT);
    mount.finish();
    assert!(!is_mounted(site.host()));
}

fn read_only() {
    let mut site = Site::new(Server::LOCAL);
    site.options += " --read-only";
    let _mount = site.mount("mnt");
    let output = site.run("echo kept > $export/file; rm mnt/file || cat mnt/file");
    assert!(output.ends_with("Read-only file system\nkept\n"), "{output}");
}

/// Programs that wait for a server that has been stopped. There are more of them than tags, and
/// they only look names up, since the kernel lets one program at a time change a directory.
fn stall(site: &Site) -> Vec<Process> {
    site.server.signal(Signal::STOP);
    let state = |process: &Process, file| {
        std::fs::read_to_string(format!("/proc/{}/{file}", process.id())).unwrap()
    };
    wait_until("the server stops", || state(&site.server, "status").contains("(stopped)"));
    let start_one = |number| start(site.host(), &format!("cat mnt/{number}"));
    let mut waiters: Vec<_> = (0..34).map(start_one).collect();
    for waiter in &mut waiters {
        let is_waiting = |it: &Process| {
            state(it, "comm") == "cat\n" && !state(it, "status").contains("(running)")
        };
        waiter.wait_until("waits", is_waiting);
    }
    waiters
}

fn killed_server(server: Server) {
    let mut site = Site::new(server);
    // Longer than any test waits, so it is not the timeout that ends the calls.
    site.options += " --timeout 1000";
    let mut mount = site.mount("mnt");
    site.run("for name in $(seq 0 33); do echo text > $export/$name; done");
    let waiters = stall(&site);
    site.kill_server();
    mount.wait_for_output("the connection is lost");
    let mut later = start(site.host(), "mkdir mnt/later");
    site.start_server();
    for mut waiter in waiters {
        assert_eq!(waiter.finish(), "text\n");
    }
    later.finish();
    site.run("test -d $export/later; fusermount3 -u mnt");
    mount.finish();
}

fn vanished_host() {
    let mut site = Site::new(Server::Rdma(Setting::Veth));
    site.options += " --timeout 2";
    let mut mount = site.mount("mnt");
    site.server_host().root("ip link set eth0 down").finish();
    assert_fails(start(site.host(), "mkdir mnt/new"), "Input/output error");
    mount.wait_for_output("the connection is lost");
    site.server_host().root("ip link set eth0 up").finish();
    mount.wait_for_output("connected again");
    site.run("until mkdir mnt/later; do sleep 0.1; done; fusermount3 -u mnt");
    mount.finish();
    assert!(!is_mounted(site.host()));
}
