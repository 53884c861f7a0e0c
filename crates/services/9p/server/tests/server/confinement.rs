//! Attempts to reach `secret`, which lies beside the export.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use softrdma_ninep_protocol::*;

use crate::peer::{READ, ROOT, WRITE};
use crate::{Served, requests_with_name};

#[track_caller]
fn assert_untouched(served: &Served) {
    assert_eq!(fs::read(served.path("../secret")).unwrap(), b"secret");
    let secret = fs::metadata(served.path("../secret")).unwrap();
    assert!(secret.nlink() == 1 && secret.mtime() > 0 && secret.mode() & 0o600 == 0o600);
    assert_eq!(fs::read_dir(served.path("..")).unwrap().count(), 2);
}

#[test]
fn the_export_is_its_own_parent() {
    let served = Served::new();
    fs::create_dir_all(served.path("a/b")).unwrap();
    let peer = served.client();
    for path in ["..", "../..", "a/..", "a/b/../../../..", "./a/./../.."] {
        assert_eq!(peer.attributes(peer.fid(path)).qid, peer.attributes(ROOT).qid, "{path}");
        assert_eq!(peer.walk(ROOT, &format!("{path}/secret")), Err(Errno::NOENT));
    }
}

#[test]
fn an_aname_stays_inside() {
    let served = Served::new();
    fs::create_dir_all(served.path("a/b")).unwrap();
    symlink("..", served.path("up")).unwrap();
    let peer = served.client();
    let qid_of = |path| Ok(Reply::Attach { qid: peer.attributes(peer.fid(path)).qid });
    let (own, outer) = (served.path(""), served.place.path());
    for (aname, expected) in [
        ("/", qid_of("")),
        (own.to_str().unwrap(), qid_of("")),
        ("/a/b/", qid_of("a/b")),
        ("a", qid_of("a")),
        ("..", Err(Errno::XDEV)),
        ("/a/../../export", Err(Errno::XDEV)),
        ("up", Err(Errno::LOOP)),
        ("file", Err(Errno::NOTDIR)),
        (outer.to_str().unwrap(), Err(Errno::NOENT)),
    ] {
        assert_eq!(peer.attach(peer.new_fid(), aname), expected, "{aname}");
    }
}

#[test]
fn the_exports_own_path_is_the_export_whatever_it_holds() {
    let served = Served::new();
    let (peer, own) = (served.client(), served.path(""));
    fs::create_dir_all(own.join(own.strip_prefix("/").unwrap())).unwrap();
    let qid = peer.attributes(ROOT).qid;
    assert_eq!(peer.attach(peer.new_fid(), own.to_str().unwrap()), Ok(Reply::Attach { qid }));
}

#[test]
fn renames_elsewhere_do_not_fail_an_aname() {
    let served = Served::new();
    fs::create_dir(served.path("a")).unwrap();
    let (peer, is_over) = (served.connect_tcp().attached(), AtomicBool::new(false));
    let failure = thread::scope(|scope| {
        scope.spawn(|| {
            let (one, other) = (served.path("file"), served.path("../secret"));
            for _ in (0..1_000_000).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                renameat_with(CWD, &one, CWD, &other, RenameFlags::EXCHANGE).unwrap();
            }
        });
        let failure = (0..2000).find_map(|_| {
            peer.attach(Fid(1), "a/../a/..")
                .and_then(|_| peer.ask(Request::Clunk { fid: Fid(1) }))
                .err()
        });
        is_over.store(true, Ordering::Relaxed);
        failure
    });
    assert_eq!(failure, None);
}

#[test]
fn a_name_is_one_step() {
    let served = Served::new();
    let peer = served.client();
    let (file, absolute) = (peer.fid("file"), served.path("../secret"));
    for name in
        ["../secret", "../new", absolute.to_str().unwrap(), "file/", "file\0", "", ".", ".."]
    {
        let mut requests = requests_with_name(ROOT, name.as_bytes(), file);
        if !matches!(name, "." | "..") {
            requests.push(Request::Walk {
                fid: ROOT,
                new_fid: Fid(99),
                names: vec![b".", name.as_bytes()],
            });
        }
        for request in requests {
            assert_eq!(peer.ask(request.clone()), Err(Errno::INVAL), "{request:?}");
        }
    }
    assert_untouched(&served);
}

