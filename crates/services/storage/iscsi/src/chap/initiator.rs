use super::{ALGORITHM, Algorithm, AuthError, Challenge, METHOD};
use crate::secrets::Secrets;
use crate::text::Keys;

/// The initiator's side. `start` fills the first request, and `step` answers each response of the
/// security stage. Ask to leave the stage when `may_transit`, and call `finish` on leaving it.
#[derive(Debug)]
pub struct InitiatorAuth {
    secrets: Option<Secrets>,
    awaits: Awaits,
}

#[derive(Debug)]
enum Awaits {
    Method,
    Challenge,
    Proof(Challenge),
    Nothing,
}

impl InitiatorAuth {
    pub fn start(secrets: Option<Secrets>, request: &mut Keys) -> Self {
        let (methods, awaits) = match &secrets {
            None => ("None", Awaits::Nothing),
            Some(secrets) if secrets.target().is_some() => ("CHAP", Awaits::Method),
            Some(_) => ("CHAP,None", Awaits::Method),
        };
        request.push(METHOD, methods);
        Self { secrets, awaits }
    }

    pub fn step(&mut self, response: &Keys, request: &mut Keys) -> Result<(), AuthError> {
        let method = response.get(METHOD);
        let Some(secrets) = &self.secrets else {
            return method.is_none_or(|it| it == "None").then_some(()).ok_or(AuthError::NoSecrets);
        };
        self.awaits = match &self.awaits {
            Awaits::Method if method == Some("CHAP") => {
                // MD5 comes first because tgt takes 7 to mean SHA-1.
                let (first, second) = (Algorithm::Md5 as u8, Algorithm::Sha256 as u8);
                request.push(ALGORITHM, format_args!("{first},{second}"));
                Awaits::Challenge
            }
            Awaits::Method if secrets.target().is_some() => return Err(AuthError::ChapRequired),
            Awaits::Method | Awaits::Nothing => Awaits::Nothing,
            Awaits::Challenge => {
                let algorithm = Algorithm::choose(response)?;
                Challenge::parse(algorithm, response)?.answer(secrets.first_initiator(), request);
                match secrets.target() {
                    Some(_) => Awaits::Proof(Challenge::issue(algorithm, request)),
                    None => Awaits::Nothing,
                }
            }
            Awaits::Proof(challenge) => {
                challenge.verify(response, |user| secrets.target().filter(|it| it.user == user))?;
                Awaits::Nothing
            }
        };
        Ok(())
    }

    pub fn may_transit(&self) -> bool {
        matches!(self.awaits, Awaits::Proof(_) | Awaits::Nothing)
    }

    /// Fails if the target has left the stage without the proof that we require.
    pub fn finish(&self) -> Result<(), AuthError> {
        let is_mutual = self.secrets.as_ref().is_some_and(|secrets| secrets.target().is_some());
        let is_proven = matches!(self.awaits, Awaits::Nothing);
        (is_proven || !is_mutual).then_some(()).ok_or(AuthError::ChapRequired)
    }
}
