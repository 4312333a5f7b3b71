//! The last step of a cut and of a failover.
//!
//! Afterwards the groups go on, so a pull-back that comes late must do nothing. One from an earlier leader of
//! the partition is refused by the coordinator. One that the present leader has given up on is void once
//! its next has reached the same node, and is meant only for those coordinators' elections that it names.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use doppel_cluster::{Image, NodeEpoch};
use doppel_coordinator::group::{Ceiling, Position};
use doppel_replica::Role;
use doppel_runtime::{Gone, LeaderEpoch, NodeId, Offset, PartitionId};
use futures::channel::oneshot;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::Positions;
use super::reach::{Fault, Outcomes, all_coordinators, unavailable};
use crate::control::Control;
use crate::node::Node;
use crate::peers::PeerCall;
use crate::shard::hosting::Intent;

/// The partition's machine asks again, and meanwhile shows why it waits.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long a failover in a cluster waits for an absent coordinator, whose node may be restarting.
const GRACE: Duration = Duration::from_secs(10);

/// No group's position in a partition may be past its ceiling.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PullBack {
    partition: PartitionId,
    ceiling: Ceiling,
    /// Whether it waits for a coordinator that is absent.
    needs_all: bool,
}

impl PullBack {
    /// `image` is the one that the partition's leader acts on. `epoch` is that of the batch before `end`.
    pub(crate) fn new(
        image: &Image,
        partition: PartitionId,
        end: Offset,
        epoch: LeaderEpoch,
        is_shortened: bool,
    ) -> Result<Self, String> {
        let ceiling = Ceiling::new(image, partition, Position { offset: end, epoch });
        let ceiling = ceiling.ok_or("the topic has been deleted")?;
        // A lone node's absent coordinator has a broken log, and no wait would bring it back.
        let needs_all = ceiling.log.history.is_mirrored() || (is_shortened && !image.is_lone());
        Ok(Self {
            partition,
            ceiling,
            needs_all,
        })
    }
}

type Verdicts = Vec<Result<(), String>>;
/// Orders one node's calls.
type Serial = (NodeEpoch, u64);

#[derive(Default)]
pub(super) struct PullBacks {
    /// Held while this node asks. So it never waits for a call once it has made a later one.
    turn: Mutex<()>,
    /// Those that wait for the turn. Each shard has at most one for each partition.
    waiting: RefCell<Vec<(Vec<PullBack>, oneshot::Sender<Verdicts>)>>,
    calls: Cell<u64>,
    /// Since when each coordinator has been absent, and in which election.
    absent: RefCell<HashMap<PartitionId, (LeaderEpoch, Instant)>>,
    /// The latest call of each node. Locked until that one's steps have been taken.
    served: RefCell<HashMap<NodeId, Rc<Mutex<Serial>>>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct PullPositionsBack {
    from: NodeId,
    serial: Serial,
    /// Each with its leader's election.
    coordinators: Vec<(PartitionId, LeaderEpoch)>,
    ceilings: Vec<(PartitionId, Ceiling)>,
}

impl PeerCall for PullPositionsBack {
    const NAME: &'static str = "PullPositionsBack";
    /// The partitions whose ceilings each coordinator has refused.
    type Answer = Outcomes<HashSet<PartitionId>>;

