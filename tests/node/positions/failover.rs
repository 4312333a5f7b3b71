//! Positions that are held, and what a failover, a cut and a failback make of them.

use std::thread;

use super::*;
use crate::groups::calls::delete_topic;
use crate::mirroring::{back_up, restore};
use crate::rig::segment::edit_batch;
use crate::rig::{assert_names, count};

#[test]
fn a_held_position_follows_the_records_without_the_sources_groups_and_across_a_restart() {
    let mut watched = Watched::start();
    commit_at(&watched.proxy.node, "far", "t", (100, 5), "");
    commit_at(&watched.proxy.node, "near", "t", (25, 5), "");
    let mut doppel = watched.mirrored("t");
    await_position(&doppel, "far", (10, 0));
    await_position(&doppel, "near", (10, 0));

    watched.hang_up_on(Some(ApiKey::ListGroups));
    watched.await_sync();
    append(&watched.proxy.node, "t", 10);
    await_position(&doppel, "far", (20, 0));

    // From here on nothing but the failover moves them.
    doppel.kill().unwrap();
    doppel.set("mirror.group.offset.sync.interval.ms", i32::MAX);
    doppel.restart().unwrap();
    append(&watched.proxy.node, "t", 10);
    doppel.wait_for_end("dr", 30);
    watched.proxy.node.kill().unwrap();
    doppel.cli("mirror stop dr").succeeds();
    let expected = [Some((30, 0)), Some((25, 5))];
    assert_eq!(["far", "near"].map(|it| position(&doppel, it)), expected);
    append(&doppel, "t", 100);
    doppel.kill().unwrap();
    doppel.restart().unwrap();
    assert_eq!(["far", "near"].map(|it| position(&doppel, it)), expected);
}

#[test]
fn stop_pulls_back_what_clients_have_committed_here_in_a_transaction_too() {
    let watched = Watched::start();
    let mut doppel = watched.mirrored("t");
    doppel.wait_for_end("dr", 10);
    commit_at(&doppel, "ahead", "t", (50, 9), "kept");
    commit_at(&doppel, "behind", "t", (4, -1), "");
    let mut producer = doppel.wire().transactional("copier");
    assert_eq!(producer.commit(5, "pending", "t", &[0], 60), [Ok(())]);

    doppel.cli("mirror stop dr").succeeds();
    doppel.kill().unwrap();
    doppel.restart().unwrap();
    assert_eq!(positions(&doppel, "ahead")["t"], ((10, 0), "kept".into()));
    assert_eq!(position(&doppel, "behind"), Some((4, -1)));
    assert_eq!(position(&doppel, "pending"), None);
    producer.wire = doppel.wire();
    producer.end(5, true).unwrap();
    await_position(&doppel, "pending", (10, 0));
}

#[test]
fn a_resync_pulls_every_position_back_and_the_synced_ones_return_with_the_records() {
    let watched = Watched::start();
    commit_at(&watched.proxy.node, "synced", "t", (7, 0), "");
    let doppel = watched.mirrored("t");
    await_position(&doppel, "synced", (7, 0));
    commit_at(&doppel, "local", "t", (7, 0), "");
    doppel.cli("mirror resync dr --topics t").succeeds();
    await_position(&doppel, "local", (0, -1));
    doppel.wait_for_end("dr", 10);
    await_position(&doppel, "synced", (7, 0));
}

#[test]
fn a_position_in_records_that_the_source_has_lost_stays_at_the_cut_until_the_next_commit() {
    let mut watched = Watched::start();
    commit_at(&watched.proxy.node, "g", "t", (15, -1), "");
    let doppel = watched.mirrored("t");
    let backup = back_up(&mut watched.proxy.node);
    append(&watched.proxy.node, "t", 10);
    await_position(&doppel, "g", (15, -1));
    restore(&mut watched.proxy.node, &backup);
    append(&watched.proxy.node, "t", 20);
    doppel.wait_for_end("dr", 30);
    watched.await_sync();
    assert_eq!(position(&doppel, "g"), Some((10, 0)));
    commit_at(&watched.proxy.node, "g", "t", (16, -1), "");
    await_position(&doppel, "g", (16, -1));
}

