//! A crash after the leader's snapshot has been stored, and before Raft has dealt with the log.

use openraft::EntryPayload;

use super::*;
use crate::log::log_file::Step;
use crate::log::raft_types::{Entry, LeaderId, LogId, Vote};
use crate::log::snapshot_file::SnapshotFile;

fn log_id(term: u64, index: u64) -> LogId {
    LogId::new(LeaderId::new(term, 2), index)
}

#[test]
fn only_a_log_that_has_the_snapshots_last_entry_is_kept() {
    let snapshot_end = log_id(4, 20);
    // The term of the log's entries, its last index, and whether it continues the snapshot.
    let cases = [
        (3, 10, false),
        (3, 30, false),
        (5, 10, false),
        (5, 30, false),
        (4, 30, true),
    ];
    for (term, last, is_kept) in cases {
        run(async {
            let disk = Rc::new(SimDisk::new(1));
            let open = || Files::open(disk.clone(), Path::new(FOLDER), NodeId(1));
            let files = open().await.unwrap();
            let entries = (0..=last).map(|index| Entry {
                log_id: log_id(term, index),
                payload: EntryPayload::Blank,
            });
            let mut steps = vec![Step::Vote(Vote::new_committed(6, 3))];
            steps.extend(entries.map(Step::Append));
            files.store.store(steps).await.unwrap();
            let mut snapshot = SnapshotFile::default();
            snapshot.meta.last_log_id = Some(snapshot_end);
            files.machine.store(&snapshot).await.unwrap();

            let store = open().await.unwrap().store;
            let end = if is_kept {
                log_id(term, last)
            } else {
                snapshot_end
            };
            assert_eq!(store.last_id(), Some(end), "term {term}, up to {last}");
            assert_eq!(store.id_at(20), Some(snapshot_end));
        });
    }
}
