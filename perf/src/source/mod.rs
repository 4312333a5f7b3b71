//! A stand-in for a Kafka broker that replays prepared batches on loopback, so cheaply that it is
//! not what a benchmark measures.

mod answers;
mod connection;
mod fetch;
mod replay;
mod schedule;

use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use doppel_runtime::{Offset, TopicId, pin_thread, random_cluster_id};

pub use self::replay::{Replay, TOPIC};
pub use self::schedule::Schedule;
use crate::extent::Extent;
use crate::usage::thread_cpu;

/// The connections of one turn, open or closed. A node needs a few, and one for each fetcher.
const CONNECTIONS: usize = 4096;

/// A running source. It serves one turn, so that its counters are that turn's.
pub struct Source {
    shared: Arc<Shared>,
    acceptor: Option<JoinHandle<Result<Duration>>>,
}

struct Shared {
    cluster_id: String,
    /// At least one.
    topics: Vec<Arc<Replay>>,
    address: SocketAddr,
    stopping: AtomicBool,
    served_bytes: AtomicU64,
    first_fetch: OnceLock<Instant>,
}

impl Shared {
    /// The place in `topics` of the one with this name or ID, if it has this partition.
    fn place_of(&self, name: &str, id: TopicId, partition: i32) -> Option<usize> {
        self.topics.iter().position(|topic| {
            (topic.name == name || topic.topic_id == id)
                && (0..topic.partitions).contains(&partition)
        })
    }

    fn batch_counts(&self) -> Vec<u64> {
        self.topics.iter().map(|it| it.batch_count()).collect()
    }
}

impl Source {
    pub fn start(replay: &Arc<Replay>, cpu: Option<usize>) -> Result<Self> {
        Self::start_with(vec![replay.clone()], cpu)
    }

    /// A source of one topic or more, with different names.
    pub fn start_with(topics: Vec<Arc<Replay>>, cpu: Option<usize>) -> Result<Self> {
        let listener =
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot listen on loopback")?;
        let shared = Arc::new(Shared {
            cluster_id: random_cluster_id(),
            topics,
            address: listener.local_addr()?,
            stopping: AtomicBool::new(false),
            served_bytes: AtomicU64::new(0),
            first_fetch: OnceLock::new(),
        });
        let for_acceptor = shared.clone();
        let acceptor = thread::Builder::new()
            .name("source".into())
            .spawn(move || {
                // The connections' threads inherit the CPU.
                cpu.map(pin_thread).transpose()?;
                accept(listener, &for_acceptor)
            })?;
        Ok(Self {
            shared,
            acceptor: Some(acceptor),
        })
    }

    pub fn address(&self) -> String {
        self.shared.address.to_string()
    }

    /// The first topic.
    pub fn replay(&self) -> &Replay {
        &self.shared.topics[0]
    }

    /// The first topic's partitions, as they are once all their batches have appeared.
    pub fn extents(&self) -> Vec<Extent> {
        let replay = self.replay();
        let (topic, leader) = (
            Arc::<str>::from(replay.name),
            Arc::<str>::from(self.address()),
        );
        let extent = |partition| Extent {
            topic: topic.clone(),
            partition,
            leader: leader.clone(),
            start: Offset(0),
            end: replay.end_offset(),
        };
        (0..replay.partitions).map(extent).collect()
    }

    /// The bytes of all batches that were put into responses.
    pub fn served_bytes(&self) -> u64 {
        self.shared.served_bytes.load(Ordering::Relaxed)
    }

    /// The time since the first Fetch request came. Every turn is timed from there.
    pub fn since_first_fetch(&self) -> Result<Duration> {
        Ok(self
            .shared
            .first_fetch
            .get()
            .context("nothing was fetched")?
            .elapsed())
    }

    /// Has every connection closed, without waiting for it.
    pub fn interrupt(&self) {
        if !self.shared.stopping.swap(true, Ordering::SeqCst) {
            // This wakes the acceptor. It fails if the acceptor has ended by itself.
            drop(TcpStream::connect(self.shared.address));
        }
    }

    /// Closes every connection, and gives the CPU time that serving them took.
    pub fn stop(&mut self) -> Result<Duration> {
        let acceptor = self
            .acceptor
            .take()
            .context("the source has stopped already")?;
        self.interrupt();
        acceptor
            .join()
            .expect("the source does not panic")
            .context("the replaying source failed")
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        drop(self.stop());
    }
}

fn accept(listener: TcpListener, shared: &Shared) -> Result<Duration> {
    thread::scope(|scope| {
        let mut clients = Vec::new();
        let mut admit = || -> Result<bool> {
            let stream = Arc::new(listener.accept()?.0);
            if shared.stopping.load(Ordering::SeqCst) {
                return Ok(false);
            }
            ensure!(
                clients.len() < CONNECTIONS,
                "it got more than {CONNECTIONS} connections"
            );
            let own = stream.clone();
            let thread = thread::Builder::new().spawn_scoped(scope, move || {
                let served = connection::serve(&own, shared);
                drop(own.shutdown(Shutdown::Both));
                served.and_then(|()| thread_cpu())
            })?;
            clients.push((stream, thread));
            Ok(true)
        };
        let failure = std::iter::repeat_with(&mut admit).find(|more| !matches!(more, Ok(true)));
        drop(listener);
        for (stream, thread) in &clients {
            drop(stream.shutdown(Shutdown::Both));
            thread.thread().unpark();
        }
        failure.transpose()?;
        let threads = clients.into_iter().map(|(_, thread)| thread.join());
        threads
            .map(|cpu| cpu.expect("the source does not panic"))
            .sum()
    })
}

#[cfg(test)]
mod tests;
