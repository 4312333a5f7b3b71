//! The coordinator on a virtual clock. What Kafka can show in a moment is in tests/protocol, and here
//! is what takes time, many runs, or a look at the log.

mod assignors;
mod classic;
mod consumer;
mod limits;
mod offsets;
mod reader;
mod share;
mod simulation;
mod synced;

use std::collections::HashMap;

use bytes::Bytes;
use doppel_cluster::{CreateTopic, Image, NodeSettings, Partition, Record};
use doppel_runtime::{LeaderEpoch, NodeId, ProducerId, TopicId};
use futures::channel::oneshot::Receiver;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::*;

use super::assignor::{Assignment, by_topic};
use super::context::text;
use super::{Allowance, Answer, Client, Filter, GroupCoordinator};
use crate::fields::Writer;
use crate::{Coordinator, Memory, Stored};

const GROUP: &str = "g";
const SESSION_MS: i32 = 10_000;
const REBALANCE_MS: i32 = 60_000;

/// A coordinator, and what its shard would keep.
struct World {
    groups: GroupCoordinator,
    image: Image,
    log: Vec<Stored>,
    now_ms: i64,
    rng: fastrand::Rng,
}

fn code(code: i16) -> Option<ResponseError> {
    ResponseError::try_from_code(code)
}

fn client(version: i16) -> Client {
    let (id, host) = ("client".to_owned(), "/127.0.0.1".to_owned());
    Client {
        id,
        host,
        version,
        rights: Default::default(),
    }
}

fn group_id() -> GroupId {
    GroupId(text(GROUP))
}

#[track_caller]
fn answered<R>(mut waiting: Receiver<R>) -> R {
    waiting.try_recv().unwrap().expect("it has been answered")
}

fn subscription(topics: &[&str], owned: &Assignment, image: &Image) -> Bytes {
    let owned = by_topic(owned).into_iter();
    let owned = owned.filter_map(|(id, indexes)| Some((&image.topic_by_id(id)?.name, indexes)));
    Writer::new(1, false)
        .array(topics, |it, name| _ = it.text(name))
        .count(None)
        .array(Vec::from_iter(owned), |topic, (name, indexes)| {
            let topic = topic.text(name);
            topic.array(indexes, |it, index| _ = it.fixed(index.to_be_bytes()));
        })
        .finish()
}

fn join_request(member: &str, metadata: Bytes) -> JoinGroupRequest {
    let protocol = JoinGroupRequestProtocol::default()
        .with_name(text("range"))
        .with_metadata(metadata);
    JoinGroupRequest::default()
        .with_group_id(group_id())
        .with_member_id(text(member))
        .with_session_timeout_ms(SESSION_MS)
        .with_rebalance_timeout_ms(REBALANCE_MS)
        .with_protocol_type(text("consumer"))
        .with_protocols(vec![protocol])
}

fn sync_request(member: &str, generation: i32) -> SyncGroupRequest {
    SyncGroupRequest::default()
        .with_group_id(group_id())
        .with_member_id(text(member))
        .with_generation_id(generation)
}

/// The first of a member of the consumer protocol.
fn heartbeat_request(member: &str, topics: &[&str]) -> ConsumerGroupHeartbeatRequest {
    let topics = topics.iter().map(|name| TopicName(text(name)));
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(group_id())
        .with_member_id(text(member))
        .with_rebalance_timeout_ms(REBALANCE_MS)
        .with_subscribed_topic_names(Some(topics.collect()))
        .with_topic_partitions(Some(Vec::new()))
}

fn commit_request(topic: &str, offset: i64) -> OffsetCommitRequest {
    let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
    let topic = OffsetCommitRequestTopic::default()
        .with_name(TopicName(text(topic)))
        .with_partitions(vec![partition]);
    OffsetCommitRequest::default()
        .with_group_id(group_id())
        .with_topics(vec![topic])
}

impl World {
    /// It has the topics `t` and `u`, of two partitions.
    fn new(settings: &[&str]) -> Self {
        let required = ["log.dirs=/unused", "group.initial.rebalance.delay.ms=0"];
        let settings = Vec::from_iter(required.iter().chain(settings).map(|it| it.to_string()));
        let (settings, _) = NodeSettings::load(None, &settings).unwrap();
        let mut world = Self {
            groups: GroupCoordinator::new(settings.groups, Memory::default(), Image::default(), 0),
            image: Image::default(),
            log: Vec::new(),
            now_ms: 1_000_000,
            rng: fastrand::Rng::with_seed(0),
        };
        world.create_topic("t", 2);
        world.create_topic("u", 2);
        world.reload();
        world
    }

    fn create_topic(&mut self, name: &str, partitions: usize) {
        let id = TopicId::from(self.rng.u128(..).to_be_bytes());
        self.create_topic_as(name, id, partitions);
    }

    fn create_topic_as(&mut self, name: &str, id: TopicId, partitions: usize) {
        let record = Record::CreateTopic(CreateTopic {
            name: name.to_owned(),
            id,
            configs: Default::default(),
            partitions: vec![Partition::on(NodeId(1), LeaderEpoch(0)); partitions],
            mirror: None,
            replaces: None,
        });
        self.image.apply(&record).unwrap();
    }

    fn delete_topic(&mut self, name: &str) {
        let id = self.image.topic(name).unwrap().id;
        for record in [Record::DeleteTopic(id), Record::ForgetTopics(vec![id])] {
            self.image.apply(&record).unwrap();
        }
    }

