//! The C library as programs find it: its names, its refusals and the lifetimes of its handles.

use std::collections::BTreeSet;

use crate::harness::{COMPILER, Host, HostPair, Setting, Suite, compile};
use crate::verifiers::verify;

pub fn register(suite: &mut Suite) {
    suite.add("library::rules", COMPILER, || verify(&HostPair::new(Setting::Local), "library", ""));
    suite.add("library::dlvsym_finds_every_system_symbol", COMPILER, dlvsym_finds_every_symbol);
    suite.add("library::names_are_rdma_cores", COMPILER, names_are_rdma_cores);
    suite.add("library::failure_to_open_names_its_cause", &["ibv_devinfo"], || {
        let host = Host::loopback_only();
        let mut program = host.verbs_with("--address 203.0.113.9", "ibv_devinfo");
        assert!(!program.wait().success());
        let output = program.output();
        let ours: Vec<_> = output.lines().filter(|line| line.starts_with("softrdma:")).collect();
        assert!(matches!(ours[..], [line] if line.contains("203.0.113.9")), "{output}");
    });
}

/// The public functions of one of the system's libraries, each as `name@version`.
fn system_symbols(host: &Host, library: &str) -> BTreeSet<String> {
    let path = host.root(&format!("cc -print-file-name={library}")).finish();
    let listing = host.root(&format!("nm -D --defined-only -j {path}")).finish();
    let public = listing.lines().filter(|line| line.contains("@@") && !line.contains("PRIVATE"));
    public.map(|line| line.replace("@@", "@")).collect()
}

fn dlvsym_finds_every_symbol() {
    let (host, program) = (Host::loopback_only(), compile("load", "cc load.c -ldl"));
    for library in ["libibverbs.so", "libibverbs.so.1", "librdmacm.so", "librdmacm.so.1"] {
        let symbols = Vec::from_iter(system_symbols(&host, library));
        assert!(symbols.len() > 50, "{symbols:?}");
        let output = host.verbs(&format!("{program} {library} {}", symbols.join(" "))).finish();
        assert_eq!(output, "soft0\n");
    }
}

fn names_are_rdma_cores() {
    let (host, program) = (Host::loopback_only(), compile("names", "cc names.c -libverbs"));
    let theirs = host.user(&program).finish();
    assert!(theirs.contains("remote access error"), "{theirs}");
    assert_eq!(host.verbs(&program).finish(), theirs);
}
