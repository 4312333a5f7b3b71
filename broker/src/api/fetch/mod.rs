//! Fetch, v4 to v18. v5 adds the log start offset, v7 sessions, v9 the leader epoch, v11 the
//! consumer's rack, v12 the diverging epoch, v13 topic IDs, v15 the follower's node epoch, and v16 the
//! leader's address in a refusal.

mod reader;
mod session;
mod unsent;

use std::time::{Duration, Instant};

use bytes::Bytes;
use doppel_cluster::{Image, Operation};
use doppel_net::{FetchReply, PartitionReply, RequestHead, TopicReply, encode_fetch_response};
use doppel_replica::{ReadRequest, Refused};
use doppel_runtime::limits::FETCH_RESPONSE_BYTES;
use doppel_runtime::{Network, Offset, PartitionId, ShardNetwork, yield_if_needed};
use hashlink::LinkedHashMap;
use kafka_protocol::ResponseError::{
    FencedLeaderEpoch, KafkaStorageError, NotLeaderOrFollower, TopicAuthorizationFailed,
    UnknownTopicId, UnknownTopicOrPartition,
};
use kafka_protocol::messages::FetchRequest;

use self::reader::{Reader, Served};
pub(super) use self::session::Session;
use self::session::{Key, is_complaint, is_quiet};
pub(crate) use self::unsent::{Held, Unsent};
use super::access::{Access, Resource};
use super::leader_hints::LeaderHints;
use super::lookup::{partition_of, topic_named, topic_with_id};
use super::{Client, Reply};
use crate::quotas::Metered;

/// A client that has gone is not noticed while its fetch waits, so the wait has an end.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(600);

/// Earlier clients do not know `KAFKA_STORAGE_ERROR`, and would give up.
const FIRST_WITH_STORAGE_ERROR: i16 = 6;
const FIRST_WITH_LEADER_HINTS: i16 = 16;

/// How long a follower's news of the high watermark waits for records to travel with. A producer that has
/// been answered often sends more at once. Where consumers read from followers, they wait as long.
const LINGER: Duration = Duration::from_millis(5);
const LINGER_FOR_CONSUMERS: Duration = Duration::from_millis(1);

