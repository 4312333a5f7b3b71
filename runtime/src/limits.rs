//! Every fixed limit. docs/limits.md lists the ones that a user can meet.

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

// The wire.

/// The default of `socket.request.max.bytes`.
pub const REQUEST_BYTES: usize = 100 * MIB;
/// The Produce requests of one connection whose responses may wait for the disk together.
pub const PIPELINED_REQUESTS: usize = 32;
/// Such a request counts once more for each this many of its topics and partitions.
pub const PIPELINED_ENTRIES: usize = 1024;
/// A response that is read whole, which is every response but a fetcher's.
pub const RESPONSE_BYTES: usize = 256 * MIB;
/// The array elements and tagged fields of one message. Decoded, each takes far more than its
/// wire size.
pub const MESSAGE_ELEMENTS: usize = 1_000_000;
/// A string in a message, as in Kafka.
pub const STRING_BYTES: usize = i16::MAX as usize;
/// A topic name in a read or a write. One that is only a little too long is an unknown topic.
pub const ASKED_NAME_BYTES: usize = 512;
/// The body of a mirror admin request.
pub const ADMIN_REQUEST_BYTES: usize = 4 * MIB;
/// The records of one Fetch response that this node sends, unless its first batch is larger.
pub const FETCH_RESPONSE_BYTES: usize = 55 * MIB;
/// The records that a shard has read for its clients and not yet sent. A fetch gets at most half of
/// what is left.
pub const UNSENT_BYTES: usize = 128 * MIB;
/// What a fetch may have when nothing is left.
pub const LEAST_FETCH_BYTES: usize = 256 * KIB;
/// The partitions of one fetch session, or of one Fetch request without a session.
pub const FETCH_SESSION_PARTITIONS: usize = 2 * PARTITIONS;
/// A fetcher's read-ahead for response headers and small payloads.
pub const FETCH_READ_AHEAD_BYTES: usize = 128 * KIB;
/// The pause that a quota, a source's or this node's, can ask for with one response.
pub const THROTTLE_TIME_MS: u64 = 60_000;
/// The accounts of clients that have a quota. Past it, further clients of one rate share one.
pub const QUOTA_BUCKETS: usize = 16_384;
/// A port's listen queue, which the kernel cuts to `net.core.somaxconn`. After a failover all clients
/// come at once, and one that finds it full loses a second.
pub const UNACCEPTED_CONNECTIONS: u32 = 16_384;
/// How long a connection outlives a peer that has vanished without closing it.
pub const DEAD_PEER_MS: u64 = 120_000;
/// The topics and brokers of one request that alters settings.
pub const ALTERED_RESOURCES: usize = 10_000;
/// The topics of one CreateTopics request.
pub const CREATED_TOPICS: usize = 10_000;

// Records.

/// A batch. The slack lets a record of a full 100 MiB through with its headers.
pub const BATCH_BYTES: usize = 101 * MIB;
/// The records of one batch, once decompressed.
pub const DECOMPRESSED_BYTES: usize = 256 * MIB;

// Metadata and settings.

/// The partitions of a node, internal ones included.
pub const PARTITIONS: usize = 100_000;
/// The mirrors of a cluster.
pub const MIRRORS: usize = 100;
/// A topic or mirror name.
pub const NAME_BYTES: usize = 249;
/// A settings file.
pub const SETTINGS_FILE_BYTES: usize = MIB;
/// The value of one topic or mirror setting.
pub const SETTING_VALUE_BYTES: usize = LIST_BYTES;
/// A list of names and patterns.
pub const LIST_BYTES: usize = 64 * KIB;
/// One compiled pattern.
pub const PATTERN_PROGRAM_BYTES: usize = MIB;
/// All the compiled patterns of one list.
pub const LIST_PROGRAM_BYTES: usize = 8 * PATTERN_PROGRAM_BYTES;
/// The include and exclude pairs that a mirror stores, one for each different `start`.
pub const SELECTIONS: usize = 1024;
/// The text of all those pairs.
pub const SELECTION_BYTES: usize = MIB;
/// The topics that a mirror remembers as deleted here after their failover.
pub const DROPPED_TOPICS: usize = PARTITIONS;
/// What one sync of a mirror names as skipped or held back. The rest is counted.
pub const SYNC_NOTES: usize = 100;
/// One change to the metadata.
pub const PROPOSAL_BYTES: usize = 64 * MIB;
/// A host name, as in the DNS.
pub const HOST_BYTES: usize = 253;
/// The shards of a node.
pub const SHARDS: usize = 256;
/// The folders of `log.dirs`.
pub const DATA_FOLDERS: usize = 64;
/// The partitions that change shards together. Their clients wait until all have.
pub const MOVED_AT_ONCE: usize = 256;

