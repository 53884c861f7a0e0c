//! The structures and constants of `<infiniband/verbs.h>`, under their C names. Internal to
//! softrdma: nothing here is a stable interface.
//!
//! They are declared through `c_structs!` and `c_constants!`, so that a test can have the C
//! compiler check every size, offset and value against rdma-core's headers.

#![allow(non_camel_case_types)]

/// Declares C structures, which default to all zeroes. The leading name becomes a list of their
/// layouts, for `probe::check`.
///
/// `(GrowsAtEnd)` or `(GrowsAtFront)` marks a structure that later releases extend. `field as
/// "name"` gives a C name that Rust cannot use. `also [a.b]` checks members of unions.
macro_rules! c_structs {
    ($list:ident: $(
        $(#[$meta:meta])*
        struct $name:ident $(($growth:ident))? {
            $($field:ident $(as $c_name:literal)?: $type:ty),* $(,)?
        } $(also [$($($member:ident).+),* $(,)?])?
    )*) => {
        $(
            $(#[$meta])*
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub struct $name { $(pub $field: $type),* }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: the fields are integers, raw pointers and optional functions.
                    unsafe { std::mem::zeroed() }
                }
            }
        )*

        #[cfg(test)]
        pub const $list: &[$crate::probe::Layout] = &[$($crate::probe::Layout {
            name: stringify!($name),
            size: size_of::<$name>(),
            growth: [$($crate::probe::Growth::$growth,)? $crate::probe::Growth::Fixed][0],
            fields: &[$((
                [$($c_name,)? stringify!($field)][0],
                std::mem::offset_of!($name, $field),
                size_of::<$type>(),
            )),*],
            members: &[$($(
                (stringify!($($member).+), std::mem::offset_of!($name, $($member).+))
            ),*)?],
        }),*];
    };
}

/// Declares C constants, grouped by type. The leading name becomes a list of them, for
/// `probe::check`.
macro_rules! c_constants {
    ($list:ident: $($type:ty { $($name:ident = $value:expr),* $(,)? })*) => {
        $($(pub const $name: $type = $value;)*)*

        #[cfg(test)]
        pub const $list: &[$crate::probe::Constant] =
            &[$($((stringify!($name), $name as i64)),*),*];
    };
}

/// The type of a slot for a C function.
macro_rules! slot {
    (($($argument:ty),*) $(-> $result:ty)?) => {
        Option<unsafe extern "C" fn($($argument),*) $(-> $result)?>
    };
}

pub mod cm;
mod context;
mod device;
mod memory;
mod newer;
#[cfg(test)]
pub mod probe;
mod queues;
#[cfg(test)]
mod tests;
mod work;

pub use context::*;
pub use device::*;
pub use memory::*;
pub use newer::*;
pub use queues::*;
pub use work::*;

/// A function pointer that stays null, which the header's inline functions report as unsupported.
pub type Absent = Option<unsafe extern "C" fn()>;
