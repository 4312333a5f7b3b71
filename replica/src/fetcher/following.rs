//! What a fetcher does differently for a replica's own leader.
//!
//! The leader compares the logs, by their epochs. Each request is also an acknowledgement, so whatever is
//! appended is synced at once, and no request waits at the leader while an acknowledgement is owed.

use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use doppel_cluster::NodeEpoch;
use doppel_net::DivergingEpoch;
use doppel_runtime::limits::STREAMING_BYTES;
use doppel_runtime::{
    LeaderEpoch, Network, NodeId, Offset, ShardNetwork, ShardStream, Signal, now_ms, spawn,
};
use doppel_security::tls::Stream;
use doppel_storage::{EpochHistory, Log};
use futures::future::{Either, select};
use kafka_protocol::ResponseError as Code;

use super::plan::{Held, Position};
use super::receive::{Receiver, Stop};
use super::{Fetcher, Halt, Heard, PartitionHead, Response, ResponseError, Slot};

/// How long a disk that stands still keeps a follower from hearing its leader.
const LONGEST_SYNC_WAIT: Duration = Duration::from_millis(100);
/// A request that the leader may hold for less is not worth a new connection.
const SHORT_WAIT: Duration = Duration::from_millis(50);
/// What a hastened fetcher still gives the request under way.
const LAST_CHANCE: Duration = Duration::from_millis(10);
/// By how much an exchange may outlast the leader's wait before it counts as an absence.
const STALL_MS: i64 = 2000;

/// Who fetches, where that is a replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AsFollower {
    pub node: NodeId,
    pub epoch: NodeEpoch,
    /// Whether the metadata has its partitions in their ISRs.
    pub is_in_sync: bool,
    pub longest_backoff: Duration,
}

#[derive(Default)]
pub(super) struct Acknowledgements {
    /// The slots whose logs are being synced.
    owed: Cell<usize>,
    /// Whether a sync has ended since the last request.
    has_news: Cell<bool>,
    on_sync: Signal,
    is_hastened: Cell<bool>,
}

/// A slot's part.
#[derive(Default)]
pub(super) struct Following {
    is_syncing: Cell<bool>,
    /// As this node's metadata has it, which may be out of date.
    pub(super) is_in_sync: Cell<bool>,
    pub(super) has_taken_a_batch: Cell<bool>,
    leader_start: Cell<Offset>,
    high_watermark: Cell<Offset>,
}

impl Following {
    /// Whether the leader's next batch may yet show that the log's uncommitted end is not the leader's.
    pub(super) fn may_have_forked(&self) -> bool {
        !self.is_in_sync.get() && !self.has_taken_a_batch.get()
    }
}

impl Slot {
    /// As of the leader's last answer, even one that has halted the slot.
    pub(crate) fn leaders_high_watermark(&self) -> Offset {
        (self.following.as_ref()).map_or(Offset(0), |it| it.high_watermark.get())
    }

    pub(super) fn position_as_follower(&self) -> Position {
        let (partition, log) = (&self.assignment.partition, &self.assignment.log);
        let (end, durable) = (log.end_offset(), log.durable_offsets());
        let (has_batch, is_aligned) = (log.last_batch().is_some(), self.aligned.get());
        Position {
            topic: partition.topic.clone(),
            offset: end,
            leader_epoch: self.assignment.source_epoch,
            last_fetched_epoch: match has_batch && !self.is_unplaced() {
                true => log.epochs().latest(),
                false => LeaderEpoch::NONE,
            },
            held: Some(Held {
                // The leader compares no epochs with a log that says it holds nothing.
                start: match is_aligned || durable.start < end {
                    true => durable.start,
                    false => Offset(0),
                },
                // Until the leader has answered, it may yet have the log truncated. A request that was given up
                // can reach it after that, and fit again once a mirror has fetched the same batches anew.
                end: match is_aligned {
                    true => durable.end,
                    false => Offset(0),
                },
            }),
        }
    }
}

