//! `softrdma bench`: a checked transfer between two processes, with figures.

mod channel;
mod measure;
mod memory;
mod partner;
mod payload;
mod report;
mod respond;

use std::process::ExitCode;

use anyhow::Context;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use softrdma_device::{Config, LinkChoice};

use self::channel::Channel;
use self::measure::Driver;
use self::partner::Partner;
use self::report::{Link, LinkFigures, Report};
use crate::options::DeviceOptions;
use crate::{output, places};

/// Measure a checked transfer between two processes on this host
///
/// Uses loopback unless --address is given, and both links unless the options rule one out.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  softrdma bench\n  softrdma bench --drop 1% --json")]
pub struct Bench {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Internal: be the second process, on this link
    #[arg(long, hide = true)]
    respond: Option<Link>,
    #[command(flatten)]
    device: DeviceOptions,
}

impl Bench {
    pub fn execute(self) -> anyhow::Result<ExitCode> {
        if let Some(link) = self.respond {
            match respond::serve(Channel::connect(&self.config(link)?, Partner::parent)?)? {}
        }
        output::print(&self.measure()?, self.json)
    }

    fn config(&self, link: Link) -> anyhow::Result<Config> {
        let mut config = self.device.config()?;
        config.address.get_or_insert_with(places::loopback);
        if link == Link::Udp {
            config.link = LinkChoice::Udp;
        }
        Ok(config)
    }

    fn measure(&self) -> anyhow::Result<Report> {
        let links = match self.device.config()?.allows_local_link() {
            true => &[Link::Local, Link::Udp][..],
            false => &[Link::Udp],
        };
        let progress = ProgressBar::new(links.len() as u64 * measure::STEPS)
            .with_style(ProgressStyle::with_template("{prefix:5} {msg:12} {wide_bar} {percent}%")?)
            .with_finish(ProgressFinish::AndClear);
        let figures = links.iter().map(|&link| {
            progress.set_prefix(link.to_string());
            self.measure_link(link, &progress).with_context(|| format!("on the {link} link"))
        });
        Ok(Report { links: figures.collect::<anyhow::Result<_>>()? })
    }

    fn measure_link(&self, link: Link, progress: &ProgressBar) -> anyhow::Result<LinkFigures> {
        let arguments = ["bench", "--respond", &link.to_string()];
        let partner = || Partner::spawn(&arguments, self.device.variables());
        let mut driver = Driver::new(Channel::connect(&self.config(link)?, partner)?, progress);
        Ok(LinkFigures {
            link,
            latency: driver.latency()?,
            bandwidth: driver.stream("bandwidth", payload::LARGE)?,
            message_rate: driver.stream("message rate", payload::SMALL)?,
        })
    }
}
