//! The login phase (6.3).

use std::net::IpAddr;

use softrdma_iscsi::chap::{AuthError, TargetAuth};
use softrdma_iscsi::negotiation::{Negotiation, NegotiationError, Parameters, Role};
use softrdma_iscsi::pdu::{LoginRequest, LoginStatus, Stage};
use softrdma_iscsi::text::{self, Keys, TextError};
use softrdma_iscsi::{Name, NameError};

use super::{Capacity, PORTAL_GROUP};
use crate::access::Visitor;
use crate::catalog::Catalog;
use crate::{Access, Config};

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Malformed(&'static str),
    #[error(transparent)]
    Text(#[from] TextError),
    #[error(transparent)]
    Name(#[from] NameError),
    #[error(transparent)]
    Negotiation(#[from] NegotiationError),
    #[error(transparent)]
    Authentication(#[from] AuthError),
    #[error("the initiator needs a later version of iSCSI")]
    Version,
    #[error("a session has only one connection")]
    SecondConnection,
    #[error("{0} is missing")]
    Missing(&'static str),
    #[error("the session's type is unknown")]
    SessionType,
    #[error("there is no target {0}")]
    NoSuchTarget(Name),
    #[error("it is not on the allow list")]
    NotAllowed,
    #[error("the configuration changed during the login")]
    Reloaded,
    #[error("there are too many sessions")]
    TooManySessions,
}

impl Refusal {
    pub fn status(&self) -> LoginStatus {
        match self {
            Self::Malformed(_) | Self::Text(_) | Self::Name(_) | Self::Negotiation(_) => {
                LoginStatus::INITIATOR_ERROR
            }
            // 9.2.
            Self::Authentication(AuthError::Key(_)) => LoginStatus::MISSING_PARAMETER,
            Self::Authentication(_) => LoginStatus::AUTHENTICATION_FAILED,
            Self::Version => LoginStatus::UNSUPPORTED_VERSION,
            Self::SecondConnection => LoginStatus::NO_SUCH_SESSION,
            Self::Missing(_) => LoginStatus::MISSING_PARAMETER,
            Self::SessionType => LoginStatus::SESSION_TYPE_NOT_SUPPORTED,
            Self::NoSuchTarget(_) => LoginStatus::TARGET_NOT_FOUND,
            Self::NotAllowed => LoginStatus::AUTHORIZATION_FAILED,
            Self::TooManySessions | Self::Reloaded => LoginStatus::OUT_OF_RESOURCES,
        }
    }
}

#[derive(Clone)]
pub struct Identity {
    pub visitor: Visitor,
    /// `None` for discovery.
    pub target: Option<Name>,
}

/// The answer to one request.
#[derive(Default)]
pub struct Reply {
    pub text: Vec<u8>,
    /// Whether the login moves on to the stage that the request names.
    pub transits: bool,
    /// If that is the full feature phase.
    pub result: Option<(Identity, Parameters)>,
}

pub struct Login {
    /// libiscsi's iSER announces immediate data that it does not send, and has small buffers.
    pub is_libiscsi: bool,
    capacity: Capacity,
    address: IpAddr,
    /// Whether it gets by without CHAP. That is settled by the first request.
    is_anonymous: Option<bool>,
    stage: Option<Stage>,
    identity: Option<Identity>,
    authentication: TargetAuth,
    negotiation: Negotiation,
    /// From requests that said that they continue.
    text: Vec<u8>,
}

impl Login {
    pub fn new(config: &Config, capacity: Capacity, address: IpAddr) -> Self {
        let preferences = capacity.preferences(config.unsolicited_data);
        Self {
            is_libiscsi: false,
            capacity,
            address,
            is_anonymous: None,
            stage: None,
            identity: None,
            authentication: TargetAuth::default(),
            negotiation: Negotiation::new(Role::Target, preferences),
            text: Vec::new(),
        }
    }

    pub fn has_begun(&self) -> bool {
        self.stage.is_some()
    }

    pub fn initiator(&self) -> Option<&Name> {
        self.identity.as_ref().map(|identity| &identity.visitor.name)
    }

    pub fn step(
        &mut self,
        catalog: &Catalog,
        request: &LoginRequest,
        data: &[u8],
    ) -> Result<Reply, Refusal> {
        self.check(request)?;
        self.text.extend_from_slice(data);
        require(self.text.len() <= text::MAX_LENGTH, "the keys are too long")?;
        if request.continues {
            return Ok(Reply::default());
        }
        let (keys, mut answer) = (Keys::parse(&std::mem::take(&mut self.text))?, Keys::new());
        let mut identity = match &self.identity {
            Some(identity) => identity.clone(),
            None => self.identity.insert(identify(&keys, self.address, &mut answer)?).clone(),
        };
        let rules = identity.rules(catalog)?;
        let mut secrets: Vec<_> = rules.iter().filter_map(|it| it.secrets.as_ref()).collect();
        // Discovery shows the targets without secrets to one that has none.
        let may_stay_unknown = secrets.len() < rules.len();
        let wants_no_chap = secrets.is_empty() || !TargetAuth::is_offered(&keys);
        let is_anonymous = *self.is_anonymous.get_or_insert(may_stay_unknown && wants_no_chap);
        if is_anonymous {
            secrets.clear();
        }
        if request.stage == Stage::SECURITY {
            self.authentication.step(&secrets, &keys, &mut answer)?;
        }
        identity.visitor.proven = self.authentication.proven().cloned();
        let is_trusted = is_anonymous || identity.visitor.proven.is_some();
        // No other initiator declares TCP's segment length for iSER, where it means nothing.
        if self.capacity.is_rdma()
            && keys.get("RDMAExtensions") == Some("Yes")
            && keys.get("MaxRecvDataSegmentLength").is_some()
        {
            self.is_libiscsi = true;
            self.negotiation.refuse_unsolicited_data();
        }
        self.negotiation.absorb(&keys, &mut answer)?;
        if request.stage == Stage::OPERATIONAL {
            is_trusted.then_some(()).ok_or(AuthError::ChapRequired)?;
            self.negotiation.declare(&mut answer);
        }
        let (text, transits) = (answer.encode(), request.transits && is_trusted);
        require(text.len() <= Capacity::DEFAULT_SEGMENT, "there are too many keys")?;
        if transits {
            self.stage = Some(request.next_stage);
        }
        let is_over = self.stage == Some(Stage::FULL_FEATURE);
        let result = is_over.then(|| self.finish(identity)).transpose()?;
        Ok(Reply { text, transits, result })
    }

    fn check(&mut self, request: &LoginRequest) -> Result<(), Refusal> {
        let LoginRequest { stage, next_stage, transits, continues, .. } = *request;
        let is_expected = stage == *self.stage.get_or_insert(stage);
        if request.version_min > 0 {
            return Err(Refusal::Version);
        }
        if request.tsih != 0 {
            return Err(Refusal::SecondConnection);
        }
        let leads_on = next_stage == Stage::FULL_FEATURE
            || (stage, next_stage) == (Stage::SECURITY, Stage::OPERATIONAL);
        let is_stage = matches!(stage, Stage::SECURITY | Stage::OPERATIONAL);
        let is_sound = is_expected && is_stage && (!transits || leads_on && !continues);
        require(is_sound, "the stages are out of order")
    }

    fn finish(&self, identity: Identity) -> Result<(Identity, Parameters), Refusal> {
        let parameters = self.negotiation.finish();
        // Linux discovers over RDMA without negotiating that.
        if self.capacity.is_rdma() && !parameters.rdma_extensions && identity.target.is_some() {
            return Err(Refusal::Missing("RDMAExtensions=Yes"));
        }
        require(!parameters.hello_required, "the iSER Hello exchange is not supported")?;
        require(self.capacity.window(&parameters) > 0, "a first burst would have too many PDUs")?;
        Ok((identity, parameters))
    }
}

impl Identity {
    /// Those of the targets that it asks for, and whose allow lists it is on. There is at least one.
    fn rules<'a>(&self, catalog: &'a Catalog) -> Result<Vec<&'a Access>, Refusal> {
        let mut allowing = catalog.iter().filter(|(_, entry)| entry.access.allows(&self.visitor));
        let is_asked = |name| self.target.as_ref().is_none_or(|target| target == name);
        let asked = allowing.clone().filter(|(name, _)| is_asked(*name));
        let rules: Vec<_> = asked.map(|(_, entry)| &entry.access).collect();
        match &self.target {
            _ if !rules.is_empty() => Ok(rules),
            Some(name) if !catalog.contains_key(name) && allowing.next().is_some() => {
                Err(Refusal::NoSuchTarget(name.clone()))
            }
            _ => Err(Refusal::NotAllowed),
        }
    }
}

fn identify(keys: &Keys, address: IpAddr, answer: &mut Keys) -> Result<Identity, Refusal> {
    let name = |key| Ok::<_, Refusal>(Name::of_peer(keys.get(key).ok_or(Refusal::Missing(key))?)?);
    let visitor = Visitor { name: name("InitiatorName")?, address, proven: None };
    let target = match keys.get("SessionType") {
        Some("Discovery") => None,
        Some("Normal") | None => Some(name("TargetName")?),
        Some(_) => return Err(Refusal::SessionType),
    };
    if target.is_some() {
        answer.push("TargetPortalGroupTag", PORTAL_GROUP);
    }
    Ok(Identity { visitor, target })
}

fn require(condition: bool, complaint: &'static str) -> Result<(), Refusal> {
    condition.then_some(()).ok_or(Refusal::Malformed(complaint))
}
