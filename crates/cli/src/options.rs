//! The options of every command that opens the device.

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use softrdma_device::{Config, Rules, SETTINGS, Setting};

/// The settings that were given, as flags or as variables.
#[derive(Clone)]
pub struct DeviceOptions {
    given: Vec<Given>,
}

#[derive(Clone)]
struct Given {
    setting: &'static Setting,
    value: String,
    is_flag: bool,
}

impl DeviceOptions {
    /// Fails with the name of a setting whose value is not valid.
    pub fn config(&self) -> anyhow::Result<Config> {
        Ok(Config::from_settings(|setting| {
            let given = self.variables().find(|(name, _)| *name == setting.variable);
            given.map(|(_, value)| value.to_owned())
        })?)
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.given.iter().any(|it| it.is_flag && it.setting.flag == flag)
    }

    /// Gives a setting this value, whatever it had.
    pub fn set(&mut self, flag: &str, value: String) {
        self.given.retain(|it| it.setting.flag != flag);
        let setting = SETTINGS.iter().find(|setting| setting.flag == flag);
        self.given.extend(setting.map(|setting| Given { setting, value, is_flag: false }));
    }

    /// Looks the rules' peers up now, so that the program need not.
    pub fn resolve_peers(&mut self) {
        for Given { value, .. } in self.given.iter_mut().filter(|it| it.setting.has_scope()) {
            // `config` reports a failure.
            if let Ok(resolved) = Rules::resolve_peers(value) {
                *value = resolved;
            }
        }
    }

    /// The flags as the Rust API takes them. It reads the variables itself, and unlike flags they
    /// are no error with a system device.
    pub fn for_api(&self) -> softrdma::DeviceOptions {
        let flags = self.given.iter().filter(|it| it.is_flag);
        flags.fold(Default::default(), |options, it| options.set(it.setting.flag, &it.value))
    }

    /// The settings as a child process takes them.
    pub fn variables(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.given.iter().map(|it| (it.setting.variable, it.value.as_str()))
    }
}

impl Args for DeviceOptions {
    fn augment_args(command: Command) -> Command {
        command.args(SETTINGS.iter().map(|setting| {
            let flag = Arg::new(setting.flag)
                .long(setting.flag)
                .env(setting.variable)
                .hide_env_values(true)
                .help(setting.help)
                .help_heading("Device options");
            match setting.value_name {
                Some(name) if setting.is_list() => flag.value_name(name).action(ArgAction::Append),
                Some(name) => flag.value_name(name).allow_negative_numbers(true),
                None => flag.action(ArgAction::Set).num_args(0).default_missing_value("1"),
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for DeviceOptions {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = SETTINGS.iter().filter_map(|setting| {
            let values: Vec<_> = matches.get_many::<String>(setting.flag)?.cloned().collect();
            let value = values.join("; ");
            // A child may change its directory before it opens the device.
            let whole = setting.is_path().then(|| std::path::absolute(&value).ok()).flatten();
            let whole = whole.and_then(|path| path.into_os_string().into_string().ok());
            let is_flag = matches.value_source(setting.flag) == Some(ValueSource::CommandLine);
            Some(Given { setting, value: whole.unwrap_or(value), is_flag })
        });
        let mut options = Self { given: given.collect() };
        if options.has_flag("nic") {
            if options.has_flag("address") {
                let message = "--address and --nic exclude each other; write --nic NAME=ADDRESS\n";
                return Err(clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, message));
            }
            options.set("address", String::new());
        }
        Ok(options)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|options| *self = options)
    }
}
