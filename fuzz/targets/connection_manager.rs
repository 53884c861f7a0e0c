//! Two live connection managers, whose messages are lost, repeated, reordered and forged.

#![no_main]

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use rand::SeedableRng;
use rand::rngs::StdRng;
use softrdma_fuzz::Dice;
use softrdma_fuzz::mads::{address, forge, route_from};
use softrdma_transport::cm::{Admission, Manager, Output, RoutedMad};
use softrdma_wire::Qpn;
use softrdma_wire::cm::{CommId, LookupReply, LookupRequest, PrivateData, Reason, Reply, Request};

/// Far more than the repeats of any one message.
const MAX_TIMEOUTS_FOR_AN_ID: usize = 1000;

struct World {
    dice: Dice,
    now: Instant,
    hosts: [Manager; 2],
    sent: Vec<RoutedMad>,
    ids: Vec<CommId>,
    held: BTreeSet<CommId>,
    wills: BTreeMap<CommId, RoutedMad>,
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let hosts = [1, 2].map(|n| Manager::new(n.into(), [n; 8], StdRng::seed_from_u64(n.into())));
    let (sent, ids, held, wills) = Default::default();
    let mut world =
        World { dice: Dice::new(input), now: Instant::now(), hosts, sent, ids, held, wills };
    while !world.dice.is_spent() {
        world.step();
        world.take_outputs();
    }
    world.check_that_all_ends();
});

fn host_of(id: CommId) -> usize {
    usize::from(id.prefix()) - 1
}

impl World {
    fn step(&mut self) {
        let Self { dice, now, hosts, .. } = self;
        let (host, qpn) = (dice.below(2), Qpn::new(dice.below(4) as u32));
        let new = match dice.below(16) {
            0 | 1 => hosts[host]
                .connect(*now, route_from(host), Request { qpn, ..Request::default() }, 0)
                .ok(),
            2 => hosts[host].look_up(*now, route_from(host), LookupRequest::default()).ok(),
            3..7 => dice.recent(&self.sent).and_then(|routed| self.deliver(&routed)),
            7..10 => forge(dice, &self.sent, &self.ids).and_then(|routed| self.deliver(&routed)),
            10 => {
                *now += dice.wait();
                return hosts[host].handle_timeout(*now);
            }
            _ => return self.act(qpn),
        };
        self.ids.extend(new);
        self.held.extend(new);
    }

    fn deliver(&mut self, routed: &RoutedMad) -> Option<CommId> {
        let (admit, refuse) = (Admission::Admit, Admission::Refuse(Reason::NO_LISTENER));
        let admission = self.dice.pick(&[admit, admit, Admission::Defer, refuse]);
        let host = usize::from(routed.route.destination.ip() == address(1));
        self.hosts[host].handle_mad(self.now, routed, admission)
    }

    /// The program may be refused, so results are dropped.
    fn act(&mut self, qpn: Qpn) {
        let Some(id) = self.dice.recent(&self.ids).filter(|id| self.held.contains(id)) else {
            return;
        };
        let (manager, now) = (&mut self.hosts[host_of(id)], self.now);
        match self.dice.below(7) {
            0 => _ = manager.accept(now, id, Reply { qpn, ..Reply::default() }, 0),
            1 => _ = manager.establish(now, id),
            2 => _ = manager.disconnect(now, id),
            3 => _ = manager.answer_lookup(now, id, LookupReply::default()),
            4 => _ = manager.reject(now, id, Reason::CONSUMER, PrivateData::default()),
            5 => _ = manager.notice_data(now, id),
            _ => self.release(id),
        }
    }

    fn release(&mut self, id: CommId) {
        self.held.remove(&id);
        self.hosts[host_of(id)].release(self.now, id);
    }

    fn take_outputs(&mut self) {
        for output in self.hosts.iter_mut().flat_map(Manager::take_outputs) {
            match output {
                Output::Transmit(routed) => self.sent.push(routed),
                Output::Event(id, event) => {
                    assert!(self.held.contains(&id), "{event:?} is for nobody")
                }
                Output::Will(id, Some(will)) => _ = self.wills.insert(id, will),
                Output::Will(id, None) => _ = self.wills.remove(&id),
            }
        }
    }

    /// Once the programs let go and the network is silent, no timer or will stays.
    fn check_that_all_ends(&mut self) {
        for id in self.held.clone() {
            self.release(id);
        }
        for manager in &mut self.hosts {
            for _ in 0..MAX_TIMEOUTS_FOR_AN_ID * self.ids.len() {
                let Some(due) = manager.poll_timeout() else { break };
                manager.handle_timeout(due.max(self.now));
            }
            assert_eq!(manager.poll_timeout(), None);
        }
        self.take_outputs();
        assert_eq!(self.wills, BTreeMap::new());
    }
}
