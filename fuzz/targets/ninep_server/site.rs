//! The export, and a file beside it that no client may reach.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use softrdma_ninep_protocol::Qid;
use softrdma_ninep_protocol::transport::Connection;
use softrdma_ninep_server::{Options, Policy, Server};
use tempfile::TempDir;

pub struct Site {
    server: Server,
    top: TempDir,
    /// The inode numbers of the file and of its directory, as far as a qid shows them.
    outside: [u32; 2],
}

impl Site {
    pub fn new(read_only: bool) -> Self {
        let top = tempfile::Builder::new().prefix("softrdma-fuzz").tempdir().unwrap();
        let (export, secret) = (top.path().join("export"), top.path().join("secret"));
        fs::create_dir_all(export.join("directory")).unwrap();
        fs::write(export.join("file"), [1; 300]).unwrap();
        symlink("..", export.join("link")).unwrap();
        fs::write(&secret, "secret").unwrap();
        let outside = [top.path(), &secret].map(|path| path.metadata().unwrap().ino() as u32);
        let policy = Policy { read_only, devices: false, set_id: false, acts_as_client: false };
        let server = Server::new(&export, Options { policy, ..Options::default() }).unwrap();
        Self { server, top, outside }
    }

    pub fn serve(&self, connection: Connection) {
        self.server.admit(String::new(), None, || Ok(connection)).unwrap();
    }

    pub fn is_outside(&self, qid: Qid) -> bool {
        self.outside.contains(&(qid.path as u32))
    }

    pub fn check_and_clear(&self) {
        let secret = self.top.path().join("secret");
        assert_eq!(self.top.path().read_dir().unwrap().count(), 2);
        assert_eq!(
            (secret.metadata().unwrap().nlink(), fs::read(secret).unwrap()),
            (1, b"secret".into())
        );
        open_up(self.top.path());
        fs::remove_dir_all(self.top.path()).unwrap();
    }
}

/// A client may have taken away the rights that removing needs.
fn open_up(directory: &Path) {
    fs::set_permissions(directory, Permissions::from_mode(0o700)).unwrap();
    let entries = directory.read_dir().unwrap().flatten();
    entries
        .filter(|entry| entry.file_type().unwrap().is_dir())
        .for_each(|entry| open_up(&entry.path()));
}
