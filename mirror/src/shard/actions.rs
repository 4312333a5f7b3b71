//! Performs one action of a partition's machine.

use std::ops::Range;
use std::rc::Rc;

use doppel_cluster::{Cut, CutCause};
use doppel_runtime::{Offset, ProducerId, now_ms, spawn};
use doppel_storage::batch::Control;
use doppel_storage::{DIVERGED_FOLDER, OpenTransaction};

use super::driver::Mirrored;
use crate::StateRecord;
use crate::machine::{Action, COPY_AFRESH};

impl Mirrored {
    pub(super) async fn perform(self: &Rc<Self>, action: Action) -> Result<(), String> {
        self.act(&action).await?;
        let (epoch, is_store) = (
            self.partition.leader_epoch(),
            matches!(action, Action::Store(_)),
        );
        self.machine.borrow_mut().done(action, epoch);
        // The gate of a partition that has left is no longer this driver's.
        if is_store
            && self
                .source()
                .partitions
                .borrow()
                .contains_key(&self.partition.id)
        {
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
            Action::Store(ref record) => return self.store(record).await,
            Action::RaiseLeaderEpoch(epoch) => {
                return host.raise_leader_epoch(partition.id, epoch).await;
            }
            Action::PullBack { end, epoch } => {
                return host.pull_back_positions(partition.id, end, epoch).await;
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
                Box::pin(partition.append_own(&batches)).await
            }
            Action::Wait { .. } => Ok(()),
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

    async fn store(&self, record: &StateRecord) -> Result<(), String> {
        let source = self.source();
        self.storing.set(true);
        if self.machine.borrow().record().map(|last| last.run) != Some(record.run) {
            // A client's append may have passed the gate just before the run closed it.
            drop(self.partition.append_turn().await);
            self.partition.forget_source();
        }
        let stored = (source.context.host).store_state(self.partition.id, record.clone());
        let stored = stored.await;
        self.storing.set(false);
        self.changed.raise();
        stored.map_err(|error| error.to_string())?;
        self.log_change(record);
        if record.source_end.is_none() {
            self.heard_before.set(None);
            self.behind_since_ms.set(None);
        }
        Ok(())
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
