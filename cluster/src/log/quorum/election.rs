//! When to campaign, to resign and to hand over.
//!
//! A voter raises its term only after a majority has said that it knows of no leader and has no longer
//! log. So a node that was cut off, frozen or restarted cannot unseat a leader that the others follow.

use std::rc::Rc;
use std::time::{Duration, Instant};

use doppel_runtime::limits::PROPOSAL_BYTES;
use doppel_runtime::now_ms;
use tokio::time::{sleep, timeout};

use super::checks::check_sender;
use super::messages::{Request, Status};
use super::peers::exchange;
use super::survey::{Survey, addresses_of, everywhere};
use super::{Phase, Quorum, is_majority, is_voter};
use crate::log::description::named;
use crate::log::raft_types::{RaftId, Vote, node_of};

impl Quorum {
    pub(super) async fn keep_watch(self: Rc<Self>) {
        let mut leaderless: Option<(Instant, bool)> = None;
        loop {
            match (self.mandate(), self.heard.get()) {
                (Some(vote), _) => self.keep_office(vote).await,
                (None, Some((leader, at))) if leader >= self.vote() => {
                    self.check_on(leader, at).await;
                }
                (None, _) => self.seek_leader().await,
            }
            if self.leader().is_some() {
                leaderless = None;
                sleep(self.settings.heartbeat()).await;
                continue;
            }
            let (since, is_logged) = leaderless.get_or_insert((Instant::now(), false));
            let is_overdue = since.elapsed() > self.resigns_after();
            if is_overdue
                && self.phase.get() == Phase::Joined
                && !std::mem::replace(is_logged, true)
            {
                tracing::warn!(
                    "the metadata log has no leader, so no partition can change its leader; a majority \
                     of the voters ({}) must run and reach each other",
                    self.named_voters()
                );
            }
            // At random, so that two voters seldom campaign together.
            let pause = self.settings.heartbeat().mul_f64(fastrand::f64());
            sleep(if is_overdue { 2 * pause } else { pause / 2 }).await;
        }
    }

    pub(super) fn named_voters(&self) -> String {
        named(self.membership().voter_ids().map(node_of))
    }

    async fn keep_office(&self, vote: Vote) {
        _ = self.raft.trigger().heartbeat().await;
        // This waits while Raft waits for the disk. The office then lapses, and another is elected.
        _ = self.raft.with_raft_state(|_| ()).await;
        self.note_progress();
        let is_alive = |id| {
            let heard = self.peers.last_heard(id);
            id == self.id || heard.is_some_and(|at| at.elapsed() < self.resigns_after())
        };
        if is_majority(self.membership().membership(), is_alive) {
            self.confirmed.set(Instant::now());
        } else if self.mandate() == Some(vote) {
            tracing::warn!(
                "this node resigns as the metadata log's leader, since it has not heard from a majority \
                 of the voters ({}) for {:?}",
                self.named_voters(),
                self.resigns_after()
            );
            _ = self.follow_nobody(vote).await;
        }
    }

    pub(super) fn note_progress(&self) {
        let mut times = self.caught_up_ms.borrow_mut();
        let membership = self.membership();
        times.retain(|id, _| membership.membership().get_node(id).is_some());
        let members = membership.nodes().map(|(&id, _)| id);
        let current = members.filter(|&id| self.has_whole_log(id) && self.peers.is_connected(id));
        times.extend(current.map(|id| (id, now_ms())));
    }

    /// The index of the last entry that a member is known to have.
    pub(super) fn matched(&self, id: RaftId) -> Option<u64> {
        let now = self.metrics.borrow();
        Some(now.replication.as_ref()?.get(&id)?.as_ref()?.index)
    }

    fn has_whole_log(&self, id: RaftId) -> bool {
        self.matched(id) == self.metrics.borrow().last_log_index
    }

    /// Asks a leader that has missed two heartbeats. One that has ended is known at once by its closed port.
    async fn check_on(&self, leader: Vote, heard_at: Instant) {
        let overdue = 2 * self.settings.heartbeat();
        if heard_at.elapsed() < overdue {
            return;
        }
        let (membership, id) = (self.membership(), leader.leader_id.node_id);
        let addresses = addresses_of(&self.settings, membership.membership(), [id]);
        let found = |survey: &Survey| survey.answers.iter().any(|it| it.id == id);
        let survey = Survey::of(
            addresses,
            &self.settings,
            self.settings.fetch_timeout - overdue,
            found,
        )
        .await;
        if self.heard.get() == Some((leader, heard_at)) && !self.follow_leader_in(&survey) {
            self.heard.set(None);
            self.changed.raise();
        }
    }

