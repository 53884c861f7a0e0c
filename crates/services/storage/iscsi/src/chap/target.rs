use super::{ALGORITHM, Algorithm, AuthError, CHALLENGE, Challenge, IDENTIFIER, METHOD};
use crate::secrets::Secrets;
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
    Nothing,
}

impl TargetAuth {
    pub fn step(
        &mut self,
        secrets: Option<&Secrets>,
        request: &Keys,
        response: &mut Keys,
    ) -> Result<(), AuthError> {
        let offers =
            |method| request.get(METHOD).map(|list| list.split(',').any(|it| it == method));
        let Some(secrets) = secrets else {
            match offers("None") {
                Some(true) => response.push(METHOD, "None"),
                Some(false) => return Err(AuthError::NoSecrets),
                None => {}
            }
            return Ok(());
        };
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
                ours.verify(request, |user| secrets.initiator(user))?;
                if request.get(CHALLENGE).or(request.get(IDENTIFIER)).is_some() {
                    let theirs = Challenge::parse(ours.algorithm, request)?;
                    // RFC 7143 §9.2.1.
                    if theirs.value == ours.value {
                        return Err(AuthError::Reflected);
                    }
                    theirs.answer(secrets.target().ok_or(AuthError::NoTargetSecret)?, response);
                }
                Awaits::Nothing
            }
            Awaits::Nothing => Awaits::Nothing,
        };
        Ok(())
    }

    /// Whether the initiator has proved that it knows a secret.
    pub fn is_proven(&self) -> bool {
        matches!(self.0, Awaits::Nothing)
    }
}
