//! Which of a source topic's settings its mirror gets.

use std::collections::BTreeMap;

use super::TopicSettings;
use super::topic_declarations::{Copied, TopicSetting};
use crate::NameList;
use crate::quoted::Quoted;

/// Until Kafka 3.6 one limit covered both directions. From then to 3.9 it stood in for either of
/// its successors that was left unlimited.
const OLD_TIMESTAMP_LIMIT: &str = "message.timestamp.difference.max.ms";
const TIMESTAMP_LIMITS: [&str; 2] = [
    "message.timestamp.before.max.ms",
    "message.timestamp.after.max.ms",
];
/// The skipped settings that are named for one topic. The rest are counted.
const NAMED_SKIPS: usize = 32;

impl TopicSettings {
    /// The overrides for a mirrored topic, and a line for each setting that had to be skipped.
    ///
    /// An entry is a name, its value, and whether that is a topic override on the source. What is
    /// left out on purpose, by rule or by `exclude`, is not reported.
    pub fn copied_from_source<'a>(
        entries: impl IntoIterator<Item = (&'a str, Option<&'a str>, bool)>,
        exclude: &NameList,
    ) -> (BTreeMap<String, String>, Vec<String>) {
        let mut copy = Copy::default();
        let mut old_limit = None;
        for (name, value, overridden) in entries {
            if exclude.matches(name) || name.starts_with("mirror.") || name.contains(".throttled.")
            {
                continue;
            }
            match TopicSetting::find(name) {
                Some(topic) if topic.copied == Copied::Never => {}
                Some(topic) if topic.copied == Copied::Always || overridden => {
                    copy.take(topic, value)
                }
                None if name == OLD_TIMESTAMP_LIMIT => old_limit = value,
                None if overridden => copy.skip(format!("{} is not a setting here", Quoted(name))),
                _ => {}
            }
        }
        let unlimited = i64::MAX.to_string();
        for topic in TIMESTAMP_LIMITS.into_iter().filter_map(TopicSetting::find) {
            let name = topic.setting.name;
            let unset = copy
                .configs
                .get(name)
                .is_none_or(|value| *value == unlimited);
            if old_limit.is_some() && unset && !exclude.matches(name) {
                copy.take(topic, old_limit);
            }
        }
        if copy.unnamed_skips > 0 {
            copy.skipped
                .push(format!("{} more settings", copy.unnamed_skips));
        }
        (copy.configs, copy.skipped)
    }
}

#[derive(Default)]
struct Copy {
    configs: BTreeMap<String, String>,
    skipped: Vec<String>,
    unnamed_skips: usize,
}

impl Copy {
    fn take(&mut self, topic: &TopicSetting, value: Option<&str>) {
        let name = topic.setting.name;
        let Some(mut value) = value else {
            return self.skip(format!("the source gave no value for {name}"));
        };
        // Old brokers take any negative time as "for ever". Skipping it would mean a week.
        if name == "retention.ms" && value.trim().parse().is_ok_and(|ms: i64| ms < 0) {
            value = "-1";
        }
        match topic.setting.check(value) {
            Ok(value) => _ = self.configs.insert(name.to_owned(), value),
            Err(error) => self.skip(error.to_string()),
        }
    }

    fn skip(&mut self, reason: String) {
        if self.skipped.len() < NAMED_SKIPS {
            self.skipped.push(reason);
        } else {
            self.unnamed_skips += 1;
        }
    }
}
