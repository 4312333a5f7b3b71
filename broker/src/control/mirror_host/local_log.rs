//! A partition's stored bytes, as alignment and `verify` read them from its leader.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::{Bytes, BytesMut};
use doppel_mirror::{BatchSource, ReadError};
use doppel_net::Isolation;
use doppel_net::admin::OffsetRange;
use doppel_replica::{Asker, OffsetQuery, Partition};
use doppel_runtime::limits::{BATCH_BYTES, LEADER_WAIT_MS, READ_PIECE_BYTES, RUN_BYTES};
use doppel_runtime::{LeaderEpoch, Offset, PartitionId};
use doppel_storage::StorageError;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::MirrorHost;
use super::leaders::{Question, Setback};
use crate::shard::Shard;

pub(super) struct LocalLog<'a> {
    pub(super) host: &'a MirrorHost,
    pub(super) partition: PartitionId,
}

/// From the log start to the high watermark.
#[derive(Serialize, Deserialize)]
pub(in crate::control) struct Range;

impl Question for Range {
    const NAME: &'static str = "LogRange";
    type Answer = OffsetRange;

    async fn answer(&self, _: &Shard, partition: &Partition) -> Result<OffsetRange, Setback> {
        let log = partition.log()?;
        // A new leader's high watermark is about to catch up, unless its ISR is too small.
        if partition.check_enough_replicas().is_ok() {
            let asker = Asker::Client(Isolation::ReadUncommitted);
            partition
                .list_offset(OffsetQuery::Latest, asker, LeaderEpoch::NONE)
                .await?;
        }
        let (from, to) = (log.start_offset(), log.high_watermark());
        Ok(OffsetRange { from, to })
    }
}

#[derive(Serialize, Deserialize)]
pub(in crate::control) struct Read {
    offset: Offset,
    /// `None` for one batch, which may also be the log's first if that is past `offset`.
    max_bytes: Option<usize>,
    /// The part of what is read that the answer holds.
    skip: usize,
    take: usize,
}

/// One batch can be too large for one call.
#[derive(Serialize, Deserialize)]
pub(in crate::control) struct Piece {
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    bytes: Bytes,
    /// The size and the checksum of the whole, unless this is all of it.
    of: Option<(usize, u32)>,
}

impl Question for Read {
    const NAME: &'static str = "ReadLog";
    type Answer = Result<Piece, ReadError>;

    async fn answer(&self, _: &Shard, partition: &Partition) -> Result<Self::Answer, Setback> {
        let read = async {
            let log = partition.log().map_err(from_storage)?;
            if self.max_bytes.is_some() && self.offset < log.start_offset() {
                return Err(ReadError::OutOfRange);
            }
            // With no upper offset, so that a batch whose offset is damaged is still shown.
            let max_bytes = self.max_bytes.unwrap_or(0).min(RUN_BYTES);
            let read = log
                .read(self.offset..Offset(i64::MAX), max_bytes, true)
                .await;
            Ok(Bytes::from(read.map_err(from_storage)?.0.concat()))
        };
        let read = read.await;
        // As a follower it may have been truncated meanwhile.
        partition.check_leads()?;
        Ok(read.map(|whole| Piece::of(whole, self.skip, self.take)))
    }
}

impl Piece {
    fn of(whole: Bytes, skip: usize, take: usize) -> Self {
        let from = skip.min(whole.len());
        let bytes = whole.slice(from..from.saturating_add(take).min(whole.len()));
        let of = (bytes.len() < whole.len()).then(|| (whole.len(), crc32c::crc32c(&whole)));
        Self { bytes, of }
    }
}

/// `piece` gives the one that begins at a byte.
async fn join_pieces(
    piece: impl AsyncFn(usize) -> Result<Piece, ReadError>,
) -> Result<Bytes, ReadError> {
    let first = piece(0).await?;
    let Some((size, _)) = first.of else {
        return Ok(first.bytes);
    };
    let mut whole = BytesMut::from(first.bytes);
    while whole.len() < size.min(BATCH_BYTES) {
        let next = piece(whole.len()).await?;
        if next.of != first.of || next.bytes.is_empty() {
            let cause = "a batch changed while it was being read; try again";
            return Err(ReadError::Failed(cause.to_owned()));
        }
        whole.extend_from_slice(&next.bytes);
    }
    Ok(whole.freeze())
}

fn to_base64<S: Serializer>(bytes: &Bytes, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&STANDARD.encode(bytes))
}

fn from_base64<'a, D: Deserializer<'a>>(from: D) -> Result<Bytes, D::Error> {
    let bytes = STANDARD.decode(String::deserialize(from)?);
    bytes.map(Bytes::from).map_err(D::Error::custom)
}

fn from_storage(error: StorageError) -> ReadError {
    match error {
        StorageError::Damaged { .. } => ReadError::Damaged(error.to_string()),
        _ => ReadError::Failed(error.to_string()),
    }
}

impl MirrorHost {
    async fn ask_leader<Q: Question>(
        &self,
        question: Q,
        partition: PartitionId,
    ) -> Result<Q::Answer, ReadError> {
        let mut answers = self
            .ask_leaders(question, &[partition], LEADER_WAIT_MS)
            .await;
        answers.remove(0).map_err(ReadError::Failed)
    }

    pub(super) async fn read_log(
        &self,
        partition: PartitionId,
        offset: Offset,
        max_bytes: Option<usize>,
    ) -> Result<Bytes, ReadError> {
        let take = match self.0.image().is_lone() {
            true => usize::MAX,
            false => READ_PIECE_BYTES,
        };
        let piece = async |skip| {
            let read = Read {
                offset,
                max_bytes,
                skip,
                take,
            };
            self.ask_leader(read, partition).await?
        };
        join_pieces(piece).await
    }
}

impl BatchSource for LocalLog<'_> {
    async fn range(&mut self) -> Result<OffsetRange, ReadError> {
        self.host.ask_leader(Range, self.partition).await
    }

    async fn read(&mut self, offset: Offset) -> Result<Bytes, ReadError> {
        (self.host.read_log(self.partition, offset, Some(RUN_BYTES))).await
    }
}

#[test]
fn a_batch_comes_through_in_pieces_unless_it_changes_between_them() {
    let join = |later: &'static [u8]| {
        futures::executor::block_on(join_pieces(async |skip| {
            let whole = if skip == 0 { b"0123456789" } else { later };
            let json = serde_json::to_vec(&Piece::of(Bytes::from_static(whole), skip, 4));
            Ok(serde_json::from_slice(&json.unwrap()).unwrap())
        }))
    };
    assert_eq!(join(b"0123456789").unwrap(), b"0123456789"[..]);
    assert!(join(b"012345678x").is_err() && join(b"01").is_err());
}
