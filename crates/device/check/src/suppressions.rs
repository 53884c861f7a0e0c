//! `--suppress`: the reports that a user has accepted.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use wildmatch::WildMatch;

use crate::kind::Kind;
use crate::report::Report;
use crate::site::Frame;

const MAX_FILE_LENGTH: u64 = 1 << 20;

/// Kinds, each with the pattern that one of a report's frames must match.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Suppressions(Vec<(Kind, Option<String>)>);

impl Suppressions {
    pub fn read(path: &Path) -> Result<Self, String> {
        softrdma_os::read_text(path, MAX_FILE_LENGTH).map_err(|error| error.to_string())?.parse()
    }

    pub(crate) fn cover(&self, report: &Report) -> bool {
        let own =
            || self.0.iter().filter(|(kind, _)| *kind == report.kind).map(|(_, pattern)| pattern);
        if own().next().is_none() || own().any(Option::is_none) {
            return own().next().is_some();
        }
        let frames: Vec<_> = report.sites().flat_map(|site| site.frames()).collect();
        own().flatten().any(|pattern| frames.iter().any(|frame| matches(pattern, frame)))
    }
}

fn matches(pattern: &str, frame: &Frame) -> bool {
    let (pattern, place) = (WildMatch::new(pattern), frame.place());
    let stem = frame.library.split(".so").next();
    let names = frame.function.as_deref().into_iter().chain([frame.library.as_str()]).chain(stem);
    names
        .chain(frame.file.iter().chain([&place]).flat_map(|path| tails(path)))
        .any(|name| pattern.matches(name))
}

/// The path, and what follows each of its slashes.
fn tails(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| Some(path.split_once('/')?.1))
}

/// The line that suppresses a report whose own place is `frame`.
pub(crate) fn line_for(kind: Kind, frame: Option<&Frame>) -> String {
    let Some(frame) = frame else { return kind.name().into() };
    // Every stack of the first thread has `main`, so that would hide all later findings too.
    let function =
        frame.function.clone().filter(|name| name != "main" && !name.ends_with("::main"));
    format!("{} {}", kind.name(), function.unwrap_or_else(|| frame.place()))
}

/// `None` for a line with nothing but a comment.
fn parse_line(line: &str) -> Result<Option<(Kind, Option<String>)>, String> {
    // A Rust function's name may have a `#` inside.
    let is_comment = |&(index, _): &(usize, &str)| {
        line[..index].chars().next_back().is_none_or(char::is_whitespace)
    };
    let line =
        line.match_indices('#').find(is_comment).map_or(line, |(index, _)| &line[..index]).trim();
    if line.is_empty() {
        return Ok(None);
    }
    let (name, pattern) =
        line.split_once(|it: char| it.is_whitespace() || it == ':').unwrap_or((line, ""));
    let plain = name.trim_matches(['[', ']']).to_ascii_lowercase().replace('_', "-");
    let Some(kind) = Kind::ALL.iter().find(|kind| kind.name() == plain) else {
        return Err(format!("no finding is called {name:?}; the names are:{}", Kind::NAMES));
    };
    let pattern = pattern.trim().trim_matches(['"', '\'']);
    Ok(Some((*kind, (!pattern.is_empty()).then(|| pattern.into()))))
}

impl FromStr for Suppressions {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.replace("\r\n", "\n");
        let parse = |(line, number)| {
            parse_line(line).map_err(|reason| format!("line {number}: {reason}")).transpose()
        };
        text.split(['\n', '\r']).zip(1..).filter_map(parse).collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Display for Suppressions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(kind, pattern)| {
            writeln!(f, "{} \"{}\"", kind.name(), pattern.as_deref().unwrap_or(""))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_spellings_mean_the_same() {
        let clean: Suppressions = "bad-key f::{closure#0}\nleak\n".parse().unwrap();
        assert_eq!(clean.0, [(Kind::BadKey, Some("f::{closure#0}".into())), (Kind::Leak, None)]);
        for text in [
            "# Why.\r\n\r\n  BAD_KEY\tf::{closure#0}  # Why.\r\n[leak]",
            "bad-key:f::{closure#0}\rleak #",
            &clean.to_string(),
        ] {
            assert_eq!(text.parse().as_ref(), Ok(&clean), "{text}");
        }
    }

    #[test]
    fn an_unknown_name_gives_its_line() {
        let error = "leak\r\n\r\nbad-kye x".parse::<Suppressions>().unwrap_err();
        assert!(error.starts_with("line 3: no finding is called \"bad-kye\""), "{error}");
    }

    #[test]
    fn a_pattern_matches_a_whole_function_file_or_library() {
        let (function, file) = (Some("sender".into()), Some("src/net/rdma.c".into()));
        let frame =
            Frame { function, file, line: Some(7), library: "libnet.so.2".into(), offset: 0 };
        for pattern in [
            "sender",
            "send*",
            "rdma.c",
            "net/rdma.c",
            "src/*",
            "rdma.c:7",
            "libnet",
            "libnet.so.2",
        ] {
            assert!(matches(pattern, &frame), "{pattern}");
        }
        let in_main = Frame { function: Some("main".into()), ..frame.clone() };
        assert_eq!(line_for(Kind::Leak, Some(&in_main)), "leak src/net/rdma.c:7");
        for pattern in ["send", "dma.c", "rdma.c:70", "lib"] {
            assert!(!matches(pattern, &frame), "{pattern}");
        }
    }
}
