//! A mirror's positions, with the groups and the partitions spread over the nodes.

use kafka_protocol::messages::OffsetCommitRequest;

use super::*;
use crate::groups::calls::coordinating;
use crate::rig::calls::text;
use crate::rig::{Doppel, assert_names, batch};

/// Groups of the partitions 0, 1 and 2 that commit at the destination.
const LOCAL_IDS: [&str; 3] = ["f", "d", "e"];

fn append(source: &Doppel, records: usize) {
    (source.wire()).append_to_all("t", 3, &batch::plain(&vec!["value"; records]));
}

fn commit_all(wire: &mut Wire, group: &str, offsets: [i64; 3]) -> anyhow::Result<()> {
    let request = commit_request(group, "t", &Vec::from_iter((0..).zip(offsets)));
    let codes = commit(wire, 9, &request);
    ensure!(codes.iter().all(|it| it.1.is_none()), "{codes:?}");
    Ok(())
}

fn commit_locally(cluster: &Cluster, asked: i32, offset: i64) {
    for group in LOCAL_IDS {
        eventually("the group has committed", || {
            let node = cluster.coordinator(asked, 0, group);
            commit_all(&mut cluster[node].wire(), group, [offset; 3])
        });
    }
}

/// The source has ten records in each partition, and its groups are at 4, 15 and 100.
fn mirrored(adjust: impl Fn(NodeBuilder) -> NodeBuilder) -> (Doppel, Cluster) {
    let source = Doppel::start_with(|node| node.set("offsets.topic.num.partitions", 1));
    source.wire().create_topic("t", 3);
    append(&source, 10);
    for group in IDS {
        commit_all(&mut coordinating(source.wire()), group, [4, 15, 100]).unwrap();
    }
    let cluster = Cluster::start_with(3, |_, node| {
        adjust(alert(node).set("mirror.group.offset.sync.interval.ms", 50))
    });
    cluster.mirror_everywhere(source.address(), "t");
    IDS.iter()
        .for_each(|group| await_offsets(&cluster, 1, group, &[4, 10, 10]));
    (source, cluster)
}

#[test]
fn positions_reach_every_node_and_are_pulled_back_there_by_a_cut_and_by_a_stop_with_a_node_down() {
    let (mut source, mut cluster) = mirrored(|node| node);
    commit_locally(&cluster, 1, 8);
    cluster[1].cli("mirror resync dr --topics t").succeeds();
    LOCAL_IDS
        .iter()
        .for_each(|group| await_offsets(&cluster, 1, group, &[0; 3]));
    append(&source, 10);
    IDS.iter()
        .for_each(|group| await_offsets(&cluster, 1, group, &[4, 15, 20]));
    cluster[1].wait_for_end("dr", 20);

    commit_locally(&cluster, 1, 50);
    for topic in [OFFSETS, "t"] {
        cluster.await_partitions(1, topic, |it| it.isr_nodes.len() == 3);
    }
    source.kill().unwrap();
    cluster[3].kill().unwrap();
    cluster[1].cli("mirror stop dr").succeeds();
    let at_once = |group| offsets(&mut cluster[cluster.coordinator(1, 0, group)].wire(), group);
    assert_eq!(IDS.map(at_once), [(); 3].map(|()| Ok(vec![4, 15, 20])));
    assert_eq!(LOCAL_IDS.map(at_once), [(); 3].map(|()| Ok(vec![20; 3])));
}

#[test]
#[ignore = "it waits for two elections"]
fn a_leader_that_is_frozen_in_a_stop_rewinds_nothing_when_it_thaws() {
    let (mut source, mut cluster) = mirrored(|node| node);
    source.kill().unwrap();
    for topic in [OFFSETS, "t"] {
        cluster.await_partitions(1, topic, |it| it.isr_nodes.len() == 3);
    }
    commit_locally(&cluster, 1, 50);
    // The other nodes' pull-backs wait in its sockets.
    cluster[3].freeze().unwrap();
    cluster[1].cli("mirror stop dr").succeeds();
    LOCAL_IDS
        .iter()
        .for_each(|group| await_offsets(&cluster, 1, group, &[10; 3]));
    commit_locally(&cluster, 1, 60);
    cluster[3].thaw().unwrap();
    for topic in [OFFSETS, "t"] {
        cluster.await_partitions(1, topic, |it| it.isr_nodes.len() == 3);
    }
    cluster[1].cli("cluster elect").succeeds();
    LOCAL_IDS
        .iter()
        .for_each(|group| await_offsets(&cluster, 1, group, &[60; 3]));
}

