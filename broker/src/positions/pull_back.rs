//! The last step of a cut and of a failover.

use std::collections::HashMap;
use std::sync::Arc;

use doppel_cluster::{CutCause, Image};
use doppel_coordinator::group::{Ceiling, LogEnd, Position};
use doppel_replica::Refused;
use doppel_runtime::{LeaderEpoch, Offset, PartitionId};
use futures::channel::oneshot;

use super::{OFFLINE, Positions, unavailable};
use crate::node::Node;

/// No group's position in `partition` may be past `end`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PullBack {
    pub(crate) partition: PartitionId,
    pub(crate) end: Offset,
    /// Of the batch before `end`.
    pub(crate) epoch: LeaderEpoch,
}

pub(super) type Waiting = (Vec<PullBack>, oneshot::Sender<Result<(), String>>);

impl Node {
    /// From any core. It is durable on return, and can be repeated.
    pub(crate) async fn pull_back_positions(&self, limits: Vec<PullBack>) -> Result<(), String> {
        let pulled = self.control.call(async move |control| {
            let controller = &control.controller;
            let positions = &controller.positions;
            positions.pull_back(limits, || controller.image()).await
        });
        pulled.await.map_err(|gone| gone.to_string())?
    }
}

impl Positions {
    /// Whoever gets the turn serves all that wait, with one look through the groups.
    async fn pull_back(
        &self,
        limits: Vec<PullBack>,
        image: impl Fn() -> Image,
    ) -> Result<(), String> {
        let (reply, outcome) = oneshot::channel();
        self.waiting.borrow_mut().push((limits, reply));
        let turn = self.turn.lock().await;
        let waiting = self.waiting.take();
        if !waiting.is_empty() {
            let image = image();
            let limits = waiting.iter().flat_map(|(limits, _)| limits);
            let ceilings = limits.filter_map(|it| Some((it.partition, it.ceiling(&image)?)));
            let failures = self.enforce(&image, Arc::new(ceilings.collect())).await;
            for (limits, reply) in waiting {
                let _ = reply.send(judge(&limits, &failures, &image));
            }
        }
        drop(turn);
        outcome.await.map_err(|dropped| dropped.to_string())?
    }

    async fn enforce(
        &self,
        image: &Image,
        ceilings: Arc<HashMap<PartitionId, Ceiling>>,
    ) -> Vec<Refused> {
        let outcomes = self.coordinate_all(image, move |groups, partition| {
            let mut open = HashMap::new();
            if let Ok(log) = partition.log() {
                let producers = log.producers();
                let transactions = producers.open_transactions();
                open.extend(transactions.map(|it| (it.producer_id, it.producer_epoch)));
            }
            groups.pull_back(&ceilings, &open);
        });
        outcomes.await.into_iter().filter_map(Result::err).collect()
    }
}

impl PullBack {
    fn ceiling(&self, image: &Image) -> Option<Ceiling> {
        let topic = image.topic_by_id(self.partition.topic)?;
        let cut = topic.partition(self.partition.index)?.cuts.last();
        let election = cut.filter(|cut| {
            cut.cause == CutCause::UncleanElection && topic.running_mirror().is_some()
        });
        let (offset, epoch) = (self.end, self.epoch);
        Some(Ceiling {
            log: LogEnd {
                run: topic.run.number,
                end: Position { offset, epoch },
            },
            lost_from: election.and_then(|cut| cut.offset),
        })
    }
}

/// A failover does not wait for a coordinator that is offline: the sync has written nothing there
/// that is past the log's end. A cut does, or those groups would skip records.
fn judge(limits: &[PullBack], failures: &[Refused], image: &Image) -> Result<(), String> {
    let is_cut = limits.iter().any(|it| {
        let topic = image.topic_by_id(it.partition.topic);
        topic.is_some_and(|topic| topic.running_mirror().is_some())
    });
    if let Some(refused) = failures.iter().find(|it| is_cut || it.code != OFFLINE) {
        return Err(unavailable(refused.clone()));
    }
    if let Some(refused) = failures.first() {
        tracing::warn!(
            "the failover goes on without the groups of an offline coordinator; check their \
             positions once it is back: {refused}"
        );
    }
    Ok(())
}
