//! Groups and their offsets.
//!
//! A group has offsets, and members that speak the classic protocol (`classic/`), the consumer
//! protocol of KIP-848 (`consumer/`) or that of share groups (`share/`). The records are Kafka's own,
//! so that its tools read them.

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
mod share;
mod sweep;
mod tally;
#[cfg(test)]
mod tests;
mod timers;

use std::collections::BTreeMap;

use doppel_cluster::{GroupSettings, Image};
use doppel_runtime::limits::{COORDINATOR_BYTES, GROUP_TIMERS_AT_ONCE};

pub use self::admin::{Allowance, Census, Filter};
use self::classic::ClassicGroup;
pub use self::context::{Answer, Client};
use self::context::{Context, Id};
pub use self::embedded::subscribed_topics;
use self::key::Key;
use self::membership::Membership;
use self::offsets::Offsets;
pub use self::offsets::{
    Ceiling, Claim, History, LogEnd, Position, ShareFault, SourceGroups, SourceOffset,
    SourceOffsets, StartOffset, SyncOutcome,
};
use self::sweep::Sweeps;
use crate::memory::Share;
use crate::{Coordinator, Entry, Memory, Stored, Unreadable, Write};

/// What a group or a member is taken to weigh, beside its strings.
const OVERHEAD_BYTES: usize = 1024;
/// With less room for new groups, the log says so.
const WARNING_BYTES: usize = 256 << 10;

/// The groups of one partition of `__consumer_offsets`.
pub struct GroupCoordinator {
    groups: BTreeMap<Id, Group>,
    cx: Context,
    memory: Share,
    /// Whether the log has said that a limit is reached.
    has_warned: bool,
    sweeps: Sweeps,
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

    fn bare_bytes(id: &str) -> usize {
        OVERHEAD_BYTES + 4 * id.len()
    }

    fn bytes(&self, id: &str) -> usize {
        match self.exists() {
            true => Self::bare_bytes(id) + self.membership.bytes() + self.offsets.bytes(),
            false => 0,
        }
    }
}

impl GroupCoordinator {
    /// Member IDs are drawn from `seed`, so it must differ each time.
    pub fn new(settings: GroupSettings, memory: Memory, image: Image, seed: u64) -> Self {
        Self {
            groups: BTreeMap::new(),
            memory: Share::new(memory, settings.memory_bytes, COORDINATOR_BYTES),
            cx: Context::new(settings, image, seed),
            has_warned: false,
            sweeps: Sweeps::default(),
        }
    }

    pub fn image(&self) -> &Image {
        &self.cx.image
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
        let room_bytes = match group.exists() {
            true => Some(self.memory.room()),
            false => self.room_for_new_group(&id),
        };
        self.cx.enter(id.clone(), room_bytes);
        let result = act(&mut group, &mut self.cx);
        self.memory.replace(before, group.bytes(&id));
        if group.exists() {
            self.groups.insert(id, group);
        }
        result
    }

    fn room_for_new_group(&mut self, id: &str) -> Option<usize> {
        let room = self.memory.room_for_newcomer();
        if room < WARNING_BYTES && !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                "a group coordinator with {} groups is running out of room; delete unused groups, \
                 lower offsets.retention.minutes, or raise group.coordinator.memory.bytes",
                self.groups.len()
            );
        }
        room.checked_sub(Group::bare_bytes(id))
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
        for id in Vec::from_iter(self.groups.keys().cloned()) {
            self.visit(&id, |group, cx| match &mut group.membership {
                Membership::Absent => group.membership = ClassicGroup::new(cx).into(),
                Membership::Classic(classic) => classic.resume(cx),
                Membership::Consumer(consumer) => consumer.resume(cx),
                Membership::Share(share) => share.resume(cx),
            });
        }
        self.schedule_expiry();
    }

    fn deadline_ms(&self) -> Option<i64> {
        let due_ms = [self.cx.timers.next_ms(), self.sweep_due_ms()];
        due_ms.into_iter().flatten().min()
    }

    fn on_time(&mut self, now_ms: i64) {
        self.cx.now_ms = now_ms;
        self.cx.regex_work = 0;
        for _ in 0..GROUP_TIMERS_AT_ONCE {
            let Some((id, timer)) = self.cx.timers.pop_due(now_ms) else {
                break;
            };
            self.visit(&id, |group, cx| group.membership.on_timer(timer, cx));
        }
        if !self.catch_up() {
            self.expire_some();
        }
    }

    fn clock_stepped(&mut self, step_ms: i64) {
        self.cx.timers.shift(step_ms);
        self.sweeps.shift(step_ms);
    }

    fn take_writes(&mut self) -> Vec<Write> {
        self.cx.take_writes()
    }

    fn take_effects(&mut self) -> Vec<Answer> {
        std::mem::take(&mut self.cx.answers)
    }
}
