//! Gets the quorum's description from its leader.

use std::time::Duration;

use doppel_runtime::now_ms;
use tokio::time::{sleep, timeout};

use super::Quorum;
use super::messages::Request;
use super::propose::RETRY;
use crate::log::QuorumDescription;
use crate::log::raft_types::RaftId;

impl Quorum {
    pub(super) async fn await_leader(&self) -> RaftId {
        let vote = self.changed.until_some(|| self.leader()).await;
        vote.leader_id.node_id
    }

    pub(in crate::log) async fn describe(&self) -> QuorumDescription {
        let asked = async {
            loop {
                let leader = self.await_leader().await;
                if leader == self.id {
                    return self.description();
                }
                match self
                    .ask_leader(leader, None, &Request::Describe)
                    .await
                    .flatten()
                {
                    Some(description) => return description,
                    None => sleep(RETRY).await,
                }
            }
        };
        let asked = timeout(self.settings.request_timeout, asked).await;
        asked.unwrap_or_else(|_| self.description())
    }

    pub(super) fn description(&self) -> QuorumDescription {
        let leads = self.office().is_some();
        self.note_progress();
        let ago = |time: Duration| now_ms() - time.as_millis() as i64;
        let times = |id| match leads {
            true => (
                self.peers.last_heard(id).map(|at| ago(at.elapsed())),
                self.caught_up_ms.borrow().get(&id).copied(),
            ),
            false => (None, None),
        };
        QuorumDescription::of(&self.metrics.borrow(), leads, times)
    }
}
