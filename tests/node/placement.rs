//! Partitions change shards while they are mirrored, written and read.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use anyhow::ensure;
use serde_json::Value;

use crate::rig::batch::{self, Stamp};
use crate::rig::calls::{FETCH_VERSION, batches, fetch_request};
use crate::rig::{Doppel, Wire, count, eventually};

/// One field of each partition of the topics in a list.
pub fn shown(doppel: &Doppel, topics: &str, field: &str) -> Vec<Value> {
    let line = format!("placement show --topics {topics} --json");
    let placement: Value = doppel.cli(&line).succeeds().json();
    let partitions = placement["partitions"].as_array().unwrap().iter();
    partitions.map(|it| it[field].clone()).collect()
}

fn shards_of(doppel: &Doppel, topics: &str) -> Vec<u64> {
    let shards = shown(doppel, topics, "shard");
    shards.iter().map(|it| it.as_u64().unwrap()).collect()
}

fn move_all(doppel: &Doppel, topics: &str, shard: usize) {
    let (names, numbers) = (
        shown(doppel, topics, "topic"),
        shown(doppel, topics, "partition"),
    );
    let name = |(topic, number): (&Value, &Value)| format!("{}-{number}", topic.as_str().unwrap());
    let names = Vec::from_iter(names.iter().zip(&numbers).map(name)).join(" ");
    doppel
        .cli(&format!("placement move {names} --shard {shard}"))
        .succeeds();
    assert!(
        shards_of(doppel, topics)
            .iter()
            .all(|&it| it == shard as u64)
    );
}

/// Ends the other threads of a test, also when it fails.
struct Raise<'a>(&'a AtomicBool);

impl Drop for Raise<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// An idempotent producer that must see no error, and no offset but the next.
fn produce(
    mut wire: Wire,
    partition: i32,
    progress: &AtomicUsize,
    done: &AtomicBool,
) -> Vec<Vec<u8>> {
    let (mut rng, mut sent) = (fastrand::Rng::with_seed(partition as u64), Vec::new());
    let stamp = wire.new_producer();
    while !done.load(SeqCst) {
        let most = [50, 5000, 5000, 150_000][rng.usize(..4)];
        let sequence = sent.len() as i32;
        let batch = batch::stamped(
            Stamp { sequence, ..stamp },
            &[vec![rng.u8(..); rng.usize(..most)]],
        );
        // The second time it is a repeat, which a new shard must recognize too.
        for _ in 0..2 {
            assert_eq!(wire.append("live", partition, &batch), i64::from(sequence));
        }
        sent.push(batch);
        progress.fetch_add(1, SeqCst);
    }
    sent
}

/// A consumer at the tail, whose waiting fetches must be woken and see no error.
fn follow(mut wire: Wire, seen: &AtomicUsize, done: &AtomicBool) {
    while !done.load(SeqCst) {
        let request = fetch_request("live", [(0, seen.load(SeqCst) as i64)]);
        let mut response = wire.call(
            FETCH_VERSION,
            &request.with_min_bytes(1).with_max_wait_ms(500),
        );
        let answer = response.responses.remove(0).partitions.remove(0);
        assert_eq!(answer.error_code, 0);
        for batch in batches(&answer) {
            assert_eq!(batch.base_offset(), seen.fetch_add(1, SeqCst) as i64);
        }
    }
}

#[test]
fn moves_on_both_sides_of_a_mirror_lose_nothing_and_repeat_nothing() {
    let (mut source, mut mirror) = (Doppel::start(), Doppel::start());
    source
        .wire()
        .create_configured("live", 3, &[("segment.bytes", "1048576")]);
    mirror.mirror("dr", source.address(), "live");
    let (progress, seen, done) = (
        AtomicUsize::new(0),
        AtomicUsize::new(0),
        AtomicBool::new(false),
    );
    let sent = thread::scope(|scope| {
        let (ending, progress, done) = (Raise(&done), &progress, &done);
        let producers = [0, 1, 2].map(|partition| {
            let wire = source.wire();
            scope.spawn(move || produce(wire, partition, progress, done))
        });
        let consumer = scope.spawn(|| follow(mirror.wire(), &seen, done));
        for round in 0..count(6, 60) {
            let before = (progress.load(SeqCst), seen.load(SeqCst));
            move_all(&source, "live", round % 3);
            // `__mirror_state` too, together with the partitions whose state it holds.
            move_all(
                &mirror,
                if round % 2 == 0 { "live" } else { ".*" },
                round % 3,
            );
            let states = Vec::from_iter(
                mirror
                    .describe("dr")
                    .into_iter()
                    .map(|it| (it.shard, it.state)),
            );
            assert_eq!(states, vec![(round % 3, "MIRRORING".to_owned()); 3]);
            eventually("records flow again", || {
                assert!(!consumer.is_finished() && !producers.iter().any(|it| it.is_finished()));
                ensure!(progress.load(SeqCst) > before.0 + 10 && seen.load(SeqCst) > before.1);
                Ok(())
            });
        }
        drop(ending);
        producers.map(|producer| producer.join().unwrap())
    });

    mirror.wait_for("dr", "it has caught up", |it| {
        it.destination_offset == Some(sent[it.partition as usize].len() as i64)
    });
    mirror.cli("mirror stop dr").succeeds();
    for node in [&mut source, &mut mirror] {
        let before = shards_of(node, ".*");
        node.restart().unwrap();
        assert_eq!(shards_of(node, ".*"), before);
        for (partition, sent) in (0..).zip(&sent) {
            let log = node.wire().log("live", partition);
            assert!(
                log.len() >= sent.len()
                    && log.iter().zip(sent).all(|(stored, sent)| stored.is(sent))
            );
        }
    }
    // A partition that has failed over stays writable.
    move_all(&mirror, "live", 0);
    mirror.wire().append("live", 0, &batch::plain(&["mine"]));
}

