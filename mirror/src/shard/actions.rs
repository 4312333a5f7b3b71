//! Performs one action of a partition's machine.

use std::ops::Range;
use std::rc::Rc;

use doppel_cluster::{Cut, CutCause};
use doppel_runtime::{Offset, ProducerId, now_ms, spawn};
use doppel_storage::batch::Control;
use doppel_storage::{DIVERGED_FOLDER, OpenTransaction};

use super::driver::Mirrored;
use crate::machine::{Action, COPY_AFRESH};
use crate::{StateError, StateRecord, Tenure};

impl Mirrored {
    pub(super) async fn perform(self: &Rc<Self>, action: Action) -> Result<(), String> {
        self.act(&action).await?;
        let has_record = matches!(action, Action::Load | Action::Store(_));
        (self.machine.borrow_mut()).done(action, self.partition.leader_epoch());
        if has_record && !self.is_retired.get() {
            self.set_gate();
        }
        Ok(())
    }

    /// The futures that change the log are large and rare, and are boxed to keep every driver small.
    async fn act(self: &Rc<Self>, action: &Action) -> Result<(), String> {
        let (source, partition) = (self.source(), &self.partition);
        let host = &source.context.host;
        let log = || partition.log().map_err(|error| error.to_string());
        let on_disk = match *action {
            Action::Load => return self.load().await,
            Action::Store(ref record) => return self.store(record).await,
            Action::RaiseLeaderEpoch(epoch) => {
                return host.raise_leader_epoch(partition.id, epoch).await;
            }
            Action::PullBack {
                end,
                epoch,
                is_shortened,
            } => {
                return host
                    .pull_back_positions(partition.id, end, epoch, is_shortened)
                    .await;
            }
            Action::Fetch { from, compare } => return self.begin_fetch(from, compare),
            Action::StopFetching => {
                self.end_fetch();
                drop(partition.append_turn().await);
                Ok(())
            }
            Action::Realign(question) => {
                spawn(self.clone().realign(question));
                Ok(())
            }
            Action::SkipTo(offset) => {
                let _turn = partition.append_turn().await;
                self.check_not_retired()?;
                Box::pin(log()?.skip_to(offset)).await
            }
            Action::Cut(cut) => {
                let gone = Box::pin(partition.cut(cut.number, cut.offset)).await;
                gone.map(|gone| self.log_cut(cut, gone))
            }
            Action::Sync => Box::pin(log()?.sync()).await,
            Action::EndProducers => {
                let abort = |open: OpenTransaction| {
                    Control::Abort.batch(open.producer_id, open.producer_epoch, now_ms())
                };
                let mut batches = Vec::from_iter(log()?.producers().open_transactions().map(abort));
                batches.push(Control::ProducerReset.batch(ProducerId::NONE, -1, now_ms()));
                let appended = Box::pin(partition.append_own(&batches)).await;
                return appended.map_err(|refused| refused.message);
            }
            Action::AwaitCommit(_) | Action::AwaitReplicas(_) | Action::Wait { .. } => Ok(()),
        };
        on_disk.map_err(|error| error.to_string())
    }

    async fn realign(self: Rc<Self>, question: u64) {
        let source = self.source();
        let asked = (source.context.host).realign(source.name.clone(), self.partition.id);
        let outcome = asked.await;
        self.machine
            .borrow_mut()
            .realigned(question, outcome, now_ms());
        self.wake();
    }

    async fn load(&self) -> Result<(), String> {
        let (source, partition) = (self.source(), &self.partition);
        let tenure = Tenure {
            created_in: self.wanted.borrow().created_in,
            leader_epoch: partition.leader_epoch(),
        };
        let loaded = source.context.host.load_state(partition.id, tenure).await;
        let passes = matches!(
            loaded,
            Ok(_) | Err(StateError::Fenced | StateError::Unanswered(..))
        );
        self.is_unreadable.set(!passes);
        let record = loaded.map_err(|error| error.to_string())?;
        self.check_not_retired()?;
        if self.machine.borrow().is_unread() {
            partition.recall_unseen(record.as_ref().and_then(|it| it.unseen_to));
        } else if let Some(record) = record
            .as_ref()
            .filter(|it| self.machine.borrow().is_news(it))
        {
            self.see_stored(record);
        }
        self.machine.borrow_mut().loaded(record);
        Ok(())
    }

