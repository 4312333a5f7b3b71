//! What Produce accepts must be a sound batch with the producer's keys and values, numbered from 0.
//!
//! The two files are the broker's own. They are compiled here so that the rest of it need not be.

#[path = "../../../broker/src/api/produce/framing.rs"]
#[allow(dead_code)]
mod framing;
#[path = "../../../broker/src/api/produce/validate.rs"]
#[allow(dead_code)]
mod validate;

/// In the place of the broker's second thread.
mod aside {
    pub async fn run<R>(job: impl FnOnce() -> R) -> std::io::Result<R> {
        Ok(job())
    }
}

use std::sync::LazyLock;

use bytes::Bytes;
use doppel_cluster::{NodeSettings, TopicSettings};
use doppel_storage::batch::{self, Builder, Codec, RawRecords};
use futures::FutureExt;

use super::{forge, plain_records};

static SETTINGS: LazyLock<[TopicSettings; 5]> = LazyLock::new(|| {
    let settings = [
        ("compression.type", "producer"),
        ("compression.type", "uncompressed"),
        ("compression.type", "snappy"),
        ("cleanup.policy", "compact"),
        ("message.timestamp.type", "LogAppendTime"),
    ];
    settings.map(|(key, value)| {
        let overrides = [(key.to_owned(), value.to_owned())].into();
        TopicSettings::resolve(&NodeSettings::default(), &overrides)
    })
});

pub fn seeds() -> Vec<Vec<u8>> {
    let batch = forge::data(Builder::new(Codec::None), "key");
    let seed = |codec: Codec| [vec![codec as u8], forge::draft(&batch, codec)].concat();
    Codec::ALL.map(seed).into()
}

/// The topic's settings, then a draft.
pub fn check(input: &[u8]) -> bool {
    let Some((&settings, draft)) = input.split_first() else {
        return false;
    };
    let Ok((sent, bytes)) = framing::only_batch(&forge::finish(draft).into(), 12) else {
        return false;
    };
    let settings = &SETTINGS[usize::from(settings) % SETTINGS.len()];
    let validated = validate::validate((sent, bytes.clone()), settings, 10).now_or_never();
    let Ok((mut header, body)) = validated.expect("it waits for nothing") else {
        return false;
    };
    // The leader sets it.
    header.leader_epoch = Default::default();
    let stored = Bytes::from([&header.encode()[..], &body].concat());
    assert_eq!(batch::check(&stored).map(|it| it.header), Ok(header));
    let Some(given) = plain_records(&sent, &bytes) else {
        return true;
    };
    let kept = Vec::from_iter(batch::records(&stored).unwrap().map(Result::unwrap));
    assert_eq!(kept.len() as i64, header.next_offset().0);
    for ((kept, given), offset) in kept.iter().zip(RawRecords { rest: &given }).zip(0..) {
        let found = (kept.offset.0, kept.key.as_deref(), kept.value.as_deref());
        assert_eq!(found, (offset, given.key, given.value));
        assert!(kept.timestamp <= header.max_timestamp);
    }
    true
}
