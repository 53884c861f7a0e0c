use proptest::prelude::*;

use super::*;

const OURS: Preferences = Preferences {
    rdma: true,
    digests: true,
    initial_r2t: false,
    immediate_data: true,
    max_burst_length: 1 << 20,
    first_burst_length: 65536,
    max_outstanding_r2t: 1,
    receive_segment_length: 16384,
    send_segment_length: 4096,
    unexpected_pdus: 16,
};

/// A target's answer to `offer`, with spaces between the keys of both.
fn answer(preferences: Preferences, offer: &str) -> (String, Parameters) {
    let (mut target, mut out) = (Negotiation::new(Role::Target, preferences), Keys::new());
    target.absorb(&Keys::parse(offer.replace(' ', "\0").as_bytes()).unwrap(), &mut out).unwrap();
    target.declare(&mut out);
    (String::from_utf8(out.encode()).unwrap().replace('\0', " "), target.finish())
}

#[test]
fn an_error_quotes_only_the_start_of_a_long_value() {
    let mut keys = Keys::new();
    keys.push("MaxRecvDataSegmentLength", "x".repeat(60_000));
    let error = Negotiation::new(Role::Target, OURS).absorb(&keys, &mut Keys::new()).unwrap_err();
    assert!(error.to_string().len() < 100);
}

#[test]
fn linuxs_iser_offer_is_answered_key_by_key() {
    let (text, settled) = answer(
        OURS,
        "InitiatorName=a InitialR2T=No MaxBurstLength=16776192 FirstBurstLength=262144 \
         RDMAExtensions=Yes InitiatorRecvDataSegmentLength=262144 TargetRecvDataSegmentLength=8192",
    );
    assert_eq!(
        text,
        "InitialR2T=No MaxBurstLength=1048576 FirstBurstLength=65536 RDMAExtensions=Yes \
         InitiatorRecvDataSegmentLength=4096 TargetRecvDataSegmentLength=8192 "
    );
    assert_eq!((settled.receive_segment_length, settled.send_segment_length), (8192, 4096));
    assert!(
        settled.tagged_buffer_for_solicited_data_only && settled.peer_unexpected_pdus.is_none()
    );
}

#[test]
fn a_declared_limit_on_unexpected_pdus_draws_ours() {
    let (text, settled) = answer(OURS, "RDMAExtensions=Yes MaxOutstandingUnexpectedPDUs=4");
    assert_eq!(text, "RDMAExtensions=Yes MaxOutstandingUnexpectedPDUs=16 ");
    assert_eq!(settled.peer_unexpected_pdus, NonZeroU32::new(4));
}

#[test]
fn what_cannot_be_agreed_is_refused_and_keeps_its_default() {
    let (text, settled) = answer(
        Preferences { rdma: false, ..OURS },
        "X-a=1 MaxBurstLength=0 HeaderDigest=MD5 DataDigest=MD5,CRC32C,None RDMAExtensions=Yes",
    );
    assert_eq!(
        text,
        "X-a=NotUnderstood MaxBurstLength=Reject HeaderDigest=Reject DataDigest=CRC32C \
         RDMAExtensions=No MaxRecvDataSegmentLength=16384 "
    );
    assert_eq!((settled.max_burst_length, settled.header_digest), (262_144, false));
}

/// §6.2.
#[test]
fn every_key_of_the_rfc_is_understood() {
    let offer = "TaskReporting=FastAbort,RFC3720,ResponseFence iSCSIProtocolLevel=2 \
                 X#NodeArchitecture=a,b SendTargets=All RDMAExtensions=Yes";
    let text = "TaskReporting=RFC3720 iSCSIProtocolLevel=1 SendTargets=Reject RDMAExtensions=Yes ";
    assert_eq!(answer(OURS, offer).0, text);
}

/// §6.3.
#[test]
fn a_key_that_is_settled_cannot_be_changed() {
    for key in ["MaxBurstLength", "MaxRecvDataSegmentLength"] {
        let mut target = Negotiation::new(Role::Target, OURS);
        let mut absorb = |value| {
            let mut keys = Keys::new();
            keys.push(key, value);
            target.absorb(&keys, &mut Keys::new()).is_ok()
        };
        assert_eq!([512, 512, 1024].map(&mut absorb), [true, true, false], "{key}");
    }
}

prop_compose! {
    fn preferences()(flags: [bool; 4], lengths in [512..=MAX_LENGTH, 512..=MAX_LENGTH,
        512..=MAX_LENGTH, 512..=MAX_LENGTH]) -> Preferences {
        let [rdma, digests, initial_r2t, immediate_data] = flags;
        let [max_burst_length, first_burst_length, receive_segment_length, send_segment_length] =
            lengths;
        Preferences { rdma, digests, initial_r2t, immediate_data, max_burst_length,
            first_burst_length, receive_segment_length, send_segment_length, ..OURS }
    }
}

proptest! {
    #[test]
    fn both_ends_settle_on_the_same(ours in preferences(), theirs in preferences()) {
        let mut initiator = Negotiation::new(Role::Initiator, ours);
        let mut target = Negotiation::new(Role::Target, Preferences { rdma: ours.rdma, ..theirs });
        let [mut offer, mut answer, mut more] = [(); 3].map(|()| Keys::new());
        initiator.offer(false, &mut offer);
        target.absorb(&offer, &mut answer).unwrap();
        target.declare(&mut answer);
        initiator.absorb(&answer, &mut more).unwrap();
        let (near, far) = (initiator.finish(), target.finish());
        prop_assert!(more.is_empty() && far.receive_segment_length <= theirs.receive_segment_length);
        let (receive_segment_length, send_segment_length) =
            (far.send_segment_length, far.receive_segment_length);
        prop_assert_eq!(near, Parameters { receive_segment_length, send_segment_length, ..far });
    }
}
