//! Renews the leases of a shard's throttled fetchers, all in one call to the control core. While
//! none has anything to claim, its task sleeps without a timer.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use doppel_net::throttle::{Allowance, BURST, Lease, RENEWAL_INTERVAL};
use doppel_replica::fetcher::Fetcher;
use doppel_runtime::{Network, ShardNetwork, Signal, spawn};
use futures::future::LocalBoxFuture;

use super::Context;

#[derive(Default)]
pub(super) struct Leases {
    /// Each fetcher with its mirror. Its place here is its number in claims.
    fetchers: RefCell<Vec<(Arc<str>, Rc<Fetcher>)>>,
    pub(super) on_claim: Rc<Signal>,
    running: Cell<bool>,
}

impl Leases {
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
}

impl Context {
    pub(super) fn lease_for(self: &Rc<Self>, mirror: &str, fetcher: Rc<Fetcher>) {
        let mut fetchers = self.leases.fetchers.borrow_mut();
        // Nobody else holds the fetchers of a deleted mirror.
        let is_gone = |it: &Rc<Fetcher>| Rc::strong_count(it) == 1 && !it.allowance().has_claim();
        match fetchers.iter().position(|(_, it)| is_gone(it)) {
            Some(number) => fetchers[number] = (mirror.into(), fetcher),
            None => fetchers.push((mirror.into(), fetcher)),
        }
        if !self.leases.running.replace(true) {
            spawn(self.clone().renew_leases());
        }
    }

    async fn renew_leases(self: Rc<Self>) {
        let leases = &self.leases;
        loop {
            leases
                .on_claim
                .until(|| leases.any(Allowance::has_claim))
                .await;
            let claims = (leases.fetchers.borrow().iter().enumerate())
                .filter_map(|(number, (mirror, it))| it.renew(|it| it.claim(number, mirror)))
                .collect();
            let answer = self
                .host
                .renew_leases(self.shard, self.throttle.version(), claims);
            for lease in leases.refill_until(answer, self.host.shard_count()).await {
                let (_, fetcher) = &leases.fetchers.borrow()[lease.fetcher];
                fetcher.renew(|allowance| allowance.take_lease(lease));
            }
            let urgent = leases.on_claim.until(|| leases.any(Allowance::is_urgent));
            ShardNetwork::timeout(RENEWAL_INTERVAL, urgent).await;
        }
    }
}
