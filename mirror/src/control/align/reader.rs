//! Reads single batches of both logs, for several partitions at a time.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use doppel_cluster::Mirror;
use doppel_net::{ClientError, Cluster, FetchFrom, Isolation};
use doppel_runtime::limits::COMPARISONS_AT_ONCE;
use doppel_runtime::{LeaderEpoch, Network, NodeId, Offset, TokioNetwork};
use doppel_storage::batch::{self, BatchError};
use futures::future::{join, join_all};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{BrokerId, OffsetForLeaderEpochRequest, TopicName};
use kafka_protocol::protocol::StrBytes;

use super::search::{Batch, Logs};
use super::survey::{Pair, answered};
use crate::control::{ControlHost, MirrorControl};

/// A connection takes as many round trips to open as this many partitions take to compare.
const PARTITIONS_A_CONNECTION: usize = 4;
/// How often a read is made that the source's quota withholds.
const THROTTLED_ATTEMPTS: usize = 5;
const FIRST_WITH_REPLICA_ID: i16 = 3;

pub(super) struct Reader<'a, H> {
    host: &'a H,
    source: &'a mut Cluster<TokioNetwork>,
    pair: &'a Pair,
    /// The brokers that could not be reached, so that not every partition waits for them.
    lost: &'a RefCell<HashMap<NodeId, String>>,
    /// The last batch from the source, and the offset that was asked for.
    last: Option<(Offset, Batch)>,
}

impl<H: ControlHost> MirrorControl<H> {
    /// Gives one result for each pair.
    pub(super) async fn read_pairs<T>(
        &self,
        mirror: &Mirror,
        source: &mut Cluster<TokioNetwork>,
        pairs: Vec<Result<Pair, String>>,
        look: impl AsyncFn(&mut Reader<'_, H>, &Pair) -> Result<T, String>,
    ) -> Vec<Result<(Pair, T), String>> {
        let (next, lost) = (Cell::new(0), RefCell::default());
        let results = RefCell::new(HashMap::new());
        let work = async |source: &mut Cluster<TokioNetwork>| {
            while let Some(pair) = pairs.get(next.get()) {
                let number = next.replace(next.get() + 1);
                let Ok(pair) = pair else { continue };
                let mut reader = Reader {
                    host: &self.host,
                    source: &mut *source,
                    pair,
                    lost: &lost,
                    last: None,
                };
                let result = look(&mut reader, pair).await;
                results.borrow_mut().insert(number, result);
            }
        };
        let connections = (pairs.len() / PARTITIONS_A_CONNECTION).min(COMPARISONS_AT_ONCE);
        let others = (1..connections).map(|_| async {
            // Without this connection the others do the work.
            if let Ok(mut source) = self.connect(mirror).await {
                work(&mut source).await;
            }
        });
        join(work(source), join_all(others)).await;

        let mut results = results.into_inner();
        let all = pairs.into_iter().enumerate().map(|(number, pair)| {
            let pair = pair?;
            let result = results.remove(&number).expect("each pair has been read");
            Ok((pair, result?))
        });
        all.collect()
    }
}

impl<H: ControlHost> Reader<'_, H> {
    fn check_reachable(&self) -> Result<(), String> {
        let cause = self.lost.borrow().get(&self.pair.lead.broker).cloned();
        cause.map_or(Ok(()), Err)
    }

    fn failed(&self, error: ClientError) -> String {
        let cause = error.to_string();
        if error.is_unreachable() {
            let broker = self.pair.lead.broker;
            self.lost.borrow_mut().insert(broker, cause.clone());
        }
        cause
    }

    async fn fetch(&mut self, offset: Offset) -> Result<Bytes, String> {
        let pair = self.pair;
        let from = FetchFrom {
            topic: &pair.topic.name,
            topic_id: pair.lead.topic_id,
            partition: pair.id.index,
            offset,
            isolation: Isolation::ReadUncommitted,
            max_bytes: 1,
            max_wait: Duration::ZERO,
        };
        for _ in 0..THROTTLED_ATTEMPTS {
            self.check_reachable()?;
            let fetched = self.source.fetch(pair.lead.broker, &from).await;
            let fetched = fetched.map_err(|error| self.failed(error))?;
            if fetched.error_code != 0 {
                return Err(answered(fetched.error_code));
            }
            let is_throttled = !fetched.throttle.is_zero();
            if is_throttled {
                TokioNetwork::sleep(fetched.throttle).await;
            }
            // Only compaction leaves holes. Any other empty answer must not pass for a missing batch.
            let is_hole = pair.is_compacted && !is_throttled && fetched.high_watermark > offset;
            if is_hole || !fetched.records.is_empty() {
                return Ok(fetched.records);
            }
            if !is_throttled {
                break;
            }
        }
        Err(format!(
            "the source gives nothing at offset {offset}; check its quotas and its leader"
        ))
    }
}

