//! A disaster, and the way back, between two clusters of three nodes.

use std::os::unix::fs::MetadataExt;

use super::*;
use crate::cluster::coordinators::{await_offsets, commit_anywhere};
use crate::rig::{count, segment};

fn cluster_with_two_copies() -> Cluster {
    cluster_with(|node| {
        node.set("min.insync.replicas", 2)
            .set("mirror.group.offset.sync.interval.ms", 100)
    })
}

/// A replica's first segment, which would be another file if its log had been fetched again.
fn first_segment(node: &Doppel) -> u64 {
    let path = segment::list(node.data_dir(), "t", 0).remove(0);
    path.metadata().unwrap().ino()
}

/// Fails `standby` over, and returns its node that has died that many steps into the `stop`.
fn stop_and_lose_the_leader(standby: &mut Cluster, steps: u32) -> i32 {
    let (victim, witness) = (1, 2);
    standby[victim].terminate().unwrap();
    standby[victim].set_env("DOPPEL_CRASH_AFTER_STEPS", steps);
    standby[victim].restart().unwrap();
    standby.await_in_sync(&["t", "__mirror_state"]);
    place(standby, "t", &ALL);
    standby[victim].check_running().unwrap();
    standby[witness].cli("mirror stop dr").succeeds();
    let end = standby[victim].check_running().expect_err("it is dead");
    assert!(end.to_string().contains("(SIGKILL)"), "{end}");
    standby[victim].set_env("DOPPEL_CRASH_AFTER_STEPS", u32::MAX);
    victim
}

#[test]
fn failover_and_delta_failback_outlive_a_leader_that_is_killed_in_the_middle_of_stop() {
    let (mut primary, mut standby) = std::thread::scope(|scope| {
        let other = scope.spawn(cluster_with_two_copies);
        (cluster_with_two_copies(), other.join().unwrap())
    });
    primary[1].create_topic("t", 1);
    place(&primary, "t", &ALL);
    // Enough to seal the segment that the failback must leave alone.
    primary[1]
        .cli("config set --topic t segment.bytes=1048576")
        .succeeds();
    for _ in 0..3 {
        write(&primary[1], "t", &"x".repeat(600_000));
    }
    standby[2].mirror("dr", &primary.bootstrap(), "t");

    for steps in [4, 1, 2, 3, 5, 0].into_iter().take(count(2, 6)) {
        place(&primary, "t", &ALL);
        write(&primary[1], "t", "a b c");
        standby.await_copies(&ALL, &primary[1], "t");
        let mirrored = primary[1].held("t", 0).unwrap().offsets.end;
        commit_anywhere(&primary, "readers", mirrored - 1);
        await_offsets(&standby, 2, "readers", &[mirrored - 1]);

        // The primary's last records, and its group's last step, never reach the standby.
        (standby.nodes.iter_mut()).for_each(|node| node.kill().unwrap());
        write(&primary[1], "t", "lost too");
        commit_anywhere(&primary, "readers", mirrored + 2);
        primary.await_copies(&ALL, &primary[1], "t");
        (primary.nodes.iter_mut()).for_each(|node| node.kill().unwrap());
        (standby.nodes.iter_mut()).for_each(|node| node.launch().unwrap());
        standby.await_start();

        let victim = stop_and_lose_the_leader(&mut standby, steps);
        let status = await_status(&standby[2], "dr", "t", |it| it.state == "STOPPED");
        assert_eq!(status.failover_offset, Some(mirrored));
        await_offsets(&standby, 2, "readers", &[mirrored - 1]);
        let leader = status.leader.unwrap();
        write(&standby[leader], "t", "x y z");
        standby[victim].restart().unwrap();
        standby.await_copies(&ALL, &standby[leader], "t");
        commit_anywhere(&standby, "readers", mirrored + 3);

        (primary, standby) = (standby, primary);
        (standby.nodes.iter_mut()).for_each(|node| node.launch().unwrap());
        standby.await_start();
        let before = Vec::from_iter(
            standby
                .nodes
                .iter()
                .map(|it| (first_segment(it), it.diverged("t", 0))),
        );
        standby[3].mirror("dr", &primary.bootstrap(), "t");
        standby.await_copies(&ALL, &primary[leader], "t");
        for (node, (segment, mut cuts)) in standby.nodes.iter().zip(before) {
            cuts.push(vec!["lost".into(), "too".into()]);
            assert_eq!(
                (first_segment(node), node.diverged("t", 0)),
                (segment, cuts)
            );
        }
        await_offsets(&standby, 2, "readers", &[mirrored + 3]);
    }
    standby[1].cli("mirror verify dr").succeeds();
}
