//! The devices as they stand, for the calling process.

use softrdma_device::{Config, Port, Rules};

pub struct Shown {
    pub index: usize,
    pub name: String,
    pub port: Port,
    is_down: bool,
}

impl Shown {
    /// The port's logical and physical states, each with its name.
    pub fn states(&self) -> [(u8, &'static str); 2] {
        if self.is_down { [(1, "DOWN"), (3, "Disabled")] } else { [(4, "ACTIVE"), (5, "LinkUp")] }
    }
}

/// One that the library could not open is not there to see.
pub fn all() -> Vec<Shown> {
    let host_rules = Rules::of_host();
    let show = |config: Config| {
        let port = Port::discover(&config).ok()?;
        let is_down = port.is_link_down
            || is_own_port_down(config.index)
            || host_rules.for_device(config.name()).leave_port_down();
        Some(Shown { index: config.index, name: config.name().into(), port, is_down })
    };
    Config::from_env().iter().flat_map(Config::devices).filter_map(show).collect()
}

/// A fault rule takes down the port of one process, so this asks our own copy of the library.
fn is_own_port_down(index: usize) -> bool {
    // SAFETY: the name is a C string, and `libibverbs.so.1` defines it with this type.
    let ask: Option<extern "C" fn(usize) -> bool> = unsafe {
        std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"softrdma_port_is_down".as_ptr()))
    };
    ask.is_some_and(|ask| ask(index))
}
