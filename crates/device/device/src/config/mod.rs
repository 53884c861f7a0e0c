//! The device options: one table that gives each its flag, its variable and its meaning.

mod nic;
mod values;

use std::net::IpAddr;
use std::path::PathBuf;

use softrdma_check::{Suppressions, strikes_of};
use softrdma_host::HelperProgram;
use softrdma_link::{FaultStrikes, Faults};
use softrdma_transport::Strikes;

pub(crate) use self::nic::check_name;
pub use self::nic::{DEFAULT_NAME, MAX_NICS, Nic, Place};
use self::values::{address, buffer, burst, delay, link, parse, rate, switch};
pub use self::values::{duration, size};
use crate::{Profile, Rules};

const PACKET_FAULTS: [&str; 8] =
    ["drop", "burst", "duplicate", "reorder", "corrupt", "delay", "rate", "seed"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LinkChoice {
    /// Shared memory to a process of this host that allows it, else UDP.
    #[default]
    Auto,
    Udp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ByteCount(pub u32);

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub link: LinkChoice,
    /// The only address, instead of all the host's. There is then one device, whatever `nics` say.
    pub address: Option<IpAddr>,
    pub nics: Vec<Nic>,
    /// Which of those this device is.
    pub index: usize,
    pub faults: Faults,
    /// The same, as they were given.
    pub fault_flags: Vec<FaultChange>,
    pub rules: Rules,
    pub capture: Option<PathBuf>,
    pub socket_buffer: Option<ByteCount>,
    /// Neither copy to and from other processes directly, nor let them.
    pub no_single_copy: bool,
    /// Move registered pages onto a file that the other processes of this host can map.
    pub share_pages: bool,
    pub profile: Profile,
    /// Report the program's mistakes.
    pub check: bool,
    pub suppressions: Suppressions,
    pub weak_order: bool,
    pub helper: HelperProgram,
}

pub struct Setting {
    pub flag: &'static str,
    pub variable: &'static str,
    /// `None` for a switch, whose variable takes 1 or 0.
    pub value_name: Option<&'static str>,
    pub help: &'static str,
    apply: fn(&mut Config, &str) -> Result<(), String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("--{flag} ({variable}) cannot be {value:?}: {reason}")]
pub struct ConfigError {
    flag: &'static str,
    variable: &'static str,
    value: String,
    reason: String,
}

pub const SETTINGS: &[Setting] = &[
    Setting {
        flag: "link",
        variable: "SOFTRDMA_LINK",
        value_name: Some("auto|udp"),
        help: "auto uses shared memory on one host; udp always sends RoCEv2 packets",
        apply: |config, text| link(text).map(|link| config.link = link),
    },
    Setting {
        flag: "address",
        variable: "SOFTRDMA_ADDRESS",
        value_name: Some("IP"),
        help: "Give the device only this address of the host",
        apply: |config, text| address(text).map(|ip| config.address = Some(ip)),
    },
    Setting {
        flag: "nic",
        variable: "SOFTRDMA_NIC",
        value_name: Some("NAME=WHERE"),
        help: "Make a device on an interface or an address, such as mlx5_0=eth0, in place of soft0; \
               may be repeated",
        apply: |config, text| nic::parse_list(text).map(|nics| config.nics = nics),
    },
    Setting {
        flag: "drop",
        variable: "SOFTRDMA_DROP",
        value_name: Some("P"),
        help: "Lose this share of the packets sent (0.01 or 1%); any fault implies --link udp",
        apply: |config, text| parse(text).map(|share| config.faults.drop = share),
    },
    Setting {
        flag: "burst",
        variable: "SOFTRDMA_BURST",
        value_name: Some("N"),
        help: "Have --drop lose its share in bursts of this many packets [default: 1]",
        apply: |config, text| burst(text).map(|packets| config.faults.burst = packets),
    },
    Setting {
        flag: "duplicate",
        variable: "SOFTRDMA_DUPLICATE",
        value_name: Some("P"),
        help: "Send this share of the packets twice",
        apply: |config, text| parse(text).map(|share| config.faults.duplicate = share),
    },
    Setting {
        flag: "reorder",
        variable: "SOFTRDMA_REORDER",
        value_name: Some("P"),
        help: "Let later packets overtake this share of the packets sent",
        apply: |config, text| parse(text).map(|share| config.faults.reorder = share),
    },
    Setting {
        flag: "corrupt",
        variable: "SOFTRDMA_CORRUPT",
        value_name: Some("P"),
        help: "Flip one bit in this share of the packets sent",
        apply: |config, text| parse(text).map(|share| config.faults.corrupt = share),
    },
    Setting {
        flag: "delay",
        variable: "SOFTRDMA_DELAY",
        value_name: Some("TIME"),
        help: "Delay every packet sent (500us, 2ms)",
        apply: |config, text| delay(text).map(|delay| config.faults.delay = delay),
    },
    Setting {
        flag: "rate",
        variable: "SOFTRDMA_RATE",
        value_name: Some("RATE"),
        help: "Send no faster than this (100Mbit, 10MB/s)",
        apply: |config, text| rate(text).map(|rate| config.faults.rate = rate),
    },
    Setting {
        flag: "seed",
        variable: "SOFTRDMA_SEED",
        value_name: Some("N"),
        help: "Choose which packets the faults strike, and what --weak-order does [default: 0]",
        apply: |config, text| parse(text).map(|seed| config.faults.seed = seed),
    },
    Setting {
        flag: "fault",
        variable: "SOFTRDMA_FAULT",
        value_name: Some("RULE"),
        help: "Follow a rule, such as 'fail 3rd ibv_reg_mr with ENOMEM'; may be repeated. \
               `softrdma fault --help` lists them",
        apply: |config, text| config.add_rules(text),
    },
    Setting {
        flag: "capture",
        variable: "SOFTRDMA_CAPTURE",
        value_name: Some("FILE"),
        help: "Append the packets sent and received to this pcapng file; implies --link udp",
        apply: |config, text| parse(text).map(|path| config.capture = Some(path)),
    },
    Setting {
        flag: "profile",
        variable: "SOFTRDMA_PROFILE",
        value_name: Some("NAME"),
        help: "Take on another adapter's limits: connectx6, infiniband, ocrdma, connectx2, rxe or minimal",
        apply: |config, text| parse(text).map(|profile| config.profile = profile),
    },
    Setting {
        flag: "check",
        variable: "SOFTRDMA_CHECK",
        value_name: None,
        help: "Report mistakes in the use of verbs, with their call sites, and exit with 66 instead of 0",
        apply: |config, text| switch(text).map(|is_on| config.check = is_on),
    },
    Setting {
        flag: "suppress",
        variable: "SOFTRDMA_SUPPRESS",
        value_name: Some("FILE"),
        help: "Have --check pass over the findings that this file names, one on each line",
        apply: |config, text| {
            Suppressions::read(text.as_ref()).map(|read| config.suppressions = read)
        },
    },
    Setting {
        flag: "weak-order",
        variable: "SOFTRDMA_WEAK_ORDER",
        value_name: None,
        help: "Read and place data as late and as far out of order as verbs allow an adapter to",
        apply: |config, text| switch(text).map(|is_on| config.weak_order = is_on),
    },
    Setting {
        flag: "no-single-copy",
        variable: "SOFTRDMA_NO_SINGLE_COPY",
        value_name: None,
        help: "On one host, pass every read and write through the shared-memory rings",
        apply: |config, text| switch(text).map(|is_on| config.no_single_copy = is_on),
    },
    Setting {
        flag: "share-pages",
        variable: "SOFTRDMA_SHARE_PAGES",
        value_name: None,
        help: "On one host, move registered pages onto shared memory, so that a peer's write is one memcpy",
        apply: |config, text| switch(text).map(|is_on| config.share_pages = is_on),
    },
    Setting {
        flag: "socket-buffer",
        variable: "SOFTRDMA_SOCKET_BUFFER",
        value_name: Some("BYTES"),
        help: "Ask for UDP socket buffers of this size; the kernel may give less [default: 4MiB]",
        apply: |config, text| buffer(text).map(|size| config.socket_buffer = Some(size)),
    },
];

impl Setting {
    /// Whether its value is a list, to which each use of its flag adds.
    pub fn is_list(&self) -> bool {
        matches!(self.value_name, Some("RULE" | "NAME=WHERE"))
    }

    /// Whether its value may name a device and a peer, as a rule does.
    pub fn has_scope(&self) -> bool {
        self.flag == "fault" || PACKET_FAULTS.contains(&self.flag)
    }

    pub fn is_path(&self) -> bool {
        self.value_name == Some("FILE")
    }
}

/// A valid new value for one of the packet faults.
#[derive(Clone, Debug, PartialEq)]
pub struct FaultChange {
    setting: usize,
    value: String,
}

impl FaultChange {
    /// `None` if `flag` is not that of a packet fault.
    pub fn parse(flag: &str, value: &str) -> Option<Result<Self, String>> {
        let setting =
            SETTINGS.iter().position(|it| it.flag == flag && PACKET_FAULTS.contains(&flag))?;
        Some(match (SETTINGS[setting].apply)(&mut Config::default(), value) {
            Ok(()) => Ok(Self { setting, value: value.to_owned() }),
            Err(reason) => Err(format!("{flag} cannot be {value:?}: {reason}")),
        })
    }

    pub fn applied(&self, faults: Faults) -> Faults {
        let mut config = Config { faults, ..Config::default() };
        (SETTINGS[self.setting].apply)(&mut config, &self.value).map_or(faults, |()| config.faults)
    }

    /// Whether it starts a fault, unlike a seed or a share of zero.
    pub fn can_strike(&self) -> bool {
        self.applied(Faults::default()).are_on()
    }

    /// As [`Self::applied`], and the packets that the fault strikes are counted.
    pub fn counted(&self, faults: Faults, strikes: Strikes) -> Faults {
        let mut faults = self.applied(faults);
        let FaultStrikes { drop, duplicate, reorder, corrupt, delay, rate } = &mut faults.strikes;
        let all = [
            ("drop", drop),
            ("duplicate", duplicate),
            ("reorder", reorder),
            ("corrupt", corrupt),
            ("delay", delay),
            ("rate", rate),
        ];
        all.into_iter()
            .filter(|(flag, _)| *flag == SETTINGS[self.setting].flag)
            .for_each(|(_, own)| *own = strikes);
        faults
    }

    fn text(&self) -> String {
        format!("{} {}", SETTINGS[self.setting].flag, self.value)
    }
}

impl Config {
    pub fn from_env() -> Result<Self, ConfigError> {
        Self::from_settings(|setting| {
            std::env::var_os(setting.variable).map(|value| value.to_string_lossy().into_owned())
        })
    }

    /// An empty value is the same as none.
    pub fn from_settings(get: impl Fn(&Setting) -> Option<String>) -> Result<Self, ConfigError> {
        let mut config = Self::default();
        for setting @ &Setting { flag, variable, apply, .. } in SETTINGS {
            if let Some(value) = get(setting).filter(|value| !value.trim().is_empty()) {
                let applied = match PACKET_FAULTS.contains(&flag) && Rules::has_scope(&value) {
                    true => config.add_rules(&format!("{flag} {value}")),
                    false => apply(&mut config, value.trim()),
                };
                let change = FaultChange::parse(flag, value.trim()).and_then(Result::ok);
                config.fault_flags.extend(change.filter(FaultChange::can_strike));
                applied.map_err(|reason| ConfigError { flag, variable, value, reason })?;
            }
        }
        if config.address.is_some() {
            config.nics.clear();
        }
        Ok(config)
    }

    fn add_rules(&mut self, text: &str) -> Result<(), String> {
        let rules = Rules::for_opening(&Rules::resolve_peers(text)?)?;
        self.check_devices(&rules)?;
        self.rules.extend(rules);
        Ok(())
    }

    /// Those of the rules and the packet faults that can strike.
    pub fn rule_texts(&self) -> Vec<String> {
        self.fault_flags.iter().map(FaultChange::text).chain(self.rules.texts()).collect()
    }

    pub(crate) fn counted_faults(&self) -> Faults {
        self.fault_flags
            .iter()
            .fold(self.faults, |faults, flag| flag.counted(faults, strikes_of(&flag.text())))
    }

    /// Fails if a rule names a device that there is not.
    pub fn check_devices(&self, rules: &Rules) -> Result<(), String> {
        let names = self.names();
        match rules.devices().find(|name| !names.contains(name)) {
            Some(name) => Err(format!("there is no device {name:?}, only {}", names.join(", "))),
            None => Ok(()),
        }
    }

    /// Those of all the devices.
    pub fn names(&self) -> Vec<&str> {
        let names = self.nics.iter().map(|nic| nic.name.as_str());
        names.chain(self.nics.is_empty().then_some(DEFAULT_NAME)).collect()
    }

    /// One for each device.
    pub fn devices(&self) -> impl Iterator<Item = Self> {
        (0..self.nics.len().max(1)).map(|index| Self { index, ..self.clone() })
    }

    pub fn name(&self) -> &str {
        self.nics.get(self.index).map_or(DEFAULT_NAME, |nic| &nic.name)
    }

    /// `None` for a device that has all the host's addresses.
    pub(crate) fn place(&self) -> Option<Place> {
        self.address.map(Place::Address).or_else(|| Some(self.nics.get(self.index)?.place.clone()))
    }

    pub fn socket_buffer_bytes(&self) -> usize {
        const USUAL: u32 = 4 << 20;
        self.socket_buffer.map_or(USUAL, |size| size.0) as usize
    }

    /// Valgrind's memcheck would not see a peer's copy, and so take the bytes for undefined.
    pub(crate) fn allows_single_copy(&self) -> bool {
        let preloaded = std::env::var_os("LD_PRELOAD").unwrap_or_default();
        !self.no_single_copy
            && !self.weak_order
            && !preloaded.to_string_lossy().contains("/vgpreload_memcheck-")
    }

    /// Moving pages is pointless where peers may not copy by themselves.
    pub(crate) fn wants_shared_pages(&self) -> bool {
        self.share_pages && self.allows_local_link() && self.allows_single_copy() && !self.check
    }

    /// Faults and captures need packets, which only the UDP link has.
    pub fn allows_local_link(&self) -> bool {
        let has_faults = self.faults.are_on() || self.rules.for_device(self.name()).need_packets();
        self.link == LinkChoice::Auto && !has_faults && self.capture.is_none()
    }
}

#[cfg(test)]
mod tests {
    use softrdma_link::BitsPerSecond;

    use super::*;

    fn with(flag: &str, value: &str) -> Result<Config, ConfigError> {
        Config::from_settings(|setting| (setting.flag == flag).then(|| value.to_owned()))
    }

    #[test]
    fn ordinary_spellings_work() {
        assert_eq!(with("link", "UDP\r\n").unwrap().link, LinkChoice::Udp);
        assert_eq!(with("link", "").unwrap().link, LinkChoice::Auto);
        for (text, ip) in
            [("localhost", "127.0.0.1"), ("[::1]", "::1"), ("::ffff:127.0.0.2", "127.0.0.2")]
        {
            assert_eq!(with("address", text).unwrap().address, ip.parse().ok(), "{text}");
        }
        for (text, micros) in [("2ms", 2000), ("1.5 MS", 1500), ("500us", 500), ("0", 0)] {
            assert_eq!(with("delay", text).unwrap().faults.delay.as_micros(), micros, "{text}");
        }
        for text in
            ["80Mbit", "80 mbit/s", "80Mbps", "80Mb/s", "80M", "0.08Gbit", "10MB/s", "80MBIT/S"]
        {
            let rate = with("rate", text).unwrap().faults.rate;
            assert_eq!(rate, Some(BitsPerSecond(80_000_000)), "{text}");
        }
        for text in ["212992", "208KiB", "208 kib"] {
            assert_eq!(
                with("socket-buffer", text).unwrap().socket_buffer,
                Some(ByteCount(212_992))
            );
        }
    }

    #[test]
    fn a_bad_value_is_refused_by_name_and_stays_text() {
        let cases =
            [("link", "\x1b[2J"), ("drop", "2"), ("delay", "5"), ("delay", "1h"), ("seed", "-1")];
        let more = [("socket-buffer", "1"), ("burst", "0"), ("rate", "100"), ("fault", "\x1b[2J")];
        for (flag, value) in cases.into_iter().chain(more) {
            let message = with(flag, value).unwrap_err().to_string();
            assert!(message.starts_with(&format!("--{flag} ")), "{message}");
            assert!(!message.contains('\x1b'), "{message}");
        }
    }

    #[test]
    fn a_packet_fault_may_name_a_device_and_a_peer() {
        let rules = with("fault", "drop 1% on soft0 to 127.0.0.1").unwrap().rules;
        let config = with("drop", "1% to 127.0.0.1 on soft0").unwrap();
        assert_eq!((config.rules, config.faults), (rules, Faults::default()));
        let error = with("drop", "1% on soft1").unwrap_err().to_string();
        assert!(error.ends_with("there is no device \"soft1\", only soft0"), "{error}");
    }

    #[test]
    fn faults_imply_the_udp_link() {
        assert!(with("seed", "7").unwrap().allows_local_link());
        assert!(!with("drop", "1%").unwrap().allows_local_link());
        assert!(!with("delay", "1ms").unwrap().allows_local_link());
        assert!(!with("rate", "1Gbit").unwrap().allows_local_link());
        assert!(!with("fault", "drop 2nd ack").unwrap().allows_local_link());
        assert!(with("fault", "drop 1% after 1s; fatal").unwrap().allows_local_link());
        assert!(!with("capture", "file").unwrap().allows_local_link());
    }
}
