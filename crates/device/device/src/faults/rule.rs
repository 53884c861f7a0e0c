//! The language of fault rules: `fail 3rd ibv_reg_mr with ENOMEM; port down after 2s for 500ms`.

use std::mem::take;
use std::str::FromStr;
use std::time::Duration;

use softrdma_link::{PacketKind, Peers};
use softrdma_transport::{InjectedError, Status, Which};
use softrdma_wire::Qpn;

use super::names;
use super::scope::{self, Scope};
use crate::Verb;
use crate::config::{FaultChange, duration};

/// Names a file of rules that every device takes when it opens. A cluster has one for each host.
pub const HOST_RULES_VARIABLE: &str = "SOFTRDMA_HOST_RULES";

const MAX_WAIT: Duration = Duration::from_secs(365 * 24 * 3600);
/// Words that only make a rule read well.
const FILLERS: [&str; 3] = ["the", "with", "on"];
/// Each starts a part of a rule. They may come in any order.
const CLAUSES: [&str; 4] = ["after", "at", "for", "qp"];
const ACTIONS: &str = "fail, complete, drop, port, disconnect, fatal, clear, duplicate, reorder, \
                       corrupt, delay, burst, rate or seed";

/// Any number of rules, separated by semicolons, commas or line ends.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules(pub(super) Vec<Rule>);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Rule {
    pub trigger: Trigger,
    pub action: Action,
    /// `None` for every device.
    pub device: Option<String>,
    pub text: Spelling,
}

/// How a rule was written, which makes it no other rule.
#[derive(Clone, Debug, Default)]
pub(super) struct Spelling(pub String);

impl PartialEq for Spelling {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Trigger {
    Now,
    After(Duration),
    /// Just before that call.
    At(Which, Verb),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Action {
    Fail {
        which: Which,
        verb: Verb,
        errno: i32,
    },
    Complete(Which, InjectedError),
    Drop(Which, PacketKind, Peers),
    Set(FaultChange, Peers),
    PortDown(Option<Duration>),
    PortUp,
    /// The `for` of a `port down`, which a later rule for the port cancels.
    EndOutage,
    Disconnect(Which, Option<Qpn>, Peers),
    Fatal,
    Clear,
}

impl FromStr for Rules {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let texts = split(text);
        let rules = texts.iter().map(|text| {
            parse_rule(text).map_err(|reason| match texts.len() {
                1 => reason,
                _ => format!("in {text:?}, {reason}"),
            })
        });
        match rules.collect::<Result<Vec<_>, _>>()? {
            rules if rules.is_empty() => {
                Err(format!("there is no rule; one starts with {ACTIONS}"))
            }
            rules => Ok(Self(rules)),
        }
    }
}

impl Rule {
    /// Whether it is a fault, and not just a setting for others or the end of one.
    pub fn can_strike(&self) -> bool {
        match &self.action {
            Action::Set(change, _) => change.can_strike(),
            action => !matches!(action, Action::PortUp | Action::Clear),
        }
    }

    /// Whether it sets a state, and neither counts nor waits.
    fn lasts(&self) -> bool {
        self.trigger == Trigger::Now
            && matches!(
                self.action,
                Action::Set(..) | Action::PortDown(None) | Action::PortUp | Action::Clear
            )
    }
}

fn split(text: &str) -> Vec<String> {
    let text = text.trim_start_matches('\u{feff}').replace(['\r', '\n'], "; ");
    // So that packet faults can be given as their flags: `--drop 1% --delay 2ms`.
    let text = format!(" {text}").replace('\t', " ").replace(" --", ";");
    text.split([';', ',']).map(str::trim).filter(|text| !text.is_empty()).map(Into::into).collect()
}

impl Rules {
    /// Text that can be parsed, in which peers are named by their addresses. This may wait for the resolver.
    pub fn resolve_peers(text: &str) -> Result<String, String> {
        if !Self::has_scope(text) {
            return Ok(text.into());
        }
        let rules: Result<Vec<_>, _> =
            split(text).iter().map(|rule| scope::resolve(rule)).collect();
        Ok(rules?.join("; "))
    }

    pub(crate) fn has_scope(text: &str) -> bool {
        scope::is_in(text)
    }

    /// What `earlier` and then `text` leave in force for good, and so for programs that start later too.
    pub fn lasting(earlier: &str, text: &str) -> String {
        let mut lasting = Vec::new();
        for text in split(earlier).into_iter().chain(split(text)) {
            match parse_rule(&text).ok().filter(Rule::lasts) {
                Some(Rule { action: Action::Clear, device: None, .. }) => lasting.clear(),
                Some(_) => {
                    lasting.retain(|earlier| *earlier != text);
                    lasting.push(text);
                }
                None => {}
            }
        }
        lasting.join("\n")
    }

