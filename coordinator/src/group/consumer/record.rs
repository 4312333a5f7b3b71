//! Kafka's ConsumerGroup*Value records. Each has only version 0.

use std::rc::Rc;

use bytes::Bytes;
use doppel_runtime::{PartitionId, TopicId};

use super::regexes::Matches;
use super::{ClassicTerms, ConsumerGroup, Current, Member, Progress, Subscription};
use crate::Unreadable;
use crate::fields::{Reader, Writer};
use crate::group::assignor::{Assignment, by_topic};
use crate::group::classic::Protocol;
use crate::group::context::{Context, Id};
use crate::group::key::{Key, open_value};

/// Opens a struct that may be null, and is not.
const PRESENT: u8 = 1;

fn value() -> Writer {
    Writer::new(0, true)
}

impl ConsumerGroup {
    pub fn store(&self, cx: &mut Context) {
        self.store_epoch(cx);
        self.store_target_epoch(cx);
        for (id, _) in self.members.iter() {
            self.store_member(id, cx);
        }
    }

    pub(super) fn store_member(&self, id: &Id, cx: &mut Context) {
        self.store_subscription(id, cx);
        self.store_target(id, cx);
        self.store_current(id, cx);
    }

    pub(super) fn store_epoch(&self, cx: &mut Context) {
        let hash = Writer::tag().fixed(self.topics_hash.to_be_bytes()).finish();
        let value = value()
            .fixed(self.epoch.to_be_bytes())
            .tags(&[(0, hash)])
            .finish();
        cx.write(Key::Epoch, value);
    }

    pub(super) fn store_target_epoch(&self, cx: &mut Context) {
        let value = value()
            .fixed(self.target_epoch.to_be_bytes())
            .tags(&[])
            .finish();
        cx.write(Key::TargetEpoch, value);
    }

    pub(super) fn store_subscription(&self, id: &Id, cx: &mut Context) {
        let subscription = &self.members[id].subscription;
        let classic = subscription
            .classic
            .as_ref()
            .map(|terms| (0, terms.encode()));
        let value = value()
            .optional_text(subscription.instance_id.as_deref())
            .optional_text(subscription.rack.as_deref())
            .text(&subscription.client_id)
            .text(&subscription.client_host)
            .array(subscription.topics.iter(), |it, name| _ = it.text(name))
            .text(subscription.regex.as_deref().unwrap_or_default())
            .fixed(subscription.rebalance_timeout_ms.to_be_bytes())
            .optional_text(subscription.assignor.as_deref())
            .tags(classic.as_slice())
            .finish();
        cx.write(Key::Subscription(id.clone()), value);
    }

    pub(super) fn store_target(&self, id: &Id, cx: &mut Context) {
        let mut value = value();
        write_partitions(&mut value, &self.members[id].target);
        cx.write(Key::Target(id.clone()), value.tags(&[]).finish());
    }

    pub(super) fn store_current(&self, id: &Id, cx: &mut Context) {
        let (current, mut value) = (&self.members[id].current, value());
        value
            .fixed(current.epoch.to_be_bytes())
            .fixed(current.previous_epoch.to_be_bytes())
            .fixed([current.progress as u8]);
        write_partitions(&mut value, &current.assigned);
        write_partitions(&mut value, &current.revoking);
        cx.write(Key::Current(id.clone()), value.tags(&[]).finish());
    }

    /// After compaction a member's records may come in any order, and tombstones may find nothing.
    pub fn replay(&mut self, key: Key, bytes: Option<&[u8]>) -> Result<(), Unreadable> {
        let Some(bytes) = bytes else {
            match key {
                Key::Subscription(id) => drop(self.members.remove(&id)),
                Key::Target(id) if self.members.get(&id).is_some() => {
                    self.members.set_target(&id, Assignment::new());
                }
                Key::Current(id) if self.members.get(&id).is_some() => {
                    self.members.set_current(&id, Member::new().current);
                }
                Key::TargetEpoch => self.target_epoch = 0,
                Key::Regex(regex) => self.set_matches(&regex, None),
                _ => {}
            }
            return Ok(());
        };
        let (mut value, _) = open_value(bytes, &[0], 0)?;
        let value = &mut value;
        match key {
            Key::Epoch => {
                self.epoch = value.i32()?;
                self.topics_hash = first_tag(value)?.map_or(Ok(0), |mut tag| tag.i64())?;
            }
            Key::TargetEpoch => self.target_epoch = value.i32()?,
            Key::Subscription(id) => self
                .members
                .set_subscription(&id, read_subscription(value)?),
            Key::Target(id) => self.members.set_target(&id, read_partitions(value)?),
            Key::Current(id) => self.members.set_current(&id, read_current(value)?),
            Key::Regex(regex) => {
                let matches = Matches {
                    topics: value.array(read_id)?,
                    version: value.i64()?,
                    matched_ms: value.i64()?,
                };
                self.set_matches(&regex, Some(matches));
            }
            Key::Offset(..) | Key::Classic | Key::Share(_) => {}
        }
        Ok(())
    }
}

