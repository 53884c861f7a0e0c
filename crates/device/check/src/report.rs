//! What a report says, and how it is laid out.

use serde::{Deserialize, Serialize};

use crate::journal;
use crate::kind::Kind;
use crate::site::{Frame, Site};
use crate::suppressions::line_for;

const WIDTH: usize = 100;
const MAX_FRAMES_SHOWN: usize = 6;

#[must_use]
pub(crate) struct Report {
    pub kind: Kind,
    /// A note does not fail the run.
    pub is_note: bool,
    what: String,
    fix: String,
    /// The first is the report's own place.
    sites: Vec<(&'static str, Site)>,
}

/// A report in words. The fields' names are those of `--report`, and so must not change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Written {
    pub kind: String,
    pub headline: String,
    pub text: String,
    pub fix: String,
    /// Those of the first stack.
    pub frames: Vec<Frame>,
    pub stacks: Vec<Stack>,
    pub suppression: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stack {
    pub heading: String,
    pub frames: Vec<Frame>,
}

impl Report {
    pub fn finding(kind: Kind, what: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { kind, is_note: false, what: what.into(), fix: fix.into(), sites: Vec::new() }
    }

    pub fn note(kind: Kind, what: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { is_note: true, ..Self::finding(kind, what, fix) }
    }

    /// Adds a site, if it is known, under a heading such as "posted".
    pub fn at<'a>(mut self, heading: &'static str, site: impl Into<Option<&'a Site>>) -> Self {
        self.sites.extend(site.into().map(|site| (heading, site.clone())));
        self
    }

    pub fn sites(&self) -> impl Iterator<Item = &Site> {
        self.sites.iter().map(|(_, site)| site)
    }

    pub fn file(self) {
        journal::file(self);
    }

    /// This reads the program's debug information, which is slow.
    pub fn written(&self) -> Written {
        let stack = |(heading, site): &(&str, Site)| Stack {
            heading: (*heading).into(),
            frames: site.frames(),
        };
        let stacks: Vec<_> =
            self.sites.iter().map(stack).filter(|it| !it.frames.is_empty()).collect();
        let frames = stacks.first().map(|stack| stack.frames.clone()).unwrap_or_default();
        Written { suppression: line_for(self.kind, frames.first()), frames, stacks, ..self.bare() }
    }

    /// Without its stacks, which take long to look up.
    pub fn bare(&self) -> Written {
        Written {
            kind: self.kind.name().into(),
            headline: self.kind.headline().into(),
            text: self.what.clone(),
            fix: self.fix.clone(),
            suppression: line_for(self.kind, None),
            frames: Vec::new(),
            stacks: Vec::new(),
        }
    }
}

impl Written {
    pub fn render(&self, is_note: bool, process: &str) -> String {
        let Self { kind, headline, .. } = self;
        let severity = if is_note { "note" } else { "finding" };
        let mut lines = vec![format!("softrdma: {severity}: {headline} [{kind}] in {process}")];
        let fix = format!("Fix: {}", self.fix);
        lines.extend([&self.text, &fix].into_iter().flat_map(|paragraph| wrap(paragraph)));
        for Stack { heading, frames } in &self.stacks {
            lines.push(format!("  {heading} at:"));
            lines.extend(frames.iter().take(MAX_FRAMES_SHOWN).map(|frame| format!("    {frame}")));
        }
        lines.push(format!("  Suppress with: {}", self.suppression));
        lines.iter().map(|line| escape_controls(line) + "\n").collect()
    }
}

fn wrap(paragraph: &str) -> impl Iterator<Item = String> {
    let options = textwrap::Options::new(WIDTH).initial_indent("  ").subsequent_indent("  ");
    textwrap::wrap(paragraph, options).into_iter().map(String::from)
}

/// Names of programs, files and functions must not act on the terminal.
pub fn escape_controls(text: &str) -> String {
    let escape =
        |it: char| if it.is_control() { it.escape_default().collect() } else { it.to_string() };
    text.chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_text() {
        let text = Report::note(Kind::Leak, "One.", "two.").written().render(true, "\x1b[2J\nx");
        let headline = "softrdma: note: objects were leaked [leak] in \\u{1b}[2J\\nx";
        assert_eq!(text, format!("{headline}\n  One.\n  Fix: two.\n  Suppress with: leak\n"));
    }
}
