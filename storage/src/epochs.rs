//! Where each leader epoch starts in a log. It holds the epochs of batches and no others.

use doppel_runtime::{LeaderEpoch, Offset};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EpochHistory {
    /// Ascending in both.
    starts: Vec<(LeaderEpoch, Offset)>,
}

impl EpochHistory {
    pub(crate) fn note(&mut self, epoch: LeaderEpoch, base_offset: Offset) {
        if epoch > self.latest() {
            self.starts.push((epoch, base_offset));
        }
    }

    pub(crate) fn before(&self, end: Offset) -> Self {
        let kept = self.starts.partition_point(|&(_, start)| start < end);
        let starts = self.starts[..kept].to_vec();
        Self { starts }
    }

    /// [`LeaderEpoch::NONE`] for a log without epochs.
    pub fn latest(&self) -> LeaderEpoch {
        let last = self.starts.last();
        last.map_or(LeaderEpoch::NONE, |&(epoch, _)| epoch)
    }

    /// The epoch in force at `offset`. The first epoch also covers what came before the log.
    pub fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        let later = self.starts.partition_point(|&(_, start)| start <= offset);
        let entry = self.starts.get(later.saturating_sub(1));
        entry.map(|&(epoch, _)| epoch)
    }

    /// The newest epoch up to `epoch` and the offset where it ends, as OffsetForLeaderEpoch asks.
    /// An epoch older than all is answered with itself, as Kafka does.
    pub fn end_of(&self, epoch: LeaderEpoch, log_end: Offset) -> (LeaderEpoch, Offset) {
        let later = self.starts.partition_point(|&(known, _)| known <= epoch);
        let found = later.checked_sub(1).map_or(epoch, |at| self.starts[at].0);
        let end = self.starts.get(later).map_or(log_end, |&(_, start)| start);
        (found, end.min(log_end))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epoch_ends_where_the_next_known_one_starts() {
        let mut history = EpochHistory::default();
        for (epoch, offset) in [(-1, 0), (2, 10), (2, 15), (5, 30), (4, 35)] {
            history.note(LeaderEpoch(epoch), Offset(offset));
        }
        let ends = [0, 2, 3, 5, 9].map(|epoch| {
            let (epoch, end) = history.end_of(LeaderEpoch(epoch), Offset(40));
            (epoch.0, end.0)
        });
        assert_eq!(ends, [(0, 10), (2, 30), (2, 30), (5, 40), (5, 40)]);
        let epochs = [0, 29, 30].map(|offset| history.at(Offset(offset)).unwrap().0);
        assert_eq!(epochs, [2, 2, 5]);
    }
}
