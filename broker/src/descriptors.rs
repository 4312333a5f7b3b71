//! Shares out the file descriptors that the process may have.

use doppel_cluster::NodeSettings;
use doppel_runtime::limits::{HTTP_CONNECTIONS, OPEN_FILES};
use doppel_runtime::raise_open_file_limit;

use crate::ServeError;

/// Descriptors for the process itself, and for each shard's rings and journal.
const OWN_DESCRIPTORS: usize = 32;
const DESCRIPTORS_A_SHARD: usize = 8;
/// The least that a shard's logs in one folder, and its connections, can get by with.
const FEWEST_A_SHARD: usize = 8;

/// Half go to the logs, so that clients and sources always find some.
pub(crate) struct Descriptors {
    pub(crate) limit: usize,
    pub(crate) for_a_shards_logs: usize,
    pub(crate) for_clients: usize,
}

impl Descriptors {
    /// It raises the limit as far as it can first.
    pub(crate) fn share(settings: &NodeSettings, shards: usize) -> Result<Self, ServeError> {
        let (folders, has_http) = (settings.log_dirs.len(), settings.http.is_some());
        Self::within(raise_open_file_limit(), shards, folders, has_http)
    }

    fn within(
        limit: usize,
        shards: usize,
        folders: usize,
        has_http: bool,
    ) -> Result<Self, ServeError> {
        // Each further folder has a lock, and a journal for each shard.
        let reserved = OWN_DESCRIPTORS
            + shards * DESCRIPTORS_A_SHARD
            + (folders - 1) * (1 + 2 * shards)
            + if has_http { HTTP_CONNECTIONS } else { 0 };
        let needed = reserved + shards * folders * 2 * FEWEST_A_SHARD;
        if limit < needed {
            return Err(ServeError::Descriptors {
                limit,
                shards,
                needed,
            });
        }
        let for_a_shards_logs = ((limit - reserved) / 2 / shards).min(OPEN_FILES);
        let for_sockets = limit - reserved - for_a_shards_logs * shards;
        Ok(Self {
            limit,
            for_a_shards_logs,
            // The rest are for connections to sources.
            for_clients: for_sockets - for_sockets / 4,
        })
    }
}

#[test]
fn a_shards_share_of_the_files_grows_with_the_limit_up_to_its_own() {
    let reserved = OWN_DESCRIPTORS + DESCRIPTORS_A_SHARD;
    let share = |half| Descriptors::within(reserved + 2 * half, 1, 1, false).unwrap();
    let shares = [OPEN_FILES - 1, OPEN_FILES, OPEN_FILES + 1].map(|it| share(it).for_a_shards_logs);
    assert_eq!(shares, [OPEN_FILES - 1, OPEN_FILES, OPEN_FILES]);
}
