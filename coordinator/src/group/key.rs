//! The keys of `__consumer_offsets`. Each opens with its type and its group.

use bytes::Bytes;

use super::context::Id;
use crate::Unreadable;
use crate::fields::{Reader, Writer};

pub(super) enum Key {
    /// Of a topic's partition.
    Offset(Id, i32),
    /// A whole classic group. The next six make up a consumer group.
    Classic,
    Epoch,
    /// Of a member.
    Subscription(Id),
    TargetEpoch,
    /// Of a member.
    Target(Id),
    /// Of a member.
    Current(Id),
    /// The topics that a regular expression matches.
    Regex(Id),
    Share(ShareKey),
}

pub(super) enum ShareKey {
    Epoch,
    /// Of a member.
    Subscription(Id),
    /// Of a member.
    Current(Id),
}

impl Key {
    pub fn encode(&self, group: &str) -> Bytes {
        let (kind, name) = match self {
            Self::Offset(topic, _) => (1, Some(topic)),
            Self::Classic => (2, None),
            Self::Epoch => (3, None),
            Self::Subscription(member) => (5, Some(member)),
            Self::TargetEpoch => (6, None),
            Self::Target(member) => (7, Some(member)),
            Self::Current(member) => (8, Some(member)),
            Self::Regex(regex) => (16, Some(regex)),
            Self::Share(ShareKey::Subscription(member)) => (10, Some(member)),
            Self::Share(ShareKey::Epoch) => (11, None),
            Self::Share(ShareKey::Current(member)) => (14, Some(member)),
        };
        let mut key = Writer::new(kind, false);
        key.text(group);
        if let Some(name) = name {
            key.text(name);
        }
        if let Self::Offset(_, index) = self {
            key.fixed(index.to_be_bytes());
        }
        key.finish()
    }

    /// The group and the key. As in Kafka, a type from a later release is passed over.
    pub fn decode(bytes: &[u8]) -> Result<Option<(Id, Self)>, Unreadable> {
        let mut key = Reader::new(bytes);
        let kind = key.i16()?;
        if !matches!(kind, 1..=3 | 5..=8 | 10 | 11 | 14 | 16) {
            return Ok(None);
        }
        let group = key.text()?.into();
        let key = match kind {
            1 => Self::Offset(key.text()?.into(), key.i32()?),
            2 => Self::Classic,
            3 => Self::Epoch,
            5 => Self::Subscription(key.text()?.into()),
            6 => Self::TargetEpoch,
            7 => Self::Target(key.text()?.into()),
            8 => Self::Current(key.text()?.into()),
            10 => Self::Share(ShareKey::Subscription(key.text()?.into())),
            11 => Self::Share(ShareKey::Epoch),
            14 => Self::Share(ShareKey::Current(key.text()?.into())),
            _ => Self::Regex(key.text()?.into()),
        };
        Ok(Some((group, key)))
    }
}

/// Opens a value, whose version must be one of `known`.
pub(super) fn open_value<'a>(
    bytes: &'a [u8],
    known: &[i16],
    flexible_since: i16,
) -> Result<(Reader<'a>, i16), Unreadable> {
    let mut value = Reader::new(bytes);
    let version = value.i16()?;
    if !known.contains(&version) {
        return Err(Unreadable(format!(
            "it has version {version}; run the release of doppel that wrote it"
        )));
    }
    value.flexible = version >= flexible_since;
    Ok((value, version))
}
