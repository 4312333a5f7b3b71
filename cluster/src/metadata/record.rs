//! The changes that the metadata log stores.
//!
//! Records are stored by their serde names, so renaming a variant or a field changes the format.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use doppel_runtime::{LeaderEpoch, NodeId, Offset, PartitionId, ProducerId, TopicId};
use doppel_security::scram::{Credential, Hash};
use serde::{Deserialize, Serialize};

use super::{
    Condition, Cut, Drained, Election, IsrChange, Mark, MemberState, NodeEpoch, Partition,
    QuotaEntity, QuotaKey, QuotaValue, Registration, Selection, TopicMirror,
};

/// Where a cluster's producer IDs may start: far above any that a Kafka source hands out.
pub(super) const PRODUCER_ID_BASES: Range<i64> = 1 << 48..1 << 62;

/// One change. It applies whole or not at all.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    CreateTopic(CreateTopic),
    /// Removes a topic, unless a mirror is copying it. On a lone node its name and ID stay taken
    /// until `LogsRemoved`.
    DeleteTopic(TopicId),
    /// What format versions 3 and 4 had for `LogsRemoved`.
    ForgetTopics(Vec<TopicId>),
    /// Ends a node's removals, each named with its version, unless it has registered again.
    LogsRemoved {
        node: NodeId,
        epoch: NodeEpoch,
        removed: Vec<(Arc<str>, u64)>,
    },
    /// Gives a topic partitions like `partition` until it has `count`, unless a mirror is copying it.
    AddPartitions {
        topic: TopicId,
        count: usize,
        partition: Partition,
    },
    /// Like `AddPartitions`, with replicas for each, if the topic still has `held` partitions.
    AppendPartitions {
        topic: TopicId,
        held: usize,
        partitions: Vec<Partition>,
    },
    /// Gives a mirrored topic those of `partitions` that come after its own, unless it has been told
    /// to stop.
    GrowMirroredTopic {
        topic: TopicId,
        partitions: Vec<Partition>,
    },
    /// Raises each partition's leader epoch to at least the one given.
    RaiseLeaderEpochs(Vec<(PartitionId, LeaderEpoch)>),
    /// Adds a mirror that selects nothing yet.
    CreateMirror {
        name: String,
        config: BTreeMap<String, String>,
        source_cluster_id: String,
    },
    /// The `CreateMirror` or `AlterSettings` of a mirror, which also replaces its credentials.
    WithCredentials {
        mirror: String,
        credentials: Option<Arc<doppel_security::Sealed>>,
        record: Box<Record>,
    },
    /// Adds to a mirror's selection, and clears its `stopped`.
    SelectTopics {
        mirror: String,
        selection: Selection,
    },
    /// Sets the topics' desired state to stopped. With `whole_mirror` it marks the mirror
    /// stopped and covers all its topics, listed or not, so that one created meanwhile stops too.
    StopTopics {
        mirror: String,
        topics: Vec<TopicId>,
        whole_mirror: bool,
    },
    /// Like `StopTopics`, unless it would stop a topic or partition that the proposer has not seen
    /// drained, or one that has been paused, stopped or cut since.
    StopDrained {
        mirror: String,
        topics: Vec<Drained>,
        whole_mirror: bool,
    },
    /// Pauses or resumes topics, unless they have been told to stop. `whole_mirror` is as above.
    PauseTopics {
        mirror: String,
        topics: Vec<TopicId>,
        whole_mirror: bool,
        paused: bool,
    },
    /// Removes a mirror whose topics have all been told to stop, and makes those ordinary topics. The
    /// proposer has seen their partitions reach `STOPPED`.
    DeleteMirror(String),
    MirrorAgain(MirrorAgain),
    /// Orders cuts, each with its partition's index, unless the topic's mirroring has left `run`.
    CutPartitions {
        topic: TopicId,
        run: u32,
        cuts: Vec<(i32, Cut)>,
    },
    /// Sets partitions' `mirror_from`, on the same condition.
    SkipPartitions {
        topic: TopicId,
        run: u32,
        offsets: Vec<(i32, Offset)>,
    },
    /// Like `AlterSettings`, on the same condition. It leaves a paused topic alone.
    SyncSettings {
        topic: TopicId,
        run: u32,
        changes: BTreeMap<String, Option<String>>,
    },
    /// Sets or clears the `handed_to` of topics that no mirror is copying.
    HandOverTopics {
        topics: Vec<TopicId>,
        to: Option<String>,
    },
    Mark(Mark),
    /// `record`, unless one of the conditions has ceased to hold.
    Provided {
        conditions: Vec<Condition>,
        record: Box<Record>,
    },
    /// Takes the next `count` producer IDs. Only a cluster's first allocation uses `base`.
    AllocateProducerIds {
        count: u32,
        base: ProducerId,
    },
    /// Sets each key that has a value, deletes each that has none, and leaves the others alone. The
    /// proposer has validated the values.
    AlterSettings {
        of: SettingsOf,
        changes: BTreeMap<String, Option<String>>,
    },
    AlterHeldSettings(super::AlterHeld),
    /// Sets each quota that has a value, and removes each that has none.
    AlterQuotas {
        entity: QuotaEntity,
        changes: BTreeMap<QuotaKey, Option<QuotaValue>>,
    },
    AlterAcls(super::AlterAcls),
    /// Sets each of a user's credentials that has a value, and deletes each that has none.
    AlterUser {
        name: String,
        changes: BTreeMap<Hash, Option<Credential>>,
    },
    /// Adds users, unless the cluster has ever had one.
    SeedUsers(BTreeMap<String, super::Credentials>),
    SyncAccess(super::SyncAccess),
    /// Takes the place of the node's earlier registration. The node is fenced, unless it is the only one.
    RegisterNode {
        registration: Registration,
        /// That of the earlier one, so that a record which comes late cannot supersede a running node.
        after: Option<NodeEpoch>,
    },
    /// Removes a fenced node that holds no replica.
    UnregisterNode(NodeId),
    /// Raises the features' levels, if every node supports them all.
    RaiseFeatures(BTreeMap<String, i16>),
    /// Fences a node, lets it lead or lets it leave, unless it has registered again.
    SetNodeState {
        node: NodeId,
        epoch: NodeEpoch,
        state: MemberState,
    },
    ChangeIsrs(Vec<IsrChange>),
    ElectLeaders {
        election: Election,
        partitions: Vec<PartitionId>,
    },
    /// Gives partitions other replicas, or with `None` cancels that.
    Reassign(Vec<(PartitionId, Option<Vec<NodeId>>)>),
    /// The controller's own reassignments. Each list must begin with the partition's replicas.
    AddReplicas(Vec<(PartitionId, Vec<NodeId>)>),
}

