//! Joins a partition's log to its [`Leadership`], and tells those who wait what has come of an event.
//!
//! A sole replica has no leadership, and its log commits what is readable.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::{Rc, Weak};
use std::time::Instant;

use doppel_cluster::{IsrChange, Leadership};
use doppel_runtime::{Offset, Signal, spawn};
use doppel_storage::{Log, StorageError};

use crate::{Agenda, Partition, Role};

#[derive(Default)]
pub(crate) struct Replication {
    this: Weak<Partition>,
    /// It outlasts a resignation, in case the same election is taken up again.
    pub(crate) leadership: RefCell<Option<Box<Leadership>>>,
    /// The log's era, as the leadership knows it.
    pub(crate) era: Cell<u32>,
    /// The number of the last cut that the metadata has, if logs count it.
    pub(crate) cuts_due: Cell<u32>,
    pub(crate) agenda: OnceCell<Rc<Agenda>>,
    is_on_agenda: Cell<bool>,
    is_syncing: Cell<bool>,
    /// The log's era, start and readable end, as the watchers have been told of them.
    seen: Cell<(u32, Offset, Offset)>,
    /// Likewise the high watermark.
    shown: Cell<Offset>,
    /// The log's era and the high watermark, as a follower has last heard it from its present leader.
    pub(crate) heard: Cell<(u32, Offset)>,
    /// Raised when a wait for the other replicas may be over.
    pub(crate) progress: Signal,
    pub(crate) replicas_changed: Signal,
}

impl Replication {
    pub(crate) fn of(this: Weak<Partition>) -> Self {
        Self {
            this,
            ..Self::default()
        }
    }
}

impl Partition {
    pub(crate) fn log_changed(&self) {
        let replication = &self.replication;
        match self.log() {
            Ok(log) if !log.is_replicated() => self.watchers.report(self.id),
            Ok(log) => {
                let (era, start, end) = (self.era(), log.start_offset(), log.readable_offset());
                let before = replication.seen.replace((era, start, end));
                if (before.0, before.1) != (era, start) {
                    self.wake_watchers();
                    replication.progress.raise();
                    // A cut voids the checkpoint.
                    log.expect_checkpoint();
                } else if before.2 != end {
                    self.follower_watchers.report(self.id);
                }
                self.steer_by_log();
                self.follow_high_watermark(log);
                self.show(log);
            }
            Err(_) => {
                self.steer_by_log();
                self.wake_watchers();
                replication.progress.raise();
            }
        }
    }

    /// Tells the leadership how the log stands. The log reports all by itself but a failure of its journal.
    pub fn steer_by_log(&self) {
        let is_cut = self.steer(|leadership| {
            let log = match self.log() {
                Ok(log) if !log.store().has_failed() => log,
                Err(StorageError::Deleted) => return false,
                Ok(_) | Err(_) => {
                    leadership.go_offline();
                    return false;
                }
            };
            let (now, (durable, era)) = (Instant::now(), log.durable_end_and_era());
            let is_cut = self.replication.era.replace(era) != era;
            if is_cut {
                leadership.cut(log.readable_offset(), now);
            }
            leadership.appended(log.readable_offset(), now);
            leadership.synced(durable);
            is_cut
        });
        if is_cut == Some(true) {
            self.replication.replicas_changed.raise();
        }
    }

    /// `None` unless it leads other replicas.
    pub(crate) fn with_leadership<R>(&self, look: impl FnOnce(&Leadership) -> R) -> Option<R> {
        let leadership = self.replication.leadership.borrow();
        (leadership.as_deref().filter(|_| self.leads())).map(look)
    }

    /// Gives the leadership an event, and acts on the outcome.
    pub(crate) fn steer<R>(&self, event: impl FnOnce(&mut Leadership) -> R) -> Option<R> {
        let replication = &self.replication;
        let mut slot = replication.leadership.borrow_mut();
        let leadership = slot.as_deref_mut().filter(|_| self.leads())?;
        let result = event(leadership);
        let (high_watermark, awaits_sync) =
            (leadership.high_watermark(), leadership.awaits_own_sync());
        if leadership.needs_polls() && !replication.is_on_agenda.replace(true) {
            let agenda = replication.agenda.get().expect("`lead` has set it");
            agenda.add(replication.this.clone());
        }
        drop(slot);
        if let Ok(log) = self.log() {
            log.raise_high_watermark(high_watermark);
            self.show(log);
            if awaits_sync {
                self.sync_soon(log);
            }
        }
        Some(result)
    }

    pub(crate) fn poll(&self, now: Instant) -> Option<IsrChange> {
        self.replication.is_on_agenda.set(false);
        let is_withholding = self.withholds_from_followers();
        let wish = self.steer(|leadership| {
            if is_withholding {
                leadership.excuse_followers(now);
            }
            leadership.poll(now);
            leadership.wish().cloned()
        });
        wish.flatten()
    }

    /// The followers have carried out a cut that this log still lacks, and must not get back what it removed.
    pub(crate) fn withholds_from_followers(&self) -> bool {
        (self.log()).is_ok_and(|log| log.cuts_made() < self.replication.cuts_due.get())
    }

    /// For a follower whose log agrees with the leader's.
    pub fn hear_high_watermark(&self, offset: Offset) {
        if let (Ok(log), Role::Follower(_)) = (self.log(), self.role()) {
            self.replication.heard.set((self.era(), offset));
            self.follow_high_watermark(log);
            self.show(log);
        }
    }

    /// A follower that is out of sync hears of more than it has synced. Were it elected with that high
    /// watermark, it would show records as committed that no disk in the ISR has.
    fn follow_high_watermark(&self, log: &Log) {
        let (heard_in, heard) = self.replication.heard.get();
        let (durable, era) = log.durable_end_and_era();
        if heard_in == era {
            log.raise_high_watermark(heard.min(durable));
        }
    }

    pub(crate) fn era(&self) -> u32 {
        self.log().map_or(0, |log| log.durable_end_and_era().1)
    }

    fn leads(&self) -> bool {
        matches!(self.role(), Role::Leader(_))
    }

    fn show(&self, log: &Rc<Log>) {
        let high_watermark = log.high_watermark();
        if self.replication.shown.replace(high_watermark) != high_watermark {
            self.replication.progress.raise();
            self.watchers.report(self.id);
            self.follower_watchers.hint(self.id);
            log.expect_checkpoint();
        }
    }

    /// For records that no producer waits for, and that would stay hidden until the shard's next sync.
    fn sync_soon(&self, log: &Rc<Log>) {
        if self.replication.is_syncing.replace(true) {
            return;
        }
        let (log, this) = (log.clone(), self.replication.this.clone());
        spawn(async move {
            // A failure has taken the log or the journal offline, which the leadership is told below.
            let is_synced = log.sync().await.is_ok();
            if let Some(partition) = this.upgrade() {
                partition.replication.is_syncing.set(!is_synced);
                partition.steer_by_log();
            }
        });
    }
}
