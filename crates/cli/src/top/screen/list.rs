//! A table that scrolls. Only the rows in sight are formatted.

use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Constraint, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Row, Table};

use super::{TABLE_HEAD, rule};
use crate::top::columns::{self, Column};
use crate::top::model::{History, Subject};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const HISTORY: &str = "HISTORY";

pub struct Entry {
    pub cells: Vec<String>,
    pub is_unwell: bool,
}

pub struct List<K> {
    /// The choice follows its row through sorting. Without one, or once it is gone, `index` holds.
    chosen: Option<K>,
    index: usize,
    first_in_sight: usize,
    page: usize,
}

impl<K> Default for List<K> {
    fn default() -> Self {
        Self { chosen: None, index: 0, first_in_sight: 0, page: 1 }
    }
}

impl<K: Copy + PartialEq> List<K> {
    pub fn chosen<'a, S>(&mut self, rows: &[(K, &'a S)]) -> Option<(K, &'a S)> {
        let place = rows.iter().position(|(key, _)| Some(*key) == self.chosen);
        self.index = place.unwrap_or(self.index.min(rows.len().saturating_sub(1)));
        rows.get(self.index).copied()
    }

    pub fn press<S>(&mut self, key: KeyCode, rows: &[(K, &S)]) {
        self.chosen(rows);
        let index = match key {
            KeyCode::Up | KeyCode::Char('k') => self.index.saturating_sub(1),
            KeyCode::Down | KeyCode::Char('j') => self.index + 1,
            KeyCode::PageUp => self.index.saturating_sub(self.page),
            KeyCode::PageDown => self.index + self.page,
            KeyCode::Home => 0,
            KeyCode::End => rows.len(),
            _ => return,
        };
        self.chosen = rows.get(index).or(rows.last()).map(|(key, _)| *key);
    }

    pub fn draw<S: Subject>(
        &mut self,
        frame: &mut Frame<'_>,
        area: Rect,
        (title, columns, has_focus): (String, &[Column], bool),
        rows: &[(K, &S)],
        entry: impl Fn(K, &S) -> Entry,
    ) {
        self.chosen(rows);
        let in_sight = self.scroll(area, rows);
        let entries = in_sight.iter().map(|(key, subject)| entry(*key, subject));
        let (cells, unwell): (Vec<_>, Vec<_>) = entries.map(|it| (it.cells, it.is_unwell)).unzip();
        let widths = columns::widths(columns, &cells);
        let (shown, spare) = fit(columns, &widths, area.width.into());
        let spare = if spare < HISTORY.len() { 0 } else { spare };

        let line = |cell: &dyn Fn(usize) -> String, last: Line<'static>| {
            let align = |&index: &usize| match columns[index].is_number {
                true => Line::from(cell(index)).right_aligned(),
                false => Line::from(cell(index)),
            };
            Row::new(shown.iter().map(align).chain((spare > 0).then_some(last)))
        };
        let body = in_sight.iter().enumerate().map(|(row, (_, subject))| {
            let is_chosen = self.first_in_sight + row == self.index;
            let style = if unwell[row] { Style::new().red() } else { Style::new() };
            let style = match (is_chosen, has_focus) {
                (true, true) => style.reversed(),
                (true, false) if self.chosen.is_some() => style.bold(),
                _ => style,
            };
            let history = bars(subject.history(), spare).fg(Color::Cyan).not_reversed();
            line(&|index| cells[row][index].clone(), history.into()).style(style)
        });
        let lengths = shown.iter().map(|index| widths[*index]).chain((spare > 0).then_some(spare));
        let title = match in_sight.len() < rows.len() {
            true => format!("{title}, {} of {}", self.index + 1, rows.len()),
            false => title,
        };
        let table = Table::new(body, lengths.map(|length| Constraint::Length(length as u16)))
            .header(line(&|index| columns[index].title.into(), HISTORY.into()).bold())
            .block(rule(title));
        frame.render_widget(table, area);
    }

    fn scroll<'a, R>(&mut self, area: Rect, rows: &'a [R]) -> &'a [R] {
        self.page = area.height.saturating_sub(TABLE_HEAD).max(1).into();
        self.first_in_sight = (self.first_in_sight.min(rows.len().saturating_sub(self.page)))
            .clamp((self.index + 1).saturating_sub(self.page), self.index);
        &rows[self.first_in_sight..rows.len().min(self.first_in_sight + self.page)]
    }
}

/// The columns that fit, and the width that is left for one more.
fn fit(columns: &[Column], widths: &[usize], room: usize) -> (Vec<usize>, usize) {
    let mut shown: Vec<_> = (0..columns.len()).collect();
    let needed = |shown: &[usize]| shown.iter().map(|index| widths[*index] + 1).sum::<usize>();
    while needed(&shown) > room + 1
        && let Some(least) = (1..shown.len()).max_by_key(|place| columns[shown[*place]].luxury)
    {
        shown.remove(least);
    }
    let spare = room.saturating_sub(needed(&shown));
    (shown, spare)
}

/// Both directions together, the newest last, to the scale of the highest.
fn bars(history: &History, width: usize) -> String {
    let rates: Vec<_> = history.0.iter().take(width).map(|rate| rate.bytes()).collect();
    let peak = rates.iter().copied().max().unwrap_or(0);
    let bar = |&rate: &u64| match rate {
        0 => ' ',
        _ => BARS[(rate as f64 / peak as f64 * 7.0).round() as usize],
    };
    format!("{:>width$}", rates.iter().rev().map(bar).collect::<String>())
}
