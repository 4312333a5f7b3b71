//! Waiting until the other replicas have what the leader has appended.

use doppel_runtime::Offset;
use kafka_protocol::ResponseError::{NotEnoughReplicas, NotEnoughReplicasAfterAppend};

use crate::role::not_leader;
use crate::{Partition, Refused, Role};

/// A spell in which an offset of the leader's log keeps its record. An election or a cut ends it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term {
    role: Role,
    era: u32,
}

impl Partition {
    /// Every in-sync replica has what is before this.
    pub fn high_watermark(&self) -> Offset {
        self.log().map_or(Offset(0), |log| log.high_watermark())
    }

    pub fn term(&self) -> Term {
        let (role, era) = (self.role(), self.era());
        Term { role, era }
    }

    pub fn check_term(&self, term: Term) -> Result<(), Refused> {
        self.log()?;
        self.check_leads()?;
        (self.term() == term).then_some(()).ok_or_else(not_leader)
    }

    /// Waits until all before `end` is durable here and on every in-sync replica, and those are at least
    /// `min.insync.replicas`. It fails when the lead is lost, and has no time limit. Nothing may be awaited
    /// between the append and this, or else [`Self::committed_in`] must be used.
    pub async fn committed(&self, end: Offset) -> Result<(), Refused> {
        self.committed_in(self.term(), end).await
    }

    /// Like [`Self::committed`], for what was appended in `term`.
    pub async fn committed_in(&self, term: Term, end: Offset) -> Result<(), Refused> {
        let log = self.log()?;
        log.sync_to(end).await?;
        let has_passed = || Ok((log.high_watermark() >= end).then_some(()));
        self.await_replicas(term, has_passed).await
    }

    /// Whether [`Self::committed`] would return at once for the log's end.
    pub fn is_committed(&self) -> bool {
        let is_whole = |log: &&std::rc::Rc<doppel_storage::Log>| {
            log.is_durable() && log.high_watermark() >= log.end_offset()
        };
        self.check_leads().is_ok() && self.log().as_ref().is_ok_and(is_whole)
    }

    /// Waits for the high watermark to reach `end`, unless the ISR gets too small for it to move.
    pub async fn replicated(&self, term: Term, end: Offset) -> Result<(), Refused> {
        let has_passed = || match self.high_watermark() >= end {
            true => Ok(Some(())),
            false => (self.check_enough_replicas().map(|()| None))
                .map_err(|refused| Refused::new(NotEnoughReplicasAfterAppend, refused)),
        };
        self.await_replicas(term, has_passed).await
    }

    /// Fails while the ISR is smaller than `min.insync.replicas`.
    pub fn check_enough_replicas(&self) -> Result<(), Refused> {
        let Some((in_sync, least)) = self.with_leadership(|it| it.shortage()).flatten() else {
            return Ok(());
        };
        let (topic, index) = (&self.topic, self.id.index);
        let cause = format!(
            "the ISR of {topic}-{index} has shrunk to {in_sync}, and min.insync.replicas is {least}; \
             start the nodes that are down, or lower that setting"
        );
        Err(Refused::new(NotEnoughReplicas, cause))
    }

    /// Waits until `check` gives a value, for as long as the term lasts.
    pub(crate) async fn await_replicas<T>(
        &self,
        term: Term,
        check: impl Fn() -> Result<Option<T>, Refused>,
    ) -> Result<T, Refused> {
        let outcome = || self.check_term(term).and_then(|()| check()).transpose();
        self.replication.progress.until_some(outcome).await
    }
}
