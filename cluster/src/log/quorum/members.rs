//! The leader lets nodes join, and keeps the members in order.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Instant;

use doppel_runtime::NodeId;
use doppel_runtime::limits::{QUORUM_MEMBERS, VOTERS};
use tokio::time::{sleep, timeout};

use super::messages::{Admission, Applicant};
use super::roster::{self, Change};
use super::survey::Survey;
use super::{Quorum, is_voter};
use crate::log::description::voters;
use crate::log::raft_types::{RaftId, Roster, node_of};
use crate::{Endpoint, MemberState};

impl Quorum {
    /// Finishes the changes that others began, and drops the learners that have gone for good.
    pub(super) async fn tend_members(self: Rc<Self>) {
        let mut strays = BTreeMap::new();
        loop {
            sleep(self.settings.heartbeat()).await;
            let membership = self.membership();
            self.peers.keep(membership.membership());
            if self.leads().is_none() {
                strays.clear();
                continue;
            }
            let _turn = self.seating.lock().await;
            if self.settle().await.is_some() {
                self.drop_strays(&mut strays).await;
            }
        }
    }

    /// A learner that is silent and not registered has been unregistered, or never finished its first start.
    async fn drop_strays(&self, since: &mut BTreeMap<RaftId, Instant>) {
        let (image, membership) = (self.files.machine.image(), self.membership());
        let is_stray =
            |&id: &RaftId| image.member(node_of(id)).is_none() && !self.peers.is_connected(id);
        let strays = BTreeSet::from_iter(membership.membership().learner_ids().filter(is_stray));
        since.retain(|id, _| strays.contains(id));
        let is_overdue = |&id: &RaftId| {
            since.entry(id).or_insert_with(Instant::now).elapsed()
                > 2 * self.settings.request_timeout
        };
        let gone = BTreeSet::from_iter(strays.into_iter().filter(is_overdue));
        if !gone.is_empty() {
            self.change(Change::RemoveNodes(gone)).await;
        }
    }

    /// Takes every step that is due. `None`, here and below, means that this node no longer leads.
    pub(super) async fn settle(&self) -> Option<()> {
        loop {
            self.leads()?;
            let membership = self.membership();
            let roster = membership.membership();
            if !is_voter(roster, self.id) {
                let _turn = self.proposing.lock().await;
                self.hand_over(0).await;
                return None;
            }
            match roster::next_step(roster, VOTERS, |id| self.is_current(id)) {
                Some(step) => self.change(step).await?,
                None => return Some(()),
            }
        }
    }

    pub(super) async fn change(&self, change: Change) -> Option<()> {
        let before = voters(self.membership().membership());
        let changed = async {
            let written = self.raft.change_membership(change, true).await.ok()?;
            let is_shown = || *self.membership().log_id() >= Some(written.log_id);
            self.changed.until(is_shown).await;
            Some(())
        };
        self.while_in_office(changed).await??;
        if voters(self.membership().membership()) != before {
            tracing::info!(
                "the voters of the metadata log are now {}",
                self.named_voters()
            );
        }
        Some(())
    }

    /// Whether a member is connected, and has the entry that names the present members.
    fn is_current(&self, id: RaftId) -> bool {
        let seated = self.membership().log_id().map(|it| it.index);
        self.peers.is_connected(id) && self.matched(id) >= seated
    }

    pub(super) async fn admit(&self, applicant: Applicant) -> Admission {
        let busy = || {
            Admission::Wait("the members cannot change at the moment, which takes a majority of the voters that still have their data".into())
        };
        self.try_to_admit(&applicant).await.unwrap_or_else(busy)
    }

    async fn try_to_admit(&self, applicant: &Applicant) -> Option<Admission> {
        self.leads()?;
        let (id, node) = (applicant.id, node_of(applicant.id));
        if node.0 < 0 || Endpoint::parse(&applicant.address).is_none() {
            return Some(Admission::Refused(
                "its ID or its address is malformed".into(),
            ));
        }
        // Before the lock, since it may take a while.
        let before = self.membership();
        if applicant.process != self.process
            && let Some(objection) = self.object_to(applicant, before.membership()).await
        {
            return Some(objection);
        }
        {
            let _turn = self.seating.lock().await;
            self.settle().await?;
            let membership = self.membership();
            let roster = membership.membership();
            if let Some(change) = roster::seat(roster, applicant) {
                // Another process may have joined as this node meanwhile.
                let is_same =
                    roster::selves(roster, node).eq(roster::selves(before.membership(), node));
                is_same.then_some(())?;
                if roster::newest(roster, node).is_none()
                    && roster.nodes().count() >= QUORUM_MEMBERS
                {
                    return Some(Admission::Refused(format!(
                        "the cluster has {QUORUM_MEMBERS} nodes, which is the limit; unregister those that are gone"
                    )));
                }
                self.change(change).await?;
            }
        }
        let caught_up = self.changed.until(|| self.is_current(id));
        _ = timeout(self.settings.election_timeout, caught_up).await;
        let _turn = self.seating.lock().await;
        self.settle().await?;
        let seat = self.membership().membership().get_node(&id).cloned()?;
        Some(match seat.awaits_vote {
            true => Admission::Wait("this node has not caught up with the metadata yet".into()),
            false => Admission::Seated(self.files.machine.last_applied()),
        })
    }

    /// Looks for another process with the applicant's node ID, and for the applicant at its own address.
    async fn object_to(&self, applicant: &Applicant, roster: &Roster) -> Option<Admission> {
        let (node, own) = (node_of(applicant.id), &applicant.address);
        let seats = roster::selves(roster, node).map(|(_, seat)| seat.addr.clone());
        let addresses = seats.filter(|it| !it.is_empty()).chain([own.clone()]);
        let survey = Survey::of_all(addresses, &self.settings).await;
        let mut processes = survey.in_cluster(&self.peers.cluster);
        if node == node_of(self.id)
            || processes.any(|it| node_of(it.id) == node && it.process != applicant.process)
        {
            return Some(Admission::Refused(duplicate(node)));
        }
        if !survey
            .answers
            .iter()
            .any(|it| it.process == applicant.process)
        {
            return Some(Admission::Wait(format!(
                "node {}, which leads, cannot reach this node at {own}; check the address and any firewall",
                node_of(self.id)
            )));
        }
        let image = self.files.machine.image();
        let counts_as_alive = image
            .member(node)
            .is_some_and(|it| it.state != MemberState::Fenced);
        (counts_as_alive && !survey.silent.is_empty()).then(|| {
            Admission::Wait(format!(
                "an earlier process of node {node} may still be running, and has not been fenced yet"
            ))
        })
    }
}

pub(super) fn duplicate(node: NodeId) -> String {
    format!(
        "another process is already running as node {node}. Give this one a node.id of its own, or stop \
         the other first"
    )
}
