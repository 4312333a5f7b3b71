//! `delete`, which leaves a mirror's topics as ordinary ones.

use std::rc::Rc;

use doppel_cluster::{Image, Record};
use doppel_net::admin::{AdminError, DeleteMirror, MirrorDeleted, PartitionState};
use kafka_protocol::ResponseError;

use super::{ControlHost, MirrorControl, refuse};

impl<H: ControlHost> MirrorControl<H> {
    pub async fn delete(
        self: &Rc<Self>,
        DeleteMirror { name }: DeleteMirror,
    ) -> Result<MirrorDeleted, AdminError> {
        let before = self.host.image();
        let topics = Vec::from_iter(before.topics_of(&name).map(|it| it.name.to_string()));
        let deleted = before.mirror(&name).is_some();
        if deleted {
            self.check_stopped(&name, &before).await?;
            self.propose_one(Record::DeleteMirror(name.clone())).await?;
            self.rouse(&name);
            tracing::info!("mirror {name} is deleted; topics kept: {}", topics.len());
        }
        Ok(MirrorDeleted { deleted, topics })
    }

    /// Without its mirror, nothing would finish a partition's failover.
    async fn check_stopped(&self, name: &str, before: &Image) -> Result<(), AdminError> {
        let statuses = self.host.statuses(name, None).await;
        let mut unstopped = (statuses.iter()).filter(|it| it.state != PartitionState::Stopped);
        if let Some(first) = unstopped.next() {
            let more = match unstopped.count() {
                0 => String::new(),
                more => format!(", and {more} more are not STOPPED"),
            };
            let message = format!(
                "{}-{} is {}{more}; fail over with `doppel mirror stop {name}` first, or delete the \
                 topic if its log is offline",
                first.topic, first.partition, first.state
            );
            return Err(refuse(ResponseError::PolicyViolation, message));
        }
        let runs = |image: &Image| {
            let topics = image.topics_of(name);
            Vec::from_iter(topics.map(|it| (it.id, it.run.number, it.partitions.len())))
        };
        let (seen, now) = (runs(before), runs(&self.host.image()));
        if seen != now || statuses.len() != seen.iter().map(|it| it.2).sum::<usize>() {
            let message = format!("the topics of mirror '{name}' are changing; try again");
            return Err(refuse(ResponseError::InvalidRequest, message));
        }
        Ok(())
    }
}
