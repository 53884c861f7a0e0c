//! What happens to regions around one of the program's calls. No lock is held during the call itself, in
//! which a registration cache may deregister them.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;

use softrdma_link::Revoked;
use softrdma_os::without_cancellation;

use super::aside::Aside;
use super::pieces::Place;
use super::table::Table;
use super::{WATCH, Watch, page_end};

/// While it lives, the device keeps off the pages.
pub struct Change {
    watch: &'static Watch,
    pages: Range<u64>,
    aliases: BTreeSet<u64>,
    asides: Vec<Aside>,
}

impl Change {
    /// `None` if the pages are of no concern.
    pub fn begin(pages: Range<u64>) -> Option<Self> {
        let watch = WATCH.existing()?;
        let table = watch.read_or_give_up()?;
        if pages.is_empty() || table.on_demand == 0 && table.parts_in(&pages).next().is_none() {
            return None;
        }
        let aliases = table.touching(&pages);
        drop(table);
        for &alias in &aliases {
            watch.divert(alias);
            watch.tell_checker(alias);
        }
        watch.write().changing.push(pages.clone());
        Some(Self { watch, pages, aliases, asides: Vec::new() })
    }

    /// Keeps the regions' pages from `start` on. The checker is to find them missing instead.
    ///
    /// # Safety
    /// The call is about to unmap them.
    pub unsafe fn take_aside(&mut self, start: u64) {
        let (leaving, page) = (start..self.pages.end, page_end(1));
        let mut runs: Vec<_> = self
            .watch
            .read()
            .parts_in(&leaving)
            .map(|(part, _)| part.start / page * page..page_end(part.end))
            .collect();
        runs.sort_unstable_by_key(|run| run.start);
        runs.dedup_by(|next, run| {
            next.start <= run.end && {
                run.end = run.end.max(next.end);
                true
            }
        });
        for run in runs.iter().filter(|_| !softrdma_check::is_on()) {
            // SAFETY: the program's call is about to unmap these pages.
            self.asides.extend(without_cancellation(|| unsafe { Aside::take(run) }));
        }
    }

    /// The call has left the first `length` bytes at `address`, and has unmapped the rest. Without this, it
    /// is taken to have changed no place.
    pub fn finish(mut self, address: u64, length: u64) {
        let (start, mut table) = (self.pages.start, self.watch.write());
        // To the checker, pages that move leave their region stale.
        let length = if address != start && softrdma_check::is_on() { 0 } else { length };
        let kept = start..self.pages.end.min(start.saturating_add(length));
        let asides: Vec<_> = self.asides.drain(..).map(Arc::new).collect();
        for &alias in &self.aliases {
            for aside in &asides {
                let place = |at| Place::Aside {
                    address: at - aside.origin.start + aside.address,
                    _pages: Arc::clone(aside),
                };
                table.replace(alias, &aside.origin, place);
            }
            table.replace(alias, &(kept.end..self.pages.end), |_| Place::Gone);
            table.replace(alias, &kept, |at| Place::Program(at - start + address));
        }
    }
}

impl Drop for Change {
    fn drop(&mut self) {
        self.asides.drain(..).for_each(Aside::put_back);
        let changing = &mut self.watch.write().changing;
        changing
            .iter()
            .position(|pages| *pages == self.pages)
            .map(|index| changing.swap_remove(index));
    }
}

/// The program is about to free a block of its heap. The pages stay, until the heap shrinks.
#[inline]
pub fn freed(block: Range<u64>) {
    if let Some(watch) = WATCH.existing().filter(|watch| watch.heap.may_hold_region(&block)) {
        watch.divert_freed(&block);
    }
}

/// The kernel has just given the program these pages, so a region that was there has lost its own unseen.
pub fn appeared(pages: Range<u64>) {
    // The checker maps debug information while it holds a shard's lock.
    if softrdma_check::is_any_held() {
        return;
    }
    let is_stale =
        |table: &Table| !table.is_changing(&pages) && table.parts_in(&pages).next().is_some();
    if WATCH.existing().and_then(Watch::read_or_give_up).is_some_and(|table| is_stale(&table)) {
        Change::begin(pages).into_iter().for_each(|change| change.finish(0, 0));
    }
}

impl Watch {
    /// Registration caches round their regions up to pages, which must not slow them when a neighbour goes.
    #[inline(never)]
    fn divert_freed(&self, block: &Range<u64>) {
        let table = self.read();
        let is_at_risk = |(part, alias): &(Range<u64>, u64)| {
            let region = &table.regions[alias];
            !region.is_diverted && part.end - part.start >= region.length.min(page_end(1))
        };
        let aliases: Vec<_> =
            table.parts_in(block).filter(is_at_risk).map(|(_, alias)| alias).collect();
        drop(table);
        for alias in aliases {
            self.divert(alias);
            self.tell_checker(alias);
        }
    }

    fn tell_checker(&self, alias: u64) {
        let region = self.read().regions.get(&alias).map(|it| (it.device.upgrade(), it.key));
        if let Some((Some(device), key)) = region.filter(|_| softrdma_check::is_on()) {
            device.first().lock().engine.queues.check(|checker, _| checker.unmapping(key));
        }
    }

    /// Once this returns, neither the device nor a peer uses the region's addresses as they are.
    fn divert(&self, alias: u64) {
        let region = self
            .read()
            .regions
            .get(&alias)
            .filter(|it| !it.is_diverted)
            .map(|it| (it.device.clone(), it.key));
        let Some((Some(device), key)) = region.map(|(device, key)| (device.upgrade(), key)) else {
            return;
        };
        let Ok(()) = device.change_all::<_, Infallible>(
            |first, _| {
                if self.read().regions.contains_key(&alias) {
                    first.queues.resources.relocate(key, alias);
                    first.egress.withdraw_region(key);
                }
                Ok(())
            },
            |engine, _, _| engine.queues.resources.forget_key(key),
        );
        without_cancellation(|| device.wait_out(Revoked::Key(key)));
        self.write().regions.entry(alias).and_modify(|region| region.is_diverted = true);
    }
}