    /// Whether a leader has answered.
    pub(super) fn follow_leader_in(&self, survey: &Survey) -> bool {
        let leaders = survey.in_cluster(&self.peers.cluster);
        let leaders = leaders.filter_map(|status| Some((status.office()?, status)));
        let mut leaders = leaders.filter(|&(vote, _)| check_sender(vote, true, self.id).is_ok());
        let Some((vote, status)) = leaders.find(|&(vote, _)| vote >= self.vote()) else {
            return false;
        };
        self.hear(vote);
        if self.phase.get() == Phase::Joined
            && !status.seats.contains_key(&self.id)
            && status.last_log >= self.files.store.last_id()
        {
            let node = node_of(self.id);
            let is_taken = status.seats.keys().any(|&id| node_of(id) == node);
            self.expel(match is_taken {
                true => format!(
                    "another process with other data has taken the place of node {node} while this one was \
                     silent. Give each its own node.id"
                ),
                false => format!("node {node} has been removed. Start it again to let it rejoin"),
            });
        }
        true
    }

    async fn seek_leader(&self) {
        let (membership, vote) = (self.membership(), self.vote());
        let (roster, last) = (membership.membership(), self.files.store.last_id());
        let is_eligible = is_voter(roster, self.id) && self.phase.get() < Phase::Leaving;
        if is_eligible && Instant::now() < self.waits_until.get() {
            return;
        }
        let cluster = &self.peers.cluster;
        let would_win = |survey: &Survey| {
            let grants = |it: &Status| it.leader.is_none() && it.last_log <= last;
            let supports = |id| {
                survey
                    .in_cluster(cluster)
                    .any(|it| it.id == id && grants(it))
            };
            is_eligible && is_majority(roster, |id| id == self.id || supports(id))
        };
        let enough =
            |it: &Survey| would_win(it) || it.in_cluster(cluster).any(|it| it.office().is_some());
        let addresses = everywhere(&self.settings, roster);
        let survey = Survey::of(
            addresses,
            &self.settings,
            self.settings.request_timeout,
            enough,
        )
        .await;
        if self.follow_leader_in(&survey) || !would_win(&survey) {
            return;
        }
        // A node with a full disk could win, but not lead.
        let has_room = self.files.store.reserve(0).await.is_ok();
        let _turn = self.receiving.lock().await;
        if has_room && self.vote() == vote && self.leader().is_none() {
            self.campaign().await;
        }
    }

    async fn campaign(&self) {
        self.await_election();
        self.confirmed.set(Instant::now());
        _ = self.raft.trigger().elect().await;
        // The next message is then checked against the vote of the campaign.
        _ = self.raft.with_raft_state(|_| ()).await;
    }

    /// Lets another voter lead that has room for an entry of `room` bytes. The caller holds back proposals.
    pub(super) async fn hand_over(&self, room: usize) -> bool {
        let Some(vote) = self.office() else {
            return false;
        };
        let membership = self.membership();
        let staying = membership.membership().get_joint_config().last();
        let mut heirs = Vec::from_iter(staying.into_iter().flatten().copied());
        heirs.retain(|&id| id != self.id && self.peers.is_connected(id));
        // A frozen voter still has its connection.
        heirs.sort_by_key(|&id| std::cmp::Reverse(self.peers.last_heard(id)));
        let patience = self.settings.election_timeout / 2;
        while !heirs.is_empty() {
            let ready = || heirs.iter().position(|&id| self.has_whole_log(id));
            let Ok(place) = timeout(patience, self.changed.until_some(ready)).await else {
                return false;
            };
            if self.invite(heirs.remove(place), vote, room, patience).await {
                let is_over = || self.leader().is_some_and(|it| it != vote);
                _ = timeout(2 * patience, self.changed.until(is_over)).await;
                return self.office() != Some(vote);
            }
        }
        false
    }

    async fn invite(&self, heir: RaftId, vote: Vote, room: usize, patience: Duration) -> bool {
        let Some(link) = self.peers.raft_link(heir) else {
            return false;
        };
        let request = Request::TakeOver { vote, room };
        matches!(
            timeout(patience, exchange(&link, &request, &[])).await,
            Ok(Ok(true))
        )
    }

    pub(super) async fn take_over(&self, leader: Vote, room: usize) -> bool {
        let has_room = (self.files.store.reserve(room.min(PROPOSAL_BYTES)).await).is_ok();
        let _turn = self.receiving.lock().await;
        let accepts = has_room
            && self.phase.get() < Phase::Leaving
            && check_sender(leader, true, self.id).is_ok()
            && leader == self.vote()
            && is_voter(self.membership().membership(), self.id);
        if accepts {
            self.peers.invited_in.set(Some(leader.leader_id.term + 1));
            self.campaign().await;
        }
        accepts
    }
}