// A shard's storage.

/// The unit of every write. It is a multiple of the sector size of any disk that we support.
pub const BLOCK_BYTES: usize = 4 * KIB;
/// How long a disk operation is repeated while the kernel hands it back undone.
pub const DISK_RETRY_MS: u64 = 10_000;
/// One read, and one write while a disk has live records.
pub const BUFFER_BYTES: usize = 512 * KIB;
/// The least `shard.memory.bytes`.
pub const POOL_MIN_BYTES: usize = 8 * MIB;
/// Appends of this size or more go straight to their segment; smaller ones go to the journal.
pub const LARGE_APPEND_BYTES: usize = 64 * KIB;
/// A fetcher appends about this much at a time, in whole batches. It is also the largest
/// buffer of the pool, and so the largest write.
pub const RUN_BYTES: usize = 2 * MIB;
/// Small appends that one log gathers before it writes them to its segment.
pub const TAIL_BYTES: usize = 256 * KIB;
/// Small appends that all of a shard's logs in one folder gather, beyond a block for each log,
/// before a checkpoint writes them out.
pub const SHARD_TAIL_BYTES: usize = 16 * MIB;
/// Journal entries that wait for their write. Past it, appends wait.
pub const JOURNAL_QUEUE_BYTES: usize = 4 * MIB;
/// A journal file. Past it, a checkpoint starts another.
pub const JOURNAL_BYTES: usize = 64 * MIB;
/// One step of preallocation.
pub const PREALLOCATION_BYTES: usize = 64 * MIB;
/// The most that a shard appends between checkpoints, and so about the most that its recovery reads.
pub const CHECKPOINT_INTERVAL_BYTES: usize = 4096 * MIB;
/// The least that is worth a checkpoint whose only purpose is a short recovery.
pub const CHECKPOINT_LEAST_BYTES: usize = 64 * MIB;
/// A checkpoint snapshots the logs that have grown by this much. The others are quick to scan.
pub const SNAPSHOT_AFTER_BYTES: usize = MIB;
/// How much further its busy logs may grow before their snapshots, all together.
pub const SNAPSHOT_SLACK_BYTES: usize = 512 * MIB;
/// The same for each of them.
pub const SNAPSHOT_LOG_SLACK_BYTES: usize = 4 * MIB;
/// The least distance between index entries.
pub const INDEX_INTERVAL_BYTES: usize = 32 * KIB;
/// The entries of one segment's index. At the limit the interval doubles.
pub const INDEX_ENTRIES: usize = 4096;
/// The aborted transactions of one segment. At the limit it rolls.
pub const SEGMENT_ABORTS: usize = 65_536;
/// The producers that a partition remembers. Past it, the longest silent are forgotten.
pub const PRODUCERS: usize = 65_536;
/// The sealed indexes that a shard keeps mapped.
pub const MAPPED_INDEXES: usize = 128;
/// The disk reads that a shard has in flight.
pub const READS_IN_FLIGHT: usize = 16;
/// What is read ahead for one log.
pub const READ_AHEAD_BYTES: usize = 4 * MIB;
/// The reads from the disk whose ends a shard remembers for each data folder.
pub const READS_AHEAD: usize = 4096;
/// The logs that a shard opens, syncs or checkpoints at once. The file system commits their syncs
/// together.
pub const LOGS_AT_ONCE: usize = 64;
/// The files that a shard holds open, however many the process may.
pub const OPEN_FILES: usize = 16_384;

// Between cores, and in the mirror.

