//! What applying a record can answer. A leader sends it to the proposer, by its serde names.

use doppel_runtime::limits::{
    ACLS, CONFIGURED_GROUPS, MIRRORS, PARTITIONS, QUOTA_ENTITIES, SELECTION_BYTES, SELECTIONS,
    UNREMOVED_TOPICS, USERS,
};
use doppel_runtime::{NodeId, ProducerId, TopicId};
use serde::{Deserialize, Serialize};

use super::NodeEpoch;
use crate::NameError;
use crate::quoted::Quoted;

/// What a record did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Applied {
    Changed,
    /// The image already said what the record asked for.
    Unchanged,
    Registered(NodeEpoch),
    ProducerIds {
        first: ProducerId,
        count: u32,
    },
}

/// Why a record changed nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    InvalidName(String),
    #[error("topic '{name}' already exists")]
    TopicExists { name: String, id: TopicId },
    #[error(
        "topic '{0}' is marked for deletion, and its files are not gone yet; try again, and if \
         this lasts see the node's log"
    )]
    TopicBeingDeleted(String),
    #[error(
        "node {0} has yet to remove the logs of {UNREMOVED_TOPICS} topics, which is the limit; start \
         it, or unregister it if it is gone for good"
    )]
    TooManyRemovals(NodeId),
    #[error(
        "topic '{topic}' has {held} partitions, and can only gain some; ask for more than that"
    )]
    NoMorePartitions { topic: String, held: usize },
    #[error("topic ID {id} already belongs to topic '{name}'")]
    TopicIdTaken { id: TopicId, name: String },
    #[error(
        "topic '{name}' collides with topic '{existing}': names must differ in more than '.' and '_'"
    )]
    NameCollision { name: String, existing: String },
    #[error("{asked} more partitions do not fit: there are {held}, and the limit is {PARTITIONS}")]
    TooManyPartitions { held: usize, asked: usize },
    #[error("no topic has the ID {0}")]
    UnknownTopic(TopicId),
    #[error("topic '{topic}' has no partition {index}")]
    UnknownPartition { topic: String, index: i32 },
    #[error("topic '{topic}' belongs to mirror '{mirror}'; stop it there first")]
    TopicMirrored { topic: String, mirror: String },
    #[error("topic '{topic}' does not belong to mirror '{mirror}'")]
    NotInMirror { topic: String, mirror: String },
    #[error("another command has changed the mirroring of topic '{0}' meanwhile; try again")]
    Outdated(String),
    #[error("other requests keep changing these settings; try again")]
    SettingsChanged,
    #[error("mirror '{0}' has changed meanwhile; try again")]
    MirrorChanged(String),
    #[error("{topic}-{index} has had a leader election meanwhile; try again")]
    LeaderChanged { topic: String, index: i32 },
    #[error("mirror '{0}' already exists")]
    MirrorExists(String),
    #[error("there is no mirror named {}", Quoted(.0))]
    UnknownMirror(String),
    #[error("mirror '{0}' is stopped; start it first")]
    MirrorStopped(String),
    #[error("the cluster already has {MIRRORS} mirrors, which is the limit")]
    TooManyMirrors,
    #[error(
        "the selection of mirror '{0}' is full: the limit is {SELECTIONS} different starts and \
         {SELECTION_BYTES} bytes of lists; put further topics in another mirror"
    )]
    SelectionFull(String),
    #[error(
        "{QUOTA_ENTITIES} users, clients and addresses have quotas, which is the limit; remove \
         some, or set a default"
    )]
    TooManyQuotas,
    #[error("the cluster would have over {ACLS} ACL bindings, which is the limit; delete some")]
    TooManyAcls,
    #[error("the cluster would have over {USERS} users, which is the limit; delete some")]
    TooManyUsers,
    #[error(
        "sasl.scram.seed.users needs level 2 of cluster.version, and the cluster is at {0}; start \
         every node without it, run `doppel cluster upgrade`, and then set it"
    )]
    SeedNeedsLevel(i16),
    #[error("{CONFIGURED_GROUPS} groups have settings, which is the limit; delete those of some")]
    TooManyConfiguredGroups,
    #[error("the cluster has used up its producer IDs")]
    ProducerIdsExhausted,
    #[error("node {0} has registered again, or has been removed")]
    StaleNode(NodeId),
    #[error(
        "node {id} is already running, at {}; give this node another node.id, or stop that one first",
        Quoted(address)
    )]
    DuplicateNode { id: NodeId, address: String },
    #[error("the cluster has no node {0}")]
    UnknownNode(NodeId),
    #[error("node {0} is running; stop it first")]
    NodeRuns(NodeId),
    #[error(
        "node {id} holds replicas ({count}, the first is {first}); reassign them to other nodes first"
    )]
    NodeHasReplicas {
        id: NodeId,
        count: usize,
        first: String,
    },
    #[error(
        "the cluster is at level {level} of {feature}, which node {id} does not support (it has \
         {supported}); run the release and the settings that the other nodes have"
    )]
    UnsupportedLevel {
        id: NodeId,
        feature: String,
        level: i16,
        supported: String,
    },
    #[error("{} cannot be set to level {level}: {problem}", Quoted(feature))]
    BadLevel {
        feature: String,
        level: i16,
        problem: String,
    },
    #[error(
        "that needs level {needed} of {feature}, and the cluster is at {level}; upgrade every node, \
         then run `kafka-features upgrade --feature {feature}={needed}`"
    )]
    NeedsLevel {
        feature: String,
        needed: i16,
        level: i16,
    },
    #[error(
        "a replication factor of {factor} needs that many nodes, and the cluster has {nodes}; add \
         nodes, or ask for at most {nodes}"
    )]
    TooFewNodes { factor: usize, nodes: usize },
    #[error("the replicas cannot be used: {0}")]
    BadReplicas(String),
    #[error("the partition is not being reassigned")]
    NoReassignment,
    #[error(
        "that would leave the partition without a live replica that is in sync; wait until another has caught up"
    )]
    DropsIsr,
    /// A mistake of the proposer's, which no image would accept.
    #[error("the metadata record is malformed: {0}")]
    Malformed(String),
}

impl From<NameError> for Refusal {
    fn from(error: NameError) -> Self {
        Self::InvalidName(error.to_string())
    }
}
