//! `delete`, which leaves a mirror's topics as ordinary ones.

use std::rc::Rc;

use doppel_cluster::{Condition, Record};
use doppel_net::admin::{AdminError, DeleteMirror, MirrorDeleted, PartitionState};
use kafka_protocol::ResponseError;

use super::{ControlHost, MirrorControl, refuse, unknown_state};

impl<H: ControlHost> MirrorControl<H> {
    pub async fn delete(
        self: &Rc<Self>,
        DeleteMirror { name }: DeleteMirror,
    ) -> Result<MirrorDeleted, AdminError> {
        let before = self.host.image();
        let topics = Vec::from_iter(before.topics_of(&name).map(|it| it.name.to_string()));
        let deleted = before.mirror(&name).is_some();
        if deleted {
            self.check_stopped(&name).await?;
            let record = Record::DeleteMirror(name.clone());
            self.propose_one(record.provided([Condition::holds(&before, &name)]))
                .await?;
            self.rouse(&name);
            tracing::info!("mirror {name} is deleted; topics kept: {}", topics.len());
        }
        Ok(MirrorDeleted { deleted, topics })
    }

    /// Without its mirror, nothing would finish a partition's failover.
    async fn check_stopped(&self, name: &str) -> Result<(), AdminError> {
        let statuses = self.host.read_statuses(name, None).await;
        let mut unstopped = (statuses.iter()).filter(|it| it.state != PartitionState::Stopped);
        if let Some(first) = unstopped.next() {
            if let Some(unknown) = unknown_state(first) {
                return Err(refuse(ResponseError::LeaderNotAvailable, unknown));
            }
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
        Ok(())
    }
}