#[test]
#[ignore = "it waits ten seconds for the coordinator"]
fn stop_goes_on_without_a_coordinator_whose_only_replica_is_frozen_and_rewinds_nothing_there_later()
{
    let (_source, mut cluster) = mirrored(|node| node.set("offsets.topic.replication.factor", 1));
    commit_locally(&cluster, 1, 50);
    let (left_out, kept): (Vec<_>, Vec<_>) =
        (LOCAL_IDS.into_iter()).partition(|it| cluster.coordinator(1, 0, it) == 3);
    assert_eq!(kept.len(), 2);
    cluster.await_partitions(1, "t", |it| it.isr_nodes.len() == 3);
    let mut member = cluster[3].wire();
    assert_eq!(offsets(&mut member, left_out[0]), Ok(vec![50; 3]));
    cluster[3].freeze().unwrap();
    cluster[1].cli("mirror stop dr").succeeds();
    kept.iter()
        .for_each(|group| await_offsets(&cluster, 1, group, &[10; 3]));
    let logs = [1, 2].map(|id| cluster[id].log().unwrap()).concat();
    assert_names(
        &logs,
        &[
            "without the groups of an offline coordinator",
            "has no leader",
        ],
    );

    // The node finds this in its sockets together with the pull-backs, and may still take it.
    member.send(
        9,
        &commit_request(left_out[0], "t", &[(0, 60), (1, 60), (2, 60)]),
    );
    cluster[3].thaw().unwrap();
    let answer = member.receive::<OffsetCommitRequest>(9).unwrap();
    let is_taken = answer.topics[0].partitions[0].error_code == 0;
    cluster.await_partitions(1, OFFSETS, |it| it.leader_id.0 > 0);
    cluster.await_partitions(1, "t", |it| it.isr_nodes.len() == 3);
    let found = eventually("it coordinates again", || {
        Ok(offsets(&mut member, left_out[0])?)
    });
    assert!(
        found == [60; 3] || (!is_taken && found == [50; 3]),
        "{found:?}"
    );
}

#[test]
#[ignore = "it outwaits the ten seconds that a coordinator is given"]
fn stop_waits_for_an_absent_coordinator_whose_synced_positions_a_cut_has_left_past_the_end() {
    let (mut source, mut cluster) =
        mirrored(|node| node.set("offsets.topic.replication.factor", 1));
    cluster.await_in_sync(&["t", "__mirror_state"]);
    cluster[3].terminate().unwrap();
    cluster[1]
        .cli("mirror resync dr --topics t --no-wait")
        .succeeds();
    cluster[1].wait_for_end("dr", 0);
    source.kill().unwrap();
    // The time-out is the condition: it is longer than the wait after which any other `stop` goes on.
    cluster[1].cli("mirror stop dr --timeout 15").exits(1);

    cluster[3].restart().unwrap();
    cluster[1].cli("mirror stop dr").succeeds();
    IDS.iter()
        .for_each(|group| await_offsets(&cluster, 1, group, &[0; 3]));
}

#[test]
#[ignore = "it commits 16 MB of positions"]
fn positions_that_take_several_calls_to_each_node_all_arrive() {
    let (source, cluster) = mirrored(|node| node.set("mirror.group.offset.sync.interval.ms", 1000));
    let groups = Vec::from_iter((0..1350).map(|number| (format!("group-{number}"), number % 10)));
    let mut wire = source.wire();
    for (group, offset) in &groups {
        let mut request = commit_request(group, "t", &[0, 1, 2].map(|index| (index, *offset)));
        for partition in &mut request.topics[0].partitions {
            partition.committed_metadata = Some(text(&"m".repeat(4000)));
        }
        assert!(
            commit(&mut wire, 9, &request)
                .iter()
                .all(|it| it.1.is_none())
        );
    }
    let mut wires = [1, 2, 3].map(|id| cluster[id].wire());
    for (group, offset) in &groups {
        eventually("the group is synced", || {
            let found = wires.iter_mut().find_map(|wire| offsets(wire, group).ok());
            ensure!(found == Some(vec![*offset; 3]), "{group}: {found:?}");
            Ok(())
        });
    }
}
