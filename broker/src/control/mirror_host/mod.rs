//! What mirror control asks of the metadata log and of the shards. While the node shuts down,
//! calls to shards fail, and find nothing.

mod align;
mod check;
mod positions;
mod swap;

use std::rc::Rc;
use std::sync::Arc;

use doppel_cluster::{Applied, Image, NameList, NodeSettings, Record, Refusal, Topic};
use doppel_mirror::{BatchSource, ControlHost, SourceView};
use doppel_net::admin::PartitionStatus;
use doppel_runtime::PartitionId;

use super::controller::Controller;
use super::local_log::LocalLog;
use crate::shard::Shard;

pub(crate) struct MirrorHost(pub(super) Rc<Controller>);

impl MirrorHost {
    async fn on_shards<R: Send + 'static>(
        &self,
        call: impl FnOnce(&Shard) -> R + Clone + Send + 'static,
    ) -> Vec<R> {
        let _settled = self.0.placer.settled.read().await;
        let results = self.0.node.on_shards(async move |shard| call(&shard));
        results.await.unwrap_or_default()
    }
}

fn covers(topics: &Option<NameList>) -> impl Fn(&str) -> bool {
    move |topic| topics.as_ref().is_none_or(|list| list.matches(topic))
}

impl ControlHost for MirrorHost {
    fn settings(&self) -> &NodeSettings {
        &self.0.node.settings
    }

    fn cluster_id(&self) -> &str {
        &self.0.node.folders.cluster_id
    }

    fn image(&self) -> Image {
        self.0.image()
    }

    async fn propose(&self, records: Vec<Record>) -> Result<Vec<Result<Applied, Refusal>>, String> {
        self.0.propose(records).await
    }

    async fn show_source(&self, mirror: &str, view: Arc<SourceView>) {
        let mirror = mirror.to_owned();
        self.on_shards(move |shard| shard.mirrors.show_source(&mirror, view))
            .await;
    }

    async fn close_topic(&self, topic: &Arc<Topic>) -> bool {
        let (id, _settled) = (topic.id, self.0.placer.settled.read().await);
        let empty = self
            .0
            .node
            .on_shards(async move |shard| shard.close_topic(id).await);
        empty.await.is_ok_and(|empty| !empty.contains(&false))
    }

    async fn reopen_topic(&self, topic: &Arc<Topic>) {
        let id = topic.id;
        self.on_shards(move |shard| shard.reopen_topic(id)).await;
    }

    async fn statuses(&self, mirror: &str, topics: Option<NameList>) -> Vec<PartitionStatus> {
        let mirror = mirror.to_owned();
        let statuses =
            self.on_shards(move |shard| shard.mirrors.statuses(&mirror, covers(&topics)));
        statuses.await.into_iter().flatten().collect()
    }

    async fn status(&self, mirror: &str, partition: PartitionId) -> Option<PartitionStatus> {
        let mirror = mirror.to_owned();
        let status = self.0.node.on_owner(partition, async move |shard| {
            shard.mirrors.status(&mirror, partition)
        });
        status.await.ok()?
    }

    async fn recover(&self, mirror: &str, topics: Option<NameList>) {
        let mirror = mirror.to_owned();
        self.on_shards(move |shard| shard.mirrors.recover(&mirror, covers(&topics)))
            .await;
    }

    fn local_log(&self, partition: PartitionId) -> impl BatchSource {
        LocalLog {
            node: self.0.node.clone(),
            partition,
        }
    }
}
