//! What the capture writer says when its file takes no more.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::stdio::dup2_stderr;
use softrdma_host::{CaptureWriter, FileFormat, HelperProgram};

use crate::world::*;

fn path_of(file: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

fn new_file() -> File {
    memfd_create("file", MemfdFlags::CLOEXEC).unwrap().into()
}

fn capture_writer_for(file: impl AsFd) -> CaptureWriter {
    let format = FileFormat { magic: [0; 4], ends_whole: |_, _| true };
    CaptureWriter::start(&HelperProgram::CurrentExe, &path_of(file), format).unwrap()
}

fn standard_error_of(work: impl FnOnce()) -> String {
    let (log, original) = (new_file(), io::stderr().as_fd().try_clone_to_owned().unwrap());
    dup2_stderr(&log).unwrap();
    work();
    dup2_stderr(original).unwrap();
    fs::read_to_string(path_of(&log)).unwrap()
}

#[test]
fn the_limit_on_file_size_is_named_and_leaves_whole_pieces() {
    isolated(|| {
        setrlimit(Resource::Fsize, Rlimit { current: Some(3000), maximum: Some(3000) }).unwrap();
        // One piece is cut short by the limit, and one starts at it.
        for (piece, kept) in [(2000, 2000), (3000, 3000)] {
            let file = new_file();
            let said = standard_error_of(|| {
                let mut capture_writer = capture_writer_for(&file);
                (0..2).for_each(|_| capture_writer.append(&vec![0; piece]));
            });
            assert!(said.contains("has stopped: File too large"), "{said}");
            assert_eq!(file.metadata().unwrap().len(), kept);
        }
    });
}

#[test]
fn a_pipe_whose_reader_leaves_within_a_piece_is_named() {
    isolated(|| {
        let (mut reader, writer) = io::pipe().unwrap();
        let said = standard_error_of(|| {
            let mut capture_writer = capture_writer_for(&writer);
            capture_writer.append(&vec![0; CaptureWriter::MAX_PIECE]);
            reader.read_exact(&mut [0]).unwrap();
            drop(reader);
            // A pipe with large pages has taken the first piece whole.
            capture_writer.append(&[0]);
        });
        assert!(said.contains("has stopped: Broken pipe"), "{said}");
    });
}
