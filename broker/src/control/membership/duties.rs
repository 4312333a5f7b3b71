//! Feeds the controller's duties with heartbeats and the time, and proposes what they decide.

use std::io::ErrorKind;
use std::rc::Rc;
use std::time::Instant;

use doppel_cluster::{Election, Heartbeat, Image, MemberState, Record, Verdict};
use futures::future::join_all;
use tokio::net::TcpStream;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::Membership;

/// The partitions that a line of the log names.
const NAMED: usize = 10;

impl Membership {
    pub(super) fn start_duties(self: &Rc<Self>) {
        let this = self.clone();
        self.log.serve_early(Rc::new(move |body| {
            let verdict = serde_json::from_slice(body).map(|beat| this.hear(&beat));
            serde_json::to_vec(&verdict.ok()).expect("a verdict serializes")
        }));
        spawn_local(self.clone().do_duties());
        spawn_local(self.clone().probe_suspects());
    }

    pub(super) fn hear(&self, beat: &Heartbeat) -> Verdict {
        let image = self.log.image();
        let verdict = (self.duties.borrow_mut()).hear(&image, self.log.leads(), beat);
        if verdict == Verdict::Heard && !image.is_active(beat.node) {
            self.on_news.raise();
        }
        verdict
    }

    async fn do_duties(self: Rc<Self>) {
        let pace = self.duties.borrow().pace();
        loop {
            let (news, image) = (self.on_news.next(), self.log.image());
            let records = (self.duties.borrow_mut()).tick(&image, self.log.leads(), Instant::now());
            let lines = Vec::from_iter(records.iter().filter_map(|it| report(&image, it)));
            // What fails is decided again, here or by the next controller.
            if !records.is_empty() && self.log.propose_as_leader(records).await.is_ok() {
                lines.into_iter().for_each(|line| match line {
                    Report::Routine(text) => tracing::info!("{text}"),
                    Report::Trouble(text) => tracing::warn!("{text}"),
                });
            }
            tokio::select! {
                () = sleep(pace) => {}
                () = news => {}
                () = self.log.next_leader() => {}
            }
        }
    }

    /// A host that refuses a connection shows that the process is gone, which silence takes a session to.
    async fn probe_suspects(self: Rc<Self>) {
        let pace = self.duties.borrow().pace();
        loop {
            sleep(pace / 2).await;
            if self.log.leads().is_none() {
                continue;
            }
            let (image, suspects) = (self.log.image(), self.duties.borrow().suspects());
            let probe = async |(id, epoch)| {
                let address = image.member(id)?.registration.peer_address.as_ref()?;
                let attempt = TcpStream::connect((address.bind_host(), address.port));
                let error = timeout(pace, attempt).await.ok()?.err()?;
                (error.kind() == ErrorKind::ConnectionRefused).then(|| {
                    self.duties.borrow_mut().found_dead(id, epoch);
                    self.on_news.raise();
                })
            };
            join_all(suspects.into_iter().map(probe)).await;
        }
    }
}

enum Report {
    Routine(String),
    Trouble(String),
}

fn report(image: &Image, record: &Record) -> Option<Report> {
    use Report::{Routine, Trouble};
    Some(match record {
        Record::SetNodeState { node, state, .. } => match state {
            MemberState::Active => Routine(format!("node {node} is active")),
            _ => Trouble(format!(
                "node {node} is fenced, since it is down or cut off"
            )),
        },
        Record::ElectLeaders {
            election,
            partitions,
        } => {
            let name = |id: &doppel_runtime::PartitionId| {
                Some(format!(
                    "{}-{}",
                    image.topic_by_id(id.topic)?.name,
                    id.index
                ))
            };
            let mut names = Vec::from_iter(partitions.iter().take(NAMED).filter_map(name));
            names.extend(
                (partitions.len() > NAMED).then(|| format!("{} more", partitions.len() - NAMED)),
            );
            let names = names.join(", ");
            match election {
                Election::Preferred => Routine(format!("the preferred leaders take over {names}")),
                Election::Unclean => Trouble(format!(
                    "replicas that were not in sync take over {names}, as \
                     unclean.leader.election.enable allows; records may be lost"
                )),
            }
        }
        Record::AddReplicas(targets) => {
            let topic = image.topic_by_id(targets.first()?.0.topic)?;
            Routine(format!("{} is getting more replicas", topic.name))
        }
        _ => return None,
    })
}
