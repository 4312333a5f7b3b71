//! Producers that keep writing to a topic while a test breaks things.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde_json::json;

use super::{CODECS, Java, fixture, records};

/// Holds the load to a few megabytes a second, which leaves CPU for the test.
const PACE: Duration = Duration::from_millis(15);

pub struct Load {
    stopping: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Load {
    pub const PARTITIONS: usize = 3;

    /// Creates the topic and writes batches of mixed sizes and codecs, some in transactions.
    pub fn start(java: &Java, cluster: &str, topic: &'static str) -> Self {
        let config = json!({"segment.bytes": fixture::SEGMENT_BYTES, "min.insync.replicas": 2});
        java.create_topic(cluster, topic, Self::PARTITIONS, config);
        let stopping = Arc::new(AtomicBool::new(false));
        let (cluster, flag) = (cluster.to_owned(), stopping.clone());
        let thread = Some(thread::spawn(move || write(&cluster, topic, &flag)));
        Self { stopping, thread }
    }

    /// Returns once the topic has stopped growing.
    pub fn stop(mut self) {
        self.stopping.store(true, Ordering::Relaxed);
        self.thread.take().unwrap().join().expect("the load failed");
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stopping.store(true, Ordering::Relaxed);
    }
}

fn write(cluster: &str, topic: &str, stopping: &AtomicBool) {
    let java = Java::start();
    let mut rng = fastrand::Rng::with_seed(2);
    let plain = CODECS.map(|codec| java.producer(cluster, json!({"compression.type": codec})));
    let open = || java.producer(cluster, json!({"transactional.id": topic}));
    let mut transactional = open();
    while !stopping.load(Ordering::Relaxed) {
        let padding = [0, 100, 1000, 15_000][rng.usize(..4)];
        let batch: Vec<_> = (0..Load::PARTITIONS)
            .flat_map(|partition| records(partition, "load", rng.usize(1..12), padding))
            .collect();
        if rng.u8(..4) > 0 {
            plain[rng.usize(..plain.len())].send(topic, &batch);
        } else {
            let end = if rng.bool() { "commit" } else { "abort" };
            // A dying broker can fail a transaction. The next producer of its ID aborts it.
            if transactional.transact(topic, &batch, end).is_err() {
                transactional = open();
            }
        }
        thread::sleep(PACE);
    }
    for partition in 0..Load::PARTITIONS {
        java.wait_for_markers(cluster, (topic, partition));
    }
}
