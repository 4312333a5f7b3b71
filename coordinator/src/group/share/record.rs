//! Kafka's ShareGroup*Value records. Each has only version 0.

use std::rc::Rc;

use super::ShareGroup;
use crate::Unreadable;
use crate::fields::Writer;
use crate::group::consumer::{
    Current, Member, Progress, Subscription, read_id, read_partitions, write_partitions,
};
use crate::group::context::{Context, Id};
use crate::group::key::{Key, ShareKey, open_value};

fn store(key: ShareKey, cx: &mut Context, write: impl FnOnce(&mut Writer)) {
    let mut value = Writer::new(0, true);
    write(&mut value);
    cx.write(Key::Share(key), value.tags(&[]).finish());
}

impl ShareGroup {
    pub(super) fn store_epoch(&self, cx: &mut Context) {
        store(ShareKey::Epoch, cx, |value| {
            value.fixed(self.epoch.to_be_bytes());
            value.fixed(self.topics_hash.to_be_bytes());
        });
    }

    pub(super) fn store_subscription(&self, id: &Id, cx: &mut Context) {
        let subscription = &self.members[id].subscription;
        store(ShareKey::Subscription(id.clone()), cx, |value| {
            value.optional_text(subscription.rack.as_deref());
            value
                .text(&subscription.client_id)
                .text(&subscription.client_host);
            value.array(subscription.topics.iter(), |it, name| _ = it.text(name));
        });
    }

    pub(super) fn store_current(&self, id: &Id, cx: &mut Context) {
        let current = &self.members[id].current;
        store(ShareKey::Current(id.clone()), cx, |value| {
            value.fixed(current.epoch.to_be_bytes());
            value.fixed(current.previous_epoch.to_be_bytes());
            value.fixed([Progress::Stable as u8]);
            write_partitions(value, &current.assigned);
        });
    }

    /// After compaction a member's records may come in any order, and tombstones may find nothing.
    pub fn replay(&mut self, key: ShareKey, bytes: Option<&[u8]>) -> Result<(), Unreadable> {
        let Some(bytes) = bytes else {
            match key {
                ShareKey::Subscription(id) => drop(self.members.remove(&id)),
                ShareKey::Current(id) if self.members.get(&id).is_some() => {
                    self.members.set_current(&id, Member::new().current);
                }
                ShareKey::Current(_) | ShareKey::Epoch => {}
            }
            return Ok(());
        };
        let value = &mut open_value(bytes, &[0], 0)?.0;
        match key {
            ShareKey::Epoch => (self.epoch, self.topics_hash) = (value.i32()?, value.i64()?),
            ShareKey::Subscription(id) => {
                let subscription = Subscription {
                    rack: value.optional_text()?.map(Id::from),
                    client_id: read_id(value)?,
                    client_host: read_id(value)?,
                    topics: Rc::new(value.array(read_id)?),
                    ..Subscription::default()
                };
                self.members.set_subscription(&id, subscription);
            }
            ShareKey::Current(id) => {
                let (epoch, previous_epoch, _state) = (value.i32()?, value.i32()?, value.i8()?);
                let current = Current {
                    epoch,
                    previous_epoch,
                    assigned: read_partitions(value)?,
                    ..Current::default()
                };
                self.members.set_current(&id, current);
            }
        }
        Ok(())
    }
}
