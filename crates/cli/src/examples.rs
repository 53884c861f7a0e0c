//! Checks that the commands shown in `--help` and in the manual are ones that softrdma takes.

use std::fs;
use std::path::{Path, PathBuf};

use clap::{CommandFactory, Parser};

use crate::Command;

/// The words of a line of shell from `softrdma` on, if it runs that.
fn invocation(line: &str) -> Option<Vec<String>> {
    let mut words = shlex::split(line)?;
    let is_prefix = |word: &str| ["$", "sudo"].contains(&word) || word.contains('=');
    words.drain(..words.iter().take_while(|word| is_prefix(word)).count());
    words.truncate(words.iter().take_while(|word| !["&", "|", ">"].contains(&&***word)).count());
    (words.first()? == "softrdma").then_some(words)
}

fn check(words: &[String]) {
    if let Err(error) = Command::try_parse_from(words) {
        assert!(!error.use_stderr(), "{}: {error}", words.join(" "));
    }
}

fn check_help(command: &mut clap::Command, path: &[&str]) {
    for help in [command.render_help(), command.render_long_help()] {
        let help = help.to_string();
        let (_, examples) =
            help.split_once("\nExample").unwrap_or_else(|| panic!("{path:?} has no example"));
        // A line that had to be wrapped cannot be pasted.
        let source = command.get_after_help().unwrap().to_string();
        assert!(source.ends_with(examples.trim_end()), "{path:?} has an example that is too long");
        let examples: Vec<_> = examples.lines().filter_map(invocation).collect();
        examples.iter().for_each(|words| check(words));
        let is_own = |words: &Vec<String>| words.iter().take(path.len()).eq(path);
        assert!(examples.iter().any(is_own), "no example shows {path:?}");
    }
    for below in command.get_subcommands_mut().filter(|below| below.get_name() != "help") {
        let name = below.get_name().to_owned();
        check_help(below, &[path, &[&name]].concat());
    }
}

#[test]
fn every_help_has_an_example_that_parses() {
    check_help(&mut Command::command().term_width(100), &["softrdma"]);
}

fn pages() -> Vec<PathBuf> {
    let project = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let folders = ["", "docs", "docs/reference", "docs/internals"].map(|it| project.join(it));
    let files = folders.iter().flat_map(|it| it.read_dir().unwrap()).map(|it| it.unwrap().path());
    files.filter(|file| file.extension().is_some_and(|it| it == "md")).collect()
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let anchor =
        |heading: &str| heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            assert!(target.exists(), "{page:?} links to {link}");
            if !section.is_empty() {
                let other = fs::read_to_string(target).unwrap();
                let mut headings = other.lines().filter(|line| line.starts_with('#'));
                assert!(headings.any(|it| anchor(it) == section), "{page:?} links to {link}");
            }
        }
    }
}

#[test]
fn every_command_in_the_manual_parses() {
    let mut count = 0;
    for page in pages() {
        let text = fs::read_to_string(page).unwrap();
        let blocks = text.split("```").skip(1).step_by(2);
        let scripts = blocks.filter(|it| it.starts_with("sh\n") || it.starts_with("console\n"));
        for words in scripts.flat_map(str::lines).filter_map(invocation) {
            check(&words);
            count += 1;
        }
    }
    assert!(count > 40, "only {count} commands were found");
}
