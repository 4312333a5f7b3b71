//! Subscriptions by regular expression.
//!
//! Matching looks at every topic, so it runs from a timer and never in a heartbeat, and only after
//! the image has changed. As in Kafka, it keeps to the topics that one member may describe.

use std::collections::BTreeSet;

use doppel_cluster::{MIRROR_STATE_TOPIC, Operation, ResourceType, Rights};

use super::{ConsumerGroup, re2};
use crate::group::OVERHEAD_BYTES;
use crate::group::context::{Context, Id};
use crate::group::key::Key;
use crate::group::timers::Timer;

/// An expression is matched again at most this often.
const INTERVAL_MS: i64 = 1000;
/// Once a step has matched this many names, the expressions that are left wait for the next step.
const STEP_WORK: usize = 100_000;
/// What compiling an expression counts as.
const COMPILE_WORK: usize = 5000;

pub(super) struct Matches {
    pub topics: BTreeSet<Id>,
    /// Of the image.
    pub version: i64,
    pub matched_ms: i64,
}

impl Matches {
    fn bytes(&self) -> usize {
        OVERHEAD_BYTES + self.topics.iter().map(|it| 64 + it.len()).sum::<usize>()
    }
}

impl ConsumerGroup {
    pub fn note_rights(&mut self, member: &Id, rights: &Rights, cx: &mut Context) {
        let has_regex = self.members[member].subscription.regex.is_some();
        if has_regex && self.rights.replace(rights.clone()).is_none() {
            self.schedule_regexes(cx);
        }
    }

    pub(super) fn schedule_regexes(&self, cx: &mut Context) {
        let regexes = self.members.regexes.keys();
        if let Some(wait_ms) = regexes.filter_map(|it| self.wait_ms(it, cx)).min() {
            match wait_ms {
                0 => cx.schedule(Timer::Regexes, 0),
                _ => cx.schedule_if_absent(Timer::Regexes, wait_ms),
            }
        }
    }

    /// How long until an expression is to be matched, unless it is up to date.
    fn wait_ms(&self, regex: &str, cx: &Context) -> Option<i32> {
        self.rights.as_ref()?;
        let Some(matches) = self.matches.get(regex) else {
            return Some(0);
        };
        let wait_ms =
            INTERVAL_MS - (cx.now_ms.saturating_sub(matches.matched_ms)).clamp(0, INTERVAL_MS);
        (matches.version != cx.image.version() as i64).then_some(wait_ms as i32)
    }

    pub fn resolve_regexes(&mut self, cx: &mut Context) {
        let mut is_changed = false;
        for regex in Vec::from_iter(self.members.regexes.keys().cloned()) {
            if self.wait_ms(&regex, cx) == Some(0) && cx.regex_work < STEP_WORK {
                cx.regex_work += COMPILE_WORK + cx.image.topic_count();
                is_changed |= self.resolve(&regex, cx);
            }
        }
        self.follow_topics(is_changed, cx);
        self.schedule_regexes(cx);
    }

    /// Says whether a member's topics have changed.
    fn resolve(&mut self, regex: &Id, cx: &mut Context) -> bool {
        let compiled = re2::compile(regex).ok();
        // An application that comes from Kafka does not expect to meet doppel's own topic.
        let names = cx.image.topics().map(|topic| &*topic.name);
        let names = names.filter(|&name| name != MIRROR_STATE_TOPIC);
        let names = names.filter(|name| {
            compiled
                .as_ref()
                .is_some_and(|it| it.is_match(name.as_bytes()))
        });
        let rights = self.rights.as_ref().expect("nothing is due without them");
        let names = names
            .filter(|name| rights.allow(&cx.image, Operation::Describe, ResourceType::Topic, name));
        let mut new = Matches {
            topics: names.map(Id::from).collect(),
            version: cx.image.version() as i64,
            matched_ms: cx.now_ms,
        };
        let old = self.matches.get(regex);
        if !cx.has_room(self.bytes(), old.map_or(0, Matches::bytes), new.bytes()) {
            tracing::warn!(
                "group {:?} has no room for the topics that {regex:?} matches; see docs/groups.md",
                cx.group
            );
            new.topics = old.map(|it| it.topics.clone()).unwrap_or_default();
        }
        let is_same = old.map(|old| old.topics == new.topics);
        // A member that has come from another expression still has that one's topics as its target.
        let has_leftovers = || {
            let mut members = self.members.iter().map(|(_, member)| member);
            members.any(|it| it.subscription.regex.as_ref() == Some(regex) && !it.target.is_empty())
        };
        let is_changed =
            is_same.map_or_else(|| !new.topics.is_empty() || has_leftovers(), |it| !it);
        if is_same != Some(true) {
            cx.write(Key::Regex(regex.clone()), new.encode());
        }
        self.set_matches(regex, Some(new));
        is_changed
    }

    pub(super) fn drop_unused_matches(&mut self, cx: &mut Context) {
        let unused = self.matches.keys();
        let unused = unused.filter(|regex| self.members.regexes.count(*regex) == 0);
        for regex in Vec::from_iter(unused.cloned()) {
            self.set_matches(&regex, None);
            cx.delete(Key::Regex(regex));
        }
    }

    pub(super) fn set_matches(&mut self, regex: &Id, matches: Option<Matches>) {
        self.matches_bytes -= self.matches.remove(regex).map_or(0, |old| old.bytes());
        if let Some(matches) = matches {
            self.matches_bytes += matches.bytes();
            self.matches.insert(regex.clone(), matches);
        }
    }
}
