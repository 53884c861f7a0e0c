//! Random requests against a model of a disk that finishes its commands in any order.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, TestRunner};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use softrdma::DeviceOptions;
use softrdma_scsi::Lun;

use super::*;

pub const BLOCK: usize = 8;
pub const SIZE: usize = 64 * BLOCK;
const OLD: u8 = 0xee;
pub const DISCARDED: u8 = 0xdd;

struct Model {
    /// What reads see, and what would survive a loss of power.
    cache: Vec<u8>,
    stable: Vec<u8>,
    geometry: Geometry,
    has_write_same: bool,
    random: StdRng,
}

impl Model {
    fn run(&mut self, command: &mut Command) -> Result<()> {
        let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte));
        let range = |extent: &[u8], limit: u64| {
            let (start, length) = (number(&extent[..8]) * BLOCK, number(&extent[8..12]) * BLOCK);
            assert!((1..=limit).contains(&(length as u64)));
            start..start + length
        };
        let (cdb, disk) = (command.cdb.0, self.geometry);
        let data = command.data.as_deref_mut().unwrap_or_default();
        match cdb[0] {
            0x88 => data.copy_from_slice(&self.cache[range(&cdb[2..], disk.max_transfer)]),
            0x8a => {
                let range = range(&cdb[2..], disk.max_transfer);
                self.cache[range.clone()].copy_from_slice(data);
                if cdb[1] != 0 {
                    assert!(disk.has_fua);
                    self.stable[range].copy_from_slice(data);
                }
            }
            0x93 if self.has_write_same => {
                self.cache[range(&cdb[2..], disk.max_write_same)].fill(data[0])
            }
            0x42 => self.cache[range(&data[8..], disk.max_unmap)].fill(DISCARDED),
            0x35 => self.stable = self.cache.clone(),
            _ => return Err(Error::new(ErrorKind::Unsupported, "unsupported")),
        }
        // As when a region is revoked early.
        if self.random.random_ratio(1, 8) {
            command.data = command.data.take().map(|data| DEVICE.allocate_from(&data).unwrap());
        }
        Ok(())
    }

    /// Runs commands until a request finishes.
    fn complete(
        &mut self,
        queue: &mut Queue<usize>,
        in_flight: &mut Vec<Command>,
    ) -> (usize, Option<Buffer>) {
        loop {
            while in_flight.len() < 6
                && let Some(command) = queue.next_command()
            {
                in_flight.push(command);
            }
            if let Some((id, result)) = queue.finished.pop_front() {
                return (id, result.unwrap());
            }
            let mut command = in_flight.swap_remove(self.random.random_range(0..in_flight.len()));
            let result = self.run(&mut command);
            in_flight.extend(queue.finish(command, result));
        }
    }
}

pub static DEVICE: std::sync::LazyLock<Device> =
    std::sync::LazyLock::new(|| DeviceOptions::new().address([127, 0, 0, 1]).open().unwrap());

pub fn geometry(has_fua: bool) -> Geometry {
    Geometry {
        lun: Lun::default(),
        size: SIZE as u64,
        block_size: BLOCK as u64,
        is_read_only: false,
        has_fua,
        max_transfer: 2 * BLOCK as u64,
        max_write_same: 3 * BLOCK as u64,
        max_unmap: 2 * BLOCK as u64,
        zeroes_by_unmapping: true,
    }
}

/// The requests cover neighbouring ranges, which share blocks but no bytes.
#[test]
fn unaligned_neighbours_never_undo_each_other() {
    let requests = vec((0..60usize, 0..5u8, any::<bool>()), 1..40);
    let cases = (requests, any::<(bool, bool, u64)>());
    let mut runner = TestRunner::new_with_rng(
        Config::with_cases(500),
        proptest::test_runner::TestRng::deterministic_rng(Default::default()),
    );
    let outcome = runner.run(&cases, |(requests, (has_fua, has_write_same, seed))| {
        let geometry = geometry(has_fua);
        let (cache, random) = (vec![OLD; SIZE], StdRng::seed_from_u64(seed));
        let mut model = Model { stable: cache.clone(), cache, geometry, has_write_same, random };
        let (mut queue, mut in_flight) = (Queue::new(geometry, DEVICE.clone()), Vec::new());
        let (mut expected, mut ranges, mut start) = (model.cache.clone(), Vec::new(), 0);
        for (id, &(length, kind, is_durable)) in requests.iter().enumerate() {
            let end = SIZE.min(start + length);
            let (offset, length) = (start as u64, (end - start) as u64);
            let request = match kind {
                0 => Request::read(offset, end - start),
                1 => {
                    expected[start..end].fill(0);
                    Request::zero(offset, length, true)
                }
                2 => {
                    let whole = start.next_multiple_of(BLOCK)..end / BLOCK * BLOCK;
                    expected.get_mut(whole).unwrap_or_default().fill(DISCARDED);
                    Request::discard(offset, length)
                }
                _ => {
                    expected[start..end].fill_with(|| model.random.random());
                    Request::write(offset, DEVICE.allocate_from(&expected[start..end]).unwrap())
                }
            };
            queue.push(id, if is_durable { request.durable() } else { request });
            ranges.push(start..end);
            start = end;
        }
        for _ in &requests {
            let (id, data) = model.complete(&mut queue, &mut in_flight);
            let (range, (_, kind, is_durable)) = (ranges[id].clone(), requests[id]);
            prop_assert_eq!(data.map(|data| data.len()), (kind == 0).then_some(range.len()));
            prop_assert!(!is_durable || model.stable[range.clone()] == expected[range]);
        }
        prop_assert_eq!(&model.cache, &expected);

        let start = seed as usize % SIZE;
        queue.push(0, Request::read(start as u64, (SIZE - start) / 2));
        let (_, data) = model.complete(&mut queue, &mut in_flight);
        prop_assert_eq!(&data.unwrap()[..], &expected[start..][..(SIZE - start) / 2]);
        prop_assert_eq!((queue.pending(), queue.patchers, in_flight.len()), (0, 0, 0));
        Ok(())
    });
    outcome.unwrap();
}
