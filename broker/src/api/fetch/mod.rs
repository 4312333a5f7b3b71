//! Fetch, v4 to v18. v5 adds the log start offset, v7 sessions, v9 the leader epoch, v12 the
//! diverging epoch, and v13 topic IDs. Every fetch is served as a consumer's.

mod session;
mod unsent;

use std::time::{Duration, Instant};

use bytes::Bytes;
use doppel_net::{
    FetchReply, Isolation, PartitionReply, RequestHead, TopicReply, encode_fetch_response,
};
use doppel_replica::ReadRequest;
use doppel_runtime::limits::FETCH_RESPONSE_BYTES;
use doppel_runtime::{Network, Offset, PartitionId, ShardNetwork, yield_if_needed};
use hashlink::LinkedHashMap;
use kafka_protocol::ResponseError::{
    KafkaStorageError, NotLeaderOrFollower, UnknownTopicId, UnknownTopicOrPartition,
};
use kafka_protocol::messages::FetchRequest;

pub(super) use self::session::Session;
use self::session::{Key, is_complaint, is_quiet};
pub(crate) use self::unsent::{Held, Unsent};
use super::lookup::{isolation, partition_of, topic_named, topic_with_id};
use super::{Client, Reply};
use crate::quotas::Metered;
use crate::shard::Shard;

/// A client that has gone is not noticed while its fetch waits, so the wait has an end.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

/// Earlier clients do not know `KAFKA_STORAGE_ERROR`, and would give up.
const FIRST_WITH_STORAGE_ERROR: i16 = 6;

pub(super) async fn answer(
    client: &mut Client,
    head: &RequestHead,
    request: FetchRequest,
) -> Reply {
    let (shard, quotas) = (&client.shard, &client.quotas);
    let mut held = shard.unsent.hold();
    let mut reply = match Session::for_request(&mut client.session, &request, head.version) {
        Ok(mut session) => {
            let mut reply = FetchReply::default();
            if !quotas.is_over(Metered::FetchedBytes) {
                let max_bytes = (request.max_bytes.max(0) as usize)
                    .min(FETCH_RESPONSE_BYTES)
                    .min(quotas.most_at_once(Metered::FetchedBytes));
                reply.topics = fetch(shard, &mut session, &request, max_bytes, &mut held).await;
            } else if request.session_epoch <= 0 {
                // A session must open with an answer for every partition.
                session.id = 0;
            }
            reply.session_id = session.id;
            if session.id != 0 {
                client.session = Some(session);
            }
            reply
        }
        Err(error) => FetchReply {
            error_code: error.code(),
            ..FetchReply::default()
        },
    };
    let mut bytes = 0;
    for partition in reply.topics.iter_mut().flat_map(|it| &mut it.partitions) {
        bytes += size(partition);
        if head.version < FIRST_WITH_STORAGE_ERROR
            && partition.error_code == KafkaStorageError.code()
        {
            partition.error_code = NotLeaderOrFollower.code();
        }
    }
    quotas.spend(Metered::FetchedBytes, bytes);
    reply.throttle_time_ms = quotas.throttle_time_ms();
    let frame = encode_fetch_response(head.correlation_id, head.version, &reply);
    Reply::Records(frame, held)
}

/// A partition's reply, and whether the partition has more to give.
type Read = (PartitionReply, bool);

/// The response so far.
struct Gathered {
    reads: LinkedHashMap<Key, Read>,
    bytes: usize,
    max_bytes: usize,
    /// Whether waiting could add nothing that the client wants.
    is_due: bool,
}

fn size(reply: &PartitionReply) -> usize {
    reply.records.iter().map(Bytes::len).sum()
}

