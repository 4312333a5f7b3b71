use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::*;
use crate::protocol::retention::keyed::delete_before;
use crate::rig::{count, segment};

/// Also when the test fails, so that its producer ends.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn leaders_that_are_killed_or_frozen_while_mirroring_leave_every_replica_equal_to_the_source() {
    let (source, mut cluster) = (source_with(&[]), cluster());
    source.wire().create_topic("t", 3);
    cluster.mirror_everywhere(source.address(), "t");
    let (is_over, mut wire) = (AtomicBool::new(false), source.wire());
    std::thread::scope(|scope| {
        let _ends = SetOnDrop(&is_over);
        scope.spawn(|| {
            for number in (0..).take_while(|_| !is_over.load(Relaxed)) {
                let size = if number % 200 == 0 { 100_000 } else { 50 };
                wire.append_to_all("t", 3, &batch::plain(&[vec![number as u8; size]]));
            }
        });
        for round in 0..count(2, 12) {
            await_in_sync(&cluster, 1, "t");
            let (victim, freezes) = (leader_of(&cluster[1], "t"), round % 3 == 2);
            match freezes {
                true => cluster[victim].freeze().unwrap(),
                false => cluster[victim].kill().unwrap(),
            }
            let (witness, end) = (
                victim % 3 + 1,
                crate::protocol::retention::keyed::range(&mut source.wire(), "t").1,
            );
            await_status(&cluster[witness], "dr", "t", |it| {
                it.state == "MIRRORING"
                    && it.leader != Some(victim)
                    && it.destination_offset > Some(end)
            });
            match freezes {
                true => cluster[victim].thaw().unwrap(),
                false => cluster[victim].restart().unwrap(),
            }
        }
    });
    cluster.await_copies(&ALL, &source, "t");
    let status = await_status(&cluster[2], "dr", "t", |it| it.lag == Some(0));
    assert_eq!(status.leader, Some(leader_of(&cluster[2], "t")));
    assert!(status.missed_ranges.is_empty());
    cluster.nodes.iter().for_each(Doppel::assert_nothing_cut);
}

#[test]
fn a_new_leader_has_the_missed_ranges_and_the_lag_and_its_own_throttle() {
    let mut source = source_with(&["t"]);
    let cluster = cluster_with(|node| {
        node.set("log.initial.task.delay.ms", 0)
            .set("log.retention.check.interval.ms", 20)
    });
    cluster.mirror_everywhere(source.address(), "t");
    await_in_sync(&cluster, 1, "t");
    place(&cluster, "t", &[1, 2, 3]);
    cluster.await_copies(&ALL, &source, "t");
    for line in [
        "mirror pause dr",
        "config set mirror.replication.throttled.rate=1000",
        "config set --topic t mirror.replication.throttled.replicas=0:1",
        "config set --topic t mirror.delete.delay.ms=3600000",
    ] {
        cluster[1].cli(line).succeeds();
    }
    write(&source, "t", "d e f");
    assert_eq!(delete_before(&mut source.wire(), "t", 5), (0, 5));
    for _ in 0..4 {
        source
            .wire()
            .append("t", 0, &batch::plain(&[vec![7; 900_000]]));
    }
    cluster[1].cli("mirror resume dr").succeeds();
    // It is a quarter of an hour in debt for one large batch.
    let before = await_status(&cluster[2], "dr", "t", |it| it.lag == Some(3));
    assert_eq!(
        before.missed_ranges,
        [serde_json::json!({"from": 3, "to": 5})]
    );

    source.terminate().unwrap();
    await_status(&cluster[2], "dr", "t", |it| it.lag.is_none());
    cluster[2].cli("mirror pause dr").succeeds();
    place(&cluster, "t", &[2, 1, 3]);
    let after = await_status(&cluster[3], "dr", "t", |it| {
        it.leader == Some(2) && it.state == "PAUSED"
    });
    assert_eq!((after.lag, after.last_known_lag), (None, Some(3)));
    assert_eq!(after.missed_ranges, before.missed_ranges);

    source.restart().unwrap();
    cluster[2].cli("mirror resume dr").succeeds();
    cluster.await_copies(&ALL, &source, "t");
    // The files of another topic show that retention has looked since node 1 lost the lead.
    cluster[1]
        .cli("topic create clock --partitions 1")
        .succeeds();
    let leader = &cluster[leader_of(&cluster[1], "clock")];
    write(leader, "clock", &"x".repeat(100_000));
    let is_first = |topic| {
        let oldest = segment::list(cluster[1].data_dir(), topic, 0)
            .into_iter()
            .next();
        oldest.is_some_and(|it| it.ends_with("00000000000000000000.log"))
    };
    eventually("retention has looked", || {
        ensure!(cluster[1].data_dir().join("clock-0").exists() && !is_first("clock"));
        Ok(())
    });
    assert!(is_first("t"), "the delete delay is over");
}