/// The calls that wait for a core. Past it, callers wait.
pub const MAILBOX_CALLS: usize = 1024;
/// The calls of a shard's partitions that travel in one message.
pub const GATHERED_CALLS: usize = 2048;
/// The loads or stores of mirror states in one call to another node. A state can name [`NAMED_ABORTS`].
pub const STATES_A_CALL: usize = 128;
/// The missed ranges that a partition lists. Past it, the two oldest merge.
pub const MISSED_RANGES: usize = 16;
/// The damaged ranges that a partition lists.
pub const DAMAGED_RANGES: usize = 16;
/// The cuts of a partition that the metadata keeps.
pub const REMEMBERED_CUTS: usize = 16;
/// The failovers of earlier runs that a partition lists. Past it, the oldest goes.
pub const EARLIER_FAILOVERS: usize = 16;
/// The topics of one DescribeHistory call.
pub const HISTORY_TOPICS: usize = 1000;
/// The partitions that one alignment compares at a time, each on connections of its own.
pub const COMPARISONS_AT_ONCE: usize = 16;
/// The aborted transactions that a failover record names. All are aborted, named or not.
pub const NAMED_ABORTS: usize = 1000;
/// The partitions of one verify call.
pub const VERIFY_PARTITIONS: usize = 256;
/// The keys that verify tracks in one compacted partition.
pub const VERIFY_KEYS: usize = 4_000_000;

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
/// The timers that a coordinator runs in one step.
pub const GROUP_TIMERS_AT_ONCE: usize = 256;
/// A step of a sweep over all groups ends once it has seen groups of this size.
pub const SWEPT_BYTES: usize = MIB;
/// A response that lists or describes groups, or gives their offsets.
pub const GROUP_RESPONSE_BYTES: usize = COORDINATOR_BYTES;
/// The groups that a mirror names in one request to its source.
pub const ASKED_GROUPS: usize = 256;
/// The groups that a source's brokers list, together. Each counts 256 bytes and its strings.
pub const LISTED_GROUP_BYTES: usize = 256 * MIB;
/// The positions that one sync reads from its source. Each counts 64 bytes and its metadata.
pub const SYNCED_BYTES: usize = 256 * MIB;
/// A step of a sync takes further groups until it has this many positions.
pub const SYNCED_AT_ONCE: usize = 4096;

// Share groups.

/// How far past its start offset a share group can hold a partition's records. The group's own limit is
/// lower, but a batch that begins within that is delivered whole.
pub const SHARE_WINDOW_OFFSETS: u16 = 32_768;
/// A member's ID, in characters, as in Kafka.
pub const SHARE_MEMBER_ID_LENGTH: usize = 36;
/// The pairs of a share group and a partition that one shard serves at a time.
pub const SHARE_PARTITIONS: usize = PARTITIONS;
/// The partitions of a share session that one message takes to a shard.
pub const SHARE_PARTITIONS_AT_ONCE: usize = 64;
/// The loads and stores of share partitions in one step of a coordinator.
pub const SHARE_STATES_A_CALL: usize = 128;
/// How long an acknowledgement waits for its coordinator.
pub const ACKNOWLEDGEMENT_WAIT_MS: u64 = 15_000;

// Producers and transactions.

/// The memory for the transactional IDs of one partition of `__transaction_state`, and for their
/// partitions.
pub const TRANSACTION_STATE_BYTES: usize = 32 * MIB;
/// The transactional IDs that a coordinator aborts or expires in one step.
pub const TRANSACTIONS_AT_ONCE: usize = 256;
/// The producers whose first batch a partition is verifying. Past it, all are verified again.
pub const VERIFICATIONS: usize = 4096;
/// The refused records that one Produce response names.
pub const RECORD_ERRORS: usize = 10_000;
/// A batch that is larger than this, as sent or once decompressed, is validated off the shard.
pub const SHARD_VALIDATION_BYTES: usize = 2 * MIB;
/// The producers and partitions that a response lists for what its request names more than once.
pub const REPEATED_ENTRIES: usize = 10_000;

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

// The scrub.

/// What it reads at a time, up to the index's next entry.
pub const SCRUB_STEP_BYTES: usize = BUFFER_BYTES;
/// The damaged places that a log remembers. Further ones are found again once these are repaired.
pub const DAMAGED_PLACES: usize = 1024;
/// The offsets of a log that wait to be checked ahead of their turn.
pub const SUSPECTED_PLACES: usize = 64;
/// The damaged bytes in a row that can be repaired.
pub const REPAIR_BYTES: usize = 128 * MIB;
/// What a repair reads of another copy beyond that, in search of batches that compaction has spread out.
pub const REPAIR_SEARCH_BYTES: usize = 64 * MIB;

// Administration.

