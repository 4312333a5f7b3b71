//! ShareAcknowledge, v1 and v2, and the acknowledgements of a ShareFetch. v2 can renew locks.
//!
//! One that succeeds is durable on every in-sync replica of the group's coordinator.

use std::time::{Duration, Instant};

use bytes::Bytes;
use doppel_coordinator::share_partition::Acknowledgements;
use doppel_net::share::{
    AcknowledgedPartition, AcknowledgedTopic, AskedTopic, ShareAcknowledgeRequest,
    ShareAcknowledgeResponse,
};
use doppel_net::{RequestHead, decode, encode_response};
use doppel_replica::Refused;
use doppel_runtime::limits::{ACKNOWLEDGEMENT_WAIT_MS, MESSAGE_ELEMENTS};
use doppel_runtime::{Network, PartitionId, ShardNetwork, yield_if_needed};
use hashlink::LinkedHashMap;
use kafka_protocol::ResponseError::{CoordinatorNotAvailable, InvalidRequest};

use super::session::{CLOSE, Key};
use super::{Redirects, by_topic, check_readable, error_fields};
use crate::api::access::Access;
use crate::api::{Client, Closing, Reply};
use crate::shard::shares::{Receipt, Sharer};

pub(super) async fn answer(
    client: &mut Client,
    head: &RequestHead,
    body: Bytes,
) -> Result<Reply, Closing> {
    let request: ShareAcknowledgeRequest = decode(body, head.version)?;
    let (shard, sessions) = (&client.shard, &mut client.share_sessions);
    let access = Access::new(
        shard,
        &client.principal,
        (client.peer, client.listener),
        head,
    );
    let mut response = ShareAcknowledgeResponse::default();
    let served = async {
        let key = Key::admit(
            &access,
            request.group_id.as_deref(),
            request.member_id.as_deref(),
        )?;
        let sharer = sessions.go_on(&key, request.session_epoch)?.sharer(shard);
        response.lock_timeout_ms = sharer.terms.lock_duration.as_millis() as i32;
        let receipts = Receipts::of(&access, &sharer, &request.topics, request.is_renewal).await;
        if request.session_epoch == CLOSE {
            sessions.close(shard, &key).await;
        }
        Ok::<_, Refused>(receipts.stored().await)
    };
    let served = served.await;
    (response.error_code, response.error_message) = error_fields(served.as_ref().err());
    let mut redirects = Redirects::new(shard);
    let partitions = served.into_iter().flatten().map(|(id, outcome)| {
        let (error_code, error_message) = error_fields(outcome.as_ref().err());
        let partition = AcknowledgedPartition {
            index: id.index,
            error_code,
            error_message,
            current_leader: redirects.leader(id, &[error_code]),
        };
        (id, partition)
    });
    let topics = by_topic(partitions).into_iter();
    response.topics = topics
        .map(|(id, partitions)| AcknowledgedTopic { id, partitions })
        .collect();
    response.nodes = redirects.endpoints(&client.listener().name);
    response.throttle_time_ms = client.quotas.throttle_time_ms();
    let frame = encode_response(head.correlation_id, head.version, &response)?;
    Ok(Reply::Now(vec![frame]))
}

/// For each partition of a request, in its order.
pub(super) struct Receipts {
    each: Vec<(PartitionId, Result<Receipt, Refused>)>,
    deadline: Instant,
}

impl Receipts {
    pub(super) fn none() -> Self {
        let (each, deadline) = (Vec::new(), Instant::now());
        Self { each, deadline }
    }

    /// On return the acknowledgements have taken effect on their shards.
    pub(super) async fn of(
        access: &Access<'_>,
        sharer: &Sharer,
        topics: &[AskedTopic],
        is_renewal: bool,
    ) -> Self {
        let (image, mut types) = (access.shard.image(), 0);
        let mut all =
            LinkedHashMap::<PartitionId, Result<Option<Acknowledgements>, Refused>>::new();
        for topic in topics {
            for partition in &topic.partitions {
                let id = PartitionId {
                    topic: topic.id,
                    index: partition.index,
                };
                let entry = all
                    .entry(id)
                    .or_insert_with(|| check_readable(access, &image, id).map(|()| None));
                for batch in &partition.acknowledgements {
                    let (first, last) = (batch.first_offset, batch.last_offset);
                    types += batch.types.len();
                    if types > MESSAGE_ELEMENTS && entry.is_ok() {
                        let cause = format!(
                            "a request can have {MESSAGE_ELEMENTS} acknowledgements; commit more often"
                        );
                        *entry = Err(Refused::new(InvalidRequest, cause));
                    }
                    if let Ok(list) = entry
                        && let Err((code, cause)) =
                            list.get_or_insert_default()
                                .push(first, last, &batch.types, is_renewal)
                    {
                        *entry = Err(Refused::new(code, cause));
                    }
                }
                yield_if_needed().await;
            }
        }
        let (mut each, mut places, mut items) = (Vec::new(), Vec::new(), Vec::new());
        for (id, mut read) in all {
            if let Some(acknowledgements) = read.as_mut().ok().and_then(Option::take) {
                places.push(each.len());
                items.push(Ok((id, acknowledgements)));
            }
            each.push((id, read.map(|_| Receipt::default())));
        }
        let sharer = sharer.clone();
        let applied = access.shard.node.scatter(items, async move |shard, items| {
            let mut receipts = Vec::new();
            for (id, acknowledgements) in items {
                receipts.push(shard.acknowledge(id, &sharer, &acknowledgements));
                yield_if_needed().await;
            }
            receipts
        });
        (places.into_iter().zip(applied.await)).for_each(|(place, it)| each[place].1 = it);
        let deadline = Instant::now() + Duration::from_millis(ACKNOWLEDGEMENT_WAIT_MS);
        Self { each, deadline }
    }

    pub(super) async fn stored(self) -> Vec<(PartitionId, Result<(), Refused>)> {
        let late = || {
            let cause = "the group's coordinator has not stored the acknowledgements, so the records may be \
                         delivered again; `doppel cluster describe` shows the nodes that are down";
            Err(Refused::new(CoordinatorNotAvailable, cause))
        };
        let mut outcomes = Vec::new();
        for (id, receipt) in self.each {
            let left = self.deadline.saturating_duration_since(Instant::now());
            let stored = ShardNetwork::timeout(left, async { receipt?.stored().await });
            outcomes.push((id, stored.await.unwrap_or_else(late)));
        }
        outcomes
    }
}
