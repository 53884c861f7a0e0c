//! A disk in memory, which notes how long its longest transfers were.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use softrdma_scsi::{Properties, Storage};

use crate::random_bytes;

#[derive(Default)]
pub struct Contents {
    pub bytes: Vec<u8>,
    pub longest_read: usize,
    pub longest_write: usize,
    pub flushes: usize,
    /// What writes fail with.
    pub failure: Option<io::ErrorKind>,
}

#[derive(Clone)]
pub struct Memory {
    contents: Arc<Mutex<Contents>>,
    /// Flushes wait while it is locked.
    pub flush_gate: Arc<Mutex<()>>,
    pub block_size: u32,
    pub read_only: bool,
}

impl Memory {
    pub fn random(size: usize) -> Self {
        let contents = Contents { bytes: random_bytes(size), ..Contents::default() };
        Self {
            contents: Arc::new(contents.into()),
            flush_gate: Arc::default(),
            block_size: 512,
            read_only: false,
        }
    }

    pub fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap()
    }

    pub fn boxed(&self) -> Box<dyn Storage> {
        Box::new(self.clone())
    }
}

impl Storage for Memory {
    fn properties(&self) -> Properties {
        Properties {
            serial: None,
            rotational: false,
            name: "memory".into(),
            identity: Arc::as_ptr(&self.contents).addr() as u64,
            block_size: self.block_size,
            physical_block_size: self.block_size,
            read_only: self.read_only,
            thin: false,
            keeps_reservations: false,
        }
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.contents().bytes.len() as u64)
    }

    fn read(&self, offset: u64, data: &mut [u8]) -> io::Result<()> {
        let mut contents = self.contents();
        contents.longest_read = contents.longest_read.max(data.len());
        data.copy_from_slice(&contents.bytes[offset as usize..][..data.len()]);
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        let mut contents = self.contents();
        contents.failure.map_or(Ok(()), Err)?;
        contents.longest_write = contents.longest_write.max(data.len());
        contents.bytes[offset as usize..][..data.len()].copy_from_slice(data);
        Ok(())
    }

    fn flush(&self) -> io::Result<()> {
        drop(self.flush_gate.lock());
        self.contents().flushes += 1;
        Ok(())
    }
}
