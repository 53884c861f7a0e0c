//! Every call, against our server.

use std::io::{ErrorKind, Read, Seek, SeekFrom, Write};
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};
use std::{fs, thread};

use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};
use softrdma_ninep::{Client, Options};
use softrdma_ninep_server::Server;

use crate::peer::Transport;

fn on_every_transport(test: fn(&Client, &Path)) {
    for transport in Transport::ALL {
        let (export, device) = (tempfile::tempdir().unwrap(), transport.device());
        let mut server = Server::new(export.path(), Default::default()).unwrap();
        let anywhere = SocketAddr::from(([127, 0, 0, 1], 0));
        let address = match &device {
            Some(device) => server.listeners.listen_rdma(device, anywhere).unwrap(),
            None => server.listeners.listen_tcp(anywhere).unwrap(),
        };
        let (stopper, running) = (server.stopper(), thread::spawn(|| server.run()));
        let client = match &device {
            Some(device) => Client::connect(device, address, &Options::new()),
            None => Client::connect_tcp(address, &Options::new()),
        };
        test(&client.unwrap(), export.path());
        stopper.stop();
        running.join().unwrap();
    }
}

#[test]
fn calls_on_paths_do_what_their_names_say() {
    on_every_transport(|client, export| {
        client.create_dir("/d", 0o750).unwrap();
        client.create("d/f", 0o600).unwrap().write_all(b"hello").unwrap();
        assert_eq!(client.create("d/f", 0o600).unwrap_err().kind(), ErrorKind::AlreadyExists);
        client.rename("./d/f", "g").unwrap();
        client.symlink("../g", "d/link").unwrap();
        client.set_permissions("g", 0o640).unwrap();
        client.set_modified("g", UNIX_EPOCH - Duration::from_millis(1500)).unwrap();

        let (ours, theirs) = (client.metadata("g").unwrap(), export.join("g").metadata().unwrap());
        assert_eq!((ours.mode, ours.size, ours.uid), (libc::S_IFREG | 0o640, 5, theirs.uid()));
        assert_eq!((ours.modified, theirs.mtime()), (theirs.modified().unwrap(), -2));
        assert_eq!(fs::read(export.join("d/link")).unwrap(), b"hello");
        assert_eq!(client.read_link("d/link").unwrap(), Path::new("../g"));
        assert!(client.metadata("d/link").unwrap().is_symlink() && client.open("d/link").is_err());
        assert_eq!(client.read_dir("d").unwrap().map(Result::unwrap).collect::<Vec<_>>(), ["link"]);

        assert_eq!(client.remove_dir("d").unwrap_err().kind(), ErrorKind::DirectoryNotEmpty);
        ["g", "d/link"].into_iter().for_each(|path| client.remove_file(path).unwrap());
        client.remove_dir("d").unwrap();
        assert_eq!(export.read_dir().unwrap().count(), 0);
    });
}

#[test]
fn a_long_walk_gives_the_errno_of_the_step_that_failed() {
    on_every_transport(|client, export| {
        let deep = "d/".repeat(40);
        fs::create_dir_all(export.join(&deep)).unwrap();
        fs::write(export.join(&deep).join("f"), "").unwrap();
        let errno = |rest: &str| client.metadata(deep.clone() + rest).err()?.raw_os_error();
        assert_eq!(errno("f"), None);
        assert_eq!(errno("missing"), Some(libc::ENOENT));
        assert_eq!(errno("f/below"), Some(libc::ENOTDIR));
        assert_eq!(errno(&"x".repeat(70_000)), Some(libc::ENAMETOOLONG));
    });
}

#[test]
fn threads_read_and_write_large_files_at_once() {
    fn exercise(client: &Client, export: &Path, seed: u64) {
        let (name, mut contents) = (seed.to_string(), vec![0; (9 << 20) + seed as usize]);
        StdRng::seed_from_u64(seed).fill_bytes(&mut contents);
        let mut file = client.create(&name, 0o600).unwrap();
        file.write_all(&contents).unwrap();
        file.sync_all().unwrap();
        assert!(fs::read(export.join(&name)).unwrap() == contents);

        let (mut file, mut bytes) = (client.open_writable(&name).unwrap(), vec![0; 1 << 20]);
        (0..2).for_each(|_| file.read_exact(&mut bytes).unwrap());
        // This falls in what has been read ahead.
        file.write_at(b"new", 2 << 20).unwrap();
        contents[2 << 20..][..3].copy_from_slice(b"new");
        file.read_to_end(&mut bytes).unwrap();
        assert!(bytes == contents[1 << 20..]);
        file.set_len(10).unwrap();
        assert_eq!(file.seek(SeekFrom::End(-4)).unwrap(), 6);
        assert_eq!(file.read(&mut bytes).unwrap(), 4);
    }
    on_every_transport(|client, export| {
        thread::scope(|scope| {
            (0..3).for_each(|seed| _ = scope.spawn(move || exercise(client, export, seed)));
        });
    });
}
