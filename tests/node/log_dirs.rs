//! A node with several data folders.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use doppel_harness::Scratch;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ProduceRequest;

use crate::placement::shown;
use crate::rig::calls::{PRODUCE_VERSION, produce_request};
use crate::rig::{Doppel, assert_names, batch, eventually, segment};

fn restart_on(doppel: &mut Doppel, folders: &[&Path]) -> anyhow::Result<()> {
    let folders = Vec::from_iter(folders.iter().map(|it| it.to_str().unwrap()));
    doppel.set("log.dirs", folders.join(","));
    doppel.restart()
}

#[track_caller]
fn assert_refused(doppel: &mut Doppel, folders: &[&Path], parts: &[&str]) {
    let log = restart_on(doppel, folders).unwrap_err().to_string();
    assert_names(log.trim_end().lines().last().unwrap(), parts);
}

/// A node that began with one folder and topic `old`, and has had a second one for topic `new`.
fn grown() -> (Doppel, PathBuf, PathBuf) {
    let mut doppel = Doppel::start();
    let first = doppel.data_dir().canonicalize().unwrap();
    let second = first.with_file_name("second");
    doppel.create_topic("old", 2);
    doppel
        .wire()
        .append_to_all("old", 2, &batch::plain(&["old"]));
    restart_on(&mut doppel, &[&second, &first]).unwrap();
    doppel.create_topic("new", 4);
    doppel
        .wire()
        .append_to_all("new", 4, &batch::plain(&["new"]));
    (doppel, first, second)
}

#[track_caller]
fn assert_whole(doppel: &Doppel) {
    for (topic, partitions) in [("old", 2), ("new", 4)] {
        (0..partitions).for_each(|it| assert_eq!(doppel.consume(topic, it), [topic]));
    }
}

#[test]
fn partitions_are_spread_over_the_folders_and_found_in_any_order_of_them() {
    let (mut doppel, first, second) = grown();
    let [a, b] = [&first, &second].map(|it| it.to_str().unwrap());
    assert_eq!(shown(&doppel, "new,old", "logDir"), [b, b, b, a, a, a]);
    doppel
        .cli("placement move new-0 new-3 old-0 --shard 1")
        .succeeds();
    restart_on(&mut doppel, &[&first, &second]).unwrap();
    assert_eq!(shown(&doppel, "new,old", "logDir"), [b, b, b, a, a, a]);
    assert!(second.join("new-0").is_dir() && !second.join("metadata").exists());
    assert_whole(&doppel);
}

#[test]
fn a_disk_that_is_not_mounted_does_not_pass_for_an_empty_one() {
    let (mut doppel, first, second) = grown();
    doppel.kill().unwrap();
    assert_refused(
        &mut doppel,
        &[&first],
        &[second.to_str().unwrap(), "missing", "mount"],
    );
    for (folder, cause) in [
        (&first, "metadata is missing"),
        (&second, "delete the line"),
    ] {
        let away = folder.with_file_name("away");
        fs::rename(folder, &away).unwrap();
        assert_refused(&mut doppel, &[&first, &second], &[cause]);
        fs::remove_dir_all(folder).unwrap();
        fs::rename(&away, folder).unwrap();
    }
    restart_on(&mut doppel, &[&first, &second]).unwrap();
    assert_whole(&doppel);
}

#[test]
fn a_folder_is_retired_by_moving_its_partitions_after_a_clean_shutdown() {
    let (mut doppel, first, second) = grown();
    doppel.terminate().unwrap();
    fs::create_dir(first.join("new-0")).unwrap();
    assert_refused(&mut doppel, &[&first, &second], &["new-0", "both"]);
    for name in ["new-0", "new-1", "new-2"] {
        fs::rename(second.join(name), first.join(name)).unwrap();
    }
    let meta = fs::read_to_string(first.join("meta.properties")).unwrap();
    let kept = meta
        .lines()
        .filter(|line| !line.starts_with("other.folder."));
    fs::write(
        first.join("meta.properties"),
        Vec::from_iter(kept).join("\n"),
    )
    .unwrap();
    restart_on(&mut doppel, &[&first]).unwrap();
    assert_whole(&doppel);
}

