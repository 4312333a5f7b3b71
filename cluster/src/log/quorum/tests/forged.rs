//! Messages that are well formed, and that no honest node would send.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use openraft::EntryPayload;
use openraft::raft::VoteRequest;

use super::super::messages::{Applicant, Request, encode};
use super::super::peers::Lane;
use super::*;
use crate::log::proposal::{Proposal, Ticket};
use crate::log::raft_types::{Entry, LeaderId, LogId, Membership, RaftId, Roster, Seat, Vote};
use crate::log::snapshot_file::SnapshotFile;

/// Draws values near those that the victim has, since others are refused at a glance.
struct Forger<'a>(Rng, &'a Quorum);

impl Forger<'_> {
    fn near(&mut self, value: u64) -> u64 {
        match self.0.u8(..40) {
            0 => u64::MAX - self.0.u64(..2),
            1 => 0,
            2..8 => value.saturating_sub(self.0.u64(..5)),
            8..14 => value.saturating_add(self.0.u64(..3)),
            _ => value,
        }
    }

    fn id(&mut self) -> RaftId {
        let own = self.1.id;
        self.0.choice([own, own - 1, 7, 7, 7, 8, 8]).unwrap()
    }

    fn vote(&mut self, committed: bool) -> Vote {
        let mut leader_id = self.1.vote().leader_id;
        if self.0.u8(..4) == 0 {
            leader_id = LeaderId::new(self.near(leader_id.term + 1), self.id());
        }
        let committed = committed != (self.0.u8(..20) == 0);
        Vote {
            leader_id,
            committed,
        }
    }

    fn log_id(&mut self) -> Option<LogId> {
        let store = &self.1.files.store;
        let index = self.near(store.last_id().unwrap_or_default().index);
        match self.0.u8(..10) {
            0 => None,
            1 | 2 => Some(LogId::new(LeaderId::new(self.near(3), self.id()), index)),
            3 => Some(LogId::new(self.vote(true).leader_id, index)),
            _ => store.id_at(index),
        }
    }

    fn roster(&mut self) -> Roster {
        let sets = (0..self.near(1).min(3))
            .map(|_| BTreeSet::from_iter((0..self.near(2).min(3)).map(|_| self.id())));
        Roster::new(sets.collect(), BTreeMap::<RaftId, Seat>::new())
    }

    fn proposal(&mut self) -> Proposal {
        let leader = self.vote(true).leader_id;
        Proposal {
            records: Arc::new(numbered(self.0.u128(..9))),
            ticket: self.0.bool().then_some(Ticket { number: 1, leader }),
        }
    }

    fn message(&mut self) -> Vec<u8> {
        let vote = self.vote(true);
        match self.0.u8(..16) {
            0 => {
                let request = VoteRequest::new(self.vote(false), self.log_id());
                let is_invited = self.0.bool();
                encode(
                    &Request::Vote {
                        request,
                        is_invited,
                    },
                    &[],
                )
            }
            1 => encode(
                &Request::TakeOver {
                    vote,
                    room: self.near(1) as usize,
                },
                &[],
            ),
            2 => encode(&Request::Propose, &encode(&self.proposal(), &[])),
            3 => {
                let applicant = Applicant {
                    id: self.id(),
                    process: 0,
                    address: "no address".into(),
                    wants_vote: true,
                };
                encode(&Request::Join(applicant), &[])
            }
            4 | 5 => {
                let mut file = SnapshotFile::default();
                file.meta.last_log_id = self.log_id();
                file.meta.last_membership = Membership::new(self.log_id(), self.roster());
                let (position, is_last) = (self.near(0) as usize, self.0.u8(..5) > 0);
                encode(
                    &Request::Snapshot {
                        vote,
                        position,
                        is_last,
                    },
                    &file.encode(),
                )
            }
            _ => {
                let (previous, committed) = (self.log_id(), self.log_id());
                let mut index = previous.map_or(0, |id| id.index.saturating_add(1));
                let mut entries = Vec::new();
                for _ in 0..self.0.u8(..4) {
                    let payload = match self.0.u8(..4) {
                        0 => EntryPayload::Membership(self.roster()),
                        1 => EntryPayload::Blank,
                        _ => EntryPayload::Normal(self.proposal()),
                    };
                    let leader = if self.0.u8(..8) == 0 {
                        self.vote(true)
                    } else {
                        vote
                    };
                    let log_id = LogId::new(leader.leader_id, self.near(index));
                    entries.extend(encode(&Entry { log_id, payload }, &[]));
                    index = index.saturating_add(1);
                }
                let committed = committed.filter(|_| self.0.u8(..3) == 0);
                encode(
                    &Request::Append {
                        vote,
                        previous,
                        committed,
                    },
                    &entries,
                )
            }
        }
    }
}

#[test]
fn no_message_on_the_peer_port_ends_raft() {
    let is_full = std::env::var_os("DOPPEL_FULL_TESTS").is_some_and(|it| !it.is_empty());
    let (mut taken, mut refused) = (0, 0);
    for seed in 0..if is_full { 400 } else { 8 } {
        run(async {
            let cluster = Cluster::of(1, 1).await.started().await;
            let victim = cluster.node(1).quorum();
            let link = victim
                .peers
                .connect(victim.id, None, Lane::Calls)
                .await
                .unwrap();
            let mut forger = Forger(Rng::with_seed(seed), &victim);
            for _ in 0..300 {
                let mut message = forger.message();
                if forger.0.u8(..20) == 0 {
                    message.truncate(forger.0.usize(..message.len()));
                }
                let end = victim.files.store.last_id();
                refused += usize::from(link.call(message.clone()).await.is_err());
                taken += usize::from(victim.files.store.last_id() != end);
                let state = victim.raft.with_raft_state(|_| ()).await;
                assert!(
                    state.is_ok(),
                    "seed {seed}: {state:?} after {}",
                    message.escape_ascii()
                );
            }
            // What it has stored must also let it start.
            cluster.node(1).crash().await;
            let disk = Rc::new(cluster.node(1).disk.borrow().clone());
            let files = crate::log::Files::open(disk, "/metadata".as_ref(), NodeId(1)).await;
            if matches!(files, Err(LogError::OtherNode { .. })) {
                // The forged members leave it out, and that is a refusal.
                return;
            }
            let peers = Some(victim.peers.clone());
            let raft = files
                .unwrap()
                .start_raft(peers, Duration::from_secs(1))
                .await
                .unwrap();
            assert!(raft.with_raft_state(|_| ()).await.is_ok(), "seed {seed}");
        });
    }
    assert!(taken > 100 && refused > 100, "{taken} and {refused}");
}
