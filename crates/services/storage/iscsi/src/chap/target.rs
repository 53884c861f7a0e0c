use super::{ALGORITHM, Algorithm, AuthError, CHALLENGE, Challenge, IDENTIFIER, METHOD};
use crate::secrets::{Credential, Secrets};
use crate::text::Keys;

/// The target's side: `step` answers each request of the security stage.
#[derive(Debug, Default)]
pub struct TargetAuth(Awaits);

#[derive(Debug, Default)]
enum Awaits {
    #[default]
    Method,
    Algorithm,
    Response(Challenge),
    Nothing(Credential),
}

impl TargetAuth {
    /// The initiator must know one of `secrets`, if there are any.
    pub fn step(
        &mut self,
        secrets: &[&Secrets],
        request: &Keys,
        response: &mut Keys,
    ) -> Result<(), AuthError> {
        let offers = |method| offers(request, method);
        if secrets.is_empty() {
            match offers("None") {
                Some(true) => response.push(METHOD, "None"),
                Some(false) => return Err(AuthError::NoSecrets),
                None => {}
            }
            return Ok(());
        }
        self.0 = match &self.0 {
            Awaits::Method if offers("CHAP") == Some(true) => {
                response.push(METHOD, "CHAP");
                Awaits::Algorithm
            }
            Awaits::Method => return Err(AuthError::ChapRequired),
            Awaits::Algorithm => {
                let algorithm = Algorithm::choose(request)?;
                response.push(ALGORITHM, algorithm as u8);
                Awaits::Response(Challenge::issue(algorithm, response))
            }
            Awaits::Response(ours) => {
                let verdicts = secrets.iter().map(|secrets| {
                    ours.verify(request, |user| secrets.initiator(user))
                        .map(|it| (it, secrets.target()))
                });
                let (proven, own) = verdicts
                    .max_by_key(|verdict| verdict.as_ref().ok().map(|(_, own)| own.is_some()))
                    .unwrap_or(Err(AuthError::WrongSecret))?;
                if request.get(CHALLENGE).or(request.get(IDENTIFIER)).is_some() {
                    let theirs = Challenge::parse(ours.algorithm, request)?;
                    // RFC 7143 §9.2.1.
                    if theirs.value == ours.value {
                        return Err(AuthError::Reflected);
                    }
                    theirs.answer(own.ok_or(AuthError::NoTargetSecret)?, response);
                }
                Awaits::Nothing(proven.clone())
            }
            Awaits::Nothing(_) => return Ok(()),
        };
        Ok(())
    }

    pub fn is_offered(request: &Keys) -> bool {
        offers(request, "CHAP") == Some(true)
    }

    /// What the initiator has proved that it knows.
    pub fn proven(&self) -> Option<&Credential> {
        if let Awaits::Nothing(credential) = &self.0 { Some(credential) } else { None }
    }
}

fn offers(request: &Keys, method: &str) -> Option<bool> {
    request.get(METHOD).map(|list| list.split(',').any(|it| it == method))
}
