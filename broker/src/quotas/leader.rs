//! `leader.replication.throttled.rate`, which all of a node's shards share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;

use super::Bucket;

const BURST: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct LeaderThrottle(ArcSwapOption<Account>);

pub(crate) struct Account {
    bytes_per_sec: u64,
    opened: Instant,
    bucket: Bucket,
}

impl LeaderThrottle {
    /// A new rate starts afresh, since a debt from a high one could take hours to pay at a low one.
    pub(crate) fn at(&self, bytes_per_sec: u64) -> Arc<Account> {
        let known = self.0.load_full();
        let known = known.filter(|it| it.bytes_per_sec == bytes_per_sec);
        known.unwrap_or_else(|| {
            let new = Arc::new(Account {
                bytes_per_sec,
                opened: Instant::now(),
                bucket: Bucket::new(bytes_per_sec as f64, BURST),
            });
            self.0.store(Some(new.clone()));
            new
        })
    }
}

impl Account {
    /// The most that the next read should take. `None` while the rate is used up.
    pub(crate) fn room(&self) -> Option<usize> {
        let is_paid = self.bucket.debt(self.opened.elapsed()).is_zero();
        is_paid.then(|| (self.bucket.capacity() as usize).max(1))
    }

    pub(crate) fn spend(&self, bytes: usize) {
        self.bucket.spend(bytes as f64, self.opened.elapsed());
    }
}
