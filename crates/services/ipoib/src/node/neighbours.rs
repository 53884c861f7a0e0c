//! Which node has which IP address, and the packets that wait to find out.

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use softrdma::DatagramAddress;

use super::context::{Context, Pool};
use super::outbox::MAX_WAITING;
use crate::Counter;
use crate::ip::icmp::Problem;
use crate::wire::LinkAddress;

pub const MAX_NEIGHBOURS: usize = 1024;
/// While so many packets wait in all, a neighbour may have only one.
pub const MAX_UNRESOLVED: usize = 512;
/// These three are the defaults of RFC 4861, 10.
const REACHABLE_TIME: Duration = Duration::from_secs(30);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const MAX_PROBES: u8 = 3;
const UNUSED_TIME: Duration = Duration::from_secs(300);

/// A question that is to be sent.
pub(super) struct Probe {
    pub target: IpAddr,
    /// The node that last had the address, or `None` to ask all.
    pub node: Option<DatagramAddress>,
}

struct Neighbour<B> {
    /// With when it was last heard.
    link: Option<(LinkAddress, Instant)>,
    used: Instant,
    /// How many have gone unanswered, and when the last was sent.
    probes: Option<(u8, Instant)>,
    waiting: VecDeque<B>,
}

pub(super) struct Neighbours<P: Pool> {
    table: HashMap<IpAddr, Neighbour<P::Buffer>>,
    waiting: usize,
    pub probes: VecDeque<Probe>,
}

impl<P: Pool> Neighbours<P> {
    pub fn new() -> Self {
        Self { table: HashMap::new(), waiting: 0, probes: VecDeque::new() }
    }

    /// Gives the frame back with its way, or else keeps it until that is known. An address that has
    /// not been confirmed lately is still used while it is checked.
    pub fn resolve(
        &mut self,
        now: Instant,
        target: IpAddr,
        frame: P::Buffer,
        cx: &Context<P>,
    ) -> Option<(LinkAddress, P::Buffer)> {
        self.admit(now, target, cx);
        let neighbour = self.table.get_mut(&target)?;
        neighbour.used = now;
        let is_fresh = neighbour.link.is_some_and(|(_, heard)| now < heard + REACHABLE_TIME);
        if !is_fresh && neighbour.probes.is_none() {
            neighbour.probes = Some((1, now));
            self.probes
                .push_back(Probe { target, node: neighbour.link.map(|(link, _)| link.node) });
        }
        if let Some((link, _)) = neighbour.link {
            return Some((link, frame));
        }
        let room = if self.waiting < MAX_UNRESOLVED { MAX_WAITING } else { 1 };
        if neighbour.waiting.len() < room {
            neighbour.waiting.push_back(frame);
            self.waiting += 1;
        } else {
            cx.counters.count(Counter::UnresolvedOverflow);
        }
        None
    }

    /// Makes an entry for `ip`, if need be in place of the one that has gone unused longest.
    pub fn admit(&mut self, now: Instant, ip: IpAddr, cx: &Context<P>) {
        if self.table.contains_key(&ip) {
            return;
        }
        if self.table.len() >= MAX_NEIGHBOURS
            && let Some((&oldest, _)) = self.table.iter().min_by_key(|(_, it)| it.used)
            && let Some(evicted) = self.table.remove(&oldest)
        {
            self.waiting -= evicted.waiting.len();
            cx.counters.add(Counter::Evicted, evicted.waiting.len());
        }
        let neighbour = Neighbour { link: None, used: now, probes: None, waiting: VecDeque::new() };
        self.table.insert(ip, neighbour);
    }

    /// Updates the entry for `ip`, if there is one, and returns the frames that waited.
    pub fn confirm(&mut self, now: Instant, ip: IpAddr, link: LinkAddress) -> VecDeque<P::Buffer> {
        let Some(neighbour) = self.table.get_mut(&ip) else { return VecDeque::new() };
        (neighbour.link, neighbour.probes) = (Some((link, now)), None);
        self.waiting -= neighbour.waiting.len();
        std::mem::take(&mut neighbour.waiting)
    }

    pub fn forget(&mut self, node: DatagramAddress) {
        self.table.retain(|_, it| it.link.is_none_or(|(link, _)| link.node != node));
    }

    /// Puts the open questions to a node that could not hear them before.
    pub fn ask(&mut self, node: DatagramAddress) {
        let open = self.table.iter().filter(|(_, neighbour)| neighbour.probes.is_some());
        self.probes.extend(open.map(|(&target, _)| Probe { target, node: Some(node) }));
    }

    pub fn handle_timeout(&mut self, now: Instant, cx: &mut Context<P>) {
        self.table.retain(|&target, neighbour| match neighbour.probes {
            None => now < neighbour.used + UNUSED_TIME,
            Some((_, last)) if now < last + PROBE_INTERVAL => true,
            Some((sent @ ..MAX_PROBES, _)) => {
                neighbour.probes = Some((sent + 1, now));
                self.probes.push_back(Probe { target, node: None });
                true
            }
            Some(_) => {
                self.waiting -= neighbour.waiting.len();
                for frame in &neighbour.waiting {
                    cx.refuse(frame, Counter::Unresolved, Problem::HostUnreachable);
                }
                false
            }
        });
    }
}
