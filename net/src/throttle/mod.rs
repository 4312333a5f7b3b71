//! Limits on mirror traffic, without I/O: the time is always an argument.
//!
//! - [`Buckets`], on the control core, earns tokens at the node's and each mirror's rate, and leases
//!   them to the fetchers in proportion to their partitions that are behind.
//! - An [`Allowance`], on a shard, is one fetcher's lease. It sizes the requests, and shares them
//!   between the fetcher's partitions.
//!
//! A shard sends its fetchers' [`Claim`]s in one call, and gets a [`Lease`] for each. The buckets
//! lease tokens, not shares of the rate: with shares, fetchers whose batches are larger than a
//! second's allowance would all fetch at the same moment, and then all be silent.

mod allowance;
mod buckets;
#[cfg(test)]
mod tests;
mod turns;

use std::sync::Arc;
use std::time::Duration;

pub use self::allowance::{Allowance, Ask};
pub use self::buckets::Buckets;

/// How often a shard renews while its fetchers want more. One that runs dry renews at once.
pub const RENEWAL_INTERVAL: Duration = Duration::from_millis(20);
/// What a bucket saves up. A shard that has waited this long for a lease refills by its own clock,
/// so the time is counted neither twice nor not at all.
pub const BURST: Duration = Duration::from_millis(100);

/// The limits that a fetcher is under, in bytes a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rates {
    pub node: Option<u64>,
    pub mirror: Option<u64>,
}

impl Rates {
    pub fn tightest(self) -> Option<u64> {
        self.node.into_iter().chain(self.mirror).min()
    }
}

/// What a fetcher asks of the buckets. It replaces the fetcher's last claim.
#[derive(Clone, Debug)]
pub struct Claim {
    /// Tells the fetcher from the others of its shard.
    fetcher: usize,
    mirror: Arc<str>,
    rates: Rates,
    /// Tokens that it gives back, or if negative, its debt.
    returned: i64,
    want: i64,
    /// Less than this would not let it send a request.
    least: i64,
    /// Its weight. 0 says that it has gone idle.
    partitions: usize,
}

/// The answer to a [`Claim`].
#[derive(Clone, Copy, Debug)]
pub struct Lease {
    /// As in the claim.
    pub fetcher: usize,
    rates: Rates,
    bytes: i64,
    /// The bytes a second that the fetcher may take by its own clock, if the next lease is late.
    share: Option<f64>,
}

/// What `rate` allows in `time`. The cap keeps every sum of these far from an overflow.
fn bytes_in(time: Duration, rate: u64) -> i64 {
    (rate as f64 * time.as_secs_f64()).clamp(1.0, (1u64 << 48) as f64) as i64
}