#[test]
fn a_sync_that_races_with_stop_leaves_the_position_at_the_failover_offset() {
    let source = Doppel::start_with(quick);
    let doppel =
        Doppel::start_with(|node| quick(node).set("mirror.group.offset.sync.interval.ms", 1));
    let create = format!("mirror create dr --source {}", source.address());
    doppel.cli(&create).succeeds();
    let mut expected = BTreeMap::new();
    for round in 0..count(5, 50) {
        let topic = format!("t{round}");
        source.wire().create_topic(&topic, 1);
        append(&source, &topic, 1);
        let (wire, is_over) = (source.wire(), AtomicBool::new(false));
        thread::scope(|scope| {
            // The group is always ahead, and both it and the log keep moving.
            let load = scope.spawn(|| {
                let mut wire = coordinating(wire);
                for offset in (1_000_000..1_100_000).take_while(|_| !is_over.load(SeqCst)) {
                    wire.append(&topic, 0, &batch::plain(&["value"]));
                    commit(&mut wire, 9, &commit_request("g", &topic, &[(0, offset)]));
                }
            });
            let start = format!("mirror start dr --topics {topic}");
            doppel.cli(&start).succeeds();
            eventually("the position is moving", || {
                let found = positions(&doppel, "g").remove(&topic);
                ensure!(found.is_some_and(|((offset, _), _)| offset > 1));
                Ok(())
            });
            let stop = format!("mirror stop dr --topics {topic}");
            doppel.cli(&stop).succeeds();
            is_over.store(true, SeqCst);
            load.join().unwrap();
        });
        for status in doppel.describe("dr") {
            let at = (status.failover_offset.unwrap(), 0);
            expected.insert(status.topic, (at, String::new()));
        }
        assert_eq!(positions(&doppel, "g"), expected);
    }
}

#[test]
fn in_a_failback_the_old_sources_own_commits_give_way() {
    let (mut a, b) = (Doppel::start_with(quick), Doppel::start_with(quick));
    a.wire().create_topic("t", 1);
    append(&a, "t", 10);
    commit_at(&a, "moved", "t", (6, 0), "");
    b.mirror("dr", a.address(), "t");
    await_position(&b, "moved", (6, 0));
    b.wait_for_end("dr", 10);
    b.cli("mirror stop dr").succeeds();
    // What the mirror never got.
    append(&a, "t", 30);
    for group in ["moved", "unknown"] {
        commit_at(&a, group, "t", (35, 0), "");
    }
    a.kill().unwrap();

    append(&b, "t", 5);
    let epoch = b.wire().topic("t").partitions[0].leader_epoch;
    commit_at(&b, "moved", "t", (14, epoch), "");
    a.restart().unwrap();
    a.mirror("back", b.address(), "t");
    await_position(&a, "moved", (14, epoch));
    assert_eq!(position(&a, "unknown"), Some((10, 0)));
}

#[test]
fn stop_does_not_wait_for_a_coordinator_that_is_offline() {
    let watched = Watched::start();
    let mut doppel = watched.mirrored("t");
    // The coordinators of these are partitions 0 and 1 of four.
    for group in ["d", "e"] {
        commit_at(&doppel, group, "t", (50, 0), "");
    }
    doppel.wait_for_end("dr", 10);
    doppel.terminate().unwrap();
    edit_batch(doppel.data_dir(), "__consumer_offsets", 0, |batch| {
        batch[16] ^= 4
    });
    doppel.restart().unwrap();
    doppel.cli("mirror stop dr").succeeds();
    assert_eq!(position(&doppel, "e"), Some((10, 0)));
    assert_names(
        &doppel.log().unwrap(),
        &["without the groups of an offline coordinator"],
    );
}

#[test]
fn a_topic_that_is_deleted_here_and_mirrored_again_at_once_keeps_no_commit_of_its_first_life() {
    let watched = Watched::start();
    commit_at(&watched.proxy.node, "g", "t", (4, 0), "");
    let doppel = watched.mirrored("t");
    for _ in 0..3 {
        await_position(&doppel, "g", (4, 0));
        doppel.cli("mirror stop dr").succeeds();
        commit_at(&doppel, "g", "t", (9, 0), "");
        let before = records_in(&doppel, "__consumer_offsets");
        delete_topic(&mut doppel.wire(), "t");
        // The tombstone is there as soon as the name is free, since the topic's ID comes back.
        assert_eq!(records_in(&doppel, "__consumer_offsets"), before + 1);
        doppel.cli("mirror start dr").succeeds();
    }
    await_position(&doppel, "g", (4, 0));
}

#[test]
fn list_shows_no_error_of_a_sync_that_a_failover_has_ended() {
    let mut watched = Watched::start();
    commit_at(&watched.proxy.node, "readers", "t", (5, 0), "");
    let doppel = watched.mirrored("t");
    await_position(&doppel, "readers", (5, 0));
    watched.await_sync();
    watched.proxy.node.kill().unwrap();
    let group_sync = || {
        let list: serde_json::Value = doppel.cli("mirror list --json").succeeds().json();
        let mut syncs = list[0]["syncs"].as_array().unwrap().iter();
        syncs
            .find(|it| it["name"] == "groupOffsets")
            .unwrap()
            .clone()
    };
    eventually("the sync fails", || {
        ensure!(group_sync()["failing"] == true);
        Ok(())
    });
    doppel.cli("mirror stop dr").succeeds();
    let sync = group_sync();
    assert!(
        sync["failing"] == false && sync["lastError"].is_null(),
        "{sync}"
    );
    assert!(sync["lastSuccessAt"].is_i64(), "{sync}");
}
