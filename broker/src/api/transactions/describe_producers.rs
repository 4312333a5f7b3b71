//! DescribeProducers, v0.

use std::collections::{BTreeSet, HashMap};

use doppel_cluster::{Image, check_topic_name};
use doppel_replica::Refused;
use doppel_runtime::{PartitionId, yield_if_needed};
use doppel_storage::ActiveProducer;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse};

use super::repeats::Repeats;
use crate::api::Caller;
use crate::api::lookup::partition_named;

pub(super) async fn answer(
    Caller { shard, .. }: Caller<'_>,
    request: DescribeProducersRequest,
) -> DescribeProducersResponse {
    let (image, mut ids) = (shard.image(), BTreeSet::new());
    for topic in &request.topics {
        for &index in &topic.partition_indexes {
            ids.extend(find(&image, &topic.name, index));
            yield_if_needed().await;
        }
    }
    let asked = ids.iter().map(|&id| Ok((id, ()))).collect();
    let found = shard.node.on_partitions(asked, async |partition, ()| {
        Ok(Vec::from_iter(partition.log()?.producers().describe()))
    });
    let found: HashMap<_, _> = ids.into_iter().zip(found.await).collect();

    let (mut response, mut repeats) = (DescribeProducersResponse::default(), Repeats::default());
    for topic in request.topics {
        let mut partitions = Vec::new();
        for &index in &topic.partition_indexes {
            let producers = find(&image, &topic.name, index).and_then(|id| {
                let producers = found[&id]
                    .as_ref()
                    .map_err(|refused: &Refused| refused.code)?;
                repeats.count(id, producers.len())?;
                Ok(producers.iter().map(state).collect())
            });
            let partition = PartitionResponse::default().with_partition_index(index);
            partitions.push(match producers {
                Ok(producers) => partition.with_active_producers(producers),
                Err(code) => partition.with_error_code(code.code()),
            });
            yield_if_needed().await;
        }
        let name = topic.name;
        response.topics.push(
            TopicResponse::default()
                .with_name(name)
                .with_partitions(partitions),
        );
    }
    response
}

fn find(image: &Image, topic: &str, index: i32) -> Result<PartitionId, ResponseError> {
    check_topic_name(topic).map_err(|_| ResponseError::InvalidTopicException)?;
    partition_named(image, topic, index).map_err(|refused| refused.code)
}

fn state(producer: &ActiveProducer) -> ProducerState {
    ProducerState::default()
        .with_producer_id(producer.id.0.into())
        .with_producer_epoch(producer.epoch.into())
        .with_last_sequence(producer.last_sequence)
        .with_last_timestamp(producer.last_timestamp)
        .with_coordinator_epoch(producer.coordinator_epoch)
        .with_current_txn_start_offset(producer.open_since.map_or(-1, |offset| offset.0))
}
