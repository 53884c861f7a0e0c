//! The parts of a rule that say where it strikes: `on soft1` and `to host3`.

use std::net::IpAddr;

use softrdma_link::Peers;

use crate::config::check_name;

/// Joins the addresses of one peer.
const AND: &str = "+";

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Scope {
    pub device: Option<String>,
    pub peers: Peers,
}

/// A rule's words, with `on` and `to` apart from what `=` or `:` joins to them. An IPv6 address stays whole.
fn words(rule: &str) -> impl Iterator<Item = &str> {
    let parts = rule.split(|it: char| it.is_whitespace() || it == '=').flat_map(|word| match word
        .split_once(':')
        .filter(|(first, _)| is_on(first) || is_to(first))
    {
        Some((first, rest)) => [first, rest],
        None => [word, ""],
    });
    parts.filter(|word| !word.is_empty())
}

fn is_on(word: &str) -> bool {
    word.eq_ignore_ascii_case("on")
}

fn is_to(word: &str) -> bool {
    word.eq_ignore_ascii_case("to")
}

pub(super) fn is_in(rule: &str) -> bool {
    words(rule).any(|word| is_on(word) || is_to(word))
}

/// Gives the rest of the rule too. A peer must be given by its addresses.
pub(super) fn take_from(rule: &str) -> Result<(Scope, String), String> {
    let (mut scope, mut rest, mut words) = (Scope::default(), Vec::new(), words(rule).peekable());
    let is_qp =
        |word: &&str| word.split(':').next().is_some_and(|it| it.eq_ignore_ascii_case("qp"));
    while let Some(word) = words.next() {
        if !(is_to(word) || is_on(word) && !words.peek().is_some_and(is_qp)) {
            rest.push(word);
            continue;
        }
        let value = words.next().ok_or_else(|| format!("something is missing after {word:?}"))?;
        let is_repeated = match is_on(word) {
            true => check_name(value).map(|()| scope.device.replace(value.into()).is_some())?,
            false => std::mem::replace(&mut scope.peers, addresses(value)?) != Peers::All,
        };
        if is_repeated {
            return Err(format!("{word:?} comes twice"));
        }
    }
    Ok((scope, rest.join(" ")))
}

fn addresses(peer: &str) -> Result<Peers, String> {
    let each = peer.split(AND).map(|ip| ip.parse::<IpAddr>().map(Into::into));
    let all = each.collect::<Result<_, _>>();
    all.map(Peers::Only).map_err(|_| format!("{peer:?} is not an IP address"))
}

/// The rule, with its peer's addresses in place of a name. This may wait for the resolver.
pub(super) fn resolve(rule: &str) -> Result<String, String> {
    let mut resolved = Vec::<String>::new();
    for word in words(rule) {
        if !resolved.last().is_some_and(|last| is_to(last)) || addresses(word).is_ok() {
            resolved.push(word.into());
            continue;
        }
        let found = softrdma_os::look_up(word, 0).ok().filter(|found| !found.is_empty());
        let found = found.ok_or_else(|| {
            format!("{word:?} is neither an IP address nor a name that resolves to one")
        })?;
        resolved.push(found.iter().map(|it| it.ip().to_string()).collect::<Vec<_>>().join(AND));
    }
    Ok(resolved.join(" "))
}
