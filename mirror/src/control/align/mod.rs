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
pub trait AlignHost {}

/// What a comparison of a mirrored partition with its source has come to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Realigned {
    /// Nothing contradicts the local log, though the source may be behind it.
    Agrees,
    /// A cut has been ordered, and every shard has the metadata with it.
    Cut,
    /// A log could not be read, or the metadata has changed meanwhile.
    Undecided(String),
    /// The logs differ, and nothing may be cut. It gives the cause and the remedy.
    Refused(String),
}

/// How [`MirrorControl::mirror_again`] goes about it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Again {
    pub(super) truncate: bool,
    pub(super) dry_run: bool,
}

impl<H: ControlHost> MirrorControl<H> {
    pub async fn describe_history(
        self: &Rc<Self>,
        _request: admin::DescribeHistory,
    ) -> Result<admin::History, AdminError> {
        Err(super::refuse(
            kafka_protocol::ResponseError::UnsupportedVersion,
            "UNBUILT",
        ))
    }

    /// For partitions that have stopped fetching because their logs may differ from their sources'. Gives
    /// one outcome for each.
    pub async fn realign(self: &Rc<Self>, partitions: Vec<PartitionId>) -> Vec<Realigned> {
        vec![Realigned::Undecided("UNBUILT".into()); partitions.len()]
    }

    /// Begins the next run of local topics that no mirror is copying, with the cuts that the rules allow.
    /// Each has its source's topic ID, or was mirrored from a source without IDs. Each ends up in
    /// `changed.topics` or `changed.refused`. Unless this is a dry run, the mirror must not be stopped.
    pub(super) async fn mirror_again(
        self: &Rc<Self>,
        mirror: &Mirror,
        topics: &[(&TopicMetadata, Arc<Topic>)],
        how: Again,
        changed: &mut TopicsChanged,
    ) -> Result<(), AdminError> {
        Ok(())
    }
}
