//! What one seed decides before any packet moves.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use softrdma_transport::{Capacities, QpKind, Status};
use softrdma_wire::PathMtu;

use crate::support::{Plan, RC};

/// The chance of each, for one packet.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Faults {
    pub loss: f64,
    pub duplication: f64,
    pub reordering: f64,
    pub corruption: f64,
}

/// What is wrong with one of side 0's requests.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mistake {
    LocalKey,
    LocalRange,
    LocalAccess,
    AtomicLength,
    RemoteKey,
    RemoteDomain,
    RemoteRange,
    RemoteAccess,
    Misaligned,
    ShortReceive,
    ReceiveKey,
}

impl Mistake {
    const ALL: [Self; 11] = [
        Self::LocalKey,
        Self::LocalRange,
        Self::LocalAccess,
        Self::AtomicLength,
        Self::RemoteKey,
        Self::RemoteDomain,
        Self::RemoteRange,
        Self::RemoteAccess,
        Self::Misaligned,
        Self::ShortReceive,
        Self::ReceiveKey,
    ];

    pub fn status(self) -> Status {
        match self {
            Self::LocalKey | Self::LocalRange | Self::LocalAccess => Status::LocalProtection,
            Self::AtomicLength => Status::LocalLength,
            Self::Misaligned | Self::ShortReceive => Status::RemoteInvalidRequest,
            Self::ReceiveKey => Status::RemoteOperation,
            _ => Status::RemoteAccess,
        }
    }

    pub fn receive_status(self) -> Option<Status> {
        match self {
            Self::ShortReceive => Some(Status::LocalLength),
            Self::ReceiveKey => Some(Status::LocalProtection),
            _ => None,
        }
    }

    pub fn is_found_by_peer(self) -> bool {
        !matches!(self.status(), Status::LocalProtection | Status::LocalLength)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub plans: [Plan; 2],
    pub faults: Faults,
    /// The share of bursts that travel whole, as on one host.
    pub whole_bursts: f64,
    pub max_burst: u32,
    pub longest_read: u32,
    pub largest_window: u64,
    /// These three are in microseconds.
    pub latency: u64,
    pub lateness: u64,
    pub longest_receive_delay: u64,
    pub mistake: Option<Mistake>,
    /// Side 1 neither sends nor hears after it has heard this many frames.
    pub silent_after: Option<u32>,
}

pub fn pick<T: Copy>(random: &mut StdRng, choices: &[T]) -> T {
    *choices.choose(random).unwrap()
}

impl Scenario {
    pub fn random(kind: QpKind, random: &mut StdRng) -> Self {
        let is_reliable = kind == QpKind::Rc;
        let trouble = if is_reliable { random.random_range(0..10) } else { 9 };
        let is_faulty = random.random_bool(0.8);
        let mut chance = || if is_faulty { pick(random, &[0.0, 0.01, 0.05, 0.15]) } else { 0.0 };
        let [loss, duplication, reordering, corruption] = [(); 4].map(|()| chance());
        Self {
            plans: plans(kind, random),
            faults: Faults { loss, duplication, reordering, corruption },
            whole_bursts: pick(random, &[0.0, 0.0, 0.5, 1.0]),
            max_burst: pick(random, &[1, 3, 16, 64]),
            longest_read: pick(random, &[1, 4, 64, u32::MAX]),
            largest_window: pick(random, &[0, 64 << 10, 4 << 20]),
            latency: pick(random, &[1, 20, 2000]),
            lateness: pick(random, &[0, 5, 100]),
            longest_receive_delay: if is_reliable { pick(random, &[0, 300, 8000]) } else { 0 },
            mistake: (trouble < 3).then(|| pick(random, &Mistake::ALL)),
            silent_after: (trouble == 3).then(|| random.random_range(0..100)),
        }
    }

    pub fn is_faulty(&self) -> bool {
        self.faults != Faults::default()
    }
}

fn plans(kind: QpKind, random: &mut StdRng) -> [Plan; 2] {
    let mtu = pick(random, &PathMtu::ALL);
    let psns = [(); 2].map(|()| match random.random_range(0..4) {
        0 => random.random(),
        _ => 0xff_ffff - random.random_range(0..100),
    });
    [0, 1].map(|side| Plan {
        side,
        kind,
        mtu,
        send_psn: psns[usize::from(side)],
        receive_psn: psns[usize::from(1 - side)],
        depth: pick(random, &[1, 2, 16, 128]),
        capacities: Capacities {
            send_requests: pick(random, &[1, 3, 16, 64]),
            // An unreliable sender does not wait for a receive.
            receive_requests: if kind == QpKind::Rc { pick(random, &[1, 4, 64]) } else { 64 },
            ..RC.capacities
        },
        shares_receives: random.random_bool(0.3),
        signal_all: random.random_bool(0.3),
        reorder_buffers: pick(random, &[0, 1, 1]),
        ..RC
    })
}
