//! A group's committed offsets, and those that wait for the end of a transaction. A share group's start
//! offsets are kept as committed ones, so they are synced, pulled back and deleted in the same way.

mod commit;
mod fetch;
mod outcomes;
mod pending;
mod position;
mod pull_back;
mod record;
mod removal;
mod share_admin;
mod share_progress;
mod sync;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use doppel_cluster::Topic;
use doppel_runtime::{PartitionId, ProducerId, TopicId};
use kafka_protocol::protocol::StrBytes;

use self::position::Synced;
pub use self::position::{History, LogEnd, Position};
pub use self::pull_back::Ceiling;
pub use self::share_admin::StartOffset;
use self::share_progress::Deliveries;
pub use self::share_progress::{Claim, ShareFault};
pub use self::sync::{SourceGroups, SourceOffset, SourceOffsets, SyncOutcome};
use super::context::{Context, Id};
use super::key::Key;
use super::{Group, GroupCoordinator};
use crate::{Producer, Unreadable};

/// What an offset is taken to weigh, beside its strings.
const OFFSET_BYTES: usize = 256;

#[derive(Clone, PartialEq)]
struct Committed {
    offset: i64,
    leader_epoch: i32,
    metadata: StrBytes,
    commit_ms: i64,
    /// Old clients may choose when an offset expires.
    expire_ms: Option<i64>,
    /// The number of its topic's run at the commit.
    run: u32,
    /// `None` for a client's commit.
    synced: Option<Box<Synced>>,
    /// Of a share group, once a leader has asked for its start offset.
    deliveries: Option<Box<Deliveries>>,
}

/// What is known of one partition. It is never empty.
#[derive(Default)]
struct Slot {
    committed: Option<Committed>,
    /// In the order of the log. Compaction keeps a key's last record, so an offset that was written
    /// before the committed one must never replace it: `None` stands for such an offset.
    pending: Vec<(ProducerId, Option<Committed>)>,
}

/// A slot that [`GroupCoordinator::find_slots`] has come to.
struct Found<'a> {
    id: &'a Id,
    group: &'a Group,
    topic: &'a Arc<Topic>,
    partition: PartitionId,
    slot: &'a Slot,
}

#[derive(Default)]
pub(super) struct Offsets {
    by_topic: BTreeMap<Id, BTreeMap<i32, Slot>>,
    bytes: usize,
}

/// The ways into the offsets of all groups.
#[derive(Default)]
pub(super) struct OffsetIndex {
    /// The group, topic and partition of each pending offset.
    transactions: BTreeMap<ProducerId, BTreeSet<(Id, Id, i32)>>,
    /// Which topic each name stood for at its last commit. A deleted topic's offsets are removed
    /// before the next commit, so all the offsets under one name are of that topic.
    topics: BTreeMap<Id, Incarnation>,
}

/// A deleted topic that is mirrored again has its old ID, and a coordinator may never see the image
/// between the two.
#[derive(Clone, Copy, Default)]
struct Incarnation {
    id: TopicId,
    /// 0 if it is not known.
    created_in: u64,
}

impl Incarnation {
    fn of(topic: &Topic) -> Self {
        let (id, created_in) = (topic.id, topic.created_in);
        Self { id, created_in }
    }

    fn is(self, topic: &Topic) -> bool {
        self.id == topic.id && (self.created_in == 0 || self.created_in >= topic.created_in)
    }
}

/// An offset's record has the names in its key.
fn weight(group: &str, topic: &str, metadata: &str) -> usize {
    OFFSET_BYTES + group.len() + topic.len() + metadata.len()
}

impl Committed {
    fn bytes(&self, group: &str, topic: &str) -> usize {
        weight(group, topic, &self.metadata) + self.deliveries.as_ref().map_or(0, |it| it.bytes())
    }
}

impl Slot {
    fn bytes(&self, group: &str, topic: &str) -> usize {
        let bytes = |it: Option<&Committed>| {
            it.map_or(weight(group, topic, ""), |it| it.bytes(group, topic))
        };
        let pending = self.pending.iter().map(|(_, it)| bytes(it.as_ref()));
        pending.sum::<usize>() + self.committed.as_ref().map_or(0, |it| bytes(Some(it)))
    }

    /// The offsets that an open transaction may yet commit, in the order of the log.
    fn open(&self) -> impl Iterator<Item = (ProducerId, &Committed)> {
        let pending = self.pending.iter();
        pending.filter_map(|(producer, it)| Some((*producer, it.as_ref()?)))
    }

    /// The committed offset, unless writing it again would overtake a transaction's.
    fn uncontested(&self) -> Option<&Committed> {
        let committed = self.committed.as_ref();
        committed.filter(|_| self.open().next().is_none())
    }

    /// Commits an offset that comes after the first `earlier` pending ones in the log.
    fn commit(&mut self, committed: Committed, earlier: usize) {
        self.committed = Some(committed);
        for (_, overtaken) in &mut self.pending[..earlier] {
            *overtaken = None;
        }
    }
}

