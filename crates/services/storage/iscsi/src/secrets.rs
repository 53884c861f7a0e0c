//! The file of CHAP secrets, which has one form for both ends.
//!
//! ```text
//! # Who may log in. An initiator uses the first such line.
//! initiator USER SECRET
//! # How the target proves itself, for mutual CHAP.
//! target USER SECRET
//! ```

use std::collections::HashSet;
use std::fmt;
use std::io;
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
    #[error("line {0} is neither \"initiator USER SECRET\" nor \"target USER SECRET\"")]
    Syntax(usize),
    #[error(
        "line {0} has a # that may begin a comment or belong to the secret; put the secret in quotes"
    )]
    Ambiguous(usize),
    #[error("line {0} is neither UTF-8 nor UTF-16; save the file as UTF-8")]
    Encoding(usize),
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
        let secrets = Self { initiators, target };
        Self::check_together(&[&secrets]).map(|()| secrets)
    }

    /// RFC 7143 §9.2.1: a server could be made to compute the response to its own challenge.
    pub fn check_together(all: &[&Self]) -> Result<(), SecretsError> {
        let targets: HashSet<_> =
            all.iter().flat_map(|it| &it.target).map(|it| &it.secret).collect();
        let mut initiators = all.iter().flat_map(|it| &it.initiators);
        if initiators.any(|it| targets.contains(&it.secret)) {
            Err(SecretsError::Shared)
        } else {
            Ok(())
        }
    }

    pub fn load(path: &Path) -> Result<Self, SecretsError> {
        softrdma_os::read_text(path, MAX_FILE_LENGTH)?.parse()
    }

    /// What an initiator logs in with.
    pub(crate) fn first_initiator(&self) -> &Credential {
        &self.initiators[0]
    }

    pub fn initiator(&self, user: &str) -> Option<&Credential> {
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
            let (role, credential) = parse_line(line, number)?;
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

/// The secret is the rest of the line, so it may hold spaces. Only after quotes can a comment follow.
fn parse_line(line: &str, number: usize) -> Result<(&str, Credential), SecretsError> {
    let words = line.split_once(char::is_whitespace).and_then(|(role, rest)| {
        let (user, rest) = rest.trim_start().split_once(char::is_whitespace)?;
        Some((role, unquote(user).unwrap_or(user), rest))
    });
    let (role, user, rest) = words.ok_or(SecretsError::Syntax(number))?;
    let secret = match unquote(rest.trim_start()) {
        Some(secret) => secret,
        None if rest.split_whitespace().any(|word| word.starts_with('#')) => {
            return Err(SecretsError::Ambiguous(number));
        }
        None => rest.trim_start(),
    };
    if user.is_empty() || secret.is_empty() || line.contains('\0') {
        return Err(SecretsError::Syntax(number));
    }
    if [user, secret].iter().any(|it| it.contains(char::REPLACEMENT_CHARACTER)) {
        return Err(SecretsError::Encoding(number));
    }
    Ok((role, Credential { user: user.into(), secret: secret.into() }))
}

/// What stands between quotes, if nothing but a comment follows them.
fn unquote(text: &str) -> Option<&str> {
    [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')].into_iter().find_map(|(open, close)| {
        let (inside, rest) = text.strip_prefix(open)?.split_once(close)?;
        (rest.is_empty() || rest.trim_start().starts_with('#')).then_some(inside)
    })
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
        let quoted = "initiator \"ann\" \"a b#c\" # caf\u{fffd}\ntarget disk 'other'#";
        assert_eq!(quoted.parse::<Secrets>().unwrap(), plain);
        for (written, secret) in [("'\"a\"'", "\"a\""), ("\"a #b\"", "a #b"), ("\"a\"b", "\"a\"b")]
        {
            let secrets: Secrets = format!("initiator ann {written}").parse().unwrap();
            assert_eq!(secrets.first_initiator().secret, secret);
        }
    }

    #[test]
    fn an_error_names_the_line_and_never_the_secret() {
        for (text, expected) in [
            ("\nhunter2", "line 2 is neither"),
            ("initiator ann hunter2 # web", "line 1 has a # that may"),
            ("initiator ann # hunter2", "line 1 has a # that may"),
            ("initiator ann hunter2\u{fffd}", "line 1 is neither UTF-8"),
            ("initiator ann ''", "line 1 is neither"),
            ("ann hunter2 x", "line 1 is neither"),
            ("initiator ann hunter2\ninitiator ann x", "line 2 repeats"),
            ("target disk hunter2", "there is no line"),
            ("initiator ann hunter2\ntarget disk hunter2", "must differ"),
        ] {
            let message = text.parse::<Secrets>().unwrap_err().to_string();
            assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
        }
        let endless = Secrets::load("/dev/zero".as_ref()).unwrap_err();
        assert_eq!(endless.to_string(), "the file is larger than 1048576 bytes");
    }

    proptest! {
        #[test]
        fn a_secret_is_never_empty(text in "((initiator|target|#)?[ \tab'\u{a0}]{0,6}\r?\n){0,4}") {
            if let Ok(secrets) = text.parse::<Secrets>() {
                let mut all = secrets.initiators.iter().chain(&secrets.target);
                prop_assert!(all.all(|it| !it.secret.is_empty() && !it.user.is_empty()));
            }
        }
    }
}
