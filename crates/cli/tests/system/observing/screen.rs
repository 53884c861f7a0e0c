//! `softrdma top` in a real terminal.

use rustix::process::Signal;

use super::{crowd, pinging};
use crate::harness::{COMPILER, Host, Suite, wait_until};

pub fn register(suite: &mut Suite) {
    suite.add("top::tmux::80x24_and_wider", &["tmux", "rping"], shows_a_connection);
    suite.add("top::a_dumb_terminal_gets_one_report", &["script"], || {
        let command = "env TERM=dumb SHELL=sh script -qec 'softrdma top' /dev/null";
        assert!(Host::loopback_only().user(command).finish().starts_with("No process"));
    });
    let needs = [COMPILER, &["tmux"]].concat();
    suite.add("top::tmux::awkward_processes", &needs, awkward_processes);
}

struct Terminal<'a>(&'a Host);

impl<'a> Terminal<'a> {
    /// When `top` ends, the pane shows its status and whether the terminal echoes again.
    fn with_top(host: &'a Host) -> Self {
        let terminal = Self(host);
        let script =
            "softrdma top --interval 0.1; echo status $?; stty -a | grep -o \".echo \"; cat";
        terminal.tmux(&format!("new-session -d -x 80 -y 24 '{script}'"));
        terminal.shows(&["softrdma top", "No process"]);
        terminal
    }

    fn tmux(&self, command: &str) -> String {
        let tmux = "env SHELL=/bin/sh LANG=C.UTF-8 tmux -u -f /dev/null -S tmux.socket";
        self.0.user(&format!("{tmux} {command}")).finish()
    }

    #[track_caller]
    fn shows(&self, texts: &[&str]) -> String {
        self.until(&format!("shows {texts:?}"), |pane| texts.iter().all(|text| pane.contains(text)))
    }

    #[track_caller]
    fn until(&self, what: &str, condition: impl Fn(&str) -> bool) -> String {
        let mut pane = ShownOnFailure(String::new());
        wait_until(&format!("the terminal {what}"), || {
            pane.0 = self.tmux("capture-pane -p");
            condition(&pane.0)
        });
        pane.0.clone()
    }
}

struct ShownOnFailure(String);

impl Drop for ShownOnFailure {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.0);
        }
    }
}

fn shows_a_connection() {
    let host = Host::loopback_only();
    let terminal = Terminal::with_top(&host);
    let both = pinging(&host, "--drop 2%", 20_000);
    let [server, client] = both.each_ref().map(|process| format!("{} rping", process.id()));
    let row = ["RC", "RTS", "127.0.0.1", "udp"];
    let pane =
        terminal.shows(&[&server, &client, "faults", "SQ", "RQ", "RETRY", "█", " sequence", "RTS"]);
    assert_eq!(pane.lines().count(), 24);
    assert!(pane.lines().any(|line| line.split_whitespace().skip(1).take(4).eq(row)), "{pane}");

    terminal.tmux("send-keys Tab");
    terminal.shows(&["Queue pair 0x", "at 127.0.0.1"]);
    terminal.tmux("resize-window -x 160 -y 40");
    terminal.until("has every column", |pane| {
        pane.lines()
            .any(|line| ["PEER QP", "NAK", "DROP", "HISTORY"].iter().all(|it| line.contains(it)))
    });
    terminal.tmux("resize-window -x 10 -y 3");
    terminal.tmux("resize-window -x 80 -y 24");
    drop(both);
    terminal.shows(&["No process"]);
    terminal.tmux("send-keys q");
    assert!(!terminal.shows(&["status 0", " echo"]).contains("No process"));
}

fn awkward_processes() {
    let host = Host::loopback_only();
    let terminal = Terminal::with_top(&host);
    let crowd = crowd(&host, "\x1b[2J\r", 10_000);
    terminal.shows(&[r"\u{1b}[2J\r", "1 of 10000", "3 no_receive"]);
    terminal.tmux("send-keys Tab End Up");
    terminal.shows(&["9999 of 10000"]);

    crowd.signal(Signal::STOP);
    terminal.shows(&["no answer"]);
    let other = super::crowd(&host, "newcomer", 2);
    terminal.tmux("send-keys Home s");
    terminal.shows(&["newcomer", "1 of 10000", "by rate"]);
    crowd.signal(Signal::CONT);
    terminal.until("has an answer", |pane| !pane.contains("no answer"));

    other.signal(Signal::STOP);
    terminal.shows(&["no answer"]);
    drop((crowd, other));
    terminal.shows(&["No process"]);
    terminal.tmux("send-keys C-c");
    terminal.shows(&["status 0", " echo"]);
}
