//! Load: where a new partition goes, and which moves even the shards out.

use std::collections::{BTreeMap, BTreeSet};

use doppel_runtime::{PartitionId, ShardId};

/// A partition below this is idle, and counts as this much beside the busy ones.
const IDLE_BYTES_PER_SEC: u64 = 10_000;
/// Rates wander, so shards whose rates differ by less than this share of the mean are even.
const TOLERANCE: f64 = 0.1;

/// A partition, and the bytes that it takes in and serves.
#[derive(Clone, Copy, Debug)]
pub struct Weighed {
    pub partition: PartitionId,
    pub shard: ShardId,
    pub bytes_per_sec: u64,
}

impl Weighed {
    fn is_busy(&self) -> bool {
        self.bytes_per_sec >= IDLE_BYTES_PER_SEC
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Move {
    pub from: ShardId,
    pub to: ShardId,
    pub partition: PartitionId,
}

/// What each shard carries, and is expected to carry of the partitions that it was just given.
#[derive(Clone, Debug)]
pub struct ShardRates {
    bytes_per_sec: Vec<u64>,
    /// The mean of the busy partitions, which a new one is taken to be like.
    typical: u64,
}

impl ShardRates {
    pub fn new(shards: usize, partitions: &[Weighed]) -> Self {
        let (mut bytes_per_sec, mut busy) = (vec![0; shards], 0);
        for partition in partitions.iter().filter(|it| it.is_busy()) {
            bytes_per_sec[partition.shard.0] += partition.bytes_per_sec;
            busy += 1;
        }
        Self {
            typical: bytes_per_sec.iter().sum::<u64>() / busy.max(1),
            bytes_per_sec,
        }
    }

    /// The least loaded shard, whose count of partitions this raises.
    pub(super) fn take_one_more(&mut self, counts: &mut [usize]) -> ShardId {
        let load =
            |&shard: &usize| self.bytes_per_sec[shard] + counts[shard] as u64 * IDLE_BYTES_PER_SEC;
        let shard = (0..counts.len()).min_by_key(load).expect("there is one");
        counts[shard] += 1;
        self.bytes_per_sec[shard] += self.typical;
        ShardId(shard)
    }
}

/// Evens the busy partitions out by their rates, and the idle ones by their count. Taken together,
/// one hot partition would drive every idle one off its shard.
pub fn rebalance(shards: usize, partitions: &[Weighed]) -> Vec<Move> {
    let (busy, mut idle): (Vec<Weighed>, Vec<Weighed>) =
        partitions.iter().partition(|it| it.is_busy());
    let total: u64 = busy.iter().map(|it| it.bytes_per_sec).sum();
    let tolerated = (total as f64 / shards as f64 * TOLERANCE) as u64;
    idle.iter_mut().for_each(|it| it.bytes_per_sec = 1);
    let mut moves = even_out(shards, &busy, tolerated);
    moves.append(&mut even_out(shards, &idle, 0));
    moves.sort_unstable();
    moves
}

/// Each step takes a partition to the lightest shard, from the heaviest one that gains by it.
fn even_out(shards: usize, partitions: &[Weighed], tolerated: u64) -> Vec<Move> {
    // By weight, then by index, so that equal partitions are taken from all topics alike.
    let mut held = vec![BTreeSet::new(); shards];
    let mut totals = vec![0; shards];
    for it in partitions {
        held[it.shard.0].insert((it.bytes_per_sec, it.partition.index, it.partition));
        totals[it.shard.0] += it.bytes_per_sec;
    }
    let mut moves = BTreeMap::new();
    let mut order = Vec::from_iter(0..shards);
    // Every step lowers the sum of the squared totals, so this ends.
    loop {
        order.sort_by_key(|&shard| totals[shard]);
        let to = order[0];
        let best_of = |&from: &usize| {
            let gap = totals[from] - totals[to];
            let lightest = held[from].first()?;
            let half = (gap / 2 + 1, i32::MIN, lightest.2);
            let chosen = *held[from].range(..half).next_back().unwrap_or(lightest);
            (chosen.0 + tolerated < gap).then_some((from, chosen))
        };
        let Some((from, chosen)) = order.iter().rev().find_map(best_of) else {
            return moves
                .into_values()
                .filter(|it: &Move| it.from != it.to)
                .collect();
        };
        let (weight, _, partition) = chosen;
        held[from].remove(&chosen);
        held[to].insert(chosen);
        (totals[from], totals[to]) = (totals[from] - weight, totals[to] + weight);
        let (from, to) = (ShardId(from), ShardId(to));
        moves
            .entry(partition)
            .or_insert(Move {
                from,
                to,
                partition,
            })
            .to = to;
    }
}
