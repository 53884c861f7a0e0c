//! `softrdma run`: what the program inherits, and where the libraries are unpacked.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;

use rustix::process::Signal;

use crate::harness::{COMPILER, Host, Process, Suite, compile};

const DEVINFO: &[&str] = &["ibv_devinfo"];

pub fn register(suite: &mut Suite) {
    let mut add = |name: &str, needs, test: fn(&Host)| {
        suite.add(&format!("launcher::{name}"), needs, move || test(&Host::loopback_only()));
    };
    add("passes_on_status_and_signals", &[], passes_on_status_and_signals);
    add("says_why_a_program_cannot_start", &[], says_why_a_program_cannot_start);
    add("refuses_bad_settings_by_name", &[], refuses_bad_settings_by_name);
    add("flags_beat_variables_and_reach_children", &[], flags_beat_variables_and_reach_children);
    add("a_system_device_refuses_flags_only", &[], a_system_device_refuses_flags_only);
    add("keeps_the_environment_and_nests", &[], keeps_the_environment_and_nests);
    add("skips_unfit_directories", DEVINFO, skips_unfit_directories);
    add("says_when_no_directory_is_fit", &[], says_when_no_directory_is_fit);
    add("repairs_damaged_libraries", DEVINFO, repairs_damaged_libraries);
    add("prunes_unused_libraries", &[], prunes_unused_libraries);
    add("first_starts_may_be_concurrent", DEVINFO, first_starts_may_be_concurrent);
    add("runs_sanitized_programs", COMPILER, runs_sanitized_programs);
    add("early_frees_look_nothing_up", COMPILER, early_frees_look_nothing_up);
    add("runs_valgrind", &["valgrind", "ibv_devinfo"], runs_valgrind);
}

#[track_caller]
fn assert_fails(mut process: Process, code: i32, words: &[&str]) {
    assert_eq!(process.wait().code(), Some(code));
    let output = process.output();
    assert!(words.iter().all(|word| output.contains(word)), "{words:?} are not in {output:?}");
}

/// The first library that a program gets when it is started with these variables.
fn library(host: &Host, variables: &str) -> PathBuf {
    let preload = host.user(&format!("env {variables} softrdma run printenv LD_PRELOAD")).finish();
    preload.split(':').next().unwrap().into()
}

fn passes_on_status_and_signals(host: &Host) {
    assert_fails(host.verbs("sh -c 'exit 42'"), 42, &[]);

    let mut trapping = host.verbs("sh -c 'trap \"exit 7\" USR1; echo ready; read line'");
    trapping.wait_for_output("ready");
    trapping.signal(Signal::USR1);
    assert_eq!(trapping.wait().code(), Some(7));

    // Rust programs ignore SIGPIPE, which the program must not inherit.
    for signal in [Signal::TERM, Signal::PIPE] {
        let mut plain = host.verbs("sh -c 'echo ready; read line'");
        plain.wait_for_output("ready");
        plain.signal(signal);
        assert_eq!(plain.wait().signal(), Some(signal.as_raw()));
    }
    let ignoring = "env --ignore-signal=PIPE softrdma run sh -c 'kill -PIPE $$; echo alive'";
    assert_eq!(host.user(ignoring).finish(), "alive\n");
}

fn says_why_a_program_cannot_start(host: &Host) {
    assert_fails(host.verbs("no-such-program"), 127, &["no-such-program", "No such file"]);
    assert_fails(host.verbs("/etc/passwd"), 126, &["/etc/passwd", "Permission denied"]);
}

fn refuses_bad_settings_by_name(host: &Host) {
    for (flag, value) in [
        ("drop", "1.5"),
        ("link", "pigeon"),
        ("address", "here"),
        ("address", "4791"),
        ("seed", "-1"),
    ] {
        assert_fails(host.verbs_with(&format!("--{flag} {value}"), "true"), 1, &[flag, value]);
    }
    assert_fails(host.user("env SOFTRDMA_DELAY=soon softrdma run true"), 1, &["DELAY", "soon"]);
}

fn flags_beat_variables_and_reach_children(host: &Host) {
    let line = "env SOFTRDMA_DROP=junk SOFTRDMA_SEED=5 softrdma run --drop 1% \
                sh -c 'printenv SOFTRDMA_DROP SOFTRDMA_SEED; echo $0' --link";
    assert_eq!(host.user(line).finish(), "1%\n5\n--link\n");
}

