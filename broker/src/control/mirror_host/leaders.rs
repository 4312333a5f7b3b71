//! Puts a question about partitions to their leaders, on any node, and again after an election.

use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use doppel_replica::fetcher::backoff;
use doppel_replica::{Partition, Refused, Role};
use doppel_runtime::limits::QUESTIONED_PARTITIONS;
use doppel_runtime::{LeaderEpoch, NodeId, PartitionId};
use doppel_storage::StorageError;
use futures::future::join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use super::MirrorHost;
use crate::control::Control;
use crate::peers::{PeerCall, PeerError};
use crate::shard::Shard;

const FIRST_BACKOFF: Duration = Duration::from_millis(10);
/// The longest wait between two attempts, and between two looks for an election during one.
const LONGEST_BACKOFF: Duration = Duration::from_millis(100);

/// It may be put any number of times. `control/peer_calls.rs` must list its [`ToLeader`].
pub(in crate::control) trait Question:
    Serialize + DeserializeOwned + Send + Sync + 'static
{
    const NAME: &'static str;
    type Answer: Serialize + DeserializeOwned + Send + 'static;

    /// It must not wait for another node, since the partition cannot change shards meanwhile.
    async fn answer(&self, shard: &Shard, partition: &Partition) -> Result<Self::Answer, Setback>;
}

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub(in crate::control) enum Setback {
    /// An election, or a moment's wait, may mend it.
    #[error("{0}")]
    Passing(String),
    #[error("{0}")]
    Lasting(String),
}

impl From<StorageError> for Setback {
    fn from(error: StorageError) -> Self {
        Self::Lasting(error.to_string())
    }
}

impl From<Refused> for Setback {
    fn from(refused: Refused) -> Self {
        Self::Passing(refused.message)
    }
}

#[derive(Serialize, Deserialize)]
pub(in crate::control) struct ToLeader<Q> {
    question: Arc<Q>,
    /// Each with the election that the asker knows of. No earlier leader may answer.
    partitions: Vec<(PartitionId, LeaderEpoch)>,
}

impl<Q: Question> PeerCall for ToLeader<Q> {
    const NAME: &'static str = Q::NAME;
    type Answer = Vec<Result<Q::Answer, Setback>>;

    async fn serve(self, control: Rc<Control>) -> Self::Answer {
        let (node, question) = (&control.controller.node, self.question);
        let items = self.partitions.into_iter().map(Ok).collect();
        let answers = node.scatter(items, move |shard, items| async move {
            let each = async |(id, elected_in): (PartitionId, LeaderEpoch)| {
                let partition = shard.replica(id).ok();
                let leads = |it: &Rc<Partition>| matches!(it.role(), Role::Leader(since) if since >= elected_in);
                Ok(match partition.filter(leads) {
                    Some(partition) => question.answer(&shard, &partition).await,
                    None => Err(not_leading(shard.node.id())),
                })
            };
            join_all(items.into_iter().map(each)).await
        });
        Vec::from_iter(answers.await.into_iter().map(|answer| answer?))
    }
}

pub(super) fn not_leading(node: NodeId) -> Setback {
    Setback::Passing(format!("node {node} has not begun to lead it yet"))
}

impl MirrorHost {
    /// One result for each partition. One without a leader fails at once, since no replica is there to be
    /// elected. A lone node waits for an answer for as long as its disk takes, and asks again only if its
    /// shards had yet to apply the metadata, as for a topic that a refresh has just found.
    pub(super) async fn ask_leaders<Q: Question>(
        &self,
        question: Q,
        partitions: &[PartitionId],
        patience_ms: u64,
    ) -> Vec<Result<Q::Answer, String>> {
        let (question, deadline) = (
            Arc::new(question),
            Instant::now() + Duration::from_millis(patience_ms),
        );
        let mut results = Vec::from_iter(
            partitions
                .iter()
                .map(|_| Err(Setback::Passing(String::new()))),
        );
        for attempt in 1.. {
            let image = self.0.image();
            let mut by_node = BTreeMap::<NodeId, Vec<_>>::new();
            for (number, (&id, result)) in partitions.iter().zip(&mut results).enumerate() {
                if !matches!(result, Err(Setback::Passing(_))) {
                    continue;
                }
                match image.partition(id) {
                    None => *result = Err(StorageError::Deleted.into()),
                    Some(it) if it.leader == NodeId::NONE => {
                        *result = Err(Setback::Lasting(leaderless(it)));
                    }
                    Some(it) => {
                        (by_node.entry(it.leader).or_default()).push((number, (id, it.elected_in)))
                    }
                }
            }
            let is_applied = self.0.published_version() >= image.version();
            let give_up = (!image.is_lone()).then_some(deadline);
            let calls = by_node.iter().flat_map(|(&node, its)| {
                (its.chunks(QUESTIONED_PARTITIONS)).map(move |some| (node, some))
            });
            let calls = calls.map(async |(node, some)| {
                let call = ToLeader {
                    question: question.clone(),
                    partitions: some.iter().map(|it| it.1).collect(),
                };
                (some, self.ask_while_leading(node, call, give_up).await)
            });
            for (some, answers) in join_all(calls).await {
                let numbers = some.iter().map(|it| it.0);
                match answers {
                    Ok(all) => numbers.zip(all).for_each(|(n, it)| results[n] = it),
                    Err(cause) => {
                        numbers.for_each(|n| results[n] = Err(Setback::Passing(cause.clone())))
                    }
                }
            }
            let is_open = results
                .iter()
                .any(|it| matches!(it, Err(Setback::Passing(_))));
            if !is_open || (image.is_lone() && is_applied) || Instant::now() >= deadline {
                break;
            }
            sleep(backoff(FIRST_BACKOFF, LONGEST_BACKOFF, attempt)).await;
        }
        Vec::from_iter(
            results
                .into_iter()
                .map(|it| it.map_err(|setback| setback.to_string())),
        )
    }

    /// A node that has fallen silent is replaced long before a call to it fails.
    async fn ask_while_leading<Q: Question>(
        &self,
        node: NodeId,
        call: ToLeader<Q>,
        deadline: Option<Instant>,
    ) -> Result<Vec<Result<Q::Answer, Setback>>, String> {
        let ids = Vec::from_iter(call.partitions.iter().map(|it| it.0));
        let mut asked = pin!(self.0.node.ask(node, call));
        loop {
            match timeout(LONGEST_BACKOFF, &mut asked).await {
                Ok(Ok(answers)) if answers.len() == ids.len() => return Ok(answers),
                Ok(Ok(_)) => return Err(format!("the answer of node {node} is incomplete")),
                Ok(Err(PeerError::Gone(gone))) => return Err(gone.to_string()),
                Ok(Err(error)) => return Err(format!("its leader is away: {error}")),
                Err(_) => {}
            }
            let image = self.0.image();
            let leads = |&id: &PartitionId| image.partition(id).is_some_and(|it| it.leader == node);
            if !ids.iter().any(leads) || deadline.is_some_and(|it| Instant::now() >= it) {
                return Err(format!("its leader, node {node}, does not answer"));
            }
        }
    }
}

fn leaderless(partition: &doppel_cluster::Partition) -> String {
    let isr = Vec::from_iter(partition.isr().map(|it| it.to_string()));
    let remedy = match isr.is_empty() {
        true => "no replica is in sync, so only".to_owned(),
        false => format!("start node {}, or else", isr.join(" or ")),
    };
    format!(
        "it has no leader; {remedy} see `doppel cluster elect --help` for an election that may lose records"
    )
}