    async fn serve(self, control: Rc<Control>) -> Self::Answer {
        let (controller, count) = (&control.controller, self.coordinators.len());
        let (positions, all) = (&controller.positions, |fault| vec![Err(fault); count]);
        // A node that has been frozen may have been given up on, and must first learn so.
        if let Err(refused) = positions.node.catch_up(None).await {
            return all(refused.into());
        }
        // The leader's shard may have had its image before the coordinators' shards.
        let image = controller.image();
        if let Err(gone) = controller.published(image.version()).await {
            return all(Fault::Failed(gone.to_string()));
        }
        let served = {
            let mut served = positions.pull_backs.served.borrow_mut();
            served.retain(|&node, _| node == positions.node.id() || image.member(node).is_some());
            served.entry(self.from).or_default().clone()
        };
        let mut latest = served.lock().await;
        if self.serial < *latest {
            return all(Fault::Passing(
                "a later pull-back has come first".to_owned(),
            ));
        }
        *latest = self.serial;
        let ceilings = Arc::new(HashMap::from_iter(self.ceilings));
        let taken = positions.take_steps(
            self.coordinators,
            Intent::Any,
            move |groups, partition, elected_in| {
                if partition.role() != Role::Leader(elected_in) {
                    return Err(Fault::Passing(
                        "the coordinator has been elected again".to_owned(),
                    ));
                }
                let mut open = HashMap::new();
                if let Ok(log) = partition.log() {
                    let producers = log.producers();
                    let transactions = producers.open_transactions();
                    open.extend(transactions.map(|it| (it.producer_id, it.producer_epoch)));
                }
                Ok(groups.pull_back(&ceilings, &open))
            },
        );
        let taken = taken.await;
        drop(latest);
        Vec::from_iter(taken.committed().await.into_iter().map(Result::flatten))
    }
}

impl Node {
    /// From any core. Each that has succeeded is committed, and can be repeated.
    pub(crate) async fn pull_back_positions(
        &self,
        limits: Vec<PullBack>,
    ) -> Result<Verdicts, Gone> {
        let pulled = self.control.call(async move |control| {
            let controller = &control.controller;
            let positions = &controller.positions;
            positions.pull_back(limits, || controller.image()).await
        });
        pulled.await?
    }
}

impl Positions {
    /// Whoever gets the turn serves all that wait, with one look through the groups.
    async fn pull_back(
        &self,
        limits: Vec<PullBack>,
        image: impl Fn() -> Image,
    ) -> Result<Verdicts, Gone> {
        let (state, (reply, verdicts)) = (&self.pull_backs, oneshot::channel());
        state.waiting.borrow_mut().push((limits, reply));
        let turn = state.turn.lock().await;
        let waiting = state.waiting.take();
        if !waiting.is_empty() {
            let limits = waiting.iter().flat_map(|(limits, _)| limits);
            let ceilings = Vec::from_iter(limits.map(|it| (it.partition, it.ceiling)));
            let round = self.enforce(&ceilings, &image).await;
            let mut has_excused = false;
            for (limits, reply) in waiting {
                let verdicts = Vec::from_iter(limits.iter().map(|it| round.judge(it)));
                has_excused |= verdicts.iter().any(Result::is_ok);
                drop(reply.send(verdicts));
            }
            if let Some(fault) = round.excused.filter(|_| has_excused) {
                tracing::warn!(
                    "the failover goes on without the groups of an offline coordinator; check their \
                     positions once it is back: {fault}"
                );
            }
        }
        drop(turn);
        verdicts.await.map_err(|_| Gone)
    }

    async fn enforce(
        &self,
        ceilings: &[(PartitionId, Ceiling)],
        image: &impl Fn() -> Image,
    ) -> Round {
        let (state, coordinators) = (&self.pull_backs, all_coordinators(&image()));
        let election = |image: &Image, id| {
            image
                .partition(id)
                .map(|it| it.elected_in)
                .unwrap_or_default()
        };
        let call = |asked: Vec<(PartitionId, ())>, image: &Image| {
            state.calls.update(|calls| calls + 1);
            PullPositionsBack {
                from: self.node.id(),
                serial: (
                    self.node.epoch.get().copied().unwrap_or_default(),
                    state.calls.get(),
                ),
                coordinators: Vec::from_iter(asked.iter().map(|it| (it.0, election(image, it.0)))),
                ceilings: ceilings.to_vec(),
            }
        };
        let outcomes = self
            .reach(image, PATIENCE, coordinators.clone(), call)
            .await;
        let (image, mut round, before) = (image(), Round::default(), state.absent.take());
        for ((id, ()), outcome) in coordinators.into_iter().zip(outcomes) {
            match outcome {
                Ok(outdated) => round.outdated.extend(outdated),
                Err(fault @ Fault::Absent(_)) => {
                    let elected_in = election(&image, id);
                    let known = before.get(&id).filter(|it| it.0 == elected_in);
                    let since = known.map_or_else(Instant::now, |it| it.1);
                    state.absent.borrow_mut().insert(id, (elected_in, since));
                    match image.is_lone() || since.elapsed() >= GRACE {
                        true => round.excused = Some(fault),
                        false => round.failure = Some(fault),
                    }
                }
                Err(fault) => round.failure = Some(fault),
            }
        }
        round
    }
}

/// What has come of asking every coordinator.
#[derive(Default)]
struct Round {
    outdated: HashSet<PartitionId>,
    failure: Option<Fault>,
    /// That of a coordinator which is not about to come back.
    excused: Option<Fault>,
}

impl Round {
    /// A failover does not wait for a coordinator that is absent: the sync has written nothing there that is
    /// past the log's end. It does once the log has been shortened, or those groups would skip records.
    fn judge(&self, limit: &PullBack) -> Result<(), String> {
        if self.outdated.contains(&limit.partition) {
            return Err(
                "the partition's leader or mirror has changed during the pull-back".to_owned(),
            );
        }
        let fault = self
            .failure
            .as_ref()
            .or(self.excused.as_ref().filter(|_| limit.needs_all));
        fault.map_or(Ok(()), |fault| Err(unavailable(fault)))
    }
}
