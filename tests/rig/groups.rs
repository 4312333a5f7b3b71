//! Members of groups that send exactly what a test says, and the calls about their offsets.

// Each program uses a different part of it.
#![allow(dead_code)]

use std::collections::BTreeSet;

use anyhow::ensure;
use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError::{self, MemberIdRequired, RebalanceInProgress};
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};

use crate::rig::calls::{name, text};
use crate::rig::{Wire, eventually};

pub type Code = Option<ResponseError>;

pub fn code(code: i16) -> Code {
    ResponseError::try_from_code(code)
}

pub fn group_id(group: &str) -> GroupId {
    GroupId(text(group))
}

/// Waits until the broker coordinates groups.
pub fn coordinating(mut wire: Wire) -> Wire {
    let find = FindCoordinatorRequest::default().with_key(text("any"));
    let fetch = OffsetFetchRequest::default().with_group_id(group_id("any"));
    eventually("the coordinator has loaded", || {
        let codes = (
            wire.call(3, &find).error_code,
            wire.call(7, &fetch).error_code,
        );
        ensure!(codes == (0, 0), "{codes:?}");
        Ok(())
    });
    wire
}

fn versioned(message: &impl Encodable) -> Bytes {
    let mut bytes = Vec::new();
    bytes.put_i16(3);
    message.encode(&mut bytes, 3).unwrap();
    bytes.into()
}

/// The metadata of a consumer that subscribes to `topic`, and owns some of its partitions.
pub fn subscription(topic: &str, owned: &[i32]) -> Bytes {
    let owned = consumer_protocol_subscription::TopicPartition::default()
        .with_topic(name(topic))
        .with_partitions(owned.to_vec());
    let subscription = ConsumerProtocolSubscription::default()
        .with_topics(vec![text(topic)])
        .with_owned_partitions(vec![owned]);
    versioned(&subscription)
}

pub fn assignment(topic: &str, partitions: &[i32]) -> Bytes {
    let assigned = consumer_protocol_assignment::TopicPartition::default()
        .with_topic(name(topic))
        .with_partitions(partitions.to_vec());
    versioned(&ConsumerProtocolAssignment::default().with_assigned_partitions(vec![assigned]))
}

pub fn partitions_in(assignment: &Bytes) -> BTreeSet<i32> {
    let assignment = ConsumerProtocolAssignment::decode(&mut assignment.slice(2..), 3).unwrap();
    let topics = assignment.assigned_partitions.into_iter();
    topics.flat_map(|topic| topic.partitions).collect()
}

pub fn protocol(name: &str, metadata: impl Into<Bytes>) -> JoinGroupRequestProtocol {
    JoinGroupRequestProtocol::default()
        .with_name(text(name))
        .with_metadata(metadata.into())
}

/// A member of the classic protocol.
pub struct Classic {
    pub wire: Wire,
    /// Its next JoinGroup, with the ID that it has been given.
    pub request: JoinGroupRequest,
    pub join_version: i16,
    pub generation: i32,
}

impl Classic {
    pub fn new(wire: Wire, group: &str, topic: &str) -> Self {
        let request = JoinGroupRequest::default()
            .with_group_id(group_id(group))
            .with_session_timeout_ms(300_000)
            .with_rebalance_timeout_ms(300_000)
            .with_protocol_type(text("consumer"))
            .with_protocols(vec![protocol("range", subscription(topic, &[]))]);
        Self {
            wire: coordinating(wire),
            request,
            join_version: 9,
            generation: -1,
        }
    }

    pub fn with_instance(mut self, instance_id: &str) -> Self {
        self.request.group_instance_id = Some(text(instance_id));
        self
    }

    pub fn id(&self) -> StrBytes {
        self.request.member_id.clone()
    }

