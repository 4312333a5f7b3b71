//! Renews the leases of a shard's throttled fetchers, all in one call to the control core. While
//! none has anything to claim, its task sleeps without a timer.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use doppel_net::throttle::{Allowance, BURST, Claim, Lease, RENEWAL_INTERVAL};
use doppel_runtime::{Network, ShardNetwork, Signal, spawn};
use futures::future::LocalBoxFuture;

use super::Fetcher;

/// The owner of fetchers that share a set of buckets.
pub trait Lessee: 'static {
    fn leases(&self) -> &Leases;

    /// Takes claims to the buckets.
    fn renew(&self, claims: Vec<Claim>) -> LocalBoxFuture<'_, Vec<Lease>>;

    fn shard_count(&self) -> usize;
}

#[derive(Default)]
pub struct Leases {
    /// Each fetcher with its mirror, if it has one. Its place here is its number in claims.
    fetchers: RefCell<Vec<(Arc<str>, Rc<Fetcher>)>>,
    on_claim: Rc<Signal>,
    running: Cell<bool>,
}

impl Leases {
    /// For [`Fetcher::new`].
    pub fn on_claim(&self) -> Rc<Signal> {
        self.on_claim.clone()
    }

    fn any(&self, test: impl Fn(&Allowance) -> bool) -> bool {
        let fetchers = self.fetchers.borrow();
        fetchers
            .iter()
            .any(|(_, fetcher)| test(&fetcher.allowance()))
    }

    /// Lets the fetchers go on at their shares of the rate while the control core is busy.
    async fn refill_until(
        &self,
        mut answer: LocalBoxFuture<'_, Vec<Lease>>,
        shards: usize,
    ) -> Vec<Lease> {
        let (mut patience, mut refilled_to) = (BURST, Instant::now() + BURST);
        loop {
            if let Some(leases) = ShardNetwork::timeout(patience, &mut answer).await {
                return leases;
            }
            let now = Instant::now();
            let fetchers = self.fetchers.borrow();
            let limited = || {
                fetchers
                    .iter()
                    .filter(|(_, it)| it.allowance().is_limited())
            };
            let (elapsed, count) = (
                now.saturating_duration_since(refilled_to),
                limited().count(),
            );
            for (_, fetcher) in limited() {
                fetcher.renew(|allowance| allowance.refill(elapsed, count * shards));
            }
            (patience, refilled_to) = (RENEWAL_INTERVAL, now);
        }
    }

    pub fn enrol(owner: &Rc<impl Lessee>, mirror: &str, fetcher: Rc<Fetcher>) {
        let mut fetchers = owner.leases().fetchers.borrow_mut();
        // Nobody else holds a fetcher that is no longer needed.
        let is_gone = |it: &Rc<Fetcher>| Rc::strong_count(it) == 1 && !it.allowance().has_claim();
        match fetchers.iter().position(|(_, it)| is_gone(it)) {
            Some(number) => fetchers[number] = (mirror.into(), fetcher),
            None => fetchers.push((mirror.into(), fetcher)),
        }
        if !owner.leases().running.replace(true) {
            spawn(Self::keep_renewing(owner.clone()));
        }
    }

    async fn keep_renewing(owner: Rc<impl Lessee>) {
        let leases = owner.leases();
        loop {
            leases
                .on_claim
                .until(|| leases.any(Allowance::has_claim))
                .await;
            let claims = (leases.fetchers.borrow().iter().enumerate())
                .filter_map(|(number, (mirror, it))| it.renew(|it| it.claim(number, mirror)))
                .collect();
            let answer = owner.renew(claims);
            for lease in leases.refill_until(answer, owner.shard_count()).await {
                let (_, fetcher) = &leases.fetchers.borrow()[lease.fetcher];
                fetcher.renew(|allowance| allowance.take_lease(lease));
            }
            let urgent = leases.on_claim.until(|| leases.any(Allowance::is_urgent));
            ShardNetwork::timeout(RENEWAL_INTERVAL, urgent).await;
        }
    }
}
