//! Takes a shard's loads and stores of mirror states to the leaders of `__mirror_state`, on any node.
//!
//! A call may arrive twice or late. Its receiver knows a repeated store, and fences an outdated one.

use std::cell::RefCell;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use doppel_cluster::Image;
use doppel_mirror::{STATE_TOPIC, StateError, StateRecord, Tenure};
use doppel_replica::fetcher::backoff;
use doppel_runtime::limits::STATES_A_CALL;
use doppel_runtime::{Gone, Network, NodeId, PartitionId, ShardNetwork, TopicId};
use futures::future::join_all;
use serde::{Deserialize, Serialize};

use super::outbox::Outbox;
use crate::control::Control;
use crate::node::Node;
use crate::peers::{PeerCall, PeerError};

const FIRST_BACKOFF: Duration = Duration::from_millis(5);
/// The longest wait between two attempts, and between two looks for an election during one.
const LONGEST_BACKOFF: Duration = Duration::from_millis(100);
/// After this the callers hear of a failure, so that `describe` can show it.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum StateCall {
    Load(PartitionId, Tenure),
    Store(PartitionId, Box<StateRecord>),
}

/// Only a load's has a record.
pub(super) type StateAnswer = Result<Option<StateRecord>, StateError>;

/// For the leader of one partition of `__mirror_state`.
#[derive(Serialize, Deserialize)]
pub(crate) struct MirrorStates {
    log: PartitionId,
    calls: Vec<StateCall>,
}

impl PeerCall for MirrorStates {
    const NAME: &'static str = "MirrorStates";
    type Answer = Vec<StateAnswer>;

    async fn serve(self, control: Rc<Control>) -> Self::Answer {
        let (node, log, count) = (&control.controller.node, self.log, self.calls.len());
        // The shards have had to catch up with the sender before this.
        let served = serve_here(node, log, 0, self.calls).await;
        served.unwrap_or_else(|gone| vec![unanswered(log, gone); count])
    }
}

/// The partition of `__mirror_state` that holds a topic's states. Its partitions share one, and so
/// share their syncs. This choice is part of the stored format.
pub(super) fn state_partition(image: &Image, of: TopicId) -> Result<PartitionId, StateError> {
    let missing = || StateError::Unavailable("the topic does not exist".to_owned());
    let topic = image.topic(STATE_TOPIC).ok_or_else(missing)?;
    let hash = crc32c::crc32c(of.0.as_bytes()) as usize;
    Ok(PartitionId {
        topic: topic.id,
        index: (hash % topic.partitions.len()) as i32,
    })
}

pub(super) struct StateCalls {
    courier: Courier,
    /// By the partition of `__mirror_state`, and by whether they are stores. No load queues behind a sync.
    outbox: Outbox<(PartitionId, bool), StateCall, StateAnswer>,
}

#[derive(Clone)]
struct Courier {
    node: Arc<Node>,
    /// The shard's own.
    image: Rc<RefCell<Image>>,
}

impl StateCalls {
    pub(super) fn new(node: Arc<Node>, image: Rc<RefCell<Image>>) -> Self {
        Self {
            courier: Courier { node, image },
            outbox: Outbox::default(),
        }
    }

    pub(super) async fn call(&self, call: StateCall) -> StateAnswer {
        let (StateCall::Load(of, _) | StateCall::Store(of, _)) = call;
        let log = state_partition(&self.courier.image.borrow(), of.topic)?;
        let (key, courier) = (
            (log, matches!(call, StateCall::Store(..))),
            self.courier.clone(),
        );
        let send = move |calls| courier.clone().deliver(log, calls);
        let answer = self.outbox.call(key, call, send).await;
        answer.unwrap_or_else(|gone| unanswered(log, gone))
    }
}

impl Courier {
    async fn deliver(
        self,
        log: PartitionId,
        calls: Vec<StateCall>,
    ) -> Result<Vec<StateAnswer>, Gone> {
        if self.image.borrow().is_lone() {
            let version = self.image.borrow().version();
            return serve_here(&self.node, log, version, calls).await;
        }
        let (began, mut failures) = (Instant::now(), 0);
        loop {
            let answers = self.attempt(log, &calls).await?;
            let is_open = |it: &StateAnswer| matches!(it, Err(StateError::Unanswered(..)));
            if !answers.iter().any(is_open) || began.elapsed() > PATIENCE {
                return Ok(answers);
            }
            failures += 1;
            ShardNetwork::sleep(backoff(FIRST_BACKOFF, LONGEST_BACKOFF, failures)).await;
        }
    }

    async fn attempt(
        &self,
        log: PartitionId,
        calls: &[StateCall],
    ) -> Result<Vec<StateAnswer>, Gone> {
        let (leader, version) = (self.leader_of(log), self.image.borrow().version());
        if leader == self.node.id() {
            return serve_here(&self.node, log, version, calls.to_vec()).await;
        } else if leader == NodeId::NONE {
            return Ok(vec![unanswered(log, PeerError::Leaderless); calls.len()]);
        }
        let ask = async |some: &[StateCall]| {
            let calls = some.to_vec();
            match self.node.ask(leader, MirrorStates { log, calls }).await {
                Ok(answers) if answers.len() == some.len() => answers,
                Ok(_) => vec![unanswered(log, "its answer is incomplete"); some.len()],
                Err(error) => vec![unanswered(log, error); some.len()],
            }
        };
        // A node that has fallen silent is replaced long before a call to it fails.
        let mut asked = pin!(join_all(calls.chunks(STATES_A_CALL).map(ask)));
        while self.leader_of(log) == leader {
            if let Some(answers) = ShardNetwork::timeout(LONGEST_BACKOFF, &mut asked).await {
                return Ok(answers.into_iter().flatten().collect());
            }
        }
        Ok(vec![unanswered(log, "its leader has changed"); calls.len()])
    }

    fn leader_of(&self, log: PartitionId) -> NodeId {
        (self.image.borrow().partition(log)).map_or(NodeId::NONE, |it| it.leader)
    }
}

async fn serve_here(
    node: &Node,
    log: PartitionId,
    version: u64,
    calls: Vec<StateCall>,
) -> Result<Vec<StateAnswer>, Gone> {
    let serve = async move |shard: Rc<super::Shard>| shard.serve_states(log, version, calls).await;
    node.on_owner(log, serve).await
}

fn unanswered(log: PartitionId, cause: impl ToString) -> StateAnswer {
    Err(StateError::Unanswered(log.index, cause.to_string()))
}
