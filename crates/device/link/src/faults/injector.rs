//! Decides each packet's fate, and keeps those that must wait.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use softrdma_os::{earlier, lock};
use softrdma_wire::PathMtu;

use super::{BitsPerSecond, Faults, Fraction};

/// The base transport header, which corruption spares so that a packet still finds its process.
const SPARED_BYTES: usize = 12;
/// A reordered packet waits for another to pass it, but no longer than this.
const MAX_HOLD: Duration = Duration::from_millis(1);
/// Like a router, the delay line drops what it has no room for.
const MAX_DELAYED: usize = 16 << 10;
/// Under a rate limit, one burst takes about this long.
const BURSTS_PER_SECOND: u64 = 1000;
/// A sender that wakes late may make up this much of the time.
const MAX_CREDIT: Duration = Duration::from_millis(4);

/// A packet that has come through the faults.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Survivor<D> {
    pub destination: D,
    pub bytes: Vec<u8>,
    /// The bit to flip once the CRC is in place.
    pub flipped_bit: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    Lost,
    /// Nothing befalls it and nothing waits ahead of it, so the caller sends it.
    Untouched,
    /// [`Injector::poll`] will give it.
    Taken,
}

pub(crate) struct Injector<D> {
    faults: Faults,
    random: StdRng,
    /// The packets that the present burst of loss has yet to take.
    burst_left: u32,
    /// When all that was sent will have left, at the rate limit.
    busy_until: Arc<Mutex<Option<Instant>>>,
    /// Reordered packets, which follow the next one that is not.
    held: Vec<Survivor<D>>,
    held_until: Option<Instant>,
    delayed: VecDeque<(Instant, Survivor<D>)>,
}

impl<D: Clone> Injector<D> {
    pub fn new(faults: Faults) -> Self {
        let random = StdRng::seed_from_u64(faults.seed);
        let (burst_left, busy_until, held, held_until, delayed) = Default::default();
        Self { faults, random, burst_left, busy_until, held, held_until, delayed }
    }

    pub fn faults(&self) -> Faults {
        self.faults
    }

    pub fn change(&mut self, faults: Faults) {
        if faults.seed != self.faults.seed {
            self.random = StdRng::seed_from_u64(faults.seed);
        }
        (self.faults, self.burst_left) = (faults, 0);
        *lock(&self.busy_until) = None;
    }

    /// Takes on the other's faults, and shares its rate limit.
    pub fn follow(&mut self, other: &Self) {
        self.change(other.faults);
        self.busy_until = Arc::clone(&other.busy_until);
    }

    /// The Nth packet's fate depends only on the seed, unless a rule has struck it.
    pub fn submit(&mut self, now: Instant, destination: &D, bytes: &[u8], is_struck: bool) -> Fate {
        self.pace(now, bytes.len());
        let Faults { drop: Fraction(share), burst, duplicate, reorder, corrupt, .. } = self.faults;
        // The chance that a burst starts, for which the bursts together take `share`.
        let drop = Fraction(share / (f64::from(burst) * (1.0 - share) + share));
        let [drop, duplicate, reorder, corrupt] = [drop, duplicate, reorder, corrupt]
            .map(|chance| self.random.random::<f64>() < chance.0);
        let bit = self.random.random::<u32>() as usize % ((bytes.len() - SPARED_BYTES) * 8);
        if drop && self.burst_left == 0 {
            self.burst_left = burst;
        }
        let is_lost = self.burst_left > 0;
        self.burst_left = self.burst_left.saturating_sub(1);
        let (room, strikes) =
            (MAX_DELAYED - self.delayed.len() - self.held.len(), self.faults.strikes);
        if is_lost {
            strikes.drop.add_one();
        }
        if is_struck || is_lost || room == 0 {
            return Fate::Lost;
        }
        let faults = [
            (duplicate, strikes.duplicate),
            (reorder, strikes.reorder),
            (corrupt, strikes.corrupt),
            (!self.faults.delay.is_zero(), strikes.delay),
            (self.faults.rate.is_some(), strikes.rate),
        ];
        faults
            .into_iter()
            .filter(|(applies, _)| *applies)
            .for_each(|(_, strikes)| strikes.add_one());
        let must_wait =
            !(self.faults.delay.is_zero() && self.delayed.is_empty() && self.held.is_empty());
        if !(duplicate || reorder || corrupt || must_wait) {
            return Fate::Untouched;
        }
        let flipped_bit = corrupt.then_some(SPARED_BYTES * 8 + bit);
        let packet =
            Survivor { destination: destination.clone(), bytes: bytes.to_vec(), flipped_bit };
        if duplicate && room > 1 {
            self.delay(now, packet.clone());
        }
        if reorder {
            self.held.push(packet);
            self.held_until.get_or_insert(now + MAX_HOLD);
        } else {
            self.delay(now, packet);
            self.release_held(now);
        }
        Fate::Taken
    }

