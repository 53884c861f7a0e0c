//! The file of CHAP secrets, which has one form for both ends.
//!
//! ```text
//! # Who may log in. An initiator uses the first such line.
//! initiator USER SECRET
//! # How the target proves itself, for mutual CHAP.
//! target USER SECRET
//! ```

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::str::FromStr;

const MAX_FILE_LENGTH: u64 = 1 << 20;
const MAX_FIELD_LENGTH: usize = 255;

#[derive(Clone, PartialEq, Eq)]
pub struct Credential {
    pub user: String,
    pub secret: String,
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credential").field("user", &self.user).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Secrets {
    /// Never empty.
    initiators: Vec<Credential>,
    target: Option<Credential>,
}

/// No message quotes the file, since any word of it may be a secret.
#[derive(Debug, thiserror::Error)]
pub enum SecretsError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the file is larger than {MAX_FILE_LENGTH} bytes")]
    TooLarge,
    #[error("line {0} is neither \"initiator USER SECRET\" nor \"target USER SECRET\"")]
    Syntax(usize),
    #[error("line {0} has a user or a secret longer than {MAX_FIELD_LENGTH} bytes")]
    TooLong(usize),
    #[error("line {0} repeats an initiator's user, or is a second \"target\" line")]
    Repeated(usize),
    #[error("there is no line \"initiator USER SECRET\"")]
    NoInitiator,
    #[error("the target's secret must differ from every initiator's")]
    Shared,
}

impl Secrets {
    pub fn new(
        initiators: Vec<Credential>,
        target: Option<Credential>,
    ) -> Result<Self, SecretsError> {
        if initiators.is_empty() {
            return Err(SecretsError::NoInitiator);
        }
        // RFC 7143 §9.2.1: one end could be made to compute the other's response.
        if target.iter().any(|target| initiators.iter().any(|it| it.secret == target.secret)) {
            return Err(SecretsError::Shared);
        }
        Ok(Self { initiators, target })
    }

    pub fn load(path: &Path) -> Result<Self, SecretsError> {
        let mut file = File::open(path)?.take(MAX_FILE_LENGTH + 1);
        let text = io::read_to_string(&mut file)?;
        if file.limit() == 0 { Err(SecretsError::TooLarge) } else { text.parse() }
    }

    /// What an initiator logs in with.
    pub(crate) fn first_initiator(&self) -> &Credential {
        &self.initiators[0]
    }

    pub(crate) fn initiator(&self, user: &str) -> Option<&Credential> {
        self.initiators.iter().find(|credential| credential.user == user)
    }

    pub(crate) fn target(&self) -> Option<&Credential> {
        self.target.as_ref()
    }
}

impl FromStr for Secrets {
    type Err = SecretsError;

    fn from_str(text: &str) -> Result<Self, SecretsError> {
        let (mut initiators, mut target) = (Vec::<Credential>::new(), None);
        let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
        for (number, line) in (1..).zip(lines.map(str::trim)) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let (role, credential) = parse_line(line).ok_or(SecretsError::Syntax(number))?;
            if credential.user.len().max(credential.secret.len()) > MAX_FIELD_LENGTH {
                return Err(SecretsError::TooLong(number));
            }
            let is_repeated = match role.to_ascii_lowercase().as_str() {
                "target" => target.replace(credential).is_some(),
                "initiator" => {
                    let is_known = initiators.iter().any(|known| known.user == credential.user);
                    initiators.push(credential);
                    is_known
                }
                _ => return Err(SecretsError::Syntax(number)),
            };
            if is_repeated {
                return Err(SecretsError::Repeated(number));
            }
        }
        Self::new(initiators, target)
    }
}

/// The secret is the rest of the line, so it may hold spaces and `#`.
fn parse_line(line: &str) -> Option<(&str, Credential)> {
    let (role, rest) = line.split_once(char::is_whitespace)?;
    let (user, secret) = rest.trim_start().split_once(char::is_whitespace)?;
    let credential = Credential { user: user.into(), secret: secret.trim_start().into() };
    (!line.contains('\0')).then_some((role, credential))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn ordinary_spellings_mean_the_same() {
        let plain: Secrets = "initiator ann a b#c\ntarget disk other".parse().unwrap();
        assert_eq!(plain.initiator("ann").unwrap().secret, "a b#c");
        let windows = "\u{feff}# users\r\n\r\n Initiator\tann   a b#c \r\nTARGET disk other\r\n";
        assert_eq!(windows.parse::<Secrets>().unwrap(), plain);
    }

    #[test]
    fn an_error_names_the_line_and_never_the_secret() {
        for (text, expected) in [
            ("\nhunter2", "line 2 is neither"),
            ("ann hunter2 x", "line 1 is neither"),
            ("initiator ann hunter2\ninitiator ann x", "line 2 repeats"),
            ("target disk hunter2", "there is no line"),
            ("initiator ann hunter2\ntarget disk hunter2", "must differ"),
        ] {
            let message = text.parse::<Secrets>().unwrap_err().to_string();
            assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
        }
        assert!(matches!(Secrets::load("/dev/zero".as_ref()), Err(SecretsError::TooLarge)));
    }

    proptest! {
        #[test]
        fn a_secret_is_never_empty(text in "((initiator|target|#)?[ \tab\u{a0}]{0,6}\r?\n){0,4}") {
            if let Ok(secrets) = text.parse::<Secrets>() {
                let mut all = secrets.initiators.iter().chain(&secrets.target);
                prop_assert!(all.all(|it| !it.secret.is_empty() && !it.user.is_empty()));
            }
        }
    }
}
