//! Takes Raft's messages from other nodes.

use std::time::Instant;

use bytes::Bytes;
use doppel_runtime::limits::SNAPSHOT_BYTES;
use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse, VoteRequest, VoteResponse};
use openraft::{LogIdOptionExt, Snapshot};

use super::Quorum;
use super::checks::{
    COUNT_LIMIT, check_entries, check_sender, check_snapshot, precedes, require, successor,
};
use super::messages::{Appended, decode};
use crate::log::LogError;
use crate::log::raft_types::{Entry, LogId, RaftId, Vote};
use crate::log::snapshot_file::SnapshotFile;

#[derive(Default)]
pub(super) struct Incoming {
    /// The pieces so far, and who sends them.
    snapshot: Option<(Vote, Vec<u8>)>,
    /// The size of the last entries or snapshot, if the disk had no room for them.
    lacked_bytes: Option<usize>,
}

/// What Raft holds at the moment.
struct Standing {
    vote: Vote,
    /// The newest entry that is known to be committed.
    committed: Option<LogId>,
    /// The newest of the members' entries that is.
    seated: Option<LogId>,
}

impl Quorum {
    pub(super) async fn append(
        &self,
        vote: Vote,
        (previous, committed): (Option<LogId>, Option<LogId>),
        mut body: Bytes,
    ) -> Result<Appended, String> {
        let (bytes, mut entries) = (body.len(), Vec::<Entry>::new());
        while !body.is_empty() {
            let (entry, rest) = decode(&body)?;
            entries.push(entry);
            body = rest;
        }
        check_sender(vote, true, self.id)?;
        check_entries(vote, previous, &entries)?;

        let mut incoming = self.receiving.lock().await;
        let own = self.standing().await?;
        if vote < own.vote {
            return Ok(Appended::HigherVote(own.vote));
        }
        let ids = Vec::from_iter(
            previous
                .into_iter()
                .chain(entries.iter().map(|it| it.log_id)),
        );
        let agrees = ids.iter().all(|&id| self.agrees_with(&own, id));
        require(agrees, "it contradicts a committed entry")?;
        self.hear(vote);
        if !entries.is_empty() {
            incoming.snapshot = None;
            let reserved = self.files.store.reserve(bytes).await;
            incoming.note_space(bytes, reserved)?;
        }
        // Only the index is taken on trust. If Raft accepts the entries, the log up to them is the leader's.
        let committed = committed.zip(ids.last()).and_then(|(claimed, last)| {
            let index = claimed.index.min(last.index);
            let sent = ids.iter().find(|id| id.index == index).copied();
            sent.or_else(|| self.files.store.id_at(index))
        });
        let appended = self.raft.append_entries(AppendEntriesRequest {
            vote,
            prev_log_id: previous,
            entries,
            leader_commit: committed,
        });
        Ok(match appended.await.map_err(text)? {
            AppendEntriesResponse::Success => Appended::Stored,
            AppendEntriesResponse::HigherVote(vote) => Appended::HigherVote(vote),
            _ => Appended::Conflict,
        })
    }

    pub(super) async fn take_snapshot(
        &self,
        vote: Vote,
        (position, is_last): (usize, bool),
        piece: Bytes,
    ) -> Result<Appended, String> {
        check_sender(vote, true, self.id)?;
        let mut incoming = self.receiving.lock().await;
        let own = self.offer(vote, SnapshotFile::default()).await?;
        if own != vote {
            return Ok(Appended::HigherVote(own));
        }
        self.hear(vote);
        if let Some(bytes) = incoming.lacked_bytes.filter(|_| piece.is_empty()) {
            let room = self.files.machine.check_room(bytes).await;
            incoming.note_space(bytes, room)?;
        }
        let mut file = match incoming.snapshot.take() {
            _ if position == 0 => Vec::new(),
            Some((sender, file)) if (sender, file.len()) == (vote, position) => file,
            _ => return Err("a piece of the snapshot is missing".to_owned()),
        };
        if position + piece.len() > SNAPSHOT_BYTES {
            return Err(format!(
                "the snapshot passes the limit of {SNAPSHOT_BYTES} bytes; delete topics or settings"
            ));
        }
        file.extend_from_slice(&piece);
        if !is_last {
            incoming.snapshot = Some((vote, file));
            return Ok(Appended::Stored);
        }

        let snapshot =
            SnapshotFile::decode("the leader's snapshot".as_ref(), &file).map_err(text)?;
        let last = check_snapshot(vote, &snapshot.meta)?;
        require(
            snapshot.image.version() < COUNT_LIMIT,
            "its version is too high",
        )?;
        let own = self.standing().await?;
        require(
            self.agrees_with(&own, last),
            "it contradicts a committed entry",
        )?;
        if Some(last) > own.committed {
            let members = &snapshot.meta.last_membership;
            let is_known = members
                .log_id()
                .is_some_and(|id| self.agrees_with(&own, id));
            let roster = self.files.machine.membership();
            let is_newer = members.log_id() > roster.log_id() || *members == roster;
            // Raft may count members as committed that have not been applied yet.
            let seated = self
                .raft
                .with_raft_state(|state| state.membership_state.committed().clone());
            let seated = seated.await.map_err(text)?;
            let fits =
                members.log_id() != seated.log_id() || members.membership() == seated.membership();
            require(
                is_known && is_newer && fits,
                "it contradicts the committed members",
            )?;
            let stray =
                (self.files.store.last_id()).filter(|&it| it.index < last.index && it > last);
            require(
                stray.is_none_or(|it| it.leader_id < vote.leader_id),
                "it contradicts its sender's entries",
            )?;
            // Before Raft hears of it, since Raft drops its log without waiting for the file.
            let stored = self.files.machine.store(&snapshot).await;
            incoming.note_space(file.len(), stored)?;
            if stray.is_some() {
                self.drop_uncommitted(&own, vote).await?;
            }
        }
        Ok(match self.offer(vote, snapshot).await? {
            own if own == vote => Appended::Stored,
            own => Appended::HigherVote(own),
        })
    }