/// The topics of one DeleteTopics or CreatePartitions request.
pub const ALTERED_TOPICS: usize = 10_000;
/// The topics that one Metadata request creates. Its others are created when it is repeated.
pub const AUTO_CREATED_TOPICS: usize = 1000;
/// The users, clients and addresses that have quotas.
pub const QUOTA_ENTITIES: usize = 10_000;
/// The groups that have settings of their own.
pub const CONFIGURED_GROUPS: usize = 10_000;
/// The name of a user, client or group that has quotas or settings.
pub const CONFIGURED_NAME_BYTES: usize = KIB;
/// The repeats of a resource that one DescribeConfigs response has. Further ones are left out.
pub const REPEATED_RESOURCES: usize = 100;
/// The groups and brokers that it describes.
pub const DESCRIBED_RESOURCES: usize = 10_000;
/// The partitions of one ElectLeaders or AlterPartitionReassignments request.
pub const ASKED_PARTITIONS: usize = PARTITIONS;
/// How long an admin call waits to reach the active controller.
pub const CONTROLLER_WAIT_MS: u64 = 10_000;

// Coordinators.

/// The connections of a shard to another node, for each of two kinds of request and two paces.
pub const COURIER_CONNECTIONS: usize = 4;
/// The transactions that wait for one of those.
pub const COURIER_QUEUE: usize = 65_536;
/// A request on one takes further transactions until it has this many partitions, or [`GATHERED_CALLS`]
/// transactions.
pub const COURIER_PARTITIONS: usize = 10_000;
/// A call that takes positions to another node takes further groups until it is about this large.
pub const POSITIONS_CALL_BYTES: usize = 4 * MIB;

// The quorum, and calls between nodes.

/// The voters of the metadata log.
pub const VOTERS: usize = 9;
/// The nodes that hold the metadata log, voters included.
pub const QUORUM_MEMBERS: usize = 200;
/// A snapshot of the metadata that one node takes from another.
pub const SNAPSHOT_BYTES: usize = 1024 * MIB;
/// The entries of one message, unless the first is larger, or a piece of a snapshot.
pub const RAFT_MESSAGE_BYTES: usize = MIB;
/// A call between nodes, or its answer.
pub const PEER_FRAME_BYTES: usize = 2 * PROPOSAL_BYTES;
/// The connections of the peer port. Each other node keeps up to three.
pub const PEER_CONNECTIONS: usize = 5 * QUORUM_MEMBERS;
/// The calls under way on one of them. Past it, callers wait.
pub const PEER_CALLS: usize = 1024;
/// The larger calls that a node is serving, together. Past it, their connections are not read.
pub const PEER_CALL_BYTES: usize = 4 * PEER_FRAME_BYTES;
/// A call that does not count among those.
pub const SMALL_PEER_CALL_BYTES: usize = 4 * KIB;
/// How long a peer connection may carry nothing, not even a sign of life.
pub const PEER_SILENCE_MS: u64 = 10_000;

// The controller.

/// The partitions in one record of the controller's own elections or reassignments. The rest follow.
pub const PARTITIONS_A_DUTY: usize = 1000;
/// The features of one UpdateFeatures request.
pub const UPDATED_FEATURES: usize = 100;

// Leaders.

/// The ISR changes that a shard proposes at once. The others follow.
pub const ISR_CHANGES: usize = 10_000;
/// The ends of transactions past the high watermark that a log tells apart. Later ones become stable
/// together.
pub const UNREPLICATED_MARKERS: usize = 1024;

// Followers.

/// The topics of which one node has logs still to remove. At the limit no topic can be deleted.
pub const UNREMOVED_TOPICS: usize = PARTITIONS;
/// After a response with this much, a follower asks for more before it has synced.
pub const STREAMING_BYTES: usize = 128 * KIB;

// Mirror commands in a cluster.

/// How long a command waits for a partition's next leader, or for a mirror's next node.
pub const LEADER_WAIT_MS: u64 = 15_000;
/// The same for `describe`, `list` and the syncs, which go on without the answer.
pub const STATUS_WAIT_MS: u64 = 5_000;
/// How long the warnings that only a mirror's node has may hold up a failover.
pub const STOP_NOTES_WAIT_MS: u64 = 1_000;
/// The partitions that one call asks their leader about.
pub const QUESTIONED_PARTITIONS: usize = 5_000;
/// What one call carries of another node's log. A larger batch takes several.
pub const READ_PIECE_BYTES: usize = 32 * MIB;

// Authentication.

