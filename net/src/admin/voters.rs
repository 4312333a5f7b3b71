//! The bodies of the calls that change the metadata's voters. As in `messages.rs`, fields may only be added.

use doppel_runtime::NodeId;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AddVoter {
    pub node: NodeId,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RemoveVoter {
    pub node: NodeId,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Voters {
    pub voters: Vec<NodeId>,
    /// False if they were as asked already.
    pub changed: bool,
    pub warnings: Vec<String>,
}
