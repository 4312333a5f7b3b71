// Consumer groups. Their bytes are an estimate of memory, and never less than what is stored.

/// The groups and offsets of one partition of `__consumer_offsets`.
pub const COORDINATOR_BYTES: usize = 128 * MIB;
/// One group's members, with their subscriptions and assignments. Also one commit of offsets.
pub const GROUP_BYTES: usize = 32 * MIB;
/// What one member subscribes with.
pub const MEMBER_BYTES: usize = 4 * MIB;
/// The assignors or protocols that a member of a classic group offers.
pub const MEMBER_PROTOCOLS: usize = 100;
/// The different regular expressions that one group subscribes with.
pub const GROUP_REGEXES: usize = 100;
/// One of them.
pub const GROUP_REGEX_BYTES: usize = 16 * KIB;
/// A response that lists or describes groups, or gives their offsets.
pub const GROUP_RESPONSE_BYTES: usize = COORDINATOR_BYTES;

// Converting a group writes it twice in one batch, the second time with its topics' names.
const _: () = assert!(2 * GROUP_BYTES + PARTITIONS * (NAME_BYTES + 16) < BATCH_BYTES);
