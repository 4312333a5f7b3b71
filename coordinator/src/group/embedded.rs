//! What consumers put inside the classic protocol's metadata and assignments.

use std::collections::BTreeSet;

use bytes::Bytes;
use doppel_cluster::Image;
use doppel_runtime::PartitionId;

use super::assignor::{Assignment, by_topic};
use super::context::Id;
use crate::Unreadable;
use crate::fields::{Reader, Writer};

pub(super) const CONSUMER: &str = "consumer";

/// Later versions only add fields at the end.
const NEWEST_VERSION: i16 = 3;

pub(super) struct EmbeddedSubscription {
    pub topics: BTreeSet<Id>,
    pub owned: Assignment,
    pub rack: Option<Id>,
}

impl EmbeddedSubscription {
    pub fn read(metadata: &[u8], image: &Image) -> Result<Self, Unreadable> {
        let mut fields = Reader::new(metadata);
        let version = read_version(&mut fields)?;
        let topics = fields.array(|it| it.text().map(Id::from))?;
        let _user_data = fields.blob()?;
        let (mut owned, mut rack) = (Assignment::new(), None);
        if version >= 1 {
            owned = read_partitions(&mut fields, image)?;
        }
        if version >= 2 {
            let _generation = fields.i32()?;
        }
        if version >= 3 {
            rack = fields.optional_text()?.filter(|rack| !rack.is_empty());
        }
        Ok(Self {
            topics,
            owned,
            rack: rack.map(Id::from),
        })
    }
}

/// Reads only what every version has, whatever version the metadata claims.
pub fn subscribed_topics(metadata: &[u8]) -> Result<BTreeSet<Id>, Unreadable> {
    let mut fields = Reader::new(metadata);
    fields.i16()?;
    let topics = fields.array(|it| it.text().map(Id::from))?;
    fields.blob().map(|_user_data| topics)
}

/// The partitions, and the assignor's own data.
pub(super) fn read_assignment(
    assignment: &[u8],
    image: &Image,
) -> Result<(Assignment, Bytes), Unreadable> {
    let mut fields = Reader::new(assignment);
    read_version(&mut fields)?;
    Ok((read_partitions(&mut fields, image)?, fields.blob()?))
}

/// In the version of the member's `metadata`.
pub(super) fn write_assignment(assignment: &Assignment, metadata: &[u8], image: &Image) -> Bytes {
    let version = read_version(&mut Reader::new(metadata)).unwrap_or(0);
    let named = by_topic(assignment)
        .into_iter()
        .filter_map(|(id, indexes)| Some((&image.topic_by_id(id)?.name, indexes)));
    Writer::new(version, false)
        .array(Vec::from_iter(named), |topic, (name, indexes)| {
            let topic = topic.text(name);
            topic.array(indexes, |it, index| _ = it.fixed(index.to_be_bytes()));
        })
        .count(None)
        .finish()
}

fn read_version(fields: &mut Reader) -> Result<i16, Unreadable> {
    match fields.i16()? {
        ..0 => Err(Unreadable("it has a negative version".to_owned())),
        version => Ok(version.min(NEWEST_VERSION)),
    }
}

/// Without those that do not exist.
fn read_partitions(fields: &mut Reader, image: &Image) -> Result<Assignment, Unreadable> {
    let mut partitions = Assignment::new();
    fields.array::<_, ()>(|fields| {
        let topic = image.topic(&fields.text()?);
        fields.array(|fields| {
            let index = fields.i32()?;
            let known = topic.filter(|topic| topic.partition(index).is_some());
            partitions.extend(known.map(|it| PartitionId {
                topic: it.id,
                index,
            }));
            Ok(())
        })
    })?;
    Ok(partitions)
}