/// The point also tells a hole in the offsets from a torn write, which recovery would erase.
#[test]
fn a_partition_taken_to_another_folder_keeps_its_synced_point() {
    let (mut doppel, first, second) = grown();
    doppel.terminate().unwrap();
    fs::rename(second.join("new-0"), first.join("new-0")).unwrap();
    fs::remove_dir_all(second.join("journal")).unwrap();
    fs::write(&segment::list(&first, "new", 0)[0], "").unwrap();
    doppel.restart().unwrap();
    assert_names(
        &doppel.log().unwrap(),
        &["new-0 is offline", "synced up to offset 1"],
    );

    // It stays where it is, and keeps no other from moving.
    let shard = shown(&doppel, "new", "shard")[0].as_u64().unwrap();
    doppel
        .cli(&format!("placement move new-0 --shard {}", (shard + 1) % 3))
        .refuses(&["new-0", "damaged"]);
    doppel
        .cli(&format!(
            "placement move new-1 new-2 new-3 old-0 old-1 --shard {shard}"
        ))
        .succeeds();
    assert!(
        doppel
            .cli("placement rebalance")
            .succeeds()
            .stdout
            .starts_with("Moved 3")
    );
}

#[test]
fn folders_that_do_not_belong_together_are_refused() {
    let (mut doppel, mut other) = (Doppel::start(), Doppel::start());
    other.terminate().unwrap();
    let own = doppel.data_dir().to_owned();
    assert_refused(
        &mut doppel,
        &[&own, other.data_dir()],
        &["not written by one node"],
    );
    assert_refused(&mut doppel, &[&own, &own.join(".")], &["separate folders"]);
    assert_refused(
        &mut doppel,
        &[&own, &own.join("inner")],
        &["separate folders"],
    );
    assert!(!own.join("inner").exists());
}

fn next_shard(doppel: &Doppel, topic: &str, partition: usize) -> u64 {
    (shown(doppel, topic, "shard")[partition].as_u64().unwrap() + 1) % 3
}

#[test]
fn a_partition_stays_on_its_shard_if_the_next_cannot_open_it() {
    let (doppel, _, second) = grown();
    let (before, to) = (
        shown(&doppel, "new", "shard"),
        next_shard(&doppel, "new", 0),
    );
    // The shard that has the log open does not list its folder again.
    let stray = second.join("new-0/00000000000000000009.log");
    fs::create_dir_all(&stray).unwrap();
    let line = format!("placement move new-0 --shard {to}");
    doppel.cli(&line).refuses(&["cannot move", "new-0"]);
    assert_eq!(shown(&doppel, "new", "shard"), before);
    doppel.produce("new", 0, &["after"]);

    fs::remove_dir(&stray).unwrap();
    doppel.cli(&line).succeeds();
    assert_eq!(doppel.consume("new", 0), ["new", "after"]);
}

#[test]
#[ignore = "it needs root, for a small disk; .ci/full runs it"]
fn a_full_disk_stops_only_its_own_partitions_and_their_moves_until_it_has_room() {
    let small = Scratch::on_memory_disk(256 << 20).unwrap();
    let mut doppel = Doppel::start_with(|it| it.set("shard.memory.bytes", 8 << 20));
    let (first, second) = (doppel.data_dir().to_owned(), small.path().join("data"));
    doppel.create_topic("healthy", 3);
    // A partition is tied to its folder by its first record.
    let first_record = batch::plain(&["first"]);
    doppel.wire().append_to_all("healthy", 3, &first_record);
    restart_on(&mut doppel, &[&first, &second]).unwrap();
    doppel.create_topic("full", 1);
    assert_eq!(shown(&doppel, "full", "logDir"), [second.to_str().unwrap()]);
    let filler = small.path().join("filler");
    let mut file = fs::File::create(&filler).unwrap();
    std::io::copy(&mut std::io::repeat(1), &mut file).unwrap_err();
    drop(file);

    let (large, mut stalled) = (batch::plain(&[vec![7; 900_000]]), doppel.wire());
    stalled.send(
        PRODUCE_VERSION,
        &produce_request("full", [(0, large.clone())]),
    );
    eventually("the disk is found full", || {
        ensure!(doppel.log()?.contains("writes have stopped"));
        Ok(())
    });
    let refused = doppel.wire().offer("full", 0, &large);
    assert_eq!(refused.error_code, ResponseError::KafkaStorageError.code());
    // Twice the pool, on every shard.
    for _ in 0..20 {
        doppel.wire().append_to_all("healthy", 3, &large);
    }
    let line = format!(
        "placement move full-0 --shard {}",
        next_shard(&doppel, "full", 0)
    );
    doppel
        .cli(&line)
        .refuses(&["cannot move", "once there is room"]);
    doppel.create_topic("metadata-goes-on", 1);

    fs::remove_file(&filler).unwrap();
    let answer = stalled.receive::<ProduceRequest>(PRODUCE_VERSION).unwrap();
    assert_eq!(answer.responses[0].partition_responses[0].error_code, 0);
    doppel.cli(&line).succeeds();
    assert_eq!(doppel.wire().append("full", 0, &large), 1);
}