/// Where a log that ends at `end` must end for the leader to look again. What lies before the leader's
/// start cannot be compared, and is about to expire.
fn common_end(
    epochs: &EpochHistory,
    end: Offset,
    at: DivergingEpoch,
    leader_start: Offset,
) -> Offset {
    let own = match at.epoch {
        LeaderEpoch::NONE => end,
        epoch => epochs.end_of(epoch, end).1,
    };
    own.max(leader_start).min(at.end_offset)
}

fn follow_start(log: &Rc<Log>, following: &Following) {
    log.raise_start(following.leader_start.get());
}

impl Fetcher {
    /// Says that a partition which has been added must not sit out the wait of the request under way.
    pub(crate) fn hasten(&self) {
        self.acknowledgements.is_hastened.set(true);
        self.nudged.raise();
    }

    /// `None` if the answer is not worth waiting for. The connection is then useless.
    pub(super) async fn unless_hastened<T>(
        &self,
        wait: Duration,
        answer: impl Future<Output = T>,
    ) -> Option<T> {
        if wait <= SHORT_WAIT || self.options().follower.is_none() {
            return Some(answer.await);
        }
        let is_hastened = || self.acknowledgements.is_hastened.get();
        match select(pin!(answer), pin!(self.nudged.until(is_hastened))).await {
            Either::Left((answer, _)) => Some(answer),
            Either::Right(((), answer)) => ShardNetwork::timeout(LAST_CHANCE, answer).await,
        }
    }

    /// Comes before a request. In a stream the next records arrive while the last are synced. Otherwise
    /// the sync ends sooner than a round trip would.
    pub(super) async fn await_acknowledgement(&self, last_response_bytes: usize) {
        let acks = &self.acknowledgements;
        let may_ask = || acks.owed.get() == 0 || acks.has_news.get();
        if last_response_bytes < STREAMING_BYTES && !may_ask() {
            ShardNetwork::timeout(LONGEST_SYNC_WAIT, acks.on_sync.until(may_ask)).await;
        }
    }

    /// Says whether this node may have been frozen or cut off since it asked. It may then have left the ISRs unawares,
    /// so each partition counts as absent since that request, and the next names them all.
    pub(super) fn note_stall(&self, asked_at_ms: i64) -> bool {
        let options = self.options();
        // A clock that has been set back could hide a stall.
        let is_late = (now_ms() - asked_at_ms).abs() > i64::from(options.max_wait_ms) + STALL_MS;
        if !is_late || !options.follower.is_some_and(|it| it.is_in_sync) {
            return false;
        }
        let slots = &mut *self.slots.borrow_mut();
        slots.plan.restart();
        for slot in slots.by_id.values() {
            let absent = |it: Heard| Heard {
                at_ms: it.at_ms.min(asked_at_ms),
                is_current: false,
                ..it
            };
            slot.heard.set(self.heard(slot).map(absent));
        }
        true
    }

    /// For a request that is being made. Says whether the leader may hold it.
    pub(super) fn acknowledge(&self) -> bool {
        let acks = &self.acknowledgements;
        acks.has_news.set(false);
        acks.is_hastened.set(false);
        acks.owed.get() == 0
    }

