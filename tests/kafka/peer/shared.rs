//! The three-broker cluster that most tests share, with the fixture loaded. A test names its own
//! topics after itself, and leaves the fixture's alone.

use std::sync::{LazyLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use doppel_harness::kafka::{Kafka, Release};

use super::{Java, fixture};
use crate::rig::{Wire, share};

/// Broker settings that differ from Kafka's defaults, each with the topic setting that it decides
/// and that setting's value.
pub const BROKER_DEFAULTS: [[(&str, &str); 2]; 3] = [
    [
        ("log.retention.hours", "100"),
        ("retention.ms", "360000000"),
    ],
    [
        ("message.max.bytes", "2000000"),
        ("max.message.bytes", "2000000"),
    ],
    [
        ("log.cleaner.delete.retention.ms", "7200000"),
        ("delete.retention.ms", "7200000"),
    ],
];

static CLUSTER: LazyLock<RwLock<Kafka>> = LazyLock::new(|| {
    let mut builder = Kafka::builder(Release::MAIN).brokers(3).racks();
    for [(key, value), _] in BROKER_DEFAULTS {
        builder = builder.set(key, value);
    }
    let kafka = builder.start().unwrap();
    let java = Java::start();
    fixture::load(&java, &kafka.bootstrap());
    RwLock::new(kafka)
});

/// The cluster, with all its brokers up for as long as the guard lives.
pub fn cluster() -> RwLockReadGuard<'static, Kafka> {
    loop {
        if let Ok(kafka) = CLUSTER.read() {
            return kafka;
        }
        drop(cluster_alone());
    }
}

/// The cluster for a test that kills brokers. It must restart them, unless it fails.
pub fn cluster_alone() -> RwLockWriteGuard<'static, Kafka> {
    let mut kafka = CLUSTER.write().unwrap_or_else(PoisonError::into_inner);
    kafka.heal().unwrap();
    CLUSTER.clear_poison();
    kafka
}

/// So that no scenario waits long for one of the broker's timers. A topic whose records have old
/// timestamps therefore needs `retention.ms=-1`.
pub const SHORT_TIMERS: &[(&str, u32)] = &[
    ("group.initial.rebalance.delay.ms", 0),
    ("group.min.session.timeout.ms", 100),
    ("group.consumer.heartbeat.interval.ms", 200),
    ("group.consumer.min.heartbeat.interval.ms", 50),
    ("group.consumer.min.session.timeout.ms", 100),
    ("log.initial.task.delay.ms", 0),
    ("log.retention.check.interval.ms", 200),
    (
        "transaction.abort.timed.out.transaction.cleanup.interval.ms",
        200,
    ),
];

/// A second shared cluster, of one broker, for scenarios that do not look for leaders.
pub struct LoneBroker(String);

impl LoneBroker {
    pub fn start() -> Self {
        static BROKER: LazyLock<Kafka> = LazyLock::new(|| {
            let mut builder = Kafka::builder(Release::MAIN).share_groups();
            for (key, value) in SHORT_TIMERS.iter().chain(share::SHORT_TIMERS) {
                builder = builder.set(key, value);
            }
            builder.start().unwrap()
        });
        Self(BROKER.bootstrap())
    }

    pub fn address(&self) -> &str {
        &self.0
    }

    pub fn wire(&self) -> Wire {
        Wire::connect(&self.0)
    }
}
