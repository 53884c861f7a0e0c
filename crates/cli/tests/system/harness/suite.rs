//! Collects the tests, skips those that this machine cannot run, and decides which run together.
//!
//! Two programs that spin fill a small machine, so such tests run last, one at a time. Before them
//! three threads share the machine: one each for the light tests, the guest's, and those that wait.

use std::path::Path;
use std::process::ExitCode;
use std::sync::mpsc;
use std::{env, mem, panic, thread};

use libtest_mimic::{Arguments, Completion, Trial};
use rustix::process::geteuid;

use super::{Host, Linux, Setting, stage};

/// The need of a test that a user namespace is not enough for.
pub const ROOT: &str = "root";

type Test = Box<dyn FnOnce() + Send>;

/// In the order of the report.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Load {
    Light,
    Waiting,
    Guest,
    Whole,
}

struct Entry {
    name: String,
    load: Load,
    /// Or why it cannot run.
    test: Result<Test, String>,
}

pub struct Suite {
    entries: Vec<Entry>,
    load: Load,
    has_namespaces: bool,
}

impl Suite {
    pub fn new() -> Self {
        Self { entries: Vec::new(), load: Load::Whole, has_namespaces: Host::become_possible() }
    }

    /// Each of `needs` is a program's name, a file's absolute path or [`ROOT`].
    pub fn add(&mut self, name: &str, needs: &[&str], test: impl FnOnce() + Send + 'static) {
        let load = if needs.contains(&&*Linux::image()) { Load::Guest } else { self.load };
        let test = match self.first_missing(needs) {
            Some(need) => Err(format!("needs {need}")),
            None => Ok(Box::new(test) as Test),
        };
        self.entries.push(Entry { name: name.into(), load, test });
    }

    /// Adds `test` once for each setting, as `name::setting`.
    pub fn add_each(
        &mut self,
        name: &str,
        settings: &[Setting],
        needs: &[&str],
        test: impl FnOnce(Setting) + Clone + Send + 'static,
    ) {
        for &setting in settings {
            let test = test.clone();
            self.add(&format!("{name}::{}", setting.name()), needs, move || test(setting));
        }
    }

    /// The tests that `register` adds use about one core.
    pub fn light(&mut self, register: impl FnOnce(&mut Self)) {
        self.with_load(Load::Light, register);
    }

    /// The tests that `register` adds spend their time waiting for timeouts.
    pub fn waiting(&mut self, register: impl FnOnce(&mut Self)) {
        self.with_load(Load::Waiting, register);
    }

    fn with_load(&mut self, load: Load, register: impl FnOnce(&mut Self)) {
        let outer = mem::replace(&mut self.load, load);
        register(self);
        self.load = outer;
    }

    pub fn run(mut self) -> ExitCode {
        let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
        self.entries.sort_by_key(|entry| entry.load);
        let [waiting, guest] = [Load::Waiting, Load::Guest].map(|load| {
            let entries = self.entries.iter_mut();
            (entries.filter(|entry| entry.load == load && will_run(&entry.name, &arguments)))
                .filter_map(|entry| Some(set_aside(entry.name.clone(), entry.test.as_mut().ok()?)))
                .collect::<Vec<_>>()
        });
        let trials = self.entries.into_iter().map(Entry::into_trial).collect();
        let conclusion = thread::scope(|scope| {
            scope.spawn(|| waiting.into_iter().for_each(|test| test()));
            scope.spawn(|| {
                guest.into_iter().for_each(|test| test());
                Linux::shut_down();
            });
            libtest_mimic::run(&arguments, trials)
        });
        stage::remove();
        if conclusion.num_ignored > 0 {
            println!("As root, tests/run installs what is missing and skips nothing.\n");
        }
        conclusion.exit_code()
    }

    fn first_missing<'a>(&self, needs: &[&'a str]) -> Option<&'a str> {
        if !self.has_namespaces {
            return Some("iproute2, and root or user namespaces");
        }
        let is_met = |need: &str| match need {
            ROOT => geteuid().is_root(),
            // Joining an absolute path gives that path.
            _ => stage::SYSTEM_PATH.split(':').any(|bin| Path::new(bin).join(need).exists()),
        };
        needs.iter().copied().find(|need| !is_met(need))
    }
}

impl Entry {
    fn into_trial(self) -> Trial {
        Trial::ignorable_test(self.name, || match self.test {
            Err(reason) if env::var("CI").as_deref() == Ok("true") => Err(reason.into()),
            Err(reason) => Ok(Completion::ignored_with(reason)),
            Ok(test) => {
                test();
                Ok(Completion::Completed)
            }
        })
    }
}

fn will_run(name: &str, arguments: &Arguments) -> bool {
    let trial = Trial::test(name, || Ok(()));
    !(arguments.list || arguments.is_filtered_out(&trial) || arguments.is_ignored(&trial))
}

/// Takes the test for another thread to run, and leaves one that waits for its outcome.
fn set_aside(name: String, test: &mut Test) -> impl FnOnce() + Send + use<> {
    let (sender, outcome) = mpsc::channel::<thread::Result<()>>();
    let wait = move || outcome.recv().unwrap().unwrap_or_else(|cause| panic::resume_unwind(cause));
    let test = mem::replace(test, Box::new(wait));
    // A failure is printed at once, with its thread's name.
    move || sender.send(thread::Builder::new().name(name).spawn(test).unwrap().join()).unwrap()
}
