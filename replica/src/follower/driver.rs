//! Keeps one partition in its fetcher, and deals with whatever makes that let go. It has a task only
//! meanwhile.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use doppel_net::error_name;
use doppel_runtime::{LeaderEpoch, Network, Offset, ShardNetwork, Signal, spawn};
use doppel_storage::{DIVERGED_FOLDER, Log, StorageError};

use super::truncation::{Past, Tail};
use super::{Class, Context, Lane};
use crate::Partition;
use crate::fetcher::{Assignment, Fetcher, Halt, Report, Slot, backoff};

const FIRST_BACKOFF: Duration = Duration::from_millis(10);
/// Nodes learn of a change at different moments, so a few failures in a row are nothing to report.
const QUIET_FAILURES: u32 = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Wanted {
    pub(super) lane: Lane,
    pub(super) epoch: LeaderEpoch,
}

pub(super) struct Driver {
    context: Rc<Context>,
    pub(super) partition: Rc<Partition>,
    /// Spreads the partitions over a leader's fetchers.
    pub(super) number: usize,
    pub(super) past: Cell<Past>,
    wanted: Cell<Option<Wanted>>,
    /// Counts the changes of `wanted`. What a leader said before one is not acted on after it.
    spell: Cell<u64>,
    fetch: RefCell<Option<(Rc<Fetcher>, Rc<Slot>)>>,
    /// With the leader's high watermark.
    halt: RefCell<Option<(Halt, Offset)>>,
    /// Set if the leader cannot place the log's last epoch, and the log has nothing that it could lose.
    is_unplaced: Cell<bool>,
    heard_at_ms: Cell<Option<i64>>,
    failures: Cell<u32>,
    is_driving: Cell<bool>,
    changed: Signal,
}

impl Driver {
    pub(super) fn new(context: Rc<Context>, partition: Rc<Partition>, number: usize) -> Rc<Self> {
        // It may have led, and heard a mirror's source.
        partition.forget_source();
        partition.hold_files_once_open();
        Rc::new(Self {
            context,
            partition,
            number,
            past: Cell::default(),
            wanted: Cell::new(None),
            spell: Cell::new(0),
            fetch: RefCell::default(),
            halt: RefCell::default(),
            is_unplaced: Cell::new(false),
            heard_at_ms: Cell::new(None),
            failures: Cell::new(0),
            is_driving: Cell::new(false),
            changed: Signal::default(),
        })
    }

    pub(super) fn want(self: &Rc<Self>, wanted: Option<Wanted>) {
        if self.wanted.replace(wanted) != wanted {
            self.spell.update(|spell| spell + 1);
            self.end_fetch();
            self.halt.take();
            self.is_unplaced.set(false);
            self.failures.set(0);
            self.wake();
        }
    }

    fn wake(self: &Rc<Self>) {
        self.changed.raise();
        if self.wanted.get().is_some() && !self.is_driving.replace(true) {
            spawn(self.clone().drive());
        }
    }

    /// An offline log has said why, and stays so until the node restarts.
    async fn drive(self: Rc<Self>) {
        while let (Some(wanted), Ok(log)) = (self.wanted.get(), self.partition.log())
            && self.fetch.borrow().is_none()
        {
            let (spell, halt) = (self.spell.get(), self.halt.take());
            if let Some((halt, high_watermark)) = halt {
                // It is large and rare.
                let mended = Box::pin(self.mend(log, wanted, halt, high_watermark)).await;
                if let Some(cause) = mended.err().filter(|_| self.spell.get() == spell) {
                    self.back_off(wanted, cause).await;
                }
            } else {
                // The fetcher before may be in the middle of an append.
                drop(self.partition.append_turn().await);
                if self.spell.get() == spell {
                    self.begin_fetch(log, wanted);
                }
            }
        }
        self.is_driving.set(false);
    }

    fn begin_fetch(self: &Rc<Self>, log: &Rc<Log>, wanted: Wanted) {
        let (fetcher, driver) = (self.context.fetcher(wanted.lane), Rc::downgrade(self));
        let slot = fetcher.add(Assignment {
            partition: self.partition.clone(),
            log: log.clone(),
            by_id: true,
            source_epoch: wanted.epoch,
            compare: !self.is_unplaced.take(),
            behind_since_ms: None,
            heard_at_ms: self.heard_at_ms.get(),
            report: Box::new(move |report| {
                if let Some(driver) = driver.upgrade() {
                    driver.take_report(report);
                }
            }),
        });
        if wanted.lane.class == Class::InSync && self.failures.get() <= 1 {
            fetcher.hasten();
        }
        self.fetch.replace(Some((fetcher, slot)));
    }

    /// Gives the leader's high watermark.
    fn end_fetch(&self) -> Option<Offset> {
        let (fetcher, slot) = self.fetch.take()?;
        let heard_at_ms = fetcher.heard(&slot).map(|heard| heard.at_ms);
        self.heard_at_ms.update(|before| before.max(heard_at_ms));
        fetcher.remove(&slot);
        Some(slot.leaders_high_watermark())
    }

