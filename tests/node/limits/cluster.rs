//! Work between nodes that is more than one call or one step takes.

use anyhow::ensure;
use doppel_runtime::limits::*;
use kafka_protocol::messages::{FindCoordinatorRequest, ProduceRequest};

use super::requests::batch_of;
use super::*;
use crate::authorization::site::guarded;
use crate::groups::calls::{commit, commit_request, committed, coordinating};
use crate::rig::calls::*;
use crate::rig::cluster::Cluster;
use crate::rig::{batch, eventually};

/// Node 1 is the only voter. No node is fenced or leaves an ISR for being slow.
fn pair(mebibytes: usize) -> Cluster {
    let cluster = Cluster::with_voters(1, 2, |_, node| {
        (guarded(small(node)).set("offset.metadata.max.bytes", STRING_BYTES))
            .set("broker.session.timeout.ms", 600_000)
            .set("replica.lag.time.max.ms", 600_000)
    });
    cluster.nodes.iter().for_each(|node| cap(node, mebibytes));
    cluster
}

#[test]
#[ignore = "freezes a node"]
fn a_connection_has_so_many_produce_requests_under_way() {
    let mut cluster = pair(256);
    let record = batch::plain(&["v"]);
    // The topic is an entry too. Only the first partition exists.
    for (entries, read) in [
        (2, PIPELINED_REQUESTS),
        (PIPELINED_ENTRIES - 1, PIPELINED_REQUESTS),
        (PIPELINED_ENTRIES, PIPELINED_REQUESTS / 2),
    ] {
        let topic = entries.to_string();
        cluster.create_on(&topic, &[&[1, 2]], &[]);
        let (mut producer, mut other) = (cluster[1].wire(), cluster[1].wire());
        other.append(&topic, 0, &record);
        cluster[2].freeze().unwrap();
        let batches = (0..entries as i32 - 1).map(|it| {
            (
                it,
                record[..if it == 0 { record.len() } else { 0 }].to_vec(),
            )
        });
        let request = produce_request(&topic, batches);
        (0..=read).for_each(|_| producer.send(PRODUCE_VERSION, &request));
        // This replica ID looks past the high watermark.
        let end = list_offsets_request(&topic, &[0], -1).with_replica_id((-2).into());
        let mut appended = || other.call(6, &end).topics[0].partitions[0].offset as usize - 1;
        eventually("the requests are read", || {
            ensure!(appended() >= read);
            Ok(())
        });
        assert!(producer.is_waiting());
        assert_eq!(appended(), read, "with {entries} entries");
        cluster[2].thaw().unwrap();
        for _ in 0..=read {
            let response = producer.receive::<ProduceRequest>(PRODUCE_VERSION).unwrap();
            assert_eq!(response.responses[0].partition_responses[0].error_code, 0);
        }
    }
}

#[test]
#[ignore = "makes 20,000 replicas"]
fn more_replicas_rejoin_their_isrs_than_one_proposal_takes() {
    let mut cluster = pair(768);
    cluster.create_on("t", &vec![&[1, 2][..]; ISR_CHANGES + 1], &[]);
    cluster[2].terminate().unwrap();
    cluster.await_partitions(1, "t", |it| it.isr_nodes.len() == 1);
    cluster[2].restart().unwrap();
    cap(&cluster[2], 768);
    cluster.await_partitions(1, "t", |it| it.isr_nodes.len() == 2);
}

/// Each node leads half of the partitions, and one of them has all their states.
#[test]
#[ignore = "makes 20,000 partitions"]
fn a_mirror_has_more_partitions_on_a_node_than_one_call_takes() {
    for each in [STATES_A_CALL, QUESTIONED_PARTITIONS]
        .map(|it| [it, it + 1])
        .concat()
    {
        let (source, cluster) = (Capped::at(512), pair(768));
        source.wire().create_topic("t", 2 * each as i32);
        let line = format!(
            "mirror create dr --source {} --config replication.factor=1",
            source.address()
        );
        cluster[1].cli(&line).succeeds();
        cluster[1]
            .cli("mirror start dr --topics t --timeout 300")
            .succeeds();
        cluster[2].cli("mirror stop dr --timeout 300").succeeds();
        for (asked, other) in [(1, 2), (2, 1)] {
            let all = cluster[asked].wait_for("dr", "all have stopped", |it| it.state == "STOPPED");
            assert_eq!(
                all.iter().filter(|it| it.leader == Some(other)).count(),
                each
            );
        }
    }
}

