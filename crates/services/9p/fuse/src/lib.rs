//! Internal to softrdma: a 9P export as a FUSE file system.

#![forbid(unsafe_code)]

mod convert;
mod export;
mod files;
mod ids;
mod kernel;
mod locate;
mod locks;
mod names;
mod nodes;
mod recovery;
mod tasks;
mod unsynced;
mod writing;

use std::os::fd::AsFd;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use fuser::{Config, MountOption, Session, SessionACL};
use softrdma_ninep::session::Handle;
use softrdma_ninep_protocol::AttributeMask;

use export::Export;
use kernel::Requests;
use tasks::Tasks;

/// After an unmount, how long programs that still use the mount are served.
const LAST_ORDERS: Duration = Duration::from_secs(1);

pub struct Options {
    /// What the list of mounts shows.
    pub source: String,
    pub is_read_only: bool,
    pub forbids_programs: bool,
    /// Other users may enter, as far as the modes let them.
    pub allows_others: bool,
    /// Owners are the server's numbers.
    pub has_raw_owners: bool,
}

/// A file system that is mounted. Dropping it unmounts it.
pub struct Mount {
    session: Session<Requests>,
    export: Arc<Export>,
    events: (mpsc::Sender<Event>, mpsc::Receiver<Event>),
}

enum Event {
    Stop,
    Ended(io::Result<()>),
}

impl Mount {
    /// `connect` gives the root again, each time that the connection is lost.
    pub fn new(
        root: Handle,
        connect: impl Fn() -> io::Result<Handle> + Send + 'static,
        place: &Path,
        options: &Options,
    ) -> io::Result<Self> {
        let (connection, secret_name) =
            (root.session().clone(), format!("{:032x}", rand::random::<u128>()));
        connection.wait(root.introduce(&secret_name), None)?;
        let attributes = connection.wait(root.attributes(), None)?;
        if convert::file_type(attributes.mode) != Some(fuser::FileType::Directory) {
            return Err(io::Error::other("the export is not a directory"));
        }
        // Only the kernel can honour a FIFO's mode. It may judge wherever it would judge as the server
        // does, and unless directories must be pinned, which it would then not tell of entering.
        let is_alike = connection.server().is_some_and(|server| server.uid != 0)
            && !options.has_raw_owners
            && !rustix::process::geteuid().is_root()
            && attributes.valid.contains(AttributeMask::GENERATION);
        let mut config = Config::default();
        config.mount_options = vec![
            MountOption::FSName(options.source.clone()),
            MountOption::Subtype("softrdma".into()),
            MountOption::NoDev,
            MountOption::NoSuid,
            if options.is_read_only { MountOption::RO } else { MountOption::RW },
            if options.forbids_programs { MountOption::NoExec } else { MountOption::Exec },
        ];
        config
            .mount_options
            .extend((is_alike || options.allows_others).then_some(MountOption::DefaultPermissions));
        config.acl = if options.allows_others { SessionACL::All } else { SessionACL::Owner };

        let tasks = Tasks::start(connection)?;
        let export = Arc::new(Export::new(
            root,
            attributes,
            Arc::clone(&tasks),
            secret_name,
            !options.has_raw_owners,
        ));
        export.map_ids();
        let session = Session::new(Requests(Arc::clone(&export)), place, &config)?;
        let weak = Arc::downgrade(&export);
        let rescuer = thread::Builder::new()
            .name("9p-reconnect".into())
            .spawn(move || recovery::reconnect(&weak, connect))?;
        tasks.watch(session.as_fd().try_clone_to_owned()?, rescuer.thread().clone());
        export.caches.connect(session.notifier())?;
        Ok(Self { session, export, events: mpsc::channel() })
    }

    /// Makes [`Self::serve`] unmount and return.
    pub fn stopper(&self) -> impl FnOnce() + Send + use<> {
        let events = self.events.0.clone();
        move || drop(events.send(Event::Stop))
    }

    /// Runs until the file system is unmounted. Fails then, if there is no connection.
    pub fn serve(self) -> io::Result<()> {
        let Self { mut session, export, events: (sender, events) } = self;
        let mut unmounter = session.unmount_callable();
        let run = move || drop(sender.send(Event::Ended(session.run())));
        thread::Builder::new().name("9p-mount".into()).spawn(run)?;
        let mut event = events.recv().ok();
        if let Some(Event::Stop) = event {
            unmounter.unmount()?;
            event = events.recv_timeout(LAST_ORDERS).ok();
        }
        let connection = export.tasks.session().check();
        export.tasks.leave();
        if let Some(Event::Ended(outcome)) = event {
            outcome?;
        }
        connection
    }
}
