//! How a mirrored topic's settings follow its source's.

use std::collections::BTreeMap;

use super::TopicSettings;
use super::topic_declarations::{Copied, TOPIC};
use crate::NameList;

type Overrides = BTreeMap<String, String>;

impl TopicSettings {
    /// What turns a topic's overrides into those [`Self::copied_from_source`]. Settings that are not copied
    /// are the topic's own, and stay.
    pub fn changes_to_follow(
        current: &Overrides,
        copied: &Overrides,
        exclude: &NameList,
    ) -> BTreeMap<String, Option<String>> {
        let mut changes = BTreeMap::new();
        for topic in TOPIC.iter() {
            let name = topic.setting.name;
            let wanted = copied.get(name);
            // A value that is always copied is missing only if the source gave none that can be used. This
            // node's default might then keep less than the last one did.
            let follows = match topic.copied {
                Copied::Always => wanted.is_some(),
                Copied::IfOverridden => true,
                Copied::Never => false,
            };
            if follows && wanted != current.get(name) && !exclude.matches(name) {
                changes.insert(name.to_owned(), wanted.cloned());
            }
        }
        changes
    }

    /// If a new value would remove records sooner than these settings do, the value that keeps whatever
    /// either of them keeps.
    pub fn safer_than(&self, key: &str, value: &str) -> Option<String> {
        let current = match key {
            "cleanup.policy" => {
                let wants = |word| super::declaration::items(value).any(|item| item == word);
                let policies = [("compact", self.compacted), ("delete", self.deletes)];
                let wanted = || policies.into_iter().filter(|&(word, _)| wants(word));
                let common = Vec::from_iter(wanted().filter_map(|(word, has)| has.then_some(word)));
                return (common.len() < wanted().count()).then(|| common.join(","));
            }
            "retention.ms" => self.retention_ms.unwrap_or(-1),
            "retention.bytes" => self.retention_bytes.map_or(-1, |bytes| bytes as i64),
            "delete.retention.ms" => self.delete_retention_ms,
            "min.compaction.lag.ms" => self.min_compaction_lag_ms,
            _ => return None,
        };
        // Below 0 means no limit.
        let reach = |limit: i64| u64::try_from(limit).unwrap_or(u64::MAX);
        (reach(value.parse().ok()?) < reach(current)).then(|| current.to_string())
    }
}
