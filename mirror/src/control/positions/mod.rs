//! The sync of consumer groups' offsets, and then of share groups' start offsets.
//!
//! Each mirror has two tasks on its node. One asks the source. The other moves held positions on as records
//! arrive, and so goes on while the source's coordinators are silent.

mod consuming;
mod reading;
mod round;
mod share_settings;
mod stand_ins;
mod survey;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use doppel_coordinator::group::{SourceGroups, SyncOutcome};
use doppel_replica::fetcher::reconnect_backoff;
use doppel_runtime::{Network, PartitionId, Signal, TokioNetwork, TopicId};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio::task::spawn_local;

use self::round::Round;
pub(super) use self::survey::denied_groups;
use super::refresh::Link;
use super::{ControlHost, MirrorControl, SyncKind};

/// How often held positions are moved on, unless the syncs come more often.
const ADVANCE_INTERVAL: Duration = Duration::from_secs(1);

/// All writes are durable on return.
#[allow(async_fn_in_trait, reason = "no future here needs to be Send")]
pub trait PositionsHost {
    /// Syncs the groups' positions in `partitions`, each of which comes with its topic's run. `shares` names
    /// the share groups among them.
    async fn store_positions(
        &self,
        groups: Arc<SourceGroups>,
        shares: Arc<BTreeSet<String>>,
        partitions: Vec<(PartitionId, u32)>,
    ) -> Result<Vec<(String, SyncOutcome)>, String>;

    /// Fits a mirror's held positions, or with `all` every one that it has synced, to where the logs
    /// end now. Says whether there were any.
    async fn advance_positions(&self, mirror: &str, all: bool) -> Result<bool, String>;

    /// Lets the mirror's positions expire that are not among `all` that its source has.
    async fn age_positions(&self, mirror: &str, all: Arc<SourceGroups>) -> Result<(), String>;
}

#[derive(Default)]
pub(super) struct Positions(RefCell<HashMap<String, Rc<Syncer>>>);

#[derive(Default)]
struct Syncer {
    is_asked: Cell<bool>,
    may_hold: Cell<bool>,
    has_ended: Cell<bool>,
    changed: Signal,
    /// A sync holds this from beginning to end, so that an older answer never overwrites a newer one.
    link: Mutex<Link>,
    skipped: RefCell<Vec<SkippedGroup>>,
}

/// A group that the sync leaves alone, and why.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct SkippedGroup {
    pub(super) group: String,
    pub(super) reason: String,
}

impl<H: ControlHost> MirrorControl<H> {
    /// On the mirror's node, has its group offsets synced soon, and from then on at their interval while it
    /// has topics that sync.
    pub(super) fn sync_positions_soon(self: &Rc<Self>, mirror: &str) {
        let syncer = self.syncer(mirror);
        syncer.is_asked.set(true);
        syncer.may_hold.set(true);
        syncer.changed.raise();
    }

    pub(super) fn is_syncing(&self, mirror: &str) -> bool {
        self.positions.0.borrow().contains_key(mirror)
    }

    /// With `last_of` it is the last sync of those topics, of which no part may have to wait.
    pub(super) async fn sync_positions_here(
        self: &Rc<Self>,
        mirror: &str,
        last_of: Option<&[TopicId]>,
    ) -> Result<(), String> {
        let syncer = self.syncer(mirror);
        match self.sync_positions(mirror, &syncer, last_of).await? {
            Round::Early(reason) if last_of.is_some() => Err(reason),
            Round::Idle | Round::Whole | Round::Early(_) => Ok(()),
        }
    }

    /// Those of the last sync.
    pub(super) fn skipped_groups(&self, mirror: &str) -> Vec<SkippedGroup> {
        let syncers = self.positions.0.borrow();
        let syncer = syncers.get(mirror);
        syncer.map_or_else(Vec::new, |it| it.skipped.borrow().clone())
    }

    fn syncer(self: &Rc<Self>, mirror: &str) -> Rc<Syncer> {
        let start = || {
            let (syncer, name) = (Rc::<Syncer>::default(), Rc::<str>::from(mirror));
            spawn_local(self.clone().keep_positions(name.clone(), syncer.clone()));
            spawn_local(self.clone().keep_advancing(name, syncer.clone()));
            syncer
        };
        let mut syncers = self.positions.0.borrow_mut();
        let syncer = syncers.entry(mirror.to_owned()).or_insert_with(start);
        syncer.clone()
    }

    async fn keep_positions(self: Rc<Self>, mirror: Rc<str>, syncer: Rc<Syncer>) {
        let mut early_rounds = 0_u32;
        while self.is_node_of(&mirror) {
            syncer.is_asked.set(false);
            let round = self.sync_positions(&mirror, &syncer, None).await;
            let asked = syncer.changed.until(|| syncer.is_asked.get());
            let mut interval = self.host.settings().mirror_group_offset_sync_interval;
            match round {
                Ok(Round::Idle) => {
                    asked.await;
                    continue;
                }
                Ok(Round::Early(_)) => {
                    early_rounds = early_rounds.saturating_add(1);
                    interval = interval.min(reconnect_backoff(early_rounds));
                }
                Ok(Round::Whole) | Err(_) => early_rounds = 0,
            }
            let outcome = round.map(drop);
            self.note_sync(&mirror, SyncKind::GroupOffsets, outcome);
            TokioNetwork::timeout(interval, asked).await;
        }
        self.positions.0.borrow_mut().remove(&*mirror);
        syncer.has_ended.set(true);
        syncer.changed.raise();
    }

    async fn keep_advancing(self: Rc<Self>, mirror: Rc<str>, syncer: Rc<Syncer>) {
        // A power loss may have taken records from under any position, so the first look is at all.
        let mut all = true;
        loop {
            let is_due = || syncer.may_hold.get() || syncer.has_ended.get();
            syncer.changed.until(is_due).await;
            if syncer.has_ended.get() {
                return;
            }
            syncer.may_hold.set(false);
            // The sync meets the same coordinators, and reports those that fail.
            let found = self.host.advance_positions(&mirror, all).await;
            all &= found.is_err();
            if found != Ok(false) {
                syncer.may_hold.set(true);
            }
            let interval = self.host.settings().mirror_group_offset_sync_interval;
            TokioNetwork::sleep(interval.min(ADVANCE_INTERVAL)).await;
        }
    }
}
