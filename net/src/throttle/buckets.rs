//! The token buckets of a node and its mirrors, and the fair queue before each.
//!
//! A bucket that is not in debt grants what the next fetcher needs, however large, and goes into
//! debt for it. So large batches are fetched one after another, evenly spaced.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use doppel_runtime::ShardId;

use super::{BURST, Claim, Lease, bytes_in};

/// What one turn in the queue grants, unless the fetcher needs more for a request.
const TURN: Duration = Duration::from_millis(5);
/// The most of a rate that a holder is owed for the turns that it had no use for, or could not take.
const MOST_OWED: Duration = Duration::from_secs(1);
/// The first bucket, and the first of a holder's places.
const NODE: usize = 0;
const MIRROR: usize = 1;

#[derive(Default)]
struct Bucket {
    rate: u64,
    /// Of the metadata that gave the rate.
    version: u64,
    level: f64,
    /// The bytes for each partition that the queue has reached.
    clock: f64,
    partitions: usize,
}

/// A fetcher's place in one bucket's queue.
#[derive(Clone, Copy)]
struct Place {
    bucket: usize,
    /// The bucket's clock at which its next turn is due.
    due: f64,
}

struct Holder {
    claim: Claim,
    places: [Option<Place>; 2],
    /// Granted since the shard last called.
    granted: i64,
}

pub struct Buckets {
    buckets: Vec<Bucket>,
    by_mirror: HashMap<Arc<str>, usize>,
    holders: BTreeMap<(ShardId, usize), Holder>,
    filled_at: Instant,
}

impl Buckets {
    pub fn new(now: Instant) -> Self {
        Self {
            buckets: vec![Bucket::default()],
            by_mirror: HashMap::new(),
            holders: BTreeMap::new(),
            filled_at: now,
        }
    }

    /// Takes all of a shard's claims, whose rates are those of metadata `version`.
    pub fn renew(
        &mut self,
        now: Instant,
        shard: ShardId,
        version: u64,
        claims: Vec<Claim>,
    ) -> Vec<Lease> {
        let elapsed = now.saturating_duration_since(self.filled_at).as_secs_f64();
        self.filled_at = now;
        for bucket in &mut self.buckets {
            bucket.level += bucket.rate as f64 * elapsed;
        }
        self.cap_levels();

        let own = (shard, 0)..=(shard, usize::MAX);
        let mut before = BTreeMap::from_iter(self.holders.extract_if(own.clone(), |_, _| true));
        for claim in claims {
            let key = (shard, claim.fetcher);
            let earlier = before
                .remove(&key)
                .filter(|it| it.claim.rates == claim.rates);
            if let Some(holder) = self.admit(claim, version, earlier) {
                self.holders.insert(key, holder);
            }
        }
        self.cap_levels();
        while self.grant_next().is_some() {}

        self.count_partitions();
        let buckets = &self.buckets;
        let holders = self.holders.range_mut(own);
        holders.map(|(_, holder)| holder.lease(buckets)).collect()
    }

    fn cap_levels(&mut self) {
        for bucket in &mut self.buckets {
            bucket.level = bucket.level.min(bytes_in(BURST, bucket.rate) as f64);
        }
    }

    /// Settles a claim's account. `None` if another shard has brought a newer rate.
    fn admit(&mut self, claim: Claim, version: u64, earlier: Option<Holder>) -> Option<Holder> {
        let mut places = [None; 2];
        if let Some(rate) = claim.rates.node {
            places[NODE] = Some(self.place_in(NODE, rate, version)?);
        }
        if let Some(rate) = claim.rates.mirror {
            let bucket = *self
                .by_mirror
                .entry(claim.mirror.clone())
                .or_insert_with(|| {
                    self.buckets.push(Bucket::default());
                    self.buckets.len() - 1
                });
            places[MIRROR] = Some(self.place_in(bucket, rate, version)?);
        }
        let mut granted = 0;
        if let Some(earlier) = earlier {
            // The bytes that it is ahead by are spread over the partitions that it has now.
            let spread = earlier.claim.partitions.max(1) as f64 / claim.partitions.max(1) as f64;
            for (queue, place) in places.iter_mut().enumerate() {
                if let Some(place) = place {
                    place.due += earlier.wait(queue, &self.buckets) * spread;
                }
            }
            granted = earlier.granted;
        }
        let unwanted = (granted - claim.want).max(0);
        let mut holder = Holder {
            places,
            granted: granted - unwanted,
            claim,
        };
        holder.charge(&mut self.buckets, -(holder.claim.returned + unwanted));
        Some(holder)
    }

    /// A new rate starts afresh, since debt from a high one could take hours to pay at a low one.
    fn place_in(&mut self, index: usize, rate: u64, version: u64) -> Option<Place> {
        let bucket = &mut self.buckets[index];
        if bucket.rate != rate {
            if version < bucket.version {
                return None;
            }
            (bucket.rate, bucket.level) = (rate, 0.0);
            let is_elsewhere = |place: &Place| place.bucket != index;
            self.holders
                .retain(|_, holder| holder.places.iter().flatten().all(is_elsewhere));
        }
        bucket.version = bucket.version.max(version);
        Some(Place {
            bucket: index,
            due: bucket.clock,
        })
    }

