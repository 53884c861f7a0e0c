//! Sequence numbers, tags and LUNs.

macro_rules! serial_number {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        ///
        /// It has no `Ord`, because the numbers form a circle (RFC 1982).
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        pub struct $name(pub u32);

        impl $name {
            #[must_use]
            pub const fn advance(self, steps: u32) -> Self {
                Self(self.0.wrapping_add(steps))
            }

            #[must_use]
            pub const fn next(self) -> Self {
                self.advance(1)
            }

            /// The steps by which `self` leads `base`. It is negative when `self` trails.
            pub const fn lead_over(self, base: Self) -> i32 {
                self.0.wrapping_sub(base.0).cast_signed()
            }

            pub const fn is_after(self, other: Self) -> bool {
                self.lead_over(other) > 0
            }
        }
    };
}

serial_number! {
    /// A command's place in its session (4.2.2.1).
    CmdSn
}

serial_number! {
    /// A response's place on its connection (4.2.2.2).
    StatSn
}

/// The initiator's name for a task (11.2.1.8).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TaskTag(pub u32);

impl TaskTag {
    /// No task.
    pub const RESERVED: Self = Self(u32::MAX);
}

/// The target's name for something that it has asked for. The default is the reserved one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TransferTag(pub u32);

impl TransferTag {
    /// Nothing was asked for.
    pub const RESERVED: Self = Self(u32::MAX);
}

impl Default for TransferTag {
    fn default() -> Self {
        Self::RESERVED
    }
}

/// A logical unit's eight-byte address (SAM-5 4.7).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Lun(pub [u8; 8]);

impl Lun {
    /// The highest number that one level of addressing holds.
    pub const MAX_NUMBER: u16 = 0x3fff;
    const FLAT_SPACE: u16 = 0x4000;

    /// Peripheral addressing up to 255, and flat space addressing above.
    pub fn from_number(number: u16) -> Option<Self> {
        let method = if number > 0xff { Self::FLAT_SPACE } else { 0 };
        (number <= Self::MAX_NUMBER).then(|| Self((u64::from(method | number) << 48).to_be_bytes()))
    }

    /// The number, if the address has one level and uses one of those two methods.
    pub fn number(self) -> Option<u16> {
        match self.0 {
            [high @ ..0x80, low, 0, 0, 0, 0, 0, 0] => {
                Some(u16::from_be_bytes([high, low]) & Self::MAX_NUMBER)
            }
            _ => None,
        }
    }
}