    /// openraft asserts that a longer snapshot is also the newer, which a deposed leader's entries can belie.
    /// An append that cannot match has it drop them.
    async fn drop_uncommitted(&self, own: &Standing, vote: Vote) -> Result<(), String> {
        let index = own.committed.max(own.seated).next_index();
        let appended = self.raft.append_entries(AppendEntriesRequest {
            vote,
            prev_log_id: Some(LogId::new(vote.leader_id, index)),
            entries: Vec::new(),
            leader_commit: None,
        });
        appended.await.map(drop).map_err(text)
    }

    pub(super) async fn cast_vote(
        &self,
        request: VoteRequest<RaftId>,
        is_invited: bool,
    ) -> Result<VoteResponse<RaftId>, String> {
        check_sender(request.vote, false, self.id)?;
        let _turn = self.receiving.lock().await;
        let (own, last) = (self.standing().await?.vote, self.files.store.last_id());
        let is_loyal = self.leader().is_some() && !is_invited;
        if is_loyal || request.vote < own || request.last_log_id < last {
            return Ok(VoteResponse::new(own, last, false));
        }
        self.await_election();
        if own.committed {
            // openraft has a lease of its own, which knows of neither invitations nor closed ports.
            self.follow_nobody(own).await?;
        }
        self.raft.vote(request).await.map_err(text)
    }

    /// Ends this node's leadership, or its loyalty to a leader, unless its vote has moved on.
    pub(super) async fn follow_nobody(&self, vote: Vote) -> Result<(), String> {
        let nothing = SnapshotFile::default();
        self.offer(successor(vote, self.id), nothing)
            .await
            .map(drop)
    }

    pub(super) fn await_election(&self) {
        let patience = self
            .settings
            .election_timeout
            .mul_f64(1.0 + fastrand::f64());
        self.waits_until.set(Instant::now() + patience);
    }

    /// Raft takes the vote if it may, and then the snapshot if it is news. Gives Raft's vote.
    async fn offer(&self, vote: Vote, snapshot: SnapshotFile) -> Result<Vote, String> {
        let snapshot = Snapshot {
            meta: snapshot.meta.clone(),
            snapshot: Box::new(snapshot),
        };
        let answer = self.raft.install_full_snapshot(vote, snapshot).await;
        Ok(answer.map_err(text)?.vote)
    }

    async fn standing(&self) -> Result<Standing, String> {
        let standing = self.raft.with_raft_state(|state| Standing {
            vote: *state.vote_ref(),
            committed: state.committed,
            seated: *state.membership_state.committed().log_id(),
        });
        standing.await.map_err(text)
    }

    /// Whether a log that has this entry can also have all that is known to be committed.
    fn agrees_with(&self, own: &Standing, id: LogId) -> bool {
        let held = self.files.store.id_at(id.index);
        let mut known = [own.committed, own.seated].into_iter().flatten();
        known.all(|committed| match held {
            _ if id.index > committed.index => precedes(committed, id),
            Some(held) => held == id,
            None => precedes(id, committed),
        })
    }
}

impl Incoming {
    fn note_space(&mut self, bytes: usize, stored: Result<(), LogError>) -> Result<(), String> {
        let lacked = std::mem::replace(&mut self.lacked_bytes, stored.is_err().then_some(bytes));
        match (&stored, lacked) {
            (Err(cause), None) => {
                tracing::warn!("this node cannot follow the metadata log: {cause}")
            }
            (Ok(()), Some(_)) => tracing::info!("this node has room for the metadata log again"),
            _ => {}
        }
        stored.map_err(text)
    }
}

fn text(error: impl ToString) -> String {
    error.to_string()
}
