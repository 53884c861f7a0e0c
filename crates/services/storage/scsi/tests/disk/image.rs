//! Real files.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{Advice, CWD, Mode, fadvise, mkfifoat};
use softrdma_scsi::{
    Capacity, Cdb, Format, Image, Sense, Storage, Target, Transfer, is_write_protected,
};
use tempfile::TempDir;

use crate::reservations::{RESERVE, WRITE_EXCLUSIVE};
use crate::session::{BLOCK, CONFLICT, LUN, Session, TARGET, blocks, cdb, check, done, hex};

fn image_in(place: &str, contents: &[u8]) -> (TempDir, PathBuf) {
    let directory = TempDir::new_in(place).unwrap();
    let path = directory.path().join("disk.img");
    fs::write(&path, contents).unwrap();
    (directory, path)
}

fn image(contents: &[u8]) -> (TempDir, PathBuf) {
    image_in(env!("CARGO_TARGET_TMPDIR"), contents)
}

fn serve(path: &Path, read_only: bool, initiator: &str) -> Session {
    Session::new(
        &Target::new(TARGET, vec![Box::new(Image::open(path, read_only, Format::Probe).unwrap())])
            .unwrap(),
        initiator,
    )
}

#[track_caller]
fn assert_refused(path: &Path, read_only: bool, cause: &str) {
    let error = Image::open(path, read_only, Format::Probe).unwrap_err().to_string();
    assert!(error.starts_with(&format!("cannot serve {path:?}: {cause}")), "{error}");
}

#[test]
fn what_is_no_image_is_refused() {
    let (directory, empty) = image(&[]);
    let fifo = directory.path().join("fifo");
    mkfifoat(CWD, &fifo, Mode::RWXU).unwrap();
    assert_refused(&empty, false, "it is empty");
    assert_refused(&fifo, true, "it is neither");
    assert_refused(directory.path(), true, "it is neither");
    assert_refused(&directory.path().join("missing\x1b"), false, "No such file");
}

#[test]
fn a_writer_has_its_image_alone() {
    let (_directory, path) = image(&[1]);
    let writer = Image::open(&path, false, Format::Probe).unwrap();
    assert_refused(&path, false, "it is being served");
    assert_refused(&path, true, "it is being served");
    drop(writer);
    let _readers = [
        Image::open(&path, true, Format::Probe).unwrap(),
        Image::open(&path, true, Format::Probe).unwrap(),
    ];
    assert_refused(&path, false, "it is being served");
}

#[test]
fn identity_follows_the_file() {
    let (directory, path) = image(&[1]);
    let [link, copy] = ["link", "copy"].map(|name| directory.path().join(name));
    symlink(&path, &link).and(fs::copy(&path, &copy)).unwrap();
    let identity = |path, read_only| {
        Image::open(path, read_only, Format::Probe).unwrap().properties().identity
    };
    let first = identity(&path, false);
    assert_eq!(identity(&link, true), first);
    assert_ne!(identity(&copy, false), first);
}

#[test]
fn an_incomplete_last_block_is_padded() {
    let (_directory, path) = image(&[7; BLOCK + 100]);
    let session = serve(&path, false, "a");
    assert_eq!(Capacity::parse(&session.ask(Cdb::read_capacity()).unwrap()).unwrap().blocks, 2);
    assert_eq!(
        session.ask(Cdb::read(0, 2)),
        Ok([&[7; BLOCK + 100][..], &[0; BLOCK - 100]].concat())
    );
    assert_eq!(fs::metadata(&path).unwrap().len(), 612);
    session.write(1, &[8]).unwrap();
    assert_eq!(fs::read(&path).unwrap(), blocks(&[7, 8]));
}

#[test]
fn blocks_that_were_cut_off_are_errors() {
    let (_directory, path) = image(&blocks(&[1, 2]));
    let session = serve(&path, false, "a");
    File::options().write(true).open(&path).unwrap().set_len(BLOCK as u64).unwrap();
    assert_eq!(session.read(1, 1), check(Sense::READ_ERROR.at(1)));
}

