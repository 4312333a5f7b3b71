//! A group coordinator takes a series of requests, with whatever their subscriptions and assignments
//! embed. All that it writes must load again, with the same offsets.

use std::sync::LazyLock;

use bytes::Bytes;
use doppel_cluster::{CreateTopic, GroupSettings, Image, NodeSettings, Partition, Record};
use doppel_coordinator::group::{Allowance, Answer, Client, Filter, GroupCoordinator};
use doppel_coordinator::{Coordinator, Memory, Stored};
use doppel_net::decode;
use doppel_runtime::{LeaderEpoch, NodeId, TopicId};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Encodable;

use crate::input::{join, pieces};

static CLUSTER: LazyLock<(GroupSettings, Image)> = LazyLock::new(|| {
    let mut image = Image::default();
    for (name, id) in [("t", 1), ("u", 2)] {
        let topic = CreateTopic {
            name: name.to_owned(),
            id: TopicId::from([id; 16]),
            configs: Default::default(),
            partitions: vec![Partition::on(NodeId(1), LeaderEpoch(0)); 3],
            mirror: None,
            replaces: None,
        };
        image.apply(&Record::CreateTopic(topic)).unwrap();
    }
    (NodeSettings::default().groups, image)
});

pub struct World {
    pub groups: GroupCoordinator,
    pub log: Vec<Stored>,
    now_ms: i64,
}

impl World {
    /// `None` if a record is unreadable.
    pub fn load(log: Vec<Stored>) -> Option<Self> {
        let (settings, image) = CLUSTER.clone();
        let mut groups = GroupCoordinator::new(settings, Memory::default(), image, 0);
        (log.iter().try_for_each(|it| groups.replay(it.clone()))).ok()?;
        let now_ms = 1_000_000;
        groups.start(now_ms);
        let mut world = Self {
            groups,
            log,
            now_ms,
        };
        world.flush();
        Some(world)
    }

    fn flush(&mut self) {
        for write in self.groups.take_writes() {
            let transaction = write.transaction.map(|it| it.id);
            let stored = |entry| Stored::Entry { entry, transaction };
            self.log.extend(write.entries.into_iter().map(stored));
        }
        (self.groups.take_effects().into_iter()).for_each(Answer::send);
    }

    /// The kind of step, the version, and the body. `None` if that does not decode.
    pub fn step(&mut self, step: &[u8]) -> Option<()> {
        let (&[kind, version], body) = step.split_first_chunk()?;
        let (body, version) = (Bytes::copy_from_slice(body), i16::from(version));
        let client = Client {
            id: "client".to_owned(),
            host: "/127.0.0.1".to_owned(),
            version,
            rights: Default::default(),
        };
        let (groups, now_ms) = (&mut self.groups, self.now_ms);
        match kind % 10 {
            0 => {
                self.now_ms += i64::from(version).pow(4) + 1000 * i64::from(version);
                groups.on_time(self.now_ms);
            }
            1 => _ = groups.join(&decode(body, version).ok()?, &client, now_ms),
            2 => _ = groups.sync(&decode(body, version).ok()?, version, now_ms),
            3 => _ = groups.heartbeat(&decode(body, version).ok()?, now_ms),
            4 => _ = groups.consumer_heartbeat(&decode(body, version).ok()?, &client, now_ms),
            5 => _ = groups.share_heartbeat(&decode(body, version).ok()?, &client, now_ms),
            6 => _ = groups.commit(&decode(body, version).ok()?, version, now_ms),
            7 => _ = groups.alter_start_offsets(&decode(body, version).ok()?, now_ms),
            8 => _ = groups.delete_offsets(&decode(body, version).ok()?),
            _ => {
                let request: LeaveGroupRequest = decode(body, version).ok()?;
                groups.leave(&request.group_id, &request.members, now_ms);
            }
        }
        self.flush();
        Some(())
    }

    /// Describes every group too.
    fn offsets(
        &mut self,
    ) -> Vec<(
        GroupId,
        Vec<offset_fetch_response::OffsetFetchResponseTopics>,
    )> {
        let (groups, allowance) = (&mut self.groups, &mut Allowance::default());
        let listed = groups.list(&Filter::of(&ListGroupsRequest::default()), allowance);
        let offsets = listed.unwrap().into_iter().filter_map(|group| {
            let id = group.group_id;
            let _ = groups.describe_classic(&id, allowance);
            let _ = groups.describe_consumer(&id, allowance);
            let _ = groups.describe_share(&id, allowance);
            let request = OffsetFetchRequestGroup::default().with_group_id(id.clone());
            let topics = groups.fetch_offsets(&request.with_topics(None), false, allowance);
            Some((id, topics.ok().filter(|it| !it.is_empty())?))
        });
        offsets.collect()
    }

