//! Authentication, by CHAP or not at all, in the security stage of a login (RFC 7143 §12.1.3).

mod initiator;
mod target;

pub use initiator::InitiatorAuth;
use md5::{Digest, Md5};
use sha2::Sha256;
use subtle::ConstantTimeEq;
pub use target::TargetAuth;

use crate::secrets::Credential;
use crate::text::{self, Keys};

const METHOD: &str = "AuthMethod";
const ALGORITHM: &str = "CHAP_A";
const IDENTIFIER: &str = "CHAP_I";
const CHALLENGE: &str = "CHAP_C";
const USER: &str = "CHAP_N";
const RESPONSE: &str = "CHAP_R";

const MAX_CHALLENGE_LENGTH: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AuthError {
    #[error("the peer requires CHAP, and there are no secrets")]
    NoSecrets,
    #[error("the peer does not use CHAP, which is required")]
    ChapRequired,
    #[error("the peer asks for mutual CHAP, and the secrets have no \"target\" line")]
    NoTargetSecret,
    #[error("the peer's {0} is missing or malformed")]
    Key(&'static str),
    #[error("the peer's CHAP algorithms include neither MD5 nor SHA-256")]
    Algorithm,
    #[error("the peer's CHAP user or secret is wrong")]
    WrongSecret,
    #[error("the peer sent our own CHAP challenge back")]
    Reflected,
}

/// Whether `key` belongs to authentication rather than to negotiation.
pub(crate) fn is_security_key(key: &str) -> bool {
    [METHOD, ALGORITHM, IDENTIFIER, CHALLENGE, USER, RESPONSE].contains(&key)
}

/// The numbers are IANA's PPP authentication algorithms.
#[derive(Clone, Copy, Debug)]
enum Algorithm {
    Md5 = 5,
    Sha256 = 7,
}

impl Algorithm {
    /// The first in the peer's list that we know.
    fn choose(keys: &Keys) -> Result<Self, AuthError> {
        let list = keys.get(ALGORITHM).ok_or(AuthError::Key(ALGORITHM))?;
        let mut offered = list.split(',').map(text::number);
        let known = |number| [Self::Md5, Self::Sha256].into_iter().find(|&it| it as u32 == number);
        offered.find_map(|number| known(number?)).ok_or(AuthError::Algorithm)
    }
}

#[derive(Clone, Debug)]
struct Challenge {
    algorithm: Algorithm,
    identifier: u8,
    value: Vec<u8>,
}

impl Challenge {
    /// Makes a challenge as long as the digest, and puts it in `keys`.
    fn issue(algorithm: Algorithm, keys: &mut Keys) -> Self {
        let value = match algorithm {
            Algorithm::Md5 => rand::random::<[u8; 16]>().to_vec(),
            Algorithm::Sha256 => rand::random::<[u8; 32]>().to_vec(),
        };
        let identifier = rand::random();
        keys.push(IDENTIFIER, identifier);
        keys.push(CHALLENGE, format_args!("0x{}", hex::encode(&value)));
        Self { algorithm, identifier, value }
    }

    fn parse(algorithm: Algorithm, keys: &Keys) -> Result<Self, AuthError> {
        let identifier = keys.get(IDENTIFIER).and_then(text::number);
        let identifier = identifier.and_then(|number| number.try_into().ok());
        let value = keys.get(CHALLENGE).and_then(text::binary);
        let value = value.filter(|value| (1..=MAX_CHALLENGE_LENGTH).contains(&value.len()));
        Ok(Self {
            algorithm,
            identifier: identifier.ok_or(AuthError::Key(IDENTIFIER))?,
            value: value.ok_or(AuthError::Key(CHALLENGE))?,
        })
    }

    /// RFC 1994 §4.1.
    fn response(&self, credential: &Credential) -> Vec<u8> {
        let input = [&[self.identifier], credential.secret.as_bytes(), &self.value].concat();
        match self.algorithm {
            Algorithm::Md5 => Md5::digest(input).to_vec(),
            Algorithm::Sha256 => Sha256::digest(input).to_vec(),
        }
    }

    fn answer(&self, credential: &Credential, keys: &mut Keys) {
        keys.push(USER, &credential.user);
        keys.push(RESPONSE, format_args!("0x{}", hex::encode(self.response(credential))));
    }

    fn verify<'a>(
        &self,
        keys: &Keys,
        find: impl FnOnce(&str) -> Option<&'a Credential>,
    ) -> Result<&'a Credential, AuthError> {
        let user = keys.get(USER).ok_or(AuthError::Key(USER))?;
        let response = keys.get(RESPONSE).and_then(text::binary).ok_or(AuthError::Key(RESPONSE))?;
        let proven = find(user).filter(|it| self.response(it).ct_eq(&response).into());
        proven.ok_or(AuthError::WrongSecret)
    }
}

#[cfg(test)]
mod tests;
