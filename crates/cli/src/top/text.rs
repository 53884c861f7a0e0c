//! One report as plain text.

use std::fmt;

use softrdma_device::counters::Named;

use super::columns::{self, Column, Listing, known, short};
use super::model::{Model, Subject};

pub const NOBODY: &str = "No process of this user has softrdma's device open on this host.";

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.processes.is_empty() {
            return f.write_str(NOBODY);
        }
        let rows = self.processes.iter().map(|(id, process)| columns::process_cells(id, process));
        let mut lines = table(columns::PROCESS, rows.collect());
        for (identity, process) in self.processes.iter().filter(|(_, it)| it.statistics.is_some()) {
            lines.push(format!("\nProcess {}", known(identity.pid)));
            if !process.pairs.is_empty() {
                let rows = process.pairs.iter().map(columns::pair_cells);
                lines.extend(table(columns::PAIR, rows.collect()));
            }
            for listing in
                process.statistics.iter().flat_map(columns::listings).filter(|it| it.count > 0)
            {
                lines.extend(listing.lines());
            }
            lines.extend(reasons(process).map(|(what, why)| format!("{what}: {why}")));
        }
        f.write_str(&lines.join("\n"))
    }
}

impl Listing {
    pub fn lines(self) -> Vec<String> {
        let unlisted = self.count - self.rows.len();
        let mut lines = table(self.columns, self.rows);
        lines.extend((unlisted > 0).then(|| format!("and {unlisted} more")));
        lines
    }
}

fn table(columns: &[Column], mut rows: Vec<Vec<String>>) -> Vec<String> {
    rows.insert(0, columns.iter().map(|column| column.title.into()).collect());
    let widths = columns::widths(columns, &rows);
    let pad = |(cell, (column, &width)): (&String, (&Column, &usize))| match column.is_number {
        true => format!("{cell:>width$}"),
        false => format!("{cell:<width$}"),
    };
    let line = |row: &Vec<String>| {
        row.iter().zip(columns.iter().zip(&widths)).map(pad).collect::<Vec<_>>().join(" ")
    };
    rows.iter().map(line).collect()
}

/// Each kind of trouble, with the reasons that have occurred, the commonest first.
pub fn reasons(subject: &dyn Subject) -> [(&'static str, String); 4] {
    let counters = subject.counters().copied().unwrap_or_default();
    let list = |mut counts: Named| {
        counts.retain(|(_, count)| *count > 0);
        counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        let each: Vec<_> =
            counts.iter().map(|(why, count)| format!("{} {why}", short(*count))).collect();
        if each.is_empty() { "none".into() } else { each.join(", ") }
    };
    [
        ("Retries", list(counters.retries.named())),
        ("NAKs sent", list(counters.naks_sent.named())),
        ("NAKs received", list(counters.naks_received.named())),
        ("Drops", list(subject.drops())),
    ]
}
