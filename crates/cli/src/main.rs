//! The `softrdma` command.

mod bench;
mod devices;
mod fault;
mod ipoib;
mod iser;
mod options;
mod output;
mod run;
mod service;

use std::process::ExitCode;

use clap::Parser;

/// RDMA for any Linux process, with no adapter, kernel module or root
#[derive(Parser)]
#[command(name = "softrdma", version, after_help = "Example:\n  softrdma run -- ibv_devinfo")]
enum Command {
    Run(run::Run),
    Bench(bench::Bench),
    Devices(devices::Devices),
    Fault(fault::Fault),
    #[command(subcommand)]
    Iser(iser::Iser),
    Ipoib(ipoib::Ipoib),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Run(run) => run.execute(),
        Command::Bench(bench) => bench.execute(),
        Command::Devices(devices) => devices.execute(),
        Command::Fault(fault) => fault.execute(),
        Command::Iser(iser) => iser.execute(),
        Command::Ipoib(ipoib) => ipoib.execute(),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("softrdma: {error:#}");
        ExitCode::FAILURE
    })
}
