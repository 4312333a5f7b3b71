//! Waits, for a coordinator's step or a marker, until the other replicas have the leader's log.
//!
//! The wait is a task of its own, and its verdict goes to whoever holds the [`Tentative`]. So the call that
//! has appended is soon over, and neither holds up the next call nor keeps its shard's partitions from
//! moving.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use doppel_replica::{Partition, Refused, Term};
use doppel_runtime::{Gone, Network, Offset, ShardNetwork, across_threads, spawn};
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::FusedFuture;
use kafka_protocol::ResponseError::{NotEnoughReplicasAfterAppend, RequestTimedOut};

use super::Shard;
use super::handover::Pass;
use crate::node::shutting_down;

/// How long a move waits for a commit. A move fails those that it overtakes, and their clients retry.
const MOVES_WAIT: Duration = Duration::from_secs(1);

/// A result that nobody outside may learn before it is committed. It can go to any core.
#[must_use]
pub(crate) struct Tentative<R> {
    pub(crate) result: R,
    /// `None` if it is committed already.
    verdict: Option<oneshot::Receiver<Result<(), Refused>>>,
}

impl<R> Tentative<R> {
    /// It fails as a Produce with `acks=all` would.
    pub(crate) async fn committed(self) -> Result<R, Refused> {
        if let Some(verdict) = self.verdict {
            let verdict = across_threads(verdict).await;
            verdict.map_err(|_| shutting_down(Gone))??;
        }
        Ok(self.result)
    }

    pub(super) fn map<T>(self, change: impl FnOnce(R) -> T) -> Tentative<T> {
        let (result, verdict) = (change(self.result), self.verdict);
        Tentative { result, verdict }
    }
}

pub(super) struct Commit {
    partition: Rc<Partition>,
    term: Term,
    pass: Option<Rc<Pass>>,
}

/// The way to go on waiting after a verdict.
pub(super) struct Late {
    partition: Rc<Partition>,
    term: Term,
    end: Offset,
}

impl Late {
    /// Whether the records are in the log, and may still be committed under this leader.
    pub(super) fn explains(refused: &Refused) -> bool {
        matches!(refused.code, RequestTimedOut | NotEnoughReplicasAfterAppend)
    }

    /// It has no time limit.
    pub(super) async fn committed(&self) -> Result<(), Refused> {
        self.partition.committed_in(self.term, self.end).await
    }
}

impl Shard {
    /// Comes before the appends, in a call that has just been admitted. It does not wait.
    pub(super) async fn begin_commit(&self, partition: &Rc<Partition>) -> Commit {
        Commit {
            partition: partition.clone(),
            term: partition.term(),
            pass: self.admit(std::iter::empty()).await,
        }
    }
}

impl Commit {
    /// Covers all that the log has now. `sequel` gets the verdict too. A sole replica's is known on return,
    /// however long its disk takes.
    pub(super) async fn finish<R>(
        self,
        result: R,
        limit: Duration,
        sequel: impl AsyncFnOnce(Result<(), Refused>, Late) + 'static,
    ) -> Result<Tentative<R>, Refused> {
        let Self {
            partition,
            term,
            pass,
        } = self;
        let log = partition.log().cloned();
        let end = log.as_ref().map_or(Offset(0), |log| log.end_offset());
        let late = Late {
            partition,
            term,
            end,
        };
        let verdict = match log {
            Err(error) => Err(error.into()),
            Ok(_) if late.partition.is_committed() => late.partition.check_term(term),
            Ok(log) if !log.is_replicated() => {
                let synced = log.sync_to(end).await.map_err(Refused::from);
                // The partition may have got other replicas meanwhile.
                match synced.and_then(|()| late.partition.check_term(term)) {
                    Ok(()) if log.high_watermark() < end => {
                        return Ok(late.watch(result, limit, pass, sequel));
                    }
                    verdict => verdict,
                }
            }
            Ok(_) => return Ok(late.watch(result, limit, pass, sequel)),
        };
        sequel(verdict.clone(), late).await;
        let verdict = verdict.map(|()| None)?;
        Ok(Tentative { result, verdict })
    }
}

impl Late {
    fn watch<R>(
        self,
        result: R,
        limit: Duration,
        pass: Option<Rc<Pass>>,
        sequel: impl AsyncFnOnce(Result<(), Refused>, Self) + 'static,
    ) -> Tentative<R> {
        let (reply, verdict) = oneshot::channel();
        spawn(async move {
            let (partition, term, end) = (self.partition.clone(), self.term, self.end);
            let mut synced = pin!(async { partition.log()?.sync_to(end).await }.fuse());
            let verdict = {
                let mut outcome = pin!(ShardNetwork::timeout(limit, async {
                    synced.as_mut().await?;
                    partition.replicated(term, end).await
                }));
                let soon = ShardNetwork::timeout(MOVES_WAIT, &mut outcome).await;
                drop(pass);
                match soon {
                    Some(outcome) => outcome,
                    None => outcome.await,
                }
            };
            let verdict = verdict.unwrap_or_else(|| Err(timed_out(&partition, limit)));
            drop(reply.send(verdict.clone()));
            // A sync must run to its end, so that its failure is noticed.
            let rest = async {
                if !synced.is_terminated() {
                    drop(synced.await);
                }
            };
            futures::join!(sequel(verdict, self), rest);
        });
        let verdict = Some(verdict);
        Tentative { result, verdict }
    }
}

fn timed_out(partition: &Partition, limit: Duration) -> Refused {
    let (topic, index) = (&partition.topic, partition.id.index);
    let cause = format!(
        "the replicas of {topic}-{index} have not taken its records in {limit:?}; `doppel cluster \
         describe` shows the nodes that are down"
    );
    Refused::new(RequestTimedOut, cause)
}
