//! The quotas of one connection, and the pause that its current request has earned.
//!
//! As in Kafka, a response goes out at once with its throttle time, and the connection's next request
//! is not read until that time has passed.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use doppel_cluster::{Image, QuotaKey};
use doppel_replica::Refused;
use doppel_runtime::limits::THROTTLE_TIME_MS;
use kafka_protocol::ResponseError;

use super::bucket::Bucket;
use super::{Key, Metered, Quotas};

/// Each with the amount a second that a quota of 1 allows.
const QUOTAS: [(Metered, QuotaKey, f64); 4] = [
    (Metered::ProducedBytes, QuotaKey::ProducerByteRate, 1.0),
    (Metered::FetchedBytes, QuotaKey::ConsumerByteRate, 1.0),
    (Metered::RequestTime, QuotaKey::RequestPercentage, 0.01),
    (Metered::Mutations, QuotaKey::ControllerMutationRate, 1.0),
];

pub(crate) struct ClientQuotas {
    quotas: Arc<Quotas>,
    /// In the order of [`Metered`].
    buckets: [Option<(Key, Arc<Bucket>)>; QUOTAS.len()],
    pause: Cell<Duration>,
}

impl ClientQuotas {
    pub(crate) fn new(quotas: Arc<Quotas>) -> Self {
        Self {
            quotas,
            buckets: Default::default(),
            pause: Cell::default(),
        }
    }

    /// Finds the quotas of the next request, which may have another client ID than the last.
    pub(crate) fn follow(&mut self, image: &Image, user: &str, client_id: &str) {
        if !image.has_quotas() {
            self.buckets = Default::default();
            return;
        }
        for (metered, name, unit) in QUOTAS {
            let key = image.client_quota(user, client_id, name).map(|quota| {
                let user = quota.per_user.then_some(user);
                let sharers = (user, quota.per_client_id.then_some(client_id));
                self.quotas.key(metered, quota.value * unit, sharers)
            });
            let kept = &mut self.buckets[metered as usize];
            if key != kept.as_ref().map(|(key, _)| *key) {
                *kept = key.map(|key| (key, self.quotas.bucket(key)));
            }
        }
    }

    /// Counts what a request has used, and says whether that leaves the client over its quota.
    pub(crate) fn spend(&self, metered: Metered, amount: usize) -> bool {
        if let Some(bucket) = self.bucket(metered) {
            bucket.spend(amount as f64, self.quotas.now());
        }
        self.is_over(metered)
    }

    /// If so, the client is paused until it no longer is.
    pub(crate) fn is_over(&self, metered: Metered) -> bool {
        let bucket = self.bucket(metered);
        let debt = bucket.map_or(Duration::ZERO, |bucket| bucket.debt(self.quotas.now()));
        let longest = match metered {
            Metered::RequestTime => self.quotas.settings.quota_window,
            _ => Duration::MAX,
        };
        let debt_ms = debt.min(longest).as_nanos().div_ceil(1_000_000);
        let pause = Duration::from_millis(debt_ms.min(THROTTLE_TIME_MS.into()) as u64);
        self.pause.update(|earned| earned.max(pause));
        !pause.is_zero()
    }

    /// The most that one request should use.
    pub(crate) fn most_at_once(&self, metered: Metered) -> usize {
        self.bucket(metered)
            .map_or(usize::MAX, |bucket| bucket.capacity() as usize)
    }

    /// Counts partitions that are about to be created or deleted. A client that is over its quota
    /// already is refused if its version knows the error, and otherwise only paused.
    pub(crate) fn mutate(&self, partitions: usize, may_refuse: bool) -> Result<(), Refused> {
        if !may_refuse {
            self.spend(Metered::Mutations, partitions);
        } else if self.is_over(Metered::Mutations) {
            let cause = "the client is over its controller_mutation_rate; try again after the \
                         throttle time, or raise that quota";
            return Err(Refused::new(ResponseError::ThrottlingQuotaExceeded, cause));
        } else if let Some(bucket) = self.bucket(Metered::Mutations) {
            bucket.spend(partitions as f64, self.quotas.now());
        }
        Ok(())
    }

    /// Counts the time for which `request` runs on this shard, and not its waits.
    pub(crate) fn timed<F: Future>(&self) -> impl AsyncFnOnce(F) -> F::Output + use<F> {
        let bucket = self.bucket(Metered::RequestTime);
        let account = bucket.map(|bucket| (bucket.clone(), self.quotas.started));
        async move |request| {
            let mut request = pin!(request);
            poll_fn(|context| {
                let Some((bucket, started)) = &account else {
                    return request.as_mut().poll(context);
                };
                let began = Instant::now();
                let polled = request.as_mut().poll(context);
                bucket.spend(began.elapsed().as_secs_f64(), started.elapsed());
                polled
            })
            .await
        }
    }

    /// For the response.
    pub(crate) fn throttle_time_ms(&self) -> i32 {
        self.is_over(Metered::RequestTime);
        self.pause.get().as_millis() as i32
    }

    pub(crate) fn take_pause(&self) -> Duration {
        self.pause.take()
    }

    fn bucket(&self, metered: Metered) -> Option<&Arc<Bucket>> {
        let (_, bucket) = self.buckets.get(metered as usize)?.as_ref()?;
        Some(bucket)
    }
}