impl Offsets {
    pub fn is_empty(&self) -> bool {
        self.by_topic.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn replay(
        &mut self,
        topic: &Id,
        index: i32,
        value: Option<&[u8]>,
        transaction: Option<ProducerId>,
        cx: &mut Context,
    ) -> Result<(), Unreadable> {
        let Some(value) = value else {
            self.forget(topic, index, cx);
            return Ok(());
        };
        let (committed, of) = Committed::decode(value)?;
        let of = of.or_else(|| cx.image.topic(topic).map(|it| Incarnation::of(it)));
        let topics = &mut cx.offsets.topics;
        topics.insert(topic.clone(), of.unwrap_or_default());
        self.put(topic, index, committed, transaction, cx);
        Ok(())
    }

    fn slot(&self, topic: &str, index: i32) -> Option<&Slot> {
        self.by_topic.get(topic)?.get(&index)
    }

    fn change(&mut self, group: &str, topic: &Id, index: i32, change: impl FnOnce(&mut Slot)) {
        let slots = self.by_topic.entry(topic.clone()).or_default();
        let slot = slots.entry(index).or_default();
        self.bytes -= slot.bytes(group, topic);
        change(slot);
        self.bytes += slot.bytes(group, topic);
        if slot.committed.is_none() && slot.pending.is_empty() {
            slots.remove(&index);
            if slots.is_empty() {
                self.by_topic.remove(topic);
            }
        }
    }

    fn put(
        &mut self,
        topic: &Id,
        index: i32,
        committed: Committed,
        transaction: Option<ProducerId>,
        cx: &mut Context,
    ) {
        self.change(&cx.group, topic, index, |slot| match transaction {
            None => slot.commit(committed, slot.pending.len()),
            Some(producer) => {
                slot.pending.retain(|(other, _)| *other != producer);
                slot.pending.push((producer, Some(committed)));
                let open = cx.offsets.transactions.entry(producer).or_default();
                open.insert((cx.group.clone(), topic.clone(), index));
            }
        });
    }

    /// Writes an offset that no request has brought.
    fn store(
        &mut self,
        topic: &Topic,
        index: i32,
        committed: Committed,
        transaction: Option<Producer>,
        cx: &mut Context,
    ) {
        let (name, of) = (Id::from(&*topic.name), Incarnation::of(topic));
        if transaction.is_some() {
            cx.end_batch(None);
        }
        cx.write(Key::Offset(name.clone(), index), committed.encode(of));
        match transaction {
            Some(_) => cx.end_batch(transaction),
            None => cx.allow_new_batch(),
        }
        cx.offsets.topics.insert(name.clone(), of);
        self.put(&name, index, committed, transaction.map(|it| it.id), cx);
    }

    fn forget(&mut self, topic: &Id, index: i32, cx: &mut Context) {
        self.change(&cx.group, topic, index, |slot| {
            for (producer, _) in std::mem::take(slot).pending {
                if let Some(open) = cx.offsets.transactions.get_mut(&producer) {
                    open.remove(&(cx.group.clone(), topic.clone(), index));
                }
            }
        });
    }

    /// Pending offsets go too.
    fn delete(&mut self, topic: &Id, index: i32, cx: &mut Context) {
        if self.slot(topic, index).is_some() {
            self.forget(topic, index, cx);
            cx.delete(Key::Offset(topic.clone(), index));
            cx.allow_new_batch();
        }
    }
}

impl GroupCoordinator {
    /// Looks at every group's slots in the topics that are `wanted`.
    fn find_slots<T>(
        &mut self,
        wanted: impl Fn(&Topic) -> bool,
        mut pick: impl FnMut(Found<'_>) -> Option<T>,
    ) -> Vec<T> {
        self.drop_offsets_of_deleted_topics();
        let mut picked = Vec::new();
        for (id, group) in &self.groups {
            for (name, slots) in &group.offsets.by_topic {
                let Some(topic) = self.cx.image.topic(name).filter(|it| wanted(it)) else {
                    continue;
                };
                picked.extend(slots.iter().filter_map(|(&index, slot)| {
                    let partition = PartitionId {
                        topic: topic.id,
                        index,
                    };
                    pick(Found {
                        id,
                        group,
                        topic,
                        partition,
                        slot,
                    })
                }));
            }
        }
        picked
    }

    pub(super) fn end_transaction(&mut self, producer: ProducerId, is_committed: bool) {
        let end = |slot: &mut Slot| {
            let place = slot.pending.iter().position(|(it, _)| *it == producer);
            let place = place.expect("the index lists what is pending");
            if let ((_, Some(committed)), true) = (slot.pending.remove(place), is_committed) {
                slot.commit(committed, place);
            }
        };
        let open = self.cx.offsets.transactions.remove(&producer);
        for (id, topic, index) in open.unwrap_or_default() {
            self.visit(&id, |group, _| {
                group.offsets.change(&id, &topic, index, end)
            });
        }
    }
}
