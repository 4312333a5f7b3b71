//! The test application on librdkafka. It runs in threads of the test's own process.

mod copy;
mod plain;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::time::Duration;

use anyhow::{Result, bail};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::{ClientConfig, ClientContext, Message, TopicPartitionList};

use super::messages::{Command, Event, Membership, Named, Protocol, Read};

const POLL_TIME: Duration = Duration::from_millis(50);

/// Dropping it closes the workers.
pub struct Librdkafka {
    events: Sender<Named<Event>>,
    workers: BTreeMap<String, Sender<Command>>,
}

impl Librdkafka {
    pub fn new(events: Sender<Named<Event>>) -> Self {
        let workers = BTreeMap::new();
        Self { events, workers }
    }

    pub fn send(&mut self, Named { worker, message }: Named<Command>) {
        let events = self.events.clone();
        let reporter = Reporter { worker, events };
        match message {
            Command::Produce(numbers) => self.spawn(reporter, move |_| plain::produce(&numbers)),
            Command::Consume(member) => self.spawn(reporter, move |w| plain::consume(w, &member)),
            Command::Copy(copying) => self.spawn(reporter, move |w| copy::copy(w, &copying)),
            Command::Count(_) | Command::Tune { .. } => panic!("{message:?} is Java's"),
            Command::Answer { .. } => self.workers[&reporter.worker].send(message).unwrap(),
            Command::Close => self.workers[&reporter.worker].send(message).unwrap(),
            Command::Echo => reporter.emit(Event::Echo),
        }
    }

    fn spawn(
        &mut self,
        reporter: Reporter,
        job: impl FnOnce(&mut Worker) -> Result<()> + Send + 'static,
    ) {
        let (sender, commands) = channel();
        self.workers.insert(reporter.worker.clone(), sender);
        let mut worker = Worker {
            reporter,
            commands,
            closing: false,
        };
        std::thread::spawn(move || {
            let outcome = job(&mut worker).map_err(|error| format!("{error:#}"));
            let event = outcome.map_or_else(|error| Event::Failed { error }, |()| Event::Closed);
            worker.reporter.emit(event);
        });
    }
}

#[derive(Clone)]
struct Reporter {
    worker: String,
    events: Sender<Named<Event>>,
}

impl Reporter {
    fn emit(&self, message: Event) {
        let worker = self.worker.clone();
        // It fails only once the test is over.
        let _ = self.events.send(Named { worker, message });
    }

    fn setback(&self, error: impl ToString) {
        let error = error.to_string();
        self.emit(Event::Setback { error });
    }
}

struct Worker {
    reporter: Reporter,
    commands: Receiver<Command>,
    closing: bool,
}

impl Worker {
    fn is_closing(&mut self) -> bool {
        self.closing |= !matches!(self.commands.try_recv(), Err(TryRecvError::Empty));
        self.closing
    }

    fn subscribe(&self, member: &Membership) -> Result<BaseConsumer<Inbox>> {
        let mut config = config(&member.cluster);
        let reset = if member.resets { "earliest" } else { "error" };
        config
            .set("group.id", &member.group)
            .set("auto.offset.reset", reset)
            .set("enable.auto.commit", "false")
            .set("fetch.wait.max.ms", "100")
            .set("fetch.error.backoff.ms", "20");
        if let Some(instance) = &member.instance {
            config.set("group.instance.id", instance);
        }
        let mut classic = |strategy| {
            config
                .set("partition.assignment.strategy", strategy)
                .set("session.timeout.ms", member.session_ms.to_string())
                .set("heartbeat.interval.ms", "100");
        };
        match member.protocol {
            Protocol::Eager => classic("range"),
            Protocol::Cooperative => classic("cooperative-sticky"),
            Protocol::Consumer => drop(config.set("group.protocol", "consumer")),
        }
        let consumer: BaseConsumer<_> = config.create_with_context(Inbox {
            reporter: self.reporter.clone(),
            records: Mutex::default(),
        })?;
        consumer.subscribe(&[&member.topic])?;
        Ok(consumer)
    }
}

fn config(cluster: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", cluster)
        .set("reconnect.backoff.ms", "20")
        .set("reconnect.backoff.max.ms", "200")
        .set("retry.backoff.ms", "20")
        .set("retry.backoff.max.ms", "200");
    config
}

/// The batch that a consumer is collecting. A rebalance takes the revoked partitions out of it.
struct Inbox {
    reporter: Reporter,
    records: Mutex<Vec<Read>>,
}

impl ClientContext for Inbox {}

impl ConsumerContext for Inbox {
    fn pre_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance) {
        let numbers = |list: &TopicPartitionList| {
            Vec::from_iter(list.elements().iter().map(|it| it.partition()))
        };
        match rebalance {
            Rebalance::Assign(list) => self.reporter.emit(Event::Assigned {
                partitions: numbers(list),
            }),
            Rebalance::Revoke(list) => {
                let partitions = numbers(list);
                let mut records = self.records.lock().unwrap();
                records.retain(|record| !partitions.contains(&record.partition));
                self.reporter.emit(Event::Revoked { partitions });
            }
            Rebalance::Error(error) => self.reporter.setback(error),
        }
    }
}

/// Up to `most` records. librdkafka gets over all errors but the fatal ones by itself.
fn poll(consumer: &BaseConsumer<Inbox>, most: usize) -> Result<Vec<Read>> {
    let inbox = consumer.context();
    let mut wait = POLL_TIME;
    for _ in 0..most {
        match consumer.poll(std::mem::take(&mut wait)) {
            Some(Ok(message)) => inbox.records.lock().unwrap().push(Read {
                partition: message.partition(),
                offset: message.offset(),
                value: String::from_utf8_lossy(message.payload().unwrap_or_default()).into(),
            }),
            Some(Err(error)) => inbox.reporter.setback(error),
            None => break,
        }
    }
    if let Some((_, error)) = consumer.client().fatal_error() {
        bail!(error);
    }
    Ok(std::mem::take(&mut inbox.records.lock().unwrap()))
}

/// The offsets that follow a batch.
fn next_offsets(topic: &str, batch: &[Read]) -> Result<TopicPartitionList> {
    let next = batch.iter().map(|record| {
        let offset = rdkafka::Offset::Offset(record.offset + 1);
        ((topic.to_owned(), record.partition), offset)
    });
    Ok(TopicPartitionList::from_topic_map(&next.collect())?)
}
