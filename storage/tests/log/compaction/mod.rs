//! Compaction's rules, one at a time. Here every batch has a segment of its own.

mod model;
mod power_loss;

use std::cell::Cell;
use std::rc::Rc;

use doppel_runtime::{Disk, Offset, ProducerId, SimDisk};
use doppel_storage::batch::{self, Builder, Codec, Control};
use doppel_storage::{Compaction, Log, LogConfig, Past, StorageError};
use futures::future::{join, pending};

use self::model::{DELETE_RETENTION_MS, placed};
use crate::bench::{append, boot, on_shard, read_from};

const SETTINGS: Compaction = Compaction {
    delete_retention_ms: DELETE_RETENTION_MS,
    min_lag_ms: 0,
    max_lag_ms: i64::MAX,
    min_dirty_ratio: 0.5,
};

fn config(segment_bytes: u64) -> LogConfig {
    LogConfig {
        segment_bytes,
        segment_ms: 1000,
        compaction: Some(SETTINGS),
        ..LogConfig::default()
    }
}

async fn unpaced(_bytes: usize) {}

async fn open(disk: &SimDisk) -> Rc<Log> {
    let store = boot(disk, 0).await.unwrap();
    Log::open(&store, "t", 0, config(1), Past::Stored)
        .await
        .unwrap()
}

/// A word is a batch. A letter is a record of that key, and a capital its tombstone. A digit before
/// them is a producer in a transaction, which `+` commits and `-` aborts. `!` resets the producers.
async fn write(log: &Rc<Log>, timestamp: i64, words: &str) {
    for word in words.split(' ') {
        let letters = word.trim_start_matches(char::is_numeric);
        let producer = word[..word.len() - letters.len()]
            .parse()
            .map_or(ProducerId::NONE, ProducerId);
        let batch = match letters {
            "+" => Control::Commit.batch(producer, 0, timestamp),
            "-" => Control::Abort.batch(producer, 0, timestamp),
            "!" => Control::ProducerReset.batch(producer, -1, timestamp),
            _ => {
                let mut builder = Builder::new(Codec::None);
                if producer != ProducerId::NONE {
                    builder = builder.producer(producer, 0, 0).transactional();
                }
                for letter in letters.bytes() {
                    let value = letter.is_ascii_lowercase().then_some(&b"value"[..]);
                    builder.push(timestamp, Some(&[letter.to_ascii_lowercase()]), value);
                }
                builder.finish()
            }
        };
        append(log, &[placed(log.end_offset(), &batch)])
            .await
            .unwrap();
    }
    log.written().await.unwrap();
}

/// The log as words, where `_` is an empty batch.
async fn words(log: &Log) -> String {
    let word = |bytes: bytes::Bytes| {
        let batch = batch::check(&bytes).unwrap();
        let letter = |record: batch::Record| match (record.key.unwrap()[0] as char, record.value) {
            (letter, Some(_)) => letter,
            (letter, None) => letter.to_ascii_uppercase(),
        };
        let letters = match batch.control {
            _ if batch.header.record_count == 0 => "_".to_owned(),
            Some(Control::Commit) => "+".to_owned(),
            Some(Control::Abort) => "-".to_owned(),
            Some(_) => "!".to_owned(),
            None => batch::records(&bytes)
                .unwrap()
                .flatten()
                .map(letter)
                .collect(),
        };
        match batch.header.producer_id {
            ProducerId::NONE => letters,
            producer => format!("{producer}{letters}"),
        }
    };
    let batches = read_from(log, Offset(0)).await.unwrap();
    Vec::from_iter(batches.into_iter().map(word)).join(" ")
}

/// Writes, makes a pass, and gives the log.
async fn after(log: &Rc<Log>, now_ms: i64, more: &str) -> String {
    write(log, now_ms, more).await;
    assert!(log.compact(now_ms, 1 << 20, unpaced).await.unwrap());
    words(log).await
}

#[test]
fn a_tombstone_outlives_its_first_pass_by_the_delete_retention_even_across_a_restart() {
    on_shard(async {
        let disk = SimDisk::new(1);
        assert_eq!(after(&open(&disk).await, 100, "ab Ac a").await, "b Ac a");
        let log = open(&disk.lose_power()).await;
        assert_eq!(log.compaction_due(100).await, Ok(None));
        assert_eq!(after(&log, 100, "B x").await, "c a B x");
        assert_eq!(after(&log, 109, "y").await, "c a B x y");
        assert_eq!(after(&log, 110, "z").await, "c a x y z");
    });
}

#[test]
fn a_marker_goes_only_after_its_records_and_a_live_producer_keeps_a_batch() {
    on_shard(async {
        let log = open(&SimDisk::new(2)).await;
        let first = after(&log, 0, "ab 1a 2b 1+ 2- 1c 1+ 2c 2- a x").await;
        assert_eq!(first, "b 1+ 2- 1c 1+ 2_ 2- a x");
        assert_eq!(after(&log, 100, "x").await, "b 1+ 2- 1c 1+ 2_ 2- a x x");
        assert_eq!(after(&log, 110, "!").await, "b 1c 1+ 2- a x !");
        assert_eq!(after(&log, 200, "y").await, "b 1c 1+ 2- a x ! y");
        assert_eq!(after(&log, 210, "z").await, "b 1c 1+ a x ! y z");
    });
}

