//! What Fetch, ListOffsets and OffsetForLeaderEpoch ask of one partition.

use std::sync::Arc;
use std::time::Instant;

use doppel_net::{AbortedTransaction, DivergingEpoch, Isolation, PartitionReply};
use doppel_runtime::{LeaderEpoch, Offset};
use doppel_storage::{Log, TimedOffset};
use kafka_protocol::ResponseError;

use crate::{Partition, Refused, Watcher};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadRequest {
    pub offset: Offset,
    pub max_bytes: usize,
    /// What the client believes, or [`LeaderEpoch::NONE`].
    pub leader_epoch: LeaderEpoch,
    /// The epoch of the client's last batch, or [`LeaderEpoch::NONE`].
    pub last_fetched_epoch: LeaderEpoch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetQuery {
    Earliest,
    Latest,
    LargestTimestamp,
    /// The first record at or after this time.
    Time(i64),
    /// One about tiered storage, which finds nothing.
    Tiered,
}

fn visible_end(log: &Log, isolation: Isolation) -> Offset {
    match isolation {
        Isolation::ReadUncommitted => log.readable_offset(),
        Isolation::ReadCommitted => log.last_stable_offset(),
    }
}

impl Partition {
    /// Reads for a Fetch. `watcher` hears of the partition's next change. Also says whether there is
    /// more to read than the reply holds.
    pub async fn read(
        &self,
        request: ReadRequest,
        isolation: Isolation,
        at_least_one: bool,
        watcher: &Arc<Watcher>,
    ) -> Result<(PartitionReply, bool), Refused> {
        let log = self.log_at(request.leader_epoch)?;
        // Before the offsets are taken, so that no change falls in between.
        self.watchers.add(watcher);
        let end = visible_end(log, isolation);
        let mut reply = PartitionReply {
            index: self.id.index,
            high_watermark: log.readable_offset(),
            last_stable_offset: log.last_stable_offset(),
            log_start_offset: log.start_offset(),
            aborted: (isolation == Isolation::ReadCommitted).then(Vec::new),
            ..PartitionReply::default()
        };
        let out_of_range = || {
            let (start, end) = (log.start_offset(), log.readable_offset());
            let message = format!("offset {} is outside {start}..{end}", request.offset);
            Refused::new(ResponseError::OffsetOutOfRange, message)
        };
        if request.offset < log.start_offset() {
            return Err(out_of_range());
        }
        if request.last_fetched_epoch > LeaderEpoch::NONE {
            let known = self.epoch_end(request.last_fetched_epoch, LeaderEpoch::NONE)?;
            let (epoch, end_offset) = known.ok_or_else(out_of_range)?;
            if epoch < request.last_fetched_epoch || end_offset < request.offset {
                reply.diverging_epoch = Some(DivergingEpoch { epoch, end_offset });
                return Ok((reply, false));
            }
        }
        if request.offset > log.end_offset() {
            return Err(out_of_range());
        }

        let (offsets, max_bytes) = (request.offset..end, request.max_bytes);
        let (records, next) = match &mut reply.aborted {
            None => log.read(offsets, max_bytes, at_least_one).await?,
            Some(aborted) => {
                let read = log.read_with_aborted(offsets, max_bytes, at_least_one);
                let (records, next, found) = read.await?;
                aborted.extend(found.iter().map(|transaction| AbortedTransaction {
                    producer_id: transaction.producer_id,
                    first_offset: transaction.first_offset,
                }));
                (records, next)
            }
        };
        // If the start has moved meanwhile, the read may have passed over records.
        if request.offset < log.start_offset() {
            return Err(out_of_range());
        }
        if !records.is_empty() {
            let bytes = records.iter().map(|piece| piece.len()).sum();
            self.traffic.count(bytes, Instant::now());
        }
        reply.records = records;
        Ok((reply, next < end))
    }

    /// The timestamp is -1 for the two ends, as in Kafka.
    pub async fn list_offset(
        &self,
        query: OffsetQuery,
        isolation: Isolation,
        believed_epoch: LeaderEpoch,
    ) -> Result<Option<TimedOffset>, Refused> {
        let log = self.log_at(believed_epoch)?;
        let untimed = |offset, leader_epoch| TimedOffset {
            offset,
            timestamp: -1,
            leader_epoch,
        };
        let found = match query {
            OffsetQuery::Earliest => {
                let epoch = log.epochs().at(log.start_offset());
                let epoch = epoch.unwrap_or(self.leader_epoch());
                return Ok(Some(untimed(log.start_offset(), epoch)));
            }
            OffsetQuery::Latest => {
                return Ok(Some(untimed(
                    visible_end(log, isolation),
                    self.leader_epoch(),
                )));
            }
            OffsetQuery::LargestTimestamp => log.find_latest_time().await?,
            OffsetQuery::Time(timestamp) => log.find_time(timestamp).await?,
            OffsetQuery::Tiered => None,
        };
        Ok(found.filter(|found| found.offset < visible_end(log, isolation)))
    }

    /// The newest epoch up to `epoch`, and where it ends. `None` for one that is not known yet.
    pub fn epoch_end(
        &self,
        epoch: LeaderEpoch,
        believed_epoch: LeaderEpoch,
    ) -> Result<Option<(LeaderEpoch, Offset)>, Refused> {
        let log = self.log_at(believed_epoch)?;
        if epoch == LeaderEpoch::NONE || epoch > self.leader_epoch() {
            return Ok(None);
        }
        // The leader's own epoch is part of the history only where it can write batches.
        if epoch == self.leader_epoch() && self.is_writable() {
            return Ok(Some((epoch, log.readable_offset())));
        }
        let (epoch, end) = log.epochs().end_of(epoch, log.readable_offset());
        Ok(Some((epoch, end.max(log.start_offset()))))
    }
}
