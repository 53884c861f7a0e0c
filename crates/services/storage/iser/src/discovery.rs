//! A discovery session, which asks a portal for its targets (RFC 7143 appendix C).

use std::time::Instant;

use softrdma_iscsi::pdu::{LogoutRequest, Response, TextRequest};
use softrdma_iscsi::text::Keys;
use softrdma_iscsi::{Name, TransferTag};

use crate::initiator::Settings;
use crate::protocol::{Established, LOGOUT_TIMEOUT, Login, Progress, SESSION_TAG, gather};
use crate::wire::{Received, Wire};
use crate::{Error, ErrorKind, Result};

struct Discovery {
    wire: Wire,
    deadline: Instant,
}

pub fn targets(settings: &Settings) -> Result<Vec<String>> {
    let wire = Wire::connect(&settings.device, settings.portal, settings.depths)?;
    let discovery = Discovery { wire, deadline: Instant::now() + settings.login_timeout() };
    let keys = discovery.send_targets(discovery.log_in(settings)?)?;
    let names = keys.iter().filter(|(key, _)| *key == "TargetName");
    let check =
        |(_, name)| Name::of_peer(name).map(|name| name.to_string()).map_err(Error::protocol);
    names.map(check).collect()
}

impl Discovery {
    fn log_in(&self, settings: &Settings) -> Result<Established> {
        let (mut login, mut request, mut text) =
            Login::start(&settings.identity, settings.depths.unexpected);
        loop {
            self.wire.send(request, &text)?;
            let Received { response, data, .. } = self.receive()?;
            (request, text) = match login.handle(&response, &data)? {
                Progress::Send(request, text) => (request, text),
                Progress::Done(established) => return Ok(established),
            };
        }
    }

    fn send_targets(&self, login: Established) -> Result<Keys> {
        let mut request = TextRequest {
            is_final: true,
            tag: SESSION_TAG,
            transfer_tag: TransferTag::RESERVED,
            cmd_sn: login.cmd_sn,
            exp_stat_sn: login.numbering.stat_sn.next(),
            ..TextRequest::default()
        };
        self.wire.send(request, b"SendTargets=All\0")?;
        let mut text = Vec::new();
        loop {
            let Received { response, data, .. } = self.receive()?;
            let response = match response {
                Response::TextResponse(response) => response,
                Response::NopIn(_) | Response::AsyncMessage(_) => continue,
                _ => return Err(Error::other("the target did not answer SendTargets")),
            };
            request.cmd_sn = request.cmd_sn.next();
            request.exp_stat_sn = response.numbering.stat_sn.next();
            if let Some(keys) = gather(&mut text, &data, !response.is_final)? {
                self.log_out(&request);
                return Ok(keys);
            }
            (request.lun, request.transfer_tag) = (response.lun, response.transfer_tag);
            self.wire.send(request, &[])?;
        }
    }

    /// The answer is complete, so a failure here costs nothing.
    fn log_out(&self, &TextRequest { tag, cmd_sn, exp_stat_sn, .. }: &TextRequest) {
        let request =
            LogoutRequest { is_immediate: true, tag, cmd_sn, exp_stat_sn, ..Default::default() };
        let _ = self.wire.send(request, &[]).and_then(|()| self.wire.receive(LOGOUT_TIMEOUT));
    }

    fn receive(&self) -> Result<Received> {
        let left = self.deadline.checked_duration_since(Instant::now());
        let received =
            left.map_or(Ok(None), |left| self.wire.receive_login(left, ErrorKind::Authentication))?;
        received.ok_or_else(|| Error::connection("the target does not answer"))
    }
}
