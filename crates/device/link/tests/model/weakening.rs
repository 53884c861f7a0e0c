//! Shows that the models can fail, by running them with one ordering weakened at a time.

use std::collections::BTreeMap;
use std::panic::Location;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::Ordering::{self, AcqRel, Relaxed, SeqCst};
use std::sync::{LazyLock, Mutex};
use std::{env, fs};

use crate::MODELS;

const VARIABLE: &str = "MODEL_WEAKENS";
/// Parts of the lines whose ordering no model needs.
const SPARE: &[&str] = &[
    // A full fence follows, and does all that these would.
    "self.turn.store(turn, ",
    "self.directory.qp(qpn).store(",
    "first.compare_exchange(",
    // The liveness futex stands for no other memory.
    "word.store(thread",
    "self.0.store(0, ",
];

static WEAKENED: LazyLock<Option<String>> = LazyLock::new(|| env::var(VARIABLE).ok());
static SEEN: Mutex<BTreeMap<&Location<'_>, Ordering>> = Mutex::new(BTreeMap::new());

pub fn is_trial() -> bool {
    WEAKENED.is_some()
}

/// The ordering to use where the product asks for `asked`.
#[track_caller]
pub fn ordering(asked: Ordering) -> Ordering {
    let site = Location::caller();
    if asked != Relaxed {
        SEEN.lock().unwrap().insert(site, asked);
    }
    match asked {
        Relaxed => Relaxed,
        _ if WEAKENED.as_ref().is_none_or(|it| *it != site.to_string()) => asked,
        SeqCst => AcqRel,
        _ => Relaxed,
    }
}

pub fn try_each() {
    MODELS.iter().for_each(|(_, model)| model());
    let (sites, mut surprises) = (SEEN.lock().unwrap().clone(), 0);
    for (site, ordering) in sites {
        // A process each, since a model that fails may abort.
        let mut trial = Command::new(env::current_exe().unwrap());
        trial.env(VARIABLE, site.to_string()).env("RUST_BACKTRACE", "0");
        let is_noticed = !trial.output().unwrap().status.success();
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../..").join(site.file());
        let text = fs::read_to_string(&source).unwrap();
        let line = text.lines().nth(site.line() as usize - 1).unwrap().trim();
        let verdict = if is_noticed { "noticed" } else { "spare" };
        let name = source.file_name().unwrap().display();
        println!("{verdict:8}{name}:{} {ordering:?}: {line}", site.line());
        surprises += usize::from(is_noticed == SPARE.iter().any(|spare| line.contains(spare)));
    }
    assert_eq!(surprises, 0, "the spare orderings are not those listed");
}
