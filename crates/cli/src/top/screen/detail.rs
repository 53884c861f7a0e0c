//! One process or queue pair: each direction's history, and its trouble by reason.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, RenderDirection, Sparkline, Wrap};

use super::rule;
use crate::top::columns::{bytes, short};
use crate::top::model::{Rate, Subject};
use crate::top::text::reasons;

/// A line for each kind of trouble, and one more for a long list.
const REASONS_HEIGHT: u16 = 5;
/// The rule and the graphs' captions.
const HEAD: u16 = 2;

pub fn height(screen: Rect) -> u16 {
    HEAD + (screen.height / 7).min(8) + REASONS_HEIGHT
}

pub fn draw(frame: &mut Frame<'_>, area: Rect, title: String, subject: &dyn Subject) {
    let block = rule(title);
    let [graphs, trouble] =
        Layout::vertical([Fill(1), Length(REASONS_HEIGHT)]).areas(block.inner(area));
    frame.render_widget(block, area);
    let Some(counters) = subject.counters() else { return };

    let [left, right] = Layout::horizontal([Fill(1); 2]).spacing(2).areas(graphs);
    let history = &subject.history().0;
    let mut graph = |area, name: &'static str, color, total, pick: fn(&Rate) -> (u64, u64)| {
        let [caption, bars] = Layout::vertical([Length(1), Fill(1)]).areas(area);
        let (rate, packets) = pick(&subject.history().latest());
        let figures =
            format!(" {}/s, {} pkt/s, {} total", bytes(rate), short(packets), bytes(total));
        frame.render_widget(Line::from(vec![name.bold(), figures.into()]), caption);
        let rates: Vec<_> = history.iter().take(bars.width.into()).map(|it| pick(it).0).collect();
        let line = Sparkline::default().data(rates).direction(RenderDirection::RightToLeft);
        frame.render_widget(line.style::<Color>(color), bars);
    };
    graph(left, "Sent", Color::Green, counters.sent.bytes, |it| (it.sent_bytes, it.sent_packets));
    graph(right, "Recv", Color::Blue, counters.received.bytes, |it| {
        (it.received_bytes, it.received_packets)
    });

    let lines = reasons(subject).map(|(what, why)| {
        let color = if why.starts_with(char::is_numeric) { Color::Yellow } else { Color::Reset };
        Line::from(vec![format!("{what:<14}").bold(), why.fg(color)])
    });
    frame.render_widget(Paragraph::new(lines.to_vec()).wrap(Wrap { trim: true }), trouble);
}