async fn fetch(
    shard: &Shard,
    session: &mut Session,
    request: &FetchRequest,
    max_bytes: usize,
    held: &mut Held,
) -> Vec<TopicReply> {
    let deadline =
        Instant::now() + Duration::from_millis(request.max_wait_ms.max(0) as u64).min(LONGEST_WAIT);
    let mut gathered = Gathered {
        reads: LinkedHashMap::new(),
        bytes: 0,
        max_bytes,
        is_due: session.is_empty(),
    };
    loop {
        read_due(
            shard,
            session,
            isolation(request.isolation_level),
            &mut gathered,
            held,
        )
        .await;
        let left = deadline.saturating_duration_since(Instant::now());
        let has_enough = gathered.is_due || gathered.bytes as i64 >= request.min_bytes.into();
        if has_enough
            || left.is_zero()
            || ShardNetwork::timeout(left, session.watcher.wait())
                .await
                .is_none()
        {
            break;
        }
    }

    // Those that had to go without come first next time, so that none starves.
    let starved = gathered
        .reads
        .iter()
        .filter(|(_, (reply, more))| *more && is_quiet(reply));
    let served = gathered
        .reads
        .iter()
        .filter(|(_, (reply, _))| !is_quiet(reply));
    starved
        .chain(served)
        .for_each(|(key, _)| session.read_again(key));

    let mut topics: Vec<TopicReply> = Vec::new();
    for (key, (reply, _)) in gathered.reads {
        if !session.tell(&key, &reply) {
            continue;
        }
        match topics.last_mut() {
            Some(topic) if topic.id == key.id && *topic.name == *key.name => {
                topic.partitions.push(reply)
            }
            _ => topics.push(TopicReply {
                name: key.name.to_string(),
                id: key.id,
                partitions: vec![reply],
            }),
        }
    }
    topics
}

/// Reads the partitions that the session says are due, in place of their earlier reads.
async fn read_due(
    shard: &Shard,
    session: &mut Session,
    isolation: Isolation,
    gathered: &mut Gathered,
    held: &mut Held,
) {
    let (image, due) = (shard.image(), session.take_due());
    let resolve = |(key, request): &(Key, ReadRequest)| {
        gathered.bytes -= gathered
            .reads
            .get(key)
            .map_or(0, |(earlier, _)| size(earlier));
        let topic = match session.by_id {
            true => topic_with_id(&image, key.id)?,
            false => topic_named(&image, &key.name)?,
        };
        let id = partition_of(topic, key.index)?;
        session.watch(key, id);
        Ok((id, *request))
    };
    let requests = due.iter().map(resolve).collect();

    let asked: usize = due.iter().map(|(_, request)| request.max_bytes).sum();
    let wanted = gathered.max_bytes.min(gathered.bytes + asked);
    let granted = held.reserve(wanted);
    let limit = if granted < wanted {
        granted
    } else {
        gathered.max_bytes
    };
    let (room, is_first) = (limit.saturating_sub(gathered.bytes), gathered.bytes == 0);
    let watcher = session.watcher.clone();
    let reads = shard.node.scatter(
        requests,
        async move |shard, requests: Vec<(PartitionId, ReadRequest)>| {
            // Shards read at the same time, so each gets a share of the room.
            let asked_here: u128 = requests.iter().map(|it| it.1.max_bytes as u128).sum();
            let share = (room as u128 * asked_here / asked.max(1) as u128) as usize;
            let (mut used, mut reads) = (0, Vec::new());
            for (id, mut request) in requests {
                request.max_bytes = request.max_bytes.min(share.saturating_sub(used));
                let at_least_one = is_first && used == 0;
                let read = async {
                    shard
                        .partition(id)?
                        .read(request, isolation, at_least_one, &watcher)
                        .await
                }
                .await;
                used += read.as_ref().map_or(0, |(reply, _)| size(reply));
                reads.push(read);
                yield_if_needed().await;
            }
            reads
        },
    );

    for ((key, request), read) in due.into_iter().zip(reads.await) {
        let (mut reply, mut more) = read.unwrap_or_else(|refused| {
            let reply = PartitionReply {
                index: key.index,
                error_code: refused.code.code(),
                high_watermark: Offset(-1),
                last_stable_offset: Offset(-1),
                log_start_offset: Offset(-1),
                aborted: matches!(refused.code, UnknownTopicOrPartition | UnknownTopicId)
                    .then(Vec::new),
                ..PartitionReply::default()
            };
            (reply, false)
        });
        // Each shard's first batch came whole, and only the response's first may.
        let fits = request.max_bytes.min(limit.saturating_sub(gathered.bytes));
        if gathered.bytes > 0 && size(&reply) > fits {
            reply.records.clear();
            reply.aborted.iter_mut().for_each(Vec::clear);
            more = true;
        }
        // Kafka has no list, not even an empty one, if there was room but not for the first batch.
        if more && fits > 0 && reply.records.is_empty() {
            reply.aborted = None;
        }
        gathered.bytes += size(&reply);
        gathered.is_due |= more || is_complaint(&reply);
        gathered.reads.replace(key, (reply, more));
    }
    held.set(gathered.bytes);
}
