//! The `check` option. A finding fails the whole process, so these run in another.

use std::env;
use std::process::{Command, Output};

use softrdma::*;

use crate::support::*;

const LENGTH_VARIABLE: &str = "LENGTH_TO_WRITE";

#[test]
#[ignore = "the test below runs it"]
fn write_to_a_region_of_eight_bytes() {
    let Ok(length) = env::var(LENGTH_VARIABLE).map(|it| it.parse().unwrap()) else { return };
    World::run(built_in().set("check", true), |world| {
        let (near, _far) = world.channels(&small());
        let region = world.far.expose(numbered(&world.far, 0), Access::WRITE).unwrap();
        let claimed = RemoteBuffer::new(region.remote().address(), length, region.remote().key());
        let work = Work::write(world.near.allocate(length as usize).unwrap(), claimed);
        assert_eq!(run(&near, work).is_ok(), length <= 8);
    });
}

#[test]
fn a_finding_names_the_callers_line_and_fails_the_tests() {
    let write = |length: &str| {
        let mut tests = Command::new(env::current_exe().unwrap());
        tests.args(["--ignored", "write_to_a_region"]).env(LENGTH_VARIABLE, length);
        let Output { status, stderr, .. } = tests.output().unwrap();
        let words: Vec<_> = str::from_utf8(&stderr).unwrap().split_whitespace().collect();
        (status.code(), words.join(" "))
    };
    assert_eq!(write("8"), (Some(0), String::new()));

    let (status, report) = write("11");
    assert_eq!(status, Some(66), "{report}");
    assert!(report.contains("ends 3 bytes past the end of the region"), "{report}");
    let line =
        include_str!("checker.rs").lines().position(|it| it.contains(".expose(")).unwrap() + 1;
    let (_, sites) = report.split_once("Region registered at: ").unwrap();
    let first = sites.split_inclusive(')').next().unwrap();
    assert!(first.ends_with(&format!("checker.rs:{line})")), "{report}");
}
