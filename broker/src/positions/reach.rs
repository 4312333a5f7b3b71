//! Takes items to the leaders of their partitions, while those move.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::{Duration, Instant};

use doppel_cluster::{Image, OFFSETS_TOPIC};
use doppel_replica::Refused;
use doppel_runtime::limits::POSITIONS_CALL_BYTES;
use doppel_runtime::{Network, NodeId, PartitionId, TokioNetwork};
use futures::future::join_all;
use kafka_protocol::ResponseError::{
    NotCoordinator, NotEnoughReplicasAfterAppend, NotLeaderOrFollower, RequestTimedOut,
};
use serde::{Deserialize, Serialize};

use super::Positions;
use crate::peers::{PeerCall, PeerError};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Long enough for a dead node's partitions to get other leaders.
pub(super) const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum Fault {
    /// An election or a change of the ISR ends it.
    #[error("{0}")]
    Passing(String),
    /// The partition is offline, or has no leader or too few replicas. Only an operator mends that.
    #[error("{0}")]
    Absent(String),
    #[error("{0}")]
    Failed(String),
}

impl From<Refused> for Fault {
    fn from(Refused { code, message }: Refused) -> Self {
        match code {
            NotCoordinator | NotLeaderOrFollower | RequestTimedOut => Self::Passing(message),
            NotEnoughReplicasAfterAppend => Self::Absent(message),
            _ => Self::Failed(message),
        }
    }
}

pub(super) type Outcomes<R> = Vec<Result<R, Fault>>;

/// What is taken to a leader.
pub(super) trait Item: Clone {
    /// About its size in a call.
    fn bytes(&self) -> usize {
        64
    }
}

impl Item for () {}

/// There are none until the first group is used.
pub(super) fn all_coordinators(image: &Image) -> Vec<(PartitionId, ())> {
    let topics = image.topic(OFFSETS_TOPIC).into_iter();
    Vec::from_iter(topics.flat_map(|it| it.partition_ids()).map(|id| (id, ())))
}

pub(super) fn unavailable(fault: &Fault) -> String {
    format!("a group coordinator is not available: {fault}")
}

pub(super) fn all_of<T>(outcomes: Outcomes<T>) -> Result<Vec<T>, String> {
    let all = outcomes.into_iter().collect::<Result<_, _>>();
    all.map_err(|fault| unavailable(&fault))
}

impl Positions {
    /// Gives one outcome for each item. `call` gets the image that names the leader, and its answer has one
    /// for each too. A call must be safe to repeat, and to arrive after this has returned.
    pub(super) async fn reach<T: Item, R, C: PeerCall<Answer = Outcomes<R>>>(
        &self,
        image: &impl Fn() -> Image,
        patience: Duration,
        items: Vec<(PartitionId, T)>,
        call: impl Fn(Vec<(PartitionId, T)>, &Image) -> C,
    ) -> Outcomes<R> {
        let unanswered = || Err(Fault::Failed("the answer leaves it out".to_owned()));
        let mut outcomes = Vec::from_iter(items.iter().map(|_| unanswered()));
        let (mut left, began) = (Vec::from_iter(0..items.len()), Instant::now());
        loop {
            let (now, mut by_node) = (image(), BTreeMap::<NodeId, Vec<usize>>::new());
            for &number in &left {
                let id = items[number].0;
                match now.partition(id).map_or(NodeId::NONE, |it| it.leader) {
                    NodeId::NONE => outcomes[number] = Err(leaderless(&now, id)),
                    leader => by_node.entry(leader).or_default().push(number),
                }
            }
            let visits = by_node.iter().map(async |(&node, numbers)| {
                let mut answers = Vec::new();
                for portion in self.portions(node, numbers, |number| items[number].1.bytes()) {
                    let asked = Vec::from_iter(portion.iter().map(|&number| items[number].clone()));
                    let ids = Vec::from_iter(asked.iter().map(|it| it.0));
                    match self
                        .ask_while_leader(node, call(asked, &now), &ids, image)
                        .await
                    {
                        Ok(answer) => answers.extend(portion.iter().copied().zip(answer)),
                        Err(fault) => {
                            let rest = numbers.iter().skip_while(|&&it| it != portion[0]);
                            answers.extend(rest.map(|&number| (number, Err(fault.clone()))));
                            break;
                        }
                    }
                }
                answers
            });
            for (number, outcome) in join_all(visits).await.into_iter().flatten() {
                outcomes[number] = outcome;
            }
            left.retain(|&number| matches!(outcomes[number], Err(Fault::Passing(_))));
            if left.is_empty() || now.is_lone() || began.elapsed() >= patience {
                return outcomes;
            }
            TokioNetwork::sleep(POLL_INTERVAL).await;
        }
    }

    /// A call to this node is not encoded, and needs no limit.
    fn portions<'a>(
        &self,
        node: NodeId,
        numbers: &'a [usize],
        bytes: impl Fn(usize) -> usize,
    ) -> Vec<&'a [usize]> {
        if node == self.node.id() {
            return vec![numbers];
        }
        let mut sum = 0;
        let is_full = |&number: &usize| {
            sum += bytes(number);
            sum >= POSITIONS_CALL_BYTES && std::mem::take(&mut sum) > 0
        };
        numbers.split_inclusive(is_full).collect()
    }

    /// A node that has frozen may be replaced long before a call to it fails.
    async fn ask_while_leader<C: PeerCall>(
        &self,
        node: NodeId,
        call: C,
        partitions: &[PartitionId],
        image: &impl Fn() -> Image,
    ) -> Result<C::Answer, Fault> {
        let mut asked = pin!(self.node.ask(node, call));
        loop {
            match TokioNetwork::timeout(POLL_INTERVAL, &mut asked).await {
                Some(Ok(answer)) => return Ok(answer),
                Some(Err(PeerError::Gone(gone))) => return Err(Fault::Failed(gone.to_string())),
                Some(Err(error)) => return Err(Fault::Passing(error.to_string())),
                None => {}
            }
            let now = image();
            let leads = |&id: &PartitionId| now.partition(id).is_some_and(|it| it.leader == node);
            if !partitions.iter().any(leads) {
                return Err(Fault::Passing(format!("node {node} has lost the lead")));
            }
        }
    }
}

fn leaderless(image: &Image, id: PartitionId) -> Fault {
    Fault::Absent(match image.topic_by_id(id.topic) {
        Some(topic) => format!(
            "{}-{} has no leader; start a node that holds it",
            topic.name, id.index
        ),
        None => "the topic has been deleted".to_owned(),
    })
}
