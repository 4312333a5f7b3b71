//! One bit flips in a stored file, while the node is down or while it runs. Readers must get the right
//! batches or an error, and with a sound copy the scrub must bring back every byte.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use doppel_runtime::limits::BLOCK_BYTES;
use doppel_runtime::{Disk, NodeId, Offset, SimDisk};
use doppel_storage::batch::{self, HEADER_BYTES, Header};
use doppel_storage::{DataFolders, Log, StorageError, replay_journals};
use fastrand::Rng;

use super::sample::{Derived, SEGMENT_BYTES, Sample};
use super::{copy_of, open_mending, repair, segments};
use crate::bench::{boot, boot_log, on_shard, open, read_from, seeds, store_on};

const SEEDS: u64 = 8;
const FLIPS_A_SEED: u64 = 60;
const KINDS: [&str; 7] = [
    "log",
    "seek",
    "summary",
    "history",
    "compaction",
    "journal",
    "synced-points",
];

fn kind_of(path: &Path) -> &str {
    path.extension()
        .or(path.file_name())
        .unwrap()
        .to_str()
        .unwrap()
}

/// Up to the zeros that may follow them.
fn batches_in(segment: Vec<u8>) -> Vec<Bytes> {
    let whole = batch::split(segment.into()).map_while(Result::ok);
    whole.map(|it| it.1).collect()
}

#[derive(Debug)]
struct Flip {
    path: PathBuf,
    at: usize,
    bit: u8,
    /// In a segment: the batch's number in the log, and the byte's in the batch.
    batch: Option<(usize, usize)>,
}

impl Flip {
    /// Half of them hit a segment, and most of those a header.
    fn pick(disk: &SimDisk, batches: &[Bytes], rng: &mut Rng) -> Option<Self> {
        let kind = KINDS[rng.usize(..KINDS.len()) * rng.usize(..2)];
        let mut files = disk.files();
        files.retain(|path, file| kind_of(path) == kind && !file.is_empty());
        let (path, file) = rng.choice(files)?;
        let (mut at, mut batch) = (rng.usize(..file.len()), None);
        if kind == "journal" {
            let used = file.iter().rposition(|&byte| byte != 0)? + 1;
            at = rng.usize(..used) / BLOCK_BYTES * BLOCK_BYTES + rng.usize(..100);
        } else if kind == "log" {
            let stored = batches_in(file);
            let chosen = rng.choice(0..stored.len())?;
            let number = batches.iter().position(|it| *it == stored[chosen])?;
            let reach = rng.choice([21, HEADER_BYTES, stored[chosen].len()])?;
            let within = rng.usize(..reach);
            at = stored[..chosen].iter().map(Bytes::len).sum::<usize>() + within;
            batch = Some((number, within));
        }
        let bit = 1 << rng.u8(..8);
        Some(Self {
            path,
            at,
            bit,
            batch,
        })
    }

    fn make(&self, disk: &SimDisk) {
        let flip = |bytes: &mut Vec<u8>| {
            bytes
                .iter_mut()
                .skip(self.at)
                .take(1)
                .for_each(|it| *it ^= self.bit)
        };
        disk.damage(&self.path, flip);
    }

    /// The two changes that nothing stored can tell from the truth: an offset that still fits between its
    /// neighbours, and an epoch at an edge of those that recovery has no summary for.
    fn is_invisible(&self, batches: &[Bytes], is_recovered: bool) -> bool {
        let Some((number, within @ (..8 | 12..16))) = self.batch else {
            return false;
        };
        let mut flipped = batches[number].to_vec();
        flipped[within] ^= self.bit;
        let Ok(flipped) = Header::parse(&flipped) else {
            return false;
        };
        let near = |by| {
            batches
                .get(number.wrapping_add_signed(by))
                .map(|it| Header::parse(it).unwrap())
        };
        if within < 8 {
            return near(-1).is_some_and(|it| it.next_offset() <= flipped.base_offset)
                && near(1).is_some_and(|it| flipped.next_offset() <= it.base_offset);
        }
        let epochs = [-2, -1, 0, 1, 2].map(|by| near(by).map(|it| it.leader_epoch));
        is_recovered && epochs.iter().any(|&it| it != epochs[2])
    }
}

