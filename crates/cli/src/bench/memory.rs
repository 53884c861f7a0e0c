//! Registered memory: the benchmark's only `unsafe`.

use std::ops::Range;
use std::ptr::NonNull;

use softrdma_device::wire::{Key, RemoteAddress};
use softrdma_device::{Access, Device, DomainId, Region, Sge};

pub struct Memory {
    device: Device,
    bytes: NonNull<[u8]>,
    key: Key,
}

impl Memory {
    pub fn register(
        device: &Device,
        domain: DomainId,
        bytes: Vec<u8>,
        access: Access,
    ) -> anyhow::Result<Self> {
        let bytes = NonNull::from(Box::leak(bytes.into_boxed_slice()));
        let address = bytes.as_ptr().expose_provenance() as u64;
        let region = Region { domain, address, length: bytes.len() as u64, iova: address, access };
        // SAFETY: the bytes are freed only after the region is gone.
        let key = unsafe { device.register(region, false) }?;
        Ok(Self { device: device.clone(), bytes, key })
    }

    pub fn start(&self) -> RemoteAddress {
        RemoteAddress { address: self.bytes.addr().get() as u64, key: self.key }
    }

    pub fn element(&self, range: Range<usize>) -> Sge {
        let address = self.start().address + range.start as u64;
        Sge { address, length: range.len() as u32, key: self.key }
    }

    /// For a message that has completed, and whose sender has not been told that it may reuse
    /// the place.
    pub fn holds(&self, offset: usize, expected: &[u8]) -> bool {
        assert!(offset + expected.len() <= self.bytes.len());
        // SAFETY: the range is inside the allocation, and the device is done with it for now.
        let found = unsafe {
            NonNull::slice_from_raw_parts(self.bytes.cast::<u8>().add(offset), expected.len())
                .as_ref()
        };
        found == expected
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if self.device.deregister(self.key).is_ok() {
            // SAFETY: it came from a box, and the device no longer knows it.
            drop(unsafe { Box::from_raw(self.bytes.as_ptr()) });
        }
    }
}
