//! How each of a mirror's syncs fares, for the log, `list` and `describe`.

use std::collections::BTreeMap;

use doppel_net::admin::SyncStatus;
use doppel_net::printable;
use doppel_runtime::limits::SYNC_NOTES;
use doppel_runtime::now_ms;
use serde::{Deserialize, Serialize};

use crate::{ControlHost, MirrorControl};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(in crate::control) enum SyncKind {
    Topics,
    Configs,
    GroupOffsets,
    Acls,
    Quotas,
}

impl SyncKind {
    pub(in crate::control) fn name(self) -> &'static str {
        match self {
            Self::Topics => "topics",
            Self::Configs => "configs",
            Self::GroupOffsets => "groupOffsets",
            Self::Acls => "acls",
            Self::Quotas => "quotas",
        }
    }
}

pub(in crate::control) type Syncs = BTreeMap<SyncKind, (SyncStatus, Notes)>;

/// What a sync has left out or held back.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(in crate::control) struct Notes {
    /// Each with its topic or group.
    named: Vec<(String, String)>,
    unnamed: usize,
}

impl Notes {
    pub(in crate::control) fn add(&mut self, topic: &str, text: &str) {
        if self.named.len() < SYNC_NOTES {
            self.named
                .push((topic.to_owned(), printable(text).into_owned()));
        } else {
            self.unnamed += 1;
        }
    }

    pub(in crate::control) fn about(&self, covers: impl Fn(&str) -> bool) -> Vec<String> {
        let named = self.named.iter().filter(|(topic, _)| covers(topic));
        let more = (self.unnamed > 0).then(|| {
            format!(
                "{} more topics, settings, groups, ACLs or quotas are skipped or held back",
                self.unnamed
            )
        });
        named.map(|(_, text)| text.clone()).chain(more).collect()
    }
}

impl<H: ControlHost> MirrorControl<H> {
    /// Counts and logs a sync's outcome, and keeps it for `list`.
    pub(in crate::control) fn note_sync(
        &self,
        mirror: &str,
        kind: SyncKind,
        outcome: Result<(), String>,
    ) {
        let name = kind.name();
        self.update_sync(mirror, kind, |status, _| {
            let was_failing = std::mem::replace(&mut status.failing, outcome.is_err());
            let Err(cause) = outcome else {
                if was_failing {
                    tracing::info!("the {name} sync of mirror {mirror} works again");
                }
                status.last_success_at = Some(now_ms());
                return;
            };
            let cause = printable(&cause).into_owned();
            if !was_failing || status.last_error.as_ref() != Some(&cause) {
                tracing::warn!(
                    "the {name} sync of mirror {mirror} failed, and is tried again: {cause}"
                );
            }
            status.failures += 1;
            (status.last_error, status.last_error_at) = (Some(cause), Some(now_ms()));
        });
    }

    /// Logs those that are new.
    pub(in crate::control) fn replace_notes(&self, mirror: &str, kind: SyncKind, notes: Notes) {
        self.update_sync(mirror, kind, |_, before| {
            for (_, text) in notes
                .named
                .iter()
                .filter(|note| !before.named.contains(note))
            {
                tracing::warn!("mirror {mirror}: {text}");
            }
            *before = notes;
        });
    }

    pub(in crate::control) fn syncs(&self, mirror: &str) -> Syncs {
        let syncs = self.refreshes.syncs.borrow();
        syncs.get(mirror).cloned().unwrap_or_default()
    }

    pub(in crate::control) fn forget_syncs(&self, mirror: &str) {
        self.refreshes.syncs.borrow_mut().remove(mirror);
    }

    /// For one that has been turned off.
    pub(super) fn forget_sync(&self, mirror: &str, kind: SyncKind) {
        if let Some(syncs) = self.refreshes.syncs.borrow_mut().get_mut(mirror) {
            syncs.remove(&kind);
        }
    }

    /// A sync may end after its mirror has been deleted, or has moved to another node.
    fn update_sync(
        &self,
        mirror: &str,
        kind: SyncKind,
        update: impl FnOnce(&mut SyncStatus, &mut Notes),
    ) {
        if self.is_node_of(mirror) {
            let mut syncs = self.refreshes.syncs.borrow_mut();
            let (status, notes) = syncs
                .entry(mirror.to_owned())
                .or_default()
                .entry(kind)
                .or_default();
            update(status, notes);
        }
    }
}

#[test]
fn notes_past_the_limit_are_counted() {
    let mut notes = Notes::default();
    (0..SYNC_NOTES).for_each(|_| notes.add("t", "skipped"));
    assert_eq!(notes.about(|_| true), ["skipped"; SYNC_NOTES]);
    notes.add("t", "skipped");
    assert!(notes.about(|_| true)[SYNC_NOTES].starts_with("1 more"));
}