fn without_epoch(batch: &[u8]) -> [&[u8]; 2] {
    [&batch[..12], &batch[16..]]
}

/// Reads as a consumer does, who checks CRCs and asks again after a bad one. Says whether it got to the end.
async fn consume(
    log: &Log,
    batches: &[Bytes],
    from: Offset,
    max_bytes: usize,
) -> Result<bool, String> {
    let is_before = |batch: &&Bytes| Header::parse(batch).unwrap().next_offset() <= from;
    let (mut expected, mut offset, mut retries) =
        (batches.iter().skip_while(is_before), from, 0..2);
    while offset < log.readable_offset() {
        let pieces = match log
            .read(offset..log.readable_offset(), max_bytes, true)
            .await
        {
            Ok((pieces, _)) => pieces,
            Err(StorageError::Damaged { .. }) => return Ok(false),
            Err(error) => return Err(error.to_string()),
        };
        let (asked, served) = (
            offset,
            batch::split(pieces.concat().into()).map_while(Result::ok),
        );
        for (header, bytes) in served.take_while(|it| batch::check(&it.1).is_ok()) {
            if expected.next().map(|it| without_epoch(it)) != Some(without_epoch(&bytes)) {
                return Err(format!("a read at {asked} has given {header:?}"));
            }
            offset = header.next_offset();
        }
        if offset == asked && retries.next().is_none() {
            return Err(format!(
                "reads at {asked} give neither a sound batch nor an error"
            ));
        }
    }
    match expected.next() {
        None => Ok(true),
        Some(_) => Err(format!("the log ends too soon, at {offset}")),
    }
}

/// Gives what came of it.
async fn try_flip(
    sample: &Sample,
    sound: &Derived,
    seed: u64,
) -> Result<Option<(String, &'static str)>, String> {
    let (disk, mut rng, batches) = (
        sample.disk.copy(seed),
        Rng::with_seed(seed),
        &sample.batches[..],
    );
    let mut running = None;
    if rng.u8(..3) == 0 {
        let points = Arc::new(replay_journals(&disk, "/".as_ref()).await.unwrap());
        let store = store_on(&disk, 0, points.clone());
        running = Some((open(&store, 0, SEGMENT_BYTES).await.unwrap(), store, points));
    }
    let Some(flip) = Flip::pick(&disk, batches, &mut rng) else {
        return Ok(None);
    };
    let kind = kind_of(&flip.path).to_owned();
    if flip.is_invisible(batches, running.is_none()) {
        return Ok(Some((kind, "cannot be seen")));
    }
    flip.make(&disk);
    let fail = |what: String| format!("{flip:?}: {what}");
    let refusal =
        |error: StorageError| match error.to_string().contains(flip.path.to_str().unwrap()) {
            true => Ok(Some((kind.clone(), "refused"))),
            false => Err(fail(error.to_string())),
        };
    let (store, log, outcome) = match running {
        Some((log, store, points)) => {
            points.scrub(&disk, "/".as_ref()).await.unwrap();
            store.checkpoint().await.unwrap();
            (store, log, "scrubbed while running")
        }
        None => {
            let store = match boot(&disk, 0).await {
                Ok(store) => store,
                Err(error) => return refusal(error),
            };
            match open(&store, 0, SEGMENT_BYTES).await {
                Ok(log) => (store, log, "opened"),
                Err(error) if kind != "log" => return refusal(error),
                Err(_) => {
                    let log = open_mending(&store, SEGMENT_BYTES, copy_of(batches)).await;
                    (
                        store,
                        log.map_err(|it| fail(it.to_string()))?,
                        "offline until mended",
                    )
                }
            }
        }
    };
    let near = flip
        .batch
        .map_or(0, |it| Header::parse(&batches[it.0]).unwrap().base_offset.0);
    for from in [0, near, near + 1, near + rng.i64(2..8)] {
        let whole = consume(&log, batches, Offset(from), rng.usize(..20_000)).await;
        if !whole.map_err(fail)? && kind != "log" {
            return Err(fail("sound batches are withheld".to_owned()));
        }
    }

    let refusals = repair(&log, copy_of(batches))
        .await
        .map_err(|it| fail(it.to_string()))?;
    let mut derived = Derived::of(&log).await.map_err(|it| fail(it.to_string()))?;
    // Only the summary remembers what compaction has dropped of them.
    if kind == "summary" {
        derived.producers.clone_from(&sound.producers);
    }
    if !refusals.is_empty() || derived != *sound {
        return Err(fail(format!("{refusals:?}, and {derived:?} for {sound:?}")));
    }
    store.close().await.unwrap();
    let disk = disk.lose_power();
    let store = boot(&disk, 0).await.map_err(|it| fail(it.to_string()))?;
    let log = open(&store, 0, SEGMENT_BYTES)
        .await
        .map_err(|it| fail(it.to_string()))?;
    let stored = segments(&disk).into_values().flat_map(batches_in);
    let found = read_from(&log, Offset(0)).await;
    match Vec::from_iter(stored) == batches && found.as_deref() == Ok(batches) {
        true => Ok(Some((kind, outcome))),
        false => Err(fail("the segments are not as they were".to_owned())),
    }
}

