//! Finds the topics that have been deleted or replaced at the source, and tells all nodes.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::time::Instant;

use doppel_runtime::TopicId;

use super::Round;
use crate::control::news::News;
use crate::source_view::{Spell, is_gone, is_same_topic};
use crate::{ControlHost, MirrorControl};

/// Since when each refresh has missed a topic, by its ID here and its run.
pub(super) type Absences = HashMap<(TopicId, u32), Instant>;

impl<H: ControlHost> MirrorControl<H> {
    /// One answer may come from a broker that is behind. So it takes two, an interval apart however often
    /// commands ask for a refresh, and from different brokers where there are several.
    pub(super) async fn find_deletions(
        self: &Rc<Self>,
        round: &mut Round<'_>,
        absences: &mut Absences,
    ) -> Result<(), String> {
        let name = &round.mirror.name;
        let mut missing = self.topics_to_sync(name);
        let is_replaced = missing.iter().any(|local| {
            (round.metadata.topic(&local.name)).is_some_and(|found| !is_same_topic(found, local))
        });
        missing.retain(|local| {
            let found = round.metadata.topic(&local.name);
            found.is_none_or(|found| is_gone(found, local.partitions.len()))
        });
        if !missing.is_empty() {
            // The list of all topics also leaves out those that the mirror may not describe.
            let names = Vec::from_iter(missing.iter().map(|local| local.name.to_string()));
            let answer = round.source.metadata(Some(&names)).await;
            let answer = answer.map_err(|error| self.cause_at_source(name, &error))?;
            missing.retain(|local| {
                let found = answer.topic(&local.name);
                found.is_some_and(|found| is_gone(found, local.partitions.len()))
            });
            round.source.ask_elsewhere();
        }

        let interval = self.host.settings().mirror_metadata_refresh_interval;
        let (before, mut deleted) = (std::mem::take(absences), BTreeMap::new());
        for local in missing {
            let key = (local.id, local.run.number);
            let since = before.get(&key).copied();
            if since.is_some_and(|since| since.elapsed() >= interval) {
                let partitions = local.partitions.len();
                deleted.insert(local.name.to_string(), (Spell::of(&local), partitions));
            }
            absences.insert(key, since.unwrap_or_else(Instant::now));
        }
        if is_replaced || !before.is_empty() || !absences.is_empty() {
            let news = News {
                deleted: Some(deleted.clone()),
                ..News::default()
            };
            self.tell_others(name, news);
        }
        self.show_deleted(name, deleted);
        Ok(())
    }
}
