//! How to connect.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use crate::session::Settings;
use softrdma_ninep_protocol::MAX_MSIZE;

/// What a [`Client`](crate::Client) asks of its server.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options(pub(crate) Settings);

impl Default for Options {
    fn default() -> Self {
        Self(Settings { msize: MAX_MSIZE, aname: b"/".into(), timeout: Duration::from_secs(30) })
    }
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Which of the server's trees to attach to. The default is `/`. diod wants the exported path.
    pub fn aname(self, aname: impl AsRef<Path>) -> Self {
        Self(Settings { aname: aname.as_ref().as_os_str().as_bytes().into(), ..self.0 })
    }

    /// The longest message, from 4 KiB to the default of 1 MiB. The server may lower it.
    pub fn msize(self, bytes: u32) -> Self {
        Self(Settings { msize: bytes, ..self.0 })
    }

    /// How long the server may give no sign of life, while connecting or while a call waits, before
    /// the connection counts as lost. A call that is merely slow may take longer. The default is 30 s.
    pub fn server_timeout(self, timeout: Duration) -> Self {
        Self(Settings { timeout, ..self.0 })
    }
}
