//! What a shard's connections have asked for and been given, for the metrics.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::time::Duration;

use doppel_net::api_name;
use doppel_runtime::{Distribution, Latencies};
use kafka_protocol::messages::ApiKey;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RequestKind {
    /// With the API's key.
    Kafka(i16),
    FollowersFetch,
    /// Any of doppel's own calls.
    Admin,
}

impl RequestKind {
    pub(super) fn of(api_key: i16, is_member: bool) -> Self {
        match ApiKey::try_from(api_key) {
            Ok(ApiKey::Fetch) if is_member => Self::FollowersFetch,
            Ok(_) => Self::Kafka(api_key),
            Err(_) => Self::Admin,
        }
    }

    pub(crate) fn name(self) -> String {
        match self {
            Self::Kafka(key) => api_name(key),
            Self::FollowersFetch => "FetchFollower".to_owned(),
            Self::Admin => "Admin".to_owned(),
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Counts {
    pub(crate) connections: u64,
    pub(crate) failed_logins: u64,
    pub(crate) received_bytes: u64,
    pub(crate) sent_bytes: u64,
    pub(crate) produced_bytes: u64,
    pub(crate) produced_records: u64,
    pub(crate) consumed_bytes: u64,
    pub(crate) replicated_bytes: u64,
    pub(crate) paused: Duration,
    /// The partitions that were refused, by the request and this node's error code.
    pub(crate) refusals: BTreeMap<(RequestKind, i16), u64>,
}

#[derive(Default)]
pub(crate) struct Traffic {
    counts: RefCell<Counts>,
    latencies: RefCell<BTreeMap<RequestKind, Latencies>>,
}

#[derive(Default)]
pub(crate) struct TrafficFigures {
    pub(crate) counts: Counts,
    pub(crate) latencies: BTreeMap<RequestKind, Distribution>,
}

impl Traffic {
    pub(crate) fn count(&self, change: impl FnOnce(&mut Counts)) {
        change(&mut self.counts.borrow_mut());
    }

    pub(crate) fn note_answer(&self, kind: RequestKind, took: Duration) {
        let mut latencies = self.latencies.borrow_mut();
        latencies.entry(kind).or_default().record(took);
    }

    /// Does nothing for the code 0.
    pub(super) fn note_code(&self, kind: RequestKind, code: i16) {
        if code != 0 {
            self.count(|it| *it.refusals.entry((kind, code)).or_default() += 1);
        }
    }

    pub(crate) fn figures(&self) -> TrafficFigures {
        let latencies = self.latencies.borrow();
        TrafficFigures {
            counts: self.counts.borrow().clone(),
            latencies: (latencies
                .iter()
                .map(|(&kind, it)| (kind, it.distribution())))
            .collect(),
        }
    }
}

impl AddAssign for TrafficFigures {
    fn add_assign(&mut self, Self { counts, latencies }: Self) {
        let own = &mut self.counts;
        own.connections += counts.connections;
        own.failed_logins += counts.failed_logins;
        own.received_bytes += counts.received_bytes;
        own.sent_bytes += counts.sent_bytes;
        own.produced_bytes += counts.produced_bytes;
        own.produced_records += counts.produced_records;
        own.consumed_bytes += counts.consumed_bytes;
        own.replicated_bytes += counts.replicated_bytes;
        own.paused += counts.paused;
        for (key, count) in counts.refusals {
            *own.refusals.entry(key).or_default() += count;
        }
        for (kind, distribution) in latencies {
            *self.latencies.entry(kind).or_default() += distribution;
        }
    }
}
