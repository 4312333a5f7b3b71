//! What clients get from the leader of a replicated partition.

use std::time::Instant;

use anyhow::ensure;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{BrokerId, DeleteRecordsRequest, FetchRequest, ProduceRequest};

use crate::rig::batch::{self, plain};
use crate::rig::calls::{
    batches, fetch_request, list_offsets_request, name, produce_request, text,
};
use crate::rig::cluster::Cluster;
use crate::rig::{Wire, eventually};

const PARTITIONS: i32 = 4;
const BY_RACK: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";

/// Node 1 is the only voter, so that it can go on alone. No node is fenced for its silence.
fn start(settings: &[(&str, &str)]) -> Cluster {
    Cluster::with_voters(1, 3, |id, node| adjust(id, node, settings))
}

fn adjust(
    id: i32,
    node: doppel_harness::NodeBuilder,
    settings: &[(&str, &str)],
) -> doppel_harness::NodeBuilder {
    let node =
        (node.set("broker.rack", format!("rack-{id}"))).set("broker.session.timeout.ms", 600_000);
    (settings.iter()).fold(node, |node, (key, value)| node.set(key, value))
}

/// Node 1 leads every partition, and has heard the others.
fn create(cluster: &Cluster, topic: &str, replicas: &[i32], config: &[(&str, &str)]) {
    cluster.create_on(topic, &[replicas; PARTITIONS as usize], config);
}

fn await_isr(cluster: &Cluster, topic: &str, partition: i32, isr: &[i32]) {
    cluster.await_partitions(1, topic, |it| {
        it.partition_index != partition || it.isr_nodes.iter().map(|id| &id.0).eq(isr)
    });
}

fn produce(wire: &mut Wire, request: &ProduceRequest) -> PartitionProduceResponse {
    let mut response = wire.call(12, request);
    response.responses.remove(0).partition_responses.remove(0)
}

fn fetch(wire: &mut Wire, version: i16, request: &FetchRequest) -> PartitionData {
    let mut response = wire.call(version, request);
    response.responses.remove(0).partitions.remove(0)
}

fn one_record(acks: i16) -> ProduceRequest {
    produce_request("t", [(0, plain(&["value"]))]).with_acks(acks)
}

/// As one replica has it, committed or not.
fn log_end(wire: &mut Wire, topic: &str, partition: i32) -> i64 {
    let request = list_offsets_request(topic, &[partition], -1).with_replica_id(BrokerId(-2));
    wire.call(6, &request).topics[0].partitions[0].offset
}

#[test]
fn a_write_waits_for_the_isr_which_drops_only_followers_that_lack_records() {
    let mut cluster = start(&[("replica.lag.time.max.ms", "1500")]);
    create(&cluster, "t", &[1, 2, 3], &[("min.insync.replicas", "2")]);
    let mut wire = cluster[1].wire();
    wire.append_to_all("t", PARTITIONS, &plain(&["first"]));
    (0..PARTITIONS).for_each(|partition| await_isr(&cluster, "t", partition, &[1, 2, 3]));

    cluster[3].freeze().unwrap();
    let first = batch::stamped(wire.new_producer(), &["second"]);
    let impatient = produce_request("t", [(0, first.clone())]).with_timeout_ms(1);
    for _ in 0..2 {
        let answer = produce(&mut wire, &impatient);
        assert_eq!(answer.error_code, RequestTimedOut.code());
    }
    assert_eq!(wire.append("t", 0, &first), 1);
    await_isr(&cluster, "t", 0, &[1, 2]);
    await_isr(&cluster, "t", 1, &[1, 2, 3]);

    // Both are appended while the first waits.
    cluster[2].freeze().unwrap();
    (0..2).for_each(|_| wire.send(12, &one_record(-1)));
    for _ in 0..2 {
        let response = wire.receive::<ProduceRequest>(12).unwrap();
        let answer = &response.responses[0].partition_responses[0];
        assert_eq!(answer.error_code, NotEnoughReplicasAfterAppend.code());
    }
    let refused = produce(&mut wire, &one_record(-1));
    assert_eq!(refused.error_code, NotEnoughReplicas.code());
    assert_eq!(produce(&mut wire, &one_record(1)).base_offset, 4);
    assert_eq!(wire.log("t", 0).len(), 2);

    // What was committed stays readable, and no more becomes so.
    cluster[1].kill().unwrap();
    // A restart waits until the silent nodes have been fenced.
    cluster[1].set("broker.session.timeout.ms", 3000);
    cluster[1].restart().unwrap();
    let mut wire = cluster[1].wire();
    cluster.await_partitions(1, "t", |it| it.partition_index > 0 || it.leader_id.0 == 1);
    assert_eq!(wire.log("t", 0).len(), 2);
    let latest = list_offsets_request("t", &[0], -1);
    let mut code = |version| wire.call(version, &latest).topics[0].partitions[0].error_code;
    let expected = [LeaderNotAvailable.code(), OffsetNotAvailable.code()];
    assert_eq!([code(4), code(5)], expected);

    (2..=3).for_each(|id| cluster[id].thaw().unwrap());
    await_isr(&cluster, "t", 0, &[1, 2, 3]);
    assert_eq!(wire.append("t", 0, &plain(&["last"])), 5);
    assert_eq!(wire.log("t", 0).len(), 6);
}

