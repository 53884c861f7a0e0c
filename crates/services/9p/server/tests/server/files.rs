//! Each request, checked against the directory itself.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use rustix::io::Errno;
use softrdma_ninep_protocol::*;
use softrdma_ninep_server::{Options, Policy};

use crate::peer::{READ, ROOT, WRITE, range};
use crate::{Served, requests_with_name};

#[test]
fn data_fills_the_largest_message_at_any_offset() {
    let served = Served::new();
    let header = Request::Write { fid: ROOT, offset: 0, data: Data(&[]) }.size();
    let data: Vec<u8> = (0..MAX_MSIZE as usize - header).map(|it| (it % 251) as u8).collect();
    for (peer, offset) in served.clients().iter().zip([5 << 30, 0]) {
        let fid = peer.create("new", WRITE | OpenFlags::TRUNCATE, 0o666).unwrap();
        peer.write(fid, offset, &data).unwrap();
        peer.ask(Request::Fsync { fid, durability: Durability::Data }).unwrap();
        // The first read has to wait for the disk, and the second does not.
        let local = fs::File::open(served.path("new")).unwrap();
        rustix::fs::fadvise(local, offset + 8192, None, rustix::fs::Advice::DontNeed).unwrap();
        (0..2).for_each(|_| assert!(peer.read(fid, offset, u32::MAX).unwrap() == data));
        assert_eq!(peer.read(fid, offset + data.len() as u64, 9), Ok(&[][..]));
        assert_eq!(peer.read(fid, u64::MAX, 9), Err(Errno::INVAL));
        assert_eq!(peer.write(fid, u64::MAX, b"x"), Err(Errno::INVAL));
    }
    assert!(fs::read(served.path("new")).unwrap() == data);
    assert_eq!(fs::metadata(served.path("new")).unwrap().mode(), 0o100666);
}

#[test]
fn open_flags_have_their_effect() {
    let served = Served::new();
    let peer = served.client();
    assert_eq!(peer.create("file", WRITE | OpenFlags::EXCLUSIVE, 0o600), Err(Errno::EXIST));
    assert_eq!(peer.open("file", OpenFlags::DIRECTORY), Err(Errno::NOTDIR));
    assert_eq!(peer.open("", WRITE), Err(Errno::ISDIR));
    assert_eq!(peer.write(peer.open("file", READ).unwrap(), 0, b"x"), Err(Errno::BADF));
    assert_eq!(peer.read(peer.fid("file"), 0, 1), Err(Errno::BADF));
    let fid = peer.create("file", OpenFlags::WRITE_ONLY | OpenFlags::APPEND, 0o600).unwrap();
    assert_eq!(peer.read(fid, 0, 1), Err(Errno::BADF));
    assert_eq!(peer.ask(Request::Open { fid, flags: READ }), Err(Errno::BADF));
    peer.write(fid, 0, b"!").unwrap();
    assert_eq!(fs::read(served.path("file")).unwrap(), b"contents!");
    peer.open("file", WRITE | OpenFlags::TRUNCATE | OpenFlags::SYNC).unwrap();
    assert_eq!(fs::read(served.path("file")).unwrap(), b"");
}

#[test]
fn names_are_made_moved_and_removed() {
    let served = Served::new();
    let (peer, gid) = (served.client(), NO_ID);
    let made = peer.ask(Request::Mkdir { directory: ROOT, name: b"d", mode: 0o2775, gid });
    let directory = peer.fid("d");
    assert_eq!(made, Ok(Reply::Mkdir { qid: peer.attributes(directory).qid }));
    peer.ask(Request::Symlink { directory, name: b"soft", target: b"../\xff", gid }).unwrap();
    let target = peer.ask(Request::ReadLink { fid: peer.fid("d/soft") });
    assert_eq!(target, Ok(Reply::ReadLink { target: b"../\xff" }));
    peer.ask(Request::Link { directory, fid: peer.fid("file"), name: b"hard" }).unwrap();
    assert_eq!(fs::metadata(served.path("file")).unwrap().nlink(), 2);
    peer.make_node("fifo", 0o10640).unwrap();
    assert!(fs::metadata(served.path("fifo")).unwrap().file_type().is_fifo());

    let unlink = |directory, name, flags| peer.ask(Request::UnlinkAt { directory, name, flags });
    assert_eq!(unlink(ROOT, b"d", UnlinkFlags::empty()), Err(Errno::ISDIR));
    assert_eq!(unlink(ROOT, b"d", UnlinkFlags::DIRECTORY), Err(Errno::NOTEMPTY));
    peer.ask(Request::RenameAt {
        old_directory: directory,
        old_name: b"hard",
        directory: ROOT,
        name: b"fifo",
    })
    .unwrap();
    assert_eq!(fs::read(served.path("fifo")).unwrap(), b"contents");
    unlink(directory, b"soft", UnlinkFlags::empty()).unwrap();
    peer.ask(Request::Remove { fid: directory }).unwrap();
    assert!(!served.path("d").exists());
    assert_eq!(peer.ask(Request::Remove { fid: ROOT }), Err(Errno::BUSY));
    assert_eq!(peer.ask(Request::Clunk { fid: ROOT }), Err(Errno::BADF), "Tremove always clunks");
}

