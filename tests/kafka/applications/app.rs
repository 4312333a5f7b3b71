//! A running application of any client, and what its workers have reported.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use doppel_harness::Application;

use super::librdkafka::Librdkafka;
use super::messages::{Answer, Command, Event, Named, Protocol, Read, Stage};
use crate::rig::PATIENCE;

const EVENTS_SHOWN: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Client {
    Java,
    Librdkafka,
    Sarama,
    Kafkajs,
}

impl Client {
    pub fn protocols(self) -> &'static [Protocol] {
        use Protocol::{Consumer, Cooperative, Eager};
        match self {
            Self::Java | Self::Librdkafka => &[Eager, Cooperative, Consumer],
            Self::Sarama => &[Eager, Cooperative],
            Self::Kafkajs => &[Eager],
        }
    }
}

enum Program {
    Process(Application),
    Threads(Librdkafka),
}

/// What one worker has reported so far.
#[derive(Debug, Default)]
pub struct Worker {
    pub owned: BTreeSet<i32>,
    /// The partitions that it has given up, in order.
    pub revoked: Vec<i32>,
    pub read: Vec<Read>,
    /// Where its transaction waits for an answer.
    pub waiting: Option<Stage>,
    pub commits: usize,
    /// Aborts and setbacks.
    pub breaks: usize,
    pub setbacks: Vec<String>,
    pub restored: BTreeMap<String, u64>,
    pub closed: bool,
}

pub struct App {
    program: Program,
    events: Receiver<Named<Event>>,
    pub workers: BTreeMap<String, Worker>,
    /// Whether it fails the test if two workers own one partition.
    pub exclusive: bool,
    latest: VecDeque<String>,
    started: Instant,
}

impl App {
    pub fn start(client: Client) -> Self {
        let (sender, events) = channel();
        let program = match client {
            Client::Java => Program::Process(Application::java(sender).unwrap()),
            Client::Sarama => Program::Process(Application::sarama(sender).unwrap()),
            Client::Kafkajs => Program::Process(Application::kafkajs(sender).unwrap()),
            Client::Librdkafka => Program::Threads(Librdkafka::new(sender)),
        };
        Self {
            program,
            events,
            workers: BTreeMap::new(),
            exclusive: true,
            latest: VecDeque::new(),
            started: Instant::now(),
        }
    }

    /// Starts a worker. One that had the name before is forgotten.
    pub fn spawn(&mut self, worker: &str, command: Command) {
        self.workers.insert(worker.to_owned(), Worker::default());
        self.send(worker, command);
    }

    pub fn tune(&mut self, config: serde_json::Value) {
        self.send("", Command::Tune { config });
    }

    pub fn answer(&mut self, worker: &str, answer: Answer) {
        self.workers.get_mut(worker).unwrap().waiting = None;
        self.send(worker, Command::Answer { answer });
    }

    #[track_caller]
    pub fn close(&mut self, worker: &str) {
        self.send(worker, Command::Close);
        self.wait_until_closed(worker);
    }

    /// Meanwhile every transaction may proceed.
    #[track_caller]
    pub fn wait_until_closed(&mut self, worker: &str) {
        self.until(&format!("{worker} has closed"), |app| {
            app.proceed();
            ensure!(app.workers[worker].closed);
            Ok(())
        });
    }

    /// The workers that wait for an answer.
    pub fn waiting(&self) -> Vec<(String, Stage)> {
        let workers = self.workers.iter();
        let waiting = workers.filter_map(|(name, worker)| Some((name.clone(), worker.waiting?)));
        waiting.collect()
    }

    pub fn proceed(&mut self) {
        for (worker, _) in self.waiting() {
            self.answer(&worker, Answer::Proceed);
        }
    }

    /// Takes in events until `attempt` succeeds.
    #[track_caller]
    pub fn until<T>(&mut self, what: &str, mut attempt: impl FnMut(&mut Self) -> Result<T>) -> T {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match attempt(self) {
                Ok(value) => return value,
                Err(error) if Instant::now() > deadline => {
                    panic!("gave up waiting until {what}: {error:#}")
                }
                Err(_) => {}
            }
            self.take_events();
        }
    }

    /// Takes in the events that have come, after a short wait for the first.
    #[track_caller]
    pub fn take_events(&mut self) {
        self.receive(Duration::from_millis(50));
        while self.receive(Duration::ZERO).is_some() {}
    }

    /// Takes in every event that has been written.
    #[track_caller]
    pub fn catch_up(&mut self) {
        self.send("", Command::Echo);
        while self.receive(PATIENCE).expect("no echo") != Event::Echo {}
    }

    fn send(&mut self, worker: &str, message: Command) {
        self.remember(format!("to {worker}: {message:?}"));
        let worker = worker.to_owned();
        let command = Named { worker, message };
        match &mut self.program {
            Program::Process(process) => process.send(&command).unwrap(),
            Program::Threads(threads) => threads.send(command),
        }
    }

    #[track_caller]
    fn receive(&mut self, timeout: Duration) -> Option<Event> {
        let Named { worker, message } = match self.events.recv_timeout(timeout) {
            Ok(event) => event,
            Err(RecvTimeoutError::Timeout) => return None,
            Err(RecvTimeoutError::Disconnected) => panic!("the application has ended"),
        };
        if !matches!(message, Event::Read(_)) {
            self.remember(format!("from {worker}: {message:?}"));
        }
        if message != Event::Echo {
            self.apply(&worker, message.clone());
        }
        Some(message)
    }

    #[track_caller]
    fn apply(&mut self, name: &str, event: Event) {
        if let (true, Event::Assigned { partitions }) = (self.exclusive, &event) {
            for (other, worker) in self.workers.iter().filter(|(other, _)| *other != name) {
                let shared = partitions.iter().find(|p| worker.owned.contains(p));
                assert_eq!(shared, None, "{name} got a partition that {other} owns");
            }
        }
        let worker = self.workers.get_mut(name).unwrap();
        match event {
            Event::Assigned { partitions } => worker.owned.extend(partitions),
            Event::Revoked { partitions } => {
                worker.owned.retain(|owned| !partitions.contains(owned));
                worker.revoked.extend(partitions);
            }
            Event::Read(read) => worker.read.push(read),
            Event::Reached { stage } => worker.waiting = Some(stage),
            Event::Committed => worker.commits += 1,
            Event::Aborted => worker.breaks += 1,
            Event::Setback { error } => {
                worker.breaks += 1;
                worker.setbacks.push(error);
            }
            Event::Restored { store, records } => {
                *worker.restored.entry(store).or_default() += records;
            }
            Event::Failed { error } => panic!("{name} has failed: {error}"),
            Event::Closed => worker.closed = true,
            Event::Echo => {}
        }
    }

    fn remember(&mut self, line: String) {
        if self.latest.len() == EVENTS_SHOWN {
            self.latest.pop_front();
        }
        let time = self.started.elapsed();
        self.latest.push_back(format!("{time:.3?} {line}"));
    }
}

impl Drop for App {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let lines = self.latest.make_contiguous().join("\n");
            eprintln!("The application's last commands and events:\n{lines}\n");
        }
    }
}