    async fn store(&self, record: &StateRecord) -> Result<(), String> {
        let source = self.source();
        if self.machine.borrow().record().map(|last| last.run) != Some(record.run) {
            // A client's append may have passed the gate just before the run closed it.
            drop(self.partition.append_turn().await);
            self.check_not_retired()?;
            self.partition.forget_source();
        }
        self.storing.set(true);
        let stored = (source.context.host).store_state(self.partition.id, record.clone());
        let stored = stored.await;
        self.storing.set(false);
        self.changed.raise();
        match stored {
            Ok(()) => self.see_stored(record),
            Err(_) => self.machine.borrow_mut().store_failed(),
        }
        stored.map_err(|error| error.to_string())
    }

    /// Comes before the machine has the record.
    fn see_stored(&self, record: &StateRecord) {
        self.log_change(record);
        if record.source_end.is_none() {
            self.heard_before.set(None);
            self.behind_since_ms.set(None);
        }
    }

    /// For an action that has had to wait.
    fn check_not_retired(&self) -> Result<(), String> {
        let led = (!self.is_retired.get()).then_some(());
        led.ok_or_else(|| "this node no longer leads the partition".to_owned())
    }

    fn log_cut(&self, cut: Cut, gone: Range<Offset>) {
        let why = match cut.cause {
            CutCause::UncleanElection => "the source has lost them, as in an unclean election",
            CutCause::Failback => "the source failed over before it had them",
            CutCause::OwnMarkers => "`stop` wrote them",
            CutCause::Truncate => "`start --truncate` asked for it",
            CutCause::Resync => "`resync` asked for it",
        };
        let (topic, index) = (&self.partition.topic, self.partition.id.index);
        let (from, last) = (gone.start, gone.end + -1);
        if !gone.is_empty() {
            self.source().counts.note_cut(gone.end - gone.start);
            tracing::warn!(
                "mirror {} has moved offsets {from} to {last} of {topic}-{index} to \
                 {DIVERGED_FOLDER}/{topic}-{index}/: {why}",
                self.source().name
            );
        }
    }

    fn log_change(&self, record: &StateRecord) {
        let (machine, source) = (self.machine.borrow(), self.source());
        let (mirror, topic, index) = (&source.name, &self.partition.topic, self.partition.id.index);
        let missed_before = machine
            .record()
            .and_then(|before| before.missed_ranges.last());
        let is_news = |to| missed_before.is_none_or(|before| before.to < to);
        if let Some(missed) = record.missed_ranges.last().filter(|it| is_news(it.to)) {
            source.counts.misses.update(|misses| misses + 1);
            let (from, last) = (missed.from, missed.to + -1);
            if machine.has_found_compacted() {
                tracing::warn!(
                    "mirror {mirror} may have missed tombstones and markers in offsets {from} to {last} of \
                     {topic}-{index}: it was absent for longer than delete.retention.ms, and the source has \
                     compacted them. {COPY_AFRESH}"
                );
            } else {
                tracing::warn!(
                    "mirror {mirror} missed offsets {from} to {last} of {topic}-{index}: the source had deleted them"
                );
            }
        }
        match &record.failure {
            _ if record.state == machine.state() => {}
            Some(failure) => tracing::error!(
                "mirror {mirror} has failed for {topic}-{index}: {}",
                failure.message
            ),
            None => tracing::debug!("{topic}-{index} of mirror {mirror} is {}", record.state),
        }
    }
}
