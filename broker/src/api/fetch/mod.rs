//! Fetch, v4 to v18. v5 adds the log start offset, v7 sessions, v9 the leader epoch, v12 the
//! diverging epoch, and v13 topic IDs. Every fetch is served as a consumer's.

mod session;

use std::time::{Duration, Instant};

use bytes::Bytes;
use doppel_net::{
    FetchReply, Isolation, PartitionReply, RequestHead, TopicReply, encode_fetch_response,
};
use doppel_replica::ReadRequest;
use doppel_runtime::limits::FETCH_RESPONSE_BYTES;
use doppel_runtime::{Network, Offset, PartitionId, ShardNetwork, yield_if_needed};
use hashlink::LinkedHashMap;
use kafka_protocol::messages::FetchRequest;

pub(super) use self::session::Session;
use self::session::{Key, is_complaint, is_quiet};
use super::lookup::{isolation, partition_of, topic_named, topic_with_id};
use crate::shard::Shard;

/// A client that has gone is not noticed while its fetch waits, so the wait has an end.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

pub(super) async fn answer(
    shard: &Shard,
    kept: &mut Option<Session>,
    head: &RequestHead,
    request: FetchRequest,
) -> Vec<Bytes> {
    let reply = match Session::for_request(kept, &request, head.version) {
        Ok(mut session) => {
            let reply = fetch(shard, &mut session, &request).await;
            if session.id != 0 {
                *kept = Some(session);
            }
            reply
        }
        Err(error) => FetchReply {
            error_code: error.code(),
            ..FetchReply::default()
        },
    };
    encode_fetch_response(head.correlation_id, head.version, &reply)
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

async fn fetch(shard: &Shard, session: &mut Session, request: &FetchRequest) -> FetchReply {
    let deadline =
        Instant::now() + Duration::from_millis(request.max_wait_ms.max(0) as u64).min(LONGEST_WAIT);
    let mut gathered = Gathered {
        reads: LinkedHashMap::new(),
        bytes: 0,
        max_bytes: (request.max_bytes.max(0) as usize).min(FETCH_RESPONSE_BYTES),
        is_due: session.is_empty(),
    };
    loop {
        read_due(
            shard,
            session,
            isolation(request.isolation_level),
            &mut gathered,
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
    FetchReply {
        session_id: session.id,
        topics,
        ..FetchReply::default()
    }
}

/// Reads the partitions that the session says are due, in place of their earlier reads.
async fn read_due(
    shard: &Shard,
    session: &mut Session,
    isolation: Isolation,
    gathered: &mut Gathered,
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

    let (room, is_first) = (
        gathered.max_bytes.saturating_sub(gathered.bytes),
        gathered.bytes == 0,
    );
    let (watcher, count) = (session.watcher.clone(), due.len());
    let reads = shard.node.scatter(
        requests,
        async move |shard, requests: Vec<(PartitionId, ReadRequest)>| {
            // Shards read at the same time, so each gets a share of the room.
            let (share, mut used, mut reads) = (room * requests.len() / count, 0, Vec::new());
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

    for ((key, _), read) in due.into_iter().zip(reads.await) {
        let (mut reply, mut more) = read.unwrap_or_else(|refused| {
            let reply = PartitionReply {
                index: key.index,
                error_code: refused.code.code(),
                high_watermark: Offset(-1),
                last_stable_offset: Offset(-1),
                log_start_offset: Offset(-1),
                ..PartitionReply::default()
            };
            (reply, false)
        });
        // Each shard's first batch came whole, and only the response's first may.
        if gathered.bytes > 0
            && size(&reply) > 0
            && gathered.bytes + size(&reply) > gathered.max_bytes
        {
            reply.records.clear();
            reply.aborted.iter_mut().for_each(Vec::clear);
            more = true;
        }
        gathered.bytes += size(&reply);
        gathered.is_due |= more || is_complaint(&reply);
        gathered.reads.replace(key, (reply, more));
    }
}
