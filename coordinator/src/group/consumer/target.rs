//! The group's epoch, and the target assignment that follows it.

use std::collections::BTreeSet;
use std::rc::Rc;

use doppel_cluster::Assignor;

use super::arrival::out_of_room;
use super::members::PARTITION_BYTES;
use super::{ConsumerGroup, Member, Refusal};
use crate::group::assignor::{self, Subscriber, Topic};
use crate::group::context::{Context, Id};

impl ConsumerGroup {
    /// Raises the epoch if `is_changed`, or if a subscribed topic has come, grown or gone. Between
    /// images it costs nothing.
    pub fn follow_topics(&mut self, is_changed: bool, cx: &mut Context) {
        let version = Some(cx.image.version());
        if !is_changed && self.checked_version == version {
            return;
        }
        if std::mem::replace(&mut self.checked_version, version) != version {
            self.schedule_regexes(cx);
        }
        let hash = self.hash_topics(cx);
        if is_changed || hash != self.topics_hash {
            (self.epoch, self.topics_hash) = (self.epoch.saturating_add(1), hash);
            self.store_epoch(cx);
        }
    }

    /// For a group that has just been converted, and whose assignment fits the topics as they are.
    pub fn accept_topics(&mut self, cx: &Context) {
        self.topics_hash = self.hash_topics(cx);
    }

    /// The one that most members ask for.
    pub(super) fn assignor(&self, cx: &Context) -> Assignor {
        let (allowed, wanted) = (&cx.settings.assignors, self.members.assignors.winner());
        let wanted = wanted.and_then(|name| allowed.iter().find(|it| it.name() == &**name));
        *wanted.unwrap_or(&allowed[0])
    }

    /// Runs the assignor, if the target is of an earlier epoch.
    pub fn retarget(&mut self, cx: &mut Context) -> Result<(), Refusal> {
        if self.target_epoch >= self.epoch {
            return Ok(());
        }
        let (names, topics): (Vec<_>, Vec<_>) = self.topics(cx).into_iter().unzip();
        // Each partition will be in a target, and then in an assignment as well.
        let partitions = 2 * topics
            .iter()
            .map(|it| it.partitions as usize)
            .sum::<usize>();
        if !cx.fits(partitions.saturating_sub(self.members.partitions) * PARTITION_BYTES) {
            return Err(out_of_room());
        }
        let count = self.members.len();
        let are_alike = self.members.topics.all_are(count) && self.members.regexes.all_are(count);
        let all: Rc<[usize]> = (0..topics.len()).collect();
        let subscribers = Vec::from_iter(self.members.iter().map(|(id, member)| Subscriber {
            id,
            instance_id: member.subscription.instance_id.as_deref(),
            topics: match are_alike {
                true => all.clone(),
                false => self.places_of(member, &names),
            },
            previous: &member.target,
        }));
        let targets = assignor::assign(self.assignor(cx), &topics, &subscribers);
        let changed = (self.members.iter().zip(targets))
            .filter(|((_, member), target)| member.target != *target)
            .map(|((id, _), target)| (id.clone(), target));
        for (id, target) in Vec::from_iter(changed) {
            self.members.set_target(&id, target);
            self.store_target(&id, cx);
        }
        self.target_epoch = self.epoch;
        self.store_target_epoch(cx);
        Ok(())
    }

    /// The subscribed topics that exist, sorted by name.
    fn topics(&self, cx: &Context) -> Vec<(&Id, Topic)> {
        // A log may hold the matches of an expression that no member has.
        let used = self.members.regexes.keys();
        let matched = (used.filter_map(|it| self.matches.get(it))).flat_map(|it| &it.topics);
        let names = BTreeSet::from_iter(self.members.topics.keys().chain(matched));
        Topic::existing(names, &cx.image)
    }

    fn places_of(&self, member: &Member, names: &[&Id]) -> Rc<[usize]> {
        let (named, regex) = (&member.subscription.topics, &member.subscription.regex);
        let matches = regex.as_ref().and_then(|regex| self.matches.get(regex));
        let own = named
            .iter()
            .chain(matches.into_iter().flat_map(|it| &it.topics));
        let places = own.filter_map(|name| names.binary_search(&name).ok());
        BTreeSet::from_iter(places).into_iter().collect()
    }

    fn hash_topics(&self, cx: &Context) -> i64 {
        Topic::hash(&self.topics(cx))
    }
}
