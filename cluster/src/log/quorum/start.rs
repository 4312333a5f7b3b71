//! A cluster's node at its start: it finds its cluster, starts Raft, and asks the leader for its seat.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use doppel_net::peer::listen;
use doppel_net::printable;
use doppel_runtime::{Disk, NodeId};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::checks::successor;
use super::discovery::{self, Finding};
use super::door::Door;
use super::messages::{Admission, Applicant, Request, Status};
use super::propose::RETRY;
use super::survey::{Survey, everywhere, listed};
use super::{Peers, Phase, Quorum};
use crate::log::files::Files;
use crate::log::log_file::Step;
use crate::log::raft_types::{RaftId, Seat, node_of};
use crate::log::{LogError, MetadataLog};
use crate::{Endpoint, QuorumSettings};

/// A wait is logged once it has lasted this long, and then at each interval.
const QUIET_WAIT: Duration = Duration::from_secs(1);
const REMINDER_INTERVAL: Duration = Duration::from_secs(10);

/// Both steps wait for other nodes for as long as it takes, and may be dropped.
pub struct Joining {
    files: Files,
    settings: QuorumSettings,
    address: Endpoint,
    door: Rc<Door>,
    tasks: JoinSet<()>,
    cluster: String,
    /// Empty unless this node founds the cluster.
    founders: Vec<RaftId>,
    waiting: Waiting,
}

impl Joining {
    /// Opens or creates the log in `folder`, and serves the peer port, which others reach at `address`.
    /// `cluster` is the data folder's ID.
    pub async fn open(
        disk: Rc<dyn Disk>,
        folder: &Path,
        (node, cluster): (NodeId, &str),
        settings: &QuorumSettings,
        (listener, address): (TcpListener, Endpoint),
    ) -> Result<Self, LogError> {
        let files = Files::open(disk, folder, node).await?;
        let first_status = Status {
            id: files.id,
            process: uuid::Uuid::new_v4().as_u128() as u64,
            cluster: (!files.store.is_blank()).then(|| cluster.to_owned()),
            is_open: false,
            listed: settings.voters.keys().copied().collect(),
            last_log: files.store.last_id(),
            leader: None,
            seats: files
                .roster()
                .nodes()
                .map(|(&id, it)| (id, it.clone()))
                .collect(),
        };
        let door = Rc::new(Door {
            first_status,
            security: settings.security.clone(),
            files: files.clone(),
            quorum: RefCell::default(),
        });
        let mut tasks = JoinSet::new();
        tasks.spawn_local(listen(
            listener,
            settings.security.server.clone(),
            door.clone(),
        ));
        Ok(Self {
            files,
            settings: settings.clone(),
            address,
            door,
            tasks,
            cluster: cluster.to_owned(),
            founders: Vec::new(),
            waiting: Waiting::new(node),
        })
    }

    /// Gives the cluster's ID, which the data folder must have before [`Self::join`]. It is another than the
    /// folder's only if the log is empty and `may_adopt`.
    pub async fn find_cluster(&mut self, may_adopt: bool) -> Result<&str, LogError> {
        let (own, roster) = (&self.door.first_status, self.files.roster());
        loop {
            // A leader will look for duplicates itself, so there is no need to wait for the slowest.
            let is_led = |survey: &Survey| {
                let mut leaders = survey.answers.iter().filter(|it| it.office().is_some());
                leaders.any(|it| {
                    it.seats.len() > 1 && (own.cluster.is_none() || it.cluster == own.cluster)
                })
            };
            // Not the log's other addresses: the setting says which cluster is meant.
            let former = roster.get_node(&own.id).map(|seat| seat.addr.clone());
            let addresses = listed(&self.settings).chain(former.filter(|it| !it.is_empty()));
            let survey = Survey::of(
                addresses,
                &self.settings,
                self.settings.request_timeout,
                is_led,
            )
            .await;
            if let Some(cause) = discovery::objection(own, &survey.answers, false) {
                return Err(LogError::Expelled(cause));
            } else if own.cluster.is_some() {
                break;
            }
            match discovery::for_blank(own, &survey.answers) {
                Finding::Join(cluster) if cluster != self.cluster && !may_adopt => {
                    let others = format!("those that answer belong to cluster {cluster}");
                    return Err(LogError::Expelled(discovery::foreign(
                        &self.cluster,
                        &others,
                    )));
                }
                Finding::Join(cluster) => self.cluster = cluster,
                Finding::Found(voters) => self.founders = voters,
                Finding::Wait(cause) => {
                    self.waiting.pause(&cause, &survey, &self.settings).await;
                    continue;
                }
            }
            break;
        }
        Ok(&self.cluster)
    }

