mod faults;
mod flips;
mod restart;
mod stray;
mod suite;

use std::path::Path;
use std::rc::Rc;

use doppel_runtime::{NodeId, SimDisk, run_control};

use super::*;
use crate::metadata::tests::{id, mirror, mirrored, raise, select, stop, topic};
use crate::{Applied, Refusal};

const FOLDER: &str = "/metadata";
const LOG: &str = "/metadata/log";
const SNAPSHOT: &str = "/metadata/snapshot";

fn run<T>(test: impl Future<Output = T>) -> T {
    run_control(test).unwrap()
}

/// Opens a log that takes a snapshot every few proposals.
async fn open(disk: &SimDisk) -> Result<MetadataLog, LogError> {
    MetadataLog::open(
        Rc::new(disk.clone()),
        Path::new(FOLDER),
        NodeId(1),
        48 * 1024,
    )
    .await
}

/// One record of each kind, all of which apply.
fn every_record() -> Vec<Record> {
    vec![
        mirror("m"),
        select("m", "a.*", "ab"),
        topic("a.1", 1, 3),
        mirrored("a.1", 2, "m", Some(1)),
        raise(&[(2, 1, 10)]),
        stop("m", &[2], false),
        Record::AllocateProducerIds {
            count: 10,
            base: doppel_runtime::ProducerId(1 << 50),
        },
    ]
}

/// Takes a snapshot, and waits until the log has been cut down to match.
async fn snapshot(log: &MetadataLog) {
    let last = log.files.machine.last_applied();
    log.raft.trigger().snapshot().await.unwrap();
    log.raft
        .wait(None)
        .purged(last, "the snapshot")
        .await
        .unwrap();
}
