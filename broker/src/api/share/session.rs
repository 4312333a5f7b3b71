//! Share sessions: the partitions that a member reads from this node, and which of them need a look.
//!
//! A session lives with its connection. When it ends, the records that it holds go to other members at once.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use doppel_cluster::Operation::Read;
use doppel_cluster::{AclsSeen, Image};
use doppel_coordinator::share_partition::Holder;
use doppel_net::share::ShareFetchRequest;
use doppel_replica::{Refused, Watcher};
use doppel_runtime::PartitionId;
use doppel_runtime::limits::{FETCH_SESSION_PARTITIONS, SHARE_MEMBER_ID_LENGTH};
use hashlink::LinkedHashSet;
use kafka_protocol::ResponseError::{
    InvalidRequest, InvalidShareSessionEpoch, ShareSessionLimitReached, ShareSessionNotFound,
};

use super::check_level;
use crate::api::Client;
use crate::api::access::{Access, Resource};
use crate::node::Node;
use crate::shard::Shard;
use crate::shard::shares::Sharer;

pub(super) const OPEN: i32 = 0;
pub(super) const CLOSE: i32 = -1;

/// A group, and one of its members.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key(Arc<str>, Arc<str>);

/// Those of one connection. Together they have the partitions that one fetch session may.
#[derive(Default)]
pub(in crate::api) struct Sessions(HashMap<Key, Session>);

pub(super) struct Session {
    /// It counts among the node's until it is dropped.
    node: Arc<Node>,
    key: Key,
    number: u64,
    next_epoch: i32,
    pub(super) watcher: Arc<Watcher>,
    /// Each with when it was added.
    pub(super) partitions: HashMap<PartitionId, Instant>,
    /// To be looked at next, in this order.
    pub(super) due: LinkedHashSet<PartitionId>,
    acls: AclsSeen,
}

impl Key {
    /// The checks that come before the session's.
    pub(super) fn admit(
        access: &Access<'_>,
        group: Option<&str>,
        member: Option<&str>,
    ) -> Result<Self, Refused> {
        check_level(access.shard)?;
        let group = group.ok_or_else(|| Refused::new(InvalidRequest, "the group ID is missing"))?;
        access.check(Read, Resource::Group(group))?;
        let fits = |id: &&str| (1..=SHARE_MEMBER_ID_LENGTH).contains(&id.chars().count());
        let cause = "the member ID is missing, or longer than a UUID";
        let member = member
            .filter(fits)
            .ok_or_else(|| Refused::new(InvalidRequest, cause))?;
        Ok(Self(group.into(), member.into()))
    }
}

impl Sessions {
    /// The session that `request` opens or goes on with, brought up to date. A refusal changes nothing.
    pub(super) fn for_fetch(
        &mut self,
        shard: &Shard,
        key: &Key,
        request: &ShareFetchRequest,
    ) -> Result<&mut Session, Refused> {
        let asked = || {
            let topics = request.topics.iter();
            topics.flat_map(|it| it.partitions.iter().map(|partition| (it.id, partition)))
        };
        let ids = || {
            asked().map(|(topic, it)| PartitionId {
                topic,
                index: it.index,
            })
        };
        let is_opening = request.session_epoch == OPEN;
        let kept = self.0.get(key).filter(|_| !is_opening);
        let added = ids()
            .filter(|id| kept.is_none_or(|it| !it.partitions.contains_key(id)))
            .count();
        let staying = self.0.values().filter(|it| !is_opening || it.key != *key);
        if added > 0
            && added + staying.map(|it| it.partitions.len()).sum::<usize>()
                > FETCH_SESSION_PARTITIONS
        {
            let cause = format!(
                "a connection's share sessions can have {FETCH_SESSION_PARTITIONS} partitions"
            );
            return Err(Refused::new(InvalidRequest, cause));
        }
        let session = match is_opening {
            true if asked().any(|(_, it)| !it.acknowledgements.is_empty()) => {
                let cause = "a request that opens a session cannot acknowledge";
                return Err(Refused::new(InvalidRequest, cause));
            }
            true => self.open(shard, key)?,
            false => self.go_on(key, request.session_epoch)?,
        };
        if request.session_epoch == CLOSE {
            return Ok(session);
        }
        let now = Instant::now();
        for id in ids() {
            session.partitions.entry(id).or_insert_with(|| {
                session.due.replace(id);
                now
            });
        }
        for topic in &request.forgotten_topics {
            for id in topic.partitions.iter().map(|&index| PartitionId {
                topic: topic.id,
                index,
            }) {
                session.partitions.remove(&id);
                session.due.remove(&id);
            }
        }
        Ok(session)
    }

