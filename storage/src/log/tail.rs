//! The last bytes of an active segment, which wait in memory until they are worth a write.

use std::mem::take;
use std::ops::Deref;
use std::rc::Rc;

use doppel_runtime::limits::TAIL_BYTES;
use doppel_runtime::{Buffer, Frozen, Pool, SetAside};

pub(super) enum Tail {
    /// It takes no more memory than it needs.
    Heap(Vec<u8>),
    /// A busy log gathers its bytes in the buffer that the disk will write, which saves a copy.
    Pooled {
        buffer: Buffer,
        bytes: usize,
        _share: SetAside,
    },
}

impl Default for Tail {
    fn default() -> Self {
        Self::Heap(Vec::new())
    }
}

impl Deref for Tail {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Heap(bytes) => bytes,
            Self::Pooled { buffer, bytes, .. } => &buffer[..*bytes],
        }
    }
}

impl Tail {
    pub(super) fn extend(&mut self, more: &[u8]) {
        match self {
            Self::Heap(bytes) => bytes.extend_from_slice(more),
            Self::Pooled { buffer, bytes, .. } => {
                buffer[*bytes..][..more.len()].copy_from_slice(more);
                *bytes += more.len();
            }
        }
    }

    pub(super) fn prepend(&mut self, mut prefix: Vec<u8>) {
        prefix.extend_from_slice(self);
        *self = Self::Heap(prefix);
    }

    /// Says whether it has moved. From then on it must not grow past [`TAIL_BYTES`].
    pub(super) fn move_to(&mut self, pool: &Rc<Pool>) -> bool {
        let Self::Heap(bytes) = self else {
            return false;
        };
        let Some(_share) = pool.set_aside(TAIL_BYTES) else {
            return false;
        };
        let mut buffer = pool.take_now(TAIL_BYTES);
        buffer[..bytes.len()].copy_from_slice(bytes);
        let bytes = bytes.len();
        *self = Self::Pooled {
            buffer,
            bytes,
            _share,
        };
        true
    }

    /// Keeps what follows the first `bytes`, on the heap. Gives those, padded with zeros, and how many
    /// of them had to be copied.
    pub(super) fn split_off_front(&mut self, bytes: usize, pool: &Pool) -> Option<(Frozen, usize)> {
        let rest = Self::Heap(self[bytes..].to_vec());
        let front = take(self);
        *self = rest;
        match front {
            _ if bytes == 0 => None,
            // A buffer that is mostly empty would waste the tail cache.
            Self::Pooled { buffer, .. } if bytes > TAIL_BYTES / 2 => {
                Some((buffer.freeze(bytes), 0))
            }
            front => {
                let mut buffer = pool.take_now(bytes);
                buffer[..bytes].copy_from_slice(&front[..bytes]);
                Some((buffer.freeze(bytes), bytes))
            }
        }
    }
}
