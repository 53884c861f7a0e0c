//! A growing pool of records that stay where they are, since moving one in or out costs latency.

use std::ops::{Deref, DerefMut};

/// The place of a queue pair's request that has finished.
#[derive(Clone, Copy)]
pub enum Ready {
    Send(u32),
    Receive(u32),
}

#[derive(Default)]
pub struct Places<T> {
    all: Vec<T>,
    vacant: Vec<usize>,
}

impl<T: Default> Places<T> {
    /// The record is as its last user left it.
    #[inline(always)]
    pub fn occupy(&mut self) -> (usize, &mut T) {
        let index = self.vacant.pop().unwrap_or_else(|| self.grow());
        (index, &mut self.all[index])
    }

    /// The caller takes whatever the record owns.
    #[inline(always)]
    pub fn vacate(&mut self, index: usize) -> &mut T {
        self.vacant.push(index);
        &mut self.all[index]
    }

    #[cold]
    fn grow(&mut self) -> usize {
        self.all.push(T::default());
        self.all.len() - 1
    }
}

/// All the records, vacant or not.
impl<T> Deref for Places<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.all
    }
}

impl<T> DerefMut for Places<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.all
    }
}
