//! What `describe` shows of a mirrored partition.

use doppel_cluster::Desired;
use doppel_net::admin::{OffsetRange, PartitionState, PartitionStatus};
use doppel_replica::fetcher::Heard;
use doppel_runtime::limits::DAMAGED_RANGES;
use doppel_runtime::{NodeId, Offset, now_ms};
use doppel_storage::Log;

use super::driver::Mirrored;
use super::facts::named_transactions;
use crate::machine::Action;
use crate::state::{STATE_TOPIC, StateRecord};

/// The part of a status that takes no allocation and no look-up, so that the metrics can afford it.
pub(super) struct Standing {
    pub(super) state: PartitionState,
    /// What the source last said, if it is still being heard.
    heard: Option<Heard>,
    /// An election can lose what lies past it.
    high_watermark: Option<Offset>,
    pub(super) lag: Option<i64>,
    lag_ms: Option<i64>,
    pub(super) last_known_lag: Option<i64>,
    last_fetch_at: Option<i64>,
}

impl Mirrored {
    /// `patience_ms` is how long a fetch may be held. A partition is known to be caught up for no longer.
    pub(super) fn standing(&self, now_ms: i64, patience_ms: i64) -> Standing {
        let (machine, wanted) = (self.machine.borrow(), self.wanted.borrow());
        let (record, log) = (machine.record_in(&wanted), self.partition.log().ok());
        let end = log.map(|log| log.high_watermark());
        let is_broken = log.is_none() || self.unreadable_state().is_some();
        let state = match machine.shown_state(&wanted, log.map(|log| log.end_offset())) {
            PartitionState::Stopped => PartitionState::Stopped,
            _ if is_broken => PartitionState::Failed,
            state => state,
        };
        let running = wanted.desired == Desired::Mirroring;
        let heard = self.heard().filter(|heard| heard.is_current && running);
        let behind_ms = |heard: Heard| {
            let overdue = Some(heard.at_ms).filter(|at_ms| now_ms - at_ms > patience_ms);
            let since = [
                heard.behind_since_ms.or(overdue),
                self.uncommitted_since_ms(),
            ];
            (since.into_iter().flatten().min()).map_or(0, |since| (now_ms - since).max(0))
        };
        let known = record.and_then(|record| self.source_end().or(record.source_end));
        let failover = record.and_then(|record| record.failover.as_ref());
        let mirrored_end = failover.map(|failover| failover.offset).or(end);
        Standing {
            state,
            heard,
            high_watermark: end,
            lag: (heard.zip(end)).map(|(heard, end)| (heard.high_watermark - end).max(0)),
            lag_ms: heard.map(behind_ms),
            last_known_lag: (known.zip(mirrored_end))
                .map(|(known, end)| (known.offset - end).max(0)),
            last_fetch_at: known.map(|known| known.at_ms),
        }
    }

    /// Like the lag in time, but it goes on growing while the source is not heard.
    pub(super) fn unprotected_ms(&self, standing: &Standing, now_ms: i64) -> Option<i64> {
        standing.lag_ms.or_else(|| {
            let behind_since_ms = match &*self.fetch.borrow() {
                Some(fetch) => fetch.slot.behind_since_ms(),
                None => self.behind_since_ms.get(),
            };
            let since = [
                behind_since_ms,
                self.uncommitted_since_ms(),
                standing.last_fetch_at,
            ];
            Some((now_ms - since.into_iter().flatten().min()?).max(0))
        })
    }

    fn unreadable_state(&self) -> Option<String> {
        let is_unreadable = self.is_unreadable.get() && self.machine.borrow().is_unread();
        is_unreadable.then(|| self.local_error.borrow().clone())?
    }

