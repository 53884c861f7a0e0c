//! What is to be served, from flags or from a file, and the values that both can give.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use softrdma_iscsi::secrets::Secrets;
use softrdma_iscsi::{Name, PORT};
use softrdma_iser_target::{Access, Allowed};
use softrdma_scsi::Format;

use crate::iser::url::without_group;
use crate::{places, quantities};

pub struct Plan {
    pub listen: Vec<SocketAddr>,
    pub targets: Vec<TargetPlan>,
}

pub struct TargetPlan {
    pub name: Name,
    pub access: Access,
    pub disks: Vec<DiskPlan>,
}

#[derive(Clone)]
pub struct DiskPlan {
    /// The file and the line that name it.
    pub origin: Option<String>,
    pub path: PathBuf,
    /// No other disk of the target has the same.
    pub lun: Option<u8>,
    pub format: Format,
    pub read_only: bool,
    pub block_size: Option<u32>,
    pub serial: Option<String>,
}

pub fn portal(text: Option<&str>) -> Result<SocketAddr> {
    places::to_listen_at(text.map(|text| without_group(text.trim())), PORT)
}

pub fn allowed(text: &str) -> Result<Allowed, String> {
    places::network(text).map(Allowed::Network).or_else(|_| {
        let name = text.trim().parse().map(Allowed::Name);
        name.map_err(|error| format!("it is no address or network, and {error}"))
    })
}

/// Linux takes no larger blocks than its pages.
pub fn block_size(text: &str) -> Result<u32, &'static str> {
    let size = quantities::size(text).ok().filter(|size| [512, 1024, 2048, 4096].contains(size));
    size.ok_or("a block size is 512, 1024, 2048 or 4096")
}

pub fn secrets(path: &Path) -> Result<Secrets> {
    Secrets::load(path).with_context(|| format!("cannot use the secrets in {path:?}"))
}
