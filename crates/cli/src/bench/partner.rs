//! The other process. Each holds one end of a socket pair, and sees the other's death there.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, process};

use anyhow::{Context, anyhow, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// How long the other process may do nothing before the run fails.
pub const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Partner {
    stream: UnixStream,
    /// `None` in the child itself.
    child: Option<Child>,
}

impl Partner {
    pub fn spawn<'a>(
        arguments: &[&str],
        variables: impl Iterator<Item = (&'static str, &'a str)>,
    ) -> anyhow::Result<Self> {
        let (stream, theirs) = UnixStream::pair()?;
        let mut command = Command::new(env::current_exe()?);
        command.args(arguments).envs(variables).stdin(OwnedFd::from(theirs)).stdout(Stdio::null());
        let child = command.spawn().context("cannot start the second process")?;
        Ok(Self { stream, child: Some(child) })
    }

    pub fn parent() -> anyhow::Result<Self> {
        Ok(Self { stream: io::stdin().as_fd().try_clone_to_owned()?.into(), child: None })
    }

    /// Swaps a value for the other's, which also makes each wait for the other.
    pub fn exchange<T: Serialize + DeserializeOwned>(&mut self, ours: &T) -> anyhow::Result<T> {
        self.stream.set_nonblocking(false)?;
        self.stream.set_read_timeout(Some(TIMEOUT))?;
        let mut line = serde_json::to_string(ours)?;
        // One byte at a time leaves the next line in the socket.
        let mut reader = BufReader::with_capacity(1, &self.stream);
        let swapped = writeln!(&self.stream, "{line}").and_then(|()| {
            line.clear();
            reader.read_line(&mut line)
        });
        match swapped {
            Ok(1..) => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => bail!(Self::SILENT),
            Ok(0) | Err(_) => return Err(self.ended()),
        }
        self.stream.set_nonblocking(true)?;
        Ok(serde_json::from_str(&line)?)
    }

    pub const SILENT: &str = "the other process has stopped answering";

    /// Fails if the other process has ended.
    pub fn check(&mut self) -> anyhow::Result<()> {
        match io::Read::read(&mut self.stream, &mut [0]) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(()),
            _ => Err(self.ended()),
        }
    }

    fn ended(&mut self) -> anyhow::Error {
        match self.child.as_mut().map(Child::wait) {
            Some(Ok(status)) => anyhow!("the other process ended early, with {status}"),
            Some(Err(error)) => error.into(),
            // The parent was killed, and nobody is left to tell.
            None => process::exit(1),
        }
    }
}

impl Drop for Partner {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            // Both fail only if it has been reaped already.
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
