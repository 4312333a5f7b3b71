//! What the source removed before it was mirrored. It is on record before the log moves past it.

use doppel_net::admin::{OffsetRange, PartitionState};
use doppel_runtime::Offset;
use doppel_runtime::limits::MISSED_RANGES;

use super::{Action, Facts, LogFacts, Machine};
use crate::state::{Failure, StateRecord};

pub(crate) const COPY_AFRESH: &str =
    "To copy the topic afresh, run `doppel mirror resync NAME --topics TOPIC`";

impl Machine {
    /// The source no longer has the offsets from the log's end to `start`.
    pub(super) fn follow_start(&self, facts: &Facts, log: &LogFacts, start: Offset) -> Action {
        let (record, end) = (self.record().expect("the first action stored one"), log.end);
        // A copy that begins anew owes nothing that has expired since the chosen start.
        let first = facts.wanted.mirror_from.filter(|_| record.cut > 0);
        let has_begun =
            end > first.unwrap_or_default().min(log.start) || record.source_end.is_some();
        let owed_from = match has_begun {
            true => (record.began_at.filter(|_| log.is_empty())).max(Some(end)),
            false => record.emptied_at.map(|offset| offset.max(end)),
        };
        let missed = owed_from.map(|from| OffsetRange { from, to: start });
        match missed.filter(|&it| it.from < it.to && !is_reported(record, it)) {
            Some(range) => self.store(facts, record.state, |record| add_missed(record, range)),
            None => Action::SkipTo(start),
        }
    }

    /// Whether the range that is being reported was compacted, and not deleted whole.
    pub(crate) fn has_found_compacted(&self) -> bool {
        self.compacted.is_some()
    }

    /// Without its marker, an open transaction would hold up `read_committed` consumers for ever.
    /// The range and the failure are one record, since a crash between two would forget the second.
    pub(super) fn report_compacted(&self, facts: &Facts, log: &LogFacts) -> Option<Action> {
        let (range, record) = (self.compacted?, self.record()?);
        if !log.in_transaction {
            let report = || self.store(facts, record.state, |record| add_missed(record, range));
            return (!is_reported(record, range)).then(report);
        }
        let message = format!(
            "a transaction is open here, and the source may have compacted its marker away while the \
             mirror was absent for longer than delete.retention.ms. {COPY_AFRESH}; or go on with \
             `doppel mirror recover`"
        );
        Some(self.store(facts, PartitionState::Failed, |record| {
            add_missed(record, range);
            record.failure = Some(Failure {
                message,
                attempts: 0,
            });
        }))
    }
}

/// A crash between the report and the skip can lose the log's end, and so widen the range.
fn is_reported(record: &StateRecord, range: OffsetRange) -> bool {
    let last = record.missed_ranges.last();
    last.is_some_and(|last| last.from <= range.from && last.to >= range.to)
}

fn add_missed(record: &mut StateRecord, mut range: OffsetRange) {
    let missed = &mut record.missed_ranges;
    while let Some(touching) = missed.pop_if(|last| last.to >= range.from) {
        (range.from, range.to) = (range.from.min(touching.from), range.to.max(touching.to));
    }
    missed.push(range);
    if missed.len() > MISSED_RANGES {
        let oldest = missed.remove(0);
        missed[0].from = oldest.from;
    }
}
