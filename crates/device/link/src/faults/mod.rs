//! Seeded packet faults. They act on what a process sends, and own no socket or clock.

mod by_peer;
mod injector;
mod kind;

use std::str::FromStr;
use std::time::Duration;

use softrdma_transport::Strikes;

pub(crate) use self::by_peer::Injectors;
pub use self::by_peer::Peers;
pub(crate) use self::injector::{Fate, Injector, Survivor};
pub use self::kind::PacketKind;

/// A probability.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Fraction(f64);

impl FromStr for Fraction {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
        let fraction = number.trim().parse::<f64>().ok().map(|number| number / whole);
        (fraction.filter(|fraction| (0.0..=1.0).contains(fraction)).map(Self))
            .ok_or("expected a fraction from 0 to 1, such as 0.01, or a percentage, such as 1%")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BitsPerSecond(pub u64);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Faults {
    pub drop: Fraction,
    /// The packets in a row that each loss takes. `drop` is still the share that is lost.
    pub burst: u32,
    pub duplicate: Fraction,
    pub reorder: Fraction,
    pub corrupt: Fraction,
    pub delay: Duration,
    pub rate: Option<BitsPerSecond>,
    pub seed: u64,
    pub strikes: FaultStrikes,
}

/// The packets that each fault has struck.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FaultStrikes {
    pub drop: Strikes,
    pub duplicate: Strikes,
    pub reorder: Strikes,
    pub corrupt: Strikes,
    pub delay: Strikes,
    pub rate: Strikes,
}

impl Default for Faults {
    fn default() -> Self {
        let (drop, duplicate, reorder, corrupt, delay, strikes) = Default::default();
        Self { drop, burst: 1, duplicate, reorder, corrupt, delay, rate: None, seed: 0, strikes }
    }
}

impl Faults {
    pub fn are_on(&self) -> bool {
        *self != Self { seed: self.seed, burst: self.burst, ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fractions_may_be_percentages() {
        for text in ["0.01", "1%", "1 %", "1e-2", ".01"] {
            assert_eq!(text.parse(), Ok(Fraction(0.01)), "{text}");
        }
        for text in ["1.5", "101%", "-0.1", "NaN", "%", "", "0,01"] {
            assert!(text.parse::<Fraction>().is_err(), "{text}");
        }
    }
}
