//! UNBUILT
#![allow(unused, clippy::all)]

use std::rc::Rc;
use std::sync::Arc;

use doppel_cluster::*;
use doppel_net::admin::{self, AdminError, TopicsChanged};
use doppel_net::{Cluster, TopicMetadata};
use doppel_runtime::*;

use super::{ControlHost, MirrorControl};

#[allow(async_fn_in_trait, reason = "no future here needs to be Send")]
pub trait PositionsHost {}

#[derive(Default)]
pub(super) struct Positions {}

/// A group that the sync leaves alone, and why.
#[derive(Clone, Debug)]
pub(super) struct SkippedGroup {
    pub(super) group: String,
    pub(super) reason: String,
}

impl<H: ControlHost> MirrorControl<H> {
    /// Has a mirror's group offsets synced soon, and from then on at their interval while it has topics
    /// that sync.
    pub(super) fn sync_positions_soon(self: &Rc<Self>, mirror: &str) {}

    /// One whole sync that begins after this call. On return its positions are durable.
    pub(super) async fn sync_positions_now(self: &Rc<Self>, mirror: &str) -> Result<(), String> {
        Ok(())
    }

    /// The source's groups whose live members read any of these topics, whether or not they are synced.
    pub(super) async fn groups_consuming(
        &self,
        mirror: &Mirror,
        topics: &[Arc<Topic>],
    ) -> Result<Vec<String>, String> {
        Ok(Vec::new())
    }

    /// Those of the last sync.
    pub(super) fn skipped_groups(&self, mirror: &str) -> Vec<SkippedGroup> {
        Vec::new()
    }
}
