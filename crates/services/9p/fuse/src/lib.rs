//! Internal to softrdma: a 9P export as a FUSE file system.

#![forbid(unsafe_code)]

mod convert;
mod export;
mod files;
mod kernel;
mod locate;
mod locks;
mod names;
mod nodes;
mod tasks;

use std::os::fd::AsFd;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use fuser::{Config, MountOption, Session};
use softrdma_ninep::session::Handle;

use export::Export;
use kernel::Requests;
use tasks::Tasks;

/// After an unmount, how long programs that still use the mount are served.
const LAST_ORDERS: Duration = Duration::from_secs(1);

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
    /// `source` is what the list of mounts shows.
    pub fn new(root: Handle, source: &str, place: &Path, is_read_only: bool) -> io::Result<Self> {
        let attributes = root.session().wait(root.attributes(), None)?;
        if convert::file_type(attributes.mode) != Some(fuser::FileType::Directory) {
            return Err(io::Error::other("the export is not a directory"));
        }
        let tasks = Tasks::start(Arc::clone(root.session()))?;
        let export = Arc::new(Export::new(root, attributes, Arc::clone(&tasks)));
        let mut config = Config::default();
        config.mount_options = vec![
            MountOption::FSName(source.into()),
            MountOption::Subtype("softrdma".into()),
            MountOption::NoDev,
            MountOption::NoSuid,
            if is_read_only { MountOption::RO } else { MountOption::RW },
        ];
        let session = Session::new(Requests(Arc::clone(&export)), place, &config)?;
        tasks.watch(session.as_fd().try_clone_to_owned()?);
        export.caches.connect(session.notifier())?;
        Ok(Self { session, export, events: mpsc::channel() })
    }

    /// Makes [`Self::serve`] unmount and return.
    pub fn stopper(&self) -> impl FnOnce() + Send + use<> {
        let events = self.events.0.clone();
        move || drop(events.send(Event::Stop))
    }

    /// Runs until the file system is unmounted. Fails then, if the connection was lost.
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
        let connection = export.root.session().check();
        export.tasks.leave();
        if let Some(Event::Ended(outcome)) = event {
            outcome?;
        }
        connection
    }
}
