//! Who may use a target.

use std::net::IpAddr;

use ipnet::IpNet;
use softrdma_iscsi::Name;
use softrdma_iscsi::secrets::{Credential, Secrets};

#[derive(Clone, Debug, Default)]
pub struct Access {
    /// With these, every login needs CHAP.
    pub secrets: Option<Secrets>,
    /// An initiator must match one of the names, if there are any, and likewise the networks.
    pub allowed: Vec<Allowed>,
}

/// An entry of the allow list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Allowed {
    Name(Name),
    Network(IpNet),
}

/// An initiator, as far as it is known.
#[derive(Clone, Debug)]
pub struct Visitor {
    pub name: Name,
    pub address: IpAddr,
    pub proven: Option<Credential>,
}

impl Access {
    pub(crate) fn allows_address(&self, address: IpAddr) -> bool {
        self.matches(|entry| match entry {
            Allowed::Name(_) => None,
            Allowed::Network(network) => Some(network.contains(&address)),
        })
    }

    /// Whether it is on the allow list, whatever it knows.
    pub(crate) fn allows(&self, visitor: &Visitor) -> bool {
        self.allows_address(visitor.address)
            && self.matches(|entry| match entry {
                Allowed::Name(name) => Some(*name == visitor.name),
                Allowed::Network(_) => None,
            })
    }

    /// Whether it may log in, and so may see the target.
    pub(crate) fn admits(&self, visitor: &Visitor) -> bool {
        self.accepts(visitor, |listed, proven| listed == proven)
    }

    /// Whether a session may go on. It outlasts a change of its user's secret.
    pub(crate) fn keeps(&self, visitor: &Visitor) -> bool {
        self.accepts(visitor, |_, _| true)
    }

    fn accepts(&self, visitor: &Visitor, is_good: fn(&Credential, &Credential) -> bool) -> bool {
        let is_known = |secrets: &Secrets| {
            let proven = visitor.proven.as_ref()?;
            Some(is_good(secrets.initiator(&proven.user)?, proven))
        };
        self.allows(visitor) && self.secrets.as_ref().is_none_or(|it| is_known(it) == Some(true))
    }

    /// An entry of the other kind has no verdict.
    fn matches(&self, verdict: impl Fn(&Allowed) -> Option<bool>) -> bool {
        self.allowed.iter().filter_map(verdict).max().unwrap_or(true)
    }
}
