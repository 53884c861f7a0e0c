//! What the spared processes hold, between one blow and the next.

use std::collections::BTreeMap;
use std::{fmt, fs};

use super::cast::Cast;

struct Resource {
    name: &'static str,
    measure: fn(u32) -> u64,
    /// What an early figure may grow to. Pools keep the most that was ever needed at once.
    bound: fn(u64) -> u64,
}

const RESOURCES: [Resource; 4] = [
    Resource { name: "descriptors", measure: descriptors, bound: |early| early + 8 },
    Resource { name: "threads", measure: |id| status(id, "Threads:"), bound: |early| early + 4 },
    Resource {
        name: "private KiB",
        measure: |id| status(id, "RssAnon:"),
        bound: |early| early + 4096,
    },
    Resource {
        name: "shared KiB",
        measure: |id| status(id, "RssShmem:"),
        bound: |early| 2 * early + 16_384,
    },
];

/// Those of the buffer pool count as shared memory instead.
fn descriptors(id: u32) -> u64 {
    let entries = fs::read_dir(format!("/proc/{id}/fd")).unwrap();
    let targets = entries.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    targets.filter(|target| !target.to_string_lossy().contains("softrdma-buffers")).count() as u64
}

fn status(id: u32, field: &str) -> u64 {
    let text = fs::read_to_string(format!("/proc/{id}/status")).unwrap();
    let value = text.split_whitespace().skip_while(|word| *word != field).nth(1);
    value.expect("a spared process has died").parse().unwrap()
}

/// For each process, a series for each resource.
#[derive(Default)]
pub struct History(BTreeMap<String, [Vec<u64>; RESOURCES.len()]>);

/// The most in the first half, and the least in the last quarter. Connections
/// come and go, so a leak shows as a floor that has risen.
fn early_and_late(series: &[u64]) -> (u64, u64) {
    let early = series[..series.len().div_ceil(2)].iter().max();
    let late = series[series.len() * 3 / 4..].iter().min();
    (*early.unwrap(), *late.unwrap())
}

impl History {
    pub fn record(&mut self, cast: &Cast) {
        for (name, id) in cast.spared() {
            let all = self.0.entry(name.to_owned()).or_default();
            for (series, resource) in all.iter_mut().zip(&RESOURCES) {
                series.push((resource.measure)(id));
            }
        }
    }

    pub fn check_for_growth(&self) {
        for (process, all) in &self.0 {
            for (series, Resource { name, bound, .. }) in all.iter().zip(&RESOURCES) {
                let (early, late) = early_and_late(series);
                assert!(late <= bound(early), "{process}: {name} grew: {series:?}");
            }
        }
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "At the start, most in the first half, least in the last quarter:")?;
        for (process, all) in &self.0 {
            write!(f, "{process:22}")?;
            for (series, Resource { name, .. }) in all.iter().zip(&RESOURCES) {
                let (early, late) = early_and_late(series);
                write!(f, "  {name} {} {early} {late}", series[0])?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
