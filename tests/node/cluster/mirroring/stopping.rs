use super::*;
use crate::rig::count;

/// A source whose topic `t` ends at offset 4, in an open transaction.
fn source_in_a_transaction() -> Doppel {
    let source = source_with(&["t"]);
    source
        .wire()
        .transactional("id")
        .write(12, "t", 0, 0)
        .unwrap();
    source
}

#[test]
fn a_leader_that_is_killed_at_a_step_of_stop_leaves_the_rest_to_its_successor() {
    // Short, it dies with the failover offset stored, and with the markers appended.
    const STEPS: [u32; 7] = [3, 5, 0, 1, 2, 4, 6];
    let (source, mut cluster) = (source_in_a_transaction(), cluster());
    cluster.mirror_everywhere(source.address(), "t");
    cluster[1].terminate().unwrap();
    for steps in &STEPS[..count(2, STEPS.len())] {
        cluster[1].set_env("DOPPEL_CRASH_AFTER_STEPS", steps);
        cluster[1].restart().unwrap();
        await_in_sync(&cluster, 2, "t");
        cluster.await_copies(&ALL, &source, "t");
        place(&cluster, "t", &[1, 2, 3]);
        await_status(&cluster[2], "dr", "t", |it| {
            it.leader == Some(1) && it.lag == Some(0)
        });

        // The node that takes the command may be the one that dies, but only once the order is durable.
        cluster[2].cli("mirror stop dr --no-wait");
        let status = await_status(&cluster[2], "dr", "t", |it| it.state == "STOPPED");
        let end = cluster[1].check_running().expect_err("it has been killed");
        assert!(end.to_string().contains("(SIGKILL)"), "{end}");
        assert_eq!(
            (status.failover_offset, status.aborted_transactions.len()),
            (Some(4), 1)
        );
        let leader = &cluster[status.leader.unwrap()];
        // One marker and one reset.
        assert_eq!(leader.wire().stable("t", 0), (6, vec![3]));
        write(leader, "t", "local");
        cluster.await_copies(&[2, 3], leader, "t");
        cluster[2]
            .cli("mirror start dr --topics t --truncate")
            .succeeds();
    }
    cluster[1].restart().unwrap();
    cluster.await_copies(&ALL, &source, "t");
}

#[test]
fn stop_says_which_replicas_it_lacks_and_is_made_again_after_an_unclean_election() {
    let (source, mut cluster) = (source_in_a_transaction(), cluster());
    cluster.mirror_everywhere(source.address(), "t");
    await_in_sync(&cluster, 1, "t");
    place(&cluster, "t", &[1, 2]);
    cluster.await_copies(&[1, 2], &source, "t");
    cluster[1]
        .cli("config set --topic t min.insync.replicas=2")
        .succeeds();
    cluster[2].kill().unwrap();
    cluster.await_nodes([1, 3]);
    write(&source, "t", "d e");
    await_status(&cluster[3], "dr", "t", |it| {
        it.lag == Some(2) && says(it, "min.insync.replicas")
    });

    cluster[3].cli("mirror stop dr --no-wait").succeeds();
    let status = await_status(&cluster[3], "dr", "t", |it| {
        it.state == "STOPPING" && says(it, "offset 6") && says(it, "min.insync.replicas")
    });
    assert_eq!(status.failover_offset, None);
    assert_ne!(
        cluster[1]
            .wire()
            .offer("t", 0, &batch::plain(&["early"]))
            .error_code,
        0
    );
    cluster[3]
        .cli("config set --topic t min.insync.replicas=1")
        .succeeds();
    await_status(&cluster[3], "dr", "t", |it| {
        it.state == "STOPPED" && it.failover_offset == Some(6)
    });

    cluster[1].terminate().unwrap();
    cluster[2].restart().unwrap();
    cluster.await_nodes([2, 3]);
    cluster[2].cli("cluster elect t-0 --unclean").succeeds();
    await_status(&cluster[3], "dr", "t", |it| {
        it.state == "STOPPED" && it.failover_offset == Some(4)
    });
    assert_eq!(cluster[2].wire().stable("t", 0), (6, vec![3]));
    write(&cluster[2], "t", "local");
    cluster[1].restart().unwrap();
    cluster.await_copies(&[1], &cluster[2], "t");
    assert_eq!(
        cluster[1].diverged("t", 0),
        [["d", "e", "ABORT", "PRODUCER_RESET"]]
    );
}

#[test]
fn a_deleted_topics_state_is_removed_by_a_node_that_never_held_it_and_is_not_its_successors() {
    let source = source_with(&["gone", "back"]);
    let cluster = cluster_with(|node| node.set("mirror.state.topic.num.partitions", 1));
    cluster.mirror_everywhere(source.address(), "gone,back");
    await_in_sync(&cluster, 1, "gone");
    let keeper = leader_of(&cluster[1], "__mirror_state");
    for topic in ["gone", "back"] {
        place(&cluster, topic, &[keeper % 3 + 1]);
    }
    cluster[1].cli("mirror stop dr").succeeds();
    let id = doppel_runtime::TopicId(source.wire().topic("gone").topic_id);
    for topic in ["gone", "back"] {
        cluster[1].cli(&format!("topic delete {topic}")).succeeds();
    }
    cluster[1].cli("mirror start dr --topics back").succeeds();
    cluster.await_copies(&ALL, &source, "back");
    await_status(&cluster[2], "dr", "back", |it| {
        it.lag == Some(0) && it.failover_offset.is_none()
    });

    eventually("the state has a tombstone", || {
        let words = crate::protocol::retention::keyed::words(
            &mut cluster[keeper].wire(),
            "__mirror_state",
        )?;
        ensure!(
            words.iter().any(|it| it.ends_with(&format!("{id}:0"))),
            "{words:?}"
        );
        Ok(())
    });
}