impl<H: ControlHost> Logs for Reader<'_, H> {
    async fn ours(&mut self, offset: Offset) -> Result<Option<Batch>, String> {
        let read = self.host.local_batch(self.pair.id, offset).await;
        let batch = read.and_then(|bytes| first_batch(bytes, offset).map_err(|it| it.to_string()));
        batch.map_err(|cause| format!("cannot read the log here: {cause}"))
    }

    async fn theirs(&mut self, offset: Offset) -> Result<Option<Batch>, String> {
        if let Some((asked, batch)) = &self.last
            && (batch.header().base_offset.min(*asked)..batch.header().next_offset())
                .contains(&offset)
        {
            return Ok(Some(batch.clone()));
        }
        let batch = first_batch(self.fetch(offset).await?, offset);
        let batch = batch.map_err(|error| format!("at the source, {error}"))?;
        self.last = batch.clone().map(|batch| (offset, batch));
        Ok(batch)
    }

    async fn epoch_end(
        &mut self,
        epoch: LeaderEpoch,
    ) -> Result<Option<(LeaderEpoch, Offset)>, String> {
        self.check_reachable()?;
        let response = ask_epoch_end(self.source, self.pair, epoch).await;
        let (code, epoch, end) = match response {
            Ok(Some(answer)) => answer,
            Ok(None) | Err(ClientError::Unsupported { .. }) => return Ok(None),
            Err(error) => return Err(self.failed(error)),
        };
        match ResponseError::try_from_code(code) {
            None => Ok((epoch.0 >= 0 && end.0 >= 0).then_some((epoch, end))),
            // Version 2 needs a permission on the cluster, which a mirror can do without.
            Some(ResponseError::ClusterAuthorizationFailed) => Ok(None),
            Some(_) => Err(answered(code)),
        }
    }
}

async fn ask_epoch_end(
    source: &mut Cluster<TokioNetwork>,
    Pair {
        topic, id, lead, ..
    }: &Pair,
    epoch: LeaderEpoch,
) -> Result<Option<(i16, LeaderEpoch, Offset)>, ClientError> {
    let connection = source.broker(lead.broker).await?;
    let version = connection.version::<OffsetForLeaderEpochRequest>()?;
    let fence = Some(lead.epoch).filter(|_| lead.is_current);
    let partition = OffsetForLeaderPartition::default()
        .with_partition(id.index)
        .with_current_leader_epoch(fence.unwrap_or(LeaderEpoch::NONE).0)
        .with_leader_epoch(epoch.0);
    let topic = OffsetForLeaderTopic::default()
        .with_topic(TopicName(StrBytes::from_string(topic.name.to_string())))
        .with_partitions(vec![partition]);
    let mut request = OffsetForLeaderEpochRequest::default().with_topics(vec![topic]);
    if version >= FIRST_WITH_REPLICA_ID {
        // As a consumer, whom only the leader answers.
        request.replica_id = BrokerId(-1);
    }
    let response = connection.call_at(&request, version).await?;
    let mut answers = response.topics.iter().flat_map(|topic| &topic.partitions);
    let answer = answers.find(|answer| answer.partition == id.index);
    Ok(answer.map(|it| {
        (
            it.error_code,
            LeaderEpoch(it.leader_epoch),
            Offset(it.end_offset),
        )
    }))
}

/// The first batch in `bytes` that ends after `offset`. There must be one unless `bytes` is empty.
pub(super) fn first_batch(bytes: Bytes, offset: Offset) -> Result<Option<Batch>, BatchError> {
    if bytes.is_empty() {
        return Ok(None);
    }
    for found in batch::split(bytes) {
        let (header, bytes) = found?;
        if header.next_offset() > offset {
            let checked = batch::check(&bytes)?;
            return Ok(Some(Batch { checked, bytes }));
        }
    }
    Err(BatchError::Truncated)
}
