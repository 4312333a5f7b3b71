// Retention and compaction.

/// The entries of one segment's index, in bytes.
pub const INDEX_BYTES: usize = 24 * INDEX_ENTRIES;
/// The least and the most that a shard's compaction may spend on keys, whatever
/// `log.cleaner.dedupe.buffer.size` says.
pub const KEY_MAP_MIN_BYTES: usize = KIB;
pub const KEY_MAP_MAX_BYTES: usize = 1024 * MIB;
/// The segments that compaction merges into one.
pub const MERGED_SEGMENTS: usize = 1024;
/// The moves of a source's log start that a mirror holds back for one partition. Past it, the
/// newest two merge, and wait for the later time.
pub const HELD_LOG_STARTS: usize = 64;
