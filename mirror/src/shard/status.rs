//! What `describe` shows of a mirrored partition.

use doppel_cluster::Desired;
use doppel_net::admin::{PartitionState, PartitionStatus};
use doppel_replica::fetcher::Heard;
use doppel_runtime::{NodeId, Offset, now_ms};

use super::driver::Mirrored;
use super::facts::named_transactions;
use crate::machine::Action;
use crate::state::{STATE_TOPIC, StateRecord};

impl Mirrored {
    pub(super) fn status(&self) -> PartitionStatus {
        let (machine, wanted, source) =
            (self.machine.borrow(), self.wanted.borrow(), self.source());
        let record = machine.record_in(&wanted);
        let failover = record.and_then(|record| record.failover.as_ref());
        let log = self.partition.log();
        // An election can lose what lies past it.
        let end = log.as_ref().ok().map(|log| log.high_watermark());
        let log_end = log.as_ref().ok().map(|log| log.end_offset());
        let log_start_offset = log.as_ref().ok().map(|log| log.start_offset());
        // Once it has stopped, they are this cluster's own.
        let open = log.as_ref().ok().filter(|_| failover.is_none());
        let open_transactions = open.map(|log| named_transactions(log)).unwrap_or_default();
        let stalled = log.as_ref().ok().and_then(|log| log.store().check().err());
        let stalled = stalled.map(|error| error.to_string());
        let is_unreadable = machine.is_unread() && self.is_unreadable.get();
        let broken = log
            .err()
            .map(|error| error.to_string())
            .or_else(|| self.local_error.borrow().clone().filter(|_| is_unreadable));
        let state = match machine.shown_state(&wanted, log_end) {
            PartitionState::Stopped => PartitionState::Stopped,
            _ if broken.is_some() => PartitionState::Failed,
            state => state,
        };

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

        let current = self.heard().filter(|heard| heard.is_current && running);
        let lag = current
            .zip(end)
            .map(|(heard, end)| (heard.high_watermark - end).max(0));
        // A partition is known to be caught up only for as long as a fetch may be held.
        let (now_ms, patience_ms) = (now_ms(), source.longest_silence_ms());
        let behind_ms = |heard: Heard| {
            let overdue = Some(heard.at_ms).filter(|at_ms| now_ms - at_ms > patience_ms);
            let since = [
                heard.behind_since_ms.or(overdue),
                self.uncommitted_since_ms(),
            ];
            (since.into_iter().flatten().min()).map_or(0, |since| (now_ms - since).max(0))
        };
        let known = self
            .source_end()
            .filter(|_| record.is_some())
            .or(record.and_then(|record| record.source_end));
        let mirrored_end = failover.map(|failover| failover.offset).or(end);
        PartitionStatus {
            mirror: source.name.to_string(),
            topic: self.partition.topic.to_string(),
            partition: self.partition.id.index,
            state,
            source_offset: current.map(|heard| heard.high_watermark),
            destination_offset: end,
            log_start_offset,
            lag,
            lag_ms: current.map(behind_ms),
            last_known_lag: known
                .zip(mirrored_end)
                .map(|(known, end)| (known.offset - end).max(0)),
            last_fetch_at: known.map(|known| known.at_ms),
            failover_offset: failover.map(|failover| failover.offset),
            retry_attempt: retry_attempt.unwrap_or(0),
            error_message,
            missed_ranges: machine
                .record()
                .map(|record| record.missed_ranges.clone())
                .unwrap_or_default(),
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

fn replicas_on(nodes: &[NodeId]) -> String {
    let ids = Vec::from_iter(nodes.iter().map(NodeId::to_string)).join(", ");
    match nodes.len() {
        1 => format!("the replica on node {ids}"),
        _ => format!("the replicas on nodes {ids}"),
    }
}
