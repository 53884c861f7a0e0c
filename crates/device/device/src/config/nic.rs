//! `--nic NAME=WHERE`: one device for each interface or address.

use std::net::IpAddr;

/// The device that there is without `--nic`.
pub const DEFAULT_NAME: &str = "soft0";
pub const MAX_NICS: usize = 32;
/// As in `ibv_device`.
const MAX_NAME_LENGTH: usize = 63;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Nic {
    pub name: String,
    pub place: Place,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    Interface(String),
    Address(IpAddr),
}

/// Separated by semicolons, commas or line ends.
pub(super) fn parse_list(text: &str) -> Result<Vec<Nic>, String> {
    let mut nics = Vec::<Nic>::new();
    for item in text.split([';', ',', '\r', '\n']).map(str::trim).filter(|item| !item.is_empty()) {
        let nic = parse(item)?;
        if nics.iter().any(|other| other.name == nic.name) {
            return Err(format!("two devices are called {}", nic.name));
        }
        if nics.len() == MAX_NICS {
            return Err(format!("there can be at most {MAX_NICS} devices"));
        }
        nics.push(nic);
    }
    Ok(nics)
}

fn parse(item: &str) -> Result<Nic, String> {
    let parts = item.split_once('=').map(|(name, place)| (name.trim(), place.trim()));
    let Some((name, place)) = parts.filter(|(_, place)| is_one_word(place)) else {
        return Err("expected NAME=INTERFACE or NAME=ADDRESS, such as mlx5_0=eth0".into());
    };
    check_name(name)?;
    let place = match place.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(ip) => Place::Address(ip.to_canonical()),
        Err(_) => Place::Interface(place.into()),
    };
    Ok(Nic { name: name.into(), place })
}

fn is_one_word(text: &str) -> bool {
    !text.is_empty() && !text.contains(|it: char| it.is_whitespace() || "=/".contains(it))
}

pub(crate) fn check_name(name: &str) -> Result<(), String> {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || "_-.".contains(it);
    let starts_well = name.starts_with(|it: char| it.is_ascii_alphanumeric());
    if starts_well && name.len() <= MAX_NAME_LENGTH && name.chars().all(is_allowed) {
        return Ok(());
    }
    Err(format!(
        "{name:?} is no name for a device; use up to {MAX_NAME_LENGTH} letters, digits, `_`, `-` and `.`"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_spellings_work_and_others_say_why() {
        let nic = |name: &str, place| Nic { name: name.into(), place };
        let both = [
            nic("a", Place::Interface("eth0.7".into())),
            nic("mlx5_1", Place::Address("::1".parse().unwrap())),
        ];
        for text in ["a=eth0.7; mlx5_1=::1", "a = eth0.7,mlx5_1=[::1],", "a=eth0.7\r\nmlx5_1=::1"] {
            assert_eq!(parse_list(text).unwrap(), both, "{text}");
        }
        for (text, reason) in [
            ("eth0", "expected NAME="),
            ("a=", "expected NAME="),
            ("a=eth0 b=eth1", "expected NAME="),
            ("a=10.0.0.1/24", "expected NAME="),
            ("../a=eth0", "no name"),
            ("a=eth0,a=eth1", "two devices"),
        ] {
            assert!(parse_list(text).unwrap_err().contains(reason), "{text}");
        }
    }
}
