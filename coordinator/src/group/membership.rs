//! What the three kinds of group have in common.

use super::classic::ClassicGroup;
use super::consumer::ConsumerGroup;
use super::context::Context;
use super::key::{Key, ShareKey};
use super::share::ShareGroup;
use super::timers::Timer;
use crate::Unreadable;

/// A group that only keeps offsets is an empty classic one, with no record of its own.
#[derive(Default)]
pub(super) enum Membership {
    #[default]
    Absent,
    Classic(Box<ClassicGroup>),
    Consumer(Box<ConsumerGroup>),
    /// It never becomes another kind, nor another kind this.
    Share(Box<ShareGroup>),
}

impl From<ClassicGroup> for Membership {
    fn from(group: ClassicGroup) -> Self {
        Self::Classic(Box::new(group))
    }
}

impl From<ConsumerGroup> for Membership {
    fn from(group: ConsumerGroup) -> Self {
        Self::Consumer(Box::new(group))
    }
}

impl From<ShareGroup> for Membership {
    fn from(group: ShareGroup) -> Self {
        Self::Share(Box::new(group))
    }
}

impl Membership {
    pub fn is_share(&self) -> bool {
        matches!(self, Self::Share(_))
    }

    /// The group's type and state, as ListGroups names them.
    pub fn type_and_state(&self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Absent => None,
            Self::Classic(group) => Some(("classic", group.state.name())),
            Self::Consumer(group) => Some(("consumer", group.state())),
            Self::Share(group) => Some(("share", group.state())),
        }
    }

    pub fn member_count(&self) -> usize {
        match self {
            Self::Absent => 0,
            Self::Classic(group) => group.members.len(),
            Self::Consumer(group) => group.members.len(),
            Self::Share(group) => group.members.len(),
        }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Absent => 0,
            Self::Classic(group) => group.bytes(),
            Self::Consumer(group) => group.bytes(),
            Self::Share(group) => group.members.bytes(),
        }
    }

    pub fn is_empty(&self) -> bool {
        match self {
            Self::Absent => true,
            Self::Classic(group) => group.is_empty(),
            Self::Consumer(group) => group.members.is_empty(),
            Self::Share(group) => group.members.is_empty(),
        }
    }

    pub fn subscribes_to(&self, topic: &str) -> bool {
        match self {
            Self::Absent => false,
            Self::Classic(group) => group.subscribes_to(topic),
            Self::Consumer(group) => group.subscribes_to(topic),
            Self::Share(group) => group.members.topics.count(topic) > 0,
        }
    }

    /// Ends the group's records, timers and waiting requests. Its offsets stay.
    pub fn dissolve(&mut self, cx: &mut Context) {
        match std::mem::take(self) {
            Self::Absent => {}
            Self::Classic(group) => group.dissolve(cx),
            Self::Consumer(group) => group.dissolve(cx),
            Self::Share(group) => group.dissolve(cx),
        }
        cx.cancel_all();
    }

    pub fn on_timer(&mut self, timer: Timer, cx: &mut Context) {
        match (&mut *self, timer) {
            (Self::Classic(group), timer) => group.on_timer(timer, cx),
            (Self::Consumer(group), Timer::Regexes) => group.resolve_regexes(cx),
            (_, Timer::Session(member) | Timer::Rebalance(member) | Timer::Sync(member)) => {
                tracing::info!("member {member:?} of group {:?} has timed out", cx.group);
                match self {
                    Self::Share(group) => group.remove(&member, cx),
                    _ => self.fence(&[member], cx),
                }
            }
            _ => {}
        }
    }

    /// A change of kind deletes all the old records in the batch that has the new ones. So whatever
    /// compaction has left of earlier kinds, the last value says which kind the group is.
    pub fn replay(
        &mut self,
        key: Key,
        value: Option<&[u8]>,
        cx: &Context,
    ) -> Result<(), Unreadable> {
        match (&mut *self, key, value) {
            (_, Key::Classic, Some(value)) => *self = ClassicGroup::decode(value)?.into(),
            (Self::Classic(_), Key::Classic, None)
            | (Self::Consumer(_), Key::Epoch, None)
            | (Self::Share(_), Key::Share(ShareKey::Epoch), None) => *self = Self::Absent,
            (Self::Share(group), Key::Share(key), value) => group.replay(key, value)?,
            (_, Key::Share(key), Some(_)) => {
                let mut group = ShareGroup::new(cx);
                group.replay(key, value)?;
                *self = group.into();
            }
            (Self::Consumer(group), key, value) => group.replay(key, value)?,
            (_, key, Some(_)) => {
                let mut group = ConsumerGroup::new(cx);
                group.replay(key, value)?;
                *self = group.into();
            }
            (_, _, None) => {}
        }
        Ok(())
    }
}
