//! Runs the live view. Samples, keys and signals each have a thread, so none holds up another.

use std::process::ExitCode;
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, KeyCode, KeyModifiers};

use super::model::Model;
use super::sampler::{Sample, Sampler};
use super::screen::Screen;
use crate::service::on_termination;

/// A slower answer goes into the next sample.
const MAX_WAIT: Duration = Duration::from_millis(200);

enum Event {
    Samples(Vec<Sample>),
    Key(KeyCode),
    Resize,
    Quit,
}

pub fn run(interval: Duration) -> Result<ExitCode> {
    let mut terminal = ratatui::try_init().context("cannot use the terminal; try --once")?;
    let outcome = watch(&mut terminal, interval);
    ratatui::restore();
    outcome.map(|()| ExitCode::SUCCESS)
}

fn watch(terminal: &mut DefaultTerminal, interval: Duration) -> Result<()> {
    // With no room in it, samples do not pile up while the terminal is held.
    let (events, inbox) = mpsc::sync_channel(0);
    let (mut sampler, mut due) = (Sampler::default(), Instant::now());
    feed(events.clone(), move || {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        due = Instant::now() + interval;
        sampler.sample(MAX_WAIT.min(interval)).map(Event::Samples)
    });
    feed(events.clone(), read_input);
    on_termination(move || drop(events.send(Ok(Event::Quit))))?;

    let (mut model, mut screen) = (Model::default(), Screen::default());
    for event in inbox {
        match event? {
            Event::Samples(samples) => model.update(samples),
            Event::Key(key) => screen.press(key, &model),
            Event::Resize => {}
            Event::Quit => break,
        }
        terminal.draw(|frame| screen.draw(frame, &model))?;
    }
    Ok(())
}

fn feed(
    events: SyncSender<Result<Event>>,
    mut next: impl FnMut() -> Result<Event> + Send + 'static,
) {
    thread::spawn(move || while events.send(next()).is_ok() {});
}

fn read_input() -> Result<Event> {
    Ok(match event::read().context("cannot read the keyboard")? {
        event::Event::Key(key) => match key.code {
            KeyCode::Char('q' | 'Q') | KeyCode::Esc => Event::Quit,
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => Event::Quit,
            code => Event::Key(code),
        },
        _ => Event::Resize,
    })
}