/// A request on a connection that has not logged in.
pub const UNAUTHENTICATED_REQUEST_BYTES: usize = 512 * KIB;
/// How long a TLS handshake may take, and a login after it.
pub const LOGIN_MS: u64 = 30_000;
/// The tokens that each side may send in one login.
pub const LOGIN_TOKENS: usize = 16;
/// What a listener reads at once from each TLS connection.
pub const TLS_READ_AHEAD_BYTES: usize = 32 * KIB;
/// A key store, a trust store, a keytab, or a file of a config provider.
pub const STORE_BYTES: usize = MIB;
/// The rounds of key derivation that a source's SCRAM challenge or an encrypted key may ask for.
pub const PASSWORD_ITERATIONS: u32 = 1_000_000;
/// An identity provider's answer, and how long it may take.
pub const IDENTITY_PROVIDER_BYTES: usize = MIB;
pub const IDENTITY_PROVIDER_MS: u64 = 10_000;
/// The listeners of a node.
pub const LISTENERS: usize = 32;
/// The users that have SCRAM credentials.
pub const USERS: usize = 100_000;

// Access control.

/// The ACL bindings of a cluster.
pub const ACLS: usize = 1_000_000;
/// The bindings that one request creates or deletes, and its filters. Kafka has the same limit.
pub const ALTERED_ACLS: usize = 10_000;
/// A new binding's resource name, principal and host together.
pub const ACL_BYTES: usize = 4 * KIB;
/// The users that one request changes or imports.
pub const ALTERED_USERS: usize = 1_000;
/// A SCRAM credential's salt.
pub const SALT_BYTES: usize = KIB;
/// What `doppel user set` reads as a password.
pub const PASSWORD_BYTES: usize = 4 * KIB;
/// What `doppel user import` reads.
pub const USER_DUMP_BYTES: usize = 256 * MIB;
/// In each such period a shard logs a refusal once, and so many different ones in all and of one principal.
pub const REFUSAL_PERIOD_MS: u64 = 10_000;
pub const LOGGED_REFUSALS: usize = 100;
pub const LOGGED_REFUSALS_A_PRINCIPAL: usize = 20;
/// A name in such a line.
pub const LOGGED_NAME_BYTES: usize = 256;

// The syncs of ACLs and quotas.

/// The rules of `acls.include`, and those of `acls.exclude`.
pub const ACL_RULES: usize = 100;
/// The ACLs or quotas that a sync changes at once. The others follow.
pub const ACCESS_STEP_BYTES: usize = MIB;
/// The mirrors that an ACL or a quota passes through, one after another.
pub const ROUTE_CLUSTERS: usize = 16;

// HTTP.

/// The open connections. A further one closes the oldest.
pub const HTTP_CONNECTIONS: usize = 32;
/// A request's line and headers.
pub const HTTP_HEAD_BYTES: usize = 16 * KIB;
/// How long a connection may last. It carries one request.
pub const HTTP_CONNECTION_MS: u64 = 30_000;
/// The responses with metrics that are being made or sent. The others wait.
pub const SCRAPES: usize = 4;
/// How long a shard may take to answer for `/healthz`, or for the metrics.
pub const SHARD_ANSWER_MS: u64 = 5_000;
/// The partitions that the status page lists at a time.
pub const PAGE_ROWS: usize = 100;
/// The words of its filter that count.
pub const FILTER_WORDS: usize = 8;
/// The points of one of its charts.
pub const CHART_POINTS: usize = 180;

const _: () = {
    assert!(BUFFER_BYTES.is_power_of_two() && BUFFER_BYTES.is_multiple_of(BLOCK_BYTES));
    assert!(LARGE_APPEND_BYTES >= 2 * BLOCK_BYTES && LARGE_APPEND_BYTES <= TAIL_BYTES);
    assert!(LARGE_APPEND_BYTES <= FETCH_READ_AHEAD_BYTES);
    assert!(RUN_BYTES.is_power_of_two() && 2 * RUN_BYTES <= POOL_MIN_BYTES / 2);
    assert!(BATCH_BYTES + FETCH_RESPONSE_BYTES < RESPONSE_BYTES);
    assert!(2 * FETCH_RESPONSE_BYTES <= UNSENT_BYTES);
    // Converting a group writes it twice in one batch, the second time with its topics' names.
    assert!(2 * GROUP_BYTES + PARTITIONS * (NAME_BYTES + 16) < BATCH_BYTES);
    assert!(FETCH_SESSION_PARTITIONS < MESSAGE_ELEMENTS);
};
