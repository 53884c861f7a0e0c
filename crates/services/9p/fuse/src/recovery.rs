//! Connecting again, and what calls and open files do across the gap.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use rustix::io::Errno;
use softrdma_ninep::session::{Handle, is, is_in_doubt, is_lost};
use softrdma_ninep_protocol::{AttributeMask, QidKind, is_same_file};
use softrdma_os::lock;

use crate::export::Export;
use crate::files::{ONLY_AT_FIRST, OpenFile};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_millis(500);

impl Export {
    /// Makes a call's attempts, each on one connection, until one is not cut short by a loss. It
    /// waits for a new connection until the timeout. No attempt may call this again.
    pub async fn persist<T, F>(&self, attempt: impl Fn() -> F) -> io::Result<T>
    where
        F: Future<Output = io::Result<T>>,
    {
        let start = Instant::now();
        loop {
            let (guard, session) = (self.attempts.try_read(), self.tasks.session());
            let mut state = session.check();
            if guard.is_some() && state.is_ok() {
                match attempt().await {
                    Err(error) if is_in_doubt(&error) => {
                        tracing::warn!(
                            "a change may or may not have been made, and gives EIO: {error}"
                        );
                        return Err(error);
                    }
                    // An open file that could not be asked looks like one that is gone.
                    Err(error)
                        if is_lost(&error)
                            || is(&error, Errno::STALE) && session.check().is_err() =>
                    {
                        state = Err(error);
                    }
                    outcome => return outcome,
                }
            }
            drop(guard);
            if start.elapsed() >= session.timeout() {
                return Err(state.err().filter(is_lost).unwrap_or(Errno::IO.into()));
            }
            self.tasks.next_tick().await;
        }
    }

    /// Takes a new connection over. Nothing else takes its turns meanwhile.
    fn adopt(&self, root: Handle) -> io::Result<()> {
        let session = Arc::clone(root.session());
        session.wait(root.introduce(&self.secret_name), None)?;
        if !is_same_file(root.qid(), self.root().qid()) {
            return Err(io::Error::other("the server now exports another directory"));
        }
        let _no_attempts = self.attempts.write_blocking();
        let earlier = mem::replace(&mut *lock(&self.root), root);
        let boots = [earlier.session(), &session].map(|it| it.server().map(|it| &it.boot));
        let has_host_restarted = !matches!(boots, [Some(earlier), Some(now)] if earlier == now);
        self.map_ids();
        lock(&self.pinned).clear();
        let (files, unlocked) = (lock(&self.files).all(), self.owners.lose_all());
        for file in &files {
            if has_host_restarted && lock(&self.unsynced).has(file.when_opened.qid) {
                file.owes_sync_error.store(true, Ordering::Relaxed);
                file.owes_close_error.store(file.is_writable(), Ordering::Relaxed);
            }
            if unlocked.contains(&file.inode) {
                tracing::warn!("an open file has lost its lock, and gives EIO from now on");
                file.replace_handle(Err(Errno::IO));
            }
        }
        if has_host_restarted {
            lock(&self.unsynced).note_restart();
        }
        for file in files {
            if file.handle().is_ok() {
                match session.wait(self.reopen(&file), None) {
                    Ok(handle) => file.replace_handle(Ok(handle)),
                    Err(_) => session.check().map(|()| self.abandon(&file))?,
                }
            }
            self.caches.drop_contents(file.inode, None);
        }
        self.tasks.use_session(session);
        Ok(())
    }

    async fn reopen(&self, file: &OpenFile) -> io::Result<Handle> {
        let handle = self.locate_anew(file.inode).await?.open(file.flags - ONLY_AT_FIRST).await?;
        let (then, now) = (&file.when_opened, handle.attributes().await?);
        let both_have = |field| then.valid.contains(field) && now.valid.contains(field);
        // An inode number may have been used again, but not with the same one of these.
        let is_proven = match () {
            () if both_have(AttributeMask::GENERATION) => then.generation == now.generation,
            () if both_have(AttributeMask::BORN) => then.born == now.born,
            () => both_have(AttributeMask::CHANGED) && then.changed == now.changed,
        };
        let is_same = is_same_file(then.qid, now.qid) && is_same_file(then.qid, handle.qid());
        if is_same && is_proven { Ok(handle) } else { Err(Errno::STALE.into()) }
    }

    fn abandon(&self, file: &OpenFile) {
        file.replace_handle(Err(Errno::STALE));
        // What has the name now must not share the kernel's pages with it.
        let mut nodes = lock(&self.nodes);
        let is_directory = file.when_opened.qid.kind.contains(QidKind::DIRECTORY);
        if !is_directory && nodes.attributes(file.inode).is_some() {
            nodes.retire(file.inode);
        }
    }
}

/// For a thread of its own, which is unparked when the connection is lost.
pub fn reconnect(export: &Weak<Export>, connect: impl Fn() -> io::Result<Handle>) {
    let (mut pause, mut complaint) = (None, String::new());
    while let Some(export) = export.upgrade() {
        let Err(loss) = export.tasks.session().check() else {
            drop(export);
            thread::park();
            continue;
        };
        let pause_now = *pause.get_or_insert_with(|| {
            tracing::warn!("{loss}; connecting again");
            FIRST_PAUSE
        });
        thread::sleep(pause_now);
        match connect().and_then(|root| export.adopt(root)) {
            Ok(()) => {
                tracing::info!("connected again");
                (pause, complaint) = (None, String::new());
            }
            Err(error) => {
                if mem::replace(&mut complaint, error.to_string()) != complaint {
                    tracing::warn!("{complaint}");
                }
                pause = Some(MAX_PAUSE.min(2 * pause_now));
            }
        }
    }
}