    /// Fetches an ID if it must, and sends the JoinGroup that may have to wait.
    #[track_caller]
    pub fn send_join(&mut self) {
        let is_dynamic = self.request.group_instance_id.is_none();
        if self.id().is_empty() && is_dynamic && self.join_version >= 4 {
            let response = self.wire.call(self.join_version, &self.request);
            assert_eq!(code(response.error_code), Some(MemberIdRequired));
            self.request.member_id = response.member_id;
        }
        self.wire.send(self.join_version, &self.request);
    }

    #[track_caller]
    pub fn joined(&mut self) -> JoinGroupResponse {
        let response = self
            .wire
            .receive::<JoinGroupRequest>(self.join_version)
            .unwrap();
        if response.error_code == 0 {
            self.request.member_id = response.member_id.clone();
            self.generation = response.generation_id;
        }
        response
    }

    #[track_caller]
    pub fn join(&mut self) -> JoinGroupResponse {
        self.send_join();
        let response = self.joined();
        assert_eq!(response.error_code, 0, "{response:?}");
        response
    }

    pub fn sync_request(&self, assignments: &[(StrBytes, Bytes)]) -> SyncGroupRequest {
        let assignments = assignments.iter().map(|(id, assignment)| {
            SyncGroupRequestAssignment::default()
                .with_member_id(id.clone())
                .with_assignment(assignment.clone())
        });
        SyncGroupRequest::default()
            .with_group_id(self.request.group_id.clone())
            .with_member_id(self.id())
            .with_group_instance_id(self.request.group_instance_id.clone())
            .with_generation_id(self.generation)
            .with_assignments(assignments.collect())
    }

    #[track_caller]
    pub fn sync(&mut self, assignments: &[(StrBytes, Bytes)]) -> Bytes {
        let response = self.wire.call(4, &self.sync_request(assignments));
        assert_eq!(response.error_code, 0, "{response:?}");
        response.assignment
    }

    /// Makes a stable group of one.
    #[track_caller]
    pub fn settle(&mut self, assignment: impl Into<Bytes>) {
        self.join();
        self.sync(&[(self.id(), assignment.into())]);
    }

    pub fn heartbeat_request(&self) -> HeartbeatRequest {
        HeartbeatRequest::default()
            .with_group_id(self.request.group_id.clone())
            .with_member_id(self.id())
            .with_group_instance_id(self.request.group_instance_id.clone())
            .with_generation_id(self.generation)
    }

    #[track_caller]
    pub fn heartbeat(&mut self) -> Code {
        code(self.wire.call(4, &self.heartbeat_request()).error_code)
    }

    #[track_caller]
    pub fn await_rebalance(&mut self) {
        eventually("a rebalance starts", || {
            let code = self.heartbeat();
            ensure!(code == Some(RebalanceInProgress), "{code:?}");
            Ok(())
        });
    }

    #[track_caller]
    pub fn leave(&mut self) -> Code {
        let request = LeaveGroupRequest::default()
            .with_group_id(self.request.group_id.clone())
            .with_members(vec![MemberIdentity::default().with_member_id(self.id())]);
        code(self.wire.call(5, &request).members[0].error_code)
    }

    #[track_caller]
    pub fn commit(&mut self, topic: &str, offset: i64) -> Code {
        let request = commit_request(&self.request.group_id, topic, &[(0, offset)])
            .with_member_id(self.id())
            .with_generation_id_or_member_epoch(self.generation);
        commit(&mut self.wire, 9, &request)[0].1
    }
}

/// A member of the consumer protocol, which takes and gives up partitions as soon as it is told.
pub struct Consumer {
    pub wire: Wire,
    /// Its next heartbeat. It is always a full one.
    pub request: ConsumerGroupHeartbeatRequest,
    pub version: i16,
}

impl Consumer {
    pub fn new(wire: Wire, group: &str, id: &str, topics: &[&str]) -> Self {
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(group_id(group))
            .with_member_id(text(id))
            .with_rebalance_timeout_ms(300_000)
            .with_subscribed_topic_names(Some(topics.iter().map(|it| name(it)).collect()))
            .with_topic_partitions(Some(Vec::new()));
        Self {
            wire: coordinating(wire),
            request,
            version: 1,
        }
    }

