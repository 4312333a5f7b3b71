//! Takes share partitions' claims and stores to their groups' coordinators, on any node. Those that wait for
//! one coordinator share a step, and so its sync.

use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use doppel_coordinator::group::{Claim, GroupCoordinator, ShareFault};
use doppel_coordinator::share_partition::Progress;
use doppel_runtime::limits::SHARE_STATES_A_CALL;
use doppel_runtime::{Network, NodeId, PartitionId, ShardNetwork};
use futures::future::join_all;
use serde::{Deserialize, Serialize};

use super::queue::Queue;
use crate::control::Control;
use crate::node::Node;
use crate::peers::{PeerCall, PeerError};
use crate::shard::Shard;
use crate::shard::hosting::{Intent, settle};
use crate::shard::outbox::Outbox;

/// How often a call that is under way looks whether its node is still the coordinator.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(super) type StateCalls = Outbox<PartitionId, Box<dyn FnOnce() -> Call>, Answer>;

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Errand {
    Claim(Claim),
    Store {
        token: u64,
        serial: u64,
        progress: Progress,
    },
    /// A claim that is made only if the group has a start offset. An earlier release cannot read it.
    Resume(Claim),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Call {
    group: Arc<str>,
    partition: PartitionId,
    errand: Errand,
}

/// Only a claim's has the progress.
type Answer = Result<Option<Progress>, ShareFault>;

#[derive(Serialize, Deserialize)]
pub(crate) struct ShareStates {
    coordinator: PartitionId,
    calls: Vec<Call>,
}

impl PeerCall for ShareStates {
    const NAME: &'static str = "ShareStates";
    type Answer = Result<Vec<Answer>, String>;

    async fn serve(self, control: Rc<Control>) -> Self::Answer {
        self.serve_here(control.node()).await
    }
}

impl Call {
    fn serve(self, groups: &mut GroupCoordinator, now_ms: i64) -> Answer {
        let (group, partition) = (&self.group, self.partition);
        match self.errand {
            Errand::Resume(_) if !groups.has_progress(group, partition, now_ms) => Ok(None),
            Errand::Claim(claim) | Errand::Resume(claim) => groups
                .claim_progress(group, partition, claim, now_ms)
                .map(Some),
            Errand::Store {
                token,
                serial,
                progress,
            } => {
                let stored =
                    groups.store_progress(group, partition, (token, serial), progress, now_ms);
                stored.map(|()| None)
            }
        }
    }
}

impl ShareStates {
    async fn serve_here(self, node: &Node) -> Result<Vec<Answer>, String> {
        let step = move |groups: &mut GroupCoordinator, now_ms| {
            let calls = self.calls.into_iter();
            calls.map(|call| call.serve(groups, now_ms)).collect()
        };
        let taken = node.take_step(self.coordinator, Intent::Write, step).await;
        settle(taken).await.map_err(|refused| refused.message)
    }
}

impl Shard {
    /// It makes one attempt. `errand` is asked when the message leaves.
    pub(super) async fn call_coordinator(
        self: &Rc<Self>,
        queue: &Queue,
        errand: impl FnOnce() -> Errand + 'static,
    ) -> Answer {
        let coordinator = self.coordinator_of::<GroupCoordinator>(&queue.group);
        let coordinator = coordinator.map_err(|_| ShareFault::NoSuchGroup)?;
        let (group, partition) = (queue.group.clone(), queue.partition.id);
        let call = Box::new(move || Call {
            group,
            partition,
            errand: errand(),
        });
        let shard = self.clone();
        let send = move |calls: Vec<Box<dyn FnOnce() -> Call>>| {
            let (shard, calls) = (
                shard.clone(),
                Vec::from_iter(calls.into_iter().map(|it| it())),
            );
            async move {
                let steps = calls.chunks(SHARE_STATES_A_CALL).map(async |calls| {
                    let (count, calls) = (calls.len(), calls.to_vec());
                    let cause = match shard.deliver(ShareStates { coordinator, calls }).await {
                        Ok(answers) if answers.len() == count => return answers,
                        Ok(_) => "its answer is incomplete".to_owned(),
                        Err(cause) => cause,
                    };
                    vec![Err(ShareFault::Unavailable(cause)); count]
                });
                Ok(join_all(steps).await.concat())
            }
        };
        let answer = self.shares.calls.call(coordinator, call, send).await;
        answer.map_err(|gone| ShareFault::Unavailable(gone.to_string()))?
    }

    /// A node that has fallen silent is replaced long before a call to it fails.
    async fn deliver(&self, call: ShareStates) -> Result<Vec<Answer>, String> {
        let coordinator = call.coordinator;
        let leader = || {
            self.with_image(|it| {
                it.partition(coordinator)
                    .map_or(NodeId::NONE, |it| it.leader)
            })
        };
        let node = match leader() {
            NodeId::NONE => return Err(PeerError::Leaderless.to_string()),
            node if node == self.node.id() => return call.serve_here(&self.node).await,
            node => node,
        };
        let mut asked = pin!(self.node.ask(node, call));
        while leader() == node {
            if let Some(answer) = ShardNetwork::timeout(POLL_INTERVAL, &mut asked).await {
                return answer.map_err(|error| error.to_string())?;
            }
        }
        Err(format!("node {node} has lost the lead"))
    }
}
