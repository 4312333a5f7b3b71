//! Lets the synced positions expire that their source no longer has.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use doppel_cluster::{Image, OFFSETS_TOPIC};
use doppel_coordinator::group::SourceGroups;
use doppel_coordinator::partition_for;
use doppel_runtime::limits::POSITIONS_CALL_BYTES;
use doppel_runtime::{PartitionId, now_ms};
use serde::{Deserialize, Serialize};

use super::Positions;
use super::reach::{Item, Outcomes, PATIENCE, all_of};
use crate::control::Control;
use crate::peers::PeerCall;
use crate::shard::hosting::Intent;

/// What a partition's ID takes in a call.
const PARTITION_BYTES: usize = 64;

/// All that the source has of one coordinator's groups with IDs in a range.
#[derive(Default, Serialize, Deserialize)]
struct Stock {
    from: String,
    until: Option<String>,
    /// Each one's partitions ascend.
    groups: BTreeMap<String, Vec<PartitionId>>,
    #[serde(skip)]
    bytes: usize,
}

impl Stock {
    fn lacks(&self, group: &str, partition: PartitionId) -> bool {
        let covers = *self.from <= *group && self.until.as_deref().is_none_or(|it| group < it);
        covers && (self.groups.get(group)).is_none_or(|it| it.binary_search(&partition).is_err())
    }
}

impl Item for Arc<Stock> {
    fn bytes(&self) -> usize {
        self.bytes
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct AgePositions {
    mirror: Arc<str>,
    stocks: Vec<(PartitionId, Arc<Stock>)>,
}

impl PeerCall for AgePositions {
    const NAME: &'static str = "AgePositions";
    type Answer = Outcomes<()>;

    async fn serve(self, control: Rc<Control>) -> Self::Answer {
        let (positions, mirror) = (&control.controller.positions, self.mirror);
        let taken = positions.take_steps(
            self.stocks,
            Intent::Write,
            move |groups, _, stock: Arc<Stock>| {
                groups.age_missing_offsets(
                    &mirror,
                    |id, partition| stock.lacks(id, partition),
                    now_ms(),
                );
            },
        );
        taken.await.committed().await
    }
}

impl Positions {
    /// `all` is all that the mirror's source has.
    pub(crate) async fn age_missing(
        &self,
        mirror: &str,
        all: &SourceGroups,
        image: impl Fn() -> Image,
    ) -> Result<(), String> {
        let Some(log) = image().topic(OFFSETS_TOPIC).cloned() else {
            return Ok(());
        };
        let (topic, mirror) = (log.id, Arc::<str>::from(mirror));
        let stocks = into_stocks(all, log.partitions.len(), POSITIONS_CALL_BYTES).into_iter();
        let stocks = stocks.map(|(index, stock)| (PartitionId { topic, index }, Arc::new(stock)));
        let call = |stocks, _: &Image| AgePositions {
            mirror: mirror.clone(),
            stocks,
        };
        all_of(self.reach(&image, PATIENCE, stocks.collect(), call).await).map(drop)
    }
}

/// Each coordinator's cover all IDs.
fn into_stocks(all: &SourceGroups, coordinators: usize, most_bytes: usize) -> Vec<(i32, Stock)> {
    let mut open = Vec::from_iter((0..coordinators).map(|_| Stock::default()));
    let mut stocks = Vec::new();
    for (id, offsets) in all {
        let index = partition_for(id, coordinators);
        let stock = &mut open[index as usize];
        if stock.bytes >= most_bytes {
            stock.until = Some(id.clone());
            stocks.push((index, std::mem::take(stock)));
            stock.from = id.clone();
        }
        stock
            .groups
            .insert(id.clone(), offsets.keys().copied().collect());
        stock.bytes += id.len() + PARTITION_BYTES * offsets.len();
    }
    stocks.extend((0..).zip(open));
    stocks
}

#[test]
fn however_the_groups_are_divided_just_one_stock_lacks_a_missing_position() {
    use doppel_coordinator::group::{Position, SourceOffset};
    use doppel_runtime::{LeaderEpoch, Offset, TopicId};
    let topic = TopicId::random();
    let [kept, other] = [0, 1].map(|index| PartitionId { topic, index });
    let (offset, epoch) = (Offset(0), LeaderEpoch(0));
    let (position, metadata) = (Position { offset, epoch }, String::new());
    let offsets = BTreeMap::from([(kept, SourceOffset::new(position, metadata))]);
    let all = SourceGroups::from_iter(
        (1..40)
            .step_by(3)
            .map(|it| (it.to_string(), offsets.clone())),
    );
    for (coordinators, most_bytes) in [(1, 1), (3, 100), (50, usize::MAX)] {
        let stocks = into_stocks(&all, coordinators, most_bytes);
        for id in (0..50).map(|it| it.to_string()).chain([String::new()]) {
            let own = stocks
                .iter()
                .filter(|it| it.0 == partition_for(&id, coordinators));
            let count = |partition| own.clone().filter(|it| it.1.lacks(&id, partition)).count();
            let expected = [usize::from(!all.contains_key(&id)), 1];
            assert_eq!([count(kept), count(other)], expected, "{id}");
        }
    }
}
