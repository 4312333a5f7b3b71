//! Reads a partition of the source cluster, wherever its leader is.

use std::time::Duration;

use bytes::Bytes;
use doppel_net::admin::OffsetRange;
use doppel_net::{
    ClientError, Cluster, ClusterMetadata, EARLIEST, FetchFrom, Isolation, LATEST, error_name,
};
use doppel_runtime::{Network, NodeId, Offset, TopicId};
use doppel_storage::batch;
use kafka_protocol::ResponseError;

use super::{BatchSource, ReadError};

/// With the back-off these span some fifteen seconds, which outlasts a leader election.
const ATTEMPTS: u32 = 12;
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_secs(2);
const FETCH_BYTES: usize = 4 * 1024 * 1024;

/// The [`BatchSource`] of one partition of a [`Cluster`].
pub struct RemotePartition<'a, N: Network> {
    cluster: &'a mut Cluster<N>,
    topic: &'a str,
    partition: i32,
    /// Forgotten after each failure.
    leader: Option<(NodeId, TopicId)>,
}

enum Setback {
    Passing(String),
    Lasting(ReadError),
}

impl From<ClientError> for Setback {
    fn from(error: ClientError) -> Self {
        if error.is_unreachable() {
            Self::Passing(error.to_string())
        } else {
            Self::Lasting(ReadError::Failed(error.to_string()))
        }
    }
}

impl<'a, N: Network> RemotePartition<'a, N> {
    pub fn new(cluster: &'a mut Cluster<N>, topic: &'a str, partition: i32) -> Self {
        Self {
            cluster,
            topic,
            partition,
            leader: None,
        }
    }

    /// Saves asking for a whole topic's leaders once for each of its partitions.
    pub fn led_as_in(mut self, known: &ClusterMetadata) -> Self {
        let topic = known.topic(self.topic);
        self.leader =
            topic.and_then(|topic| Some((topic.partition(self.partition)?.leader?, topic.id)));
        self
    }

    async fn retry<T>(
        &mut self,
        attempt: impl AsyncFn(&mut Self) -> Result<T, Setback>,
    ) -> Result<T, ReadError> {
        let (mut attempts, mut backoff) = (0, FIRST_BACKOFF);
        loop {
            attempts += 1;
            match attempt(self).await {
                Ok(value) => return Ok(value),
                Err(Setback::Lasting(error)) => return Err(error),
                Err(Setback::Passing(cause)) if attempts == ATTEMPTS => {
                    return Err(ReadError::Failed(cause));
                }
                Err(Setback::Passing(_)) => self.leader = None,
            }
            N::sleep(backoff).await;
            backoff = LONGEST_BACKOFF.min(backoff * 2);
        }
    }

    async fn leader(&mut self) -> Result<(NodeId, TopicId), Setback> {
        if let Some(known) = self.leader {
            return Ok(known);
        }
        let metadata = self
            .cluster
            .metadata(Some(&[self.topic.to_owned()]))
            .await?;
        let missing =
            || Setback::Lasting(ReadError::Failed("it does not have this partition".into()));
        let topic = metadata.topic(self.topic).ok_or_else(missing)?;
        if topic.error_code != ResponseError::UnknownTopicOrPartition.code() {
            check(topic.error_code)?;
        }
        let leader = topic.partition(self.partition).ok_or_else(missing)?.leader;
        let leader = leader.ok_or_else(|| {
            Setback::Passing("the partition has no leader; check its brokers".into())
        })?;
        Ok(*self.leader.insert((leader, topic.id)))
    }

    async fn list(&mut self, timestamp: i64) -> Result<Offset, Setback> {
        let (leader, _) = self.leader().await?;
        let asked = [(self.topic, self.partition)];
        let listed = self
            .cluster
            .list_offsets(leader, &asked, timestamp, Isolation::ReadUncommitted)
            .await?[0];
        check(listed.error_code).map(|()| listed.offset)
    }

    async fn fetch(&mut self, offset: Offset) -> Result<Bytes, Setback> {
        let (leader, topic_id) = self.leader().await?;
        let from = FetchFrom {
            topic: self.topic,
            topic_id,
            partition: self.partition,
            offset,
            isolation: Isolation::ReadUncommitted,
            max_bytes: FETCH_BYTES,
            max_wait: Duration::ZERO,
        };
        let fetched = self.cluster.fetch(leader, &from).await?;
        if !fetched.throttle.is_zero() {
            N::sleep(fetched.throttle).await;
        }
        check(fetched.error_code)?;
        // A throttled answer has no high watermark, and a new leader's may still be behind.
        if fetched.records.is_empty() && fetched.high_watermark <= offset {
            return Err(Setback::Passing(format!(
                "it keeps giving nothing at offset {offset}; check its quotas and its leader"
            )));
        }
        whole_batches(fetched.records, offset).map_err(Setback::Lasting)
    }
}

impl<N: Network> BatchSource for RemotePartition<'_, N> {
    async fn range(&mut self) -> Result<OffsetRange, ReadError> {
        let from = self.retry(async |this| this.list(EARLIEST).await).await?;
        let to = self.retry(async |this| this.list(LATEST).await).await?;
        Ok(OffsetRange { from, to })
    }

    async fn read(&mut self, offset: Offset) -> Result<Bytes, ReadError> {
        self.retry(async |this| this.fetch(offset).await).await
    }
}

fn check(error_code: i16) -> Result<(), Setback> {
    let cause = || {
        format!(
            "it answered {}; see its log and its ACLs",
            error_name(error_code)
        )
    };
    match ResponseError::try_from_code(error_code) {
        None => Ok(()),
        Some(ResponseError::OffsetOutOfRange) => Err(Setback::Lasting(ReadError::OutOfRange)),
        Some(error) if error.is_retriable() => Err(Setback::Passing(cause())),
        Some(_) => Err(Setback::Lasting(ReadError::Failed(cause()))),
    }
}

/// Drops a cut-off last batch, and batches that end before `offset`.
fn whole_batches(records: Bytes, offset: Offset) -> Result<Bytes, ReadError> {
    let (mut start, mut end) = (0, 0);
    for batch in batch::split(records.clone()) {
        match batch {
            Ok((header, _)) => {
                if start == end && header.last_offset() < offset {
                    start += header.size;
                }
                end += header.size;
            }
            Err(error) if start == end => return Err(ReadError::Damaged(error.to_string())),
            Err(_) => break,
        }
    }
    if start == end && !records.is_empty() {
        return Err(ReadError::Damaged(format!(
            "its answer for offset {offset} holds no whole batch from there on"
        )));
    }
    Ok(records.slice(start..end))
}

#[test]
fn only_whole_batches_from_the_offset_on_are_kept() {
    let [first, second, third] = [0, 1, 2].map(|offset| super::tests::keyed(offset, "a"));
    let records = Bytes::from([&first, &second, &third[..third.len() - 1]].concat());
    assert_eq!(whole_batches(records.clone(), Offset(1)), Ok(second));
    assert!(matches!(
        whole_batches(records, Offset(2)),
        Err(ReadError::Damaged(_))
    ));
    assert_eq!(whole_batches(Bytes::new(), Offset(2)), Ok(Bytes::new()));
}
