//! The partitions of `__mirror_state` that this shard leads, each read into a table at its first use after
//! an election. No answer rests on a record that is not committed.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::iter::once;
use std::rc::Rc;
use std::time::Duration;

use doppel_cluster::Image;
use doppel_mirror::{Admitted, STATE_TOPIC, StateError, StateRecord, StateTable, Tenure};
use doppel_replica::{Partition, Refused, Term};
use doppel_runtime::limits::LARGE_APPEND_BYTES;
use doppel_runtime::{
    Network, Offset, PartitionId, ShardNetwork, TopicId, now_ms, spawn, yield_if_needed,
};
use doppel_storage::batch::{self, Builder, Codec};
use kafka_protocol::ResponseError::{KafkaStorageError, RequestTimedOut};
use tokio::sync::{Mutex, MutexGuard, OnceCell};

use super::Shard;
use super::replay::{ReplayError, for_each_batch};
use super::state_calls::{StateAnswer, StateCall};

/// Small enough for the journal, where a sync is cheapest.
const BATCH_TARGET_BYTES: usize = LARGE_APPEND_BYTES / 2;
const TOMBSTONES_A_BATCH: usize = 512;
/// After this a caller in a cluster is told what it is waiting for, and asks again.
const PATIENCE: Duration = Duration::from_secs(2);

struct StateLog {
    partition: Rc<Partition>,
    /// The table is good for as long as this lasts.
    term: Term,
    /// Locked from the fencing check to the append. An error if a record cannot be understood.
    table: Result<Mutex<StateTable>, StateError>,
}

/// An answer, and the offset up to which the log must be committed before it is given.
type Held = (StateAnswer, Offset);

impl StateLog {
    /// Gives the log's end.
    async fn append(&self, batch: Builder) -> Result<Offset, Refused> {
        self.partition.check_term(self.term)?;
        self.partition.append_own(&[batch.finish()]).await?;
        Ok(self.partition.log()?.end_offset())
    }

    async fn committed(&self, end: Offset) -> Result<(), Refused> {
        self.partition.log()?.sync_to(end).await?;
        self.partition.replicated(self.term, end).await
    }
}

#[derive(Default)]
pub(super) struct StateLogs {
    logs: RefCell<HashMap<PartitionId, Rc<OnceCell<Rc<StateLog>>>>>,
    /// The version of the metadata whose deleted topics have no states left here.
    swept: Cell<u64>,
    is_sweeping: Cell<bool>,
}

impl StateLogs {
    pub(super) fn forget(&self, log: PartitionId) {
        self.logs.borrow_mut().remove(&log);
    }
}

impl Shard {
    /// The calls share one sync. `version` is of the callers' metadata.
    pub(super) async fn serve_states(
        &self,
        log: PartitionId,
        version: u64,
        calls: Vec<StateCall>,
    ) -> Vec<StateAnswer> {
        // Another shard may be ahead of this one.
        let has_caught_up = || self.opened.get() && self.with_image(Image::version) >= version;
        self.on_opened.until(has_caught_up).await;
        let count = calls.len();
        let served = async {
            let log = self.state_log(log).await?;
            let (mut calls, mut held) = (calls.into_iter(), Vec::with_capacity(count));
            while held.len() < count {
                held.append(&mut self.serve_some(&log, &mut calls).await?);
                yield_if_needed().await;
            }
            let end = held.iter().map(|it| it.1).max().unwrap_or_default();
            let cause = "an in-sync replica has not confirmed its last records";
            self.patiently(&log, cause, log.committed(end)).await?;
            Ok(held.into_iter().map(|it| it.0).collect())
        };
        served.await.unwrap_or_else(|error| vec![Err(error); count])
    }

    /// Takes calls until their records fill a batch, and appends that.
    async fn serve_some(
        &self,
        log: &StateLog,
        calls: &mut impl Iterator<Item = StateCall>,
    ) -> Result<Vec<Held>, StateError> {
        let (mut table, image) = (self.lock_table(log).await?, self.image());
        let (mut batch, mut bytes) = (Builder::new(Codec::None), 0);
        let (mut held, mut passed) = (Vec::new(), Vec::<(usize, PartitionId, StateRecord)>::new());
        let mut written = HashSet::new();
        while bytes < BATCH_TARGET_BYTES
            && let Some(call) = calls.next()
        {
            let outcome = match call {
                StateCall::Load(of, asker) => (table.load(of, asker, Tenure::of(of, &image)))
                    .map(|found| (found.map(|it| it.0.clone()), found.map(|it| it.1))),
                StateCall::Store(of, record) => {
                    match table.admit(of, &record, Tenure::of(of, &image)) {
                        Ok(Admitted::Held(end)) => Ok((None, Some(end))),
                        Ok(Admitted::Append { key, value }) if written.insert(of) => {
                            batch.push(now_ms(), Some(key.as_bytes()), Some(&value));
                            bytes += value.len();
                            passed.push((held.len(), of, *record));
                            Ok((None, None))
                        }
                        Ok(Admitted::Append { .. }) => Err(StateError::Fenced),
                        Err(error) => Err(error),
                    }
                }
            };
            held.push(match outcome {
                Ok((record, end)) => (Ok(record), end.unwrap_or_default()),
                Err(error) => (Err(error), Offset(0)),
            });
        }
        if !passed.is_empty() {
            let end = self.append_states(log, batch).await?;
            for (number, of, record) in passed {
                table.put(of, record, end);
                held[number].1 = end;
            }
        }
        Ok(held)
    }