    pub(super) async fn read_from_leader(
        &self,
        response: &mut Response<'_, Stream<ShardStream>>,
        (slot, following): (&Rc<Slot>, &Following),
        head: PartitionHead,
        is_first: bool,
    ) -> Result<(), ResponseError> {
        let (partition, log) = (&slot.assignment.partition, &slot.assignment.log);
        let misplaced = Halt::OutOfRange {
            offset: log.end_offset(),
            source_start: head.log_start,
        };
        // It may have skipped under another leader, past records that this one has.
        let is_unfounded =
            !slot.aligned.get() && log.last_batch().is_none() && log.end_offset() > head.log_start;
        let is_before_start =
            head.error_code == Code::OffsetOutOfRange.code() && head.log_start > log.end_offset();
        let halt = match head.error_code {
            _ if is_before_start => Some(misplaced),
            0 if head.log_start < Offset(0) => Some(Halt::Refused(Code::UnknownServerError.code())),
            0 => is_unfounded.then_some(misplaced),
            code => Some(Halt::Refused(code)),
        };
        if let Some(halt) = halt {
            response.end_partition().await?;
            self.halt(slot, halt);
            return Ok(());
        }

        following.high_watermark.set(head.high_watermark);
        let is_in_sync = self.options().follower.is_some_and(|it| it.is_in_sync);
        following.is_in_sync.set(is_in_sync);
        slot.note_absence(head.high_watermark);
        let mut receiver = Receiver {
            slot,
            response,
            high_watermark: head.high_watermark,
            is_first,
        };
        let halt = match receiver.receive().await {
            Ok(()) | Err(Stop::Removed) => None,
            Err(Stop::Halt(halt)) => Some(halt),
            Err(Stop::Response(error)) => return Err(error),
        };
        if let Some(at) = response.end_partition().await? {
            let end = common_end(&log.epochs(), log.end_offset(), at, head.log_start);
            self.halt(slot, Halt::Diverged(end));
        }
        if !slot.active.get() {
            return Ok(());
        }
        // On a full disk too, where only the start can make room.
        if matches!(halt, None | Some(Halt::Storage(_))) {
            if !following.may_have_forked() || head.high_watermark <= log.end_offset() {
                partition.hear_high_watermark(head.high_watermark);
            }
            following.leader_start.set(head.log_start);
            follow_start(log, following);
        }
        if let Some(halt) = halt {
            self.halt(slot, halt);
            return Ok(());
        }
        slot.hear(head.high_watermark);
        self.keep_up(slot);
        // Only a hole lets the high watermark pass a replica that is in sync.
        self.note_hole(slot, is_in_sync, head.high_watermark);
        Ok(())
    }

    /// Has the next request say where the log is, and has the log synced if it needs to be.
    pub(super) fn keep_up(&self, slot: &Rc<Slot>) {
        let (id, log) = (slot.assignment.partition.id, &slot.assignment.log);
        self.slots.borrow_mut().plan.set(id, slot.position());
        if let Some(following) = &slot.following
            && !log.is_durable()
            && !following.is_syncing.replace(true)
        {
            log.expect_sync();
            self.acknowledgements.owed.update(|owed| owed + 1);
            let this = self.this.upgrade().expect("it is running");
            spawn(this.sync(slot.clone()));
        }
    }

    /// The slots' syncs share that of the journal.
    async fn sync(self: Rc<Self>, slot: Rc<Slot>) {
        let following = slot.following.as_ref().expect("only a follower syncs");
        let (log, acks) = (&slot.assignment.log, &self.acknowledgements);
        let synced = log.sync().await;
        following.is_syncing.set(false);
        acks.owed.update(|owed| owed - 1);
        match synced {
            Ok(()) if slot.active.get() => {
                // It stops at what is readable, which may be more by now.
                follow_start(log, following);
                self.keep_up(&slot);
            }
            Ok(()) => {}
            Err(error) => self.halt(&slot, Halt::Storage(error)),
        }
        acks.has_news.set(true);
        acks.on_sync.raise();
    }
}

#[test]
fn a_follower_acknowledges_nothing_until_its_leader_has_found_that_the_logs_agree() {
    crate::leader_tests::on_bench(async |bench| {
        bench.produce(0).await;
        let assignment = super::Assignment {
            partition: bench.partition,
            log: bench.log,
            by_id: true,
            source_epoch: LeaderEpoch(6),
            compare: true,
            behind_since_ms: None,
            heard_at_ms: None,
            report: Box::new(drop),
        };
        let slot = Slot::new(assignment, true);
        let told = || {
            (
                slot.position().offset.0,
                slot.position().held.unwrap().end.0,
            )
        };
        assert_eq!(told(), (1, 0));
        slot.hear(Offset(0));
        assert_eq!(told(), (1, 1));
    });
}
