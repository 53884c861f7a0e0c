//! `softrdma cluster` and `softrdma on`: several hosts on this machine, for an ordinary user.
//!
//! The command forks the first process of a new PID namespace. That one builds the hosts, holds their
//! namespaces, and runs the programs. When it ends, the kernel removes all of it.

mod files;
mod hosts;
mod labels;
mod namespaces;
mod network;
mod on;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{ExitCode, Stdio};
use std::{env, fs};

use anyhow::{Result, ensure};
use clap::value_parser;
use rustix::process::{Resource, getrlimit, setrlimit};

pub use self::hosts::Host;
use self::hosts::STATE;
use self::labels::Labels;
use self::network::Shape;
pub use self::on::On;
use crate::options::DeviceOptions;
use crate::run::{self, Gate, GateOptions, Supervisor};

/// Run a command on a private network of hosts, each with its own devices
///
/// The hosts are host1, host2 and so on. They share this machine's files, and reach nothing outside.
#[derive(clap::Args)]
#[command(after_help = "Example:
  softrdma cluster -- sh -c 'ib_write_bw & sleep 1; softrdma on host2 ib_write_bw host1'
  softrdma cluster --hosts 4 --nics 2 --each -- ibv_devices")]
pub struct Cluster {
    /// How many hosts to make, up to 250
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u8).range(1..=250))]
    hosts: u8,
    /// How many separate networks join them, each with a device on every host, up to 16
    #[arg(long, value_name = "M", default_value_t = 1, value_parser = value_parser!(u8).range(1..=16))]
    nics: u8,
    /// The interfaces' MTU; 4200 or more allows a path MTU of 4096
    #[arg(long, value_name = "BYTES", default_value_t = 1500, value_parser = value_parser!(u16).range(576..))]
    mtu: u16,
    /// Run the command on every host, and not only on host1, with its output labelled
    #[arg(long)]
    each: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,

    #[command(flatten)]
    gate: GateOptions,
    #[command(flatten)]
    device: DeviceOptions,
}

impl Cluster {
    pub fn execute(mut self) -> Result<ExitCode> {
        ensure!(
            !self.device.has_flag("address"),
            "a cluster chooses its hosts' addresses; leave --address out"
        );
        self.device.set("address", String::new());
        if !self.device.has_flag("nic") {
            let nics: Vec<_> = (0..self.nics).map(|nic| format!("soft{nic}=eth{nic}")).collect();
            self.device.set("nic", nics.join(","));
        }
        let supervisor = Supervisor::new();
        match namespaces::fork_first_process()? {
            Some(first) => Ok(Supervisor::end_with(supervisor.wait(vec![first])?)),
            None => self.run_inside(&supervisor),
        }
    }

    fn run_inside(mut self, supervisor: &Supervisor) -> Result<ExitCode> {
        let descriptor_limit = getrlimit(Resource::Nofile);
        softrdma_os::raise_descriptor_limit()?;
        let start = hosts::WorkingDirectory::current();
        let shape = Shape { hosts: self.hosts, nics: self.nics, mtu: self.mtu };
        let _namespaces = namespaces::build(shape)?;
        self.device.resolve_peers();
        let mut gate =
            Gate::new(&self.gate, self.device.config()?, &mut self.device, Path::new(STATE))?;
        gate.names_hosts = true;
        let mut variables = launcher_variables();
        variables.extend(self.device.variables().map(|(name, value)| (name.into(), value.into())));
        variables.push((gate.variable().0.into(), gate.variable().1.into()));
        on::save_variables(&variables)?;

        let (mut programs, mut labels) = (Vec::new(), Labels::default());
        for host in shape.hosts().take(if self.each { usize::MAX } else { 1 }) {
            host.enter(&start)?;
            let mut command = run::with_device(&self.command)?;
            command.envs(variables.iter().cloned()).envs([host.variable()]);
            // SAFETY: the closure makes one system call, and neither allocates nor locks.
            unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, descriptor_limit)?)) };
            if self.each {
                labels.attach(host, command.stdin(Stdio::null()))?;
            }
            match supervisor.start(&mut command) {
                Ok(program) => programs.push(program),
                Err(error) => return Ok(run::cannot_run(&self.command[0], &error)),
            }
        }
        let copiers = labels.start()?;
        let status = supervisor.wait(programs)?;
        namespaces::end_other_processes();
        copiers.into_iter().for_each(|copier| _ = copier.join());
        gate.verdict(status)
    }
}

/// What has MPI start its processes with `softrdma on`. The user's own settings stay.
fn launcher_variables() -> Vec<(OsString, OsString)> {
    let shell = format!("{STATE}/{}", files::REMOTE_SHELL);
    let defaults = [
        ("OMPI_MCA_plm_rsh_agent", &*shell),
        ("PRTE_MCA_plm_ssh_agent", &shell),
        ("HYDRA_LAUNCHER", "rsh"),
        ("HYDRA_LAUNCHER_EXEC", &shell),
        // Each host would bind its first process to the same core.
        ("OMPI_MCA_hwloc_base_binding_policy", "none"),
        ("PRTE_MCA_hwloc_default_binding_policy", "none"),
        // In `/tmp`, two clusters would take each other's files, which are named by host and process.
        ("OMPI_MCA_orte_tmpdir_base", "/dev/shm"),
        ("PRTE_MCA_prte_tmpdir_base", "/dev/shm"),
        // A host's name stands for all its addresses.
        ("RESOLV_MULTI", "on"),
    ];
    let mut path = OsString::from(format!("{STATE}/{}:", files::PROGRAMS));
    path.push(env::var_os("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin".into()));
    let chosen =
        |(name, value): (&str, &str)| (name.into(), env::var_os(name).unwrap_or(value.into()));
    defaults.into_iter().map(chosen).chain([("PATH".into(), path)]).collect()
}

fn write(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<()> {
    let path = path.as_ref();
    anyhow::Context::with_context(fs::write(path, contents), || format!("cannot write {path:?}"))
}
