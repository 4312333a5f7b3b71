//! Stores the users of `sasl.scram.seed.users`, before the node serves a client.

use std::time::Duration;

use doppel_cluster::{Feature, Image, NodeSettings, Record, Refusal};

use super::controller::Controller;

const RETRY_PAUSE: Duration = Duration::from_secs(1);

fn due(settings: &NodeSettings, image: &Image) -> Option<Record> {
    let is_due = !settings.seed_users.is_empty() && !image.has_had_users();
    is_due.then(|| Record::SeedUsers(settings.seed_users.clone()))
}

/// Only a client can raise the level, so waiting for it would never end.
pub(super) fn check_level(settings: &NodeSettings, image: &Image) -> Result<(), Refusal> {
    let readable = due(settings, image).map_or(Ok(()), |record| image.check_level_for(&record));
    readable.map_err(|_| Refusal::SeedNeedsLevel(image.level(Feature::Cluster)))
}

impl Controller {
    /// Of several nodes that start together, the first one's seed counts.
    pub(super) async fn seed_users(&self) {
        while let Some(record) = due(&self.node.settings, &self.image()) {
            let outcome = self.propose(vec![record]).await;
            match outcome.and_then(|mut all| all.remove(0).map_err(|it| it.to_string())) {
                Ok(_) => return tracing::info!("the cluster has its first users"),
                Err(cause) => tracing::warn!("cannot store the first users yet: {cause}"),
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
}
