//! Big-endian fields at any bit offset, and messages declared as tables of them.

use super::{CommId, PrivateData, Reason, ServiceId, Timeout, TransactionId};
use super::{LookupStatus, Subject};
use crate::{Gid, Psn, QKey, Qpn};

/// Offsets and widths are in bits. They come from this module's tables, never from input.
pub(super) trait Field: Sized {
    fn read(bytes: &[u8], at: usize, width: usize) -> Self;
    /// The field's bits must be clear. High bits that do not fit are left out.
    fn write(&self, bytes: &mut [u8], at: usize, width: usize);
}

impl Field for u64 {
    fn read(bytes: &[u8], at: usize, width: usize) -> Self {
        (at..at + width)
            .fold(0, |value, bit| value << 1 | u64::from(bytes[bit / 8] >> (7 - bit % 8) & 1))
    }

    fn write(&self, bytes: &mut [u8], at: usize, width: usize) {
        for (shift, bit) in (at..at + width).rev().enumerate() {
            bytes[bit / 8] |= u8::from(self >> shift & 1 == 1) << (7 - bit % 8);
        }
    }
}

impl<const N: usize> Field for [u8; N] {
    fn read(bytes: &[u8], at: usize, width: usize) -> Self {
        let mut value = [0; N];
        value.copy_from_slice(&bytes[at / 8..][..width / 8]);
        value
    }

    fn write(&self, bytes: &mut [u8], at: usize, width: usize) {
        bytes[at / 8..][..width / 8].copy_from_slice(self);
    }
}

impl<const N: usize> Field for PrivateData<N> {
    fn read(bytes: &[u8], at: usize, width: usize) -> Self {
        Self(Field::read(bytes, at, width))
    }

    fn write(&self, bytes: &mut [u8], at: usize, width: usize) {
        self.0.write(bytes, at, width);
    }
}

/// Makes fields of types that convert from and to another field.
macro_rules! converted {
    ($($type:ty: $raw:ty, $from:expr, $to:expr;)*) => {$(
        impl Field for $type {
            fn read(bytes: &[u8], at: usize, width: usize) -> Self {
                let from: fn($raw) -> Self = $from;
                from(Field::read(bytes, at, width))
            }

            fn write(&self, bytes: &mut [u8], at: usize, width: usize) {
                let to: fn(Self) -> $raw = $to;
                to(*self).write(bytes, at, width);
            }
        }
    )*};
}

converted! {
    bool: u64, |raw| raw != 0, u64::from;
    u8: u64, |raw| raw as u8, u64::from;
    u16: u64, |raw| raw as u16, u64::from;
    u32: u64, |raw| raw as u32, u64::from;
    Psn: u32, Psn::new, Psn::get;
    Qpn: u32, Qpn::new, Qpn::get;
    QKey: u32, QKey, |key| key.0;
    Gid: [u8; 16], Gid, |gid| gid.0;
    CommId: u32, CommId, |id| id.0;
    ServiceId: u64, ServiceId, |id| id.0;
    TransactionId: u64, TransactionId, |id| id.0;
    Timeout: u8, Timeout, |timeout| timeout.0;
    Reason: u16, Reason, |reason| reason.0;
    Subject: u8, Subject, |subject| subject.0;
    LookupStatus: u8, LookupStatus, |status| status.0;
}

/// Declares messages. Each field is followed by its byte, its first bit there, and its width.
macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident {
        $($(#[$field_doc:meta])* $field:ident: $type:ty = ($byte:expr, $bit:expr, $width:expr),)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl $name {
            pub(super) fn read(bytes: &[u8]) -> Self {
                Self { $($field: Field::read(bytes, $byte * 8 + $bit, $width),)* }
            }

            pub(super) fn write(&self, bytes: &mut [u8]) {
                $(self.$field.write(bytes, $byte * 8 + $bit, $width);)*
            }
        }
    )*};
}

pub(super) use messages;