    pub fn require_a_sound_log(mut self) {
        let offsets = self.offsets();
        self.flush();
        let mut loaded = Self::load(self.log).expect("it can read what it wrote");
        assert_eq!(loaded.offsets(), offsets);
    }
}

pub fn check(input: &[u8]) -> bool {
    let mut world = World::load(Vec::new()).unwrap();
    let steps = Vec::from_iter(pieces(input).into_iter().map(|step| world.step(step)));
    let has_written = !world.log.is_empty();
    world.require_a_sound_log();
    has_written && steps.iter().all(Option::is_some)
}

fn step(kind: u8, version: u8, request: &impl Encodable) -> Vec<u8> {
    let mut bytes = vec![kind, version];
    request.encode(&mut bytes, version.into()).unwrap();
    bytes
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (group, topics) = (|| GroupId("g".into()), || vec![TopicName("t".into())]);
    // Version 3: the topic `t`, no user data, partition 1 of `t`, a generation and a rack.
    let owned = b"\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\x01";
    let subscription = [
        b"\0\x03\0\0\0\x01\0\x01t\0\0\0\0",
        &owned[..],
        b"\0\0\0\x01\0\x01r",
    ];
    let protocol = JoinGroupRequestProtocol::default()
        .with_name("range".into())
        .with_metadata(subscription.concat().into());
    let joining = JoinGroupRequest::default()
        .with_group_id(group())
        .with_group_instance_id(Some("i".into()))
        .with_session_timeout_ms(30_000)
        .with_rebalance_timeout_ms(60_000)
        .with_protocol_type("consumer".into())
        .with_protocols(vec![protocol]);
    let (joins, waits) = (step(1, 5, &joining), vec![0, 4]);

    // Member IDs are drawn from a seed, so a replay gets this one again.
    let mut world = World::load(Vec::new()).unwrap();
    let _ = (world.step(&joins), world.step(&waits));
    let described = world
        .groups
        .describe_classic(&group(), &mut Allowance::default());
    let member = described.unwrap().members.remove(0).member_id;
    let assignment = SyncGroupRequestAssignment::default()
        .with_member_id(member.clone())
        .with_assignment([b"\0\x03", &owned[..], b"\0\0\0\0"].concat().into());
    let syncing = SyncGroupRequest::default()
        .with_group_id(group())
        .with_member_id(member.clone())
        .with_generation_id(1)
        .with_assignments(vec![assignment]);
    let beating = HeartbeatRequest::default()
        .with_group_id(group())
        .with_member_id(member.clone())
        .with_generation_id(1);
    let committed = OffsetCommitRequestTopic::default()
        .with_name(TopicName("t".into()))
        .with_partitions(vec![OffsetCommitRequestPartition::default()]);
    let committing = OffsetCommitRequest::default()
        .with_group_id(group())
        .with_topics(vec![committed]);
    let leaving = LeaveGroupRequest::default()
        .with_group_id(group())
        .with_members(vec![
            leave_group_request::MemberIdentity::default().with_member_id(member),
        ]);
    let consuming = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(group())
        .with_member_id("m".into())
        .with_rebalance_timeout_ms(60_000)
        .with_subscribed_topic_names(Some(topics()))
        .with_topic_partitions(Some(Vec::new()));
    let matching = (consuming.clone().with_member_id("n".into()))
        .with_subscribed_topic_regex(Some("[tu]".into()));
    let sharing = ShareGroupHeartbeatRequest::default()
        .with_group_id(group())
        .with_member_id("m".into())
        .with_subscribed_topic_names(Some(topics()));
    let start = alter_share_group_offsets_request::AlterShareGroupOffsetsRequestTopic::default()
        .with_topic_name(TopicName("t".into()))
        .with_partitions(vec![Default::default()]);
    let resetting = AlterShareGroupOffsetsRequest::default()
        .with_group_id(group())
        .with_topics(vec![start]);
    let deleted = offset_delete_request::OffsetDeleteRequestTopic::default()
        .with_name(TopicName("t".into()))
        .with_partitions(vec![Default::default()]);
    let deleting = OffsetDeleteRequest::default()
        .with_group_id(group())
        .with_topics(vec![deleted]);

    let classic = join([&joins, &waits, &step(2, 3, &syncing), &step(3, 3, &beating)]);
    let (consumes, commits) = (step(4, 1, &consuming), step(6, 8, &committing));
    vec![
        join([&commits, &classic]),
        join([
            &classic,
            &step(9, 3, &leaving),
            &commits,
            &step(8, 0, &deleting),
        ]),
        join([&classic, &consumes, &joins, &vec![0, 50], &joins]),
        join([
            &step(6, 2, &committing),
            &consumes,
            &step(4, 1, &matching),
            &waits,
        ]),
        join([step(7, 0, &resetting), step(5, 1, &sharing)]),
    ]
}
