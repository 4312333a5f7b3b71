//! DescribeHistory: answering it, and asking it of a source.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use doppel_net::admin::{AdminError, DescribeHistory, History, PartitionHistory, TopicHistory};
use doppel_net::{ClientError, Cluster};
use doppel_runtime::TokioNetwork;
use doppel_runtime::limits::HISTORY_TOPICS;
use kafka_protocol::ResponseError;

use super::survey::partitions_of;
use crate::control::{ControlHost, MirrorControl, refuse};

const TIMEOUT: Duration = Duration::from_secs(30);

/// What a source says of its topics.
pub(super) enum Histories {
    NotDoppel,
    /// A release of doppel without the call.
    Untold,
    Told(HashMap<String, TopicHistory>),
}

impl Histories {
    pub(super) async fn ask(
        source: &mut Cluster<TokioNetwork>,
        names: &[String],
        failovers: bool,
    ) -> Result<Self, ClientError> {
        let mut all = HashMap::new();
        for some in names.chunks(HISTORY_TOPICS) {
            let topics = some.to_vec();
            let request = DescribeHistory { topics, failovers };
            match source.any().await?.admin(&request, Some(TIMEOUT)).await {
                Ok(told) => all.extend(told.topics.into_iter().map(|it| (it.name.clone(), it))),
                Err(ClientError::NotDoppel { .. }) => return Ok(Self::NotDoppel),
                Err(ClientError::Unsupported { .. }) => return Ok(Self::Untold),
                Err(error) => return Err(error),
            }
        }
        Ok(Self::Told(all))
    }

    fn topic(&self, name: &str) -> Option<&TopicHistory> {
        match self {
            Self::Told(all) => all.get(name),
            Self::NotDoppel | Self::Untold => None,
        }
    }

    pub(super) fn partition(&self, name: &str, index: i32) -> Option<&PartitionHistory> {
        let partitions = &self.topic(name)?.partitions;
        let place = partitions.binary_search_by_key(&index, |it| it.partition);
        place.ok().map(|place| &partitions[place])
    }

    pub(super) fn mirrored_from(&self, name: &str) -> Option<&str> {
        self.topic(name)?.mirrored_from.as_deref()
    }

    pub(super) fn may_be_mirroring(&self, name: &str) -> bool {
        matches!(self, Self::Untold) || self.mirrored_from(name).is_some()
    }
}

impl<H: ControlHost> MirrorControl<H> {
    pub async fn describe_history(
        self: &Rc<Self>,
        request: DescribeHistory,
    ) -> Result<History, AdminError> {
        if request.topics.len() > HISTORY_TOPICS {
            let message =
                format!("one call describes at most {HISTORY_TOPICS} topics; make several");
            return Err(refuse(ResponseError::InvalidRequest, message));
        }
        let image = self.host.image();
        let names = BTreeSet::from_iter(&request.topics);
        let known = Vec::from_iter(names.into_iter().filter_map(|name| image.topic(name)));
        let detailed = known.iter().filter(|_| request.failovers);
        let ids = Vec::from_iter(detailed.flat_map(|topic| partitions_of(topic)));
        let mut outlines = self.host.outlines(&ids).await.into_iter();

        let topics = known.into_iter().map(|topic| {
            let mirror = topic.running_mirror().and_then(|it| image.mirror(&it.name));
            let partitions = (0..).zip(&topic.partitions).zip(outlines.by_ref());
            let partitions = partitions.filter_map(|((index, partition), outline)| {
                Some(PartitionHistory {
                    partition: index,
                    failover: outline.ok()?.failover(),
                    mirror_from: partition.mirror_from,
                })
            });
            TopicHistory {
                name: topic.name.to_string(),
                mirrored_from: mirror.map(|mirror| mirror.source_cluster_id.clone()),
                partitions: partitions.collect(),
            }
        });
        let topics = topics.collect();
        Ok(History { topics })
    }

    /// Those of `names` that the source is mirroring from this cluster. Kafka is not asked.
    pub(in crate::control) async fn mirrored_from_here(
        &self,
        source: &mut Cluster<TokioNetwork>,
        names: &[String],
    ) -> Result<HashSet<String>, ClientError> {
        let histories = Histories::ask(source, names, false).await?;
        let is_ours =
            |name: &&String| histories.mirrored_from(name) == Some(self.host.cluster_id());
        Ok(names.iter().filter(is_ours).cloned().collect())
    }
}
