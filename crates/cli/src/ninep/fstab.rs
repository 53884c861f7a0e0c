//! For the type `fuse.softrdma`, `mount` runs `softrdma SERVER DIRECTORY -o OPTIONS`.

use std::ffi::OsString;

/// These concern `mount` itself, or are what the mount does anyway.
const IGNORED: [&str; 19] = [
    "defaults", "rw", "auto", "noauto", "nofail", "_netdev", "user", "users", "nouser", "owner",
    "dev", "nodev", "suid", "nosuid", "exec", "async", "atime", "noatime", "relatime",
];

/// The arguments of `9p mount`, if these have that form and begin with no command.
pub fn translate(
    arguments: &[OsString],
    is_command: impl Fn(&OsString) -> bool,
) -> Option<Vec<OsString>> {
    let [program, server, directory, flag, options] = arguments else { return None };
    if flag != "-o" || is_command(server) {
        return None;
    }
    let flags = options.to_str()?.split(',').filter_map(|option| match option {
        "ro" => Some("--read-only".into()),
        "noexec" => Some("--no-exec".into()),
        _ if IGNORED.contains(&option) || option.is_empty() || option.starts_with("x-") => None,
        _ => {
            let (name, value) = option.split_at(option.find('=').unwrap_or(option.len()));
            Some(format!("--{}{value}", name.replace('_', "-")).into())
        }
    });
    let start = [program.clone(), "9p".into(), "mount".into(), "--background".into()];
    Some(
        start
            .into_iter()
            .chain(flags)
            .chain(["--".into(), server.clone(), directory.clone()])
            .collect(),
    )
}