    /// The next packet that is due. With `hurry`, all are.
    pub fn poll(&mut self, now: Instant, hurry: bool) -> Option<Survivor<D>> {
        if self.held_until.is_some_and(|until| hurry || until <= now) {
            self.release_held(now);
        }
        self.delayed.pop_front_if(|(due, _)| hurry || *due <= now).map(|(_, packet)| packet)
    }

    pub fn deadline(&self) -> Option<Instant> {
        earlier(self.delayed.front().map(|(due, _)| *due), self.held_until)
    }

    #[inline]
    pub fn paced_until(&self, now: Instant) -> Option<Instant> {
        self.faults.rate.and_then(|_| *lock(&self.busy_until)).filter(|until| now < *until)
    }

    pub fn paced_burst(&self, mtu: PathMtu) -> u32 {
        let bytes = self.faults.rate.map(|BitsPerSecond(rate)| rate / 8 / BURSTS_PER_SECOND);
        bytes.map_or(u32::MAX, |bytes| mtu.packets(bytes as u32))
    }

    fn pace(&mut self, now: Instant, length: usize) {
        let Some(BitsPerSecond(rate)) = self.faults.rate else { return };
        let earliest = now.checked_sub(MAX_CREDIT).unwrap_or(now);
        let mut busy_until = lock(&self.busy_until);
        let start = busy_until.map_or(now, |until| until.max(earliest));
        *busy_until = Some(start + Duration::from_secs_f64(length as f64 * 8.0 / rate as f64));
    }

    fn release_held(&mut self, now: Instant) {
        self.held_until = None;
        while let Some(packet) = self.held.pop() {
            self.delay(now, packet);
        }
    }

