use std::time::Duration;

use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::KeyCode;
use softrdma_device::control::{Depth, QpStatistics, Statistics};
use softrdma_device::counters::Counters;
use softrdma_device::{QpKind, QpState, Slot};

use super::columns::short;
use super::model::Model;
use super::sampler::{Answer, Identity, Sample};
use super::screen::Screen;

fn sample(seconds: u64, sent: u64) -> Vec<Sample> {
    let mut counters = Counters::default();
    counters.sent.bytes = sent;
    let pair = |number| QpStatistics {
        number,
        kind: QpKind::Rc,
        state: QpState::Error,
        connection: None,
        sends: Depth::default(),
        receives: Depth::default(),
        shares_receives: false,
        counters,
    };
    let (age, pairs) = (Duration::from_secs(seconds), (0..50).map(pair).collect());
    let answer = Answer::Given(Box::new(Statistics { age, counters, pairs, ..Default::default() }));
    let identity = Identity { host: None, pid: Some(1), slot: Slot::all().next().unwrap() };
    vec![Sample { identity, name: Some("日本語".into()), answer }]
}

#[test]
fn rates_follow_the_devices_clock_and_start_afresh_with_it() {
    let mut model = Model::default();
    for (seconds, sent, rate) in [(5, 9000, 0), (7, 9100, 50), (8, 9100, 0), (1, 20000, 0)] {
        model.update(sample(seconds, sent));
        let process = model.processes.values().next().unwrap();
        assert_eq!(process.history.latest().sent_bytes, rate);
        assert_eq!(process.pairs[0].history.latest().sent_bytes, rate);
    }
}

#[test]
fn figures_keep_to_four_characters() {
    let figures = [0, 999, 1000, 9949, 9950, 999_999, u64::MAX].map(short);
    assert_eq!(figures, ["0", "999", "1.0k", "9.9k", "10k", "999k", "18E"]);
}

#[test]
fn a_screen_of_any_size_can_be_drawn() {
    let (mut model, mut screen) = (Model::default(), Screen::default());
    model.update(sample(1, 0));
    model.update(sample(2, 1 << 40));
    let keys = [KeyCode::Tab, KeyCode::End, KeyCode::Char('s'), KeyCode::PageUp, KeyCode::Down];
    let mut keys = keys.into_iter().cycle();
    for (width, height) in
        [0, 1, 12, 40, 80, 300].into_iter().flat_map(|w| (0..30).map(move |h| (w, h)))
    {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        screen.press(keys.next().unwrap(), &model);
        terminal.draw(|frame| screen.draw(frame, &model)).unwrap();
        let shows_a_pair = || terminal.backend().to_string().contains(" ERR ");
        assert!(width < 40 || height < 10 || shows_a_pair(), "{width}x{height}");
    }
}