#[test]
fn clients_are_sent_to_the_leader_or_to_their_rack_and_deletions_reach_every_replica() {
    let mut cluster = start(&[("replica.selector.class", BY_RACK)]);
    create(&cluster, "t", &[1, 2], &[]);
    let (mut leader, mut follower) = (cluster[1].wire(), cluster[2].wire());
    for _ in 0..3 {
        leader.append("t", 0, &plain(&["value"]));
    }
    cluster.await_partitions(3, "t", |it| it.leader_id.0 == 1);

    let mut by_id = fetch_request("t", [(0, 0)]);
    by_id.topics[0].topic = name("");
    by_id.topics[0].topic_id = leader.topic("t").topic_id;
    let produced = follower.call(12, &one_record(-1));
    let fetched = cluster[3].wire().call(16, &by_id);
    let (to_producer, to_consumer) = (
        &produced.responses[0].partition_responses[0],
        &fetched.responses[0].partitions[0],
    );
    let codes = [to_producer.error_code, to_consumer.error_code];
    assert_eq!(codes, [NotLeaderOrFollower.code(); 2]);
    assert_eq!(to_producer.current_leader.leader_id.0, 1);
    assert_eq!(to_consumer.current_leader.leader_id.0, 1);
    let (first, second) = (&produced.node_endpoints[0], &fetched.node_endpoints[0]);
    for (host, port) in [(&first.host, first.port), (&second.host, second.port)] {
        assert_eq!(format!("{host}:{port}"), cluster[1].address());
    }

    for (rack, preferred, count) in [("rack-1", -1, 3), ("rack-2", 2, 0), ("rack-3", -1, 3)] {
        let request = fetch_request("t", [(0, 0)]).with_rack_id(text(rack));
        let answer = fetch(&mut leader, 12, &request);
        let found = (answer.preferred_read_replica.0, batches(&answer).len());
        assert_eq!(found, (preferred, count), "{rack}");
    }
    let at_end = fetch_request("t", [(0, 3)]);
    let too_old = fetch(&mut follower, 10, &at_end);
    assert_eq!(too_old.error_code, NotLeaderOrFollower.code());
    follower.send(12, &at_end.with_max_wait_ms(600_000).with_min_bytes(1));
    leader.append("t", 0, &plain(&["value"]));
    let response = follower.receive::<FetchRequest>(12).unwrap();
    assert_eq!(batches(&response.responses[0].partitions[0]).len(), 1);

    for (replica, epoch, expected) in [
        (3, 0, UnknownLeaderEpoch),
        (3, -1, NotLeaderOrFollower),
        (2, 0, NotLeaderOrFollower),
    ] {
        let mut request = fetch_request("t", [(0, 4)]).with_replica_id(BrokerId(replica));
        request.topics[0].partitions[0].current_leader_epoch = epoch;
        assert_eq!(fetch(&mut leader, 12, &request).error_code, expected.code());
    }

    let mut delete = |offset, timeout_ms| {
        let partition = DeleteRecordsPartition::default().with_offset(offset);
        let topic = DeleteRecordsTopic::default().with_name(name("t"));
        let request = DeleteRecordsRequest::default()
            .with_topics(vec![topic.with_partitions(vec![partition])])
            .with_timeout_ms(timeout_ms);
        let answer = &leader.call(2, &request).topics[0].partitions[0];
        (answer.error_code, answer.low_watermark)
    };
    assert_eq!(delete(2, 120_000), (0, 2));
    assert_eq!(follower.fetch("t", 0, 2).log_start_offset, 2);
    cluster[2].freeze().unwrap();
    assert_eq!(delete(3, 50).0, RequestTimedOut.code());
    cluster[2].thaw().unwrap();
    assert_eq!(delete(3, 120_000), (0, 3));
}

#[test]
fn only_a_follower_that_is_catching_up_is_throttled_and_moves_fail_no_write() {
    const RATE: usize = 400_000;
    const BATCH_BYTES: usize = 50_000;
    const BATCHES: usize = 16;
    let mut cluster = start(&[]);
    let throttled = [("leader.replication.throttled.replicas", "0:1")];
    create(&cluster, "t", &[1, 2, 3], &throttled);
    let set_rate = |cluster: &Cluster, rate| {
        let line = format!("config set --broker 1 leader.replication.throttled.rate={rate}");
        cluster[1].cli(&line).succeeds();
    };
    set_rate(&cluster, 1);
    cluster[3].terminate().unwrap();
    await_isr(&cluster, "t", 0, &[1, 2]);

    let (mut wire, large) = (cluster[1].wire(), plain(&[vec![7; BATCH_BYTES]]));
    let both = produce_request("t", [(0, large.clone()), (1, large)]);
    for round in 0..BATCHES / 4 {
        (0..4).for_each(|_| wire.send(12, &both));
        let line = format!("placement move t-0 t-1 --shard {}", round % 2);
        cluster[1].cli(&line).succeeds();
        for _ in 0..4 {
            let response = wire.receive::<ProduceRequest>(12).unwrap();
            let answers = &response.responses[0].partition_responses;
            assert!(answers.iter().all(|it| it.error_code == 0), "{answers:?}");
        }
    }

    cluster[3].restart().unwrap();
    (1..PARTITIONS).for_each(|partition| await_isr(&cluster, "t", partition, &[1, 2, 3]));
    let mut behind = cluster[3].wire();
    assert!(log_end(&mut behind, "t", 0) <= 1);
    let began = Instant::now();
    set_rate(&cluster, RATE);
    eventually("the follower has caught up", || {
        let end = log_end(&mut behind, "t", 0) as usize;
        // The batch from before, a burst, and a read that may begin as the burst ends.
        let allowed = BATCH_BYTES + ((began.elapsed().as_secs_f64() + 0.5) * RATE as f64) as usize;
        assert!(end * BATCH_BYTES <= allowed, "{end} batches have come");
        ensure!(end == BATCHES, "it has {end} batches");
        Ok(())
    });
    await_isr(&cluster, "t", 0, &[1, 2, 3]);
}
