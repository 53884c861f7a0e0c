//! Walks that check each qid on the way.

use std::io;

use rustix::io::Errno;
use softrdma_ninep_protocol::{
    Attributes, Changes, Introduction, MAX_WALK, Qid, Reply, Request, is_same_file,
};

use crate::session::call::fields;
use crate::session::{Handle, bad_reply, in_doubt, is, is_lost};

pub enum Walked<T> {
    Arrived(T),
    /// After so many steps, the next name was missing or led to another file.
    Strayed(usize),
}

impl Handle {
    /// `mount` is the same for all connections of one mount, and known to nobody else.
    pub async fn introduce(&self, mount: &str) -> io::Result<()> {
        match self.extended_attribute(&[Introduction::ATTRIBUTE, mount.as_bytes()].concat()).await {
            Ok(value) => Introduction::parse(&value)
                .into_iter()
                .for_each(|it| _ = self.session.server.set(it)),
            Err(error) if error.raw_os_error().is_none() || is(&error, Errno::AGAIN) => {
                return Err(error);
            }
            Err(_) => {}
        }
        Ok(())
    }

    /// A new fid. Each name has its qid.
    pub async fn follow(&self, names: &[&[u8]], qids: &[Qid]) -> io::Result<Walked<Self>> {
        let mut found = Vec::new();
        let outcome = self.trace(names, &mut found).await;
        let good = found.iter().zip(qids).take_while(|(a, b)| is_same_file(**a, **b)).count();
        match outcome {
            _ if good < found.len() => Ok(Walked::Strayed(good)),
            Err(error) if is_missing(&error) => Ok(Walked::Strayed(good)),
            outcome => outcome.map(Walked::Arrived),
        }
    }

    /// Makes any changes to what the names lead to, and describes it. The last name may have no qid.
    /// There is no description if the file has lost its name meanwhile, and the server is diod.
    pub async fn visit(
        &self,
        names: &[&[u8]],
        qids: &[Qid],
        changes: Changes,
    ) -> io::Result<Walked<Option<Attributes>>> {
        let request =
            Request::Visit { fid: self.fid, names: names.to_vec(), qids: qids.to_vec(), changes };
        let fits = names.len() <= MAX_WALK && request.size() <= self.session.msize() as usize;
        if self.session.server().is_none() || !fits {
            return self.visit_step_by_step(names, qids, changes).await;
        }
        let (steps, attributes) = fields!(self.call(request).await?, Reply::Visit { steps, attributes } => (steps, attributes));
        match usize::from(steps) {
            steps if steps < names.len() => Ok(Walked::Strayed(steps)),
            steps if steps == names.len() => Ok(Walked::Arrived(Some(attributes))),
            _ => Err(bad_reply("it took more steps than there were names")),
        }
    }

    async fn visit_step_by_step(
        &self,
        names: &[&[u8]],
        qids: &[Qid],
        changes: Changes,
    ) -> io::Result<Walked<Option<Attributes>>> {
        let (known, new) = names.split_at(qids.len());
        let mut handle = self.clone();
        if !known.is_empty() {
            handle = match self.follow(known, qids).await? {
                Walked::Arrived(handle) => handle,
                Walked::Strayed(steps) => return Ok(Walked::Strayed(steps)),
            };
        }
        if !new.is_empty() {
            handle = match handle.walk(new).await {
                Err(error) if is(&error, Errno::NOENT) => return Ok(Walked::Strayed(known.len())),
                walked => walked?,
            };
        }
        let has_changes = !changes.valid.is_empty();
        if has_changes {
            handle.change(changes).await?;
        }
        match handle.attributes().await {
            Err(error) if has_changes && is_lost(&error) => Err(in_doubt(error)),
            Err(error) if has_changes || is_missing(&error) => Ok(Walked::Arrived(None)),
            found => Ok(Walked::Arrived(Some(found?))),
        }
    }
}

pub fn is_missing(error: &io::Error) -> bool {
    is(error, Errno::NOENT) || is(error, Errno::NOTDIR)
}
