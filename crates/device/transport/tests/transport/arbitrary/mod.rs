//! Whatever a peer sends and a program calls, a queue pair does not panic, touches only memory
//! that a key opens, and holds a bounded amount of its own.

mod growth;
mod inputs;
mod subject;

use proptest::prelude::{ProptestConfig, any, proptest};
use rand::SeedableRng;
use rand::rngs::StdRng;
use softrdma_transport::QpKind;

use self::subject::{KINDS, Subject};

impl Subject<StdRng> {
    fn seeded(kind: QpKind, shares_receives: bool) -> Self {
        Self::new(kind, shares_receives, 0, StdRng::seed_from_u64(0))
    }

    fn step_by(&mut self, seed: u64) {
        self.random = StdRng::seed_from_u64(seed);
        self.step();
    }
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    /// Each number seeds one step, so a failure shrinks to the steps that matter.
    #[test]
    fn no_input_makes_a_queue_pair_panic_or_stray(
        kind in proptest::sample::select(&KINDS[..]),
        shares_receives in any::<bool>(),
        steps in proptest::collection::vec(proptest::strategy::Strategy::no_shrink(any::<u64>()), 0..2000),
    ) {
        let mut subject = Subject::seeded(kind, shares_receives);
        steps.into_iter().for_each(|seed| subject.step_by(seed));
    }
}