    fn step<R>(&mut self, step: impl FnOnce(&mut GroupCoordinator, i64) -> R) -> R {
        self.groups.set_image(&self.image);
        let result = step(&mut self.groups, self.now_ms);
        for write in self.groups.take_writes() {
            let transaction = write.transaction.map(|it| it.id);
            let stored = |entry| Stored::Entry { entry, transaction };
            self.log.extend(write.entries.into_iter().map(stored));
        }
        self.groups
            .take_effects()
            .into_iter()
            .for_each(Answer::send);
        result
    }

    /// Runs each timer at its time.
    fn pass(&mut self, ms: i32) {
        let end_ms = self.now_ms + i64::from(ms);
        self.groups.set_image(&self.image);
        while let Some(due_ms) = self.groups.deadline_ms().filter(|&it| it <= end_ms) {
            self.now_ms = self.now_ms.max(due_ms);
            self.step(GroupCoordinator::on_time);
        }
        self.now_ms = end_ms;
    }

    /// As after a crash or a move.
    fn reload(&mut self) {
        let (settings, seed) = (self.groups.cx.settings.clone(), self.rng.u64(..));
        self.groups = GroupCoordinator::new(settings, Memory::default(), self.image.clone(), seed);
        for stored in &self.log {
            self.groups.replay(stored.clone()).unwrap();
        }
        self.step(GroupCoordinator::start);
    }

    /// Compacts the first `count` records of a log without transactions.
    fn compact(&mut self, count: usize, drops_tombstones: bool) {
        let entry = |stored: &Stored| match stored {
            Stored::Entry { entry, .. } => entry.clone(),
            Stored::Marker { .. } => panic!("the log has a transaction"),
        };
        let keys = self.log[..count].iter().map(|it| entry(it).key.to_vec());
        let last = HashMap::<_, _>::from_iter(keys.zip(0..));
        let mut places = 0..;
        self.log.retain(|stored| {
            let (entry, place) = (entry(stored), places.next().unwrap());
            let is_spent = drops_tombstones && entry.value.is_none();
            place >= count || (last[&entry.key[..]] == place && !is_spent)
        });
    }

    /// With v3, which needs no round trip for an ID.
    fn join(&mut self, request: &JoinGroupRequest) -> Receiver<JoinGroupResponse> {
        self.step(|groups, now_ms| groups.join(request, &client(3), now_ms))
    }

    fn join_as(&mut self, member: &str) -> Receiver<JoinGroupResponse> {
        self.join(&join_request(
            member,
            subscription(&["t"], &Assignment::new(), &self.image),
        ))
    }

    fn sync(&mut self, request: &SyncGroupRequest) -> Receiver<SyncGroupResponse> {
        self.step(|groups, now_ms| groups.sync(request, 3, now_ms))
    }

    /// Makes a stable classic group that subscribes to `t`, and gives its members, the leader first.
    fn settle<const MEMBERS: usize>(&mut self) -> [String; MEMBERS] {
        let joins = [(); MEMBERS].map(|()| self.join_as(""));
        self.pass(2);
        joins.map(|join| {
            let id = answered(join).member_id.to_string();
            assert_eq!(answered(self.sync(&sync_request(&id, 1))).error_code, 0);
            id
        })
    }

    fn heartbeat(&mut self, member: &str, generation: i32) -> Option<ResponseError> {
        let request = HeartbeatRequest::default()
            .with_group_id(group_id())
            .with_member_id(text(member))
            .with_generation_id(generation);
        code(
            self.step(|groups, now_ms| groups.heartbeat(&request, now_ms))
                .error_code,
        )
    }

    fn beat(&mut self, request: &ConsumerGroupHeartbeatRequest) -> ConsumerGroupHeartbeatResponse {
        self.step(|groups, now_ms| groups.consumer_heartbeat(request, &client(1), now_ms))
    }

    fn commit(&mut self, request: &OffsetCommitRequest) -> Option<ResponseError> {
        let response = self.step(|groups, now_ms| groups.commit(request, 9, now_ms));
        code(response.topics[0].partitions[0].error_code)
    }

    fn end_transaction(&mut self, producer: i64, committed: bool) {
        let producer = ProducerId(producer);
        let marker = Stored::Marker {
            producer,
            committed,
        };
        self.log.push(marker.clone());
        self.groups.replay(marker).unwrap();
    }

    /// Such as `t=5 u=7`.
    fn offsets(&mut self) -> String {
        let request = OffsetFetchRequestGroup::default()
            .with_group_id(group_id())
            .with_topics(None);
        let allowance = &mut Allowance::default();
        let topics = self.step(|groups, _| groups.fetch_offsets(&request, false, allowance));
        let topics = topics.unwrap().into_iter();
        let shown = topics.map(|it| format!("{}={}", *it.name, it.partitions[0].committed_offset));
        Vec::from_iter(shown).join(" ")
    }

    /// Such as `classic Stable`. It is empty if there is no group.
    fn standing(&self) -> String {
        let filter = Filter::of(&ListGroupsRequest::default());
        let listed = self
            .groups
            .list(&filter, &mut Allowance::default())
            .unwrap();
        let found = listed.iter().find(|it| it.group_id == group_id());
        found.map_or(String::new(), |it| {
            format!("{} {}", it.group_type, it.group_state)
        })
    }
}
