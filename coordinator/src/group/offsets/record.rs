//! Kafka's OffsetCommitValue. What mirrors and share groups add is in tagged fields, which Kafka's tools
//! pass over.

use bytes::Bytes;
use doppel_runtime::{LeaderEpoch, Offset, TopicId};

use super::{Committed, Deliveries, Incarnation, Position, Synced};
use crate::Unreadable;
use crate::fields::{Reader, Writer};
use crate::group::key::open_value;

const VERSION: i16 = 4;
/// The only version that has a time of expiry. It has neither an epoch nor tags.
const EXPIRING_VERSION: i16 = 1;
const TOPIC_ID_TAG: u32 = 0;
// Far above those that Kafka will come to use.
const RUN_TAG: u32 = 10_000;
const EXPIRY_TAG: u32 = 10_001;
const SYNCED_TAG: u32 = 10_002;
const CREATION_TAG: u32 = 10_003;
const DELIVERIES_TAG: u32 = 10_004;

impl Committed {
    pub(super) fn encode(&self, topic: Incarnation) -> Bytes {
        if let (Some(expire_ms), 0, -1) = (self.expire_ms, self.run, self.leader_epoch) {
            return Writer::new(EXPIRING_VERSION, false)
                .fixed(self.offset.to_be_bytes())
                .text(&self.metadata)
                .fixed(self.commit_ms.to_be_bytes())
                .fixed(expire_ms.to_be_bytes())
                .finish();
        }
        let tag = |tag: u32, content: &[u8]| (tag, Bytes::copy_from_slice(content));
        let mut tags = vec![tag(TOPIC_ID_TAG, topic.id.0.as_bytes())];
        tags.extend((self.run != 0).then(|| tag(RUN_TAG, &self.run.to_be_bytes())));
        tags.extend(self.expire_ms.map(|it| tag(EXPIRY_TAG, &it.to_be_bytes())));
        tags.extend(self.synced.as_ref().map(|it| (SYNCED_TAG, it.encode())));
        let created_in = Some(topic.created_in).filter(|&it| it != 0);
        tags.extend(created_in.map(|it| tag(CREATION_TAG, &it.to_be_bytes())));
        tags.extend(
            self.deliveries
                .as_ref()
                .map(|it| (DELIVERIES_TAG, it.encode())),
        );
        Writer::new(VERSION, true)
            .fixed(self.offset.to_be_bytes())
            .fixed(self.leader_epoch.to_be_bytes())
            .text(&self.metadata)
            .fixed(self.commit_ms.to_be_bytes())
            .tags(&tags)
            .finish()
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<(Self, Option<Incarnation>), Unreadable> {
        let (mut value, version) = open_value(bytes, &[EXPIRING_VERSION, VERSION], VERSION)?;
        let expires = version == EXPIRING_VERSION;
        let mut committed = Self {
            offset: value.i64()?,
            leader_epoch: if expires { -1 } else { value.i32()? },
            metadata: value.text()?.into(),
            commit_ms: value.i64()?,
            expire_ms: expires.then(|| value.i64()).transpose()?,
            run: 0,
            synced: None,
            deliveries: None,
        };
        let (mut topic, mut created_in) = (None, 0);
        for (tag, mut content) in value.tags()? {
            match tag {
                TOPIC_ID_TAG => topic = Some(TopicId(content.uuid()?)),
                RUN_TAG => committed.run = content.i32()? as u32,
                EXPIRY_TAG => committed.expire_ms = Some(content.i64()?),
                SYNCED_TAG => committed.synced = Some(Box::new(Synced::decode(&mut content)?)),
                CREATION_TAG => created_in = content.i64()? as u64,
                DELIVERIES_TAG => {
                    committed.deliveries = Some(Box::new(Deliveries::decode(&mut content)?))
                }
                _ => {}
            }
        }
        Ok((committed, topic.map(|id| Incarnation { id, created_in })))
    }
}

impl Synced {
    fn encode(&self) -> Bytes {
        let mut content = Writer::tag();
        content.fixed([self.is_ageing, self.cut.is_some(), self.is_cut_new].map(u8::from));
        for Position { offset, epoch } in std::iter::once(self.source).chain(self.cut) {
            content.fixed(offset.0.to_be_bytes());
            content.fixed(epoch.0.to_be_bytes());
        }
        content.finish()
    }

    fn decode(content: &mut Reader) -> Result<Self, Unreadable> {
        let mut flag = || content.i8().map(|it| it != 0);
        let (is_ageing, has_cut, is_cut_new) = (flag()?, flag()?, flag()?);
        let mut position = || {
            let (offset, epoch) = (Offset(content.i64()?), LeaderEpoch(content.i32()?));
            Ok::<_, Unreadable>(Position { offset, epoch })
        };
        Ok(Self {
            source: position()?,
            cut: has_cut.then(position).transpose()?,
            is_cut_new,
            is_ageing,
        })
    }
}