#[test]
fn no_symbolic_link_is_followed() {
    let served = Served::new();
    for (target, name) in [("../secret", "link"), ("..", "up"), ("../new", "dangling")] {
        symlink(served.path(target), served.path(name)).unwrap();
    }
    rustix::fs::setxattr(served.path("../secret"), "user.a", b"x", rustix::fs::XattrFlags::empty())
        .unwrap();
    let peer = served.client();
    let (link, up) = (peer.fid("link"), peer.fid("up"));
    assert_eq!(peer.walk(up, "secret"), Err(Errno::NOTDIR));
    for request in requests_with_name(up, b"secret", peer.fid("file")) {
        assert_eq!(peer.ask(request.clone()), Err(Errno::NOTDIR), "{request:?}");
    }
    for name in ["link", "up", "dangling"] {
        assert_eq!(peer.open(name, READ), Err(Errno::LOOP));
        assert_eq!(peer.create(name, WRITE | OpenFlags::TRUNCATE, 0o600), Err(Errno::LOOP));
    }
    assert_eq!(peer.change(link, ChangeMask::SIZE, Changes::default()), Err(Errno::INVAL));
    assert_eq!(peer.change(link, ChangeMask::MODE, Changes::default()), Err(Errno::OPNOTSUPP));
    assert_eq!(peer.attribute("link", "user.a"), Err(Errno::NODATA));
    assert_eq!(peer.set_attribute("link", "user.a", b"y", XattrFlags::empty()), Err(Errno::PERM));

    // These act on the link itself.
    peer.change(link, ChangeMask::MODIFIED | ChangeMask::MODIFIED_GIVEN, Changes::default())
        .unwrap();
    peer.ask(Request::Link { directory: ROOT, fid: link, name: b"twin" }).unwrap();
    peer.ask(Request::Remove { fid: link }).unwrap();
    let twin = fs::symlink_metadata(served.path("twin")).unwrap();
    assert!(twin.is_symlink() && twin.mtime() == 0);
    assert_untouched(&served);
}

#[test]
fn a_directory_that_has_been_moved_out_leads_nowhere() {
    let served = Served::new();
    fs::create_dir_all(served.path("a/b")).unwrap();
    fs::write(served.path("a/b/inner"), "").unwrap();
    let peer = served.client();
    let (top, deep, inner) = (peer.fid("a"), peer.fid("a/b"), peer.fid("a/b/inner"));
    let opened = peer.open("a/b", READ).unwrap();
    fs::rename(served.path("a"), served.path("../a")).unwrap();
    for directory in [top, deep] {
        for path in ["..", "../secret", ".", "inner"] {
            assert_eq!(peer.walk(directory, path), Err(Errno::XDEV));
        }
        let mut requests = requests_with_name(directory, b"inner", peer.fid("file"));
        requests.push(Request::Open { fid: directory, flags: READ });
        for request in requests {
            assert_eq!(peer.ask(request.clone()), Err(Errno::XDEV), "{request:?}");
        }
    }
    assert_eq!(peer.list(opened, 0, 4096), Err(Errno::XDEV));
    assert_eq!(peer.ask(Request::Remove { fid: inner }), Err(Errno::XDEV));

    // Back inside, at another depth, it works again.
    fs::create_dir_all(served.path("x/y")).unwrap();
    fs::rename(served.path("../a"), served.path("x/y/a")).unwrap();
    peer.walk(deep, "inner").unwrap();
    peer.walk(deep, "../../../../file").unwrap();
    assert_untouched(&served);
}

#[test]
fn racing_renames_never_reach_the_secret() {
    let served = Served::new();
    fs::create_dir_all(served.path("a/b")).unwrap();
    fs::create_dir(served.path("swapped")).unwrap();
    fs::write(served.path("swapped/secret"), "decoy").unwrap();
    symlink("..", served.path("up")).unwrap();
    let peer = served.client();
    let (deep, is_over) = (peer.fid("a/b"), AtomicBool::new(false));
    let (mut read, mut refused) = (Vec::new(), 0);
    thread::scope(|scope| {
        scope.spawn(|| {
            for _ in (0..1_000_000).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                let exchange = RenameFlags::EXCHANGE;
                renameat_with(CWD, served.path("swapped"), CWD, served.path("up"), exchange)
                    .unwrap();
                for (from, to) in [("a/b", "b"), ("b", "../b"), ("../b", "a/b")] {
                    fs::rename(served.path(from), served.path(to)).unwrap();
                }
            }
        });
        let paths = [(ROOT, "swapped/secret"), (deep, "../secret"), (deep, "../../secret")];
        for (round, (from, path)) in paths.iter().cycle().enumerate().take(1_000_000) {
            match peer.walk(*from, path) {
                Ok(fid) => {
                    read.push(
                        peer.ask(Request::Open { fid, flags: READ })
                            .and_then(|_| peer.read(fid, 0, 9)),
                    );
                    peer.ask(Request::Clunk { fid }).unwrap();
                }
                Err(error) => refused += usize::from(error == Errno::XDEV),
            }
            if round > 1500 && refused > 10 && read.len() > 10 {
                break;
            }
        }
        is_over.store(true, Ordering::Relaxed);
    });
    assert!(refused > 0 && !read.is_empty(), "the renames and the walks never met");
    assert!(read.iter().all(|data| *data == Ok(b"decoy")));
    assert_untouched(&served);
}
