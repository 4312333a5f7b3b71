//! A fetch session: what a client wants of each partition, and which of them need a look. A
//! request without a session gets one that lasts for that request.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use doppel_cluster::{AclsSeen, Image};
use doppel_net::PartitionReply;
use doppel_replica::fetcher::DURABLE_OFFSET_TAG;
use doppel_replica::{ReadRequest, Watcher};
use doppel_runtime::limits::FETCH_SESSION_PARTITIONS;
use doppel_runtime::{LeaderEpoch, Offset, PartitionId, TopicId};
use hashlink::LinkedHashSet;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::messages::{FetchRequest, TopicName};

use super::reader::Reader;

const FIRST_WITH_TOPIC_IDS: i16 = 13;
const OPEN: i32 = 0;
const CLOSE: i32 = -1;
const DEFERRAL: Duration = Duration::from_millis(25);

/// A partition as the client names it. Either the name or the ID is empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub(super) name: Arc<str>,
    pub(super) id: TopicId,
    pub(super) index: i32,
}

/// Makes the keys of one topic's partitions.
fn keys(name: &TopicName, id: TopicId) -> impl Fn(i32) -> Key {
    // A copy, or each key would keep its whole request alive.
    let name: Arc<str> = name.as_str().into();
    move |index| Key {
        name: name.clone(),
        id,
        index,
    }
}

struct Entry {
    request: ReadRequest,
    /// The high watermark, last stable offset and log start that the client last got.
    told: Option<[Offset; 3]>,
    watched_as: Option<PartitionId>,
}

pub(crate) struct Session {
    /// 0 if it is not kept.
    pub(super) id: i32,
    next_epoch: i32,
    pub(super) by_id: bool,
    pub(super) reader: Reader,
    pub(super) watcher: Arc<Watcher>,
    entries: HashMap<Key, Entry>,
    watched: HashMap<PartitionId, Key>,
    /// To be read next, in this order.
    pending: LinkedHashSet<Key>,
    /// To be read at `deferred_to`, since nothing will report when they are ready.
    deferred: LinkedHashSet<Key>,
    pub(super) deferred_to: Option<Instant>,
    acls: AclsSeen,
}

impl Session {
    /// The session that `request` opens or goes on with, brought up to date. It is taken out of
    /// `kept`, which stays as it was if the request names another.
    pub(super) fn for_request(
        kept: &mut Option<Self>,
        request: &FetchRequest,
        version: i16,
        reader: Reader,
    ) -> Result<Self, ResponseError> {
        let by_id = version >= FIRST_WITH_TOPIC_IDS;
        let named = kept
            .as_ref()
            .filter(|session| session.id == request.session_id);
        let mut session = match (request.session_epoch, named) {
            (OPEN | CLOSE, named) => {
                if named.is_some() {
                    *kept = None;
                }
                Self::new(request.session_epoch == OPEN, by_id, reader.clone())
            }
            (_, None) => return Err(ResponseError::FetchSessionIdNotFound),
            (epoch, Some(session)) if epoch != session.next_epoch => {
                return Err(ResponseError::InvalidFetchSessionEpoch);
            }
            (_, Some(session)) if session.by_id != by_id => {
                return Err(ResponseError::FetchSessionTopicIdError);
            }
            (_, Some(_)) => kept.take().expect("it was found above"),
        };
        session.next_epoch = session.next_epoch.checked_add(1).unwrap_or(1);
        session.serve(reader);
        session.want(request);
        if !matches!(request.session_epoch, OPEN | CLOSE) {
            session.forget(request);
            if session.is_empty() {
                // As in Kafka, the session ends, and the request counts as one without a session.
                session = Self::new(false, by_id, session.reader);
                session.want(request);
            }
        }
        if session.entries.len() > FETCH_SESSION_PARTITIONS {
            return Err(ResponseError::InvalidRequest);
        }
        Ok(session)
    }

    fn new(is_kept: bool, by_id: bool, reader: Reader) -> Self {
        Self {
            id: if is_kept { fastrand::i32(1..) } else { 0 },
            next_epoch: 0,
            by_id,
            reader,
            watcher: Arc::default(),
            entries: HashMap::new(),
            watched: HashMap::new(),
            pending: LinkedHashSet::new(),
            deferred: LinkedHashSet::new(),
            deferred_to: None,
            acls: AclsSeen::default(),
        }
    }

    /// Another reader is shown other records, though no partition has changed.
    fn serve(&mut self, reader: Reader) {
        if self.reader != reader {
            self.reader = reader;
            self.read_all_again();
        }
    }

