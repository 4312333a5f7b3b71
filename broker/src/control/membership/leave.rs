//! Controlled shutdown.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use doppel_cluster::{Member, MemberState, Record, awaited_by_leaver};
use futures::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::Membership;
use crate::control::Control;
use crate::peers::PeerCall;

/// Three of these leave a shutdown the time to close its logs.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// Like any call, it is answered once the node's shards have the caller's metadata.
#[derive(Serialize, Deserialize)]
pub(crate) struct TakeMetadata;

impl PeerCall for TakeMetadata {
    const NAME: &'static str = "TakeMetadata";
    type Answer = ();

    async fn serve(self, _: Rc<Control>) {}
}

impl Membership {
    /// Hands this node's partitions to other leaders, as long as there are any.
    pub(crate) async fn leave(&self, control: &Control) {
        self.is_leaving.set(true);
        if self.dismissal.borrow().is_some() || !self.settings().controlled_shutdown {
            return;
        }
        let is_heir = |it: &Arc<Member>| it.id() != self.node.id() && !it.is_fenced();
        let left_alone = async {
            while self.log.image().members().any(is_heir) {
                self.log.next_image().await;
            }
        };
        tokio::select! {
            biased;
            () = left_alone => {}
            () = self.hand_over(control) => {}
        }
    }

    /// Each of the three waits ends after a session timeout, by when the controller would have acted.
    async fn hand_over(&self, control: &Control) {
        let (id, limit) = (
            self.node.id(),
            self.settings().session_timeout.min(LONGEST_WAIT),
        );
        _ = timeout(limit, self.await_followers()).await;
        for state in [MemberState::Leaving, MemberState::Fenced] {
            let cause = match timeout(limit, self.announce(control, state)).await {
                Ok(Ok(())) => continue,
                Ok(Err(cause)) => cause,
                Err(_) => "the other nodes have not answered in time".to_owned(),
            };
            return tracing::warn!("node {id} stops before its hand-over is complete: {cause}");
        }
    }

    async fn await_followers(&self) {
        let (id, mut has_said) = (self.node.id(), false);
        while let Some(partition) = awaited_by_leaver(&self.log.image(), &self.node.settings, id) {
            if !std::mem::replace(&mut has_said, true) {
                tracing::info!("node {id} waits for a replica of {partition} to catch up");
            }
            self.log.next_image().await;
        }
    }

    /// Returns once the other active nodes tell clients of the change.
    async fn announce(&self, control: &Control, state: MemberState) -> Result<(), String> {
        let node = self.node.id();
        let epoch = *self.node.epoch.get().expect("it has registered");
        let record = Record::SetNodeState { node, epoch, state };
        let outcome = control.controller.propose(vec![record]).await?.remove(0);
        outcome.map_err(|refusal| refusal.to_string())?;
        let image = self.log.image();
        let others = image.members().map(|it| it.id());
        let others = others.filter(|&it| image.is_active(it));
        join_all(others.map(|other| self.node.ask(other, TakeMetadata))).await;
        Ok(())
    }
}