#[test]
fn a_flipped_bit_in_any_file_of_a_log_gives_the_right_batches_or_a_refusal() {
    let (mut outcomes, mut failures) = (BTreeMap::<_, usize>::new(), Vec::new());
    for seed in 0..seeds(SEEDS) {
        on_shard(async {
            let sample = Sample::new(seed).await;
            let (_, log) = boot_log(&sample.disk.copy(0), SEGMENT_BYTES).await;
            let sound = Derived::of(&log).await.unwrap();
            for flip in seed * FLIPS_A_SEED..(seed + 1) * FLIPS_A_SEED {
                match try_flip(&sample, &sound, flip).await {
                    Ok(Some(outcome)) => *outcomes.entry(outcome).or_default() += 1,
                    Ok(None) => {}
                    Err(what) => failures.push(format!("seed {seed}, flip {flip}: {what}")),
                }
            }
        });
    }
    println!("{} flips: {outcomes:#?}", outcomes.values().sum::<usize>());
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    for kind in KINDS {
        assert!(outcomes.keys().any(|it| it.0 == kind), "no {kind} was hit");
    }
}

#[test]
fn no_flipped_bit_of_meta_properties_changes_whose_the_folder_is() {
    let real = tempfile::tempdir().unwrap();
    let root = real.path().canonicalize().unwrap();
    let paths = ["a", "b"].map(|name| root.join(name));
    futures::executor::block_on(async {
        let sound = SimDisk::new(1);
        for path in &paths {
            for folder in Vec::from_iter(path.ancestors()).into_iter().rev() {
                sound.create_folder(folder).await.unwrap();
            }
        }
        let open = async |disk: SimDisk| {
            DataFolders::open(&disk, &paths, NodeId(1))
                .await
                .map(|it| (it.cluster_id, it.main))
        };
        let original = open(sound.clone()).await.unwrap();
        for path in paths.each_ref().map(|path| path.join("meta.properties")) {
            let mut refused = 0;
            for bit in 0..8 * sound.files()[&path].len() {
                let disk = sound.copy(0);
                disk.damage(&path, |bytes| {
                    bytes
                        .iter_mut()
                        .skip(bit / 8)
                        .take(1)
                        .for_each(|it| *it ^= 1 << (bit % 8))
                });
                match open(disk).await {
                    Ok(found) => assert_eq!(found, original, "bit {bit} of {path:?}"),
                    Err(error) => {
                        assert!(
                            error.to_string().contains(root.to_str().unwrap()),
                            "{error}"
                        );
                        refused += 1;
                    }
                }
            }
            assert!(refused > 8 * original.0.len());
        }
    });
}