    /// Gives its epoch, and the indexes of its partitions, sorted.
    #[track_caller]
    pub fn beat(&mut self) -> (i32, Vec<i32>) {
        let response = self.wire.call(self.version, &self.request);
        assert_eq!(response.error_code, 0, "{response:?}");
        let assigned = response.assignment.unwrap().topic_partitions;
        let mut indexes = Vec::from_iter(assigned.iter().flat_map(|it| it.partitions.clone()));
        indexes.sort();
        let owned = assigned.into_iter().map(|it| {
            TopicPartitions::default()
                .with_topic_id(it.topic_id)
                .with_partitions(it.partitions)
        });
        self.request.topic_partitions = Some(owned.collect());
        self.request.member_id = response.member_id.unwrap();
        self.request.member_epoch = response.member_epoch;
        (response.member_epoch, indexes)
    }

    #[track_caller]
    pub fn await_partitions(&mut self, expected: &[i32]) {
        eventually(&format!("the member has {expected:?}"), || {
            let (_, partitions) = self.beat();
            ensure!(partitions == expected, "{partitions:?}");
            Ok(())
        });
    }

    /// Sends its next heartbeat with another epoch, and learns nothing from the response.
    #[track_caller]
    pub fn send_epoch(&mut self, epoch: i32) -> Code {
        let request = self.request.clone().with_member_epoch(epoch);
        code(self.wire.call(self.version, &request).error_code)
    }
}

/// As an administrator commits: from outside the group.
pub fn commit_request(group: &str, topic: &str, offsets: &[(i32, i64)]) -> OffsetCommitRequest {
    let partitions = offsets.iter().map(|&(index, offset)| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(index)
            .with_committed_offset(offset)
    });
    let topic = OffsetCommitRequestTopic::default()
        .with_name(name(topic))
        .with_partitions(partitions.collect());
    OffsetCommitRequest::default()
        .with_group_id(group_id(group))
        .with_topics(vec![topic])
}

#[track_caller]
pub fn commit(wire: &mut Wire, version: i16, request: &OffsetCommitRequest) -> Vec<(i32, Code)> {
    let topics = wire.call(version, request).topics.into_iter();
    let partitions = topics.flat_map(|topic| topic.partitions);
    Vec::from_iter(partitions.map(|it| (it.partition_index, code(it.error_code))))
}

/// The partition and offset of all that a group has committed, sorted.
#[track_caller]
pub fn committed(wire: &mut Wire, group: &str) -> Vec<(i32, i64)> {
    let request = OffsetFetchRequest::default()
        .with_group_id(group_id(group))
        .with_topics(None);
    let response = wire.call(7, &request);
    assert_eq!(response.error_code, 0, "{response:?}");
    let partitions = response
        .topics
        .into_iter()
        .flat_map(|topic| topic.partitions);
    let offsets = partitions.map(|it| (it.partition_index, it.committed_offset));
    Vec::from_iter(BTreeSet::from_iter(offsets))
}

/// A group's type and state, such as `classic Stable`.
#[track_caller]
pub fn standing(wire: &mut Wire, group: &str) -> Option<String> {
    let groups = wire.call(5, &ListGroupsRequest::default()).groups;
    let found = groups
        .into_iter()
        .find(|it| it.group_id.as_str() == group)?;
    Some(format!("{} {}", found.group_type, found.group_state))
}

#[track_caller]
pub fn await_standing(wire: &mut Wire, group: &str, expected: &str) {
    eventually(&format!("{group} is {expected}"), || {
        let standing = standing(wire, group);
        ensure!(standing.as_deref() == Some(expected), "{standing:?}");
        Ok(())
    });
}

#[track_caller]
pub fn delete_topic(wire: &mut Wire, topic: &str) {
    let request = DeleteTopicsRequest::default()
        .with_topic_names(vec![name(topic)])
        .with_timeout_ms(120_000);
    assert_eq!(wire.call(5, &request).responses[0].error_code, 0);
}