#[test]
#[ignore = "moves hundreds of megabytes"]
fn batches_and_positions_that_one_call_does_not_hold_reach_another_node() {
    const PARTITIONS: i32 = 64;
    let source = Capped::with(512, |node| {
        node.set("offset.metadata.max.bytes", STRING_BYTES)
    });
    let mut wire = coordinating(source.wire());
    wire.create_configured("t", PARTITIONS, &[("max.message.bytes", "100000000")]);
    for (partition, more) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        wire.append("t", partition, &batch_of(READ_PIECE_BYTES + more));
    }
    // One node coordinates all these groups, and each has about half of a call.
    let offsets = Vec::from_iter((0..PARTITIONS).map(|index| (index, 0)));
    let groups = ["a", "b", "c", "d", "e"];
    for group in groups {
        let mut request = commit_request(group, "t", &offsets);
        let metadata = text(&"m".repeat(POSITIONS_CALL_BYTES / 2 / offsets.len() - 1));
        (request.topics[0].partitions.iter_mut())
            .for_each(|it| it.committed_metadata = Some(metadata.clone()));
        assert!(
            commit(&mut wire, 9, &request)
                .iter()
                .all(|it| it.1.is_none())
        );
    }

    // The mirror's own node is the same each time, and the coordinator is not.
    for coordinator in [1, 2] {
        let cluster = pair(768);
        cluster[1]
            .wire()
            .call(3, &FindCoordinatorRequest::default().with_key(text("a")));
        cluster.await_partitions(1, "__consumer_offsets", |it| it.isr_nodes.len() == 2);
        lead(&cluster, "__consumer_offsets", coordinator);
        let line = format!(
            "mirror create dr --source {} --config replication.factor=1",
            source.address()
        );
        cluster[1].cli(&line).succeeds();
        cluster[1].cli("mirror start dr --topics t").succeeds();
        cluster[1].wait_for("dr", "all is mirrored", |it| it.lag == Some(0));
        let verified = cluster[coordinator]
            .cli("mirror verify dr --json")
            .succeeds();
        let bytes = verified
            .json::<Vec<Value>>()
            .into_iter()
            .map(|it| it["bytes"].as_u64().unwrap());
        assert_eq!(bytes.sum::<u64>() as usize, 4 * READ_PIECE_BYTES + 2);
        let mut wire = coordinating(cluster[coordinator].wire());
        eventually("the groups are synced", || {
            ensure!(groups.iter().all(|it| committed(&mut wire, it) == offsets));
            Ok(())
        });
    }
}

/// Leaves a topic's first partition with one replica.
fn lead(cluster: &Cluster, topic: &str, node: i32) {
    use kafka_protocol::messages::alter_partition_reassignments_request::*;

    let partition = ReassignablePartition::default().with_replicas(Some(vec![node.into()]));
    let moved =
        (ReassignableTopic::default().with_name(name(topic))).with_partitions(vec![partition]);
    let request = AlterPartitionReassignmentsRequest::default().with_topics(vec![moved]);
    cluster[1].wire().call(0, &request);
    cluster.await_partitions(node, topic, |it| {
        it.replica_nodes.len() == 1 && it.leader_id == node
    });
}

#[test]
#[ignore = "mirrors hundreds of partitions twice"]
fn more_partitions_are_aligned_than_are_compared_at_a_time() {
    // An alignment opens a connection for each four partitions.
    for partitions in [4 * COMPARISONS_AT_ONCE, 4 * (COMPARISONS_AT_ONCE + 1)] {
        let (source, node) = (Capped::at(128), Capped::at(128));
        let (mut wire, count) = (source.wire(), partitions as i32);
        wire.create_topic("t", count);
        wire.append_to_all("t", count, &batch::plain(&["shared"]));
        node.mirror("dr", source.address(), "t");
        node.wait_for_end("dr", 1);
        node.cli("mirror stop dr").succeeds();
        node.wire()
            .append_to_all("t", count, &batch::plain(&["local"]));
        wire.append_to_all("t", count, &batch::plain(&["later"]));
        node.cli("mirror start dr --truncate").succeeds();
        assert_eq!(node.wait_for_end("dr", 2).len(), partitions);
        node.cli("mirror verify dr").succeeds();
    }
}

#[test]
#[ignore = "moves hundreds of megabytes"]
fn a_change_of_nearly_the_limit_reaches_every_node_and_a_larger_one_is_refused() {
    let cluster = pair(1536);
    // Such a character is stored as six bytes, and the rest of a binding in under 200.
    let allow = |bytes: usize| {
        let name = "\u{1}".repeat(bytes / 6);
        super::security::allow(
            &mut cluster[1].wire(),
            (0..ALTERED_ACLS).map(|it| format!("{name}{it}")),
        )
    };
    assert_ne!(allow(PROPOSAL_BYTES / ALTERED_ACLS), 0);
    assert_eq!(allow(PROPOSAL_BYTES / ALTERED_ACLS - 200), 0);
    cluster.create_on("later", &[&[1]], &[]);
    cluster.await_partitions(2, "later", |_| true);
}
