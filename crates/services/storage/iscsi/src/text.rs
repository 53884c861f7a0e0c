//! The `key=value` lists of login and text PDUs (RFC 7143 §6.1).

use std::fmt::Display;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

/// The most text that either end gathers from PDUs that continue one another.
pub const MAX_LENGTH: usize = 64 << 10;
const MAX_KEY_LENGTH: usize = 63;

/// Keys and their values, in order. A key may repeat, as in the answer to `SendTargets`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Keys(Vec<(String, String)>);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TextError {
    #[error("the text is not UTF-8")]
    Encoding,
    #[error("the text holds something other than key=value")]
    Syntax,
}

impl Keys {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, TextError> {
        let text = str::from_utf8(bytes).map_err(|_| TextError::Encoding)?;
        let pairs = text.split('\0').filter(|pair| !pair.is_empty()).map(|pair| {
            let (key, value) = pair.split_once('=').ok_or(TextError::Syntax)?;
            let is_key = (1..=MAX_KEY_LENGTH).contains(&key.len())
                && key.bytes().all(|byte| byte.is_ascii_graphic());
            is_key.then(|| (key.to_owned(), value.to_owned())).ok_or(TextError::Syntax)
        });
        pairs.collect::<Result<_, _>>().map(Self)
    }

    pub fn encode(&self) -> Vec<u8> {
        self.iter().flat_map(|(key, value)| [key, "=", value, "\0"]).flat_map(str::bytes).collect()
    }

    pub fn push(&mut self, key: &str, value: impl Display) {
        self.0.push((key.to_owned(), value.to_string()));
    }

    /// The key's first value.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find_map(|(name, value)| (name == key).then_some(value))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A decimal or hexadecimal number.
pub(crate) fn number(value: &str) -> Option<u32> {
    match value.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => u32::from_str_radix(digits, 16).ok(),
        _ => value.parse().ok(),
    }
}

/// A hexadecimal or base64 string of bytes.
pub(crate) fn binary(value: &str) -> Option<Vec<u8>> {
    match value.split_at_checked(2)? {
        ("0x" | "0X", digits) if digits.len() % 2 == 1 => hex::decode(format!("0{digits}")).ok(),
        ("0x" | "0X", digits) => hex::decode(digits).ok(),
        ("0b" | "0B", digits) => STANDARD_NO_PAD.decode(digits.trim_end_matches('=')).ok(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn padding_is_skipped_and_a_value_may_hold_an_equals_sign() {
        let keys = Keys::parse(b"A=0b/w==\0B=\0\0\0").unwrap();
        assert_eq!(keys.iter().collect::<Vec<_>>(), [("A", "0b/w=="), ("B", "")]);
        assert_eq!(Keys::parse(b"A\0"), Err(TextError::Syntax));
        assert_eq!(Keys::parse(b"A=\xff\0"), Err(TextError::Encoding));
    }

    #[test]
    fn values_come_in_every_base() {
        assert_eq!([number("512"), number("0X200"), number("-1")], [Some(512), Some(512), None]);
        for spelling in ["0x01ff", "0X1FF", "0bAf8=", "0BAf8"] {
            assert_eq!(binary(spelling), Some(vec![1, 255]), "{spelling}");
        }
    }

    proptest! {
        #[test]
        fn whatever_parses_survives_encoding(text in "([a-cé]{0,3}=?[ -~é]{0,6}\0){0,4}") {
            if let Ok(keys) = Keys::parse(text.as_bytes()) {
                keys.iter().for_each(|(_, value)| drop((number(value), binary(value))));
                prop_assert_eq!(Keys::parse(&keys.encode()), Ok(keys));
            }
        }
    }
}
