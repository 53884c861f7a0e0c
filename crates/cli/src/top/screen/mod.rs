//! The live view: processes, the chosen one's queue pairs, and the chosen row in detail.

mod detail;
mod list;

use std::cmp::Reverse;

use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, Paragraph, Wrap};
use softrdma_device::QpState;
use softrdma_device::wire::Qpn;

use self::list::{Entry, List};
use super::columns::{self, Listing, known};
use super::model::{Model, Pair, Process, Status, Subject};
use super::sampler::Identity;
use super::text::NOBODY;

/// A table's title and its columns' titles.
const TABLE_HEAD: u16 = 2;
const PAGE: u16 = 10;
/// A lower screen has no room for the detail.
const MIN_HEIGHT_FOR_DETAIL: u16 = 18;

#[derive(Clone, Copy, Default)]
enum Order {
    #[default]
    Number,
    Rate,
    Trouble,
}

#[derive(Default)]
pub struct Screen {
    processes: List<Identity>,
    pairs: List<u32>,
    is_among_pairs: bool,
    order: Order,
    /// Which of a process's listings stands in place of its queue pairs.
    listing: Option<usize>,
    first_listed: u16,
}

impl Screen {
    pub fn press(&mut self, key: KeyCode, model: &Model) {
        let processes = self.order.processes(model);
        match key {
            KeyCode::Tab | KeyCode::BackTab | KeyCode::Enter => self.is_among_pairs ^= true,
            KeyCode::Left | KeyCode::Right => self.is_among_pairs = key == KeyCode::Right,
            KeyCode::Char('s' | 'S') => {
                self.order = self.order.next();
                self.pairs = List::default();
            }
            KeyCode::Char('v' | 'V') => {
                self.listing = self.listing.map_or(Some(0), |shown| (shown == 0).then_some(1));
                self.first_listed = 0;
            }
            _ if self.is_among_pairs && self.listing.is_some() => {
                self.first_listed = match key {
                    KeyCode::Up | KeyCode::Char('k') => self.first_listed.saturating_sub(1),
                    KeyCode::Down | KeyCode::Char('j') => self.first_listed.saturating_add(1),
                    KeyCode::PageUp => self.first_listed.saturating_sub(PAGE),
                    KeyCode::PageDown => self.first_listed.saturating_add(PAGE),
                    KeyCode::Home => 0,
                    KeyCode::End => u16::MAX,
                    _ => self.first_listed,
                };
            }
            _ if self.is_among_pairs => {
                if let Some((_, process)) = self.processes.chosen(&processes) {
                    self.pairs.press(key, &self.order.pairs(process));
                }
            }
            _ => {
                self.processes.press(key, &processes);
                self.pairs = List::default();
            }
        }
    }

    pub fn draw(&mut self, frame: &mut Frame<'_>, model: &Model) {
        let [top, body, bottom] =
            Layout::vertical([Length(1), Fill(1), Length(1)]).areas(frame.area());
        frame.render_widget(summary(model), top);
        frame.render_widget(self.keys(), bottom);
        let processes = self.order.processes(model);
        let Some((identity, process)) = self.processes.chosen(&processes) else {
            let nobody = Paragraph::new(NOBODY).wrap(Wrap { trim: true });
            return frame.render_widget(nobody.block(rule(String::new())), body);
        };
        let detail = if body.height < MIN_HEIGHT_FOR_DETAIL { 0 } else { detail::height(body) };
        let most_processes = ((body.height - detail) / 2).saturating_sub(TABLE_HEAD).max(1);
        let first = TABLE_HEAD + processes.len().min(most_processes.into()) as u16;
        let [first, second, third] =
            Layout::vertical([Length(first), Fill(1), Length(detail)]).areas(body);

        let table = ("Processes".into(), columns::PROCESS, !self.is_among_pairs);
        self.processes.draw(frame, first, table, &processes, process_entry);
        let owner = format!("{} {}", known(identity.pid), columns::name(&identity, process));
        let listings = || process.statistics.iter().flat_map(columns::listings);
        if let Some(listing) = self.listing.and_then(|shown| listings().nth(shown)) {
            self.draw_listing(frame, second, &owner, listing);
            return detail::draw(frame, third, format!("Process {owner}"), process);
        }
        let pairs = self.order.pairs(process);
        let table = (format!("Queue pairs of {owner}"), columns::PAIR, self.is_among_pairs);
        self.pairs.draw(frame, second, table, &pairs, |_, pair| pair_entry(pair));
        match self.pairs.chosen(&pairs).filter(|_| self.is_among_pairs) {
            Some((_, pair)) => detail::draw(frame, third, pair_title(pair), pair),
            None => detail::draw(frame, third, format!("Process {owner}"), process),
        }
    }

