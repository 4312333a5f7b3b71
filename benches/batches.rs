//! The batches that the benchmarks share.

use bytes::Bytes;
use doppel_runtime::{LeaderEpoch, Offset};
use doppel_storage::batch::{Builder, Codec};

/// `count` batches of one record of `record_bytes`, at offsets from 0.
pub fn batches(count: usize, record_bytes: usize) -> Bytes {
    let mut value = vec![0; record_bytes];
    fastrand::Rng::with_seed(1).fill(&mut value);
    let batch = |offset: usize| {
        let mut builder = Builder::new(Codec::None).at(Offset(offset as i64), LeaderEpoch(0));
        builder.push(0, None, Some(&value));
        builder.finish()
    };
    Vec::from_iter((0..count).map(batch)).concat().into()
}
