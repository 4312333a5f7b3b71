//! Work that looks at every group. It is done a part at a time, so that the shard goes on.

use std::collections::BTreeSet;

use doppel_runtime::limits::SWEPT_BYTES;

use super::context::{Context, Id};
use super::{Group, GroupCoordinator};

#[derive(Default)]
pub(super) struct Sweeps {
    /// When the next expiry begins, or when the one under way did.
    expiry_ms: Option<i64>,
    /// The group that it goes on from.
    expiring: Id,
    /// The image in which the topics that have offsets were last looked for.
    checked_version: Option<u64>,
    /// Those that it lacked, and the group that the removal of their offsets goes on from.
    deleted: Option<(BTreeSet<Id>, Id)>,
}

impl Sweeps {
    pub(super) fn shift(&mut self, by_ms: i64) {
        self.expiry_ms = self.expiry_ms.map(|it| it.saturating_add(by_ms));
    }
}

impl GroupCoordinator {
    /// Drops some offsets of deleted topics, and says whether it should be called again.
    pub fn catch_up(&mut self) -> bool {
        if let Some((topics, from)) = self.sweeps.deleted.take() {
            let rest = self.visit_some(&from, |group, cx| group.offsets.delete_topics(&topics, cx));
            self.sweeps.deleted = rest.map(|from| (topics, from));
            return true;
        }
        let image = &self.cx.image;
        if self.sweeps.checked_version.replace(image.version()) != Some(image.version()) {
            let topics = self.cx.offsets.take_deleted_topics(image);
            self.sweeps.deleted = (!topics.is_empty()).then(|| (topics, Id::default()));
        }
        self.sweeps.deleted.is_some()
    }

    /// It runs before any offset is read or written, so a topic never meets the offsets of an
    /// earlier one of its name, even if the node died between the deletion and the tombstones.
    pub(super) fn drop_offsets_of_deleted_topics(&mut self) {
        while self.catch_up() {}
    }

    pub(super) fn sweep_due_ms(&self) -> Option<i64> {
        let sweeps = &self.sweeps;
        let is_behind = sweeps.checked_version != Some(self.cx.image.version());
        match is_behind || sweeps.deleted.is_some() {
            true => Some(0),
            false => sweeps.expiry_ms,
        }
    }

    pub(super) fn schedule_expiry(&mut self) {
        let interval_ms = self.cx.settings.offsets_retention_check_ms;
        self.sweeps.expiry_ms = Some(self.cx.now_ms.saturating_add(interval_ms));
    }

    pub(super) fn expire_some(&mut self) {
        if self.sweeps.expiry_ms.is_some_and(|it| it <= self.cx.now_ms) {
            let from = std::mem::take(&mut self.sweeps.expiring);
            match self.visit_some(&from, Group::expire) {
                Some(from) => self.sweeps.expiring = from,
                None => self.schedule_expiry(),
            }
        }
    }

    /// Gives the first group that is left.
    fn visit_some(&mut self, from: &Id, act: impl Fn(&mut Group, &mut Context)) -> Option<Id> {
        let (mut ids, mut bytes, mut rest) = (Vec::new(), 0, None);
        for (id, group) in self.groups.range(from.clone()..) {
            if bytes >= SWEPT_BYTES {
                rest = Some(id.clone());
                break;
            }
            bytes += group.bytes(id);
            ids.push(id.clone());
        }
        ids.iter().for_each(|id| self.visit(id, &act));
        rest
    }
}