#[test]
fn a_fid_keeps_its_file_across_rename_and_unlink() {
    let served = Served::new();
    let peer = served.client();
    let (fid, opened, doomed) =
        (peer.fid("file"), peer.open("file", WRITE).unwrap(), peer.fid("file"));
    fs::create_dir(served.path("d")).unwrap();
    fs::rename(served.path("file"), served.path("d/moved")).unwrap();
    fs::write(served.path("file"), "another").unwrap();
    peer.ask(Request::Rename { fid, directory: ROOT, name: b"again" }).unwrap();
    assert_eq!(fs::read(served.path("again")).unwrap(), b"contents");
    peer.ask(Request::Remove { fid: doomed }).unwrap();
    assert_eq!(peer.attributes(fid).links, 0);

    let clone = peer.walk(opened, "").unwrap();
    peer.ask(Request::Open { fid: clone, flags: READ }).unwrap();
    peer.write(opened, 0, b"C").unwrap();
    assert_eq!(peer.read(clone, 0, 99).unwrap(), b"Contents");
    // This is the kernel's name for the file now.
    fs::write(served.path("again (deleted)"), "innocent").unwrap();
    assert_eq!(peer.ask(Request::Remove { fid }), Err(Errno::NOENT));
    assert!(served.path("again (deleted)").exists() && served.path("file").exists());
}

#[test]
fn a_walk_makes_its_fid_only_if_it_arrives() {
    let served = Served::new();
    let peer = served.client();
    let walk = |fid, new_fid, names: &[&'static str]| {
        peer.ask(Request::Walk {
            fid,
            new_fid,
            names: names.iter().map(|it| it.as_bytes()).collect(),
        })
    };
    let (file, opened) = (peer.fid("file"), peer.open("", READ).unwrap());
    let qids = vec![peer.attributes(file).qid];
    assert_eq!(walk(ROOT, Fid(99), &["missing"]), Err(Errno::NOENT));
    assert_eq!(walk(file, Fid(99), &[".."]), Err(Errno::NOTDIR));
    assert_eq!(walk(ROOT, Fid(99), &["file", "more"]), Ok(Reply::Walk { qids: qids.clone() }));
    assert_eq!(walk(opened, Fid(99), &["file"]), Ok(Reply::Walk { qids }));
    assert_eq!(walk(ROOT, Fid(99), &[]), Err(Errno::BADF));
    assert_eq!(walk(opened, opened, &["file"]), Err(Errno::BADF));
    walk(ROOT, ROOT, &["file"]).unwrap();
    assert_eq!(peer.attributes(ROOT).size, 8);
}

#[test]
fn a_listing_goes_on_from_any_entry() {
    let served = Served::new();
    let mut expected: BTreeSet<_> =
        (0..700).map(|it| format!("{it:0>0$}", it % 250).into_bytes()).collect();
    expected
        .iter()
        .for_each(|name| fs::write(served.path(str::from_utf8(name).unwrap()), "").unwrap());
    expected.extend([".", "..", "file"].map(Vec::from));
    let peer = served.client();
    let fid = peer.open("", OpenFlags::DIRECTORY).unwrap();
    for count in [300, 4096, u32::MAX] {
        let mut found: Vec<Entry> = Vec::new();
        while let more @ [_, ..] =
            &peer.list(fid, found.last().map_or(0, |it| it.next), count).unwrap()[..]
        {
            found.extend(more);
        }
        found.sort_by_key(|entry| entry.name);
        assert!(found.iter().map(|entry| entry.name).eq(&expected));
        let root = peer.attributes(ROOT).qid.path;
        assert_eq!([found[0].qid.path, found[1].qid.path], [root; 2], ". and .. are the export");
        assert_eq!([found[0].kind, found[2].kind], [nix::libc::DT_DIR, nix::libc::DT_REG]);
    }
    assert_eq!(peer.list(fid, 0, 10), Err(Errno::INVAL));
}

/// ext4 gives a freed inode number to the next file.
#[test]
fn a_new_file_has_no_deleted_files_qid() {
    let served = Served::new();
    let peer = served.client();
    let directory = peer.open("", OpenFlags::DIRECTORY).unwrap();
    let mut paths = BTreeSet::new();
    for _ in 0..50 {
        fs::write(served.path("new"), "").unwrap();
        let fid = peer.fid("new");
        let path = peer.attributes(fid).qid.path;
        assert!(paths.insert(path), "the qid's path is {path:#x} again");
        let listing = peer.list(directory, 0, 4096).unwrap();
        assert_eq!(listing.iter().find(|it| it.name == b"new").unwrap().qid.path, path);
        peer.ask(Request::Remove { fid }).unwrap();
    }
}

