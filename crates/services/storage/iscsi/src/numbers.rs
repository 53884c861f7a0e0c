//! Sequence numbers and tags.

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
