//! What Fetch, ListOffsets and OffsetForLeaderEpoch ask of one partition.

use std::sync::Arc;
use std::time::Instant;

use doppel_net::{AbortedTransaction, DivergingEpoch, Isolation, PartitionReply};
use doppel_runtime::{LeaderEpoch, NodeId, Offset};
use doppel_storage::{Log, TimedOffset};
use kafka_protocol::ResponseError;

use crate::role::not_leader;
use crate::{Partition, Refused, Role, Watcher};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadRequest {
    pub offset: Offset,
    pub max_bytes: usize,
    /// What the client believes, or [`LeaderEpoch::NONE`].
    pub leader_epoch: LeaderEpoch,
    /// The epoch of the client's last batch, or [`LeaderEpoch::NONE`].
    pub last_fetched_epoch: LeaderEpoch,
    /// How far a follower's log is durable, and where it starts.
    pub durable: Offset,
    pub log_start: Offset,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Consumer {
    pub isolation: Isolation,
    pub may_use_follower: bool,
    /// The nodes that it would rather read from than this one.
    pub nearer: Vec<NodeId>,
}

/// Who asks for an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Asker {
    Client(Isolation),
    /// Any replica answers, and shows what is not committed too.
    Debugger,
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

pub(crate) fn visible_end(log: &Log, isolation: Isolation) -> Offset {
    match isolation {
        Isolation::ReadUncommitted if doppel_runtime::Planted::DirtyRead.is_on() => {
            log.readable_offset()
        }
        Isolation::ReadUncommitted => log.high_watermark(),
        Isolation::ReadCommitted => log.last_stable_offset(),
    }
}

fn out_of_range(log: &Log, offset: Offset) -> Refused {
    let (start, end) = (log.start_offset(), log.high_watermark());
    let message = format!("offset {offset} is outside {start}..{end}");
    Refused::new(ResponseError::OffsetOutOfRange, message)
}

impl Partition {
    /// Reads for a consumer's Fetch. `watcher` hears of the partition's next change. Also says whether
    /// there is more to read than the reply holds.
    pub async fn read(
        &self,
        request: ReadRequest,
        consumer: &Consumer,
        at_least_one: bool,
        watcher: &Arc<Watcher>,
    ) -> Result<(PartitionReply, bool), Refused> {
        let (log, era) = (self.log_at(request.leader_epoch)?, self.era());
        let is_follower = match self.role() {
            Role::Leader(_) => false,
            Role::Follower(_) if consumer.may_use_follower => true,
            Role::Follower(_) | Role::Idle => return Err(not_leader()),
        };
        // Before the offsets are taken, so that no change falls in between.
        self.watchers.add(watcher);
        let mut reply = PartitionReply {
            aborted: (consumer.isolation == Isolation::ReadCommitted)
                .then(Vec::new)
                .filter(|_| !doppel_runtime::Planted::NoAbortList.is_on()),
            ..self.empty_reply(log)
        };
        let placed = self.divergence(log, request);
        // A follower may only be behind. A client that sends no epoch may take it for the leader, and would
        // give up its position.
        match &placed {
            Ok(Some(_)) if is_follower => return Err(not_leader()),
            Err(_) if is_follower && request.leader_epoch == LeaderEpoch::NONE => {
                return Err(not_leader());
            }
            _ => reply.diverging_epoch = placed?,
        }
        if reply.diverging_epoch.is_none() && !consumer.nearer.is_empty() {
            let best = self.with_leadership(|it| it.best_to_read(&consumer.nearer, request.offset));
            reply.preferred_replica = best.flatten();
        }
        if reply.diverging_epoch.is_some() || reply.preferred_replica.is_some() {
            return Ok((reply, false));
        }
        let end = visible_end(log, consumer.isolation);
        let read = self.fill(reply, log, request, end, at_least_one).await?;
        // A read waits for a cut, and may then meet records that are not committed.
        match log.is_replicated() && self.era() != era {
            true => Err(not_leader()),
            false => Ok(read),
        }
    }

    /// Fails for an offset that is outside the log.
    fn divergence(
        &self,
        log: &Log,
        request: ReadRequest,
    ) -> Result<Option<DivergingEpoch>, Refused> {
        let out_of_range = || out_of_range(log, request.offset);
        if request.offset < log.start_offset() {
            return Err(out_of_range());
        }
        if request.last_fetched_epoch > LeaderEpoch::NONE {
            let known = self.epoch_end(request.last_fetched_epoch, LeaderEpoch::NONE)?;
            let (epoch, end_offset) = known.ok_or_else(out_of_range)?;
            if epoch < request.last_fetched_epoch || end_offset < request.offset {
                return Ok(Some(DivergingEpoch { epoch, end_offset }));
            }
        }
        match request.offset > log.end_offset() {
            true => Err(out_of_range()),
            false => Ok(None),
        }
    }

    pub(crate) fn empty_reply(&self, log: &Log) -> PartitionReply {
        PartitionReply {
            index: self.id.index,
            high_watermark: log.high_watermark(),
            last_stable_offset: log.last_stable_offset(),
            log_start_offset: log.start_offset(),
            ..PartitionReply::default()
        }
    }

    /// Gives `reply` the records up to `end`, with their aborted transactions if it has a list for those.
    pub(crate) async fn fill(
        &self,
        mut reply: PartitionReply,
        log: &Log,
        request: ReadRequest,
        end: Offset,
        at_least_one: bool,
    ) -> Result<(PartitionReply, bool), Refused> {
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
            return Err(out_of_range(log, request.offset));
        }
        if !records.is_empty() {
            let bytes = records.iter().map(|piece| piece.len()).sum();
            self.traffic.count(bytes, Instant::now());
        }
        reply.records = records;
        // A mirrored log may end in a hole.
        Ok((reply, next < end.min(log.lowest_base_offset())))
    }

    /// The timestamp is -1 for the two ends, as in Kafka.
    pub async fn list_offset(
        &self,
        query: OffsetQuery,
        asker: Asker,
        believed_epoch: LeaderEpoch,
    ) -> Result<Option<TimedOffset>, Refused> {
        let log = self.log_at(believed_epoch)?;
        if asker != Asker::Debugger {
            self.check_leads()?;
        }
        let end = || match asker {
            Asker::Client(isolation) => visible_end(log, isolation),
            Asker::Debugger => log.readable_offset(),
        };
        // The last leader may have shown a later end, and an end must never go back.
        let check_end_is_known = || match self.with_leadership(|it| it.is_high_watermark_current())
        {
            Some(false) if asker != Asker::Debugger => Err(Refused::new(
                ResponseError::OffsetNotAvailable,
                "the new leader does not know yet how much is committed; try again",
            )),
            _ => Ok(()),
        };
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
                check_end_is_known()?;
                return Ok(Some(untimed(end(), self.leader_epoch())));
            }
            OffsetQuery::LargestTimestamp => log.find_latest_time().await?,
            OffsetQuery::Time(timestamp) => log.find_time(timestamp).await?,
            OffsetQuery::Tiered => None,
        };
        if asker != Asker::Debugger {
            self.check_leads()?;
        }
        match found.filter(|found| found.offset < end()) {
            Some(found) => Ok(Some(found)),
            None => check_end_is_known().map(|()| None),
        }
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
