//! Consumer groups and their offsets.
//!
//! A group has offsets, and members that speak the classic protocol (`classic/`) or the consumer
//! protocol of KIP-848 (`consumer/`). The records are Kafka's own, so that its tools read them.

mod admin;
mod assignor;
mod classic;
mod classic_calls;
mod consumer;
mod consumer_calls;
mod context;
mod embedded;
mod identity;
mod key;
mod membership;
mod migration;
mod offsets;
mod tally;
#[cfg(test)]
mod tests;
mod timers;

use std::collections::BTreeMap;

use doppel_cluster::{GroupSettings, Image};
use doppel_runtime::limits::COORDINATOR_BYTES;

pub use self::admin::{Allowance, Filter};
use self::classic::ClassicGroup;
pub use self::context::{Answer, Client};
use self::context::{Context, Id};
use self::key::Key;
use self::membership::Membership;
use self::offsets::Offsets;
use crate::{Coordinator, Entry, Stored, Unreadable, Write};

/// What a group or a member is taken to weigh, beside its strings.
const OVERHEAD_BYTES: usize = 1024;

/// The groups of one partition of `__consumer_offsets`.
pub struct GroupCoordinator {
    groups: BTreeMap<Id, Group>,
    cx: Context,
    /// Of all groups.
    bytes: usize,
    next_expiry_ms: i64,
    /// The image in which the topics that have offsets were last looked for.
    swept_version: Option<u64>,
}

#[derive(Default)]
struct Group {
    membership: Membership,
    offsets: Offsets,
}

impl Group {
    fn exists(&self) -> bool {
        !matches!(self.membership, Membership::Absent) || !self.offsets.is_empty()
    }

    fn bytes(&self, id: &str) -> usize {
        match self.exists() {
            true => OVERHEAD_BYTES + 4 * id.len() + self.membership.bytes() + self.offsets.bytes(),
            false => 0,
        }
    }
}

impl GroupCoordinator {
    /// Member IDs are drawn from `seed`, so it must differ each time.
    pub fn new(settings: GroupSettings, image: Image, seed: u64) -> Self {
        Self {
            groups: BTreeMap::new(),
            cx: Context::new(settings, image, seed),
            bytes: 0,
            next_expiry_ms: i64::MAX,
            swept_version: None,
        }
    }

    /// It takes constant time. Each group catches up with the image at its next heartbeat.
    pub fn set_image(&mut self, image: &Image) {
        if image.version() != self.cx.image.version() {
            self.cx.image = image.clone();
        }
    }

    /// Every change to a group goes through here. One that does not exist is given as absent, and
    /// is kept only if `act` makes something of it.
    fn visit<R>(&mut self, id: &str, act: impl FnOnce(&mut Group, &mut Context) -> R) -> R {
        let found = self.groups.remove_entry(id);
        let (id, mut group) = found.unwrap_or_else(|| (id.into(), Group::default()));
        let before = group.bytes(&id);
        self.cx
            .enter(id.clone(), COORDINATOR_BYTES.saturating_sub(self.bytes));
        let result = act(&mut group, &mut self.cx);
        self.bytes = self.bytes - before + group.bytes(&id);
        if group.exists() {
            self.groups.insert(id, group);
        }
        result
    }

    fn visit_all(&mut self, mut act: impl FnMut(&mut Group, &mut Context)) {
        for id in Vec::from_iter(self.groups.keys().cloned()) {
            self.visit(&id, &mut act);
        }
    }

    fn schedule_expiry(&mut self) {
        let interval_ms = self.cx.settings.offsets_retention_check_ms;
        self.next_expiry_ms = self.cx.now_ms.saturating_add(interval_ms);
    }
}

impl Coordinator for GroupCoordinator {
    type Effect = Answer;

    fn replay(&mut self, stored: Stored) -> Result<(), Unreadable> {
        let (Entry { key, value }, transaction) = match stored {
            Stored::Entry { entry, transaction } => (entry, transaction),
            Stored::Marker {
                producer,
                committed,
            } => {
                self.end_transaction(producer, committed);
                return Ok(());
            }
        };
        let Some((id, key)) = Key::decode(&key)? else {
            return Ok(());
        };
        self.visit(&id, |group, cx| match key {
            Key::Offset(topic, index) => {
                let offsets = &mut group.offsets;
                offsets.replay(&topic, index, value.as_deref(), transaction, cx)
            }
            _ => group.membership.replay(key, value.as_deref(), cx),
        })
    }

    fn start(&mut self, now_ms: i64) {
        self.cx.now_ms = now_ms;
        self.visit_all(|group, cx| match &mut group.membership {
            Membership::Absent => group.membership = ClassicGroup::new(cx).into(),
            Membership::Classic(classic) => classic.resume(cx),
            Membership::Consumer(consumer) => consumer.resume(cx),
        });
        self.schedule_expiry();
    }

    fn deadline_ms(&self) -> Option<i64> {
        if self.swept_version != Some(self.cx.image.version()) {
            return Some(0);
        }
        let timer_ms = self.cx.timers.next_ms().unwrap_or(i64::MAX);
        Some(timer_ms.min(self.next_expiry_ms))
    }

    fn on_time(&mut self, now_ms: i64) {
        self.cx.now_ms = now_ms;
        self.cx.regex_work = 0;
        self.drop_offsets_of_deleted_topics();
        while let Some((id, timer)) = self.cx.timers.pop_due(now_ms) {
            self.visit(&id, |group, cx| group.membership.on_timer(timer, cx));
        }
        if self.next_expiry_ms <= now_ms {
            self.visit_all(Group::expire);
            self.schedule_expiry();
        }
    }

    fn take_writes(&mut self) -> Vec<Write> {
        self.cx.take_writes()
    }

    fn take_effects(&mut self) -> Vec<Answer> {
        std::mem::take(&mut self.cx.answers)
    }
}