#[test]
fn an_open_transaction_stops_compaction_and_the_last_batch_stays_if_empty() {
    on_shard(async {
        let log = open(&SimDisk::new(3)).await;
        assert_eq!(after(&log, 0, "a a 1a a a").await, "a 1a a a");
        assert_eq!(after(&log, 0, "2b 1- 2- !").await, "a 1- 2- !");
        assert_eq!(after(&log, 0, "3b 3-").await, "a 1- 2- ! 3_ 3-");
    });
}

#[test]
fn the_ratio_and_the_two_lags_say_when_it_is_time() {
    on_shard(async {
        let log = open(&SimDisk::new(4)).await;
        after(&log, 1, "a b c d").await;
        write(&log, 50, "e f").await;
        let due = async |min_lag_ms, max_lag_ms, min_dirty_ratio, now_ms| {
            let compaction = Some(Compaction {
                min_lag_ms,
                max_lag_ms,
                min_dirty_ratio,
                ..SETTINGS
            });
            log.configure(LogConfig {
                compaction,
                ..config(1)
            });
            log.compaction_due(now_ms).await.unwrap()
        };
        assert_eq!(due(0, i64::MAX, 0.4, 60).await, None);
        assert_eq!(due(0, i64::MAX, 0.39, 60).await, Some(0.4));
        assert_eq!(due(11, i64::MAX, 0.0, 60).await, Some(0.25));
        assert_eq!(due(60, i64::MAX, 0.0, 60).await, None);
        assert_eq!(due(0, 59, 1.0, 60).await, None);
        assert_eq!(due(0, 58, 1.0, 60).await, Some(0.4));
    });
}

#[test]
fn a_pass_pays_for_what_it_moves_and_gives_way_while_it_waits() {
    on_shard(async {
        let disk = SimDisk::new(5);
        let log = open(&disk).await;
        write(&log, 0, "a a a").await;
        let (size, paid) = (log.size_bytes() as usize / 3, Cell::new(0));
        let stuck = async |_| pending().await;
        let (outcome, still) = join(log.compact(0, 0, stuck), log.hold_still()).await;
        assert_eq!(outcome, Ok(false));
        assert_eq!(log.compact(0, 0, unpaced).await, Ok(false));
        drop(still);
        let pace = async |bytes| paid.update(|paid| paid + bytes);
        assert_eq!(log.compact(0, 0, pace).await, Ok(true));
        // Two batches are read twice, and one is written.
        assert_eq!(paid.get(), 5 * size);
    });
}

#[test]
fn damage_or_a_full_disk_ends_a_pass_and_leaves_the_log_as_it_was() {
    on_shard(async {
        let disk = SimDisk::new(6);
        let log = open(&disk).await;
        write(&log, 0, "ab a c").await;
        log.sync().await.unwrap();
        log.store().checkpoint().await.unwrap();
        disk.set_full(true);
        assert!(log.compact(0, 0, unpaced).await.is_err());
        assert_eq!(log.store().check(), Ok(()));
        disk.set_full(false);
        let first = "/t-0/00000000000000000000.log".as_ref();
        disk.damage(first, |bytes| bytes[70] ^= 1);
        let outcome = log.compact(0, 0, unpaced).await;
        assert!(matches!(outcome, Err(StorageError::Damaged { .. })));
        disk.damage(first, |bytes| bytes[70] ^= 1);
        assert_eq!(words(&log).await, "ab a c");
        let names = disk.list("/t-0".as_ref()).await.unwrap();
        assert!(!names.concat().contains("cleaned"), "{names:?}");
    });
}

#[test]
fn a_pass_stops_at_a_flipped_offset_and_changes_nothing() {
    let segment = std::path::Path::new("/t-0/00000000000000000000.log");
    for (batch, bit) in (0..8).flat_map(|batch| (0..3).map(move |bit| (batch, bit))) {
        on_shard(async {
            let disk = SimDisk::new(1);
            let store = boot(&disk, 0).await.unwrap();
            let log = Log::open(&store, "t", 0, config(1 << 20), Past::Stored);
            let log = log.await.unwrap();
            write(&log, 1, "a b a c b d a e").await;
            write(&log, 5000, "x").await;
            let batch_bytes = disk.files()[segment].len() / 8;
            disk.damage(segment, |it| it[batch * batch_bytes + 7] ^= 1 << bit);
            let before = disk.files()[segment].clone();
            let outcome = log.compact(5000, 1 << 20, unpaced).await;
            let is_refused = matches!(outcome, Err(StorageError::Damaged { .. }));
            assert!(is_refused, "batch {batch}, bit {bit}: {outcome:?}");
            assert!(disk.files()[segment] == before && log.has_suspects());
        });
    }
}
