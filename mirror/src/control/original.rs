//! Batches as a mirror's source has them, for the repair of a damaged log.

use bytes::Bytes;
use doppel_cluster::Desired;
use doppel_runtime::{Offset, PartitionId};

use super::{ControlHost, MirrorControl};
use crate::BatchSource;
use crate::verify::RemotePartition;

impl<H: ControlHost> MirrorControl<H> {
    /// Whole batches from the one that holds `offset` or follows it, unchecked. They may be of another history.
    pub async fn read_source(&self, id: PartitionId, offset: Offset) -> Result<Bytes, String> {
        let image = self.host.image();
        let topic = image.topic_by_id(id.topic);
        let found = topic.and_then(|topic| Some((topic, topic.mirror.as_ref()?)));
        let (topic, tie) = found.ok_or("the topic is no longer mirrored")?;
        if tie.desired == Desired::Paused {
            return Err("nothing is fetched while the topic is paused".to_owned());
        }
        let mirror = self.mirror(&tie.name).map_err(|error| error.message)?;
        let mut source = self.connect(&mirror).await.map_err(|error| error.message)?;
        let mut partition = RemotePartition::new(&mut source, &topic.name, id.index);
        // A read waits for records to show up, and none will.
        if offset >= partition.range().await.map_err(|it| it.to_string())?.to {
            return Ok(Bytes::new());
        }
        partition.read(offset).await.map_err(|it| it.to_string())
    }
}
