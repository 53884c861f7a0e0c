//! Puts its host's name before each line that a program prints.

use std::io::{self, BufRead, BufReader, PipeReader, Read, Write};
use std::process::Command;
use std::thread::{self, JoinHandle};

use super::hosts::Host;

/// A longer line is cut into several.
const MAX_LINE: u64 = 1 << 20;

#[derive(Default)]
pub struct Labels(Vec<(Host, PipeReader, Box<dyn Write + Send>)>);

impl Labels {
    pub fn attach(&mut self, host: Host, command: &mut Command) -> io::Result<()> {
        let ((output, into_output), (errors, into_errors)) = (io::pipe()?, io::pipe()?);
        command.stdout(into_output).stderr(into_errors);
        self.0.push((host, output, Box::new(io::stdout())));
        self.0.push((host, errors, Box::new(io::stderr())));
        Ok(())
    }

    /// Each thread ends when its pipe does.
    pub fn start(self) -> io::Result<Vec<JoinHandle<io::Result<()>>>> {
        let start = |(host, from, to)| thread::Builder::new().spawn(move || copy(host, from, to));
        self.0.into_iter().map(start).collect()
    }
}

fn copy(host: Host, from: PipeReader, mut to: Box<dyn Write + Send>) -> io::Result<()> {
    let mut from = BufReader::new(from);
    loop {
        let mut line = format!("{host}: ").into_bytes();
        if from.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)? == 0 {
            return Ok(());
        }
        if !line.ends_with(b"\n") {
            line.push(b'\n');
        }
        to.write_all(&line)?;
    }
}
