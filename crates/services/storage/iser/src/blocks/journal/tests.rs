use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::blocks::queue::tests::{BLOCK, DEVICE, DISCARDED, SIZE, geometry};

const ZERO: Change = Change::Zero { unmaps: false };

proptest! {
    /// Each step changes some blocks, and may then send a flush or see it succeed.
    #[test]
    fn a_replay_restores_each_lost_block_with_one_command(
        steps in vec((0..SIZE / BLOCK, 1..12usize, 0..4usize, 0..8u8), 1..60),
    ) {
        let changes = [true, false].map(|is_durable| Change::Write { is_durable });
        let changes = [changes[0], changes[1], ZERO, Change::Discard];
        let mut journal = Journal::default();
        // For each byte, its value and the number of the change that the target may yet lose.
        let mut disk = vec![(0xee, None); SIZE];
        let mut flush = None;
        for (value, (block, blocks, kind, then)) in (1..).zip(steps) {
            let bytes = block * BLOCK..SIZE.min((block + blocks) * BLOCK);
            let data: Vec<u8> = match changes[kind] {
                Change::Write { .. } => bytes.clone().map(|at| value ^ (at / BLOCK) as u8).collect(),
                Change::Zero { .. } => vec![0; bytes.len()],
                Change::Discard => vec![DISCARDED; bytes.len()],
            };
            let number = (kind != 0).then(|| journal.position());
            disk.splice(bytes.clone(), data.iter().map(|byte| (*byte, number)));
            let data = DEVICE.allocate_from(&data).ok();
            journal.record(Duration::ZERO, changes[kind], bytes.start as u64..bytes.end as u64, data);
            if then == 0 {
                flush = Some(journal.position());
            } else if let Some(position) = flush.take_if(|_| then == 1) {
                journal.release(position);
                disk.iter_mut().for_each(|(_, number)| _ = number.take_if(|it| *it < position));
            }
        }
        journal.start_replay();
        let mut last = 0;
        while let Some(Command { change, data, .. }) = journal.next_repeat(&geometry(true), &DEVICE)? {
            let (change, bytes) = change.unwrap();
            for (index, (value, number)) in disk[bytes.start as usize..bytes.end as usize].iter_mut().enumerate() {
                let repeated = match change {
                    Change::Write { .. } => data.as_ref().unwrap()[index],
                    Change::Zero { .. } => 0,
                    Change::Discard => DISCARDED,
                };
                let number = number.take().expect("a byte on stable storage is repeated");
                prop_assert!(repeated == *value && number >= last);
                last = number;
            }
        }
        prop_assert!(disk.iter().all(|(_, number)| number.is_none()));
    }
}

#[test]
fn changes_without_data_count_towards_the_bound() {
    let mut journal = Journal::default();
    for count in 0..16_384 {
        assert_eq!((journal.is_half_full(), journal.is_full()), (count >= 8192, false));
        journal.record(Duration::ZERO, ZERO, count * 512..(count + 1) * 512, None);
    }
    assert!(journal.is_full() && journal.release(journal.position()));
    assert_eq!((journal.cost, journal.extents.len(), journal.age(|| Duration::ZERO)), (0, 0, None));
}
