//! Segment files, as Kafka and doppel both lay them out.

use std::ops::Range;
use std::path::{Path, PathBuf};

/// Where a batch keeps its CRC, which covers all that follows.
const CRC: Range<usize> = 17..21;

/// A partition's segments, oldest first. All but the last are sealed.
pub fn list(log_dir: &Path, topic: &str, partition: i32) -> Vec<PathBuf> {
    let dir = log_dir.join(format!("{topic}-{partition}"));
    let entries = std::fs::read_dir(&dir).unwrap_or_else(|error| panic!("{dir:?}: {error}"));
    let mut files: Vec<PathBuf> = entries
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|e| e == "log"))
        .collect();
    files.sort();
    files
}

/// Edits the batch that begins at `offset`, in the first segment of a stopped node's partition 0.
pub fn edit_batch(log_dir: &Path, topic: &str, offset: i64, edit: impl FnOnce(&mut [u8])) {
    let path = &list(log_dir, topic, 0)[0];
    let mut bytes = std::fs::read(path).unwrap();
    let mut start = 0;
    loop {
        let header = bytes.get(start..start + 12).expect("no such batch");
        let length = u32::from_be_bytes(header[8..].try_into().unwrap()) as usize;
        assert_ne!(length, 0, "no batch begins at offset {offset}");
        let end = start + 12 + length;
        if header[..8] == offset.to_be_bytes() {
            edit(&mut bytes[start..end]);
            return std::fs::write(path, bytes).unwrap();
        }
        start = end;
    }
}

/// Flips a bit in the last byte of the last value of an uncompressed batch without headers.
pub fn flip_value_byte(batch: &mut [u8]) {
    batch[batch.len() - 2] ^= 1;
}

/// Makes the CRC agree with the batch again.
pub fn seal(batch: &mut [u8]) {
    let crc = crc32c::crc32c(&batch[CRC.end..]);
    batch[CRC].copy_from_slice(&crc.to_be_bytes());
}