pub(super) async fn answer(
    client: &mut Client,
    head: &RequestHead,
    request: FetchRequest,
) -> Reply {
    let shard = &client.shard;
    let reader = Reader::of(shard, &request, head.version);
    let access = &Access::new(
        shard,
        &client.principal,
        (client.peer, client.listener),
        head,
    );
    client.is_member = reader.is_follower()
        && shard.with_image(|image| reader.is_member(image))
        && access.allows(Operation::ClusterAction, Resource::Cluster);
    let quotas = Some(&client.quotas).filter(|_| !client.is_member);
    let mut held = shard.unsent.hold(client.is_member);
    let session = Session::for_request(&mut client.session, &request, head.version, reader);
    let mut reply = match session {
        Ok(mut session) => {
            let mut reply = FetchReply::default();
            if !quotas.is_some_and(|it| it.is_over(Metered::FetchedBytes)) {
                let max_bytes = (request.max_bytes.max(0) as usize)
                    .min(FETCH_RESPONSE_BYTES)
                    .min(quotas.map_or(usize::MAX, |it| it.most_at_once(Metered::FetchedBytes)));
                reply.topics = fetch(access, &mut session, &request, max_bytes, &mut held).await;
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
    let (mut bytes, kind) = (0, client.kind_of(head));
    for partition in reply.topics.iter_mut().flat_map(|it| &mut it.partitions) {
        bytes += size(partition);
        shard.traffic.note_code(kind, partition.error_code);
        if head.version < FIRST_WITH_STORAGE_ERROR
            && partition.error_code == KafkaStorageError.code()
        {
            partition.error_code = NotLeaderOrFollower.code();
        }
    }
    shard.traffic.count(|it| match client.is_member {
        true => it.replicated_bytes += bytes as u64,
        false => it.consumed_bytes += bytes as u64,
    });
    if head.version >= FIRST_WITH_LEADER_HINTS {
        shard.with_image(|image| name_leaders(&mut reply, image, &client.listener().name));
    }
    if let Some(quotas) = quotas {
        quotas.spend(Metered::FetchedBytes, bytes);
        reply.throttle_time_ms = quotas.throttle_time_ms();
    }
    let frame = encode_fetch_response(head.correlation_id, head.version, &reply);
    Reply::Records(frame, held)
}

fn name_leaders(reply: &mut FetchReply, image: &Image, listener: &str) {
    let (mut hints, codes) = (
        LeaderHints::default(),
        [NotLeaderOrFollower.code(), FencedLeaderEpoch.code()],
    );
    for TopicReply { id, partitions, .. } in &mut reply.topics {
        for partition in partitions.iter_mut() {
            if codes.contains(&partition.error_code) {
                let topic = image.topic_by_id(*id);
                partition.current_leader = topic.and_then(|it| hints.give(it, partition.index));
            }
        }
    }
    reply.nodes = hints.endpoints(image, listener);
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
    /// Whether it has a high watermark that a follower lacks.
    has_news: bool,
}

fn size(reply: &PartitionReply) -> usize {
    reply.records.iter().map(Bytes::len).sum()
}

async fn fetch(
    access: &Access<'_>,
    session: &mut Session,
    request: &FetchRequest,
    max_bytes: usize,
    held: &mut Held,
) -> Vec<TopicReply> {
    let linger = match access.shard.node.settings.leader.selects_by_rack {
        true => LINGER_FOR_CONSUMERS,
        false => LINGER,
    };
    let mut deadline =
        Instant::now() + Duration::from_millis(request.max_wait_ms.max(0) as u64).min(LONGEST_WAIT);
    let mut gathered = Gathered {
        reads: LinkedHashMap::new(),
        bytes: 0,
        max_bytes,
        is_due: session.is_empty(),
        has_news: false,
    };
    loop {
        read_due(access, session, &mut gathered, held).await;
        let (now, has_enough) = (
            Instant::now(),
            gathered.is_due || gathered.bytes as i64 >= request.min_bytes.into(),
        );
        if gathered.has_news {
            deadline = deadline.min(now + linger);
        }
        if has_enough || deadline <= now {
            break;
        }
        let until = session.deferred_to.map_or(deadline, |at| at.min(deadline));
        let (watcher, left) = (&session.watcher, until.saturating_duration_since(now));
        match ShardNetwork::timeout(left, watcher.wait()).await {
            None if until == deadline => break,
            None | Some(true) => {}
            Some(false) => {
                let now = Instant::now();
                deadline = deadline.min(now + linger);
                let left = deadline.saturating_duration_since(now);
                ShardNetwork::timeout(left, watcher.wait_for_urgent()).await;
            }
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
    access: &Access<'_>,
    session: &mut Session,
    gathered: &mut Gathered,
    held: &mut Held,
) {
    let (shard, is_follower) = (access.shard, session.reader.is_follower());
    let image = shard.image();
    if access.rights.are_restricted() {
        session.follow_acls(&image);
    }
    let due = session.take_due();
    // A follower needs one right for all topics, and Kafka gives each the code of a topic's refusal.
    let whole = match is_follower {
        true => access.check(Operation::ClusterAction, Resource::Cluster),
        false => Ok(()),
    };
    let whole = whole.map_err(|refused| Refused::new(TopicAuthorizationFailed, refused));
    let may_read = |name: &str| match is_follower {
        true => Ok(()),
        false => access.check(Operation::Read, Resource::Topic(name)),
    };
    let resolve = |(key, request): &(Key, ReadRequest)| {
        if let Some((earlier, _)) = gathered.reads.get_mut(key) {
            gathered.bytes -= size(earlier);
            earlier.records.clear();
        }
        whole.clone()?;
        let topic = match session.by_id {
            true => topic_with_id(&image, key.id).and_then(|it| may_read(&it.name).map(|()| it))?,
            false => may_read(&key.name).and_then(|()| topic_named(&image, &key.name))?,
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
    let (watcher, reader) = (session.watcher.clone(), session.reader.clone());
    let reads = shard.node.scatter_past(
        !is_follower,
        requests,
        async move |shard, requests: Vec<(PartitionId, ReadRequest)>| {
            // Shards read at the same time, so each gets a share of the room.
            let asked_here: u128 = requests.iter().map(|it| it.1.max_bytes as u128).sum();
            let share = (room as u128 * asked_here / asked.max(1) as u128) as usize;
            let (mut used, mut reads) = (0, Vec::new());
            for (id, mut request) in requests {
                request.max_bytes = request.max_bytes.min(share.saturating_sub(used));
                let at_least_one = is_first && used == 0;
                let read = reader
                    .read(&shard, (id, request), at_least_one, &watcher)
                    .await;
                used += read.as_ref().map_or(0, Served::size);
                reads.push(read);
                yield_if_needed().await;
            }
            reads
        },
    );

    for ((key, request), read) in due.into_iter().zip(reads.await) {
        let served = read.unwrap_or_else(|refused| {
            let reply = PartitionReply {
                index: key.index,
                error_code: refused.code.code(),
                high_watermark: Offset(-1),
                last_stable_offset: Offset(-1),
                log_start_offset: Offset(-1),
                aborted: matches!(
                    refused.code,
                    UnknownTopicOrPartition | UnknownTopicId | TopicAuthorizationFailed
                )
                .then(Vec::new),
                ..PartitionReply::default()
            };
            Served::Reply(reply, false)
        });
        let (mut reply, mut more) = match served {
            Served::Reply(reply, more) => (reply, more),
            Served::Deferred(reply) => {
                session.defer(&key);
                let Some(reply) = reply else { continue };
                (reply, false)
            }
        };
        if is_follower {
            let (lacks_high_watermark, lacks_start) = session.lacks(&key, &reply);
            gathered.has_news |= lacks_high_watermark;
            gathered.is_due |= lacks_start;
        }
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
