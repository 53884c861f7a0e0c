//! Buffers for a node that has no device. The fuzz target uses them too.

use softrdma_ipoib::node::Pool;

pub struct Heap;

impl Pool for Heap {
    type Buffer = Vec<u8>;

    fn allocate(&self, length: usize) -> Option<Vec<u8>> {
        Some(vec![0xee; length])
    }

    fn split(buffer: &mut Vec<u8>, length: usize) -> Vec<u8> {
        buffer.drain(..length).collect()
    }
}