/// Each gets as far as looking for the adapter, or is stopped before.
fn a_system_device_refuses_flags_only(host: &Host) {
    let serve = |variables: &str, flags: &str| {
        host.user(&format!("env {variables} softrdma 9p serve . --device absent0 {flags}"))
    };
    let mut ignoring = serve("SOFTRDMA_CAPTURE=relative.pcapng SOFTRDMA_DROP=1%", "");
    assert_eq!(ignoring.wait().code(), Some(1));
    assert_eq!(ignoring.output(), {
        let mut plain = serve("", "");
        plain.wait();
        plain.output()
    });
    assert_fails(serve("SOFTRDMA_DROP=1%", "--drop 1%"), 1, &["\"drop\" is for soft0"]);
}

fn keeps_the_environment_and_nests(host: &Host) {
    let show = |launchers: &str| {
        let own = "LD_PRELOAD='libm.so.6 libdl.so.2' ASAN_OPTIONS=detect_leaks=0";
        host.user(&format!("env {own} {launchers} printenv LD_PRELOAD ASAN_OPTIONS")).finish()
    };
    let once = show("softrdma run");
    assert!(once.starts_with("libm.so.6:libdl.so.2:/"), "{once}");
    assert!(once.ends_with("\nverify_asan_link_order=0:detect_leaks=0\n"), "{once}");
    assert_eq!(show("softrdma run softrdma run"), once);
}

fn skips_unfit_directories(host: &Host) {
    let here = host.directory().display();
    let own = format!("softrdma-{}", host.user("id -u").finish().trim());
    host.root(&format!(
        "sh -ec 'mkdir -m 1777 fit \"a b\" a:b noexec planted linked; mkdir -m 777 open; \
         mkdir -m 555 read-only; mount -t tmpfs -o noexec tmpfs noexec; \
         mkdir -m 777 planted/{own}; ln -s ../fit linked/{own}'",
    ))
    .finish();
    let chosen = |name: &str| library(host, &format!("XDG_CACHE_HOME='{here}/{name}'"));
    assert!(chosen("fit").starts_with(host.directory().join("fit").join(&own)));
    for name in ["a b", "a:b", "noexec", "planted", "linked", "open", "read-only", "missing"] {
        let library = chosen(name);
        assert!(library.starts_with(host.directory().join(&own)), "{library:?}");
    }
    assert!(host.verbs("ibv_devinfo").finish().contains("PORT_ACTIVE"));
}

fn says_when_no_directory_is_fit(host: &Host) {
    // Libraries that are unpacked there already would still do.
    let read_only = "for place in /var/tmp /dev/shm /tmp; do
        mount --bind -o ro $place $place
        test ! -d $place/softrdma-65534 || mount -t tmpfs -o ro none $place/softrdma-65534
    done";
    host.root(&format!("sh -ec '{read_only}'")).finish();
    assert_fails(host.verbs("true"), 1, &["TMPDIR", "/dev/shm", "Read-only file system"]);
}

fn repairs_damaged_libraries(host: &Host) {
    let library = library(host, "");
    fs::write(&library, "cut short").unwrap();
    fs::remove_file(library.with_file_name("softrdma-helper")).unwrap();
    assert!(host.verbs("ibv_devinfo").finish().starts_with("hca_id:\tsoft0"));
}

fn prunes_unused_libraries(host: &Host) {
    let own = library(host, "");
    let builds = own.ancestors().nth(2).unwrap().display();
    let script = format!(
        "cd {builds}; mkdir old recent running; touch old/library; cp /bin/cat running
         touch -d -2days old running; exec running/cat"
    );
    let mut program = host.user(&format!("sh -ec '{script}'"));
    let name = format!("/proc/{}/comm", program.id());
    program.wait_until("runs", |_| fs::read_to_string(&name).unwrap() == "cat\n");
    host.verbs("true").finish();
    let is_kept = |build| PathBuf::from(format!("{builds}/{build}")).exists();
    assert_eq!(["old", "recent", "running"].map(is_kept), [false, true, true]);
    assert!(own.exists());
}

fn first_starts_may_be_concurrent(host: &Host) {
    let started: Vec<_> = (0..12).map(|_| host.verbs("ibv_devinfo")).collect();
    for mut process in started {
        assert!(process.finish().starts_with("hca_id:\tsoft0"));
    }
}

fn runs_sanitized_programs(host: &Host) {
    let program = compile("sanitized", "cc load.c -fsanitize=address -ldl");
    assert_eq!(host.verbs(&format!("{program} libibverbs.so.1")).finish(), "soft0\n");
}

fn early_frees_look_nothing_up(host: &Host) {
    let library = compile("early_free.so", "cc early_free.c -shared -fPIC");
    host.verbs(&format!("sh -c 'LD_PRELOAD=$LD_PRELOAD:{library} exec false'")).finish();
}

fn runs_valgrind(host: &Host) {
    let valgrind = "valgrind -q --error-exitcode=9 --leak-check=full";
    assert!(host.verbs(&format!("{valgrind} ibv_devinfo")).finish().contains("PORT_ACTIVE"));
}