    fn delay(&mut self, now: Instant, packet: Survivor<D>) {
        self.delayed.push_back((now + self.faults.delay, packet));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PACKETS: usize = 10_000;
    const TENTH: Fraction = Fraction(0.1);

    fn survivors(faults: Faults) -> Vec<Survivor<usize>> {
        let (now, mut injector) = (Instant::now(), Injector::new(faults));
        let mut survivors = Vec::new();
        for destination in 0..PACKETS {
            if injector.submit(now, &destination, &[0; 16], false) == Fate::Untouched {
                survivors.push(Survivor { destination, bytes: vec![0; 16], flipped_bit: None });
            }
            survivors.extend(std::iter::from_fn(|| injector.poll(now, destination + 1 == PACKETS)));
        }
        survivors
    }

    fn assert_about_a_tenth(count: usize) {
        assert!((850..1150).contains(&count), "{count} of {PACKETS}");
    }

    #[test]
    fn each_fault_strikes_at_its_rate() {
        let none = Faults::default();
        assert_about_a_tenth(PACKETS - survivors(Faults { drop: TENTH, ..none }).len());
        assert_about_a_tenth(survivors(Faults { duplicate: TENTH, ..none }).len() - PACKETS);

        let reordered = survivors(Faults { reorder: TENTH, ..none });
        assert_eq!(reordered.len(), PACKETS);
        let overtaken =
            reordered.windows(2).filter(|pair| pair[0].destination > pair[1].destination);
        assert_about_a_tenth(overtaken.count());

        let corrupted = survivors(Faults { corrupt: TENTH, ..none });
        let bits: Vec<_> = corrupted.iter().filter_map(|packet| packet.flipped_bit).collect();
        assert_about_a_tenth(bits.len());
        assert_eq!((bits.iter().min(), bits.iter().max()), (Some(&96), Some(&127)));
    }

    #[test]
    fn packets_beyond_the_most_delayed_are_lost() {
        let mut injector =
            Injector::new(Faults { delay: Duration::from_secs(1), ..Faults::default() });
        let now = Instant::now();
        assert!((0..16_384).all(|_| injector.submit(now, &0, &[0; 16], false) == Fate::Taken));
        assert!(injector.submit(now, &0, &[0; 16], false) == Fate::Lost);
    }

    #[test]
    fn the_seed_decides() {
        let faults = |seed| Faults { drop: TENTH, reorder: TENTH, seed, ..Faults::default() };
        assert_eq!(survivors(faults(7)), survivors(faults(7)));
        assert_ne!(survivors(faults(7)), survivors(faults(8)));
    }

    #[test]
    fn a_lone_reordered_packet_leaves_after_its_hold_and_the_delay() {
        let (start, delay) = (Instant::now(), Duration::from_millis(5));
        let mut injector =
            Injector::new(Faults { reorder: Fraction(1.0), delay, ..Faults::default() });
        injector.submit(start, &(), &[0; 16], false);
        for due in [start + MAX_HOLD, start + MAX_HOLD + delay] {
            assert_eq!(injector.deadline(), Some(due));
            assert_eq!(injector.poll(due, false).is_some(), due > start + delay);
        }
        assert_eq!(injector.deadline(), None);
    }

    #[test]
    fn reordered_and_repeated_packets_count_towards_the_most_delayed() {
        let (now, all, delay) = (Instant::now(), Fraction(1.0), Duration::from_secs(1));
        let mut injector =
            Injector::new(Faults { reorder: all, duplicate: all, delay, ..Faults::default() });
        let taken =
            (0..MAX_DELAYED).filter(|_| injector.submit(now, &(), &[0; 16], false) == Fate::Taken);
        assert_eq!(taken.count(), MAX_DELAYED / 2);
        assert_eq!(std::iter::from_fn(|| injector.poll(now, true)).count(), MAX_DELAYED);
    }

    #[test]
    fn bursts_lose_the_same_share_in_runs_of_their_length() {
        let faults = Faults { drop: Fraction(0.3), burst: 5, ..Faults::default() };
        let left = survivors(faults);
        assert!((6600..7400).contains(&left.len()), "{} of {PACKETS}", left.len());
        let mut gaps = left.windows(2).map(|pair| pair[1].destination - pair[0].destination - 1);
        assert!(gaps.all(|gap| gap % 5 == 0));
        assert_eq!(survivors(Faults { drop: Fraction(1.0), ..faults }), []);
    }

    #[test]
    fn a_sender_that_heeds_the_rate_limit_gets_that_rate_and_no_credit_for_idling() {
        let rate = Some(BitsPerSecond(8_000_000));
        let mut injector = Injector::new(Faults { rate, ..Faults::default() });
        let mut now = Instant::now();
        for _ in 0..2 {
            let start = now;
            for _ in 0..1000 {
                now = injector.paced_until(now).unwrap_or(now);
                injector.submit(now, &(), &[0; 1000], false);
            }
            assert!((990..=1000).contains(&(now - start).as_millis()), "{:?}", now - start);
            now += Duration::from_secs(10);
        }
    }
}
