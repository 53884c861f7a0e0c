//! Login keys, secrets and recorded PDUs, for both ends of iSCSI.

use std::sync::LazyLock;

use softrdma_iscsi::Name;
use softrdma_iscsi::iser::Message;
use softrdma_iscsi::secrets::Secrets;
use softrdma_iscsi::text::Keys;

use crate::{Dice, captures};

const TARGET: &str = "iqn.2000-01.com.example:disk";
const KEYS: &str = "HeaderDigest DataDigest DefaultTime2Wait DefaultTime2Retain ErrorRecoveryLevel \
    IFMarker OFMarkInt MaxConnections InitialR2T ImmediateData MaxBurstLength FirstBurstLength \
    MaxOutstandingR2T DataPDUInOrder MaxRecvDataSegmentLength RDMAExtensions \
    TargetRecvDataSegmentLength InitiatorRecvDataSegmentLength MaxOutstandingUnexpectedPDUs \
    MaxAHSLength iSERHelloRequired TaggedBufferForSolicitedDataOnly InitiatorName TargetName \
    SessionType SendTargets TargetAddress TaskReporting iSCSIProtocolLevel AuthMethod CHAP_A \
    CHAP_I CHAP_C CHAP_N CHAP_R X-key";
const VALUES: &str = "Yes No None CRC32C CRC32C,None CHAP CHAP,None Reject Irrelevant NotUnderstood \
    All Normal Discovery 0 1 2 5 7,5 512 513 8192 16777215 0x200 0x00112233 0bAf8= user ? ";

/// The iSER messages of Linux's initiator and of two targets.
pub static CAPTURED: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    captures::sends("iser-").into_iter().filter(|bytes| Message::parse(bytes).is_ok()).collect()
});

pub fn target_name() -> Name {
    TARGET.parse().unwrap()
}

/// None, those for CHAP, or those for mutual CHAP.
pub fn secrets(dice: &mut Dice) -> Option<Secrets> {
    let files = [
        "",
        "",
        "initiator user first-secret",
        "initiator user first-secret\ntarget disk second-secret",
    ];
    dice.pick(&files).parse().ok()
}

/// Adds a few keys, with values that may or may not suit them.
pub fn add_keys(dice: &mut Dice, keys: &mut Keys) {
    static WORDS: LazyLock<[Vec<&str>; 2]> =
        LazyLock::new(|| [KEYS, VALUES].map(|words| words.split(' ').collect()));
    for _ in 0..dice.below(8).saturating_sub(2) {
        let key = dice.pick(&WORDS[0]);
        match dice.below(8) {
            0..5 => keys.push(key, dice.pick(&WORDS[1])),
            5 => keys.push(key, dice.number()),
            6 => keys.push(key, TARGET),
            _ => keys.push(key, String::from_utf8_lossy(&dice.bytes(24))),
        }
    }
}
