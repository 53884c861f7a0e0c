use super::*;
use crate::secrets::Secrets;

const ONE_WAY: &str = "initiator ann first-secret";
const MUTUAL: &str = "initiator ann first-secret\ntarget disk second-secret";

fn secrets(text: &str) -> Option<Secrets> {
    (!text.is_empty()).then(|| text.parse().unwrap())
}

/// Runs the stage, with `meddle` between the ends. Says whether the target saw a proof.
fn log_in(ours: &str, theirs: &str, meddle: fn(&Keys, &mut Keys)) -> Result<bool, AuthError> {
    let mut request = Keys::new();
    let mut initiator = InitiatorAuth::start(secrets(ours), &mut request);
    let mut target = TargetAuth::default();
    loop {
        let (mut response, is_last) = (Keys::new(), initiator.may_transit());
        target.step(&Vec::from_iter(&secrets(theirs)), &request, &mut response)?;
        request = Keys::new();
        initiator.step(&response, &mut request)?;
        meddle(&response, &mut request);
        if is_last {
            return initiator.finish().map(|()| target.proven().is_some());
        }
    }
}

#[test]
fn each_pairing_of_secrets_has_its_outcome() {
    for (initiator, target, expected) in [
        ("", "", Ok(false)),
        (ONE_WAY, "", Ok(false)),
        (ONE_WAY, ONE_WAY, Ok(true)),
        (ONE_WAY, MUTUAL, Ok(true)),
        (MUTUAL, MUTUAL, Ok(true)),
        ("", ONE_WAY, Err(AuthError::ChapRequired)),
        (MUTUAL, "", Err(AuthError::NoSecrets)),
        (MUTUAL, ONE_WAY, Err(AuthError::NoTargetSecret)),
        ("initiator ann guess", ONE_WAY, Err(AuthError::WrongSecret)),
        ("initiator bob first-secret", ONE_WAY, Err(AuthError::WrongSecret)),
        (MUTUAL, "initiator ann first-secret\ntarget disk guess", Err(AuthError::WrongSecret)),
    ] {
        assert_eq!(log_in(initiator, target, |_, _| {}), expected, "{initiator:?} {target:?}");
    }
}

#[test]
fn a_reflected_challenge_is_refused() {
    let reflect = |response: &Keys, request: &mut Keys| {
        let challenge = response.iter().filter(|(key, _)| [IDENTIFIER, CHALLENGE].contains(key));
        challenge.for_each(|(key, value)| request.push(key, value));
    };
    assert_eq!(log_in(ONE_WAY, MUTUAL, reflect), Err(AuthError::Reflected));
}

#[test]
fn a_target_cannot_skip_its_proof() {
    let initiator = InitiatorAuth::start(secrets(MUTUAL), &mut Keys::new());
    assert_eq!(initiator.finish(), Err(AuthError::ChapRequired));
}

/// Identifier, secret and challenge spell "abc", whose digests RFC 1321 and FIPS 180 give.
#[test]
fn responses_are_digests_of_identifier_secret_and_challenge() {
    let credential = Credential { user: "ann".into(), secret: "b".into() };
    for (algorithm, start) in
        [(Algorithm::Md5, "900150983cd2"), (Algorithm::Sha256, "ba7816bf8f01")]
    {
        let challenge = Challenge { algorithm, identifier: b'a', value: b"c".to_vec() };
        assert!(hex::encode(challenge.response(&credential)).starts_with(start));
    }
}
