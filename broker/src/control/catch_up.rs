//! Brings this node's metadata up to date before an admin call is judged by it.
//!
//! In Kafka the controller judges those calls, so a client may create a topic through one broker and
//! change it through the next at once.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use doppel_replica::Refused;
use doppel_runtime::limits::CONTROLLER_WAIT_MS;
use futures::future::{Either, select};
use kafka_protocol::ResponseError::{KafkaStorageError, RequestTimedOut};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::Control;
use crate::node::Node;
use crate::peers::PeerCall;

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// A request's own time limit counts from here up.
const LEAST_WAIT_MS: u64 = 500;

/// The version of the metadata, from the node that is the active controller.
#[derive(Serialize, Deserialize)]
pub(super) struct LatestVersion;

impl PeerCall for LatestVersion {
    const NAME: &'static str = "LatestVersion";
    type Answer = Option<u64>;

    async fn serve(self, control: Rc<Control>) -> Option<u64> {
        let controller = &control.controller;
        let is_active = controller.active_controller() == Some(controller.node.id());
        is_active.then(|| controller.image().version())
    }
}

impl Node {
    /// On return every shard has each change that was acknowledged before the call. `timeout_ms` is the
    /// request's, if it has one.
    pub(crate) async fn catch_up(&self, timeout_ms: Option<i32>) -> Result<(), Refused> {
        if self.peer_address.is_none() {
            return Ok(());
        }
        let asked = timeout_ms.filter(|&ms| ms > 0).map(|ms| ms as u64);
        let wait_ms = asked.map_or(CONTROLLER_WAIT_MS, |ms| {
            ms.clamp(LEAST_WAIT_MS, CONTROLLER_WAIT_MS)
        });
        let caught_up = self.control.call(async move |control| {
            let reached =
                async { (control.controller.published(control.latest_version().await)).await };
            timeout(Duration::from_millis(wait_ms), reached).await
        });
        let cause = match caught_up.await {
            Ok(Ok(Ok(()))) => return Ok(()),
            Ok(Err(_)) => format!(
                "node {} has reached no controller within {wait_ms} ms, and nothing has changed. A \
                 majority of the voters must run; `doppel cluster describe` shows them",
                self.id()
            ),
            Err(gone) | Ok(Ok(Err(gone))) => gone.to_string(),
        };
        Err(Refused::new(RequestTimedOut, cause))
    }

    /// What a client is told when a proposal fails. In a cluster the change may still take effect.
    pub(crate) fn unstored(&self, cause: impl ToString) -> Refused {
        match self.peer_address {
            Some(_) => Refused::new(RequestTimedOut, cause),
            None => Refused::new(KafkaStorageError, cause),
        }
    }
}

impl Control {
    pub(crate) fn node(&self) -> &Node {
        &self.controller.node
    }

    async fn latest_version(&self) -> u64 {
        let controller = &self.controller;
        loop {
            if let Some(active) = controller.active_controller() {
                let asked = pin!(controller.node.ask(active, LatestVersion));
                // One that hangs is replaced long before a call to it fails.
                let replaced = pin!(async {
                    while controller.active_controller() == Some(active) {
                        sleep(POLL_INTERVAL).await;
                    }
                });
                if let Either::Left((Ok(Some(version)), _)) = select(asked, replaced).await {
                    return version;
                }
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}
