//! The registration with which a node begins.

use std::rc::Rc;
use std::time::{Duration, Instant};

use doppel_cluster::{
    Applied, Feature, Image, LogError, NodeEpoch, Phase, Record, Refusal, Registration, Verdict,
};
use doppel_security::Protocol;
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::Membership;
use crate::ServeError;

const RETRY_PAUSE: Duration = Duration::from_millis(250);

impl Membership {
    /// Comes before the shards open anything. It waits for a quorum as long as it takes.
    pub(crate) async fn register(self: &Rc<Self>) -> Result<NodeEpoch, ServeError> {
        let (id, registration) = (self.node.id(), self.registration());
        self.announce_restart(&registration).await;
        let (mut refused_since, mut said) = (None, String::new());
        loop {
            let image = self.log.image();
            let record = Record::register(&image, registration.clone());
            let cause = match self.offer(&image, &record).await {
                Ok(Ok(epoch)) => {
                    self.start_heartbeats(epoch);
                    return Ok(epoch);
                }
                // An earlier attempt has been stored after all.
                Ok(Err(refusal @ Refusal::StaleNode(_))) => refusal.to_string(),
                Ok(Err(refusal @ Refusal::DuplicateNode { .. })) => {
                    let since = *refused_since.get_or_insert_with(Instant::now);
                    if since.elapsed() > self.settings().duplicate_patience() {
                        return Err(refusal.into());
                    }
                    format!("the process that was node {id} before has not been fenced yet")
                }
                Ok(Err(refusal)) => return Err(refusal.into()),
                Err(error @ LogError::DiskFull { .. }) if image.is_alone(id) => {
                    tracing::warn!("node {id} starts without registering: {error}");
                    let epoch = image.member(id).map(|it| it.epoch).unwrap_or_default();
                    spawn_local(self.clone().register_later(record, epoch));
                    return Ok(epoch);
                }
                Err(error) if error.is_passing() => {
                    // Nobody is fenced without a quorum.
                    refused_since = None;
                    error.to_string()
                }
                Err(error) => return Err(error.into()),
            };
            if cause != said {
                tracing::info!("node {id} waits to register: {cause}");
                said = cause;
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    fn registration(&self) -> Registration {
        let node = &self.node;
        let listeners = &node.settings.listeners;
        // A node that has only plain text registers as nodes of cluster.version 1 do.
        let is_plain =
            matches!(&listeners[..], [only] if only.security.protocol() == Protocol::Plaintext);
        let named = listeners
            .iter()
            .map(|it| it.name.to_string())
            .zip(node.advertised.clone());
        Registration {
            id: node.id(),
            storage_id: node.storage_id.clone(),
            address: node.inter_node_address().clone(),
            listeners: named.filter(|_| !is_plain).collect(),
            peer_address: node.peer_address.clone(),
            rack: node.settings.rack.clone(),
            features: Feature::supported_ranges(self.settings().unstable_features),
        }
    }

    /// Waits until the controller knows which of the other nodes are alive.
    async fn announce_restart(&self, new: &Registration) {
        while self.has_peers() && !self.log.image().is_alone(new.id) {
            let image = self.log.image();
            let member = image.member(new.id).filter(|it| !it.is_fenced());
            let Some(old) = member.filter(|it| new.is_restart_of(&it.registration)) else {
                return;
            };
            match self.beat(old.epoch, Phase::Restarting, 0).await {
                Some(Verdict::Heard | Verdict::Dismissed(_)) => return,
                Some(Verdict::Wait | Verdict::NotController) | None => self.hurried_pause().await,
            }
        }
    }

    /// A lone node's image is current, so it need not store what would change nothing.
    async fn offer(
        &self,
        image: &Image,
        record: &Record,
    ) -> Result<Result<NodeEpoch, Refusal>, LogError> {
        let id = self.node.id();
        let outcome = match image.is_alone(id).then(|| image.clone().apply(record)) {
            Some(outcome @ (Ok(Applied::Unchanged) | Err(_))) => outcome,
            _ => self.log.propose(vec![record.clone()]).await?.remove(0),
        };
        Ok(outcome.map(|applied| match applied {
            Applied::Registered(epoch) => epoch,
            _ => image.member(id).map(|it| it.epoch).unwrap_or_default(),
        }))
    }

    /// For a lone node, whose registration leaves its epoch as it is.
    async fn register_later(self: Rc<Self>, record: Record, epoch: NodeEpoch) {
        loop {
            sleep(RETRY_PAUSE).await;
            match self.log.propose(vec![record.clone()]).await {
                Ok(_) => return self.start_heartbeats(epoch),
                Err(error) if error.is_passing() => {}
                Err(_) => return,
            }
        }
    }
}
