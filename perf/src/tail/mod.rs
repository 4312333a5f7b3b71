//! A lag probe: a producer at a steady rate on one broker, and a consumer on another.
//!
//! The loop is open. The schedule alone decides how many records there are, the producer never
//! waits for an answer or for the consumer, and every record is a sample. So a stall shows in as
//! many samples as were due during it.

mod consumer;
mod lags;
mod paced;
mod producer;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use doppel_runtime::pin_thread;
use doppel_storage::batch;

pub use self::consumer::Consumer;
pub use self::lags::{Lags, Percentiles, Sample};
pub use self::paced::{PacedTail, paced_topic};
use self::producer::{Producer, Sent, sequence_in};

/// The most records of one probe, which keeps two instants for each.
const RECORDS: usize = 20_000_000;

#[derive(Clone, Debug)]
pub struct TailOptions {
    /// The broker that leads every partition of `topic`.
    pub source: String,
    pub topic: String,
    /// The broker to read from. It need not lead the partitions.
    pub destination: String,
    /// It must appear there within a minute, with as many partitions as `topic`.
    pub destination_topic: String,
    /// Each request holds one batch, and the partitions take turns.
    pub requests_per_sec: u32,
    pub records_per_request: usize,
    /// At least 16, for the probe's own ID and the record's sequence number.
    pub value_bytes: usize,
    pub acks: i16,
    /// The records that are due this early are checked, but are not samples.
    pub warm_up: Duration,
    /// A record counts as lost once nothing has arrived for this long after the last was sent.
    pub patience: Duration,
    /// For all three of the probe's threads.
    pub cpu: Option<usize>,
}

impl TailOptions {
    /// 1,000 records of 1 KB a second, to a topic that has the same name on both sides.
    pub fn new(source: &str, destination: &str, topic: &str) -> Self {
        Self {
            source: source.into(),
            topic: topic.into(),
            destination: destination.into(),
            destination_topic: topic.into(),
            requests_per_sec: 1000,
            records_per_request: 1,
            value_bytes: 1000,
            acks: 1,
            warm_up: Duration::from_secs(2),
            patience: Duration::from_secs(30),
            cpu: None,
        }
    }
}

/// A running probe.
pub struct Tail {
    options: TailOptions,
    recorded_from: Instant,
    progress: Arc<Progress>,
    threads: Option<(Thread<Vec<Sent>>, Thread<Arrivals>)>,
}

type Thread<T> = JoinHandle<Result<T>>;
/// When each record first arrived, by its sequence number.
type Arrivals = Vec<Option<Instant>>;

struct Progress {
    stopping: AtomicBool,
    /// The records to wait for, once the producer has ended.
    expected: AtomicUsize,
}

impl Tail {
    /// Starts producing and consuming, and returns when the warm-up is over.
    pub fn start(options: &TailOptions) -> Result<Self> {
        let producer = Producer::connect(options)?;
        let (id, partitions) = (producer.id, producer.partitions);
        let consumer =
            Consumer::at_end(&options.destination, &options.destination_topic, partitions)?;
        let progress = Arc::new(Progress {
            stopping: AtomicBool::new(false),
            expected: AtomicUsize::new(usize::MAX),
        });
        let (shared, patience) = (progress.clone(), options.patience);
        let consuming = spawn_on(options.cpu, "tail-consumer", move || {
            consume(consumer, id, &shared, patience)
        })?;
        let (shared, began) = (progress.clone(), Instant::now());
        let producing = spawn_on(options.cpu, "tail-producer", move || {
            producer.run(began, &shared.stopping)
        })?;
        thread::sleep(options.warm_up);
        Ok(Self {
            options: options.clone(),
            recorded_from: began + options.warm_up,
            progress,
            threads: Some((producing, consuming)),
        })
    }

    /// Sends what is due by now, and waits for it. Fails if a record was refused or lost.
    pub fn finish(mut self) -> Result<Lags> {
        let (producing, consuming) = self.threads.take().expect("only this takes them");
        self.progress.stopping.store(true, Ordering::SeqCst);
        let sent = producing.join().expect("the producer does not panic")?;
        let per_request = self.options.records_per_request;
        let records = sent.len() * per_request;
        self.progress.expected.store(records, Ordering::SeqCst);
        let arrivals = consuming.join().expect("the consumer does not panic")?;
        let lost = records.saturating_sub(arrivals.iter().flatten().count());
        ensure!(
            lost == 0,
            "{lost} of {records} records never reached {}",
            self.options.destination
        );
        let arrivals = arrivals.into_iter().flatten().enumerate();
        let samples = arrivals.map(|(sequence, arrived)| {
            let Sent { due, acknowledged } = sent[sequence / per_request];
            Sample {
                due,
                acknowledged,
                arrived,
            }
        });
        let recorded = samples.filter(|sample| sample.due >= self.recorded_from);
        Ok(Lags(recorded.collect()))
    }
}

impl Drop for Tail {
    fn drop(&mut self) {
        self.progress.stopping.store(true, Ordering::SeqCst);
        self.progress.expected.store(0, Ordering::SeqCst);
    }
}

/// Starts a thread, on `cpu` if there is one. The threads that it starts inherit that.
pub fn spawn_on<T: Send + 'static>(
    cpu: Option<usize>,
    name: &str,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<JoinHandle<Result<T>>> {
    Ok(thread::Builder::new().name(name.into()).spawn(move || {
        cpu.map(pin_thread).transpose()?;
        work()
    })?)
}

fn consume(
    mut consumer: Consumer,
    id: u64,
    progress: &Progress,
    patience: Duration,
) -> Result<Arrivals> {
    let (mut arrivals, mut count, mut hopeful_at) = (Arrivals::new(), 0, Instant::now());
    loop {
        match progress.expected.load(Ordering::SeqCst) {
            usize::MAX => hopeful_at = Instant::now(),
            all if count >= all || hopeful_at.elapsed() > patience => return Ok(arrivals),
            _ => {}
        }
        let (arrived, batches) = consumer.poll()?;
        for data in batches.iter().filter(|it| !it.header.is_control()) {
            for record in batch::records(&data.bytes)? {
                let Some(sequence) = record?.value.and_then(|it| sequence_in(&it, id)) else {
                    continue;
                };
                if sequence >= RECORDS {
                    bail!("a record arrived that was never sent");
                }
                if sequence >= arrivals.len() {
                    arrivals.resize(sequence + 1, None);
                }
                if arrivals[sequence].is_none() {
                    (arrivals[sequence], hopeful_at) = (Some(arrived), arrived);
                    count += 1;
                }
            }
        }
    }
}
