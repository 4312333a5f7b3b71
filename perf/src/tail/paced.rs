//! The lag probe for the replaying source, which needs no producer: a batch counts as acknowledged
//! at the moment that its schedule makes it appear.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::{Consumer, Lags, Sample, spawn_on};
use crate::source::Replay;

const BATCH_BYTES: usize = 1000;
/// A topic outlasts any probe.
const LENGTH: Duration = Duration::from_secs(3600);
/// A batch counts as lost once nothing has arrived for this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// A topic that grows by single records of 1 KB, once it is released.
pub fn paced_topic(name: &'static str, partitions: i32, per_sec: u32) -> Result<Arc<Replay>> {
    let mut replay = Replay::prepare(1_000_000, partitions, BATCH_BYTES)?;
    replay.name = name;
    replay.batches_per_partition = (LENGTH.as_secs() * u64::from(per_sec)) as i64;
    Ok(Arc::new(replay.held_back(Duration::from_secs(1) / per_sec)))
}

/// A consumer of a [`paced_topic`].
pub struct PacedTail {
    topic: Arc<Replay>,
    /// The batches to wait for.
    expected: Arc<AtomicU64>,
    consuming: Option<JoinHandle<Result<Lags>>>,
}

impl PacedTail {
    /// Starts to read the topic from the broker at `address`, and then releases it.
    pub fn start(topic: &Arc<Replay>, address: &str, cpu: Option<usize>) -> Result<Self> {
        let consumer = Consumer::at_end(address, topic.name, topic.partitions)?;
        let expected = Arc::new(AtomicU64::new(u64::MAX));
        let shared = (topic.clone(), expected.clone());
        let consuming = spawn_on(cpu, "tail-consumer", move || {
            consume(consumer, &shared.0, &shared.1)
        })?;
        topic.release();
        Ok(Self {
            topic: topic.clone(),
            expected,
            consuming: Some(consuming),
        })
    }

    /// Waits for every batch that is due by now. Fails if one is lost.
    pub fn finish(mut self) -> Result<Lags> {
        let consuming = self.consuming.take().expect("only this takes it");
        (self.expected).store(self.topic.batch_count(), Ordering::SeqCst);
        consuming.join().expect("the consumer does not panic")
    }
}

impl Drop for PacedTail {
    fn drop(&mut self) {
        self.expected.store(0, Ordering::SeqCst);
    }
}

fn consume(mut consumer: Consumer, topic: &Replay, expected: &AtomicU64) -> Result<Lags> {
    let schedule = topic.schedule.as_ref().context("the topic is not paced")?;
    // The serial number of each partition's next batch.
    let mut next = Vec::from_iter(0..topic.partitions as u64);
    let (mut lags, mut heard_at) = (Lags::default(), Instant::now());
    while (next.iter()).any(|&serial| serial < expected.load(Ordering::SeqCst)) {
        let (arrived, batches) = consumer.poll()?;
        for batch in batches {
            let serial = &mut next[batch.partition as usize];
            let offset = (*serial / topic.partitions as u64) as i64 * topic.records_per_batch;
            let found = batch.header.base_offset;
            ensure!(
                found.0 == offset,
                "offset {found} came in place of {offset}"
            );
            let due = schedule.due(*serial).context("a batch came early")?;
            lags.0.push(Sample {
                due,
                acknowledged: due,
                arrived,
            });
            (*serial, heard_at) = (*serial + topic.partitions as u64, arrived);
        }
        ensure!(
            heard_at.elapsed() < PATIENCE,
            "no record of {} has arrived for {PATIENCE:?}",
            topic.name
        );
    }
    Ok(lags)
}

#[test]
fn every_batch_that_is_due_is_a_sample_and_none_arrives_early() {
    let topic = paced_topic("paced", 3, 5000).unwrap();
    let source = crate::source::Source::start(&topic, None).unwrap();
    let tail = PacedTail::start(&topic, &source.address(), None).unwrap();
    while topic.batch_count() < 100 {
        std::thread::yield_now();
    }

    let samples = tail.finish().unwrap().0;

    let mut due = Vec::from_iter(samples.iter().map(|sample| sample.due - topic.release()));
    due.sort();
    let planned = (0..100).map(|serial| Duration::from_micros(200) * serial);
    assert_eq!(due[..100], Vec::from_iter(planned));
    assert!(samples.iter().all(|sample| sample.arrived >= sample.due));
}
