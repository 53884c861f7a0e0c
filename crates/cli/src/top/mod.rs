//! `softrdma top`: this user's processes and queue pairs, live or once.

mod columns;
mod json;
mod model;
mod sampler;
mod screen;
mod terminal;
mod text;

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;
use std::{env, thread};

use anyhow::Result;

use self::model::Model;
use self::sampler::Sampler;
use crate::output;

const LIVE_INTERVAL: Duration = Duration::from_secs(1);
const ONCE_INTERVAL: Duration = Duration::from_millis(250);

/// Watch this user's processes and their queues, on this host or in the whole cluster
#[derive(clap::Args)]
#[command(after_help = "Keys:
  Up, Down, PgUp, PgDn, Home, End    choose a row
  Tab                                go between processes and queue pairs
  s                                  sort by number, by rate or by trouble
  v                                  view queue pairs, regions or completion queues
  q                                  quit

Example:
  softrdma top
  softrdma top --once --json")]
pub struct Top {
    /// Print one report and end, as happens anyway without a terminal
    #[arg(long)]
    once: bool,
    /// Print that report as JSON
    #[arg(long)]
    json: bool,
    /// The time over which rates are measured [default: 1s, or 250ms for one report]
    #[arg(long, value_name = "TIME", value_parser = interval)]
    interval: Option<Duration>,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    crate::quantities::time(text)
        .filter(|time| (Duration::from_millis(50)..=Duration::from_secs(3600)).contains(time))
        .ok_or("expected a time from 50ms to 1h")
}

impl Top {
    pub fn execute(self) -> Result<ExitCode> {
        // Every process is asked at once, and there may be a thousand.
        softrdma_os::raise_descriptor_limit()?;
        let has_screen = io::stdout().is_terminal() && env::var("TERM").as_deref() != Ok("dumb");
        if has_screen && !self.once && !self.json {
            return terminal::run(self.interval.unwrap_or(LIVE_INTERVAL));
        }
        let (mut sampler, mut model) = (Sampler::default(), Model::default());
        model.update(sampler.sample(sampler::TIMEOUT)?);
        thread::sleep(self.interval.unwrap_or(ONCE_INTERVAL));
        model.update(sampler.sample(sampler::TIMEOUT)?);
        output::print(&model, self.json)
    }
}

#[cfg(test)]
mod tests;
