//! The members of a share group (KIP-932).
//!
//! A partition may have many readers, so nobody has to give one up first: each member gets its target at its
//! next heartbeat. Which records they get is up to each partition's leader, in [`crate::share_partition`].

mod heartbeat;
mod record;

use std::rc::Rc;

use kafka_protocol::messages::TopicName;
use kafka_protocol::messages::share_group_describe_response::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};

use super::assignor::{Subscriber, Topic, by_topic, simple};
use super::consumer::{Members, PARTITION_BYTES, Refusal, out_of_room};
use super::context::{Context, Id, text};
use super::key::{Key, ShareKey};
use super::timers::Timer;

#[derive(Default)]
pub(super) struct ShareGroup {
    epoch: i32,
    /// The members' targets are of this epoch. They are not stored.
    target_epoch: i32,
    pub members: Members,
    /// Of the subscribed topics' IDs and sizes at this epoch.
    topics_hash: i64,
    /// The image in which that hash was last checked.
    checked_version: Option<u64>,
}

impl ShareGroup {
    pub fn new(cx: &Context) -> Self {
        Self {
            members: Members::of_group(&cx.group),
            ..Self::default()
        }
    }

    /// One without members, for offsets. Its record must come before theirs.
    pub fn create(cx: &mut Context) -> Self {
        let group = Self::new(cx);
        group.store_epoch(cx);
        group
    }

    /// Gives every member a whole session. If one had not reached its target, all get new ones.
    pub fn resume(&mut self, cx: &mut Context) {
        let members = self
            .members
            .iter()
            .map(|(id, it)| (id.clone(), it.current.clone()));
        let mut is_behind = false;
        for (id, current) in Vec::from_iter(members) {
            is_behind |= current.epoch != self.epoch;
            self.members.set_target(&id, current.assigned);
            renew_session(&id, cx);
        }
        self.target_epoch = self.epoch;
        if is_behind {
            self.follow_topics(true, cx);
        }
    }

    pub fn remove(&mut self, id: &Id, cx: &mut Context) {
        if self.members.remove(id).is_some() {
            for key in [ShareKey::Current, ShareKey::Subscription] {
                cx.delete(Key::Share(key(id.clone())));
            }
            cx.cancel(Timer::Session(id.clone()));
            self.follow_topics(true, cx);
        }
    }

    /// Only an empty group is dissolved.
    pub fn dissolve(self, cx: &mut Context) {
        assert!(self.members.is_empty());
        cx.delete(Key::Share(ShareKey::Epoch));
    }

    pub fn state(&self) -> &'static str {
        match self.members.is_empty() {
            true => "Empty",
            false => "Stable",
        }
    }

    pub fn describe(&self, cx: &Context) -> DescribedGroup {
        let members = self.members.iter().map(|(id, member)| {
            let subscription = &member.subscription;
            let names = subscription.topics.iter().map(|it| TopicName(text(it)));
            let topics = by_topic(&member.current.assigned).into_iter();
            let topics = topics.filter_map(|(id, indexes)| {
                let name = TopicName(text(&cx.image.topic_by_id(id)?.name));
                let topic = TopicPartitions::default().with_topic_id(id.0);
                Some(topic.with_topic_name(name).with_partitions(indexes))
            });
            Member::default()
                .with_member_id(text(id))
                .with_rack_id(subscription.rack.as_deref().map(text))
                .with_member_epoch(member.current.epoch)
                .with_client_id(text(&subscription.client_id))
                .with_client_host(text(&subscription.client_host))
                .with_subscribed_topic_names(names.collect())
                .with_assignment(Assignment::default().with_topic_partitions(topics.collect()))
        });
        DescribedGroup::default()
            .with_group_state(self.state().into())
            .with_group_epoch(self.epoch)
            .with_assignment_epoch(self.target_epoch)
            .with_assignor_name("simple".into())
            .with_members(members.collect())
    }

    /// Raises the epoch if `is_changed`, or if a subscribed topic has come, grown or gone.
    fn follow_topics(&mut self, is_changed: bool, cx: &mut Context) {
        let version = cx.image.version();
        if self.checked_version.replace(version) == Some(version) && !is_changed {
            return;
        }
        let hash = Topic::hash(&Topic::existing(self.members.topics.keys(), &cx.image));
        if is_changed || hash != self.topics_hash {
            (self.epoch, self.topics_hash) = (self.epoch.saturating_add(1), hash);
            self.store_epoch(cx);
        }
    }

    fn retarget(&mut self, cx: &Context) -> Result<(), Refusal> {
        if self.target_epoch >= self.epoch {
            return Ok(());
        }
        let existing = Topic::existing(self.members.topics.keys(), &cx.image);
        let (names, topics): (Vec<_>, Vec<_>) = existing.into_iter().unzip();
        let subscribers = Vec::from_iter(self.members.iter().map(|(id, member)| {
            let own = member.subscription.topics.iter();
            Subscriber {
                id,
                instance_id: None,
                topics: Rc::from_iter(own.filter_map(|name| names.binary_search(&name).ok())),
                previous: &member.target,
            }
        }));
        let targets = simple::assign(&topics, &subscribers);
        // Each partition will be in a target, and then in an assignment as well.
        let partitions = 2 * targets.iter().map(|it| it.len()).sum::<usize>();
        if !cx.fits(partitions.saturating_sub(self.members.partitions) * PARTITION_BYTES) {
            return Err(out_of_room());
        }
        let ids = Vec::from_iter(self.members.iter().map(|(id, _)| id.clone()));
        for (id, target) in ids.iter().zip(targets) {
            self.members.set_target(id, target);
        }
        self.target_epoch = self.epoch;
        Ok(())
    }
}

fn renew_session(id: &Id, cx: &mut Context) {
    cx.schedule(Timer::Session(id.clone()), cx.share_session().timeout_ms);
}
