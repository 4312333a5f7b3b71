//! A member of a share group that sends exactly what a test says, and the calls about its start offsets.

use std::collections::BTreeMap;

use anyhow::ensure;
use doppel_net::share::{
    AcknowledgementBatch, AskedPartition, AskedTopic, DescribeShareGroupOffsetsRequest, GroupQuery,
    ShareAcknowledgeRequest, ShareFetchRequest, ShareFetchResponse,
};
use doppel_runtime::TopicId;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{
    FindCoordinatorRequest, GroupId, IncrementalAlterConfigsRequest, ShareGroupHeartbeatRequest,
    ShareGroupHeartbeatResponse,
};

use super::calls::{name, text};
use super::{Wire, eventually};

/// A broker's settings, so that a group may have brief locks and sessions, or ones that outlast a test.
pub const SHORT_TIMERS: &[(&str, u32)] = &[
    ("group.share.heartbeat.interval.ms", 200),
    ("group.share.min.heartbeat.interval.ms", 50),
    ("group.share.min.session.timeout.ms", 100),
    ("group.share.min.record.lock.duration.ms", 1000),
    ("group.share.max.session.timeout.ms", 900_000),
    ("group.share.max.record.lock.duration.ms", 900_000),
];

pub const GAP: i8 = 0;
pub const ACCEPT: i8 = 1;
pub const RELEASE: i8 = 2;
pub const REJECT: i8 = 3;
pub const RENEW: i8 = 4;

/// A partition, an offset, and how often it has been delivered.
pub type Delivery = (i32, i64, i16);

/// It reads one topic, from one broker.
pub struct Sharer {
    /// To the partitions' leader.
    pub wire: Wire,
    /// Its next heartbeat. It is always a full one.
    pub heartbeat: ShareGroupHeartbeatRequest,
    pub topic: TopicId,
    /// Those that it fetches. [`Self::join`] sets them.
    pub partitions: Vec<i32>,
    pub session_epoch: i32,
    /// Of ShareFetch and ShareAcknowledge.
    pub version: i16,
}

impl Sharer {
    pub fn new(mut wire: Wire, group: &str, topic: &str) -> Self {
        let heartbeat = ShareGroupHeartbeatRequest::default()
            .with_group_id(GroupId(text(group)))
            .with_member_id(text(&TopicId::random().to_string()))
            .with_subscribed_topic_names(Some(vec![name(topic)]));
        Self {
            topic: TopicId(wire.topic(topic).topic_id),
            wire,
            heartbeat,
            partitions: Vec::new(),
            session_epoch: 0,
            version: 1,
        }
    }

    /// On a broker that is also the group's coordinator.
    #[track_caller]
    pub fn joined(mut connect: impl FnMut() -> Wire, group: &str, topic: &str) -> Self {
        let mut member = Self::new(connect(), group, topic);
        member.join(&mut connect());
        member
    }

    /// Sends heartbeats until it has partitions.
    #[track_caller]
    pub fn join(&mut self, coordinator: &mut Wire) {
        let find = FindCoordinatorRequest::default().with_key(self.heartbeat.group_id.0.clone());
        coordinator.call(3, &find);
        eventually("the member has partitions", || {
            let response = self.beat(coordinator);
            ensure!(
                response.error_code == 0 && !self.partitions.is_empty(),
                "{response:?}"
            );
            Ok(())
        });
    }

    #[track_caller]
    pub fn beat(&mut self, coordinator: &mut Wire) -> ShareGroupHeartbeatResponse {
        let response = coordinator.call(1, &self.heartbeat);
        if response.error_code == 0 {
            self.heartbeat.member_epoch = response.member_epoch;
        }
        if let Some(assignment) = &response.assignment {
            let topics = assignment.topic_partitions.iter();
            self.partitions = topics.flat_map(|it| it.partitions.clone()).collect();
            self.partitions.sort_unstable();
        }
        response
    }

    /// Closes its session, if it has one, and leaves the group.
    #[track_caller]
    pub fn leave(&mut self, coordinator: &mut Wire) {
        if self.session_epoch > 0 {
            self.session_epoch = -1;
            let request = self.acknowledge_request(0, &[]);
            assert_eq!(self.wire.call(self.version, &request).error_code, 0);
            self.session_epoch = 0;
        }
        self.heartbeat.member_epoch = -1;
        assert_eq!(self.beat(coordinator).error_code, 0);
        self.heartbeat.member_epoch = 0;
    }

