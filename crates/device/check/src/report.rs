//! What a report says, and how it is laid out.

use crate::journal;
use crate::site::Site;

const WIDTH: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    ReceiveQueueDry,
    SendQueueFull,
    CqOverrun,
    SendBufferChanged,
    RegionDeregistered,
    RegionUnmapped,
    BadKey,
    OutOfBounds,
    AccessDenied,
    PeerRefused,
    TooManySges,
    InvalidRequest,
    InvalidTransition,
    PsnMismatch,
    MtuMismatch,
    ReadDepthMismatch,
    UnacknowledgedEvents,
    Leak,
}

impl Kind {
    /// The name that scripts may look for, and the headline.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::ReceiveQueueDry => ("receive-queue-dry", "a receive queue ran dry"),
            Self::SendQueueFull => ("send-queue-full", "unsignalled requests filled a send queue"),
            Self::CqOverrun => ("cq-overrun", "completion queue overrun"),
            Self::SendBufferChanged => {
                ("send-buffer-changed", "a send buffer changed before its completion")
            }
            Self::RegionDeregistered => {
                ("region-deregistered", "a memory region was deregistered while in use")
            }
            Self::RegionUnmapped => {
                ("region-unmapped", "a memory region was unmapped while in use")
            }
            Self::BadKey => ("bad-key", "a request has an invalid key"),
            Self::OutOfBounds => ("out-of-bounds", "a request is out of bounds"),
            Self::AccessDenied => ("access-denied", "a request lacks access rights"),
            Self::PeerRefused => ("peer-refused", "the peer refused a request"),
            Self::TooManySges => ("too-many-sges", "too many SGEs"),
            Self::InvalidRequest => ("invalid-request", "a work request is invalid"),
            Self::InvalidTransition => ("invalid-transition", "invalid QP transition"),
            Self::PsnMismatch => ("psn-mismatch", "the peers disagree on the first PSN"),
            Self::MtuMismatch => ("mtu-mismatch", "the peers disagree on the path MTU"),
            Self::ReadDepthMismatch => ("read-depth-mismatch", "the peers disagree on read depth"),
            Self::UnacknowledgedEvents => {
                ("unacknowledged-events", "events were never acknowledged")
            }
            Self::Leak => ("leak", "objects were leaked"),
        }
    }
}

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

    pub fn site(&self) -> Option<&Site> {
        self.sites.first().map(|(_, site)| site)
    }

    pub fn file(self) {
        journal::file(self);
    }

    pub fn render(&self, process: &str) -> String {
        let (name, headline) = self.kind.words();
        let severity = if self.is_note { "note" } else { "finding" };
        let mut lines = vec![format!("softrdma: {severity}: {headline} [{name}] in {process}")];
        let fix = format!("Fix: {}", self.fix);
        lines.extend([&self.what, &fix].into_iter().flat_map(|paragraph| wrap(paragraph)));
        for (heading, site) in &self.sites {
            let frames = site.frames();
            lines.extend((!frames.is_empty()).then(|| format!("  {heading} at:")));
            lines.extend(frames.iter().map(|frame| format!("    {frame}")));
        }
        lines.iter().map(|line| escape_controls(line) + "\n").collect()
    }
}

fn wrap(paragraph: &str) -> impl Iterator<Item = String> {
    let options = textwrap::Options::new(WIDTH).initial_indent("  ").subsequent_indent("  ");
    textwrap::wrap(paragraph, options).into_iter().map(String::from)
}

/// Names of programs, files and functions must not act on the terminal.
pub(crate) fn escape_controls(text: &str) -> String {
    let escape =
        |it: char| if it.is_control() { it.escape_default().collect() } else { it.to_string() };
    text.chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_text() {
        let text = Report::note(Kind::Leak, "One.", "two.").render("\x1b[2J\nx");
        let expected =
            "softrdma: note: objects were leaked [leak] in \\u{1b}[2J\\nx\n  One.\n  Fix: two.\n";
        assert_eq!(text, expected);
    }
}
