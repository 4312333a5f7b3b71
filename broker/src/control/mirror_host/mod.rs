//! What mirror control asks of the metadata log, of the shards and of other nodes. While the node shuts
//! down, calls to shards fail, and find nothing.

mod align;
mod check;
mod leaders;
mod local_log;
mod positions;
mod statuses;
mod swap;

use std::rc::Rc;
use std::sync::Arc;

use doppel_cluster::{Applied, Image, NameList, NodeSettings, Record, Refusal};
use doppel_mirror::{BatchSource, ControlHost, Errand, Report, SourceView};
use doppel_net::admin::PartitionStatus;
use doppel_runtime::{NodeId, PartitionId};
use serde::{Deserialize, Serialize};

pub(super) use self::align::Outline;
pub(super) use self::check::MeasureRoom;
pub(super) use self::leaders::ToLeader;
use self::local_log::LocalLog;
pub(super) use self::local_log::{Range, Read};
pub(super) use self::statuses::{Recover, Status};
pub(super) use self::swap::Ends;
use super::Control;
use super::controller::Controller;
use crate::peers::PeerCall;
use crate::shard::Shard;

#[derive(Serialize, Deserialize)]
pub(super) struct MirrorErrand {
    mirror: String,
    errand: Errand,
}

impl PeerCall for MirrorErrand {
    const NAME: &'static str = "MirrorErrand";
    type Answer = Report;

    async fn serve(self, control: Rc<Control>) -> Report {
        control.mirrors.run_errand(&self.mirror, self.errand).await
    }
}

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

    async fn image_after(&self, version: u64) -> Option<Image> {
        self.0.published(version + 1).await.ok()?;
        let image = self.0.image();
        self.0.published(image.version()).await.ok()?;
        Some(image)
    }

    async fn ask_node(&self, node: NodeId, mirror: &str, errand: Errand) -> Result<Report, String> {
        let mirror = mirror.to_owned();
        let asked = self.0.node.ask(node, MirrorErrand { mirror, errand });
        asked.await.map_err(|error| error.to_string())
    }

    async fn statuses(&self, mirror: &str, topics: Option<NameList>) -> Vec<PartitionStatus> {
        self.all_statuses(mirror, topics, false).await
    }

    async fn read_statuses(&self, mirror: &str, topics: Option<NameList>) -> Vec<PartitionStatus> {
        self.all_statuses(mirror, topics, true).await
    }

    async fn statuses_here(&self, mirror: &str) -> Vec<PartitionStatus> {
        let mirror = mirror.to_owned();
        let statuses = self.on_shards(move |shard| shard.mirrors.statuses(&mirror));
        statuses.await.into_iter().flatten().collect()
    }

    async fn status(&self, mirror: &str, partition: PartitionId) -> Option<PartitionStatus> {
        let topic = self.0.image().topic_by_id(partition.topic)?.clone();
        topic.mirror.as_ref().filter(|tie| tie.name == mirror)?;
        let asked = vec![(&*topic, partition)];
        self.statuses_of(mirror, asked, true).await.pop()
    }

    async fn recover(&self, mirror: &str, partitions: &[PartitionId]) -> Vec<Result<(), String>> {
        self.recover_all(mirror, partitions).await
    }

    fn local_log(&self, partition: PartitionId) -> impl BatchSource {
        LocalLog {
            host: self,
            partition,
        }
    }
}
