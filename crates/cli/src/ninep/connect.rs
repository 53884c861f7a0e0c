//! What the client's commands have in common.

use std::ffi::OsStr;
use std::io;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use softrdma::Device;
use softrdma_ninep::session::{Handle, Settings};
use softrdma_ninep::{Client, Options, RDMA_PORT, TCP_PORT};

use crate::places::resolve;
use crate::quantities;
use crate::service::DeviceChoice;

const SCHEME: &[u8] = b"9p://";

#[derive(clap::Args)]
pub struct Connect {
    /// Connect over TCP (port 564 unless given), and open no RDMA device
    #[arg(long, conflicts_with = "prometheus")]
    tcp: bool,
    /// Which of the server's trees to use. diod wants the exported path
    #[arg(long, value_name = "PATH", default_value = "/")]
    aname: PathBuf,
    /// The longest message, from 4096 up. The server may lower it
    #[arg(long, value_name = "SIZE", default_value = "1MiB", value_parser = quantities::size)]
    msize: u32,
    /// Give up on a server that shows no sign of life for this long. A mount's calls wait as long for it to come back
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = quantities::timeout)]
    timeout: Duration,
    #[command(flatten)]
    device: DeviceChoice,
}

impl Connect {
    pub fn to(&self, server: &str) -> Result<Client> {
        let options =
            Options::new().aname(&self.aname).msize(self.msize).server_timeout(self.timeout);
        reach(self.open_device()?.as_ref(), server, |device, addresses| match device {
            Some(device) => Client::connect(device, addresses, &options),
            None => Client::connect_tcp(addresses, &options),
        })
    }

    /// Gives the export's root on a new connection each time. A mount works with fids, not paths.
    pub fn dialer(&self, server: &str) -> Result<impl Fn() -> Result<Handle> + Send + use<>> {
        let aname = self.aname.as_os_str().as_bytes().into();
        let settings = Settings { msize: self.msize, aname, timeout: self.timeout };
        let (device, server) = (self.open_device()?, server.to_owned());
        Ok(move || {
            reach(device.as_ref(), &server, |device, addresses| settings.connect(device, addresses))
        })
    }

    fn open_device(&self) -> Result<Option<Device>> {
        (!self.tcp).then(|| self.device.open()).transpose()
    }
}

/// Without a device, over TCP.
fn reach<T>(
    device: Option<&Device>,
    server: &str,
    connect: impl FnOnce(Option<&Device>, &[SocketAddr]) -> io::Result<T>,
) -> Result<T> {
    let (port, transport) = if device.is_none() { (TCP_PORT, "TCP") } else { (RDMA_PORT, "RDMA") };
    let addresses = resolve(server, port)?;
    let port = addresses[0].port();
    connect(device, &addresses)
        .with_context(|| format!("cannot connect to {server:?} (port {port}, {transport})"))
}

/// A place on a server.
#[derive(Debug, PartialEq)]
pub struct Remote {
    pub server: String,
    pub path: PathBuf,
}

impl Remote {
    pub fn is_url(word: &OsStr) -> bool {
        word.as_bytes().get(..SCHEME.len()).is_some_and(|start| start.eq_ignore_ascii_case(SCHEME))
    }

    /// `[9p://]HOST[:PORT][/PATH]`. The path is bytes as typed, with no percent-decoding.
    pub fn parse(word: &OsStr) -> Result<Self> {
        let rest = &word.as_bytes()[if Self::is_url(word) { SCHEME.len() } else { 0 }..];
        let (server, path) = rest.split_at(rest.iter().take_while(|byte| **byte != b'/').count());
        ensure!(!server.is_empty(), "{word:?} names no server: write 9p://HOST[:PORT]/PATH");
        let has_other_scheme = server.ends_with(b":") && path.starts_with(b"//");
        ensure!(!has_other_scheme, "{word:?} is not a 9p:// address");
        let server = String::from_utf8_lossy(server);
        // As scp has it, HOST:/PATH.
        let server = server.strip_suffix(':').filter(|it| !it.ends_with(':')).unwrap_or(&server);
        Ok(Self { server: server.into(), path: PathBuf::from("/").join(OsStr::from_bytes(path)) })
    }
}

/// A name as it is, or quoted and escaped if it could be mistaken or could steer a terminal.
pub fn printable(name: impl AsRef<OsStr>) -> String {
    let quoted = format!("{:?}", name.as_ref());
    match name.as_ref().to_str() {
        Some(plain) if quoted.replace("\\'", "'").len() == plain.len() + 2 => plain.into(),
        _ => quoted,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remote_place_has_several_spellings() {
        for (word, server, path) in [
            ("9p://host", "host", "/"),
            ("9P://host:7/a b/%20", "host:7", "/a b/%20"),
            ("9p://[::1]:7/a", "[::1]:7", "/a"),
            ("host/a", "host", "/a"),
            ("host:/a", "host", "/a"),
            ("fd00::/a", "fd00::", "/a"),
        ] {
            let expected = Remote { server: server.into(), path: path.into() };
            assert_eq!(Remote::parse(word.as_ref()).unwrap(), expected);
        }
        for word in ["", "9p://", "9p:///a", "/a", "nfs://host/a"] {
            assert!(Remote::parse(word.as_ref()).is_err(), "{word}");
        }
    }

    #[test]
    fn only_harmless_names_are_printed_as_they_are() {
        assert_eq!(printable("Zoë's file"), "Zoë's file");
        assert_eq!(printable("\x1b[2J\n"), r#""\u{1b}[2J\n""#);
        assert_eq!(printable(OsStr::from_bytes(b"caf\xe9")), r#""caf\xE9""#);
    }
}