#[test]
fn a_waiting_fetch_follows_its_partition() {
    let doppel = Doppel::start();
    doppel.create_topic("quiet", 1);
    let mut wire = doppel.wire();
    thread::scope(|scope| {
        // Longer than the rig's patience, so that only a wake can end it in time.
        let request = fetch_request("quiet", [(0, 0)])
            .with_min_bytes(1)
            .with_max_wait_ms(500_000);
        let waiting = scope.spawn(move || wire.call(FETCH_VERSION, &request));
        (0..3).for_each(|shard| move_all(&doppel, "quiet", shard));
        doppel.produce("quiet", 0, &["at last"]);
        assert_eq!(
            batches(&waiting.join().unwrap().responses[0].partitions[0]).len(),
            1
        );
    });
}

#[test]
fn kill_9_during_moves_loses_nothing_acknowledged() {
    let mut doppel = Doppel::start();
    doppel.create_topic("t", 4);
    let (mut rng, mut sent) = (fastrand::Rng::with_seed(3), Vec::new());
    for round in 0..count(5, 40) {
        for shard in [round % 3, (round + 1) % 3] {
            move_all(&doppel, "t", shard);
            sent.push(batch::plain(&[vec![7; rng.usize(..100_000)]]));
            doppel.wire().append_to_all("t", 4, sent.last().unwrap());
        }
        let shard = ((round + 2) % 3).to_string();
        let mut command = doppel.command(&[
            "placement",
            "move",
            "t-0",
            "t-1",
            "t-2",
            "t-3",
            "--shard",
            &shard,
        ]);
        let silent = std::process::Stdio::null;
        let mut moving = command.stdout(silent()).stderr(silent()).spawn().unwrap();
        // This picks the moment of the crash. Any moment must do.
        thread::sleep(std::time::Duration::from_millis(rng.u64(..40)));
        doppel.kill().unwrap();
        moving.kill().unwrap();
        moving.wait().unwrap();
        doppel.restart().unwrap();
        for partition in 0..4 {
            let log = doppel.wire().log("t", partition);
            assert_eq!(log.len(), sent.len(), "round {round}");
            assert!(log.iter().zip(&sent).all(|(stored, sent)| stored.is(sent)));
        }
    }
}

#[test]
fn new_partitions_go_to_the_least_loaded_shards_and_rebalance_evens_them_out() {
    let mut doppel = Doppel::start();
    doppel.create_topic("a", 6);
    assert_eq!(shards_of(&doppel, "a"), [0, 1, 2, 0, 1, 2]);
    move_all(&doppel, "a", 1);
    doppel.create_topic("b", 3);
    assert_eq!(shards_of(&doppel, "b"), [0, 2, 0]);

    let planned: Vec<Value> = doppel
        .cli("placement rebalance --dry-run --json")
        .succeeds()
        .json();
    assert_eq!((planned.len(), shards_of(&doppel, "a")), (3, vec![1; 6]));
    let moved: Vec<Value> = doppel.cli("placement rebalance --json").succeeds().json();
    assert_eq!(moved, planned);
    let counts = |doppel: &Doppel| {
        let shards = shards_of(doppel, "a,b");
        [0, 1, 2, 3].map(|shard| shards.iter().filter(|&&it| it == shard).count())
    };
    assert_eq!(counts(&doppel), [3, 3, 3, 0]);
    assert!(
        doppel
            .cli("placement rebalance")
            .succeeds()
            .stdout
            .contains("No move")
    );

    doppel.set("shards", 4);
    doppel.restart().unwrap();
    assert_eq!(counts(&doppel), [3, 2, 2, 2]);
    doppel.terminate().unwrap();
    std::fs::write(doppel.data_dir().join("placement.json"), "{").unwrap();
    doppel.restart().unwrap();
    assert_eq!(counts(&doppel), [3, 2, 2, 2]);
    assert!(doppel.log().unwrap().contains("it cannot be read"));
}

#[test]
fn traffic_is_shown_as_load_and_keeps_new_partitions_away() {
    let doppel = Doppel::start();
    doppel.create_topic("t", 3);
    for _ in 0..20 {
        doppel
            .wire()
            .append("t", 0, &batch::plain(&[vec![7; 900_000]]));
    }
    let loads = shown(&doppel, "t", "bytesPerSec");
    assert!(
        loads[0].as_u64() > Some(0) && loads[1..] == [0, 0],
        "{loads:?}"
    );
    // The load goes along.
    doppel.cli("placement move t-0 --shard 1").succeeds();
    doppel.cli("placement move t-1 --shard 0").succeeds();
    assert!(shown(&doppel, "t", "bytesPerSec")[0].as_u64() > Some(0));
    doppel.create_topic("new", 2);
    assert_eq!(shards_of(&doppel, "new"), [0, 2]);
}

#[test]
fn a_move_that_names_something_unknown_moves_nothing() {
    let doppel = Doppel::start();
    doppel.create_topic("t", 1);
    for (line, parts) in [
        ("move t-0 --shard 3", &["shard 3", "0 to 2"][..]),
        ("move t-0 t-1 --shard 1", &["t-1", "placement show"]),
        ("move t-0 u-0 --shard 1", &["u-0", "placement show"]),
        ("move t --shard 1", &["orders-0"]),
        ("show --topics u", &["'u'", "spelling"]),
    ] {
        doppel.cli(&format!("placement {line}")).refuses(parts);
    }
    assert!(
        doppel
            .cli("placement move t-0 --shard 0")
            .succeeds()
            .stdout
            .contains("already")
    );
}
