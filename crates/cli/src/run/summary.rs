//! What a whole run has found and done. The fields' names are those of `--report`, and so must not change.

use std::fmt;

use indexmap::IndexMap;
use serde::Serialize;
use softrdma_check::{
    Count, Entry, Process, Record, Written, escape_controls, note_on_unused_rules,
};
use softrdma_device::Config;

#[derive(Serialize)]
pub struct Summary {
    checked: bool,
    findings: Vec<Distinct>,
    notes: Vec<Distinct>,
    suppressed: usize,
    processes: Vec<Traffic>,
    rules: Vec<Rule>,
    /// The last of the notes is the launcher's own, which no process has printed.
    #[serde(skip)]
    has_own_note: bool,
    #[serde(skip)]
    pub names_hosts: bool,
}

/// One kind of report at one place, as the first process that made it has it.
#[derive(Serialize)]
struct Distinct {
    #[serde(flatten)]
    report: Written,
    #[serde(flatten)]
    process: Process,
    /// How many processes made it.
    count: usize,
}

/// Of one process and one device.
#[derive(Serialize)]
struct Traffic {
    #[serde(flatten)]
    process: Process,
    device: String,
    queue_pairs_created: u64,
    queue_pairs_connected: u64,
    bytes_sent: u64,
    packets_sent: u64,
    bytes_received: u64,
    packets_received: u64,
    #[serde(skip)]
    successes: u64,
}

#[derive(Serialize)]
struct Rule {
    rule: String,
    struck: u64,
}

impl Summary {
    pub fn new(records: Vec<Record>, config: &Config) -> Self {
        let (mut findings, mut notes, mut suppressed) = (IndexMap::new(), IndexMap::new(), 0);
        let mut devices = IndexMap::<_, [u64; 8]>::new();
        let mut rules: IndexMap<_, _> =
            config.rule_texts().into_iter().map(|rule| (rule, 0)).collect();
        let mut bare = IndexMap::new();
        for Record { process, entry, counts } in records {
            match entry {
                Entry::BareFinding(report) => {
                    bare.entry((process, report.kind.clone())).or_insert(Some(report));
                }
                Entry::Finding(report) => {
                    bare.insert((process.clone(), report.kind.clone()), None);
                    count_in(&mut findings, report, process);
                }
                Entry::Note(report) => count_in(&mut notes, report, process),
                Entry::Suppressed => suppressed += 1,
                Entry::Rule(rule) => *rules.entry(rule).or_default() += counts[0],
                Entry::Device(device) => {
                    let sums = devices.entry((process, device)).or_default();
                    sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
                }
            }
        }
        for ((process, _), report) in bare {
            if let Some(report) = report {
                count_in(&mut findings, report, process);
            }
        }
        let unused: Vec<_> = rules
            .iter()
            .filter(|(_, struck)| **struck == 0)
            .map(|(rule, _)| rule.clone())
            .collect();
        let own_note = note_on_unused_rules(&unused, &config.suppressions).filter(|_| config.check);
        let own_note =
            own_note.map(|report| Distinct { report, process: Process::current(), count: 1 });
        Self {
            checked: config.check,
            names_hosts: false,
            has_own_note: own_note.is_some(),
            findings: findings.into_values().collect(),
            notes: notes.into_values().chain(own_note).collect(),
            suppressed,
            processes: devices.into_iter().map(Traffic::new).collect(),
            rules: rules.into_iter().map(|(rule, struck)| Rule { rule, struck }).collect(),
        }
    }

    pub fn has_findings(&self) -> bool {
        !self.findings.is_empty()
    }

    /// How far the run got, if it moved nothing.
    pub fn why_idle(&self) -> Option<&'static str> {
        let any =
            |count: fn(&Traffic) -> u64| self.processes.iter().any(|traffic| count(traffic) > 0);
        Some(match () {
            () if any(|it| it.successes) => return None,
            () if any(|it| it.packets_received) => "packets arrived, but every request was refused",
            () if any(|it| it.packets_sent) => "packets were sent, but none arrived",
            () if any(|it| it.queue_pairs_connected) => {
                "queue pairs were connected, but nothing was sent"
            }
            () if any(|it| it.queue_pairs_created) => {
                "queue pairs were created, but no queue pair connected"
            }
            () if !self.processes.is_empty() => {
                "the device was opened, but no queue pair was created or connected"
            }
            () => "the device was never opened",
        })
    }
}

fn count_in(
    all: &mut IndexMap<(String, Option<String>), Distinct>,
    report: Written,
    process: Process,
) {
    let key = (report.kind.clone(), report.frames.first().map(|frame| frame.place()));
    all.entry(key).or_insert(Distinct { report, process, count: 0 }).count += 1;
}

impl Traffic {
    fn new(((process, device), counts): ((Process, String), [u64; 8])) -> Self {
        let get = |count: Count| counts[count as usize];
        Self {
            process,
            device,
            queue_pairs_created: get(Count::QpsCreated),
            queue_pairs_connected: get(Count::QpsConnected),
            bytes_sent: get(Count::BytesSent),
            packets_sent: get(Count::PacketsSent),
            bytes_received: get(Count::BytesReceived),
            packets_received: get(Count::PacketsReceived),
            successes: get(Count::Successes),
        }
    }
}

/// What ends the run's output: nothing, if there is nothing to say.
impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(Distinct { report, .. }) = self.notes.last().filter(|_| self.has_own_note) {
            f.write_str(&report.render(true, "any process"))?;
        }
        match self.findings.len() {
            0 => {}
            1 => writeln!(f, "softrdma: the run made 1 finding:")?,
            count => writeln!(f, "softrdma: the run made {count} findings:")?,
        }
        for Distinct { report, process, count } in &self.findings {
            let host =
                if self.names_hosts { format!(" on {}", process.host) } else { String::new() };
            let others =
                if *count > 1 { format!(" and {} more", count - 1) } else { String::new() };
            let place =
                report.frames.first().map(|frame| format!(", at {frame}")).unwrap_or_default();
            writeln!(
                f,
                "  {}",
                escape_controls(&format!("[{}] in {process}{host}{others}{place}", report.kind))
            )?;
        }
        Ok(())
    }
}
