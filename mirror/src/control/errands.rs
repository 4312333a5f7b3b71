//! What one node's mirror control asks of another's.
//!
//! A command runs on the node that it was sent to, and only these go to the mirror's node. Each is harmless
//! if it is repeated, or carried out long after its command by a node that was frozen.

use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use doppel_cluster::Topic;
use doppel_net::ClientError;
use doppel_net::admin::{AdminError, Reversed};
use doppel_runtime::limits::LEADER_WAIT_MS;
use doppel_runtime::{NodeId, TopicId};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::duties::is_node_of;
use super::news::News;
use super::notes::MirrorNotes;
use super::{ControlHost, MirrorControl};

const RETRY: Duration = Duration::from_millis(100);

#[derive(Clone, Serialize, Deserialize)]
pub enum Errand {
    /// This and the next three are for the mirror's node.
    Refresh,
    /// The last sync of these topics, or an ordinary one.
    SyncPositions(Option<Vec<TopicId>>),
    Notes {
        with_groups: bool,
    },
    /// Of the `reverse` with this ticket.
    Standing(u64),
    ReachSource,
    Hear(News),
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    Done(Result<(), String>),
    Notes(Box<MirrorNotes>),
    Standing(Option<Box<Result<Reversed, AdminError>>>),
    NotItsNode,
}

impl Report {
    pub(super) fn done(self) -> Result<(), String> {
        match self {
            Self::Done(outcome) => outcome,
            _ => Err("a node has answered another question; run one release on all".to_owned()),
        }
    }
}

impl<H: ControlHost> MirrorControl<H> {
    pub async fn run_errand(self: &Rc<Self>, mirror: &str, errand: Errand) -> Report {
        match errand {
            Errand::ReachSource => Report::Done(self.reach_source(mirror).await),
            Errand::Hear(news) => {
                self.hear(mirror, news);
                Report::Done(Ok(()))
            }
            _ if !self.is_node_of(mirror) => Report::NotItsNode,
            Errand::Refresh => self.as_its_node(mirror, self.refresh_here(mirror).await),
            Errand::SyncPositions(last_of) => {
                let outcome = self.sync_positions_here(mirror, last_of.as_deref()).await;
                self.as_its_node(mirror, outcome)
            }
            Errand::Notes { with_groups } => {
                Report::Notes(self.notes_here(mirror, with_groups).into())
            }
            Errand::Standing(ticket) => {
                Report::Standing(self.standing_here(mirror, ticket).map(Box::new))
            }
        }
    }

    /// One whole refresh that begins after this call. What it only skips is no error.
    pub(super) async fn refresh_now(self: &Rc<Self>, mirror: &str) -> Result<(), String> {
        self.ask_its_node(mirror, Errand::Refresh).await?.done()
    }

    /// A sync of these topics that begins after this call. On return its positions are durable. It fails
    /// if a transaction at the source may still change one, or a partition is not ready for them.
    pub(super) async fn sync_positions_now(
        self: &Rc<Self>,
        mirror: &str,
        topics: &[Arc<Topic>],
    ) -> Result<(), String> {
        let errand = Errand::SyncPositions(Some(topics.iter().map(|it| it.id).collect()));
        self.ask_its_node(mirror, errand).await?.done()
    }

    /// An ordinary sync. It fails only for what a moment's wait does not mend.
    pub(super) async fn try_positions(self: &Rc<Self>, mirror: &str) -> Result<(), String> {
        let errand = Errand::SyncPositions(None);
        self.ask_its_node(mirror, errand).await?.done()
    }

    /// For what the mirror's node answers from its memory.
    pub(super) async fn ask_briefly(
        self: &Rc<Self>,
        mirror: &str,
        errand: Errand,
        limit: Duration,
    ) -> Result<Report, String> {
        let answer = timeout(limit, self.ask_its_node(mirror, errand)).await;
        answer.unwrap_or_else(|_| {
            let node = self.host.image().node_of_mirror(mirror);
            Err(node.map_or_else(no_node, |node| format!("node {node} does not answer")))
        })
    }

    /// It waits for as long as that node works on it, and goes to the next if the mirror moves.
    async fn ask_its_node(self: &Rc<Self>, mirror: &str, errand: Errand) -> Result<Report, String> {
        let mut failed_at = None;
        loop {
            let image = self.host.image();
            if image.mirror(mirror).is_none() {
                return Err(format!("mirror '{mirror}' has been deleted"));
            }
            let answer = match image.node_of_mirror(mirror) {
                _ if is_node_of(&image, mirror, self.node()) => {
                    Ok(Box::pin(self.run_errand(mirror, errand.clone())).await)
                }
                Some(node) => self.ask_while_its_node(node, mirror, errand.clone()).await,
                None => Err(no_node()),
            };
            let cause = match answer {
                Ok(Report::NotItsNode) => "the mirror keeps moving between nodes".to_owned(),
                Ok(report) => return Ok(report),
                Err(cause) => cause,
            };
            if failed_at.get_or_insert_with(Instant::now).elapsed()
                > Duration::from_millis(LEADER_WAIT_MS)
            {
                return Err(cause);
            }
            sleep(RETRY).await;
        }
    }

    /// A node that has fallen silent is replaced long before a call to it fails.
    async fn ask_while_its_node(
        &self,
        node: NodeId,
        mirror: &str,
        errand: Errand,
    ) -> Result<Report, String> {
        let mut asked = pin!(self.host.ask_node(node, mirror, errand));
        while is_node_of(&self.host.image(), mirror, node) {
            if let Ok(answer) = timeout(RETRY, &mut asked).await {
                return answer;
            }
        }
        Ok(Report::NotItsNode)
    }

    /// What a node has done after the mirror moved away may be incomplete.
    fn as_its_node(&self, mirror: &str, outcome: Result<(), String>) -> Report {
        match self.is_node_of(mirror) {
            true => Report::Done(outcome),
            false => Report::NotItsNode,
        }
    }

    /// Connects to each broker, as this node's fetchers would.
    async fn reach_source(&self, mirror: &str) -> Result<(), String> {
        let mirror = self.mirror(mirror).map_err(|error| error.message)?;
        let mut source = self.connect(&mirror).await.map_err(|error| error.message)?;
        let reached = async {
            for &id in source.metadata(Some(&[])).await?.brokers.keys() {
                source.broker(id).await?;
            }
            Ok(())
        };
        reached
            .await
            .map_err(|error: ClientError| error.to_string())
    }
}

fn no_node() -> String {
    "no node is active; see `doppel cluster describe`".to_owned()
}