    /// Counts a request of an open session.
    pub(super) fn go_on(&mut self, key: &Key, epoch: i32) -> Result<&mut Session, Refused> {
        let wrong_epoch = |cause: String| Err(Refused::new(InvalidShareSessionEpoch, cause));
        match self.0.get_mut(key) {
            _ if epoch == OPEN => wrong_epoch("only ShareFetch opens a session".to_owned()),
            None => {
                let cause = "the member has no session on this connection; open one with epoch 0";
                Err(Refused::new(ShareSessionNotFound, cause))
            }
            Some(session) if epoch == CLOSE || epoch == session.next_epoch => {
                session.next_epoch = session.next_epoch.checked_add(1).unwrap_or(1);
                Ok(session)
            }
            Some(Session { next_epoch, .. }) => wrong_epoch(format!(
                "the session's epoch is {next_epoch}, not {epoch}; open it again"
            )),
        }
    }

    /// For a member that has said that it goes.
    pub(super) async fn close(&mut self, shard: &Shard, key: &Key) {
        if let Some(session) = self.0.remove(key) {
            session.release(shard, true).await;
        }
    }

    /// A member that opens its session again keeps what it holds.
    fn open(&mut self, shard: &Shard, key: &Key) -> Result<&mut Session, Refused> {
        let (node, limit) = (&shard.node, shard.node.settings.groups.share.sessions);
        let number = self
            .0
            .remove(key)
            .map_or_else(|| fastrand::u64(..), |it| it.number);
        let add = |count| (count < limit).then_some(count + 1);
        if node
            .share_sessions
            .fetch_update(Relaxed, Relaxed, add)
            .is_err()
        {
            let cause = format!(
                "the node has its {limit} share sessions; raise group.share.max.share.sessions"
            );
            return Err(Refused::new(ShareSessionLimitReached, cause));
        }
        Ok(self.0.entry(key.clone()).or_insert(Session {
            node: node.clone(),
            key: key.clone(),
            number,
            next_epoch: 1,
            watcher: Arc::default(),
            partitions: HashMap::new(),
            due: LinkedHashSet::new(),
            acls: AclsSeen::default(),
        }))
    }
}

impl Session {
    pub(super) fn sharer(&self, shard: &Shard) -> Sharer {
        let (Key(group, member), session) = (self.key.clone(), self.number);
        let settings = &shard.node.settings.groups;
        Sharer {
            terms: shard.with_image(|image| image.group_overrides(&group).share_terms(settings)),
            group,
            holder: Holder { member, session },
        }
    }

    /// Makes those due that have changed, and all if a right may have been taken away.
    pub(super) fn gather_due(&mut self, access: &Access<'_>, image: &Image) {
        let mut changed = self.watcher.take();
        if access.rights.are_restricted() && self.acls.follow(image) {
            changed.extend(self.partitions.keys());
        }
        for id in changed
            .into_iter()
            .filter(|id| self.partitions.contains_key(id))
        {
            self.due.replace(id);
        }
    }

    async fn release(self, shard: &Shard, is_leaving: bool) {
        let (sharer, image) = (self.sharer(shard), shard.image());
        let known = self
            .partitions
            .keys()
            .filter(|&&id| image.partition(id).is_some());
        let items = known.map(|&id| Ok((id, ()))).collect();
        let released = shard.node.scatter(items, async move |shard, items| {
            (items.iter()).for_each(|&(id, ())| shard.release_records(id, &sharer, is_leaving));
            vec![Ok(()); items.len()]
        });
        released.await;
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.node.share_sessions.fetch_sub(1, Relaxed);
    }
}

impl Client {
    /// For a connection that has ended. Its members may have opened sessions on another meanwhile.
    pub(crate) async fn end_share_sessions(&mut self) {
        for session in std::mem::take(&mut self.share_sessions.0).into_values() {
            session.release(&self.shard, false).await;
        }
    }
}
