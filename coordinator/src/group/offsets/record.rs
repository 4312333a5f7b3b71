//! Kafka's OffsetCommitValue.

use bytes::Bytes;
use doppel_runtime::TopicId;

use super::Committed;
use crate::Unreadable;
use crate::fields::Writer;
use crate::group::key::open_value;

const VERSION: i16 = 4;
/// The only version that has a time of expiry.
const EXPIRING_VERSION: i16 = 1;
const TOPIC_ID_TAG: u32 = 0;

impl Committed {
    pub(super) fn encode(&self, topic: TopicId) -> Bytes {
        if let Some(expire_ms) = self.expire_ms {
            return Writer::new(EXPIRING_VERSION, false)
                .fixed(self.offset.to_be_bytes())
                .text(&self.metadata)
                .fixed(self.commit_ms.to_be_bytes())
                .fixed(expire_ms.to_be_bytes())
                .finish();
        }
        Writer::new(VERSION, true)
            .fixed(self.offset.to_be_bytes())
            .fixed(self.leader_epoch.to_be_bytes())
            .text(&self.metadata)
            .fixed(self.commit_ms.to_be_bytes())
            .tags(&[(TOPIC_ID_TAG, Writer::tag().fixed(topic.0).finish())])
            .finish()
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<(Self, Option<TopicId>), Unreadable> {
        let (mut value, version) = open_value(bytes, &[EXPIRING_VERSION, VERSION], VERSION)?;
        let expires = version == EXPIRING_VERSION;
        let committed = Self {
            offset: value.i64()?,
            leader_epoch: if expires { -1 } else { value.i32()? },
            metadata: value.text()?.into(),
            commit_ms: value.i64()?,
            expire_ms: expires.then(|| value.i64()).transpose()?,
        };
        let mut tags = value.tags()?.into_iter();
        let topic = tags.find(|(tag, _)| *tag == TOPIC_ID_TAG);
        let topic = topic.map(|(_, mut content)| content.uuid().map(TopicId));
        Ok((committed, topic.transpose()?))
    }
}