    fn take_report(self: &Rc<Self>, report: Report) {
        match report {
            Report::Appended(bytes) => self.partition.traffic.count(bytes, Instant::now()),
            Report::Aligned => {
                if self.failures.take() >= QUIET_FAILURES {
                    tracing::info!("{} follows its leader again", self.name());
                }
            }
            Report::Mixed(_) => {}
            Report::Halted(halt) => {
                let high_watermark = self.end_fetch().unwrap_or_default();
                self.halt.replace(Some((halt, high_watermark)));
                self.wake();
            }
        }
    }

    async fn back_off(&self, wanted: Wanted, cause: String) {
        self.failures.update(|failures| failures.saturating_add(1));
        if self.failures.get() == QUIET_FAILURES {
            let (name, leader) = (self.name(), wanted.lane.leader);
            tracing::warn!("{name} cannot follow node {leader}, and keeps trying: {cause}");
        }
        let longest = self.context.settings.borrow().follower.longest_backoff;
        let pause = backoff(
            FIRST_BACKOFF,
            longest.max(FIRST_BACKOFF),
            self.failures.get(),
        );
        ShardNetwork::timeout(pause, self.changed.next()).await;
    }

    /// Fails with the cause if the next fetch should wait.
    async fn mend(
        &self,
        log: &Rc<Log>,
        wanted: Wanted,
        halt: Halt,
        high_watermark: Offset,
    ) -> Result<(), String> {
        let (name, leader) = (self.name(), wanted.lane.leader);
        let mended = match halt {
            Halt::Diverged(offset) if offset >= log.end_offset() => {
                self.is_unplaced.set(true);
                return Err("the leader cannot place its last epoch".to_owned());
            }
            Halt::Diverged(offset) => {
                (self.under_turn(self.truncate(log, wanted, offset, high_watermark))).await
            }
            Halt::OutOfRange { source_start, .. } => {
                let restart = async {
                    let (end, had_batches) = (log.end_offset(), log.size_bytes() > 0);
                    log.restart_at(source_start, None).await?;
                    if had_batches {
                        tracing::info!(
                            "{name} ended at offset {end}, and begins again at {source_start}, where node \
                             {leader} starts"
                        );
                    }
                    Ok(())
                };
                self.under_turn(restart).await
            }
            Halt::Compacted { .. } => {
                let restart = async {
                    tracing::warn!(
                        "{name} is being fetched again from its start: it was away for longer than \
                         delete.retention.ms, and node {leader} may have compacted tombstones away"
                    );
                    log.restart_at(log.start_offset(), None).await
                };
                self.under_turn(restart).await
            }
            Halt::Storage(error) => Err(error),
            Halt::Refused(code) => return Err(format!("it answers {}", error_name(code))),
            Halt::BadBatch(error) => return Err(format!("it sent a bad batch: {error}")),
            Halt::EpochAhead(epoch) => return Err(format!("it sent a batch of epoch {epoch}")),
            Halt::Shorter | Halt::Unmatched => unreachable!("a follower compares no batches"),
        };
        mended.map_err(|error| error.to_string())
    }

    /// Makes a change that the leader has asked for, unless the partition has had other metadata since.
    async fn under_turn(
        &self,
        change: impl Future<Output = Result<(), StorageError>>,
    ) -> Result<(), StorageError> {
        let spell = self.spell.get();
        let _place = self.context.truncations.acquire().await;
        let _turn = self.partition.append_turn().await;
        if self.spell.get() != spell {
            return Ok(());
        }
        change.await?;
        if self.partition.log()?.size_bytes() == 0 {
            self.partition.forget_source();
        }
        Ok(())
    }

    async fn truncate(
        &self,
        log: &Rc<Log>,
        wanted: Wanted,
        offset: Offset,
        high_watermark: Offset,
    ) -> Result<(), StorageError> {
        let (name, leader, epoch) = (self.name(), wanted.lane.leader, wanted.epoch);
        let tail = Tail {
            from: offset,
            epoch: log.epochs().at(offset).unwrap_or(LeaderEpoch::NONE),
            last_reset: log.producers().last_reset(),
        };
        let is_kept = offset < log.lowest_base_offset()
            && (offset < log.high_watermark()
                || tail.may_be_unique(self.past.get(), epoch, high_watermark));
        let (cuts, topic) = (log.cuts_made(), self.partition.id.topic);
        let label = format!("{cuts}-{topic}-epoch-{epoch}");
        let gone = match log.truncate(offset, is_kept.then_some(&label)).await {
            Err(error @ StorageError::Damaged { .. }) if wanted.lane.class != Class::InSync => {
                tracing::error!(
                    "{name} goes to {DIVERGED_FOLDER}/{name}/, and is fetched again from node {leader}: {error}"
                );
                return log.restart_at(Offset(0), Some(&label)).await;
            }
            gone => gone?,
        };
        let (from, last) = (gone.start, gone.end + -1);
        if is_kept {
            tracing::warn!(
                "offsets {from} to {last} of {name} have been moved to {DIVERGED_FOLDER}/{name}/: node \
                 {leader} leads without them, and they may exist nowhere else"
            );
        } else {
            tracing::info!(
                "offsets {from} to {last} of {name} have been dropped: node {leader} leads without them"
            );
        }
        Ok(())
    }

    fn name(&self) -> String {
        format!("{}-{}", self.partition.topic, self.partition.id.index)
    }
}
