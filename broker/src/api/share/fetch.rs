//! ShareFetch, v1 and v2. v2 can renew locks, and can ask for an exact number of records.
//!
//! Its acknowledgements take effect first, so they make room for its records, which are read while the
//! acknowledgements are being stored.

use std::time::Duration;

use bytes::Bytes;
use doppel_coordinator::share_partition::Appetite;
use doppel_net::share::{FetchedPartition, FetchedTopic, ShareFetchRequest, ShareFetchResponse};
use doppel_net::{RequestHead, decode};
use doppel_replica::Refused;
use doppel_runtime::limits::FETCH_RESPONSE_BYTES;
use doppel_runtime::{Network, ShardNetwork};
use kafka_protocol::ResponseError::{InvalidRequest, ShareSessionLimitReached};

use super::acknowledge::Receipts;
use super::search::{Partitions, Search};
use super::session::{CLOSE, Key, OPEN};
use super::{Redirects, by_topic, error_fields};
use crate::api::access::Access;
use crate::api::fetch::{Held, LONGEST_WAIT};
use crate::api::{Client, Closing, Reply};
use crate::quotas::Metered;
use crate::shard::shares::Wish;

pub(super) async fn answer(
    client: &mut Client,
    head: &RequestHead,
    body: Bytes,
) -> Result<Reply, Closing> {
    let request: ShareFetchRequest = decode(body, head.version)?;
    let (mut response, mut held) = (
        ShareFetchResponse::default(),
        client.shard.unsent.hold(false),
    );
    let served = serve(client, head, &request, &mut response, &mut held).await;
    (response.error_code, response.error_message) = error_fields(served.as_ref().err());
    if response.error_code == ShareSessionLimitReached.code() {
        // Or the client would ask again at once.
        ShardNetwork::sleep(longest_wait(&request)).await;
    }
    let (mut redirects, mut bytes) = (Redirects::new(&client.shard), 0);
    let partitions = served.into_iter().flatten().map(|(id, mut it)| {
        bytes += it.records.size();
        it.index = id.index;
        it.current_leader = redirects.leader(id, &[it.error_code, it.acknowledge_error_code]);
        (id, it)
    });
    let topics = by_topic(partitions).into_iter();
    response.topics = topics
        .map(|(id, partitions)| FetchedTopic { id, partitions })
        .collect();
    response.nodes = redirects.endpoints(&client.listener().name);
    held.set(bytes);
    (client.shard.traffic).count(|it| it.consumed_bytes += bytes as u64);
    client.quotas.spend(Metered::FetchedBytes, bytes);
    response.throttle_time_ms = client.quotas.throttle_time_ms();
    Ok(Reply::Records(
        response.frame(head.correlation_id, head.version),
        held,
    ))
}

async fn serve(
    client: &mut Client,
    head: &RequestHead,
    request: &ShareFetchRequest,
    response: &mut ShareFetchResponse,
    held: &mut Held,
) -> Result<Partitions, Refused> {
    let (shard, sessions, quotas) = (&client.shard, &mut client.share_sessions, &client.quotas);
    let access = &Access::new(
        shard,
        &client.principal,
        (client.peer, client.listener),
        head,
    );
    let key = Key::admit(
        access,
        request.group_id.as_deref(),
        request.member_id.as_deref(),
    )?;
    check_request(request)?;
    let session = sessions.for_fetch(shard, &key, request)?;
    let sharer = session.sharer(shard);
    response.lock_timeout_ms = sharer.terms.lock_duration.as_millis() as i32;
    let mut asked = request.topics.iter().flat_map(|it| &it.partitions);
    let receipts = match asked.any(|it| !it.acknowledgements.is_empty()) {
        true => Receipts::of(access, &sharer, &request.topics, request.is_renewal).await,
        false => Receipts::none(),
    };

    let mut partitions = Partitions::new();
    if request.session_epoch == CLOSE {
        sessions.close(shard, &key).await;
    } else if request.max_records > 0
        && request.max_bytes > 0
        && !quotas.is_over(Metered::FetchedBytes)
    {
        let max_bytes = (request.max_bytes as usize).min(FETCH_RESPONSE_BYTES);
        let max_bytes = max_bytes.min(quotas.most_at_once(Metered::FetchedBytes));
        let wish = Wish {
            sharer,
            watcher: session.watcher.clone(),
            appetite: Appetite {
                records: request.max_records.into(),
                bytes: max_bytes,
                is_first: true,
                is_exact: request.acquire_mode == 1,
                range_length: match request.acquire_mode {
                    1 => i64::MAX,
                    _ => request.batch_size.into(),
                },
            },
            least_bytes: (request.min_bytes.max(0) as usize).min(max_bytes),
        };
        if request.session_epoch == OPEN {
            partitions.extend(
                session
                    .due
                    .iter()
                    .map(|&id| (id, FetchedPartition::default())),
            );
        }
        let found = Search::new(access, session, wish).run(longest_wait(request), held);
        for (id, partition) in found.await {
            partitions.replace(id, partition);
        }
    }
    for (id, outcome) in receipts.stored().await {
        let it = partitions
            .entry(id)
            .or_insert_with(FetchedPartition::default);
        (it.acknowledge_error_code, it.acknowledge_error_message) =
            error_fields(outcome.as_ref().err());
    }
    Ok(partitions)
}

fn check_request(request: &ShareFetchRequest) -> Result<(), Refused> {
    let amounts = [
        request.max_wait_ms,
        request.min_bytes,
        request.max_bytes,
        request.max_records,
    ];
    let cause = match request.acquire_mode {
        _ if request.is_renewal && amounts != [0; 4] => {
            "a request that renews locks must ask for no records and no wait"
        }
        0 | 1 => return Ok(()),
        _ => "the acquire mode is unknown",
    };
    Err(Refused::new(InvalidRequest, cause))
}

fn longest_wait(request: &ShareFetchRequest) -> Duration {
    Duration::from_millis(request.max_wait_ms.max(0) as u64).min(LONGEST_WAIT)
}