    pub fn fetch_request(&self, max_records: i32) -> ShareFetchRequest {
        let partitions = self.partitions.iter().map(|&index| AskedPartition {
            index,
            acknowledgements: Vec::new(),
        });
        ShareFetchRequest {
            group_id: Some(self.heartbeat.group_id.0.clone()),
            member_id: Some(self.heartbeat.member_id.clone()),
            session_epoch: self.session_epoch,
            max_wait_ms: 100,
            min_bytes: 1,
            max_records,
            batch_size: max_records,
            topics: vec![AskedTopic {
                id: self.topic,
                partitions: partitions.collect(),
            }],
            ..ShareFetchRequest::default()
        }
    }

    /// Counts it in the session, unless it is refused as a whole.
    #[track_caller]
    pub fn send_fetch(&mut self, request: &ShareFetchRequest) -> ShareFetchResponse {
        let response = self.wire.call(self.version, request);
        if response.error_code == 0 {
            self.session_epoch = request.session_epoch + 1;
        }
        response
    }

    /// What one ShareFetch acquires, which may be nothing.
    #[track_caller]
    pub fn poll(&mut self, max_records: i32) -> Vec<Delivery> {
        let response = self.send_fetch(&self.fetch_request(max_records));
        assert_eq!(response.error_code, 0, "{response:?}");
        deliveries(&response)
    }

    /// Polls until it has at least so many.
    #[track_caller]
    pub fn take(&mut self, count: usize) -> Vec<Delivery> {
        let mut taken = Vec::new();
        eventually(&format!("{count} records are delivered"), || {
            taken.extend(self.poll((count - taken.len()) as i32));
            ensure!(taken.len() >= count, "{taken:?}");
            Ok(())
        });
        taken
    }

    /// Each range is its first offset, its last, and its type.
    pub fn acknowledge_request(
        &self,
        index: i32,
        ranges: &[(i64, i64, i8)],
    ) -> ShareAcknowledgeRequest {
        let batches =
            ranges
                .iter()
                .map(|&(first_offset, last_offset, kind)| AcknowledgementBatch {
                    first_offset,
                    last_offset,
                    types: vec![kind],
                });
        let acknowledgements = batches.collect();
        ShareAcknowledgeRequest {
            group_id: Some(self.heartbeat.group_id.0.clone()),
            member_id: Some(self.heartbeat.member_id.clone()),
            session_epoch: self.session_epoch,
            is_renewal: ranges.iter().any(|it| it.2 == RENEW),
            topics: vec![AskedTopic {
                id: self.topic,
                partitions: vec![AskedPartition {
                    index,
                    acknowledgements,
                }],
            }],
        }
    }

    /// Gives the error of the request, or else of the partition.
    #[track_caller]
    pub fn acknowledge(&mut self, index: i32, ranges: &[(i64, i64, i8)]) -> Option<ResponseError> {
        let request = self.acknowledge_request(index, ranges);
        let response = self.wire.call(self.version, &request);
        ResponseError::try_from_code(response.error_code).or_else(|| {
            self.session_epoch += 1;
            ResponseError::try_from_code(response.topics[0].partitions[0].error_code)
        })
    }
}

pub fn deliveries(response: &ShareFetchResponse) -> Vec<Delivery> {
    let partitions = response.topics.iter().flat_map(|it| &it.partitions);
    let ranges = partitions.flat_map(|it| it.acquired.iter().map(|range| (it.index, range)));
    let each = ranges.flat_map(|(index, it)| {
        (it.first_offset..=it.last_offset).map(move |offset| (index, offset, it.delivery_count))
    });
    each.collect()
}

/// By topic and partition, without those that the group has none in.
#[track_caller]
pub fn start_offsets(coordinator: &mut Wire, group: &str) -> BTreeMap<(String, i32), i64> {
    let groups = vec![GroupQuery {
        group_id: text(group),
        topics: None,
    }];
    let found = coordinator
        .call(0, &DescribeShareGroupOffsetsRequest { groups })
        .groups
        .remove(0);
    assert_eq!(found.error_code, 0, "{found:?}");
    let all = found.topics.iter().flat_map(|topic| {
        (topic.partitions.iter()).map(|it| ((topic.name.to_string(), it.index), it.start_offset))
    });
    all.filter(|(_, offset)| *offset >= 0).collect()
}

/// Kafka may act on them only a moment later.
#[track_caller]
pub fn configure(wire: &mut Wire, group: &str, settings: &[(&str, &str)]) {
    let configs = settings.iter().map(|(key, value)| {
        (AlterableConfig::default().with_name(text(key))).with_value(Some(text(value)))
    });
    let resource = AlterConfigsResource::default()
        .with_resource_type(doppel_net::GROUP_RESOURCE)
        .with_resource_name(text(group))
        .with_configs(configs.collect());
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    let response = wire.call(1, &request);
    assert_eq!(response.responses[0].error_code, 0, "{response:?}");
}
