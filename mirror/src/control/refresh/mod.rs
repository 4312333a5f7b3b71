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
pub trait RefreshHost {}

#[derive(Default)]
pub(super) struct Refreshes {}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SyncKind {
    Topics,
    Configs,
    GroupOffsets,
}

impl<H: ControlHost> MirrorControl<H> {
    /// Has a mirror's topics and configs refreshed soon, and from then on at their interval.
    pub(super) fn refresh_soon(self: &Rc<Self>, mirror: &str) {}

    /// One whole refresh that begins after this call.
    pub(super) async fn refresh_now(self: &Rc<Self>, mirror: &str) -> Result<(), String> {
        Ok(())
    }

    /// Counts and logs a sync's outcome, and keeps it for `list`.
    pub(super) fn note_sync(&self, mirror: &str, kind: SyncKind, outcome: Result<(), String>) {}
}
