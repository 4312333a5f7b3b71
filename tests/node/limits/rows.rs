//! The rows of the manual's tables of limits, in their order.

use doppel_runtime::limits::*;

use super::manual::default;
use super::peers::{METADATA_WAIT_MS, OPENING_BYTES};

pub(super) struct Row {
    /// How its first cell begins.
    pub what: &'static str,
    /// The numbers of its second cell.
    pub values: Vec<u64>,
    pub constants: &'static str,
    /// How the names of its tests begin, wherever they are.
    pub tests: &'static str,
}

macro_rules! rows {
    ($($what:literal [$($value:expr),*] $tests:literal;)*) => {
        #[allow(clippy::unnecessary_cast)]
        pub(super) fn rows() -> Vec<Row> {
            vec![$(Row {
                what: $what,
                values: vec![$($value as u64),*],
                constants: stringify!($($value),*),
                tests: $tests,
            }),*]
        }
    };
}

/// Sizes of steps and buffers that no user meets, and those that the manual's prose gives.
pub(super) const INTERNAL: &str = "
    RESPONSE_BYTES FETCH_READ_AHEAD_BYTES HOST_BYTES BUFFER_BYTES POOL_MIN_BYTES LARGE_APPEND_BYTES RUN_BYTES
    TAIL_BYTES JOURNAL_BYTES PREALLOCATION_BYTES CHECKPOINT_INTERVAL_BYTES SNAPSHOT_AFTER_BYTES
    CHECKPOINT_LEAST_BYTES SNAPSHOT_LOG_SLACK_BYTES
    SNAPSHOT_SLACK_BYTES INDEX_INTERVAL_BYTES INDEX_ENTRIES INDEX_BYTES SEGMENT_ABORTS READS_IN_FLIGHT
    READ_AHEAD_BYTES READS_AHEAD LOGS_AT_ONCE MAILBOX_CALLS VERIFY_PARTITIONS GROUP_TIMERS_AT_ONCE SWEPT_BYTES
    ASKED_GROUPS SYNCED_AT_ONCE SHARE_PARTITIONS_AT_ONCE SHARE_STATES_A_CALL ACKNOWLEDGEMENT_WAIT_MS
    TRANSACTIONS_AT_ONCE SHARD_VALIDATION_BYTES RAFT_MESSAGE_BYTES SMALL_PEER_CALL_BYTES STREAMING_BYTES
    STOP_NOTES_WAIT_MS TLS_READ_AHEAD_BYTES REFUSAL_PERIOD_MS LOGGED_NAME_BYTES DISK_RETRY_MS
    DAMAGED_PLACES SUSPECTED_PLACES REPAIR_SEARCH_BYTES
";

