//! Negotiating a session's operational keys, at either end (RFC 7143 §6.2).

mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;

pub use table::MAX_LENGTH;
use table::{Key, Rule};

use crate::chap::is_security_key;
use crate::text::Keys;

/// The characters of a peer's value that an error repeats, and so puts in a log.
const MAX_QUOTED: usize = 40;

/// Keys that say who logs in to what. The login reads them itself, and they get no answer.
const IDENTITY: [&str; 8] = [
    "InitiatorName",
    "InitiatorAlias",
    "SessionType",
    "TargetName",
    "TargetAlias",
    "TargetAddress",
    "TargetPortalGroupTag",
    "X#NodeArchitecture",
];
/// Two that are obsolete (§13.25), and one that has no place in a login (§13.3).
const REJECTED: [&str; 3] = ["IFMarkInt", "OFMarkInt", "SendTargets"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Initiator,
    Target,
}

/// The most that one end will agree to. Both keep to one connection and error recovery level 0.
#[derive(Clone, Copy, Debug)]
pub struct Preferences {
    /// Whether the connection is over RDMA.
    pub rdma: bool,
    /// Whether to offer CRC32C ahead of None, and to accept it. Never over RDMA.
    pub digests: bool,
    pub initial_r2t: bool,
    pub immediate_data: bool,
    pub max_burst_length: u32,
    pub first_burst_length: u32,
    pub max_outstanding_r2t: u32,
    /// The longest data segment that we can receive.
    pub receive_segment_length: u32,
    /// The longest data segment that we would send. Only iSER negotiates it.
    pub send_segment_length: u32,
    /// How many unexpected PDUs we have receives for: 2 or more. Only iSER declares it.
    pub unexpected_pdus: u32,
}

/// What a login settled, as one end sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameters {
    pub rdma_extensions: bool,
    pub header_digest: bool,
    pub data_digest: bool,
    pub initial_r2t: bool,
    pub immediate_data: bool,
    pub max_burst_length: u32,
    pub first_burst_length: u32,
    pub max_outstanding_r2t: u32,
    /// The longest data segment that the peer may send.
    pub receive_segment_length: u32,
    /// The longest data segment that we may send.
    pub send_segment_length: u32,
    /// How many unexpected PDUs we may have outstanding, if the peer declared a limit.
    pub peer_unexpected_pdus: Option<NonZeroU32>,
    /// Whether the initiator will send an iSER Hello.
    pub hello_required: bool,
    /// Whether the initiator's write address points past its immediate and unsolicited data.
    pub tagged_buffer_for_solicited_data_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the peer's {key}={value:?} is not allowed")]
pub struct NegotiationError {
    key: &'static str,
    value: String,
}

impl NegotiationError {
    fn new(key: Key, value: &str) -> Self {
        Self { key: key.name(), value: value.chars().take(MAX_QUOTED).collect() }
    }
}

impl Parameters {
    /// Takes a key that comes after the login, when only declarations can change (§6.4).
    pub fn amend(&mut self, name: &str, value: &str, out: &mut Keys) {
        match Key::named(name) {
            // RFC 7145 §6.2.
            Some(Key::MaxRecvDataSegmentLength) if self.rdma_extensions => {}
            Some(key @ Key::MaxRecvDataSegmentLength) => match key.rule().settle(0, value) {
                Some(length) => self.send_segment_length = length,
                None => out.push(name, "Reject"),
            },
            None if name == "InitiatorAlias" => {}
            None if !is_left_to_login(name) && !REJECTED.contains(&name) => {
                out.push(name, "NotUnderstood");
            }
            _ => out.push(name, "Reject"),
        }
    }
}

fn is_left_to_login(name: &str) -> bool {
    is_security_key(name) || IDENTITY.contains(&name)
}

/// An initiator calls `offer` once in the operational stage. Both ends `absorb` every list of keys
/// that they get, and end with `finish`.
#[derive(Clone, Debug)]
pub struct Negotiation {
    role: Role,
    preferences: Preferences,
    /// Keys that we have offered or declared.
    sent: BTreeSet<Key>,
    /// Results, and what the peer declared.
    settled: BTreeMap<Key, u32>,
}

impl Negotiation {
    pub fn new(role: Role, preferences: Preferences) -> Self {
        Self { role, preferences, sent: BTreeSet::new(), settled: BTreeMap::new() }
    }

    /// Wants all of a write's data to be asked for. It comes before the keys that it affects.
    pub fn refuse_unsolicited_data(&mut self) {
        (self.preferences.initial_r2t, self.preferences.immediate_data) = (true, false);
    }

    /// Adds our offers and declarations. A discovery session uses TCP's keys even over RDMA, as
    /// Linux's does.
    pub fn offer(&mut self, is_discovery: bool, out: &mut Keys) {
        use Key::*;
        let mut keys = vec![DefaultTime2Wait, DefaultTime2Retain, ErrorRecoveryLevel];
        if !is_discovery {
            keys.extend([MaxConnections, InitialR2T, ImmediateData, MaxBurstLength]);
            keys.extend([FirstBurstLength, MaxOutstandingR2T, DataPDUInOrder, DataSequenceInOrder]);
        }
        if self.preferences.rdma && !is_discovery {
            keys.extend([RDMAExtensions, TargetRecvDataSegmentLength]);
            keys.extend([InitiatorRecvDataSegmentLength, MaxOutstandingUnexpectedPDUs]);
        } else {
            keys.extend([HeaderDigest, DataDigest, MaxRecvDataSegmentLength]);
        }
        keys.into_iter().for_each(|key| self.send(key, out));
    }

