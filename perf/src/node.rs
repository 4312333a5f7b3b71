//! doppel's turn: a real node mirrors some topics, and is measured meanwhile.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use doppel_harness::{Node, NodeBuilder};
use doppel_net::admin::{
    AdminRequest, CreateMirror, DescribeMirrors, DescribeShards, PartitionState, ShardLoad,
    StartMirror, TopicPartition, VerifyMirror,
};
use doppel_net::{Connection, LATEST, printable};
use doppel_runtime::limits::VERIFY_PARTITIONS;

use crate::blocking::{Blocking, connect, wait};
use crate::extent::Extent;
use crate::usage::{cpu_by_thread_name, peak_resident_bytes, process_cpu, thread_cpu};

/// The name of the mirror that is measured.
pub const MIRROR: &str = "bench";
/// A mirror that appends nothing for this long has failed.
const STALL: Duration = Duration::from_secs(60);
/// Asking takes time from the core being measured, so it is done seldom, and about one partition.
const POLL: Duration = Duration::from_millis(5);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Puts a shard on each of `cpus`, and the control core on the first.
pub fn on_cpus(builder: NodeBuilder, cpus: &[usize]) -> NodeBuilder {
    let list = Vec::from_iter(cpus.iter().map(usize::to_string));
    builder
        .set("shards.cpus", list.join(","))
        .set("control.cpu", cpus[0])
}

/// What a node did between two moments.
#[derive(Clone, Debug)]
pub struct Mirrored {
    pub elapsed: Duration,
    /// Of the whole process, kernel time and io_uring's workers included.
    pub cpu: Duration,
    /// Since the process began.
    pub peak_resident_bytes: u64,
    /// Of the batches that it appended.
    pub bytes: u64,
    pub copied_bytes: u64,
    pub shards: Vec<ShardWork>,
}

#[derive(Clone, Debug)]
pub struct ShardWork {
    /// Its byte counts are those between the two moments.
    pub load: ShardLoad,
    /// Of the shard's own thread.
    pub cpu: Duration,
}

/// A node's counters at one moment.
pub struct Mark {
    pub at: Instant,
    cpu: Duration,
    threads: BTreeMap<String, Duration>,
    shards: Vec<ShardLoad>,
}

/// A running node and a connection to it. Dropping it kills the node and leaves its data folder.
pub struct MeasuredNode {
    pub node: Node,
    /// What it has said of the mirrors that were created and started.
    pub warnings: Vec<String>,
    connection: Connection<Blocking>,
}

impl MeasuredNode {
    pub fn start(builder: NodeBuilder) -> Result<Self> {
        let node = builder.start()?;
        let connection = connect(node.address())?;
        Ok(Self {
            node,
            warnings: Vec::new(),
            connection,
        })
    }

    pub fn call<R: AdminRequest>(&mut self, request: &R) -> Result<R::Response> {
        let answer = wait(self.connection.admin(request, None));
        // If the node died, its log says more than the broken connection does.
        answer.or_else(|error| self.node.check_running().and(Err(error.into())))
    }

    pub fn create_mirror(
        &mut self,
        name: &str,
        source: &str,
        settings: &[(String, String)],
    ) -> Result<()> {
        let mut config = BTreeMap::from_iter(settings.iter().cloned());
        config.insert("bootstrap.servers".into(), source.into());
        let name = name.into();
        let created = self.call(&CreateMirror { name, config })?;
        self.warnings.extend(created.warnings);
        Ok(())
    }

    /// Gives the names of the topics that the LIST `topics` selects.
    pub fn start_mirror(&mut self, name: &str, topics: &str) -> Result<Vec<String>> {
        let started = self.call(&StartMirror {
            name: name.into(),
            topics: Some(topics.into()),
            exclude: None,
            ..StartMirror::default()
        })?;
        if let Some(refusal) = started.refused.first() {
            let (topic, reason) = (&refusal.topic, printable(&refusal.reason));
            bail!("the node would not mirror {topic:?}: {reason}");
        }
        self.warnings.extend(started.warnings);
        Ok(started.topics)
    }

    /// Waits until all of `extents` is readable here, and gives true. Gives false as soon as
    /// `go_on` does, which is asked every few milliseconds.
    pub fn wait_for(
        &mut self,
        extents: &[Extent],
        mut go_on: impl FnMut(&mut Self) -> Result<bool>,
    ) -> Result<bool> {
        let mut pending = Vec::from_iter(extents.iter().filter(|it| it.end > it.start));
        let (mut bytes, mut progressed_at, mut checked_at) = (0, Instant::now(), Instant::now());
        let mut at_once = 1;
        while !pending.is_empty() {
            let some = pending.split_off(pending.len().saturating_sub(at_once));
            let asked = Vec::from_iter(some.iter().map(|it| (&*it.topic, it.partition)));
            let ends = wait((self.connection).list_offsets(&asked, LATEST, Default::default()));
            let ends = ends.or_else(|error| self.node.check_running().and(Err(error.into())))?;
            let behind = some.iter().zip(ends);
            let behind = behind.filter(|(it, end)| end.error_code != 0 || end.offset < it.end);
            let others = pending.len();
            pending.extend(behind.map(|(it, _)| *it));
            if pending.len() == others {
                at_once *= 4;
                continue;
            }
            at_once = 1;
            if !go_on(self)? {
                return Ok(false);
            }
            thread::sleep(POLL);
            if checked_at.elapsed() >= CHECK_INTERVAL {
                checked_at = Instant::now();
                match self.mirrored_bytes()? {
                    now if now > bytes => (bytes, progressed_at) = (now, checked_at),
                    _ => self.check_mirror(progressed_at.elapsed() > STALL)?,
                }
            }
        }
        Ok(true)
    }

