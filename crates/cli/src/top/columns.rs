//! The two tables' columns, for the screen and for plain text.

use softrdma_device::control::{Connection, CqStatistics, Depth, RegionStatistics, Statistics};
use softrdma_device::wire::Qpn;
use softrdma_device::{Access, DEFAULT_NAME, QpKind};
use unit_prefix::NumberPrefix;

use super::model::{Pair, Process, Status, Subject};
use super::sampler::Identity;

pub struct Column {
    pub title: &'static str,
    pub is_number: bool,
    /// The least that it takes on the screen, which keeps the table still while figures change.
    pub width: usize,
    /// On a narrow screen, the columns with the highest go first.
    pub luxury: u8,
}

const fn words(title: &'static str, width: usize, luxury: u8) -> Column {
    Column { title, is_number: false, width, luxury }
}

const fn number(title: &'static str, width: usize, luxury: u8) -> Column {
    Column { title, is_number: true, width, luxury }
}

pub const PROCESS: &[Column] = &[
    number("PID", 5, 0),
    words("NAME", 12, 0),
    words("STATUS", 6, 1),
    number("QPS", 3, 2),
    number("SENT/s", 6, 1),
    number("RECV/s", 6, 1),
    number("RETRY", 5, 3),
    number("NAK", 4, 4),
    number("DROP", 4, 4),
];

pub const PAIR: &[Column] = &[
    words("QP", 8, 0),
    words("TYPE", 4, 3),
    words("STATE", 5, 0),
    words("PEER", 9, 1),
    words("PEER QP", 8, 7),
    words("LINK", 5, 2),
    number("SQ", 5, 3),
    number("RQ", 5, 3),
    number("SENT/s", 6, 1),
    number("RECV/s", 6, 1),
    number("RETRY", 5, 4),
    number("NAK", 4, 5),
    number("DROP", 4, 6),
];

const REGION: &[Column] =
    &[words("KEY", 10, 0), words("ADDRESS", 14, 0), number("LENGTH", 6, 0), words("ACCESS", 6, 0)];
const COMPLETION_QUEUE: &[Column] = &[number("CQ", 4, 0), number("ENTRIES", 9, 0)];

/// A table that has no counters.
pub struct Listing {
    pub title: &'static str,
    pub columns: &'static [Column],
    pub rows: Vec<Vec<String>>,
    /// With those that are not listed.
    pub count: usize,
}

pub fn listings(Statistics { regions, completion_queues, .. }: &Statistics) -> [Listing; 2] {
    let region = |it: &RegionStatistics| {
        vec![
            format!("{:#010x}", it.key),
            format!("{:#x}", it.address),
            bytes(it.length),
            access(it).join(" "),
        ]
    };
    let queue = |it: &CqStatistics| vec![it.number.to_string(), depth(it.entries)];
    [
        Listing {
            title: "Regions",
            columns: REGION,
            rows: regions.first.iter().map(region).collect(),
            count: regions.count,
        },
        Listing {
            title: "Completion queues",
            columns: COMPLETION_QUEUE,
            rows: completion_queues.first.iter().map(queue).collect(),
            count: completion_queues.count,
        },
    ]
}

pub fn access(region: &RegionStatistics) -> Vec<String> {
    Access::from_bits_truncate(region.access)
        .iter_names()
        .map(|(name, _)| name.to_lowercase())
        .collect()
}

fn depth(Depth { posted, capacity }: Depth) -> String {
    format!("{posted}/{capacity}")
}

/// With its host and its device, where there is a choice.
pub fn name(identity: &Identity, process: &Process) -> String {
    let device = process
        .statistics
        .as_ref()
        .map(|it| &it.device)
        .filter(|name| *name != DEFAULT_NAME && !name.is_empty());
    let places = identity
        .host
        .map(|host| host.to_string())
        .into_iter()
        .chain(device.map(|it| it.escape_debug().to_string()));
    [known(process.name.as_ref())].into_iter().chain(places).collect::<Vec<_>>().join(" ")
}

const NOTHING: &str = "-";

pub fn process_cells(identity: &Identity, process: &Process) -> Vec<String> {
    let status = match (process.status, &process.statistics) {
        (Status::Silent, _) => "no answer",
        (Status::OtherVersion, _) => "other version",
        (_, None) => "asking",
        (_, Some(statistics)) if statistics.is_port_down => "port down",
        (_, Some(statistics)) if statistics.has_packet_faults => "faults",
        _ => "ok",
    };
    let pairs = process.statistics.as_ref().map(|_| process.pairs.len());
    let own = [known(identity.pid), name(identity, process), status.into(), known(pairs)];
    own.into_iter().chain(figures(process)).collect()
}

pub fn pair_cells(pair: &Pair) -> Vec<String> {
    let (it, connection) = (&pair.statistics, pair.statistics.connection);
    let own = [
        Qpn::new(it.number).to_string(),
        kind(it.kind).into(),
        it.state.name().into(),
        known(connection.map(|peer| peer.address)),
        known(connection.map(|peer| Qpn::new(peer.number))),
        known(connection.as_ref().map(link)),
        depth(it.sends),
        depth(it.receives) + if it.shares_receives { "*" } else { "" },
    ];
    own.into_iter().chain(figures(pair)).collect()
}

fn figures(subject: &impl Subject) -> [String; 5] {
    let rate = subject.history().latest();
    [
        bytes(rate.sent_bytes),
        bytes(rate.received_bytes),
        short(subject.retries()),
        short(subject.naks()),
        short(subject.dropped()),
    ]
    .map(|figure| known(subject.counters().map(|_| figure)))
}

pub fn kind(kind: QpKind) -> &'static str {
    match kind {
        QpKind::Rc => "RC",
        QpKind::Uc => "UC",
        QpKind::Ud => "UD",
        QpKind::XrcSend => "XRC_SEND",
        QpKind::XrcReceive => "XRC_RECV",
    }
}

pub fn link(connection: &Connection) -> &'static str {
    if connection.is_local { "local" } else { "udp" }
}

pub fn known(value: Option<impl ToString>) -> String {
    value.map_or(NOTHING.into(), |value| value.to_string())
}

/// At most four characters, in powers of 1,000.
pub fn short(count: u64) -> String {
    match NumberPrefix::decimal(count as f64) {
        NumberPrefix::Standalone(_) => count.to_string(),
        NumberPrefix::Prefixed(prefix, value) if value < 9.95 => format!("{value:.1}{prefix}"),
        NumberPrefix::Prefixed(prefix, value) => format!("{:.0}{prefix}", value.min(999.0)),
    }
}

pub fn bytes(count: u64) -> String {
    short(count) + "B"
}

/// Each column's width, for these rows. No cell is cut.
pub fn widths(columns: &[Column], rows: &[Vec<String>]) -> Vec<usize> {
    let widest = |index: usize| {
        rows.iter().map(|row| ratatui::text::Span::raw(&row[index]).width()).max().unwrap_or(0)
    };
    columns.iter().enumerate().map(|(index, column)| column.width.max(widest(index))).collect()
}
