//! Sends this node's heartbeats.

use std::rc::Rc;

use doppel_cluster::{Dismissal, Heartbeat, NodeEpoch, Phase, Verdict};
use doppel_runtime::NodeId;
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::Membership;

impl Membership {
    pub(super) fn start_heartbeats(self: &Rc<Self>, epoch: NodeEpoch) {
        if self.has_peers() {
            let this = self.clone();
            spawn_local(async move {
                let dismissal = this.beat_until_dismissed(epoch).await;
                this.dismissal.replace(Some(dismissal));
                this.on_dismissal.raise();
            });
        }
    }

    async fn beat_until_dismissed(&self, epoch: NodeEpoch) -> Dismissal {
        let (id, mut turn, mut was_active) = (self.node.id(), 0, false);
        loop {
            let image = self.log.image();
            if let Some(dismissal) = image.dismissal(id, epoch, image.version()) {
                return dismissal;
            }
            let phase = match self.controller.get() {
                _ if self.is_leaving.get() => Phase::Leaving,
                Some(controller) => Phase::Running(controller.published_version()),
                None => Phase::Running(0),
            };
            let is_active = image.is_active(id);
            if was_active && !is_active && phase != Phase::Leaving {
                tracing::warn!(
                    "node {id} has been fenced, and leads nothing until it has caught up"
                );
            }
            (was_active, turn) = (is_active, turn + 1);
            let due = sleep(self.settings().heartbeat_interval);
            match self.beat(epoch, phase, turn).await {
                Some(Verdict::Dismissed(dismissal)) => return dismissal,
                Some(Verdict::Heard) if is_active => tokio::select! {
                    () = due => {}
                    () = self.log.next_leader() => {}
                },
                _ => self.hurried_pause().await,
            }
        }
    }

    /// The pause between heartbeats while something waits for the next.
    pub(super) async fn hurried_pause(&self) {
        sleep(self.settings().heartbeat_interval / 10).await;
    }

    /// Without a controller it goes to another node, by `turn`. Any can say that this one is dismissed,
    /// which the log may no longer tell it.
    pub(super) async fn beat(
        &self,
        epoch: NodeEpoch,
        phase: Phase,
        turn: usize,
    ) -> Option<Verdict> {
        let (image, node) = (self.log.image(), self.node.id());
        let beat = Heartbeat {
            node,
            epoch,
            received: image.version(),
            phase,
        };
        let any = || -> Option<NodeId> {
            let place = turn.checked_rem(image.members().count())?;
            Some(image.members().nth(place)?.id())
        };
        let to = self.log.leader().or_else(any)?;
        if to == node {
            return Some(self.hear(&beat));
        }
        let body = serde_json::to_vec(&beat).expect("a heartbeat serializes");
        tokio::select! {
            answer = self.log.ask_early(to, &body) => serde_json::from_slice(&answer.ok()?).ok(),
            () = self.log.next_leader() => None,
            () = sleep(self.settings().session_timeout / 3) => None,
        }
    }
}
