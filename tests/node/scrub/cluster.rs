//! Replicas that repair each other.

use super::*;
use crate::rig::cluster::Cluster;

/// Gives what each topic's first segment holds.
fn fill(cluster: &Cluster, topics: &[&str]) -> Vec<Vec<u8>> {
    for topic in topics {
        cluster.create_on(topic, &[&[1, 2]], &[]);
        let mut wire = cluster[1].wire();
        eventually("the leader takes a batch", || {
            ensure!(wire.offer(topic, 0, &nth_batch(0)).error_code == 0);
            Ok(())
        });
        for offset in 1..BATCHES {
            wire.append(topic, 0, &nth_batch(offset));
        }
    }
    let held = |topic: &&str| {
        cluster[1]
            .wire()
            .log(topic, 0)
            .into_iter()
            .flat_map(|it| it.0)
    };
    Vec::from_iter(topics.iter().map(|topic| held(topic).collect()))
}

#[test]
fn two_replicas_that_are_damaged_in_different_places_lose_nothing() {
    let mut cluster = Cluster::start_with(3, |_, node| scrubbing(node));
    let topics = ["running", "offline", "short"];
    let sound = fill(&cluster, &topics);
    for node in [&cluster[1], &cluster[2]] {
        await_round(node);
        for (topic, sound) in topics.iter().zip(&sound) {
            await_stored(node, topic, sound);
        }
        await_round(node);
    }

    for (node, offset, byte) in [
        (1, 4, RECORDS),
        (2, 5, RECORDS),
        (1, 12, OFFSET),
        (2, 15, EPOCH),
    ] {
        flip(&cluster[node], "running", offset, byte);
    }
    for (node, other) in [(1, 2), (2, 1)] {
        await_stored(&cluster[node], "running", &sound[0]);
        let from = format!("repaired from the replica on node {other}");
        await_logged(&cluster[node], &["running-0", &from]);
    }

    // Recovery refuses both copies of one log. Of another, the follower has lost its end too.
    cluster[2].terminate().unwrap();
    cluster[1].kill().unwrap();
    flip(&cluster[1], "offline", 4, MAGIC);
    flip(&cluster[2], "offline", 9, LENGTH);
    flip(&cluster[1], "short", 4, RECORDS);
    let short = &segment::list(cluster[2].data_dir(), "short", 0)[0];
    fs::write(short, &sound[2][..10 * nth_batch(0).len()]).unwrap();
    (1..=2).for_each(|node| cluster[node].launch().unwrap());
    cluster.await_start();
    for (topic, sound) in topics.iter().zip(&sound) {
        for node in 1..=2 {
            eventually(&format!("node {node} serves all of {topic}"), || {
                let held = cluster[node].held(topic, 0)?.batches;
                ensure!(Vec::from_iter(held.into_iter().flat_map(|it| it.0)) == *sound);
                Ok(())
            });
        }
    }
    cluster.await_in_sync(&topics);
    assert!(!cluster[1].data_dir().join("diverged").exists());
    assert!(cluster[2].data_dir().join("diverged/short-0").exists());
}

#[test]
fn a_new_follower_that_is_served_a_bad_batch_gets_it_repaired_ahead_of_the_round() {
    let rarely = |node| scrubbing(node).set("log.scrub.interval.ms", i32::MAX);
    let mut cluster = Cluster::start_with(3, |_, node| rarely(node));
    let sound = fill(&cluster, &["t"]).remove(0);
    eventually("the round is on record", || {
        for shard in 0..2 {
            fs::read(cluster[1].data_dir().join(format!("scrub-{shard}.json")))?;
        }
        Ok(())
    });
    // So that the leader reads from its disk.
    cluster[1].terminate().unwrap();
    cluster[1].restart().unwrap();
    cluster.await_in_sync(&["t"]);
    flip(&cluster[1], "t", 7, RECORDS);
    eventually("node 1 leads again", || {
        drop(cluster[3].cli("cluster elect"));
        let partitions = cluster[1].wire().topic("t").partitions;
        ensure!(partitions[0].leader_id == 1);
        Ok(())
    });

    cluster[1].cli("cluster reassign t-0 --to 1,2,3").succeeds();
    cluster.await_partitions(1, "t", |it| it.isr_nodes.len() == 3);
    cluster.await_copies(&[1, 3], &cluster[2], "t");
    assert!(stored(&cluster[1], "t") == sound);
    cluster[1].await_metrics(&["scrub_repairs_total = 1", "scrub_rounds_total = 0"]);
}

#[test]
fn a_failover_is_remembered_though_every_replica_of_its_record_has_some_damage() {
    const STATES: &str = "__mirror_state";
    let source = filled_source(&["t"]);
    let mut cluster = Cluster::start_with(3, |_, node| {
        // The states are asked for before the scrub begins.
        (scrubbing(node).set("log.initial.task.delay.ms", 2000))
            .set("mirror.state.topic.num.partitions", 1)
    });
    cluster[1].mirror("dr", source.address(), "t");
    cluster[1].wait_for_end("dr", BATCHES);
    for command in ["pause", "resume", "stop"] {
        cluster[1].cli(&format!("mirror {command} dr")).succeeds();
    }
    cluster.await_in_sync(&[STATES]);
    let batches = cluster[1].held(STATES, 0).unwrap().batches;
    for id in 1..=3 {
        cluster[id].terminate().unwrap();
        let offset = batches[id as usize - 1].base_offset();
        edit_batch(cluster[id].data_dir(), STATES, offset, flip_value_byte);
    }
    (1..=3).for_each(|id| cluster[id].launch().unwrap());
    cluster.await_start();
    cluster[1].wait_for("dr", "the failover is known again", |it| {
        it.state == "STOPPED" && it.failover_offset == Some(BATCHES)
    });
    (1..=3).for_each(|id| await_logged(&cluster[id], &[STATES, "have been repaired"]));
}
