//! The names of initiators and targets (RFC 7143 §4.2.7).

use std::fmt;
use std::str::FromStr;

const MAX_LENGTH: usize = 223;

/// An iSCSI name, in lower case since names compare without it. It is safe to print.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Name(String);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error("an iSCSI name has 1 to {MAX_LENGTH} bytes")]
    Length,
    #[error("an iSCSI name cannot hold {0:?}")]
    Character(char),
    #[error("an iSCSI name starts with iqn., eui. or naa., as in iqn.2000-01.com.example:disk")]
    Type,
}

impl Name {
    /// Takes any printable word, because names in use stray from the RFC's forms. `parse` is for
    /// the names that we give ourselves.
    pub fn of_peer(text: &str) -> Result<Self, NameError> {
        let name = text.to_lowercase();
        if !(1..=MAX_LENGTH).contains(&name.len()) {
            return Err(NameError::Length);
        }
        match name.chars().find(|c| !c.is_ascii_graphic() && !c.is_alphanumeric()) {
            Some(stray) => Err(NameError::Character(stray)),
            None => Ok(Self(name)),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let name = Self::of_peer(text)?;
        if let Some(stray) = name.0.chars().find(|&c| !c.is_alphanumeric() && !"-.:_".contains(c)) {
            return Err(NameError::Character(stray));
        }
        match name.0.split_once('.') {
            Some(("iqn" | "eui" | "naa", rest)) if !rest.is_empty() => Ok(name),
            _ => Err(NameError::Type),
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_compare_without_case() {
        assert_eq!("EUI.02004567A425678D".parse(), Name::of_peer("eui.02004567a425678d"));
    }

    #[test]
    fn our_own_names_keep_to_the_rfc_but_a_peers_need_only_be_printable() {
        assert_eq!("disk".parse::<Name>(), Err(NameError::Type));
        assert_eq!("iqn.a/b".parse::<Name>(), Err(NameError::Character('/')));
        assert!(Name::of_peer("disk/1").is_ok());
        assert_eq!(Name::of_peer("iqn.a\x1b[2J"), Err(NameError::Character('\x1b')));
        assert_eq!(Name::of_peer(""), Err(NameError::Length));
        assert_eq!(Name::of_peer(&"a".repeat(224)), Err(NameError::Length));
    }
}
