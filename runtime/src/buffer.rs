//! Block-aligned memory: filled through a [`Buffer`], then shared as a [`Frozen`].

use std::ops::{Deref, DerefMut};
use std::rc::{Rc, Weak};

use glommio::io::{DmaBuffer, ReadResult};

use crate::limits::BLOCK_BYTES;
use crate::pool::Charge;

/// The start of the block that holds `position`.
pub fn align_down(position: u64) -> u64 {
    position - position % BLOCK_BYTES as u64
}

/// The first block boundary at or after `position`.
pub fn align_up(position: u64) -> u64 {
    position.next_multiple_of(BLOCK_BYTES as u64)
}

/// Whole blocks that O_DIRECT can write. A new buffer holds whatever its last user left.
pub struct Buffer {
    memory: DmaBuffer,
    charge: Option<Charge>,
}

impl Buffer {
    pub(crate) fn pooled(bytes: usize, charge: Charge) -> Self {
        Self {
            memory: glommio::allocate_dma_buffer(bytes),
            charge: Some(charge),
        }
    }

    /// At least `bytes` from the heap, on any thread.
    pub fn unpooled(bytes: usize) -> Self {
        let bytes = bytes.max(1).next_multiple_of(BLOCK_BYTES);
        Self {
            memory: glommio::allocate_dma_buffer_global(bytes),
            charge: None,
        }
    }

    /// Keeps the first `bytes`, zeroes the rest of their last block, and ends all changes.
    pub fn freeze(mut self, bytes: usize) -> Frozen {
        let padded = bytes.next_multiple_of(BLOCK_BYTES);
        self[bytes..padded].fill(0);
        self.memory.trim_to_size(padded);
        Frozen::new(Memory::Writable(Rc::new(self.memory)), self.charge)
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.memory.as_bytes()
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.memory.as_bytes_mut()
    }
}

pub(crate) enum Memory {
    Writable(Rc<DmaBuffer>),
    Read(ReadResult),
    Heap(Vec<u8>),
}

struct Shared {
    memory: Memory,
    charge: Option<Charge>,
}

/// Bytes that never change or move again. They belong to the thread that made them;
/// [`crate::Pool::lend`] shows them to others.
#[derive(Clone)]
pub struct Frozen(Rc<Shared>);

impl Frozen {
    pub(crate) fn new(memory: Memory, charge: Option<Charge>) -> Self {
        Self(Rc::new(Shared { memory, charge }))
    }

    /// A copy of `bytes` on the heap, padded with zeros to whole blocks.
    pub fn padded_copy(bytes: &[u8]) -> Self {
        let mut buffer = Buffer::unpooled(bytes.len());
        buffer[..bytes.len()].copy_from_slice(bytes);
        buffer.freeze(bytes.len())
    }

    /// Keeps `charge` for as long as the memory of a read that has just ended lives.
    pub fn charged(mut self, charge: Charge) -> Self {
        let shared = Rc::get_mut(&mut self.0).expect("nobody else has it yet");
        shared.charge = Some(charge);
        self
    }

    pub fn downgrade(&self) -> WeakFrozen {
        WeakFrozen(Rc::downgrade(&self.0))
    }

    /// The memory that stays in use as long as this does.
    pub(crate) fn footprint(&self) -> usize {
        self.0.charge.as_ref().map_or(self.len(), Charge::bytes)
    }

    pub(crate) fn for_direct_write(&self) -> Rc<DmaBuffer> {
        match &self.0.memory {
            Memory::Writable(memory) => memory.clone(),
            Memory::Read(_) | Memory::Heap(_) => Self::padded_copy(self).for_direct_write(),
        }
    }
}

impl Deref for Frozen {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.0.memory {
            Memory::Writable(memory) => memory.as_bytes(),
            Memory::Read(memory) => memory,
            Memory::Heap(memory) => memory,
        }
    }
}

/// Finds a [`Frozen`] again for as long as something else keeps it.
pub struct WeakFrozen(Weak<Shared>);

impl WeakFrozen {
    pub fn upgrade(&self) -> Option<Frozen> {
        self.0.upgrade().map(Frozen)
    }
}