    /// The bytes that all mirrors have appended since the node started.
    pub fn mirrored_bytes(&mut self) -> Result<u64> {
        let shards = self.call(&DescribeShards {})?;
        Ok(shards.iter().map(|shard| shard.mirrored_bytes).sum())
    }

    pub fn mark(&mut self) -> Result<Mark> {
        Ok(Mark {
            shards: self.call(&DescribeShards {})?,
            threads: cpu_by_thread_name(self.node.pid())?,
            cpu: process_cpu(self.node.pid())?,
            at: Instant::now(),
        })
    }

    pub fn since(&mut self, mark: &Mark) -> Result<Mirrored> {
        let now = self.mark()?;
        let work = |(mut load, before): (ShardLoad, &ShardLoad)| {
            load.mirrored_bytes -= before.mirrored_bytes;
            load.copied_bytes -= before.copied_bytes;
            let name = format!("shard-{}", load.shard);
            let [now, before] = [&now.threads, &mark.threads].map(|it| it.get(&name).copied());
            let cpu = (now.unwrap_or_default()).saturating_sub(before.unwrap_or_default());
            ShardWork { load, cpu }
        };
        let shards = Vec::from_iter(now.shards.into_iter().zip(&mark.shards).map(work));
        Ok(Mirrored {
            elapsed: now.at - mark.at,
            cpu: now.cpu - mark.cpu,
            peak_resident_bytes: peak_resident_bytes(self.node.pid())?,
            bytes: shards.iter().map(|it| it.load.mirrored_bytes).sum(),
            copied_bytes: shards.iter().map(|it| it.load.copied_bytes).sum(),
            shards,
        })
    }

    /// As [`Self::since`], once all that is readable is durable too. The node would sync it within
    /// a second, but that wait is not work, so this syncs for it and charges it the CPU time.
    pub fn durable_since(&mut self, mark: &Mark) -> Result<Mirrored> {
        let syncing = sync_file_system(self.node.data_dir())?;
        let mut mirrored = self.since(mark)?;
        mirrored.cpu += syncing;
        Ok(mirrored)
    }

    /// Has the node compare every batch of `extents` with the source's, and gives their bytes.
    pub fn verify(&mut self, extents: &[Extent]) -> Result<u64> {
        let mut bytes = 0;
        for some in extents.chunks(VERIFY_PARTITIONS) {
            let partitions = Vec::from_iter(some.iter().map(|extent| TopicPartition {
                topic: extent.topic.to_string(),
                partition: extent.partition,
            }));
            let name = MIRROR.into();
            for found in self.call(&VerifyMirror { name, partitions })? {
                let sound = found.difference.is_none() && found.error_message.is_none();
                let whole = found.only_at_source.is_empty() && found.only_here.is_empty();
                ensure!(sound && whole, "the copy is not the source's: {found:?}");
                bytes += found.bytes;
            }
        }
        Ok(bytes)
    }

    /// Shuts the node down, and starts it again. Gives the moment between the two.
    pub fn restart(&mut self) -> Result<Instant> {
        self.node.terminate()?;
        self.start_again()
    }

    /// The same with `kill -9`.
    pub fn crash_and_restart(&mut self) -> Result<Instant> {
        self.node.kill()?;
        self.start_again()
    }

    fn start_again(&mut self) -> Result<Instant> {
        let down_at = Instant::now();
        self.node.restart()?;
        self.connection = connect(self.node.address())?;
        Ok(down_at)
    }

    /// Fails with the mirror's own error if a partition has failed, or if it has `stalled`.
    fn check_mirror(&mut self, stalled: bool) -> Result<()> {
        let partitions = self.call(&DescribeMirrors::default())?.partitions;
        let failed = (partitions.iter()).find(|status| status.state == PartitionState::Failed);
        if failed.is_none() && !stalled {
            return Ok(());
        }
        let mut causes = failed.into_iter().chain(&partitions);
        let cause = causes.find_map(|status| status.error_message.as_deref());
        bail!(
            "the mirror stopped: {}",
            printable(cause.unwrap_or("it reports no error"))
        )
    }
}

/// Makes all that was written to a folder's file system durable, and gives the CPU time it took.
pub fn sync_file_system(folder: &Path) -> Result<Duration> {
    let before = thread_cpu()?;
    let synced = File::open(folder).and_then(|folder| Ok(rustix::fs::syncfs(folder)?));
    synced.with_context(|| format!("cannot sync {folder:?}"))?;
    Ok(thread_cpu()? - before)
}
