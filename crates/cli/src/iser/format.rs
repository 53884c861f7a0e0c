//! The option `--format`, which `serve` and `copy` share.

use softrdma_scsi::Format;

#[derive(clap::Args)]
pub struct FormatChoice {
    /// Take a file's bytes as they are, even if it begins like a qcow2, VMDK, VHDX, VDI or
    /// compressed file
    #[arg(long, ignore_case = true)]
    format: Option<Stated>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Stated {
    Raw,
}

impl FormatChoice {
    pub fn get(&self) -> Format {
        self.format.map_or(Format::Probe, |Stated::Raw| Format::Raw)
    }
}
