//! Enforces client quotas. The metadata says what they are, and this keeps the accounts.

mod bucket;
mod client;
mod leader;

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use doppel_cluster::ConnectionSettings;
use doppel_runtime::limits::QUOTA_BUCKETS;

pub(crate) use self::bucket::Bucket;
pub(crate) use self::client::ClientQuotas;
use self::leader::LeaderThrottle;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Metered {
    ProducedBytes,
    FetchedBytes,
    /// Seconds of a shard.
    RequestTime,
    /// Partitions that are created or deleted.
    Mutations,
    Connections,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    metered: Metered,
    /// A changed quota gets a new bucket, so that a debt run up at the old rate does not outlive it.
    per_sec_bits: u64,
    /// A hash of who shares the bucket, since a client ID can be long.
    sharers: u64,
}

/// A node's buckets. The lock is taken when a connection first needs one, and not for each request.
pub(crate) struct Quotas {
    pub(crate) leader: LeaderThrottle,
    started: Instant,
    settings: ConnectionSettings,
    hasher: RandomState,
    buckets: Mutex<HashMap<Key, Arc<Bucket>>>,
}

impl Quotas {
    pub(crate) fn new(settings: &ConnectionSettings) -> Self {
        Self {
            leader: LeaderThrottle::default(),
            started: Instant::now(),
            settings: settings.clone(),
            hasher: RandomState::new(),
            buckets: Mutex::default(),
        }
    }

    /// Counts a new connection, unless its address is over its `connection_creation_rate`.
    pub(crate) fn admits(&self, address: IpAddr, per_sec: f64) -> bool {
        let bucket = self.bucket(self.key(Metered::Connections, per_sec, address));
        let is_within = per_sec > 0.0 && bucket.debt(self.now()).is_zero();
        if is_within {
            bucket.spend(1.0, self.now());
        }
        is_within
    }

    fn now(&self) -> Duration {
        self.started.elapsed()
    }

    fn key(&self, metered: Metered, per_sec: f64, sharers: impl Hash) -> Key {
        Key {
            metered,
            per_sec_bits: per_sec.to_bits(),
            sharers: self.hasher.hash_one(sharers),
        }
    }

    fn bucket(&self, mut key: Key) -> Arc<Bucket> {
        let mut buckets = self.buckets.lock().expect("a panic ends the process");
        if buckets.len() >= QUOTA_BUCKETS && !buckets.contains_key(&key) {
            let now = self.now();
            buckets.retain(|_, bucket| Arc::strong_count(bucket) > 1 || !bucket.is_full(now));
            // Those who find no room share one bucket for each rate.
            if buckets.len() >= QUOTA_BUCKETS {
                key.sharers = 0;
            }
        }
        let burst = match key.metered {
            Metered::Mutations => self.settings.mutation_burst,
            _ => self.settings.quota_burst,
        };
        let new = || Arc::new(Bucket::new(f64::from_bits(key.per_sec_bits), burst));
        buckets.entry(key).or_insert_with(new).clone()
    }
}

#[test]
fn clients_past_the_limit_share_a_bucket_until_others_have_gone() {
    let quotas = Quotas::new(&doppel_cluster::NodeSettings::default().connections);
    let bucket = |client: usize| quotas.bucket(quotas.key(Metered::ProducedBytes, 1.0, client));
    let in_use = Vec::from_iter((0..QUOTA_BUCKETS).map(bucket));
    let are_one = |a, b| Arc::ptr_eq(&bucket(a), &bucket(b));
    assert!(!are_one(0, 1) && are_one(QUOTA_BUCKETS, QUOTA_BUCKETS + 1));

    in_use[0].spend(1000.0, quotas.now());
    drop(in_use);
    assert!(!are_one(QUOTA_BUCKETS, QUOTA_BUCKETS + 1));
    assert!(!bucket(0).debt(quotas.now()).is_zero());
}
