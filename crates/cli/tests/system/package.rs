//! The Debian package, unpacked outside the checkout and used by an ordinary user.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use rustix::process::Signal;

use crate::harness::{Host, Process, Suite, TIMEOUT, project_file};

const NEEDS: &[&str] = &["dpkg-deb", "jq", "readelf", "man", "ibv_devinfo"];

pub fn register(suite: &mut Suite) {
    suite.add("package::works_outside_the_checkout", NEEDS, || {
        let host = Host::loopback_only();
        let root = unpack(&host);
        let bench = host.user(&format!("{root}/usr/bin/softrdma bench")).finish();
        assert!(bench.contains("verified every byte"), "{bench}");
        let device = host.user(&format!("{root}/usr/bin/softrdma run -- ibv_devinfo")).finish();
        assert!(device.contains("soft0") && device.contains("PORT_ACTIVE"), "{device}");
        check_manuals(&host, &root);
        check_units(&host, &root);
    });
}

/// Returns the directory that stands for `/`.
fn unpack(host: &Host) -> String {
    let mut build = Command::new(project_file("packaging/deb"));
    build.arg(env!("CARGO_BIN_EXE_softrdma")).arg(host.directory());
    build.env("DPKG_DEB_COMPRESSOR_TYPE", "none");
    let output = Process::start("packaging/deb", build).finish();
    let package = output.lines().last().unwrap();

    let depends = host.user(&format!("dpkg-deb --field {package} Depends")).finish();
    assert!(depends.contains("libc6 (>= ") && !depends.contains("verbs"), "{depends}");
    let root = format!("{}/root", host.directory().display());
    let files = host.user(&format!("dpkg-deb --vextract {package} {root}")).finish();
    assert!(!files.contains(".so") && !files.contains("./usr/lib"), "{files}");
    root
}

fn check_manuals(host: &Host, root: &str) {
    let page = host.user(&format!("man -M {root}/usr/share/man softrdma-iser-serve")).finish();
    assert!(page.contains("--max-sessions") && page.contains("iser serve disk.img"), "{page}");
    for (words, expected) in [("9", "9p"), ("iser serve --max", "--max-sessions")] {
        let script = format!(
            "source {root}/usr/share/bash-completion/completions/softrdma
             COMP_WORDS=(softrdma {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _softrdma softrdma ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[*]}}"
        );
        assert_eq!(host.user(&format!("bash -c '{script}'")).finish().trim(), expected);
    }
}

/// Runs each unit's command with the package's settings, as systemd would.
fn check_units(host: &Host, root: &str) {
    host.user("sh -c 'truncate -s 1M disk.img && mkdir shared'").finish();
    // The example that the file has as a comment.
    host.user(&format!("sed -i s/^#IPOIB/IPOIB/ {root}/etc/default/softrdma")).finish();
    for (service, ready) in [("iser", "listening"), ("9p", "listening"), ("ipoib", "ib0")] {
        let unit = format!("{root}/lib/systemd/system/softrdma-{service}.service");
        let unit = fs::read_to_string(unit).unwrap();
        let value = |key: &str| unit.lines().find_map(|line| line.strip_prefix(key)).unwrap();
        let (settings, start) = (value("EnvironmentFile="), value("ExecStart="));
        let notices = host.directory().join(format!("{service}.notify"));
        let manager = UnixDatagram::bind(&notices).unwrap();
        fs::set_permissions(&notices, Permissions::from_mode(0o777)).unwrap();
        manager.set_read_timeout(Some(TIMEOUT)).unwrap();
        let command = format!(
            "sh -c '. {root}{settings}; NOTIFY_SOCKET={} exec {root}{start}'",
            notices.display()
        );
        let is_privileged = unit.contains("CAP_NET_ADMIN");
        // Another user's address, since the helper of the first two may not have ended yet.
        let mut server = match is_privileged {
            true => host.root(&format!("env SOFTRDMA_ADDRESS=127.0.0.2 {command}")),
            false => host.user(&command),
        };
        server.wait_for_output(ready);
        let mut notice = [0; 8];
        manager.recv(&mut notice).unwrap();
        assert_eq!(&notice, b"READY=1\n");
        if service == "iser" {
            host.user(&format!("env MAINPID={} {}", server.id(), value("ExecReload="))).finish();
            server.wait_for_output("reloaded");
        }
        server.signal(Signal::TERM);
        server.finish();
    }
}
