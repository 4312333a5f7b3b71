//! What a mirrored partition's machine is told.

use doppel_cluster::Desired;
use doppel_net::admin::{FailoverAbort, PartitionState};
use doppel_replica::fetcher::Heard;
use doppel_runtime::limits::NAMED_ABORTS;
use doppel_runtime::{LeaderEpoch, now_ms};
use doppel_storage::Log;

use super::driver::Mirrored;
use crate::machine::{Facts, LogFacts, Wanted};
use crate::source_view::{Spell, Whereabouts};
use crate::state::SourceEnd;

impl Mirrored {
    pub(super) fn facts(&self) -> Facts {
        let closing = self.is_closing();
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
            unheard: self.partition.unheard_replicas(),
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

    fn whereabouts(&self) -> Whereabouts {
        let source = self.source();
        let (view, partition) = (source.view.borrow(), &self.partition);
        let Wanted {
            created_in, run, ..
        } = *self.wanted.borrow();
        view.find(
            &partition.topic,
            Spell { created_in, run },
            self.source_topic_id.get(),
            partition.id.index,
        )
    }

    pub(super) fn heard(&self) -> Option<Heard> {
        let fetch = self.fetch.borrow();
        fetch
            .as_ref()
            .and_then(|fetch| fetch.fetcher.heard(&fetch.slot))
    }

    /// Why the partition's leader cannot be reached or found, and how often that has happened.
    pub(super) fn outage(&self) -> Option<(String, u32)> {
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
        let (machine, epochs, end) = (self.machine.borrow(), log.epochs(), log.end_offset());
        let is_stopping =
            self.desired() == Desired::Stopped && machine.state() == PartitionState::Stopping;
        let own =
            (machine.failover().map(|it| it.writable_epoch)).filter(|&it| it <= epochs.latest());
        let own_from = own.map(|epoch| epochs.end_of(LeaderEpoch(epoch.0 - 1), end).1);
        LogFacts {
            start: log.start_offset(),
            end,
            high_watermark: log.high_watermark(),
            last_epoch: epochs.latest(),
            mirrored_end: own_from.unwrap_or(end),
            mirrored_epoch: own_from.map_or(epochs.latest(), |from| {
                let before = epochs.at(from + -1).filter(|&it| Some(it) < own);
                before.unwrap_or(LeaderEpoch::NONE)
            }),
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

pub(super) fn named_transactions(log: &Log) -> Vec<FailoverAbort> {
    let producers = log.producers();
    let open = producers.open_transactions().take(NAMED_ABORTS);
    let named = open.map(|open| FailoverAbort {
        producer_id: open.producer_id,
        producer_epoch: open.producer_epoch,
        first_offset: open.first_offset,
    });
    named.collect()
}
