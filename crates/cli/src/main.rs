//! The `softrdma` command.

mod bench;
mod cluster;
mod devices;
mod doctor;
#[cfg(test)]
mod examples;
mod fault;
mod ipoib;
mod iser;
mod manuals;
mod metrics;
mod ninep;
mod options;
mod output;
mod places;
mod quantities;
mod run;
mod service;
mod top;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// RDMA for any Linux process, with no adapter, kernel module or root
#[derive(Parser)]
#[command(name = "softrdma", version, after_help = "Example:\n  softrdma run -- ibv_devinfo")]
enum Command {
    Run(run::Run),
    Cluster(cluster::Cluster),
    On(cluster::On),
    Bench(bench::Bench),
    Devices(devices::Devices),
    Doctor(doctor::Doctor),
    Top(top::Top),
    Fault(fault::Fault),
    #[command(subcommand)]
    Iser(iser::Iser),
    Ipoib(ipoib::Ipoib),
    #[command(name = "9p")]
    NineP(ninep::NineP),
    Manuals(manuals::Manuals),
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().collect();
    let is_command = |word: &std::ffi::OsString| Command::command().find_subcommand(word).is_some();
    execute(Command::parse_from(
        ninep::fstab::translate(&arguments, is_command).unwrap_or(arguments),
    ))
    .unwrap_or_else(|error| {
        eprintln!("softrdma: {error:#}");
        ExitCode::FAILURE
    })
}

fn execute(command: Command) -> anyhow::Result<ExitCode> {
    softrdma_device::log::level()?;
    match command {
        Command::Run(run) => run.execute(),
        Command::Cluster(cluster) => cluster.execute(),
        Command::On(on) => on.execute(),
        Command::Bench(bench) => bench.execute(),
        Command::Devices(devices) => devices.execute(),
        Command::Doctor(doctor) => doctor.execute(),
        Command::Top(top) => top.execute(),
        Command::Fault(fault) => fault.execute(),
        Command::Iser(iser) => iser.execute(),
        Command::Ipoib(ipoib) => ipoib.execute(),
        Command::NineP(ninep) => ninep.execute(),
        Command::Manuals(manuals) => manuals.execute(),
    }
}
