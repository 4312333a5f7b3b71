//! Carrying out the cuts that the metadata orders.

use std::ops::Range;

use doppel_cluster::Cut;
use doppel_runtime::Offset;
use doppel_storage::StorageError;

use crate::Partition;

impl Partition {
    /// Carries out the cut with this number, as [`doppel_storage::Log::cut_once`] does. Nothing may be
    /// fetching, and the gate must be closed. If it is repeated, it gives an empty range.
    pub async fn cut(
        &self,
        number: u32,
        offset: Option<Offset>,
    ) -> Result<Range<Offset>, StorageError> {
        let _turn = self.append_turn().await;
        // With the ID, since the name may have been a deleted topic's.
        let label = format!("{number}-{}", self.id.topic);
        let gone = Box::pin(self.log()?.cut_once(number, offset, &label)).await?;
        // What was heard of the source may have been about another history.
        self.forget_source();
        Ok(gone)
    }

    /// The oldest cut that the log has yet to carry out. An offline log can carry out none.
    pub fn missed_cut(&self, metadata: &doppel_cluster::Partition) -> Option<Cut> {
        missed_after(self.log().ok()?.cuts_made(), metadata)
    }
}

fn missed_after(made: u32, metadata: &doppel_cluster::Partition) -> Option<Cut> {
    let due = metadata.counted_cuts_from?.max(made + 1);
    let next = *metadata.cuts.iter().find(|cut| cut.number >= due)?;
    // The metadata has forgotten one before it, which may have gone deeper.
    let offset = next.offset.filter(|_| next.number == due);
    Some(Cut { offset, ..next })
}

#[test]
fn cuts_are_missed_in_order_and_a_forgotten_one_takes_the_whole_log() {
    use doppel_runtime::{LeaderEpoch, NodeId};
    let mut metadata = doppel_cluster::Partition::on(NodeId(1), LeaderEpoch(0));
    metadata.cuts.extend((4..=6).map(|number| Cut {
        number,
        offset: Some(Offset(number.into())),
        cause: doppel_cluster::CutCause::Failback,
    }));
    let mut missed = |counted_from, made| {
        metadata.counted_cuts_from = counted_from;
        missed_after(made, &metadata).map(|cut| (cut.number, cut.offset.map(|it| it.0)))
    };
    assert_eq!(missed(None, 0), None);
    assert_eq!(missed(Some(5), 0), Some((5, Some(5))));
    assert_eq!(missed(Some(1), 3), Some((4, Some(4))));
    assert_eq!(missed(Some(1), 2), Some((4, None)));
    assert_eq!(missed(Some(1), 6), None);
}