#[test]
fn read_only_refuses_every_change() {
    let (_directory, path) = image(&blocks(&[1]));
    let session = serve(&path, true, "a");
    let (unmap, list) = Cdb::unmap(0, 1);
    for result in [
        session.write(0, &[2]),
        session.compare_and_write(0, 1, 2),
        session.send(Cdb::write_same(0, 1, true), &blocks(&[0])),
        session.send(unmap, &list),
    ] {
        assert_eq!(result, check(Sense::WRITE_PROTECTED));
    }
    assert_eq!(session.register_durably(1), check(Sense::bad_parameter(20)));
    assert_eq!(is_write_protected(&session.ask(Cdb::mode_sense(4)).unwrap()), Some(true));
    assert_eq!(
        (session.send(Cdb::synchronize_cache(), &[]), session.read(0, 1)),
        (Ok(()), Ok(vec![1]))
    );
}

#[test]
fn unmapping_frees_space_and_shows_in_the_status() {
    let (_directory, path) = image(&blocks(&[1; 0x1000]));
    let session = serve(&path, false, "a");
    let (unmap, list) = Cdb::unmap(0x400, 0x401);
    session
        .send(unmap, &list)
        .and(session.send(Cdb::write_same(0xc00, 0x400, true), &blocks(&[0])))
        .unwrap();
    assert!(fs::metadata(&path).unwrap().blocks() < 0x900);
    assert_eq!(
        session.read(0x3ff, 2).into_iter().chain(session.read(0x800, 2)).collect::<Vec<_>>(),
        [[1, 0], [0, 1]]
    );
    let status = "00000044 00000000
        0000000000000001 000003ff 00000000  0000000000000400 00000400 01000000
        0000000000000800 00000400 00000000  0000000000000c00 00000400 01000000";
    assert_eq!(
        session.ask(cdb("9e 12 0000000000000001 00001000")),
        Ok(hex(&status.replace('\n', "")))
    );
}

#[test]
fn reservations_are_kept_in_the_file_itself() {
    let (directory, path) = image(&blocks(&[1]));
    let first = serve(&path, false, "a");
    first.register_durably(1).and(first.reserve_out(RESERVE, WRITE_EXCLUSIVE, 1, 0)).unwrap();
    drop(first);
    assert_eq!(serve(&path, false, "b").write(0, &[2]), CONFLICT);
    assert_eq!(
        (fs::read(&path).unwrap(), fs::read_dir(&directory).unwrap().count()),
        (blocks(&[1]), 1)
    );
    serve(&path, false, "a").register_durably(0).unwrap();
    assert_eq!(serve(&path, false, "b").write(0, &[2]), Ok(()));
}

#[test]
fn a_read_that_is_partly_cached_is_never_taken_for_whole() {
    let (_directory, path) = image(&blocks(&[1; 8192]));
    let session = serve(&path, false, "a");
    let file = File::open(&path).unwrap();
    file.sync_all().unwrap();
    fadvise(&file, 2 << 20, None, Advice::DontNeed).unwrap();
    assert_eq!(session.read(0, 8192), Ok(vec![1; 8192]));
}

#[test]
fn an_image_in_memory_needs_a_thread_only_to_flush() {
    let (_directory, path) = image_in("/dev/shm", &blocks(&[1]));
    let session = serve(&path, false, "a");
    let try_run = |cdb, expected, data_in: &mut [u8]| {
        session.0.begin(LUN, &cdb, expected).unwrap().try_run(&blocks(&[2]), data_in).map(done)
    };
    let mut data = [0; BLOCK];
    assert!(try_run(Cdb::write(0, 1, false), Transfer::Out(BLOCK), &mut []).is_some());
    assert_eq!(try_run(Cdb::read(0, 1), Transfer::In(BLOCK), &mut data).unwrap().data_in, BLOCK);
    assert_eq!(data, [2; BLOCK]);
    assert_eq!(try_run(Cdb::write(0, 1, true), Transfer::Out(BLOCK), &mut []), None);
}
