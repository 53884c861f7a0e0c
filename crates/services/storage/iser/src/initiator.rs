//! Who the initiator is, and how it finds and opens disks.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::Path;
use std::time::Duration;

use softrdma::Device;
use softrdma_iscsi::Name;
use softrdma_iscsi::secrets::Secrets;
use softrdma_scsi::Lun;

use crate::protocol::Identity;
use crate::session::Session;
use crate::wire::Depths;
use crate::{Disk, DiskInfo, Error, ErrorKind, Result, discovery, probe};

const DEFAULT_NAME: &str = "iqn.2000-01.invalid.softrdma:initiator";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_TIMEOUT: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_DEPTH: usize = 64;
const MAX_DEPTH: usize = 1024;
/// The first byte of an ISID whose others are random (RFC 7143 11.12.5).
const RANDOM_ISID: u8 = 0x80;

/// An initiator's name, secrets and options. Each call that takes a portal makes a session of its own,
/// at the first of the portal's addresses that can be reached.
#[derive(Clone, Debug)]
#[must_use]
pub struct Initiator {
    device: Device,
    name: Name,
    secrets: Option<Secrets>,
    timeout: Duration,
    queue_depth: usize,
}

/// All that it takes to connect and log in.
pub struct Settings {
    pub device: Device,
    pub portal: SocketAddr,
    pub identity: Identity,
    pub depths: Depths,
    pub timeout: Duration,
}

impl Settings {
    pub fn login_timeout(&self) -> Duration {
        self.timeout.min(LOGIN_TIMEOUT)
    }
}

impl Initiator {
    /// With the default options, and no secrets.
    pub fn new(device: &Device) -> Self {
        Self {
            device: device.clone(),
            name: DEFAULT_NAME.parse().expect("it is a valid name"),
            secrets: None,
            timeout: DEFAULT_TIMEOUT,
            queue_depth: DEFAULT_DEPTH,
        }
    }

    /// The iSCSI name that targets see. The default is `iqn.2000-01.invalid.softrdma:initiator`.
    pub fn name(self, name: &str) -> Result<Self> {
        let invalid =
            |error| Error::invalid(format_args!("{name:?} is no initiator name: {error}"));
        Ok(Self { name: name.parse().map_err(invalid)?, ..self })
    }

    /// The secrets for CHAP: a line `initiator USER SECRET`, and for mutual CHAP, in which the target
    /// must prove itself too, a line `target USER SECRET`.
    pub fn secrets(self, lines: &str) -> Result<Self> {
        Ok(Self { secrets: Some(lines.parse().map_err(Error::invalid)?), ..self })
    }

    /// Reads [`Self::secrets`] from a file.
    pub fn secrets_file(self, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let invalid =
            |error| Error::invalid(format_args!("cannot use the secrets in {path:?}: {error}"));
        Ok(Self { secrets: Some(Secrets::load(path).map_err(invalid)?), ..self })
    }

    /// How long a command may take, with its retries and any new logins. Then it fails, and so do all
    /// other unfinished requests. One that has had no answer for half this time is sent again on a new
    /// connection. The default is two minutes.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(MAX_TIMEOUT), ..self }
    }

    /// The most commands in flight, as far as the target's window and the device's queues allow. The
    /// default is 64, and the limit 1024.
    pub fn queue_depth(self, commands: usize) -> Self {
        Self { queue_depth: commands.min(MAX_DEPTH), ..self }
    }

    /// The names of the portal's targets.
    ///
    /// Many targets want no secrets, or other ones, for this. So if ours fail, it tries without.
    pub fn targets(&self, portal: impl ToSocketAddrs) -> Result<Vec<String>> {
        self.connect(portal, None, |mut settings| {
            discovery::targets(&settings).or_else(|error| match settings.identity.secrets.take() {
                Some(_) if error.kind() == ErrorKind::Authentication => {
                    discovery::targets(&settings).map_err(|_| error)
                }
                _ => Err(error),
            })
        })
    }

    /// The target's disks, by LUN. Other kinds of unit are left out.
    pub fn disks(&self, portal: impl ToSocketAddrs, target: &str) -> Result<Vec<DiskInfo>> {
        let mut session = self.connect(portal, Some(target), Session::open)?;
        let disks = probe::all(&mut session);
        let _ = session.log_out();
        disks
    }

    /// Logs in. Unlike later logins, this one is tried only once.
    pub fn open(&self, portal: impl ToSocketAddrs, target: &str, lun: u16) -> Result<Disk> {
        let too_high =
            || Error::invalid(format_args!("LUN {lun} is above the highest, {}", Lun::MAX));
        let address = Lun::new(lun).ok_or_else(too_high)?;
        let mut session = self.connect(portal, Some(target), Session::open)?;
        match probe::disk(&mut session, address) {
            Ok(info) => Disk::new(session, info),
            Err(error) => {
                let _ = session.log_out();
                Err(error)
            }
        }
    }

    fn connect<T>(
        &self,
        portal: impl ToSocketAddrs,
        target: Option<&str>,
        attempt: impl Fn(Settings) -> Result<T>,
    ) -> Result<T> {
        let parse = |name| {
            Name::of_peer(name).map_err(|error| {
                Error::invalid(format_args!("{name:?} is no target name: {error}"))
            })
        };
        let mut isid: [u8; 6] = rand::random();
        isid[0] = RANDOM_ISID;
        let (initiator, secrets) = (self.name.clone(), self.secrets.clone());
        let identity =
            Identity { initiator, target: target.map(parse).transpose()?, secrets, isid };
        let unresolved = |error| Error::invalid(format_args!("cannot resolve the portal: {error}"));
        let mut first_error = None;
        for portal in portal.to_socket_addrs().map_err(unresolved)? {
            let outcome = attempt(Settings {
                device: self.device.clone(),
                portal,
                identity: identity.clone(),
                depths: Depths::new(&self.device, self.queue_depth),
                timeout: self.timeout,
            });
            match outcome.map_err(|error| error.context(format_args!("cannot log in to {portal}")))
            {
                Err(error) if error.kind() == ErrorKind::Connection => {
                    first_error.get_or_insert(error)
                }
                outcome => return outcome,
            };
        }
        Err(first_error.unwrap_or_else(|| Error::invalid("the portal has no address")))
    }
}
