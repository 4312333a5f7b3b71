//! UNBUILT
#![allow(unused)]

use doppel_runtime::{LeaderEpoch, Offset, PartitionId};

use crate::node::Node;

/// No group's position in `partition` may be past `end`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PullBack {
    pub(crate) partition: PartitionId,
    pub(crate) end: Offset,
    /// Of the batch before `end`.
    pub(crate) epoch: LeaderEpoch,
}

impl Node {
    /// From any core. It is durable on return, and can be repeated.
    pub(crate) async fn pull_back_positions(&self, limits: Vec<PullBack>) -> Result<(), String> {
        Ok(())
    }
}
