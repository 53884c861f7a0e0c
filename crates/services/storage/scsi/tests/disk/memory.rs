//! A storage in memory, which records calls, fails on request, and can be made to hang.

use std::io::{self, ErrorKind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use softrdma_scsi::{Properties, Storage, Target};

use crate::session::{BLOCK, TARGET};

/// There to catch hangs.
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Read,
    Write,
    Flush,
    Save,
}

#[derive(Default)]
pub struct State {
    /// The disk may be larger. Past these bytes it reads as zeros and forgets writes.
    pub bytes: Vec<u8>,
    pub size: u64,
    pub calls: Vec<Call>,
    pub longest_call: usize,
    /// The next such call fails.
    pub fail: Option<(Call, ErrorKind)>,
    /// The next such call hangs.
    pub hang: Option<Call>,
    is_hanging: bool,
    pub record: Vec<u8>,
}

#[derive(Clone, Default)]
pub struct Memory(Arc<(Mutex<State>, Condvar)>);

impl Memory {
    pub fn new(blocks: u64) -> Self {
        let memory = Self::default();
        memory.state().size = blocks * BLOCK as u64;
        memory.state().bytes = vec![0; blocks.min(16_384) as usize * BLOCK];
        memory
    }

    pub fn target(&self) -> Target {
        Target::new(TARGET, vec![Box::new(self.clone())]).unwrap()
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.0.lock().unwrap()
    }

    pub fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.state().calls)
    }

    pub fn wait_until_hanging(&self) {
        drop(self.wait_while(self.state(), |state| !state.is_hanging));
    }

    pub fn resume(&self) {
        self.state().is_hanging = false;
        self.0.1.notify_all();
    }

    fn wait_while<'a>(
        &self,
        state: MutexGuard<'a, State>,
        condition: fn(&mut State) -> bool,
    ) -> MutexGuard<'a, State> {
        let (state, wait) = self.0.1.wait_timeout_while(state, TIMEOUT, condition).unwrap();
        assert!(!wait.timed_out());
        state
    }

    fn enter(&self, call: Call, length: usize) -> io::Result<MutexGuard<'_, State>> {
        // Gives a race its chance.
        thread::yield_now();
        let mut state = self.state();
        if state.hang.take_if(|hang| *hang == call).is_some() {
            state.is_hanging = true;
            self.0.1.notify_all();
            state = self.wait_while(state, |state| state.is_hanging);
        }
        state.calls.push(call);
        state.longest_call = state.longest_call.max(length);
        match state.fail.take_if(|(failing, _)| *failing == call) {
            Some((_, kind)) => Err(kind.into()),
            None => Ok(state),
        }
    }
}

impl Storage for Memory {
    fn properties(&self) -> Properties {
        Properties {
            serial: None,
            rotational: false,
            name: "memory".into(),
            identity: 0x0123_4567_89ab_cdef,
            block_size: BLOCK as u32,
            physical_block_size: BLOCK as u32,
            read_only: false,
            thin: true,
            keeps_reservations: true,
        }
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.state().size)
    }

    fn read(&self, offset: u64, data: &mut [u8]) -> io::Result<()> {
        match self
            .enter(Call::Read, data.len())?
            .bytes
            .get(offset as usize..offset as usize + data.len())
        {
            Some(bytes) => data.copy_from_slice(bytes),
            None => data.fill(0),
        }
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        let mut state = self.enter(Call::Write, data.len())?;
        assert!(offset + data.len() as u64 <= state.size);
        if let Some(bytes) = state.bytes.get_mut(offset as usize..offset as usize + data.len()) {
            bytes.copy_from_slice(data);
        }
        Ok(())
    }

    fn flush(&self) -> io::Result<()> {
        self.enter(Call::Flush, 0).map(drop)
    }

    fn try_read(&self, offset: u64, data: &mut [u8]) -> bool {
        self.read(offset, data).is_ok()
    }

    fn load_reservations(&self) -> io::Result<Vec<u8>> {
        Ok(self.state().record.clone())
    }

    fn save_reservations(&self, record: &[u8]) -> io::Result<()> {
        // As when an attribute is set, and then cannot be synchronised.
        self.state().record = record.into();
        self.enter(Call::Save, 0).map(drop)
    }
}
