//! The broker under an application, and a view of it that no application has a part in.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, ensure};
use doppel_harness::kafka::{Kafka, Release};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{GroupId, OffsetFetchRequest};

use super::messages::Read;
use crate::peer::{Isolation, Java, LATEST, shared};
use crate::rig::calls::{list_offsets_request, name, text};
use crate::rig::{Doppel, Wire, eventually, share};

/// The partitions of every topic of a scenario.
pub const PARTITIONS: i32 = 6;

/// Short timers as Kafka's broker has them, and few internal partitions, for quick restarts.
const DOPPEL_SETTINGS: &[(&str, u32)] = &[
    ("group.initial.rebalance.delay.ms", 0),
    ("group.min.session.timeout.ms", 100),
    ("group.consumer.heartbeat.interval.ms", 200),
    ("group.consumer.min.heartbeat.interval.ms", 50),
    ("group.consumer.min.session.timeout.ms", 100),
    ("log.cleaner.backoff.ms", 200),
    ("offsets.topic.num.partitions", 5),
    ("transaction.state.log.num.partitions", 5),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Doppel,
    Kafka,
}

pub enum Server {
    Doppel(Box<Doppel>),
    Kafka(Box<Kafka>),
}

impl Server {
    pub fn start(kind: Kind) -> Self {
        Self::start_with(kind, &[])
    }

    pub fn start_with(kind: Kind, settings: &[(&str, u32)]) -> Self {
        match kind {
            Kind::Doppel => Self::Doppel(Box::new(Doppel::start_with(|builder| {
                let timers = DOPPEL_SETTINGS.iter().chain(share::SHORT_TIMERS);
                let settings = timers.chain(settings);
                settings.fold(builder, |builder, (key, value)| builder.set(key, value))
            }))),
            Kind::Kafka => Self::kafka(Release::MAIN, settings),
        }
    }

    pub fn kafka(release: Release, settings: &[(&str, u32)]) -> Self {
        let timers = shared::SHORT_TIMERS.iter().chain(share::SHORT_TIMERS);
        let builder = Kafka::builder(release).share_groups();
        let builder = (timers.chain(settings)).fold(builder, |builder, (k, v)| builder.set(k, v));
        Self::Kafka(Box::new(builder.start().unwrap()))
    }

    /// A Kafka broker that nobody kills, and that only these tests use.
    pub fn shared_kafka() -> &'static Self {
        static KAFKA: LazyLock<Server> = LazyLock::new(|| Server::start(Kind::Kafka));
        &KAFKA
    }

    pub fn address(&self) -> String {
        match self {
            Self::Doppel(doppel) => doppel.address().to_owned(),
            Self::Kafka(kafka) => kafka.bootstrap(),
        }
    }

    #[track_caller]
    pub fn wire(&self) -> Wire {
        Wire::connect(&self.address())
    }

    /// Sends SIGKILL.
    pub fn kill(&mut self) {
        match self {
            Self::Doppel(doppel) => doppel.kill().unwrap(),
            Self::Kafka(kafka) => kafka.kill(1).unwrap(),
        }
    }

    pub fn restart(&mut self) {
        match self {
            Self::Doppel(doppel) => doppel.restart().unwrap(),
            Self::Kafka(kafka) => kafka.restart(1).unwrap(),
        }
    }

    /// An offset of each partition, such as [`LATEST`].
    #[track_caller]
    pub fn offsets(&self, topic: &str, which: i64, isolation: Isolation) -> Vec<i64> {
        let request = list_offsets_request(topic, &Vec::from_iter(0..PARTITIONS), which)
            .with_isolation_level((isolation == Isolation::Committed).into());
        eventually(&format!("{topic} serves"), || {
            let mut answers = self.wire().call(6, &request).topics.remove(0).partitions;
            ensure!(answers.iter().all(|it| it.error_code == 0), "{answers:?}");
            answers.sort_by_key(|answer| answer.partition_index);
            Ok(answers.iter().map(|answer| answer.offset).collect())
        })
    }

    #[track_caller]
    pub fn ends(&self, topic: &str) -> Vec<i64> {
        self.offsets(topic, LATEST, Isolation::Uncommitted)
    }

    #[track_caller]
    pub fn has_open_transaction(&self, topic: &str) -> bool {
        // In this order, a marker that lands in between cannot look like an open transaction.
        let ends = self.ends(topic);
        let stable = self.offsets(topic, LATEST, Isolation::Committed);
        stable.iter().zip(ends).any(|(&stable, end)| stable < end)
    }

    /// A group's stable offsets in a topic, with -1 for none.
    pub fn committed(&self, group: &str, topic: &str) -> Result<Vec<i64>> {
        let wanted = OffsetFetchRequestTopic::default()
            .with_name(name(topic))
            .with_partition_indexes((0..PARTITIONS).collect());
        let request = OffsetFetchRequest::default()
            .with_group_id(GroupId(text(group)))
            .with_require_stable(true)
            .with_topics(Some(vec![wanted]));
        let mut response = self.wire().call(7, &request);
        ensure!(response.error_code == 0, "{response:?}");
        let mut answers = response.topics.remove(0).partitions;
        ensure!(answers.iter().all(|it| it.error_code == 0), "{answers:?}");
        answers.sort_by_key(|answer| answer.partition_index);
        Ok(answers.iter().map(|it| it.committed_offset).collect())
    }

    /// A topic as Kafka's consumer reads it outside any group, sorted.
    #[track_caller]
    pub fn records(&self, topic: &str, isolation: Isolation) -> Vec<Read> {
        let records = judge().consume(&self.address(), topic, isolation);
        let reads = records.into_iter().map(|record| Read {
            partition: record.partition,
            offset: record.offset,
            value: record.value.unwrap(),
        });
        reads.collect()
    }
}

/// One JVM for the independent reads of all scenarios.
pub fn judge() -> MutexGuard<'static, Java> {
    static JAVA: LazyLock<Mutex<Java>> = LazyLock::new(|| Mutex::new(Java::start()));
    JAVA.lock().unwrap_or_else(PoisonError::into_inner)
}
