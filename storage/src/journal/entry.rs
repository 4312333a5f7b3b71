//! What a journal's frames hold, and where its files are.

use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut, Bytes};
use doppel_runtime::Offset;

const BYTES: u8 = 1;
const SYNCED: u8 = 2;
/// With the era, which is 0 in `SYNCED`.
const SYNCED_AFTER_CUT: u8 = 3;
/// With the era, the high watermark and the last stable offset.
const SYNCED_REPLICATED: u8 = 4;

pub(crate) fn folder(root: &Path) -> PathBuf {
    root.join("journal")
}

pub(super) fn file(root: &Path, shard: usize, generation: u64) -> PathBuf {
    folder(root).join(format!("{shard}-{generation}.journal"))
}

/// The shard and generation in a name that [`file`] gave.
pub(super) fn parse_file_name(name: &str) -> Option<(usize, u64)> {
    let (shard, generation) = name.strip_suffix(".journal")?.split_once('-')?;
    Some((shard.parse().ok()?, generation.parse().ok()?))
}

/// A log's start offset, and the offset up to which it is durable. Within an era all only rise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SyncedPoint {
    /// How often the log had been cut.
    pub(crate) era: u32,
    pub(crate) start: Offset,
    pub(crate) end: Offset,
    /// The checkpoint of a replicated log: its high watermark, and the last stable offset as of that.
    pub(crate) committed: (Offset, Offset),
}

impl SyncedPoint {
    pub(crate) fn raise(&mut self, other: Self) {
        if other.era > self.era {
            *self = other;
        } else if other.era == self.era {
            self.start = self.start.max(other.start);
            self.end = self.end.max(other.end);
            self.committed = self.committed.max(other.committed);
        }
    }

    fn kind(self) -> u8 {
        match (self.committed, self.era) {
            ((Offset(0), _), 0) => SYNCED,
            ((Offset(0), _), _) => SYNCED_AFTER_CUT,
            _ => SYNCED_REPLICATED,
        }
    }
}

pub(super) enum Entry {
    /// A fact about a segment's content, which can be applied in any order and any number of times.
    Bytes {
        segment: Offset,
        position: u64,
        bytes: Bytes,
    },
    Synced(SyncedPoint),
}

/// The kind, the name, and two numbers.
fn least_size(log: &str) -> usize {
    1 + 2 + log.len() + 8 + 8
}

/// What [`put_synced`] writes.
pub(super) fn synced_size(log: &str, point: SyncedPoint) -> usize {
    let more = match point.kind() {
        SYNCED => 0,
        SYNCED_AFTER_CUT => 4,
        _ => 4 + 8 + 8,
    };
    least_size(log) + more
}

/// What [`put_bytes`] writes.
pub(super) fn bytes_size(log: &str, bytes: &[u8]) -> usize {
    least_size(log) + 4 + bytes.len()
}

fn put_opening(frame: &mut impl BufMut, kind: u8, log: &str) {
    frame.put_u8(kind);
    frame.put_u16(log.len() as u16);
    frame.put_slice(log.as_bytes());
}

pub(super) fn put_bytes(
    frame: &mut impl BufMut,
    log: &str,
    segment: Offset,
    position: u64,
    bytes: &[u8],
) {
    put_opening(frame, BYTES, log);
    frame.put_i64(segment.0);
    frame.put_u64(position);
    frame.put_u32(bytes.len() as u32);
    frame.put_slice(bytes);
}

pub(super) fn put_synced(frame: &mut impl BufMut, log: &str, point: SyncedPoint) {
    let kind = point.kind();
    put_opening(frame, kind, log);
    frame.put_i64(point.start.0);
    frame.put_i64(point.end.0);
    if kind != SYNCED {
        frame.put_u32(point.era);
    }
    if kind == SYNCED_REPLICATED {
        frame.put_i64(point.committed.0.0);
        frame.put_i64(point.committed.1.0);
    }
}

/// The next entry and the name of its log's folder, or `None` if it makes no sense.
pub(super) fn take(frame: &mut Bytes) -> Option<(String, Entry)> {
    fn take_bytes(frame: &mut Bytes, length: usize) -> Option<Bytes> {
        (length <= frame.len()).then(|| frame.split_to(length))
    }

    let kind = frame.try_get_u8().ok()?;
    let length = frame.try_get_u16().ok()?;
    let log = String::from_utf8(take_bytes(frame, length.into())?.into()).ok()?;
    let offset = Offset(frame.try_get_i64().ok()?);
    let number = frame.try_get_i64().ok()?;
    let entry = match kind {
        BYTES => {
            let length = frame.try_get_u32().ok()?;
            Entry::Bytes {
                segment: offset,
                position: u64::try_from(number).ok()?,
                bytes: take_bytes(frame, length as usize)?,
            }
        }
        SYNCED | SYNCED_AFTER_CUT | SYNCED_REPLICATED => Entry::Synced(SyncedPoint {
            era: if kind == SYNCED {
                0
            } else {
                frame.try_get_u32().ok()?
            },
            start: offset,
            end: Offset(number),
            committed: match kind {
                SYNCED_REPLICATED => (
                    Offset(frame.try_get_i64().ok()?),
                    Offset(frame.try_get_i64().ok()?),
                ),
                _ => Default::default(),
            },
        }),
        _ => return None,
    };
    crate::log::is_folder_name(&log).then_some((log, entry))
}