impl Matches {
    pub(super) fn encode(&self) -> Bytes {
        value()
            .array(&self.topics, |it, name| _ = it.text(name))
            .fixed(self.version.to_be_bytes())
            .fixed(self.matched_ms.to_be_bytes())
            .tags(&[])
            .finish()
    }
}

impl ClassicTerms {
    fn encode(&self) -> Bytes {
        Writer::tag()
            .fixed([PRESENT])
            .fixed(self.session_timeout_ms.to_be_bytes())
            .array(self.protocols.iter(), |it, protocol| {
                it.text(&protocol.name).blob(&protocol.metadata).tags(&[]);
            })
            .tags(&[])
            .finish()
    }

    fn decode(mut tag: Reader) -> Result<Option<Self>, Unreadable> {
        if tag.i8()? != PRESENT as i8 {
            return Ok(None);
        }
        let session_timeout_ms = tag.i32()?;
        let protocols: Rc<[Protocol]> = tag.array(|it| {
            let (name, metadata) = (read_id(it)?, it.blob()?);
            it.tags().map(|_| Protocol { name, metadata })
        })?;
        if protocols.is_empty() {
            return Err(Unreadable("its member has no protocol".to_owned()));
        }
        Ok(Some(Self {
            session_timeout_ms,
            protocols,
        }))
    }
}

pub fn read_id(value: &mut Reader) -> Result<Id, Unreadable> {
    value.text().map(Id::from)
}

fn first_tag<'a>(value: &mut Reader<'a>) -> Result<Option<Reader<'a>>, Unreadable> {
    let mut tags = value.tags()?.into_iter();
    Ok(tags.find_map(|(tag, content)| (tag == 0).then_some(content)))
}

fn read_subscription(value: &mut Reader) -> Result<Subscription, Unreadable> {
    Ok(Subscription {
        instance_id: value.optional_text()?.map(Id::from),
        rack: value.optional_text()?.map(Id::from),
        client_id: read_id(value)?,
        client_host: read_id(value)?,
        topics: Rc::new(value.array(read_id)?),
        regex: value
            .optional_text()?
            .filter(|it| !it.is_empty())
            .map(Id::from),
        rebalance_timeout_ms: value.i32()?,
        assignor: value.optional_text()?.map(Id::from),
        classic: first_tag(value)?.map_or(Ok(None), ClassicTerms::decode)?,
    })
}

fn read_current(value: &mut Reader) -> Result<Current, Unreadable> {
    Ok(Current {
        epoch: value.i32()?,
        previous_epoch: value.i32()?,
        progress: match value.i8()? {
            0 => Progress::Stable,
            1 => Progress::Revoking,
            2 => Progress::Waiting,
            other => return Err(Unreadable(format!("its member has the state {other}"))),
        },
        assigned: read_partitions(value)?,
        revoking: read_partitions(value)?,
    })
}

pub fn write_partitions(value: &mut Writer, partitions: &Assignment) {
    value.array(by_topic(partitions), |topic, (id, indexes)| {
        topic
            .fixed(id.0)
            .array(indexes, |it, index| _ = it.fixed(index.to_be_bytes()))
            .tags(&[]);
    });
}

pub fn read_partitions(value: &mut Reader) -> Result<Assignment, Unreadable> {
    let topics: Vec<Vec<PartitionId>> = value.array(|value| {
        let topic = TopicId(value.uuid()?);
        let partitions = value.array(|it| it.i32().map(|index| PartitionId { topic, index }))?;
        value.tags().map(|_| partitions)
    })?;
    Ok(topics.into_iter().flatten().collect())
}