    /// On return this node has its seat, and its image has all that was committed before.
    pub async fn join(mut self) -> Result<MetadataLog, LogError> {
        let (files, settings) = (self.files, self.settings);
        files.store.set_waits_for_space(true);
        // Raft would resume as the leader, though the others may have gone on without this node.
        let led = |vote: &openraft::Vote<_>| vote.committed && vote.leader_id.node_id == files.id;
        if let Some(vote) = files.store.vote().filter(led) {
            files
                .store
                .store(vec![Step::Vote(successor(vote, files.id))])
                .await?;
        }
        let peers = Rc::new(Peers::new(files.id, self.cluster, settings.clone()));
        let raft = files
            .start_raft(Some(peers.clone()), settings.request_timeout)
            .await?;
        if !self.founders.is_empty() {
            let seat = |&id: &RaftId| {
                let (addr, awaits_vote) = (settings.voters[&node_of(id)].to_string(), false);
                (id, Seat { addr, awaits_vote })
            };
            let seats = BTreeMap::from_iter(self.founders.iter().map(seat));
            raft.initialize(seats).await.map_err(LogError::stopped)?;
        }
        // Raft has shown its state by the time that it answers.
        (raft.with_raft_state(|_| ()).await).map_err(LogError::stopped)?;
        let quorum = Rc::new(Quorum {
            id: files.id,
            process: self.door.first_status.process,
            metrics: raft.metrics(),
            raft: raft.clone(),
            files: files.clone(),
            peers,
            settings,
            changed: Default::default(),
            heard: Cell::default(),
            confirmed: Cell::new(Instant::now()),
            waits_until: Cell::new(Instant::now()),
            caught_up_ms: RefCell::default(),
            proposing: Default::default(),
            seating: Default::default(),
            receiving: Default::default(),
            phase: Cell::new(Phase::Joining),
            expulsion: RefCell::default(),
            call_server: RefCell::default(),
            early_server: RefCell::default(),
            tasks: RefCell::default(),
        });
        self.door.quorum.replace(Some(quorum.clone()));
        self.tasks.spawn_local(quorum.clone().observe());
        self.tasks.spawn_local(quorum.clone().keep_watch());
        self.tasks.spawn_local(quorum.clone().tend_members());
        self.tasks.spawn_local(quorum.clone().watch_for_strangers());
        let log = MetadataLog {
            raft,
            files,
            snapshot_after_bytes: quorum.settings.snapshot_after_bytes,
            quorum: Some(quorum.clone()),
            turn: Rc::default(),
        };
        let is_new = self.door.first_status.cluster.is_none();
        let seated = tokio::select! {
            seated = quorum.take_seat(&self.address, is_new, &mut self.waiting) => seated,
            error = log.failure() => Err(error),
        };
        // Only now, so that they end if this future is dropped.
        quorum.tasks.replace(self.tasks);
        if let Err(error) = seated {
            log.shutdown().await;
            return Err(error);
        }
        quorum.phase.set(Phase::Joined);
        Ok(log)
    }
}

impl Quorum {
    async fn take_seat(
        &self,
        address: &Endpoint,
        is_new: bool,
        waiting: &mut Waiting,
    ) -> Result<(), LogError> {
        let applicant = Applicant {
            id: self.id,
            process: self.process,
            address: address.to_string(),
            // One that has been removed may still list itself.
            wants_vote: is_new && self.settings.voters.contains_key(&node_of(self.id)),
        };
        let cluster = &self.peers.cluster;
        loop {
            let enough = |it: &Survey| {
                self.office().is_some() || it.in_cluster(cluster).any(|it| it.office().is_some())
            };
            let addresses = everywhere(&self.settings, self.membership().membership());
            let survey = tokio::select! {
                survey = Survey::of(addresses, &self.settings, self.settings.request_timeout, enough) => survey,
                () = self.changed.until(|| self.office().is_some()) => Survey::default(),
            };
            // The leader need not be among the listed voters, but they know where it is.
            let known = survey
                .in_cluster(cluster)
                .filter_map(|it| Some((it.leader?.leader_id, it)));
            let admission = match known.max_by_key(|&(leader, _)| leader) {
                _ if self.office().is_some() => Some(self.admit(applicant.clone()).await),
                Some((leader, status)) if leader.node_id != self.id => {
                    let (id, request) = (leader.node_id, Request::Join(applicant.clone()));
                    self.ask_leader(id, status.seats.get(&id), &request).await
                }
                _ => None,
            };
            let cause = match admission {
                Some(Admission::Seated(entry)) => {
                    let applied = self.changed.until(|| self.files.machine.last_applied() >= entry);
                    match timeout(self.settings.fetch_timeout, applied).await {
                        Ok(()) => return Ok(()),
                        Err(_) => "this node has not caught up with the metadata yet".to_owned(),
                    }
                }
                Some(Admission::Refused(cause)) => {
                    return Err(LogError::Expelled(printable(&cause).into_owned()));
                }
                Some(Admission::Wait(cause)) => cause,
                None if self.membership().voter_ids().next().is_none() => {
                    "there is no leader. This node's log is empty, so it cannot vote: a majority of the \
                     voters must run with their data"
                        .to_owned()
                }
                None => format!(
                    "there is no leader, which takes a majority of the voters ({})",
                    self.named_voters()
                ),
            };
            waiting.pause(&cause, &survey, &self.settings).await;
        }
    }

    /// A node may have started while the cluster that it was wrongly given to was down.
    async fn watch_for_strangers(self: Rc<Self>) {
        loop {
            sleep(self.settings.fetch_timeout).await;
            let is_solitary = self.membership().nodes().count() == 1;
            if self.phase.get() == Phase::Joining || (is_solitary && self.settings.voters.len() > 1)
            {
                let addresses = listed(&self.settings);
                let survey = Survey::of_all(addresses, &self.settings).await;
                if let Some(cause) = discovery::objection(&self.status(), &survey.answers, true) {
                    self.expel(cause);
                }
            }
        }
    }
}

struct Waiting {
    node: NodeId,
    began: Instant,
    next_line: Duration,
}

impl Waiting {
    fn new(node: NodeId) -> Self {
        Self {
            node,
            began: Instant::now(),
            next_line: QUIET_WAIT,
        }
    }

    async fn pause(&mut self, cause: &str, survey: &Survey, settings: &QuorumSettings) {
        let (node, waited) = (self.node, self.began.elapsed());
        if waited >= self.next_line {
            self.next_line = waited + REMINDER_INTERVAL;
            let causes = [vec![cause.to_owned()], survey.absences()]
                .concat()
                .join("; ");
            tracing::info!(
                "node {node} is waiting for the metadata quorum: {}",
                printable(&causes)
            );
        }
        sleep((waited / 10).max(RETRY).min(settings.heartbeat())).await;
    }
}