/// What can have settings in the metadata.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SettingsOf {
    Topic(TopicId),
    Mirror(String),
    /// One node, or with `None` the default for all nodes.
    Node(Option<NodeId>),
    /// A consumer group, which need not exist.
    Group(String),
}

impl Record {
    /// An allocation with a random base.
    pub fn allocate_producer_ids(count: u32) -> Self {
        let Range { start, end } = PRODUCER_ID_BASES;
        // The low 62 bits of a version 4 UUID come from the system's random source.
        let random = (uuid::Uuid::new_v4().as_u128() % (1 << 62)) as i64;
        Self::AllocateProducerIds {
            count,
            base: ProducerId(start + random % (end - start)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CreateTopic {
    pub name: String,
    pub id: TopicId,
    /// The proposer has validated these.
    pub configs: BTreeMap<String, String>,
    pub partitions: Vec<Partition>,
    pub mirror: Option<TopicMirror>,
    /// A topic of the same name to remove. The proposer has made sure that it is empty.
    pub replaces: Option<TopicId>,
}

/// Begins the next run of a topic that no mirror is copying.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MirrorAgain {
    pub topic: TopicId,
    /// The run that the proposer saw.
    pub after_run: u32,
    pub at_ms: i64,
    pub mirror: TopicMirror,
    /// One that the topic has already takes only its `mirror_from`, and a higher leader epoch.
    pub partitions: Vec<Partition>,
    /// Each with its partition's index.
    pub cuts: Vec<(i32, Cut)>,
}

impl CreateTopic {
    /// A plain topic with a new ID, all on `node`.
    pub fn on(node: NodeId, name: &str, partitions: usize) -> Self {
        Self {
            name: name.to_owned(),
            id: TopicId::random(),
            configs: BTreeMap::new(),
            partitions: vec![Partition::on(node, LeaderEpoch(0)); partitions],
            mirror: None,
            replaces: None,
        }
    }
}
