//! Caps on what clients make the server hold, for each and in all.

use std::array;
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use rustix::io::Errno;
use softrdma_os::lock;

use crate::Result;

#[derive(Clone, Copy, Debug)]
pub enum Resource {
    Fids,
    Descriptors,
    Locks,
    AttributeBytes,
    /// Beyond the one that every client has.
    Threads,
    /// Requests that wait for another program. They are fewer than the threads, so that one is
    /// always left to take the Tflush.
    Waits,
}

const RESOURCES: [Resource; 6] = {
    use Resource::*;
    [Fids, Descriptors, Locks, AttributeBytes, Threads, Waits]
};
type Amounts = [usize; RESOURCES.len()];

/// For the device, the listeners and the standard streams.
const OWN_DESCRIPTORS: usize = 64;
/// What a thread sleeps on, and what it opens for the length of one request.
const DESCRIPTORS_PER_THREAD: usize = 4;
const MAX_THREADS: usize = 1024;

impl Resource {
    fn most_for_one(self) -> usize {
        match self {
            Self::Fids => 1 << 16,
            Self::Descriptors => 1 << 17,
            Self::Locks => 4096,
            Self::AttributeBytes => 4 << 20,
            Self::Threads => 63,
            Self::Waits => 32,
        }
    }

    /// Set aside when a client is admitted, so that no other can take it.
    fn guaranteed(self) -> usize {
        match self {
            Self::Fids | Self::Descriptors => 32,
            _ => 0,
        }
    }

    fn error(self) -> Errno {
        match self {
            Self::Fids | Self::Descriptors => Errno::MFILE,
            Self::Locks => Errno::NOLCK,
            Self::AttributeBytes => Errno::NOMEM,
            Self::Threads | Self::Waits => Errno::AGAIN,
        }
    }
}

/// What no client holds.
pub struct Budget(Mutex<Amounts>);

impl Budget {
    /// `descriptors` is how many the process may have open.
    pub fn new(descriptors: usize) -> Arc<Self> {
        let threads = MAX_THREADS.min(descriptors / 4 / DESCRIPTORS_PER_THREAD);
        let set_aside = OWN_DESCRIPTORS + threads * DESCRIPTORS_PER_THREAD;
        Arc::new(Self(Mutex::new(RESOURCES.map(|resource| match resource {
            Resource::Fids => 1 << 20,
            Resource::Descriptors => descriptors.saturating_sub(set_aside),
            Resource::Locks => 1 << 16,
            Resource::AttributeBytes => 64 << 20,
            Resource::Threads => threads,
            Resource::Waits => threads / 2,
        }))))
    }

    /// Fails if what a client is guaranteed is not there.
    pub fn open_account(self: &Arc<Self>) -> Option<Arc<Account>> {
        let mut free = lock(&self.0);
        let mut left = *free;
        for (amount, resource) in left.iter_mut().zip(RESOURCES) {
            *amount = amount.checked_sub(resource.guaranteed())?;
        }
        *free = left;
        Some(Arc::new(Account { budget: Arc::clone(self), held: Mutex::default() }))
    }
}

/// What one client holds.
pub struct Account {
    budget: Arc<Budget>,
    held: Mutex<Amounts>,
}

impl Account {
    pub fn take(self: &Arc<Self>, resource: Resource, amount: usize) -> Result<Charge> {
        let mut charge = Charge { account: Arc::clone(self), resource, amount: 0 };
        charge.resize(amount).map(|()| charge)
    }

    fn exchange(&self, resource: Resource, returned: usize, taken: usize) -> Result<()> {
        let held = &mut lock(&self.held)[resource as usize];
        let wanted = (*held - returned).saturating_add(taken);
        let (before, after) = (resource.guaranteed().max(*held), resource.guaranteed().max(wanted));
        if before != after {
            let free = &mut lock(&self.budget.0)[resource as usize];
            let available = *free + before;
            // A client must leave free as much as it holds, so that the next one finds some.
            if after > before && after > resource.most_for_one().min(available / 2) {
                return Err(resource.error());
            }
            *free = available - after;
        }
        *held = wanted;
        Ok(())
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        let mut free = lock(&self.budget.0);
        *free = array::from_fn(|index| free[index] + RESOURCES[index].guaranteed());
    }
}

/// An amount that goes back to the budget when this is dropped.
pub struct Charge {
    account: Arc<Account>,
    resource: Resource,
    amount: usize,
}

impl Charge {
    /// Shrinking never fails.
    pub fn resize(&mut self, amount: usize) -> Result<()> {
        self.account.exchange(self.resource, self.amount, amount)?;
        self.amount = amount;
        Ok(())
    }

    pub fn for_holding<T>(self, value: T) -> Held<T> {
        Held { value, _charge: self }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let _ = self.resize(0);
    }
}

/// A value, and the charge that pays for it.
pub struct Held<T> {
    pub value: T,
    _charge: Charge,
}

impl<T> Deref for Held<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    fn take_all(account: &Arc<Account>, resource: Resource) -> Vec<Charge> {
        iter::from_fn(|| account.take(resource, 1).ok()).collect()
    }

    #[test]
    fn greedy_clients_leave_each_other_the_guarantee_and_give_all_back() {
        let budget = Budget::new(1024);
        let before = *lock(&budget.0);
        let accounts: Vec<_> =
            iter::repeat_with(|| budget.open_account().unwrap()).take(12).collect();
        let charges: Vec<_> =
            accounts.iter().map(|account| take_all(account, Resource::Descriptors)).collect();
        let counts: Vec<_> = charges.iter().map(Vec::len).collect();
        assert_eq!(counts, [176, 104, 68, 50, 41, 36, 34, 33, 33, 32, 32, 32]);
        assert!(counts.iter().sum::<usize>() <= before[Resource::Descriptors as usize]);
        drop((accounts, charges));
        assert_eq!(*lock(&budget.0), before);
    }

    #[test]
    fn clients_are_refused_when_their_guarantee_is_not_there() {
        let budget = Budget::new(256);
        let accounts: Vec<_> = iter::from_fn(|| budget.open_account()).collect();
        assert_eq!(accounts.len(), 4);
    }

    #[test]
    fn every_resource_has_a_cap_for_one_and_a_cap_for_all() {
        for resource in RESOURCES {
            let budget = Budget::new(1 << 20);
            let total = lock(&budget.0)[resource as usize];
            let accounts: Vec<_> = (0..64).filter_map(|_| budget.open_account()).collect();
            let most = resource.most_for_one();
            assert_eq!(accounts[0].take(resource, most + 1).err(), Some(resource.error()));
            assert_eq!(accounts[0].take(resource, usize::MAX).err(), Some(resource.error()));
            let full: Vec<_> =
                accounts.iter().filter_map(|it| it.take(resource, most).ok()).collect();
            assert!(!full.is_empty() && full.len() * most <= total, "{resource:?}");
        }
    }
}
