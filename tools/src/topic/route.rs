//! One topic's partitions and their leaders.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use doppel_net::{ClientError, Isolation, TopicMetadata};
use doppel_runtime::{NodeId, Offset};
use kafka_protocol::ResponseError;

use super::retry::{Refused, Retries};
use crate::client::Client;

pub struct Route {
    pub topic: TopicMetadata,
}

impl Route {
    /// Fails at once if the cluster is down or the topic does not exist.
    pub async fn find(client: &mut Client, name: &str) -> Result<Self> {
        client.cluster().await?;
        let mut retries = Retries::default();
        loop {
            match look_up(client, name).await {
                Ok(topic) => return Ok(Self { topic }),
                Err(error) if is_unknown_topic(&error) => bail!(
                    "topic {name} does not exist; `doppel topic list` shows those that do, and \
                     `doppel topic create` makes one"
                ),
                Err(error) => retries.pause_after(error).await?,
            }
        }
    }

    /// Pauses after a failure that is worth another try, and looks for new leaders.
    pub async fn recover(
        &mut self,
        client: &mut Client,
        retries: &mut Retries,
        error: anyhow::Error,
    ) -> Result<()> {
        retries.pause_after(error).await?;
        match look_up(client, &self.topic.name).await {
            Ok(topic) => {
                let same =
                    topic.id == self.topic.id || topic.id.is_none() || self.topic.id.is_none();
                ensure!(same, "topic {} was deleted and created again", topic.name);
                self.topic = topic;
            }
            Err(error)
                if matches!(error.downcast_ref(), Some(ClientError::WrongCluster { .. })) =>
            {
                return Err(error);
            }
            // The next try meets the same cause, and counts it.
            Err(_) => {}
        }
        Ok(())
    }

    /// The partition that `--partition` names, or else all.
    pub fn select(&self, partition: Option<i32>) -> Result<Vec<i32>> {
        let Some(index) = partition else {
            return Ok(self.topic.partitions.iter().map(|it| it.index).collect());
        };
        ensure!(
            self.topic.partition(index).is_some(),
            "topic {} has no partition {index}; its partitions are 0 to {}",
            self.topic.name,
            self.topic.partitions.len() - 1
        );
        Ok(vec![index])
    }

    /// The partitions that a list names, or all if it is empty.
    pub fn select_many(&self, partitions: &[i32]) -> Result<Vec<i32>> {
        if partitions.is_empty() {
            return self.select(None);
        }
        let named = BTreeSet::from_iter(partitions).into_iter();
        named
            .map(|&index| self.select(Some(index)).map(|_| index))
            .collect()
    }

    /// A partition as messages name it.
    pub fn label(&self, partition: i32) -> String {
        format!("{}-{partition}", self.topic.name)
    }

    pub fn leader(&self, partition: i32) -> Result<NodeId> {
        let leader = self.topic.partition(partition).and_then(|it| it.leader);
        leader
            .ok_or(Refused::from(ResponseError::LeaderNotAvailable))
            .with_context(|| self.label(partition))
    }

    /// As [`Self::offsets`], retrying until every partition has answered.
    pub async fn all_offsets(
        &mut self,
        client: &mut Client,
        partitions: &[i32],
        which: i64,
        isolation: Isolation,
    ) -> Result<BTreeMap<i32, Offset>> {
        let mut retries = Retries::default();
        loop {
            let answers = self.offsets(client, partitions, which, isolation).await?;
            let answers = answers.into_iter();
            match answers
                .map(|(index, offset)| Ok((index, offset?)))
                .collect()
            {
                Ok(offsets) => return Ok(offsets),
                Err(error) => self.recover(client, &mut retries, error).await?,
            }
        }
    }

    /// Asks each leader once for its partitions' offsets: `EARLIEST`, `LATEST` or at a time.
    pub async fn offsets(
        &self,
        client: &mut Client,
        partitions: &[i32],
        which: i64,
        isolation: Isolation,
    ) -> Result<BTreeMap<i32, Result<Offset>>> {
        let mut offsets = BTreeMap::new();
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for &index in partitions {
            match self.leader(index) {
                Ok(leader) => by_leader
                    .entry(leader)
                    .or_default()
                    .push((&self.topic.name, index)),
                Err(error) => drop(offsets.insert(index, Err(error))),
            }
        }
        let cluster = client.cluster().await?;
        for (leader, asked) in by_leader {
            let answers = cluster.list_offsets(leader, &asked, which, isolation).await;
            for (place, &(_, index)) in asked.iter().enumerate() {
                let offset = match &answers {
                    Ok(answers) => Refused::check(answers[place].error_code, None)
                        .map(|()| answers[place].offset)
                        .with_context(|| self.label(index)),
                    Err(error) => Err(error.clone().into()),
                };
                offsets.insert(index, offset);
            }
        }
        Ok(offsets)
    }
}

pub async fn look_up(client: &mut Client, name: &str) -> Result<TopicMetadata> {
    let metadata = client
        .cluster()
        .await?
        .metadata(Some(&[name.to_owned()]))
        .await?;
    let topic = metadata.topics.into_iter().find(|topic| topic.name == name);
    let topic = topic.with_context(|| format!("the broker's answer leaves out topic {name}"))?;
    let code = match topic.error_code {
        0 if topic.partitions.is_empty() => ResponseError::LeaderNotAvailable.code(),
        code => code,
    };
    Refused::check(code, None).with_context(|| format!("topic {name}"))?;
    Ok(topic)
}

pub fn is_unknown_topic(error: &anyhow::Error) -> bool {
    let unknown = ResponseError::UnknownTopicOrPartition.code();
    error
        .downcast_ref::<Refused>()
        .is_some_and(|it| it.code == unknown)
}