    pub(super) fn status(&self) -> PartitionStatus {
        let (machine, wanted, source) =
            (self.machine.borrow(), self.wanted.borrow(), self.source());
        let standing = self.standing(now_ms(), source.longest_silence_ms());
        let (state, record) = (standing.state, machine.record_in(&wanted));
        let failover = record.and_then(|record| record.failover.as_ref());
        let log = self.partition.log();
        let log_start_offset = log.as_ref().ok().map(|log| log.start_offset());
        // Once it has stopped, they are this cluster's own.
        let open = log.as_ref().ok().filter(|_| failover.is_none());
        let open_transactions = open.map(|log| named_transactions(log)).unwrap_or_default();
        let damaged_ranges = log
            .as_ref()
            .map(|log| damaged_ranges(log))
            .unwrap_or_default();
        let stalled = log.as_ref().ok().and_then(|log| log.store().check().err());
        let stalled = stalled.map(|error| error.to_string());
        let broken = (log.err().map(|error| error.to_string())).or_else(|| self.unreadable_state());

        let running = wanted.desired == Desired::Mirroring;
        let setback = machine
            .setback()
            .map(|(cause, attempts)| (cause.to_owned(), attempts));
        let failure = (record.and_then(|record| record.failure.as_ref()))
            .filter(|_| state == PartitionState::Failed)
            .map(|failure| (failure.message.clone(), failure.attempts));
        let from_source = failure.or_else(|| self.outage().or(setback).filter(|_| running));
        let here = broken
            .or(stalled.filter(|_| state != PartitionState::Stopped))
            .or(self.local_error.borrow().clone());
        let (wait, awaited_replicas) = self.wait(state).unzip();
        // No wait may hide a failure's remedy.
        let here = here.or(wait.filter(|_| state != PartitionState::Failed));
        let (error_message, retry_attempt) = here.map(|cause| (cause, 0)).or(from_source).unzip();

        PartitionStatus {
            mirror: source.name.to_string(),
            topic: self.partition.topic.to_string(),
            partition: self.partition.id.index,
            state,
            source_offset: standing.heard.map(|heard| heard.high_watermark),
            destination_offset: standing.high_watermark,
            log_start_offset,
            lag: standing.lag,
            lag_ms: standing.lag_ms,
            last_known_lag: standing.last_known_lag,
            last_fetch_at: standing.last_fetch_at,
            failover_offset: failover.map(|failover| failover.offset),
            retry_attempt: retry_attempt.unwrap_or(0),
            error_message,
            missed_ranges: machine
                .record()
                .map(|record| record.missed_ranges.clone())
                .unwrap_or_default(),
            damaged_ranges,
            leader: Some(source.context.settings.node_id),
            shard: source.context.shard,
            awaited_replicas: awaited_replicas.unwrap_or_default(),
            is_unread: machine.is_unread(),
            open_transactions,
            failovers: machine
                .record()
                .map(StateRecord::failovers)
                .unwrap_or_default(),
            aborted_transactions: failover
                .map(|failover| failover.aborted.clone())
                .unwrap_or_default(),
        }
    }

    /// For each tick.
    pub(super) fn note_uncommitted(&self, now_ms: i64) {
        if self.uncommitted_since_ms().is_none() {
            let end = self
                .partition
                .log()
                .map_or(Offset(0), |log| log.readable_offset());
            let is_ahead = end > self.partition.high_watermark();
            self.uncommitted.set(is_ahead.then_some((end, now_ms)));
        }
    }

    fn uncommitted_since_ms(&self) -> Option<i64> {
        let (end, since_ms) = self.uncommitted.get()?;
        let log = self.partition.log().ok()?;
        (log.high_watermark() < end && end <= log.end_offset()).then_some(since_ms)
    }

    /// What it needs of other nodes, and the replicas that it needs by name.
    fn wait(&self, state: PartitionState) -> Option<(String, Vec<NodeId>)> {
        use PartitionState::{Stopping, UleRecovery};
        if self.machine.borrow().is_unread() {
            return Some((
                format!("its state is being read from {STATE_TOPIC}"),
                Vec::new(),
            ));
        }
        let shortage = || self.partition.check_enough_replicas().err();
        let action = matches!(state, Stopping | UleRecovery).then(|| self.next_action());
        Some(match action {
            Some(Action::AwaitReplicas(nodes)) if state == UleRecovery => {
                let cause = format!(
                    "waiting for {} to reach the cut; start what is down, or move the partition off it \
                     with `doppel cluster reassign`",
                    replicas_on(&nodes)
                );
                (cause, nodes)
            }
            Some(Action::AwaitReplicas(nodes)) => {
                let cause = format!(
                    "waiting for {} to fetch, or to leave the ISR",
                    replicas_on(&nodes)
                );
                (cause, nodes)
            }
            Some(Action::AwaitCommit(end)) => {
                let lag =
                    || "an in-sync replica has yet to catch up, or to leave the ISR".to_owned();
                let cause = shortage().map_or_else(lag, |refused| refused.message);
                (
                    format!("waiting for the high watermark to reach offset {end}: {cause}"),
                    Vec::new(),
                )
            }
            _ => {
                let log = self
                    .partition
                    .log()
                    .ok()
                    .filter(|_| self.desired() != Desired::Stopped)?;
                let cause = shortage().filter(|_| log.high_watermark() < log.readable_offset())?;
                (
                    format!("what has been fetched cannot be committed: {cause}"),
                    Vec::new(),
                )
            }
        })
    }
}

fn damaged_ranges(log: &Log) -> Vec<OffsetRange> {
    let withheld = log.damage().into_iter().filter(|it| it.is_withheld);
    let ranges = withheld.map(|it| OffsetRange {
        from: it.offsets.start,
        to: it.offsets.end,
    });
    ranges.take(DAMAGED_RANGES).collect()
}

fn replicas_on(nodes: &[NodeId]) -> String {
    let ids = Vec::from_iter(nodes.iter().map(NodeId::to_string)).join(", ");
    match nodes.len() {
        1 => format!("the replica on node {ids}"),
        _ => format!("the replicas on nodes {ids}"),
    }
}
