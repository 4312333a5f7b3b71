//! What can be seen of a mirrored partition: by its machine, and by `describe`.

use doppel_cluster::Desired;
use doppel_net::admin::{FailoverAbort, PartitionState, PartitionStatus};
use doppel_replica::fetcher::Heard;
use doppel_runtime::limits::NAMED_ABORTS;
use doppel_runtime::now_ms;
use doppel_storage::Log;

use super::driver::Mirrored;
use crate::machine::{Facts, LogFacts};
use crate::source_view::Whereabouts;
use crate::state::{SourceEnd, StateRecord};

impl Mirrored {
    pub(super) fn facts(&self) -> Facts {
        let closing = self.source().context.closing.get();
        Facts {
            now_ms: now_ms(),
            wanted: self.wanted.borrow().clone(),
            leader_epoch: self.partition.leader_epoch(),
            source: if closing {
                Whereabouts::Unknown(None)
            } else {
                self.whereabouts()
            },
            fetching: self.fetch.borrow().as_ref().map(|fetch| fetch.lead),
            source_end: self.source_end(),
            source_end_is_final: closing || self.outage().is_some(),
            log: self.partition.log().ok().map(|log| self.log_facts(log)),
        }
    }

    pub(super) fn source_end(&self) -> Option<SourceEnd> {
        let heard = self.heard().map(|heard| SourceEnd {
            offset: heard.high_watermark,
            at_ms: heard.at_ms,
        });
        heard.or(self.heard_before.get())
    }

    pub(super) fn status(&self) -> PartitionStatus {
        let (machine, wanted, source) =
            (self.machine.borrow(), self.wanted.borrow(), self.source());
        let record = machine.record_in(&wanted);
        let failover = record.and_then(|record| record.failover.as_ref());
        let log = self.partition.log();
        let end = log.as_ref().ok().map(|log| log.readable_offset());
        let log_end = log.as_ref().ok().map(|log| log.end_offset());
        let log_start_offset = log.as_ref().ok().map(|log| log.start_offset());
        // Once it has stopped, they are this cluster's own.
        let open = log.as_ref().ok().filter(|_| failover.is_none());
        let open_transactions = open.map(|log| named_transactions(log)).unwrap_or_default();
        let stalled = log.as_ref().ok().and_then(|log| log.store().check().err());
        let stalled = stalled.map(|error| error.to_string());
        let broken = log
            .err()
            .map(|error| error.to_string())
            .or(self.unloaded.clone());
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
        let (error_message, retry_attempt) = here.map(|cause| (cause, 0)).or(from_source).unzip();

        let current = self.heard().filter(|heard| heard.is_current && running);
        let lag = current
            .zip(end)
            .map(|(heard, end)| (heard.high_watermark - end).max(0));
        // A partition is known to be caught up only for as long as a fetch may be held.
        let (now_ms, patience_ms) = (now_ms(), source.longest_silence_ms());
        let behind_ms = |heard: Heard| {
            let overdue = Some(heard.at_ms).filter(|at_ms| now_ms - at_ms > patience_ms);
            heard
                .behind_since_ms
                .or(overdue)
                .map_or(0, |since| (now_ms - since).max(0))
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
            shard: source.context.shard,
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

    fn whereabouts(&self) -> Whereabouts {
        let source = self.source();
        let (view, partition) = (source.view.borrow(), &self.partition);
        view.find(
            &partition.topic,
            self.source_topic_id.get(),
            partition.id.index,
        )
    }

    fn heard(&self) -> Option<Heard> {
        let fetch = self.fetch.borrow();
        fetch
            .as_ref()
            .and_then(|fetch| fetch.fetcher.heard(&fetch.slot))
    }

    /// Why the partition's leader cannot be reached or found, and how often that has happened.
    fn outage(&self) -> Option<(String, u32)> {
        if let Whereabouts::Unknown(reason) = self.whereabouts() {
            let view = self.source().view.borrow().clone();
            return Some((
                reason?,
                view.trouble.as_ref().map_or(0, |(_, failures)| *failures),
            ));
        }
        let outage = self.fetch.borrow().as_ref()?.fetcher.outage()?;
        Some((outage.cause, outage.failures))
    }

    fn log_facts(&self, log: &Log) -> LogFacts {
        let producers = log.producers();
        let is_stopping = self.desired() == Desired::Stopped
            && self.machine.borrow().state() == PartitionState::Stopping;
        LogFacts {
            start: log.start_offset(),
            end: log.end_offset(),
            last_epoch: log.epochs().latest(),
            is_durable: log.is_durable(),
            in_transaction: producers.open_transactions().next().is_some(),
            last_reset: producers.last_reset(),
            unseen_to: self.partition.unseen_to(),
            open_transactions: match is_stopping {
                true => named_transactions(log),
                false => Vec::new(),
            },
        }
    }
}

fn named_transactions(log: &Log) -> Vec<FailoverAbort> {
    let producers = log.producers();
    let open = producers.open_transactions().take(NAMED_ABORTS);
    let named = open.map(|open| FailoverAbort {
        producer_id: open.producer_id,
        producer_epoch: open.producer_epoch,
        first_offset: open.first_offset,
    });
    named.collect()
}