    /// Gives one turn: to the holder that is next at the node, or to one that is ahead of it within
    /// its mirror.
    fn grant_next(&mut self) -> Option<()> {
        let buckets = &self.buckets;
        let hungry = || {
            self.holders
                .iter()
                .filter(|(_, it)| it.granted < it.claim.want)
        };
        let mut heads = vec![f64::INFINITY; buckets.len()];
        for (_, holder) in hungry() {
            for place in holder.places.iter().flatten() {
                heads[place.bucket] = heads[place.bucket].min(holder.wait_at(place, buckets));
            }
        }
        let ready = || hungry().filter(|(_, holder)| holder.may_take(buckets, &heads));
        let order = |queue| {
            let wait = move |holder: &Holder| holder.wait(queue, buckets);
            move |a: &(_, &Holder), b: &(_, &Holder)| wait(a.1).total_cmp(&wait(b.1))
        };
        let first = ready().min_by(order(NODE))?;
        let mirror_of = |holder: &Holder| holder.places[MIRROR].map(|place| place.bucket);
        let mirror = mirror_of(first.1);
        let siblings = ready().filter(|(_, it)| mirror.is_some() && mirror_of(it) == mirror);
        let (&key, chosen) = siblings.min_by(order(MIRROR)).unwrap_or(first);

        let waits = [first.1.wait(NODE, buckets), chosen.wait(MIRROR, buckets)];
        let (holder, buckets) = (self.holders.get_mut(&key)?, &mut self.buckets);
        for (place, wait) in holder.places.iter().zip(waits) {
            if let Some(place) = place {
                buckets[place.bucket].clock += wait.max(0.0);
            }
        }
        let Claim {
            want, least, rates, ..
        } = holder.claim;
        let turn = bytes_in(TURN, rates.tightest()?).max(least - holder.granted);
        let bytes = turn.min(want - holder.granted);
        holder.granted += bytes;
        holder.charge(buckets, bytes);
        Some(())
    }

    fn count_partitions(&mut self) {
        self.buckets
            .iter_mut()
            .for_each(|bucket| bucket.partitions = 0);
        for holder in self.holders.values() {
            for place in holder.places.iter().flatten() {
                self.buckets[place.bucket].partitions += holder.claim.partitions;
            }
        }
    }
}

impl Holder {
    /// A queue's head may be held back by its other bucket. Those behind it then take only what
    /// would soon be lost, or the two buckets might never be out of debt at the same time.
    fn may_take(&self, buckets: &[Bucket], heads: &[f64]) -> bool {
        self.places.iter().flatten().all(|place| {
            let Bucket { level, rate, .. } = buckets[place.bucket];
            match self.wait_at(place, buckets) <= heads[place.bucket] {
                true => level >= 0.0,
                false => level >= bytes_in(BURST, rate) as f64 / 2.0,
            }
        })
    }

    fn wait(&self, queue: usize, buckets: &[Bucket]) -> f64 {
        self.places[queue].map_or(0.0, |place| self.wait_at(&place, buckets))
    }

    /// How far the clock is from its turn. Below 0, it has missed turns and is owed them.
    fn wait_at(&self, place: &Place, buckets: &[Bucket]) -> f64 {
        let bucket = &buckets[place.bucket];
        let most_owed = self.for_each_partition(bytes_in(MOST_OWED, bucket.rate));
        (place.due - bucket.clock).max(-most_owed)
    }

    fn for_each_partition(&self, bytes: i64) -> f64 {
        bytes as f64 / self.claim.partitions.max(1) as f64
    }

    fn charge(&mut self, buckets: &mut [Bucket], bytes: i64) {
        self.places = self.places.map(|place| {
            let mut place = place?;
            let wait = self.wait_at(&place, buckets) + self.for_each_partition(bytes);
            let bucket = &mut buckets[place.bucket];
            bucket.level -= bytes as f64;
            place.due = bucket.clock + wait;
            Some(place)
        });
    }

    fn lease(&mut self, buckets: &[Bucket]) -> Lease {
        let (claim, bytes) = (&mut self.claim, std::mem::take(&mut self.granted));
        claim.want -= bytes;
        claim.least -= bytes;
        let share = |place: &Place| {
            let Bucket {
                rate, partitions, ..
            } = buckets[place.bucket];
            rate as f64 * claim.partitions as f64 / partitions as f64
        };
        let places = self
            .places
            .iter()
            .flatten()
            .filter(|_| claim.partitions > 0);
        Lease {
            fetcher: claim.fetcher,
            rates: claim.rates,
            bytes,
            share: places.map(share).reduce(f64::min),
        }
    }
}
