//! The planned changes of direction: `promote` and `reverse`.

use std::collections::BTreeMap;

use doppel_runtime::{Offset, ProducerId, TopicId};
use serde::{Deserialize, Serialize};

/// Looks at the source once, and stops the topics if nothing stands in the way. The node remembers what
/// it saw, so the caller repeats this until the quiet period has passed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PromoteMirror {
    pub name: String,
    pub topics: Option<String>,
    pub quiet_period_ms: u64,
    /// Whether groups may still be consuming at the source.
    #[serde(default)]
    pub force: bool,
    #[serde(default)]
    pub dry_run: bool,
    /// Once the call has taken this long, it stops nothing.
    pub within_ms: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Promoted {
    /// The topics that the call covered.
    pub topics: Vec<String>,
    /// Those of them that had been stopped before.
    pub already_stopped: Vec<String>,
    /// With none, the topics reach `STOPPED` afterwards, unless it was a dry run.
    pub obstacles: Vec<Obstacle>,
    pub warnings: Vec<String>,
}

/// Something that a change of direction waits for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Obstacle {
    pub kind: ObstacleKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ObstacleKind {
    /// The source, or a partition's leader there, gives no usable answer.
    Source,
    /// A partition is not in the state that the next step needs.
    State,
    Growing,
    /// No growth has been seen, but the quiet period has not passed.
    Watching,
    OpenTransaction,
    Lag,
    Groups,
    /// The last sync of settings and positions has not succeeded.
    Sync,
}

/// Has the node swap the direction, or take up a swap that was interrupted. It is answered once the
/// source has agreed, and the cluster goes on by itself. A lone node does so until it restarts.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReverseMirror {
    pub name: String,
    pub topics: Option<String>,
    /// Where the source reaches this cluster, if not at its nodes' advertised addresses.
    pub address: Option<String>,
    /// The name of the source's mirror of this cluster.
    pub opposite: Option<String>,
    #[serde(default)]
    pub dry_run: bool,
    /// Only asks how the swap stands, unless the node has forgotten it.
    #[serde(default)]
    pub follow: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reversed {
    pub topics: Vec<String>,
    pub step: ReverseStep,
    pub obstacles: Vec<Obstacle>,
    pub source_cluster_id: String,
    pub opposite: Opposite,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ReverseStep {
    /// The source is about to refuse new records.
    Closing,
    /// Its transactions are ending, and the mirror is catching up.
    Draining,
    /// This side is becoming writable. There is no way back from here on.
    Stopping,
    /// The old source is beginning to mirror.
    Starting,
    Done,
}

/// The old source's mirror of the new one.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Opposite {
    pub name: String,
    pub bootstrap_servers: String,
    /// False if `reverse` creates it.
    pub existed: bool,
}

/// Ends a mirror's `reverse` before this side is writable, and has the source take records again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CancelReverse {
    pub name: String,
}

/// Opens topics that were being handed to another cluster, without asking that cluster.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReclaimTopics {
    pub topics: String,
}

/// What a node that runs `reverse` asks of its source. Each action can be repeated.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HandOver {
    /// The ID of the caller's cluster.
    pub to: String,
    pub topics: Vec<TopicId>,
    pub action: HandOverAction,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum HandOverAction {
    Look,
    /// Chooses the opposite mirror and tries its address, and changes nothing.
    Plan(OppositeWish),
    /// Refuses new records.
    Close,
    /// Takes them again, unless there has been a `Close` since the answer that had this ticket.
    Reopen {
        ticket: u64,
    },
    /// Mirrors the closed topics from the caller, which has stopped them.
    Mirror {
        wish: OppositeWish,
        /// For a mirror that has to be created.
        config: BTreeMap<String, String>,
        /// Lists to include and to exclude, for its discovery.
        selection: Vec<(String, String)>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OppositeWish {
    pub name: String,
    /// Otherwise any mirror of the caller's cluster will do.
    pub insists_on_name: bool,
    pub address: String,
    /// Otherwise a mirror that exists keeps its own.
    pub insists_on_address: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HandedOver {
    /// After the action, in the order asked.
    pub roles: Vec<Role>,
    /// Some of the groups whose offsets in the closed topics an open transaction may still change.
    pub pending_groups: Vec<String>,
    /// The answer to `Plan`.
    pub opposite: Option<Opposite>,
    pub ticket: u64,
}

/// What a topic is at the source, as seen from the cluster that asks.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    Writable(Vec<LogEnds>),
    /// It takes only the markers of its open transactions.
    Closed(Vec<LogEnds>),
    /// It is mirrored from the cluster that asks.
    Mirrored {
        by: Opposite,
        /// A partition that has yet to fetch, with its state.
        pending: Option<String>,
        /// One that is `FAILED`, with the cause.
        failed: Option<String>,
    },
    /// It cannot be handed over, for this reason.
    Unavailable(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LogEnds {
    pub start: Offset,
    pub end: Offset,
    /// A producer that has a transaction open.
    pub open_producer: Option<ProducerId>,
    pub writable: bool,
    /// Why the rest cannot be relied on for now: the leader does not answer, or another could end elsewhere.
    #[serde(default)]
    pub doubt: Option<String>,
}
