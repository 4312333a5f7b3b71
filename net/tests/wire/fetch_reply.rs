use bytes::Bytes;
use doppel_net::{
    AbortedTransaction, DivergingEpoch, FetchReply, NodeEndpoint, PartitionReply, TopicReply,
    decode, encode_fetch_response, encode_response,
};
use doppel_runtime::{LeaderEpoch, NodeId, Offset, ProducerId, TopicId};
use fastrand::Rng;
use kafka_protocol::messages::FetchResponse;
use kafka_protocol::messages::fetch_response::{
    self as theirs, EpochEndOffset, FetchableTopicResponse, LeaderIdAndEpoch, PartitionData,
};

fn some<T>(rng: &mut Rng, make: impl Fn(&mut Rng) -> T) -> Vec<T> {
    (0..rng.usize(..4)).map(|_| make(rng)).collect()
}

fn random_partition(rng: &mut Rng) -> PartitionReply {
    let aborted = |rng: &mut Rng| AbortedTransaction {
        producer_id: ProducerId(rng.i64(..)),
        first_offset: Offset(rng.i64(..)),
    };
    let piece = |rng: &mut Rng| {
        Bytes::from(vec![
            rng.u8(..);
            rng.choice([0, 1, 126, 127, 511, 512, 16_383]).unwrap()
        ])
    };
    PartitionReply {
        index: rng.i32(..),
        error_code: rng.i16(..),
        high_watermark: Offset(rng.i64(..)),
        last_stable_offset: Offset(rng.i64(..)),
        log_start_offset: Offset(rng.i64(..)),
        diverging_epoch: rng.bool().then(|| DivergingEpoch {
            epoch: LeaderEpoch(rng.i32(0..)),
            end_offset: Offset(rng.i64(..)),
        }),
        current_leader: (rng.bool()).then(|| (NodeId(rng.i32(0..)), LeaderEpoch(rng.i32(..)))),
        preferred_replica: rng.bool().then(|| NodeId(rng.i32(0..))),
        aborted: rng.bool().then(|| some(rng, aborted)),
        records: some(rng, piece),
    }
}

fn random_reply(rng: &mut Rng) -> FetchReply {
    let topic = |rng: &mut Rng| TopicReply {
        name: "t".repeat(rng.usize(..250)),
        id: TopicId(uuid::Uuid::from_u128(rng.u128(..))),
        partitions: some(rng, random_partition),
    };
    FetchReply {
        throttle_time_ms: rng.i32(..),
        error_code: rng.i16(..),
        session_id: rng.i32(..),
        topics: some(rng, topic),
        nodes: some(rng, |rng| NodeEndpoint {
            id: NodeId(rng.i32(..)),
            host: "h".repeat(rng.usize(..250)),
            port: rng.u16(..),
            rack: rng.bool().then(|| "r".repeat(rng.usize(..3))),
        }),
    }
}

fn reference(reply: &FetchReply, version: i16) -> FetchResponse {
    let aborted = |aborted: &AbortedTransaction| {
        theirs::AbortedTransaction::default()
            .with_producer_id(aborted.producer_id.0.into())
            .with_first_offset(aborted.first_offset.0)
    };
    let partition = |ours: &PartitionReply| {
        let diverging = ours.diverging_epoch.filter(|_| version >= 12);
        let diverging = diverging.map(|at| {
            EpochEndOffset::default()
                .with_epoch(at.epoch.0)
                .with_end_offset(at.end_offset.0)
        });
        let leader = ours.current_leader.filter(|_| version >= 12);
        let leader = leader.map(|(id, epoch)| {
            LeaderIdAndEpoch::default()
                .with_leader_id(id.0.into())
                .with_leader_epoch(epoch.0)
        });
        let preferred = ours.preferred_replica.filter(|_| version >= 11);
        PartitionData::default()
            .with_current_leader(leader.unwrap_or_default())
            .with_preferred_read_replica(preferred.unwrap_or(NodeId::NONE).0.into())
            .with_partition_index(ours.index)
            .with_error_code(ours.error_code)
            .with_high_watermark(ours.high_watermark.0)
            .with_last_stable_offset(ours.last_stable_offset.0)
            .with_log_start_offset(ours.log_start_offset.0)
            .with_diverging_epoch(diverging.unwrap_or_default())
            .with_aborted_transactions(
                ours.aborted
                    .as_ref()
                    .map(|all| all.iter().map(aborted).collect()),
            )
            .with_records(Some(ours.records.concat().into()))
    };
    let topic = |ours: &TopicReply| {
        FetchableTopicResponse::default()
            .with_topic(kafka_protocol::messages::TopicName(
                ours.name.clone().into(),
            ))
            .with_topic_id(ours.id.0)
            .with_partitions(ours.partitions.iter().map(partition).collect())
    };
    let nodes = reply.nodes.iter().filter(|_| version >= 16).map(|ours| {
        theirs::NodeEndpoint::default()
            .with_node_id(ours.id.0.into())
            .with_host(ours.host.clone().into())
            .with_port(ours.port.into())
            .with_rack(ours.rack.clone().map(Into::into))
    });
    FetchResponse::default()
        .with_node_endpoints(nodes.collect())
        .with_throttle_time_ms(reply.throttle_time_ms)
        .with_error_code(reply.error_code)
        .with_session_id(if version >= 7 { reply.session_id } else { 0 })
        .with_responses(reply.topics.iter().map(topic).collect())
}

#[test]
fn the_frame_equals_kafka_protocols_at_every_version() {
    let mut rng = Rng::with_seed(1);
    for version in 4..=18 {
        for _ in 0..100 {
            let (reply, id) = (random_reply(&mut rng), rng.i32(..));
            let frame = Bytes::from(encode_fetch_response(id, version, &reply).concat());
            assert!(
                frame == encode_response(id, version, &reference(&reply, version)).unwrap(),
                "v{version}"
            );
            let body = frame.slice(if version >= 12 { 9 } else { 8 }..);
            assert_eq!(
                decode::<FetchResponse>(body, version)
                    .unwrap()
                    .responses
                    .len(),
                reply.topics.len()
            );
        }
    }
}

#[test]
fn large_records_are_passed_on_without_a_copy() {
    let records = Bytes::from(vec![1; 4096]);
    let partitions = vec![PartitionReply {
        records: vec![records.clone()],
        ..Default::default()
    }];
    let topics = vec![TopicReply {
        partitions,
        ..Default::default()
    }];
    let chunks = encode_fetch_response(
        0,
        12,
        &FetchReply {
            topics,
            ..Default::default()
        },
    );
    assert_eq!(chunks[1].as_ptr_range(), records.as_ptr_range());
}
