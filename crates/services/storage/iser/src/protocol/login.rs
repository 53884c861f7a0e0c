//! The login (6.3): the security stage, then the operational stage.

use softrdma_iscsi::chap::{AuthError, InitiatorAuth};
use softrdma_iscsi::negotiation::{Negotiation, Parameters, Preferences, Role};
use softrdma_iscsi::pdu::{LoginRequest, LoginStatus, Numbering, Response, Stage};
use softrdma_iscsi::secrets::Secrets;
use softrdma_iscsi::text::{self, Keys};
use softrdma_iscsi::{CmdSn, Name};

use super::SESSION_TAG;
use crate::{Error, ErrorKind, Result};

/// The longest data segment in either direction, which is also the limit during a login (13.12).
pub const SEGMENT_LENGTH: usize = 8192;
const MAX_BURST_LENGTH: u32 = 1 << 20;
const MAX_EXCHANGES: u32 = 32;
const FIRST_CMD_SN: CmdSn = CmdSn(1);

/// Who logs in to what.
#[derive(Clone, Debug)]
pub struct Identity {
    pub initiator: Name,
    /// `None` for discovery.
    pub target: Option<Name>,
    pub secrets: Option<Secrets>,
    /// Logging in again with the same one makes the target end the old session's tasks (6.3.5).
    pub isid: [u8; 6],
}

/// Where a login leaves the connection.
#[derive(Clone, Copy, Debug)]
pub struct Established {
    pub parameters: Parameters,
    pub cmd_sn: CmdSn,
    /// Of the last login response.
    pub numbering: Numbering,
}

pub enum Progress {
    Send(LoginRequest, Vec<u8>),
    Done(Established),
}

pub struct Login {
    request: LoginRequest,
    auth: InitiatorAuth,
    negotiation: Negotiation,
    is_discovery: bool,
    text: Vec<u8>,
    exchanges: u32,
}

impl Login {
    /// Also returns the first request and its text.
    pub fn start(identity: &Identity, unexpected_pdus: u32) -> (Self, LoginRequest, Vec<u8>) {
        let mut keys = Keys::new();
        keys.push("InitiatorName", &identity.initiator);
        keys.push("SessionType", if identity.target.is_some() { "Normal" } else { "Discovery" });
        identity.target.iter().for_each(|target| keys.push("TargetName", target));
        let login = Self {
            request: LoginRequest {
                stage: Stage::SECURITY,
                isid: identity.isid,
                tag: SESSION_TAG,
                cmd_sn: FIRST_CMD_SN,
                ..LoginRequest::default()
            },
            auth: InitiatorAuth::start(identity.secrets.clone(), &mut keys),
            negotiation: Negotiation::new(Role::Initiator, preferences(unexpected_pdus)),
            is_discovery: identity.target.is_none(),
            text: Vec::new(),
            exchanges: 0,
        };
        let request = login.next_request();
        (login, request, keys.encode())
    }

    pub fn handle(&mut self, response: &Response, data: &[u8]) -> Result<Progress> {
        let Response::LoginResponse(response) = response else {
            return Err(Error::protocol("it answered a login with another PDU"));
        };
        if response.status != LoginStatus::SUCCESS {
            return Err(refusal(response.status, data));
        }
        self.exchanges += 1;
        if self.exchanges > MAX_EXCHANGES {
            return Err(Error::protocol("the login does not end"));
        }
        self.request.exp_stat_sn = response.numbering.stat_sn.next();
        let Some(keys) = gather(&mut self.text, data, response.continues)? else {
            return Ok(Progress::Send(self.request, Vec::new()));
        };

        let mut answers = Keys::new();
        let is_security = self.request.stage == Stage::SECURITY;
        if is_security {
            self.auth.step(&keys, &mut answers).map_err(authentication)?;
        }
        self.negotiation.absorb(&keys, &mut answers).map_err(Error::protocol)?;
        match (response.transits, is_security, response.next_stage) {
            (false, ..) => {}
            (true, true, Stage::OPERATIONAL) => {
                self.auth.finish().map_err(authentication)?;
                self.request.stage = Stage::OPERATIONAL;
                self.negotiation.offer(self.is_discovery, &mut answers);
            }
            (true, false, Stage::FULL_FEATURE) => return self.finish(response.numbering),
            _ => return Err(Error::protocol("it went to a login stage that was not asked for")),
        }
        match answers.encode() {
            text if text.len() > SEGMENT_LENGTH => Err(Error::protocol("it offers too many keys")),
            text => Ok(Progress::Send(self.next_request(), text)),
        }
    }

