//! Writes consumer groups' positions for the mirrors, on whichever nodes coordinate the groups. It runs on
//! the control core.
//!
//! A sync reads where the logs end and then writes positions up to there, while a cut or a failover
//! changes a log and then pulls positions back. Nothing orders the two. Each names the history of the log
//! that it has seen, and a coordinator takes it only if its own image shows the same. Images never go back,
//! not at an election either, so a sync of the old history comes before the pull-back or not at all.

mod ageing;
mod log_ends;
mod pending;
mod pull_back;
mod reach;
mod steps;
mod sync;

use std::sync::Arc;

pub(crate) use self::ageing::AgePositions;
pub(crate) use self::log_ends::ReadLogEnds;
pub(crate) use self::pending::FindPending;
use self::pull_back::PullBacks;
pub(crate) use self::pull_back::{PullBack, PullPositionsBack};
pub(crate) use self::sync::{AdvancePositions, FindSynced, StorePositions};
use crate::node::Node;

pub(crate) struct Positions {
    node: Arc<Node>,
    pull_backs: PullBacks,
}

impl Positions {
    pub(crate) fn new(node: Arc<Node>) -> Self {
        let pull_backs = PullBacks::default();
        Self { node, pull_backs }
    }
}