    /// Those in the file of [`HOST_RULES_VARIABLE`], which has only what [`Self::lasting`] gave.
    pub fn of_host() -> Self {
        let text =
            std::env::var_os(HOST_RULES_VARIABLE).and_then(|it| std::fs::read_to_string(it).ok());
        text.and_then(|text| text.parse().ok()).unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn extend(&mut self, more: Self) {
        self.0.extend(more.0);
    }

    /// Of those that can strike.
    pub(crate) fn texts(&self) -> impl Iterator<Item = String> {
        self.0.iter().filter(|rule| rule.can_strike()).map(|rule| rule.text.0.clone())
    }

    /// The names that they give.
    pub(crate) fn devices(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|rule| rule.device.as_deref())
    }

    #[must_use]
    pub fn for_device(&self, name: &str) -> Self {
        let applies = |rule: &&Rule| rule.device.as_ref().is_none_or(|device| device == name);
        Self(self.0.iter().filter(applies).cloned().collect())
    }

    pub fn all_last(&self) -> bool {
        self.0.iter().all(Rule::lasts)
    }

    pub fn leave_port_down(&self) -> bool {
        self.0.iter().fold(false, |is_down, rule| match rule.action {
            Action::PortDown(None) => true,
            Action::PortUp | Action::Clear => false,
            _ => is_down,
        })
    }

    /// Whether they bring packet faults from the start.
    pub(crate) fn need_packets(&self) -> bool {
        self.0.iter().any(|Rule { trigger, action, .. }| match (trigger, action) {
            (Trigger::Now, Action::Drop(..)) => true,
            (Trigger::Now, Action::Set(change, _)) => change.can_strike(),
            _ => false,
        })
    }

    /// Parses rules for a device that is yet to open.
    pub(crate) fn for_opening(text: &str) -> Result<Self, String> {
        let rules: Self = text.parse()?;
        let is_early = |rule: &Rule| {
            matches!(rule, Rule { trigger: Trigger::Now, action: Action::Disconnect(..), .. })
        };
        if rules.0.iter().any(is_early) {
            return Err("a program starts with no connection; say when to disconnect, such as \
                        `disconnect after 1s` or `disconnect at 10th post_send`"
                .into());
        }
        Ok(rules)
    }
}

/// The words of one part of a rule.
#[derive(Clone, Copy)]
struct Words<'a>(&'a [&'a str]);

/// The parts after the first that nothing has asked for yet.
struct Clauses<'a>(Vec<(&'a str, Words<'a>)>);

fn parse_rule(whole: &str) -> Result<Rule, String> {
    let (Scope { device, mut peers }, text) = scope::take_from(whole)?;
    let is = |list: &[&str], word: &str| list.iter().any(|it| it.eq_ignore_ascii_case(word));
    let words = text.split(|letter: char| letter.is_whitespace() || "=:".contains(letter));
    let mut words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    // As from `with $UNSET`, which must not pass for the default.
    if let Some(last) = words.last().filter(|last| is(&FILLERS, last)) {
        return Err(format!("something is missing after {last:?}"));
    }
    words.retain(|word| !is(&FILLERS, word));
    let mut parts = words.chunk_by(|_, next| !is(&CLAUSES, next));
    let mut head = Words(parts.next().unwrap_or_default());
    let mut clauses = Clauses(parts.map(|part| (part[0], Words(&part[1..]))).collect());

    let action = parse_action(&mut head, &mut clauses, &mut peers)?;
    if peers != Peers::All {
        return Err("`to` goes only with packet faults, `drop` and `disconnect`".into());
    }
    head.end()?;
    let trigger = match (clauses.time("after")?, clauses.take("at")) {
        (None, None) => Trigger::Now,
        (Some(wait), None) => Trigger::After(wait),
        (None, Some(mut call)) => {
            let trigger = Trigger::At(call.which(Which::only(1))?, names::verb(call.next())?);
            call.end().map(|()| trigger)?
        }
        (Some(_), Some(_)) => return Err("a rule has `after` or `at`, not both".into()),
    };
    match clauses.0.first() {
        Some((word, _)) => Err(format!("{word:?} does not go with this rule, or comes twice")),
        None => Ok(Rule { trigger, action, device, text: Spelling(whole.into()) }),
    }
}

/// Takes `peers` if the action has a use for them.
fn parse_action(
    words: &mut Words<'_>,
    clauses: &mut Clauses<'_>,
    peers: &mut Peers,
) -> Result<Action, String> {
    const NEXT: Which = Which::only(1);
    let first = words.next();
    let name = first.to_ascii_lowercase();
    Ok(match name.as_str() {
        "fail" => Action::Fail {
            which: words.which(NEXT)?,
            verb: names::verb(words.next())?,
            errno: words.next_or(libc::EIO, names::errno)?,
        },
        "complete" => {
            let (which, kind) = (words.which(NEXT)?, names::work_kind(words.next())?);
            let status = words.next_or(Status::General, names::status)?;
            Action::Complete(which, InjectedError { kind, qpn: clauses.qpn()?, status })
        }
        // A share has no letter at its end.
        "drop" if words.0.last().is_none_or(|last| last.ends_with(char::is_alphabetic)) => {
            Action::Drop(words.which(NEXT)?, names::packet_kind(words.next())?, take(peers))
        }
        "port" => match words.next().to_ascii_lowercase().as_str() {
            "down" => Action::PortDown(clauses.time("for")?),
            "up" => Action::PortUp,
            _ => return Err("expected `port down` or `port up`".into()),
        },
        "disconnect" => {
            Action::Disconnect(words.which(Which::every(1))?, clauses.qpn()?, take(peers))
        }
        "fatal" => Action::Fatal,
        "clear" => Action::Clear,
        _ => Action::Set(
            FaultChange::parse(&name, &words.rest())
                .ok_or_else(|| format!("a rule starts with {ACTIONS}, not with {first:?}"))??,
            take(peers),
        ),
    })
}

impl<'a> Words<'a> {
    /// Empty if there is none.
    fn next(&mut self) -> &'a str {
        self.0.split_off_first().map_or("", |word| word)
    }

    fn next_or<T>(&mut self, none: T, parse: fn(&str) -> Result<T, String>) -> Result<T, String> {
        if self.0.is_empty() { Ok(none) } else { parse(self.next()) }
    }

    fn rest(&mut self) -> String {
        take(&mut self.0).join(" ")
    }

    fn end(self) -> Result<(), String> {
        self.0.first().map_or(Ok(()), |word| Err(format!("{word:?} is one word too many")))
    }

    fn next_if_number(&mut self) -> Option<&'a str> {
        let is_number = |word: &&str| word.starts_with(|letter: char| letter.is_ascii_digit());
        self.0.first().is_some_and(is_number).then(|| self.next())
    }