    /// Adds the target's declarations, once. It calls this after `absorb` in the operational stage.
    pub fn declare(&mut self, out: &mut Keys) {
        if self.value(Key::RDMAExtensions) == 0 {
            self.send(Key::MaxRecvDataSegmentLength, out);
        } else if self.settled.contains_key(&Key::MaxOutstandingUnexpectedPDUs) {
            // Only to an initiator that knows the key: open-iscsi fails a login over any other.
            self.send(Key::MaxOutstandingUnexpectedPDUs, out);
        }
    }

    /// Takes the answers to our offers, and answers the peer's in `out`. Keys of authentication and
    /// identity are left to the caller.
    pub fn absorb(&mut self, keys: &Keys, out: &mut Keys) -> Result<(), NegotiationError> {
        for (name, value) in keys.iter() {
            let is_refusal = ["NotUnderstood", "Irrelevant", "Reject"].contains(&value);
            if is_refusal || is_left_to_login(name) {
                continue;
            }
            match Key::named(name) {
                Some(key) => self.settle(key, value, out)?,
                None if REJECTED.contains(&name) => out.push(name, "Reject"),
                None => out.push(name, "NotUnderstood"),
            }
        }
        Ok(())
    }

    pub fn finish(&self) -> Parameters {
        let flag = |key| self.value(key) == 1;
        let (receive_segment_length, send_segment_length) = if flag(Key::RDMAExtensions) {
            let ours = self.own_segment_key();
            let both = [Key::InitiatorRecvDataSegmentLength, Key::TargetRecvDataSegmentLength];
            (self.value(ours), self.value(both[usize::from(both[0] == ours)]))
        } else {
            let key = Key::MaxRecvDataSegmentLength;
            let is_declared = self.sent.contains(&key);
            (if is_declared { self.preference(key) } else { key.default() }, self.value(key))
        };
        let max_burst_length = self.value(Key::MaxBurstLength);
        Parameters {
            rdma_extensions: flag(Key::RDMAExtensions),
            header_digest: flag(Key::HeaderDigest),
            data_digest: flag(Key::DataDigest),
            initial_r2t: flag(Key::InitialR2T),
            immediate_data: flag(Key::ImmediateData),
            max_burst_length,
            first_burst_length: self.value(Key::FirstBurstLength).min(max_burst_length),
            max_outstanding_r2t: self.value(Key::MaxOutstandingR2T),
            receive_segment_length,
            send_segment_length,
            peer_unexpected_pdus: NonZeroU32::new(self.value(Key::MaxOutstandingUnexpectedPDUs)),
            hello_required: flag(Key::iSERHelloRequired),
            tagged_buffer_for_solicited_data_only: flag(Key::TaggedBufferForSolicitedDataOnly),
        }
    }

    fn send(&mut self, key: Key, out: &mut Keys) {
        if self.settled.contains_key(&key) && !key.rule().is_declared() || !self.sent.insert(key) {
            return;
        }
        match (key.rule(), self.preference(key)) {
            (Rule::Digest, 1) => out.push(key.name(), "CRC32C,None"),
            (rule, value) => out.push(key.name(), rule.spell(value)),
        }
    }

    fn settle(&mut self, key: Key, value: &str, out: &mut Keys) -> Result<(), NegotiationError> {
        let rule = key.rule();
        let wants_answer = !rule.is_declared() && !self.sent.contains(&key);
        match rule.settle(self.preference(key), value) {
            Some(result) => {
                // §6.3 forbids any second try. One that changes nothing does no harm.
                if self.settled.insert(key, result).is_some_and(|earlier| earlier != result) {
                    return Err(NegotiationError::new(key, value));
                }
                if wants_answer {
                    out.push(key.name(), rule.spell(result));
                }
            }
            None if wants_answer => out.push(key.name(), "Reject"),
            None => return Err(NegotiationError::new(key, value)),
        }
        Ok(())
    }

    fn value(&self, key: Key) -> u32 {
        self.settled.get(&key).copied().unwrap_or(key.default())
    }

    fn own_segment_key(&self) -> Key {
        match self.role {
            Role::Initiator => Key::InitiatorRecvDataSegmentLength,
            Role::Target => Key::TargetRecvDataSegmentLength,
        }
    }

    fn preference(&self, key: Key) -> u32 {
        use Key::*;
        let ours = &self.preferences;
        match key {
            HeaderDigest | DataDigest => (ours.digests && !ours.rdma).into(),
            DefaultTime2Wait | DefaultTime2Retain => 0,
            InitialR2T => ours.initial_r2t.into(),
            ImmediateData => ours.immediate_data.into(),
            MaxBurstLength => ours.max_burst_length,
            FirstBurstLength => ours.first_burst_length.min(self.burst_limit()),
            MaxOutstandingR2T => ours.max_outstanding_r2t,
            RDMAExtensions => ours.rdma.into(),
            MaxRecvDataSegmentLength => ours.receive_segment_length,
            _ if key == self.own_segment_key() => ours.receive_segment_length,
            TargetRecvDataSegmentLength | InitiatorRecvDataSegmentLength => {
                ours.send_segment_length
            }
            MaxOutstandingUnexpectedPDUs => ours.unexpected_pdus,
            _ => key.default(),
        }
    }

    /// RFC 7143 §13.14: the first burst may not exceed the longest.
    fn burst_limit(&self) -> u32 {
        *self.settled.get(&Key::MaxBurstLength).unwrap_or(&self.preferences.max_burst_length)
    }
}

#[cfg(test)]
mod tests;
