//! Which device to open, and how.

use std::collections::BTreeMap;
use std::env;
use std::net::IpAddr;

use softrdma_device::{Config, DEFAULT_NAME, SETTINGS};

use crate::backend::{built_in, system};
use crate::{Device, Error, ErrorKind, Result};

const NAME_VARIABLE: &str = "SOFTRDMA_DEVICE";
pub(crate) const SYSTEM_PREFIX: &str = "system:";

/// Which device to open, and the built-in device's options. Whatever is not set here comes from the
/// `SOFTRDMA_*` variables. A process may open many devices, each with options of its own.
///
/// ```
/// use softrdma::{DeviceOptions, Profile};
///
/// let lossy = DeviceOptions::new()
///     .address([127, 0, 0, 1])
///     .profile(Profile::Minimal)
///     .set("drop", "1%")
///     .open()?;
/// assert_eq!(lossy.limits().read_sges, 1);
/// # Ok::<(), softrdma::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct DeviceOptions {
    name: Option<String>,
    settings: BTreeMap<String, String>,
}

/// How the built-in device reaches other processes of its host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Link {
    /// Shared memory if both ends allow it, else UDP.
    Auto,
    /// Always RoCEv2 packets.
    Udp,
}

/// Another adapter's limits, for the built-in device to advertise and enforce.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Profile {
    /// NVIDIA's RoCE adapter, with its GID table, and with the limit on locked memory.
    ConnectX6,
    /// The same adapter's limits, on an InfiniBand link.
    InfiniBand,
    /// Three SGEs.
    Ocrdma,
    /// 31 SGEs, but only 29 in a read.
    ConnectX2,
    /// Linux's Soft-RoCE.
    Rxe,
    /// Two SGEs, one in a read, shallow queues, and no inline data or memory windows.
    Minimal,
}

impl DeviceOptions {
    /// Sets nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// The built-in device is `soft0`, or else each that [`Self::nic`] has made; the first is the default.
    /// Any other name is looked for in the system's libibverbs, and so is whatever follows `system:`.
    /// The variable is `SOFTRDMA_DEVICE`.
    ///
    /// The other options are the built-in device's. With a system device, setting one here is an
    /// error, and their variables are ignored.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Makes this the device's only address. Any 127.x.y.z will do.
    pub fn address(self, ip: impl Into<IpAddr>) -> Self {
        self.set("address", ip.into())
    }

    /// Makes a built-in device on an interface or an address, in place of `soft0`. [`Self::name`] chooses
    /// among several.
    pub fn nic(mut self, name: &str, place: impl ToString) -> Self {
        self.settings.entry("nic".into()).or_default().extend([
            name,
            "=",
            &place.to_string(),
            "\n",
        ]);
        self
    }

    /// Chooses the link.
    pub fn link(self, link: Link) -> Self {
        self.set("link", if link == Link::Udp { "udp" } else { "auto" })
    }

    /// Takes on another adapter's limits.
    pub fn profile(self, profile: Profile) -> Self {
        let name = match profile {
            Profile::ConnectX6 => "connectx6",
            Profile::InfiniBand => "infiniband",
            Profile::Ocrdma => "ocrdma",
            Profile::ConnectX2 => "connectx2",
            Profile::Rxe => "rxe",
            Profile::Minimal => "minimal",
        };
        self.set("profile", name)
    }

    /// Adds a rule that holds from the opening on, as for [`Device::fault`].
    pub fn fault(mut self, rule: &str) -> Self {
        self.settings.entry("fault".into()).or_default().extend([rule, "\n"]);
        self
    }

    /// Sets any device option of the `softrdma` command, by its flag without the leading dashes:
    /// `set("drop", 0.01)`, `set("delay", "2ms")`. An empty value gives the default, whatever the
    /// variable says.
    pub fn set(mut self, option: &str, value: impl ToString) -> Self {
        self.settings.insert(option.to_owned(), value.to_string());
        self
    }

    /// Opens the device.
    pub fn open(&self) -> Result<Device> {
        let name = self.name.clone().or_else(|| variable(NAME_VARIABLE)).unwrap_or_default();
        let name = name.trim();
        let names = self.built_in_names();
        if name.is_empty() || names.iter().any(|built_in| built_in == name) {
            let config = self.config()?;
            return built_in::open(
                &config.devices().find(|it| it.name() == name).unwrap_or(config.clone()),
            );
        }
        if let Some(option) = self.settings.keys().next() {
            let message =
                format!("the option {option:?} is for {}, not for {name:?}", names.join(", "));
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        system::open(name.strip_prefix(SYSTEM_PREFIX).unwrap_or(name))
    }

    pub(crate) fn built_in_names(&self) -> Vec<String> {
        let names = |config: Config| config.names().into_iter().map(Into::into).collect();
        self.config().map_or_else(|_| vec![DEFAULT_NAME.into()], names)
    }

    fn config(&self) -> Result<Config> {
        let known: Vec<_> = SETTINGS.iter().map(|setting| setting.flag).collect();
        if let Some(option) = self.settings.keys().find(|option| !known.contains(&option.as_str()))
        {
            let message = format!("there is no option {option:?}, only {}", known.join(", "));
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        Config::from_settings(|setting| match self.settings.get(setting.flag) {
            // An address would hide the devices that were asked for.
            None if setting.flag == "address" && self.settings.contains_key("nic") => None,
            given => given.cloned().or_else(|| variable(setting.variable)),
        })
        .map_err(|error| Error::new(ErrorKind::InvalidInput, error))
    }
}

fn variable(name: &str) -> Option<String> {
    env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}
