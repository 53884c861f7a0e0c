//! `iser://HOST[:PORT]/IQN/LUN`.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use fluent_uri::Iri;
use fluent_uri::pct_enc::EString;
use fluent_uri::pct_enc::encoder::{Data, IPath};

const FORM: &str = "a disk's URL has the form iser://HOST[:PORT]/IQN/LUN";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url {
    /// `HOST[:PORT]`.
    pub portal: String,
    pub target: String,
    pub lun: u16,
}

/// The `HOST[:PORT]` of a URL, and the parts of its path. No error quotes it, in case it has a secret.
pub fn split(text: &str) -> Result<(String, Vec<String>)> {
    // libiscsi's `user%secret@` is no part of any valid URL.
    let after_scheme = text.split_once("://").map_or("", |(_, rest)| rest);
    let has_user = after_scheme
        .split('/')
        .next()
        .is_some_and(|it| it.contains(['@', '%']) && after_scheme.contains('@'));
    ensure!(!has_user, "a URL cannot hold a user or a secret: use --secrets FILE");
    let portal = after_scheme.split('/').next().unwrap_or_default();
    let text = text.trim().replacen(portal, without_group(portal), 1);
    let url = Iri::parse(text.as_str()).ok().filter(|url| !url.has_query() && !url.has_fragment());
    let url = url.context(FORM)?;
    let scheme = url.scheme().as_str();
    ensure!(scheme.eq_ignore_ascii_case("iser"), "{scheme}:// is not supported: {FORM}");
    let authority = url.authority().filter(|it| !it.host().is_empty()).context(FORM)?;
    let parts = url.path().split('/').filter(|part| !part.is_empty());
    let parts = parts.map(|part| part.decode().to_string_lossy().into_owned());
    Ok((authority.as_str().to_owned(), parts.collect()))
}

/// `iscsiadm` prints a portal with its group's tag, as `192.0.2.1:3260,1`.
pub fn without_group(portal: &str) -> &str {
    let parts = portal.rsplit_once(',').filter(|(_, tag)| tag.trim().parse::<i32>().is_ok());
    parts.map_or(portal, |(portal, _)| portal)
}

impl FromStr for Url {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (portal, parts) = split(text)?;
        ensure!(parts.len() != 1, "the URL has no LUN, such as /0 for the first disk: {FORM}");
        let Ok([target, lun]) = <[String; 2]>::try_from(parts) else { bail!(FORM) };
        let lun = lun.parse().ok().with_context(|| format!("{lun:?} is no LUN: {FORM}"))?;
        Ok(Self { portal, target, lun })
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut target = EString::<IPath>::new();
        for (index, part) in self.target.split(':').enumerate() {
            if index > 0 {
                target.push(':');
            }
            target.encode_str::<Data>(part);
        }
        write!(f, "iser://{}/{target}/{}", self.portal, self.lun)
    }
}

#[cfg(test)]
mod tests {
    use super::Url;

    #[test]
    fn ordinary_spellings_name_the_same_disk() {
        let url = |portal: &str| Url { portal: portal.into(), target: "iqn.a:b".into(), lun: 7 };
        for (text, portal) in [
            ("iser://host/iqn.a:b/7", "host"),
            ("ISER://host:99/iqn.a%3Ab/07/", "host:99"),
            ("iser://[::1]:99/iqn.a:b/7", "[::1]:99"),
            ("iser://host:99,1/iqn.a:b/7", "host:99"),
        ] {
            assert_eq!(text.parse::<Url>().unwrap(), url(portal));
        }
    }

    #[test]
    fn any_name_survives_printing() {
        let url = Url { portal: "host".into(), target: "iqn.é:a/b?$(c)%41".into(), lun: 0 };
        assert_eq!(url.to_string(), "iser://host/iqn.%C3%A9:a%2Fb%3F%24%28c%29%2541/0");
        assert_eq!(url.to_string().parse::<Url>().unwrap(), url);
    }

    #[test]
    fn an_error_names_the_cause_and_never_a_secret() {
        for (text, expected) in [
            ("iser://host/iqn.a", "has no LUN"),
            ("iser:///iqn.a/0", "has the form"),
            ("iser://host/iqn.a/one", "\"one\" is no LUN"),
            ("iscsi://host/iqn.a/0", "iscsi:// is not supported"),
            ("iser://ann:hunter2@host/iqn.a/0", "use --secrets"),
            ("iser://ann%hunter2@host/iqn.a/0", "use --secrets"),
        ] {
            let message = format!("{:#}", text.parse::<Url>().unwrap_err());
            assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
        }
    }
}
