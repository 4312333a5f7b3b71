//! FindCoordinator, v0 to v6. v1 adds transactional IDs, and v4 asks for many keys at once.
//!
//! The first question about a kind of key creates its internal topic.

use doppel_cluster::{Image, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use doppel_coordinator::partition_for;
use doppel_replica::Refused;
use doppel_runtime::yield_if_needed;
use kafka_protocol::ResponseError::{CoordinatorNotAvailable, InvalidRequest};
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};

use super::nodes::{Listed, NO_BROKER, Nodes};
use super::{Caller, message, text};

pub(super) const GROUP: i8 = 0;
pub(super) const TRANSACTION: i8 = 1;

pub(super) async fn answer(
    Caller {
        shard,
        access,
        version,
        ..
    }: Caller<'_>,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let ensure = async |name| shard.ensure_internal_topic(name).await.map(|()| name);
    let topic = match request.key_type {
        GROUP => ensure(OFFSETS_TOPIC).await,
        TRANSACTION => ensure(TRANSACTIONS_TOPIC).await,
        other => Err(Refused::new(
            InvalidRequest,
            format!("keys of type {other} have no coordinator; ask for a group or a transaction"),
        )),
    };
    let image = shard.image();
    let nodes = Nodes::of(&image, access);
    let find = |key: &str| match (topic.clone()).and_then(|it| leader(&image, &nodes, it, key)) {
        Ok(leader) => Coordinator::default()
            .with_error_message(None)
            .with_node_id(BrokerId(leader.id.0))
            .with_host(text(&leader.address.host))
            .with_port(leader.address.port.into()),
        Err(refused) => not_found(refused),
    };
    if version < 4 {
        return of_one_key(find(&request.key));
    }
    let mut response = FindCoordinatorResponse::default();
    for key in request.coordinator_keys {
        response.coordinators.push(find(&key).with_key(key));
        yield_if_needed().await;
    }
    response
}

pub(super) fn not_found(refused: Refused) -> Coordinator {
    Coordinator::default()
        .with_error_code(refused.code.code())
        .with_error_message(message(refused))
        .with_node_id(NO_BROKER)
        .with_port(-1)
}

/// The response before v4.
pub(super) fn of_one_key(found: Coordinator) -> FindCoordinatorResponse {
    FindCoordinatorResponse::default()
        .with_error_code(found.error_code)
        .with_error_message(found.error_message)
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
}

/// Of the partition of an internal topic that has the key.
fn leader<'a>(
    image: &Image,
    nodes: &'a Nodes<'a>,
    topic: &str,
    key: &str,
) -> Result<&'a Listed<'a>, Refused> {
    let unavailable = |cause: String| Refused::new(CoordinatorNotAvailable, cause);
    let missing = || unavailable(format!("{topic} is being created; try again"));
    let partitions = &image.topic(topic).ok_or_else(missing)?.partitions;
    let index = partition_for(key, partitions.len());
    let leader = nodes.find_live(partitions[index as usize].leader);
    leader.ok_or_else(|| {
        unavailable(format!(
            "{topic}-{index} has no leader; start a node that holds it"
        ))
    })
}
