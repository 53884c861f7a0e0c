//! What our mount and our server tell each other beyond 9P2000.L. It travels as an extended
//! attribute, which any other server merely lacks.

use std::fmt;

/// The attribute's value. A server that gives it also knows Tvisit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Introduction {
    /// It changes when the server's host restarts, and so forgets what it had not written out.
    pub boot: String,
    /// Who the server acts as for this client.
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

impl Introduction {
    /// The attribute's name goes on with the mount's own secret name. Before it answers, the server
    /// ends that mount's earlier connections, and waits for their requests.
    pub const ATTRIBUTE: &[u8] = b"softrdma.mount.";

    pub fn parse(value: &[u8]) -> Option<Self> {
        let mut words = str::from_utf8(value).ok()?.split(' ');
        let boot = words.next()?.into();
        let ids: Vec<u32> = words.map(|word| word.parse().ok()).collect::<Option<_>>()?;
        let (&[uid, gid], groups) = ids.split_first_chunk()?;
        Some(Self { boot, uid, gid, groups: groups.into() })
    }
}

impl fmt::Display for Introduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.boot, self.uid, self.gid)?;
        self.groups.iter().try_for_each(|group| write!(f, " {group}"))
    }
}
