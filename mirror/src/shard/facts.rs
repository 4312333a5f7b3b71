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
use crate::state::SourceEnd;

impl Mirrored {
    pub(super) fn facts(&self) -> Facts {
        let closing = self.source.context.closing.get();
        Facts {
            now_ms: now_ms(),
            desired: self.desired.get(),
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
        let machine = self.machine.borrow();
        let record = machine.record();
        let failover = record.and_then(|record| record.failover.as_ref());
        let failure = record.and_then(|record| record.failure.as_ref());
        let failure = failure.filter(|_| !machine.is_recovering());
        let log = self.partition.log();
        let end = log.as_ref().ok().map(|log| log.readable_offset());
        let stalled = log.as_ref().ok().and_then(|log| log.store().check().err());
        let stalled = stalled.map(|error| error.to_string());
        let broken = log
            .err()
            .map(|error| error.to_string())
            .or(self.unloaded.clone());
        let state = match (self.desired.get(), machine.state()) {
            (Desired::Stopped, PartitionState::Stopped) => PartitionState::Stopped,
            _ if broken.is_some() => PartitionState::Failed,
            (Desired::Stopped, _) => PartitionState::Stopping,
            (Desired::Mirroring, _) if machine.is_recovering() => PartitionState::LogAlignment,
            (Desired::Mirroring | Desired::Paused, state) => state,
        };

        let running = self.desired.get() == Desired::Mirroring;
        let setback = machine
            .setback()
            .map(|(cause, attempts)| (cause.to_owned(), attempts));
        let failure = failure.map(|failure| (failure.message.clone(), failure.attempts));
        let from_source = failure
            .or_else(|| self.outage())
            .or(setback)
            .filter(|_| running);
        let here = broken
            .or(stalled.filter(|_| state != PartitionState::Stopped))
            .or(self.local_error.borrow().clone());
        let (error_message, retry_attempt) = here.map(|cause| (cause, 0)).or(from_source).unzip();

        let current = self.heard().filter(|heard| heard.is_current && running);
        let lag = current
            .zip(end)
            .map(|(heard, end)| (heard.high_watermark - end).max(0));
        // A partition is known to be caught up only for as long as a fetch may be held.
        let (now_ms, patience_ms) = (now_ms(), self.source.longest_silence_ms());
        let behind_ms = |heard: Heard| {
            let overdue = Some(heard.at_ms).filter(|at_ms| now_ms - at_ms > patience_ms);
            heard
                .behind_since_ms
                .or(overdue)
                .map_or(0, |since| (now_ms - since).max(0))
        };
        let known = self
            .source_end()
            .or(record.and_then(|record| record.source_end));
        let mirrored_end = failover.map(|failover| failover.offset).or(end);
        PartitionStatus {
            mirror: self.source.name.to_string(),
            topic: self.partition.topic.to_string(),
            partition: self.partition.id.index,
            state,
            source_offset: current.map(|heard| heard.high_watermark),
            destination_offset: end,
            lag,
            lag_ms: current.map(behind_ms),
            last_known_lag: known
                .zip(mirrored_end)
                .map(|(known, end)| (known.offset - end).max(0)),
            last_fetch_at: known.map(|known| known.at_ms),
            failover_offset: failover.map(|failover| failover.offset),
            retry_attempt: retry_attempt.unwrap_or(0),
            error_message,
            missed_ranges: record
                .map(|record| record.missed_ranges.clone())
                .unwrap_or_default(),
            shard: self.source.context.shard,
            open_transactions: Vec::new(),
            aborted_transactions: failover
                .map(|failover| failover.aborted.clone())
                .unwrap_or_default(),
        }
    }

    fn whereabouts(&self) -> Whereabouts {
        let (view, partition) = (self.source.view.borrow(), &self.partition);
        view.find(&partition.topic, self.source_topic_id, partition.id.index)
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
            let view = self.source.view.borrow();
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
        let named = if self.desired.get() == Desired::Stopped {
            NAMED_ABORTS
        } else {
            0
        };
        let open = producers
            .open_transactions()
            .take(named)
            .map(|open| FailoverAbort {
                producer_id: open.producer_id,
                producer_epoch: open.producer_epoch,
                first_offset: open.first_offset,
            });
        LogFacts {
            end: log.end_offset(),
            last_epoch: log.epochs().latest(),
            is_durable: log.is_durable(),
            in_transaction: producers.open_transactions().next().is_some(),
            last_reset: producers.last_reset(),
            open_transactions: open.collect(),
        }
    }
}
