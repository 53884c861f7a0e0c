//! The `softrdma` crate: its examples, its tests on other devices, and its use as a dependency.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};

use serde_json::Value;

use crate::harness::{
    Host, HostPair, Linux, Network, Process, Setting, Suite, project_file, publish,
};

/// The crate's tests that take their device from the environment.
const TESTS: &str = "as_configured --include-ignored --test-threads 2";
const TWO_SETTINGS: &[Setting] = &[Setting::Local, Setting::Veth];

pub fn register(suite: &mut Suite) {
    suite.add_each("rust_api::echo_and_tokio_examples", TWO_SETTINGS, &[], echo);
    suite.add_each("rust_api::key_value_example", TWO_SETTINGS, &[], key_value);
    suite.add("rust_api::built_in_device_on_a_network", &[], || {
        let host = &Network::new(1).hosts[0];
        let (ip, program) = (host.ipv4, built("api"));
        check_tests(host.user(&format!("env SOFTRDMA_ADDRESS={ip} {program} {TESTS}")));
    });
    suite.add("rust_api::under_weak_order", &[], || {
        check_tests(
            Host::loopback_only()
                .user(&format!("env SOFTRDMA_WEAK_ORDER=1 {} {TESTS}", built("api"))),
        );
    });
    suite.add("rust_api::system_back_end_on_our_libraries", &[], || {
        let (host, program) = (&Network::new(1).hosts[0], built("api"));
        check_tests(host.verbs(&format!("env SOFTRDMA_DEVICE=system:soft0 {program} {TESTS}")));
    });
    suite.add("rust_api::under_valgrind", &["valgrind"], || {
        let (host, echo) = (Host::loopback_only(), built("echo"));
        let _server = serving(host.user(&format!("valgrind -q {echo} serve 127.0.0.1:7471")));
        assert_eq!(host.user(&format!("{echo} send 127.0.0.1:7471 one")).finish(), "one\n");
    });
    suite.add("rust_api::dependent_crate", &["git"], dependent_crate);
    suite.add("linux::rust_api::system_back_end_on_rxe", &[&Linux::image()], || {
        let program = built("api");
        check_tests(Linux::up().start(&format!("SOFTRDMA_DEVICE=rxe0 /host{program} {TESTS}")));
    });
    suite.add("linux::rust_api::both_back_ends_together", &[&Linux::image()], both_back_ends);
}

/// Returns the output. A build may take longer than the harness lets a program run.
fn cargo(directory: &Path, arguments: &[&str]) -> String {
    let output =
        Command::new(env!("CARGO")).args(arguments).current_dir(directory).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A test program or an example. After `cargo test --workspace`, it is built already.
fn built(name: &str) -> &'static str {
    static PROGRAMS: OnceLock<HashMap<&str, String>> = OnceLock::new();
    &PROGRAMS.get_or_init(|| {
        let arguments = ["test", "--workspace", "--no-run", "--message-format=json"];
        let messages = cargo(&project_file(""), &arguments);
        let artifacts: Vec<Value> = messages.lines().map(|line| line.parse().unwrap()).collect();
        HashMap::from(["api", "echo", "key_value", "tokio_client"].map(|name| {
            let artifact = artifacts.iter().find(|it| it["target"]["name"] == name).unwrap();
            (name, publish(artifact["executable"].as_str().unwrap()))
        }))
    })[name]
}

fn check_tests(mut tests: Process) {
    assert!(tests.finish().contains("a_group_reaches_its_members_only_as_configured ... ok"));
}

fn serving(mut server: Process) -> Process {
    server.wait_for_output("listening");
    server
}

fn check_tokio_client(mut client: Process) {
    assert!(client.finish().contains("1000 of 1000 messages came back intact"));
}

fn echo(setting: Setting) {
    let (pair, echo) = (HostPair::new(setting), built("echo"));
    let at = format!("{}:7471", pair.address());
    let mut server = serving(pair.server().user(&format!("{echo} serve {at}")));
    assert_eq!(pair.client().user(&format!("{echo} send {at} one two")).finish(), "one\ntwo\n");
    server.wait_for_output("the peer has disconnected");
    check_tokio_client(pair.client().user(&format!("{} {at}", built("tokio_client"))));
}

fn key_value(setting: Setting) {
    let (pair, program) = (HostPair::new(setting), built("key_value"));
    let at = format!("{}:7472", pair.address());
    let _server = serving(pair.server().user(&format!("{program} serve {at} c=3 a=1 a-b=4 b=2")));
    let get = |key| pair.client().user(&format!("{program} get {at} {key}"));
    for (key, value) in [("a", "1\n"), ("a-b", "4\n"), ("b", "2\n"), ("c", "3\n")] {
        assert_eq!(get(key).finish(), value);
    }
    let mut missing = get("d");
    assert!(!missing.wait().success() && missing.output().contains("there is no key d"));
}

/// The built-in device on the host, and rxe in the guest, each as the server.
fn both_back_ends() {
    let (linux, echo, client) = (Linux::up(), built("echo"), built("tokio_client"));
    let at = format!("{}:7471", linux.host.ipv4);
    let _ours = serving(linux.host.user(&format!("{echo} serve {at}")));
    check_tokio_client(linux.start(&format!("SOFTRDMA_DEVICE=rxe0 /host{client} {at}")));

    // A killed command lives on in the guest, so the server ends with its first client.
    let at = format!("{}:7471", Linux::ADDRESS);
    let mut theirs = serving(linux.start(&format!(
        "exec < <(SOFTRDMA_DEVICE=rxe0 exec /host{echo} serve {at}); sed -u 2q; kill $!"
    )));
    check_tokio_client(linux.host.user(&format!("{client} {at}")));
    assert!(theirs.finish().contains("the peer has disconnected"));
}

/// It gets the last commit, and not what is uncommitted.
fn dependent_crate() {
    let (host, project) = (Host::loopback_only(), project_file("").canonicalize().unwrap());
    let (directory, url) = (host.directory(), format!("file://{}", project.display()));
    let manifest = format!(
        "package = {{ name = 'dependent', edition = '2024' }}\nlib.path = 'lib.rs'\n\
         dependencies.softrdma.git = '{url}'\nprofile.dev.debug = false\n"
    );
    fs::write(directory.join("Cargo.toml"), manifest).unwrap();
    // With the same versions of everything else, there is nothing to download.
    for (from, to) in [("tests/dependent/lib.rs", "lib.rs"), ("Cargo.lock", "Cargo.lock")] {
        fs::copy(project.join(from), directory.join(to)).unwrap();
    }
    let target = format!("--target-dir={}/dependent", env!("CARGO_TARGET_TMPDIR"));
    cargo(directory, &["test", "--no-run", &target]);

    let toolchain = Path::new(env!("CARGO")).parent().unwrap().display();
    let home =
        env::var_os("CARGO_HOME").map_or(env::home_dir().unwrap().join(".cargo"), Into::into);
    let variables = format!("PATH={toolchain}:/usr/bin CARGO_HOME={}", home.display());
    let mut tests = host.root(&format!("env {variables} cargo test {target} -- --test-threads 16"));
    assert!(tests.finish().contains("16 passed; 0 failed"));
}