    fn draw_listing(&mut self, frame: &mut Frame<'_>, area: Rect, owner: &str, listing: Listing) {
        let block = rule(format!("{} of {owner}", listing.title));
        let mut lines = listing.lines().into_iter();
        let head = Line::from(lines.next().unwrap_or_default()).bold();
        self.first_listed = self
            .first_listed
            .min((lines.len() as u16).saturating_sub(area.height.saturating_sub(TABLE_HEAD)));
        let rows = lines.skip(self.first_listed.into()).take(area.height.into()).map(Line::from);
        frame.render_widget(
            Paragraph::new([head].into_iter().chain(rows).collect::<Vec<_>>()).block(block),
            area,
        );
    }

    fn keys(&self) -> Line<'static> {
        let other = if self.is_among_pairs { "processes" } else { "queue pairs" };
        let sort = format!("sort (by {})", self.order.name());
        let keys = [("q", "quit"), ("↑↓", "choose"), ("Tab", other), ("s", &sort), ("v", "view")];
        let spans = keys.map(|(key, does)| [key.to_owned().bold(), format!(" {does}   ").into()]);
        Line::from(spans.concat())
    }
}

impl Order {
    fn next(self) -> Self {
        match self {
            Self::Number => Self::Rate,
            Self::Rate => Self::Trouble,
            Self::Trouble => Self::Number,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Number => "number",
            Self::Rate => "rate",
            Self::Trouble => "trouble",
        }
    }

    fn processes(self, model: &Model) -> Vec<(Identity, &Process)> {
        self.sorted(model.processes.iter().map(|(identity, process)| (*identity, process)))
    }

    fn pairs(self, process: &Process) -> Vec<(u32, &Pair)> {
        self.sorted(process.pairs.iter().map(|pair| (pair.statistics.number, pair)))
    }

    fn sorted<'a, K: Copy + Ord, S: Subject>(
        self,
        rows: impl Iterator<Item = (K, &'a S)>,
    ) -> Vec<(K, &'a S)> {
        let weight = |subject: &S| match self {
            Self::Number => 0,
            Self::Rate => subject.history().latest().bytes(),
            Self::Trouble => subject.trouble(),
        };
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by_cached_key(|(key, subject)| (Reverse(weight(subject)), *key));
        rows
    }
}

fn summary(model: &Model) -> Line<'static> {
    let all = || model.processes.values();
    let pairs: usize = all().map(|process| process.pairs.len()).sum();
    let rates = all().map(|process| process.history.latest());
    let (sent, received) = rates.fold((0u64, 0u64), |(sent, received), rate| {
        (sent.saturating_add(rate.sent_bytes), received.saturating_add(rate.received_bytes))
    });
    let (processes, sent, received) = (all().len(), columns::bytes(sent), columns::bytes(received));
    let figures = format!(
        "  processes {processes}  queue pairs {pairs}  sent {sent}/s  received {received}/s"
    );
    Line::from(vec!["softrdma top".bold(), figures.into()])
}

fn process_entry(identity: Identity, process: &Process) -> Entry {
    let is_down = process.statistics.as_ref().is_some_and(|it| it.is_port_down);
    let is_unwell = is_down || process.status != Status::Answering;
    Entry { cells: columns::process_cells(&identity, process), is_unwell }
}

fn pair_entry(pair: &Pair) -> Entry {
    let is_unwell = matches!(pair.statistics.state, QpState::Error | QpState::SendQueueError);
    Entry { cells: columns::pair_cells(pair), is_unwell }
}

fn pair_title(pair: &Pair) -> String {
    let peer = pair.statistics.connection;
    let peer = peer.map(|peer| format!(" to {} at {}", Qpn::new(peer.number), peer.address));
    format!("Queue pair {}{}", Qpn::new(pair.statistics.number), peer.unwrap_or_default())
}

/// A line across the screen, with a title in it.
fn rule(title: String) -> Block<'static> {
    let title = if title.is_empty() { title } else { format!(" {title} ") };
    let title = Line::from(vec!["─".into(), title.bold().fg(Color::Reset)]);
    Block::new().borders(Borders::TOP).border_style(Color::DarkGray).title(title)
}