#[test]
fn attributes_are_reported_and_changed() {
    let served = Served::new();
    let peer = served.client();
    let fid = peer.fid("file");
    let time = |seconds| Time { seconds, nanoseconds: 123 };
    let changes = Changes {
        mode: 0o100640,
        size: 3,
        accessed: time(-5),
        modified: time(7),
        ..Changes::default()
    };
    let before = peer.attributes(fid).qid;
    peer.change(fid, ChangeMask::all() - ChangeMask::UID - ChangeMask::GID, changes).unwrap();
    let (local, told) = (fs::metadata(served.path("file")).unwrap(), peer.attributes(fid));
    assert_eq!((local.mode(), local.size(), local.atime(), local.mtime()), (0o100640, 3, -5, 7));
    assert_eq!(
        (told.mode, told.size, told.accessed, told.modified),
        (0o100640, 3, time(-5), time(7))
    );
    assert_eq!((told.uid, told.blocks), (local.uid(), local.blocks()));
    assert_eq!(told.qid.path as u32, local.ino() as u32);
    assert_ne!(told.qid.version, before.version);

    peer.change(fid, ChangeMask::MODIFIED, changes).unwrap();
    assert!(peer.attributes(fid).modified.seconds > 7 && peer.attributes(fid).accessed == time(-5));
    let owner = Changes { uid: NO_ID, gid: local.gid(), ..changes };
    peer.change(fid, ChangeMask::UID | ChangeMask::GID, owner).unwrap();
    assert_eq!(peer.change(ROOT, ChangeMask::SIZE, changes), Err(Errno::ISDIR));

    let Ok(Reply::StatFs { file_system }) = peer.ask(Request::StatFs { fid }) else { panic!() };
    let local = rustix::fs::statvfs(served.path("")).unwrap();
    assert_eq!(
        (file_system.blocks, file_system.block_size.into()),
        (local.f_blocks, local.f_frsize)
    );
}

#[test]
fn extended_attributes_are_set_listed_and_removed() {
    let served = Served::new();
    let peer = served.client();
    let set = |value: &[u8], flags| peer.set_attribute("file", "user.a", value, flags);
    assert_eq!(set(b"value", XattrFlags::REPLACE), Err(Errno::NODATA));
    set(b"value", XattrFlags::CREATE).unwrap();
    assert_eq!(set(b"other", XattrFlags::CREATE), Err(Errno::EXIST));
    let mut local = [0; 5];
    rustix::fs::getxattr(served.path("file"), "user.a", &mut local).unwrap();
    assert_eq!((&local, peer.attribute("file", "user.a").unwrap()), (b"value", &b"value"[..]));
    assert!(peer.attribute("file", "").unwrap().split(|&it| it == 0).any(|it| it == b"user.a"));

    let (fid, flags) = (peer.fid("file"), XattrFlags::empty());
    peer.ask(Request::XattrCreate { fid, name: b"user.a", size: 4, flags }).unwrap();
    assert_eq!(peer.write(fid, 0, b"too long"), Err(Errno::NOSPC));
    assert_eq!(peer.write(fid, u64::MAX, b"x"), Err(Errno::INVAL));
    peer.write(fid, 0, b"pa").unwrap();
    assert_eq!(peer.ask(Request::Clunk { fid }), Err(Errno::INVAL), "a part is not stored");

    set(b"", flags).unwrap();
    assert_eq!(peer.attribute("file", "user.a"), Ok(&[][..]));
    set(b"", XattrFlags::REPLACE).unwrap();
    assert_eq!(peer.attribute("file", "user.a"), Err(Errno::NODATA));
}

#[test]
fn a_read_only_export_refuses_every_change() {
    let policy = Policy { read_only: true, ..Policy::default() };
    let served = Served::with(Options { policy, ..Options::default() });
    let peer = served.client();
    let (fid, before) = (peer.fid("file"), peer.attributes(ROOT));
    let mut requests = requests_with_name(ROOT, b"file", fid);
    let flags = [WRITE, OpenFlags::WRITE_ONLY, OpenFlags::TRUNCATE];
    requests.extend(flags.map(|flags| Request::Open { fid, flags }));
    requests.extend([
        Request::SetAttr {
            fid,
            changes: Changes { valid: ChangeMask::SIZE, ..Changes::default() },
        },
        Request::XattrCreate { fid, name: b"user.a", size: 0, flags: XattrFlags::empty() },
        Request::Remove { fid },
    ]);
    for request in requests {
        assert_eq!(peer.ask(request.clone()), Err(Errno::ROFS), "{request:?}");
    }
    let fid = peer.open("file", READ).unwrap();
    assert_eq!(peer.write(fid, 0, b"x"), Err(Errno::BADF));
    assert_eq!(peer.lock(fid, LockKind::Read, range(1, 0, 0)), Ok(true));
    assert_eq!(peer.read(fid, 0, 99).unwrap(), b"contents");
    assert_eq!(peer.attributes(ROOT), before);
}
