//! What only the memory of a mirror's node knows: how its syncs fare, and what they leave out.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use doppel_cluster::Topic;
use doppel_net::admin::SyncStatus;
use serde::{Deserialize, Serialize};

use super::permissions::is_denial;
use super::positions::SkippedGroup;
use super::refresh::{Notes, SyncKind, Syncs};
use super::{ControlHost, Errand, MirrorControl, Report};

#[derive(Default, Serialize, Deserialize)]
pub struct MirrorNotes {
    syncs: Syncs,
    /// Apart from the others, since a node of an earlier release cannot read their kinds.
    #[serde(default)]
    access_syncs: Syncs,
    /// By topic.
    gaps: BTreeMap<String, String>,
    /// Those of the last sync, if they were asked for.
    pub(super) skipped_groups: Vec<SkippedGroup>,
    /// When the source last answered, and why it has not since.
    pub(super) last_metadata_at: Option<i64>,
    pub(super) trouble: Option<String>,
    pub(super) reversal: Option<String>,
    /// A warning, if all the rest is empty because the node has not answered.
    pub(super) unknown: Option<String>,
}

impl MirrorNotes {
    /// Why some of a topic's records are not being fetched, whatever its partitions do.
    pub(super) fn gap(&self, topic: &Topic) -> Option<String> {
        self.gaps.get(&*topic.name).cloned()
    }

    /// Where these topics are not as the source has them, or why that is not known.
    pub(super) fn gaps<'a>(&self, topics: impl IntoIterator<Item = &'a Arc<Topic>>) -> Vec<String> {
        let (mut gaps, mut names) = (Vec::from_iter(self.unknown.clone()), BTreeSet::new());
        for topic in topics {
            gaps.extend(self.gap(topic));
            names.insert(&*topic.name);
        }
        gaps.extend(self.of(SyncKind::Configs, |topic| names.contains(topic)));
        gaps
    }

    /// Why discovery has left alone topics that the mirror selects.
    pub(super) fn skipped_topics(&self) -> Vec<String> {
        self.of(SyncKind::Topics, |_| true)
    }

    /// Why the last sync has left groups alone.
    pub(super) fn unsynced_groups(&self) -> Vec<String> {
        self.of(SyncKind::GroupOffsets, |_| true)
    }

    /// Where the settings of synced share groups are not the source's. It needs `skipped_groups`.
    pub(super) fn unsynced_share_settings(&self) -> Vec<String> {
        let is_synced = |group: &str| self.skipped_groups.iter().all(|it| it.group != group);
        self.of(SyncKind::GroupOffsets, is_synced)
    }

    /// The ACLs and quotas that the last syncs have left out.
    pub(super) fn unsynced_access(&self) -> Vec<String> {
        let kinds = [SyncKind::Acls, SyncKind::Quotas];
        kinds.map(|kind| self.of(kind, |_| true)).concat()
    }

    /// If the last sync of that kind has failed.
    pub(super) fn failure(&self, kind: SyncKind) -> Option<String> {
        let (status, _) = self.sync(kind).filter(|it| it.0.failing)?;
        let cause = status.last_error.as_deref().unwrap_or_default();
        Some(format!("the last {} sync failed: {cause}", kind.name()))
    }

    /// The syncs that fail for want of a permission, which no retry mends.
    pub(super) fn denials(&self) -> impl Iterator<Item = String> {
        let kinds = self.syncs.keys().chain(self.access_syncs.keys());
        let failures = kinds.filter_map(|&kind| self.failure(kind));
        failures.filter(|it| is_denial(it))
    }

    pub(super) fn sync_statuses(&self) -> Vec<SyncStatus> {
        let all = self.syncs.iter().chain(&self.access_syncs);
        all.filter(|(_, (status, _))| status.failing || status.last_success_at.is_some())
            .map(|(kind, (status, notes))| SyncStatus {
                name: kind.name().to_owned(),
                skipped: notes.about(|_| true),
                ..status.clone()
            })
            .collect()
    }

    /// After a failover no sync is tried again, so only their last successes still matter.
    pub(super) fn ended_sync_statuses(&self) -> Vec<SyncStatus> {
        let succeeded = self
            .sync_statuses()
            .into_iter()
            .filter(|it| it.last_success_at.is_some());
        let ended = succeeded.map(|status| SyncStatus {
            failing: false,
            last_error: None,
            last_error_at: None,
            ..status
        });
        ended.collect()
    }

    fn of(&self, kind: SyncKind, covers: impl Fn(&str) -> bool) -> Vec<String> {
        (self.sync(kind)).map_or_else(Vec::new, |(_, notes)| notes.about(covers))
    }

    fn sync(&self, kind: SyncKind) -> Option<&(SyncStatus, Notes)> {
        (self.syncs.get(&kind)).or_else(|| self.access_syncs.get(&kind))
    }
}

/// How this node's control core gets on with a mirror's source.
pub struct Contact {
    /// Whether the last attempt to ask it worked. `None` if this node has no need to ask.
    pub is_reachable: Option<bool>,
    /// None, unless this node does them. A failover of the whole mirror ends them.
    pub syncs: Vec<SyncStatus>,
}

impl<H: ControlHost> MirrorControl<H> {
    pub fn contact(&self, mirror: &str) -> Contact {
        let (answered_at_ms, trouble) = self.source_health(mirror);
        let has_stopped = (self.host.image().mirror(mirror)).is_some_and(|it| it.stopped);
        let is_asked = !self.topics_to_watch(mirror).is_empty();
        let notes = MirrorNotes {
            syncs: match self.is_node_of(mirror) && !has_stopped {
                true => self.syncs(mirror),
                false => Syncs::default(),
            },
            ..MirrorNotes::default()
        };
        Contact {
            is_reachable: (is_asked && (answered_at_ms.is_some() || trouble.is_some()))
                .then_some(trouble.is_none()),
            syncs: notes.sync_statuses(),
        }
    }

    /// It does without them once `limit_ms` has passed.
    pub(super) async fn notes(
        self: &Rc<Self>,
        mirror: &str,
        with_groups: bool,
        limit_ms: u64,
    ) -> MirrorNotes {
        let (errand, limit) = (
            Errand::Notes { with_groups },
            Duration::from_millis(limit_ms),
        );
        let cause = match self.ask_briefly(mirror, errand, limit).await {
            Ok(Report::Notes(notes)) => return *notes,
            other => other.and_then(Report::done).err().unwrap_or_default(),
        };
        MirrorNotes {
            unknown: Some(format!(
                "what the syncs of mirror '{mirror}' have skipped is not known: {cause}"
            )),
            ..MirrorNotes::default()
        }
    }

    pub(super) fn notes_here(&self, mirror: &str, with_groups: bool) -> MirrorNotes {
        let (image, view) = (self.host.image(), self.source_view(mirror));
        let gaps = image.topics_of(mirror);
        let gaps = gaps.filter_map(|topic| Some((view.gap(topic)?, topic.name.to_string())));
        let (last_metadata_at, trouble) = self.source_health(mirror);
        let mut syncs = self.syncs(mirror);
        MirrorNotes {
            access_syncs: syncs.split_off(&SyncKind::Acls),
            syncs,
            gaps: gaps.map(|(gap, topic)| (topic, gap)).collect(),
            skipped_groups: match with_groups {
                true => self.skipped_groups(mirror),
                false => Vec::new(),
            },
            last_metadata_at,
            trouble,
            reversal: self.reversal_note(mirror),
            unknown: None,
        }
    }
}