rows! {
    "a request" [REQUEST_BYTES] "a_request_and_a_decompressed";
    "Produce requests" [PIPELINED_REQUESTS, PIPELINED_ENTRIES] "a_connection_has_so_many_produce";
    "array elements" [MESSAGE_ELEMENTS] "a_message_may_have_a_million";
    "a string" [STRING_BYTES, ASKED_NAME_BYTES] "strings_names_and_batches";
    "a produced batch" [] "strings_names_and_batches";
    "a produced batch, decompressed" [DECOMPRESSED_BYTES] "a_request_and_a_decompressed";
    "a mirrored batch" [BATCH_BYTES] "the_largest_batch_is_mirrored";
    "records in a Fetch" [FETCH_RESPONSE_BYTES] "a_fetch_is_answered_up_to";
    "partitions in a fetch session" [FETCH_SESSION_PARTITIONS] "a_fetch_is_answered_up_to";
    "client connections" [3, 8] "a_connection_past_a_limit about_three_eighths";
    "new connections that wait" [UNACCEPTED_CONNECTIONS] "a_burst_of_connections_waits";
    "connections from one address" [] "a_connection_past_a_limit";
    "a connection that neither" [default("connections.max.idle.ms")] "a_silent_connection_is_closed";
    "an idle connection" [DEAD_PEER_MS] "every_stream_probes_its_peer";
    "partitions on a node" [PARTITIONS] "a_node_holds_its_partitions";
    "topics of which" [UNREMOVED_TOPICS] "removals_that_a_node_owes";
    "topics in one CreateTopics" [same(CREATED_TOPICS, ALTERED_TOPICS)] "one_request_makes_grows";
    "topics that one Metadata" [AUTO_CREATED_TOPICS] "one_request_creates_a_thousand";
    "partitions in one ElectLeaders" [ASKED_PARTITIONS] "a_node_holds_its_partitions";
    "features" [UPDATED_FEATURES] "names_values_and_small";
    "partitions in one of the controller's" [PARTITIONS_A_DUTY] "many_partitions_are_rebalanced";
    "an admin call's wait" [CONTROLLER_WAIT_MS] "calls_wait_so_long";
    "repeated resources" [REPEATED_RESOURCES] "names_values_and_small";
    "groups and brokers" [DESCRIBED_RESOURCES] "ten_thousand_clients_have";
    "users, clients" [same(QUOTA_ENTITIES, CONFIGURED_GROUPS)] "ten_thousand_clients_have";
    "the name of one" [CONFIGURED_NAME_BYTES] "names_values_and_small";
    "a topic's, group's" [STRING_BYTES] "names_values_and_small";
    "clients whose use" [QUOTA_BUCKETS] "clients_past_the_limit_share";
    "transactional IDs" [default("transaction.coordinator.memory.bytes"), TRANSACTION_STATE_BYTES]
        "a_node_full_of_transactional a_partition_takes_new_transactional";
    "refused records" [RECORD_ERRORS] "strings_names_and_batches";
    "entries for what" [REPEATED_ENTRIES] "strings_names_and_batches";
    "a shard's connections" [4 * COURIER_CONNECTIONS] "a_lane_has_few";
    "transactions that wait" [COURIER_QUEUE] "a_lane_has_few";
    "transactions and partitions" [GATHERED_CALLS, COURIER_PARTITIONS] "a_lane_has_few";
    "positions in one call" [POSITIONS_CALL_BYTES] "batches_and_positions_that";
    "producers that a partition is verifying" [VERIFICATIONS] "verifications_start_over";
    "ISR changes" [ISR_CHANGES] "more_replicas_rejoin";
    "ends of transactions" [UNREPLICATED_MARKERS] "markers_past_the_limit";
    "segments that compaction" [MERGED_SEGMENTS] "compaction_merges_so_many";
    "mirror states" [STATES_A_CALL] "a_mirror_has_more_partitions";
    "a source's log starts" [HELD_LOG_STARTS] "only_a_start_past_the_limit";
    "resources in one" [ALTERED_RESOURCES] "one_request_makes_grows";
    "the pause" [THROTTLE_TIME_MS] "a_quota_asks_for_no_longer";
    "mirrors" [MIRRORS] "a_node_takes_its_mirrors";
    "different `start`" [SELECTIONS, SELECTION_BYTES] "a_node_takes_its_mirrors a_mirror_stores_a_mebibyte";
    "topics that a mirror remembers" [DROPPED_TOPICS] "removals_that_a_node_owes";
    "skipped topics" [SYNC_NOTES] "notes_past_the_limit";
    "a topic or mirror name" [NAME_BYTES] "topic_names_that_are_paths a_mirrors_name_settings";
    "a settings file" [SETTINGS_FILE_BYTES] "a_node_runs_with_the_most_folders a_mirror_stores_a_mebibyte";
    "a list of topics" [same(LIST_BYTES, SETTING_VALUE_BYTES)] "a_mirrors_name_settings";
    "a compiled pattern" [PATTERN_PROGRAM_BYTES, LIST_PROGRAM_BYTES] "patterns_are_taken_up_to";
    "an admin request" [ADMIN_REQUEST_BYTES] "names_values_and_small";
    "topics in one DescribeHistory" [HISTORY_TOPICS] "names_values_and_small";
    "partitions that one alignment" [COMPARISONS_AT_ONCE] "more_partitions_are_aligned";
    "shards" [SHARDS] "a_node_runs_with_the_most_shards";
    "data folders" [DATA_FOLDERS] "a_node_runs_with_the_most_folders";
    "partitions that change shards" [MOVED_AT_ONCE] "more_partitions_change_shards";
    "producers that a partition remembers" [PRODUCERS] "a_partition_remembers_its open_transactions_past_the";
    "groups that a source lists" [LISTED_GROUP_BYTES, 256] "a_source_may_list_so_many";
    "group positions" [SYNCED_BYTES, 64] "a_sync_reads_so_many";
    "a mirror command's wait" [LEADER_WAIT_MS, STATUS_WAIT_MS] "calls_wait_so_long";
    "partitions that one node asks" [QUESTIONED_PARTITIONS, READ_PIECE_BYTES]
        "a_mirror_has_more_partitions batches_and_positions_that";
    "missed ranges" [MISSED_RANGES] "a_partition_lists_its_newest";
    "damaged ranges" [DAMAGED_RANGES] "a_partition_lists_its_first_damaged";
    "cuts of a partition" [REMEMBERED_CUTS] "cuts_are_numbered_without a_partition_lists_its_newest";
    "earlier failovers" [EARLIER_FAILOVERS] "a_partition_lists_its_newest";
    "aborted transactions" [NAMED_ABORTS] "stop_names_so_many";
    "unexplained keys" [VERIFY_KEYS] "a_comparison_tracks_keys";

    "voters" [VOTERS, QUORUM_MEMBERS] "a_cluster_runs_with_the_most a_cluster_seats_nodes";
    "one change" [PROPOSAL_BYTES] "the_largest_change_is_stored a_change_of_nearly_the_limit";
    "a snapshot" [SNAPSHOT_BYTES] "the_pieces_of_a_snapshot";
    "a call between nodes" [PEER_FRAME_BYTES] "greetings_calls_and_answers";
    "connections to the peer port" [PEER_CONNECTIONS] "the_peer_port_takes_so_many";
    "calls under way" [PEER_CALLS] "a_call_past_those_under_way";
    "calls of over 4 KiB" [PEER_CALL_BYTES] "greetings_calls_and_answers";
    "silence" [PEER_SILENCE_MS] "silent_clients_peers";
    "a call's wait" [METADATA_WAIT_MS] "a_call_waits_so_long_for_metadata";

    "listeners" [LISTENERS] "a_node_runs_with_the_most_folders";
    "a request before the login" [UNAUTHENTICATED_REQUEST_BYTES, OPENING_BYTES]
        "a_request_before_the_login greetings_calls_and_answers";
    "a TLS handshake" [LOGIN_MS, PEER_SILENCE_MS] "silent_clients_peers";
    "tokens of one login" [LOGIN_TOKENS] "a_login_ends_after_so_many";
    "a store" [STORE_BYTES, 2 * STORE_BYTES] "stores_and_a_providers";
    "iterations" [PASSWORD_ITERATIONS] "a_challenge_may_ask a_key_is_decrypted_with_up_to";
    "an identity provider's" [IDENTITY_PROVIDER_BYTES, IDENTITY_PROVIDER_MS]
        "an_identity_providers_answer silent_clients_peers";
    "ACL bindings" [ACLS, USERS] "a_cluster_holds_its_bindings a_cluster_holds_its_users";
    "bindings or filters" [ALTERED_ACLS, ALTERED_USERS] "a_cluster_holds_its_bindings a_cluster_holds_its_users";
    "a binding's name" [ACL_BYTES] "bindings_salts_passwords";
    "a salt" [SALT_BYTES, PASSWORD_BYTES, USER_DUMP_BYTES] "bindings_salts_passwords a_cluster_holds_its_users";
    "rules in" [ACL_RULES] "bindings_salts_passwords";
    "ACLs or quotas" [ACCESS_STEP_BYTES] "a_step_takes_changes";
    "mirrors that an ACL" [ROUTE_CLUSTERS] "a_binding_passes_through";
    "different refusals" [LOGGED_REFUSALS, LOGGED_REFUSALS_A_PRINCIPAL] "a_flood_gets_few_lines_and_lea";

    "connections" [HTTP_CONNECTIONS] "heads_connections_rows";
    "a request's line" [HTTP_HEAD_BYTES] "heads_connections_rows";
    "a connection, which" [HTTP_CONNECTION_MS] "silent_clients_peers";
    "responses with metrics" [SCRAPES] "so_many_scrapes";
    "a shard's answer" [SHARD_ANSWER_MS] "a_shard_that_does_not_answer";
    "partitions on the page" [PAGE_ROWS, FILTER_WORDS, CHART_POINTS] "heads_connections_rows a_point_past_the_limit";

    "the buffer pool" [default("shard.memory.bytes")] "the_oldest_cached_buffer a_slow_disk_stops_readers";
    "one batch" [BATCH_BYTES] "the_largest_batch_is_mirrored";
    "small appends" [SHARD_TAIL_BYTES, BLOCK_BYTES, SHARD_TAIL_BYTES] "small_appends_and_reads so_many_small_appends_bring";
    "reads ahead" [] "small_appends_and_reads";
    "the journal's queue" [JOURNAL_QUEUE_BYTES] "small_appends_and_reads appends_wait_once_the_journals";
    "records that have been read" [UNSENT_BYTES, LEAST_FETCH_BYTES] "stalled_consumers_make what_is_unsent";
    "the same for followers" [] "what_is_unsent";
    "the keys of a compaction" [KEY_MAP_MIN_BYTES, KEY_MAP_MAX_BYTES] "a_full_map_takes_newer";
    "the [scrub]" [SCRUB_STEP_BYTES, REPAIR_BYTES] "a_step_of_the_scrub_reads so_much_damage_in_a_row";
    "mapped indexes" [MAPPED_INDEXES] "compaction_merges_so_many";
    "open files" [OPEN_FILES] "compaction_merges_so_many a_shards_share_of_the_files";

    "Groups and offsets" [default("group.coordinator.memory.bytes")] "a_node_full_of_groups";
    "Those of one partition" [COORDINATOR_BYTES] "a_full_coordinator_takes_nothing_new";
    "One group's members" [GROUP_BYTES] "a_classic_group_refuses_what a_group_a_commit_and";
    "One commit" [GROUP_BYTES] "a_group_a_commit_and";
    "One member's" [MEMBER_BYTES, MEMBER_PROTOCOLS] "a_member_subscribes_with";
    "One group's regular" [GROUP_REGEXES] "a_consumer_group_refuses_too_many";
    "One regular" [GROUP_REGEX_BYTES, PATTERN_PROGRAM_BYTES] "a_member_subscribes_with";
    "One response" [GROUP_RESPONSE_BYTES] "a_group_a_commit_and";

    "members of a group" [default("group.share.max.size")] "a_member_past_the_limit";
    "sessions on a node" [default("group.share.max.share.sessions")] "a_session_past_the_limit";
    "partitions in a connection's" [FETCH_SESSION_PARTITIONS] "a_share_session_and_its";
    "acknowledgements" [MESSAGE_ELEMENTS] "a_share_session_and_its";
    "a member's ID" [SHARE_MEMBER_ID_LENGTH] "a_member_subscribes_with";
    "offsets past the start" [SHARE_WINDOW_OFFSETS] "a_huge_batch_comes_a_window";
    "pairs of a group" [SHARE_PARTITIONS] "a_shard_serves_its_pairs";
}

/// For a row that gives one number for two constants.
fn same(one: usize, other: usize) -> usize {
    assert_eq!(one, other);
    one
}