    fn next_request(&self) -> LoginRequest {
        let (transits, next_stage) = match self.request.stage {
            Stage::SECURITY if self.auth.may_transit() => (true, Stage::OPERATIONAL),
            Stage::SECURITY => (false, Stage::default()),
            _ => (true, Stage::FULL_FEATURE),
        };
        LoginRequest { transits, next_stage, ..self.request }
    }

    fn finish(&self, numbering: Numbering) -> Result<Progress> {
        let parameters = self.negotiation.finish();
        if !parameters.rdma_extensions && !self.is_discovery {
            return Err(Error::new(ErrorKind::Unsupported, "the target does not agree to iSER"));
        }
        Ok(Progress::Done(Established { parameters, cmd_sn: FIRST_CMD_SN, numbering }))
    }
}

pub(super) fn preferences(unexpected_pdus: u32) -> Preferences {
    Preferences {
        rdma: true,
        digests: false,
        // The target reads a long write straight from its buffer, which beats Data-Out's copies.
        initial_r2t: true,
        immediate_data: true,
        max_burst_length: MAX_BURST_LENGTH,
        first_burst_length: SEGMENT_LENGTH as u32,
        max_outstanding_r2t: 1,
        receive_segment_length: SEGMENT_LENGTH as u32,
        send_segment_length: SEGMENT_LENGTH as u32,
        unexpected_pdus,
    }
}

/// Adds a PDU's text to that of those which it continues, and gives the keys once all is there.
pub fn gather(text: &mut Vec<u8>, data: &[u8], continues: bool) -> Result<Option<Keys>> {
    if text.len() + data.len() > text::MAX_LENGTH {
        return Err(Error::other(format_args!(
            "the target's text exceeds {} bytes",
            text::MAX_LENGTH
        )));
    }
    text.extend(data);
    if continues {
        return Ok(None);
    }
    Keys::parse(&std::mem::take(text)).map(Some).map_err(Error::protocol)
}

fn authentication(error: AuthError) -> Error {
    Error::new(ErrorKind::Authentication, error)
}

fn refusal(status: LoginStatus, data: &[u8]) -> Error {
    let (kind, advice) = match status {
        LoginStatus::MOVED_TEMPORARILY | LoginStatus::MOVED_PERMANENTLY => {
            let keys = Keys::parse(data).unwrap_or_default();
            let place = keys.get("TargetAddress").unwrap_or_default();
            return Error::new(
                ErrorKind::NotFound,
                format_args!("the target has moved to {place:?}"),
            );
        }
        LoginStatus::AUTHENTICATION_FAILED => {
            (ErrorKind::Authentication, " (the CHAP secrets are missing or wrong)")
        }
        LoginStatus::AUTHORIZATION_FAILED => {
            (ErrorKind::Authentication, " (it does not admit this initiator's name)")
        }
        // tgt says this to an initiator that is not on its list.
        LoginStatus::TARGET_NOT_FOUND | LoginStatus::TARGET_REMOVED => {
            (ErrorKind::NotFound, " (or hidden from this initiator's name)")
        }
        _ => (ErrorKind::Other, ""),
    };
    Error::new(kind, format_args!("the target refused the login: {status}{advice}"))
}

#[cfg(test)]
mod tests {
    use softrdma_iscsi::pdu::LoginResponse;

    use super::*;

    #[test]
    fn a_login_ends_after_32_exchanges_or_64_kib_of_keys() {
        let initiator = Name::of_peer("a").unwrap();
        let identity = Identity { initiator, target: None, secrets: None, isid: [0; 6] };
        let endless = LoginResponse { continues: true, ..Default::default() }.into();
        for (length, allowed, complaint) in [(0, 32, "does not end"), (8192, 8, "65536 bytes")] {
            let (mut login, text) = (Login::start(&identity, 2).0, vec![b'a'; length]);
            assert!((0..allowed).all(|_| login.handle(&endless, &text).is_ok()));
            let error = login.handle(&endless, &text).err().unwrap();
            assert!(error.to_string().contains(complaint), "{error}");
        }
    }
}