    /// `3rd`, `3rd-5th`, `3rd+`, `every` or `every 3rd`.
    fn which(&mut self, default: Which) -> Result<Which, String> {
        if self.0.first().is_some_and(|word| word.eq_ignore_ascii_case("every")) {
            self.next();
            return self.next_if_number().map_or(Ok(1), ordinal).map(Which::every);
        }
        let Some(word) = self.next_if_number() else { return Ok(default) };
        let (first, last) = match (word.strip_suffix('+'), word.split_once('-')) {
            (Some(first), _) => (ordinal(first)?, u64::MAX),
            (None, Some((first, last))) => (ordinal(first)?, ordinal(last)?),
            (None, None) => return ordinal(word).map(Which::only),
        };
        if first <= last {
            Ok(Which { first, last, step: 1 })
        } else {
            Err(format!("the range {word:?} ends before it starts"))
        }
    }
}

/// A bare number is refused, because `drop 3 ack` could mean three of them.
fn ordinal(word: &str) -> Result<u64, String> {
    let lower = word.to_ascii_lowercase();
    let digits = ["st", "nd", "rd", "th"].into_iter().find_map(|end| lower.strip_suffix(end));
    digits.and_then(|digits| digits.parse().ok()).filter(|number| *number > 0).ok_or_else(|| {
        format!("{word:?} does not say which; write 3rd, 1st-3rd, 3rd+, every or every 3rd")
    })
}

impl<'a> Clauses<'a> {
    fn take(&mut self, name: &str) -> Option<Words<'a>> {
        let index = self.0.iter().position(|(word, _)| word.eq_ignore_ascii_case(name))?;
        Some(self.0.remove(index).1)
    }

    fn time(&mut self, name: &str) -> Result<Option<Duration>, String> {
        let Some(text) = self.take(name).map(|mut words| words.rest()) else { return Ok(None) };
        duration(&text, MAX_WAIT).map(Some).ok_or_else(|| {
            format!("`{name}` takes a time of up to a year, such as 2s or 500ms, not {text:?}")
        })
    }

    fn qpn(&mut self) -> Result<Option<Qpn>, String> {
        let Some(text) = self.take("qp").map(|mut words| words.rest()) else { return Ok(None) };
        let number = match text.to_ascii_lowercase().strip_prefix("0x") {
            Some(digits) => u32::from_str_radix(digits, 16),
            None => text.parse(),
        };
        (number.ok().filter(|number| Qpn::new(*number).get() == *number))
            .map(|number| Some(Qpn::new(number)))
            .ok_or_else(|| format!("`qp` takes a number of 24 bits, such as 0x4001, not {text:?}"))
    }
}
