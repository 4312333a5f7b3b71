use super::*;
use crate::mirroring::{back_up, restore};

#[test]
fn a_replica_that_is_down_holds_up_the_recovery_from_an_unclean_election_but_no_command() {
    let topics = ["waits", "moved", "stopped", "paused"];
    let (mut source, mut cluster) = (source_with(&topics), cluster());
    let backup = back_up(&mut source);
    topics.iter().for_each(|it| write(&source, it, "lost too"));
    cluster.mirror_everywhere(source.address(), &topics.join(","));
    for topic in topics {
        await_in_sync(&cluster, 1, topic);
        cluster.await_copies(&ALL, &source, topic);
    }
    cluster[3].terminate().unwrap();
    restore(&mut source, &backup);
    topics.iter().for_each(|it| write(&source, it, "x y z"));
    let waits = |it: &Status| {
        (&*it.state, it.destination_offset) == ("ULE_RECOVERY", Some(3))
            && it.awaited_replicas == [3]
            && says(it, "node 3")
    };
    for topic in topics {
        await_status(&cluster[1], "dr", topic, waits);
    }

    cluster[1]
        .cli("cluster reassign moved-0 --to 1,2")
        .succeeds();
    cluster.await_copies(&[1, 2], &source, "moved");
    cluster[2].cli("mirror stop dr --topics stopped").succeeds();
    await_status(&cluster[1], "dr", "stopped", |it| {
        it.failover_offset == Some(3)
    });
    cluster[2].cli("mirror pause dr --topics paused").succeeds();
    cluster[2]
        .cli("mirror resume dr --topics paused")
        .succeeds();
    cluster.await_copies(&[1, 2], &source, "paused");
    let successor = 3 - leader_of(&cluster[1], "waits");
    place(&cluster, "waits", &[successor, 3 - successor, 3]);
    await_status(&cluster[1], "dr", "waits", |it| {
        it.leader == Some(successor) && waits(it)
    });

    cluster[3].restart().unwrap();
    cluster.await_copies(&ALL, &source, "waits");
    cluster.await_copies(&ALL, &source, "paused");
    cluster.await_copies(&ALL, &cluster[1], "stopped");
    for node in &cluster.nodes {
        assert_eq!(node.diverged("waits", 0), [["lost", "too"]]);
    }
}

#[test]
fn a_replica_that_was_down_during_a_failback_converges() {
    let (new, mut old) = (source_with(&[]), cluster());
    old[1].create_topic("t", 1);
    place(&old, "t", &[3, 1, 2]);
    write(&old[3], "t", "a b c");
    new.mirror("dr", &old.bootstrap(), "t");
    new.wait_for_end("dr", 3);
    new.cli("mirror stop dr").succeeds();
    write(&old[3], "t", "lost too");
    write(&new, "t", "x y z");

    old[3].kill().unwrap();
    old.await_nodes([1, 2]);
    old[1].mirror("back", new.address(), "t");
    old.await_copies(&[1, 2], &new, "t");
    old[3].restart().unwrap();
    old.await_copies(&ALL, &new, "t");
    for node in &old.nodes {
        assert_eq!(node.diverged("t", 0), [["lost", "too"]]);
    }
    place(&old, "t", &[3, 1, 2]);
    write(&new, "t", "later");
    old.await_copies(&ALL, &new, "t");
    let last_epoch = new
        .held("t", 0)
        .unwrap()
        .batches
        .last()
        .unwrap()
        .leader_epoch();
    for node in ALL {
        old.await_partitions(node, "t", |it| it.leader_epoch > last_epoch);
    }
}