    /// A record that cannot be committed would also keep the partition's next leader from reading.
    async fn append_states(&self, log: &StateLog, batch: Builder) -> Result<Offset, StateError> {
        let appended = async {
            log.partition.check_enough_replicas()?;
            // A caller on another node cannot see for itself that the disk is full.
            if !self.with_image(Image::is_lone) {
                log.partition.log()?.store().check()?;
            }
            log.append(batch).await
        };
        (appended.await).map_err(|refused| self.unserved(log.partition.id, refused))
    }

    /// Writes a tombstone for each state of a deleted topic.
    pub(super) async fn forget_states(
        &self,
        log: PartitionId,
        topic: TopicId,
    ) -> Result<(), StateError> {
        self.bury_states(log, &format!("{topic}:")).await
    }

    /// For each tick. In a cluster, the node that leads a state's log may never have held its topic, or have
    /// been elected after the deletion.
    pub(super) fn sweep_states(self: &Rc<Self>) {
        let (logs, image) = (&self.state_logs, self.image());
        let is_due = !image.is_lone() && logs.swept.get() != image.version();
        let topic = image.topic(STATE_TOPIC).filter(|_| is_due);
        let Some(topic) = topic.filter(|_| !logs.is_sweeping.replace(true)) else {
            return;
        };
        let (shard, ids, mut version) = (self.clone(), topic.partition_ids(), image.version());
        spawn(async move {
            for id in ids {
                if let Some(_pass) = shard.admit(once(id)).await
                    && shard.partition(id).is_ok()
                    && shard.bury_states(id, "").await.is_err()
                {
                    version = 0;
                }
            }
            shard.state_logs.swept.set(version);
            shard.state_logs.is_sweeping.set(false);
        });
    }

    /// A tombstone that is lost with its leader is written again by the next, so none waits for followers.
    async fn bury_states(&self, id: PartitionId, key_prefix: &str) -> Result<(), StateError> {
        let log = self.state_log(id).await?;
        let mut end = Offset(0);
        loop {
            let (mut table, image) = (self.lock_table(&log).await?, self.image());
            let orphans = table.orphans(|of| Tenure::of(of, &image));
            let orphans = orphans.filter(|key| key.starts_with(key_prefix));
            let keys = Vec::from_iter(orphans.take(TOMBSTONES_A_BATCH));
            if keys.is_empty() {
                break;
            }
            let mut batch = Builder::new(Codec::None);
            for key in &keys {
                batch.push(now_ms(), Some(key.as_bytes()), None);
            }
            end = self.append_states(&log, batch).await?;
            keys.iter().for_each(|key| table.remove(key.as_bytes()));
        }
        let synced = async { Ok(log.partition.log()?.sync_to(end).await?) };
        (self.patiently(&log, "its disk is slow or full", synced)).await
    }

    async fn lock_table<'a>(
        &self,
        log: &'a StateLog,
    ) -> Result<MutexGuard<'a, StateTable>, StateError> {
        let table = log.table.as_ref().map_err(Clone::clone)?;
        let locked = async { Ok(table.lock().await) };
        self.patiently(log, "its disk is slow or full", locked)
            .await
    }

    /// `work` may be dropped. A lone node has only its own disk to wait for.
    async fn patiently<T>(
        &self,
        log: &StateLog,
        cause: &str,
        work: impl Future<Output = Result<T, Refused>>,
    ) -> Result<T, StateError> {
        let outcome = match self.with_image(Image::is_lone) {
            true => work.await,
            false => (ShardNetwork::timeout(PATIENCE, work).await)
                .unwrap_or_else(|| Err(Refused::new(RequestTimedOut, cause))),
        };
        outcome.map_err(|refused| self.unserved(log.partition.id, refused))
    }

    /// In a cluster another replica may take over from one that is offline.
    fn unserved(&self, log: PartitionId, refused: Refused) -> StateError {
        match refused.code == KafkaStorageError && self.with_image(Image::is_lone) {
            true => StateError::Unavailable(refused.message),
            false => {
                let cause = format!("on node {}, {refused}", self.node.id());
                StateError::Unanswered(log.index, cause)
            }
        }
    }

    async fn state_log(&self, id: PartitionId) -> Result<Rc<StateLog>, StateError> {
        let opened = async {
            let partition = self.partition(id)?;
            let cell = (self.state_logs.logs.borrow_mut().entry(id).or_default()).clone();
            let term = partition.term();
            let read = async || {
                let table = read_table(&partition).await?.map(Mutex::new);
                let partition = partition.clone();
                Ok::<_, Refused>(Rc::new(StateLog {
                    partition,
                    term,
                    table,
                }))
            };
            cell.get_or_try_init(read).await.cloned()
        };
        opened.await.map_err(|refused| self.unserved(id, refused))
    }
}

/// The inner error would come again at the next reading.
async fn read_table(partition: &Partition) -> Result<Result<StateTable, StateError>, Refused> {
    let (mut table, mut refusal) = (StateTable::default(), Ok(()));
    let read = for_each_batch(partition, |checked, bytes| {
        for record in batch::records(bytes)? {
            let record = record?;
            let key = record.key.unwrap_or_default();
            match record.value {
                Some(value) if refusal.is_ok() => {
                    refusal = table.apply(&key, &value, checked.header.next_offset());
                }
                Some(_) => {}
                None => table.remove(&key),
            }
        }
        Ok(())
    });
    match read.await {
        Ok(()) => Ok(refusal.map(|()| table)),
        Err(ReplayError::Unreadable(cause)) => Ok(Err(StateError::Unreadable(cause))),
        Err(ReplayError::Storage(error)) => Err(error.into()),
    }
}
