//! A partition's stored bytes, as alignment and `verify` read them from its leader.

use bytes::Bytes;
use doppel_mirror::{BatchSource, ReadError};
use doppel_net::Isolation;
use doppel_net::admin::OffsetRange;
use doppel_replica::{Asker, OffsetQuery, Partition};
use doppel_runtime::limits::{LEADER_WAIT_MS, READ_PIECE_BYTES, RUN_BYTES};
use doppel_runtime::{LeaderEpoch, Offset, PartitionId};
use doppel_storage::batch;
use doppel_storage::{Log, StorageError};
use serde::{Deserialize, Serialize};

use super::MirrorHost;
use super::leaders::{Question, Setback};
use crate::pieces::{Piece, join_pieces};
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
            let read = Bytes::from(read.map_err(from_storage)?.0.concat());
            if self.skip == 0 {
                suspect_corrupt(log, read.clone());
            }
            Ok(read)
        };
        let read = read.await;
        // As a follower it may have been truncated meanwhile.
        partition.check_leads()?;
        Ok(read.map(|whole| Piece::of(whole, self.skip, self.take)))
    }
}

/// So that what `verify` is about to report is repaired without waiting for the scrub's round.
fn suspect_corrupt(log: &Log, batches: Bytes) {
    for (header, bytes) in batch::split(batches).map_while(Result::ok) {
        if batch::check(&bytes).is_err() {
            log.suspect(header.base_offset);
        }
    }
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
