//! A leader's answer to a follower's fetch, which is also that follower's acknowledgement.

use std::sync::Arc;
use std::time::Instant;

use doppel_cluster::{FollowerFetch, Image, NodeEpoch, Stranger};
use doppel_net::{DivergingEpoch, PartitionReply};
use doppel_runtime::{LeaderEpoch, NodeId, Offset};
use doppel_storage::Log;
use kafka_protocol::ResponseError::{NotLeaderOrFollower, OffsetOutOfRange, UnknownLeaderEpoch};

use crate::{Partition, ReadRequest, Refused, Watcher};

/// What a follower's fetch has earned.
#[derive(Debug)]
pub enum Heard {
    /// Records, whatever a throttle says, since the high watermark waits for it.
    Awaited,
    /// Records.
    CatchingUp,
    /// This answer, which says where its log must end or begin.
    Misplaced(PartitionReply),
    /// Nothing yet, and the watcher will not be told when.
    Withheld,
}

impl Partition {
    /// Counts a fetch, again if need be. `watcher` hears of the partition's next change.
    pub fn hear_follower(
        &self,
        (node, node_epoch): (NodeId, NodeEpoch),
        request: ReadRequest,
        image: &Image,
        watcher: &Arc<Watcher>,
    ) -> Result<Heard, Refused> {
        let log = self.log_at(request.leader_epoch)?;
        self.check_leads()?;
        let has_epoch = request.leader_epoch != LeaderEpoch::NONE;
        let refuse = |stranger| match stranger {
            // This node's metadata may be the older.
            Stranger::NoReplica | Stranger::Early if has_epoch => {
                Refused::new(UnknownLeaderEpoch, stranger)
            }
            _ => Refused::new(NotLeaderOrFollower, stranger),
        };
        let checked = self.with_leadership(|it| it.check(node, node_epoch, image));
        (checked.unwrap_or(Err(Stranger::NoReplica))).map_err(refuse)?;
        if !has_epoch {
            let cause = "a follower must say which leader epoch it follows";
            return Err(Refused::new(NotLeaderOrFollower, cause));
        }
        if self.withholds_from_followers() {
            return Ok(Heard::Withheld);
        }
        if let Some(reply) = self.misplaced(log, request) {
            return Ok(Heard::Misplaced(reply));
        }

        // A mirrored log can end in a hole, of which there is nothing to send.
        let past_hole = |offset: Offset| match offset >= log.lowest_base_offset() {
            true => offset.max(log.readable_offset()),
            false => offset,
        };
        let fetch = FollowerFetch {
            node,
            node_epoch,
            offset: past_hole(request.offset),
            durable: past_hole(request.durable.min(request.offset)),
            log_start: request.log_start,
        };
        // The reply will have the high watermark that this fetch brings about.
        self.follower_watchers.remove(watcher);
        // It may be from a connection that the follower has left, whose successor must then count again.
        if self.with_leadership(|it| it.durable_at(node)).flatten() > Some(fetch.durable) {
            self.follower_watchers.report(self.id);
        }
        let counted = self.steer(|leadership| {
            let look = |it: &doppel_cluster::Leadership| {
                (it.unheard().count(), it.low_watermark(log.start_offset()))
            };
            let before = look(leadership);
            leadership.fetched(fetch, image, Instant::now())?;
            let after = look(leadership);
            if before.0 != after.0 {
                self.replication.replicas_changed.raise();
            }
            if before.1 != after.1 {
                self.replication.progress.raise();
            }
            Ok(leadership.counts(node))
        });
        self.follower_watchers.add(watcher);
        match counted.expect("it was checked above").map_err(refuse)? {
            true => Ok(Heard::Awaited),
            false => Ok(Heard::CatchingUp),
        }
    }

    /// The log's batches decide, and not the leader's own epoch, since a mirrored log has its source's.
    fn misplaced(&self, log: &Log, request: ReadRequest) -> Option<PartitionReply> {
        let (start, end, theirs) = (
            log.start_offset(),
            log.end_offset(),
            request.last_fetched_epoch,
        );
        if request.offset < start {
            return Some(PartitionReply {
                error_code: OffsetOutOfRange.code(),
                ..self.empty_reply(log)
            });
        }
        let is_empty = request.log_start == request.offset;
        // A follower names no epoch for batches that have none, and where both logs are one hole.
        let is_hole = theirs == LeaderEpoch::NONE && log.lowest_base_offset() <= start;
        let (epoch, end_offset) = match is_empty || is_hole {
            true => (theirs, end),
            false => log.epochs().end_of(theirs, end),
        };
        let end_offset = end_offset.max(start);
        (epoch < theirs || end_offset < request.offset).then(|| PartitionReply {
            diverging_epoch: Some(DivergingEpoch { epoch, end_offset }),
            ..self.empty_reply(log)
        })
    }

    /// Reads for a fetch that has just been heard. Also says whether there is more than the reply holds.
    pub async fn read_for_follower(
        &self,
        request: ReadRequest,
        at_least_one: bool,
    ) -> Result<(PartitionReply, bool), Refused> {
        let (log, term) = (self.log()?, self.term());
        let (reply, end) = (self.empty_reply(log), log.readable_offset());
        let read = self.fill(reply, log, request, end, at_least_one).await;
        // A read waits for a cut, and is then of another log.
        self.log_at(request.leader_epoch)?;
        self.check_term(term)?;
        match read {
            Err(refused) if refused.code == OffsetOutOfRange => {
                Ok((self.misplaced(log, request).ok_or(refused)?, false))
            }
            read => read,
        }
    }
}
