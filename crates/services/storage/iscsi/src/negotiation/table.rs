//! The operational keys and the rule of each (RFC 7143 §13, RFC 7145 §6).

use crate::text;

/// The longest data segment or burst.
pub const MAX_LENGTH: u32 = (1 << 24) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rule {
    /// The lesser of two numbers within these bounds.
    Least(u32, u32),
    Greatest(u32, u32),
    And,
    Or,
    /// The first of a list that both support. 1 stands for CRC32C.
    Digest,
    /// The one value of a list that we support.
    Only(&'static str),
    /// Each end states its own number, and gets no answer.
    Declared(u32, u32),
    DeclaredFlag,
}

macro_rules! keys {
    ($($name:ident: $rule:expr, $default:expr;)*) => {
        /// Spelled as on the wire.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[allow(non_camel_case_types)]
        pub(super) enum Key { $($name),* }

        impl Key {
            pub fn named(name: &str) -> Option<Self> {
                [$(Self::$name),*].into_iter().find(|key| key.name() == name)
            }

            pub fn name(self) -> &'static str {
                match self { $(Self::$name => stringify!($name)),* }
            }

            pub fn rule(self) -> Rule {
                match self { $(Self::$name => $rule),* }
            }

            pub fn default(self) -> u32 {
                match self { $(Self::$name => $default),* }
            }
        }
    };
}

keys! {
    HeaderDigest: Rule::Digest, 0;
    DataDigest: Rule::Digest, 0;
    DefaultTime2Wait: Rule::Greatest(0, 3600), 2;
    DefaultTime2Retain: Rule::Least(0, 3600), 20;
    ErrorRecoveryLevel: Rule::Least(0, 2), 0;
    IFMarker: Rule::And, 0;
    OFMarker: Rule::And, 0;
    MaxConnections: Rule::Least(1, 65535), 1;
    InitialR2T: Rule::Or, 1;
    ImmediateData: Rule::And, 1;
    MaxBurstLength: Rule::Least(512, MAX_LENGTH), 262_144;
    FirstBurstLength: Rule::Least(512, MAX_LENGTH), 65_536;
    MaxOutstandingR2T: Rule::Least(1, 65535), 1;
    DataPDUInOrder: Rule::Or, 1;
    DataSequenceInOrder: Rule::Or, 1;
    MaxRecvDataSegmentLength: Rule::Declared(512, MAX_LENGTH), 8192;
    TaskReporting: Rule::Only("RFC3720"), 0;
    iSCSIProtocolLevel: Rule::Least(0, 31), 1;
    RDMAExtensions: Rule::And, 0;
    TargetRecvDataSegmentLength: Rule::Least(512, MAX_LENGTH), 8192;
    InitiatorRecvDataSegmentLength: Rule::Least(512, MAX_LENGTH), 8192;
    MaxOutstandingUnexpectedPDUs: Rule::Declared(0, u32::MAX), 0;
    MaxAHSLength: Rule::Declared(0, u32::MAX), 256;
    iSERHelloRequired: Rule::DeclaredFlag, 0;
    // The RFC's default is No, but Linux acts on Yes and does not say so.
    TaggedBufferForSolicitedDataOnly: Rule::DeclaredFlag, 1;
}

impl Rule {
    pub fn is_declared(self) -> bool {
        matches!(self, Self::Declared(..) | Self::DeclaredFlag)
    }

    /// What comes of our preference and the peer's value, if that is one the rule allows.
    pub fn settle(self, ours: u32, theirs: &str) -> Option<u32> {
        let within = |low, high| text::number(theirs).filter(|it| (low..=high).contains(it));
        let flag = || ["No", "Yes"].into_iter().zip(0..).find(|it| it.0 == theirs).map(|it| it.1);
        match self {
            Self::Least(low, high) => Some(within(low, high)?.min(ours)),
            Self::Greatest(low, high) => Some(within(low, high)?.max(ours)),
            Self::And => Some(flag()? & ours),
            Self::Or => Some(flag()? | ours),
            Self::Digest => theirs.split(',').find_map(|digest| match digest {
                "None" => Some(0),
                "CRC32C" if ours == 1 => Some(1),
                _ => None,
            }),
            Self::Only(value) => theirs.split(',').any(|offered| offered == value).then_some(0),
            Self::Declared(low, high) => within(low, high),
            Self::DeclaredFlag => flag(),
        }
    }

    pub fn spell(self, value: u32) -> String {
        match self {
            Self::And | Self::Or | Self::DeclaredFlag => ["No", "Yes"][value as usize].into(),
            Self::Digest => ["None", "CRC32C"][value as usize].into(),
            Self::Only(value) => value.into(),
            Self::Least(..) | Self::Greatest(..) | Self::Declared(..) => value.to_string(),
        }
    }
}