    /// A right may have been taken from a partition in which nothing happens.
    pub(super) fn follow_acls(&mut self, image: &Image) {
        if self.acls.follow(image) {
            self.read_all_again();
        }
    }

    fn read_all_again(&mut self) {
        for key in self.entries.keys() {
            self.pending.replace(key.clone());
        }
    }

    fn want(&mut self, request: &FetchRequest) {
        for topic in &request.topics {
            let key_of = keys(&topic.topic, TopicId(topic.topic_id));
            for partition in &topic.partitions {
                let request = ReadRequest {
                    offset: Offset(partition.fetch_offset),
                    max_bytes: partition.partition_max_bytes.max(0) as usize,
                    // Any negative epoch means none.
                    leader_epoch: LeaderEpoch(partition.current_leader_epoch.max(-1)),
                    last_fetched_epoch: LeaderEpoch(partition.last_fetched_epoch.max(-1)),
                    durable: durable_offset(partition),
                    log_start: Offset(partition.log_start_offset),
                };
                let key = key_of(partition.partition);
                let new = Entry {
                    request,
                    told: None,
                    watched_as: None,
                };
                self.entries.entry(key.clone()).or_insert(new).request = request;
                self.pending.replace(key);
            }
        }
    }

    fn forget(&mut self, request: &FetchRequest) {
        for topic in &request.forgotten_topics_data {
            for key in topic
                .partitions
                .iter()
                .copied()
                .map(keys(&topic.topic, TopicId(topic.topic_id)))
            {
                self.pending.remove(&key);
                self.deferred.remove(&key);
                if let Some(id) = self.entries.remove(&key).and_then(|entry| entry.watched_as) {
                    self.watched.remove(&id);
                }
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The partitions that are due a read: those left over, and those that have changed.
    pub(super) fn take_due(&mut self) -> Vec<(Key, ReadRequest)> {
        if (self.deferred_to.take_if(|at| *at <= Instant::now())).is_some() {
            for key in self.deferred.drain() {
                self.pending.replace(key);
            }
        }
        for id in self.watcher.take() {
            if let Some(key) = self.watched.get(&id) {
                self.pending.replace(key.clone());
            }
        }
        let due = self.pending.drain();
        due.map(|key| (key.clone(), self.entries[&key].request))
            .collect()
    }

    /// Notes which partition a key stands for, so that its changes are recognized.
    pub(super) fn watch(&mut self, key: &Key, id: PartitionId) {
        let entry = self.entries.get_mut(key).expect("it was due");
        let before = entry.watched_as.replace(id);
        if before != Some(id) {
            before.and_then(|before| self.watched.remove(&before));
            self.watched.insert(id, key.clone());
        }
    }

    /// Keeps a partition for the next request, behind those that are kept already.
    pub(super) fn read_again(&mut self, key: &Key) {
        self.pending.insert(key.clone());
    }

    pub(super) fn defer(&mut self, key: &Key) {
        self.deferred.replace(key.clone());
        (self.deferred_to).get_or_insert_with(|| Instant::now() + DEFERRAL);
    }

    /// Whether the client lacks the high watermark of `reply`, and whether it lacks its log start.
    pub(super) fn lacks(&self, key: &Key, reply: &PartitionReply) -> (bool, bool) {
        self.entries[key].told.map_or((true, false), |told| {
            let [high_watermark, _, start] = told;
            (
                high_watermark != reply.high_watermark,
                start != reply.log_start_offset,
            )
        })
    }

    /// Notes that the client gets `reply`, and says whether it holds any news.
    pub(super) fn tell(&mut self, key: &Key, reply: &PartitionReply) -> bool {
        let offsets = [
            reply.high_watermark,
            reply.last_stable_offset,
            reply.log_start_offset,
        ];
        let entry = self.entries.get_mut(key).expect("it was due");
        entry.told.replace(offsets) != Some(offsets) || !is_quiet(reply)
    }
}

/// A malformed field vouches for nothing.
fn durable_offset(partition: &FetchPartition) -> Offset {
    let field = partition.unknown_tagged_fields.get(&DURABLE_OFFSET_TAG);
    Offset(field.map_or(partition.fetch_offset, |bytes| {
        bytes[..].try_into().map_or(-1, i64::from_be_bytes)
    }))
}

/// Whether a reply has neither records nor a complaint.
pub(super) fn is_quiet(reply: &PartitionReply) -> bool {
    reply.records.is_empty() && !is_complaint(reply)
}

pub(super) fn is_complaint(reply: &PartitionReply) -> bool {
    reply.error_code != 0 || reply.diverging_epoch.is_some() || reply.preferred_replica.is_some()
}
