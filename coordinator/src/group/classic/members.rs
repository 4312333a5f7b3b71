//! The members of a classic group, and the sums over them that a request must not have to take.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures::channel::oneshot::Sender;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{JoinGroupResponse, SyncGroupResponse};

use crate::group::OVERHEAD_BYTES;
use crate::group::context::Id;
use crate::group::identity::identify;
use crate::group::tally::Tally;

/// An assignor that a member offers, with what it subscribes to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protocol {
    pub name: Id,
    pub metadata: Bytes,
}

impl Protocol {
    pub fn bytes(protocols: &[Self]) -> usize {
        let bytes = |it: &Self| 64 + it.name.len() + it.metadata.len();
        protocols.iter().map(bytes).sum()
    }
}

#[derive(Default)]
pub struct Member {
    pub instance_id: Option<Id>,
    pub client_id: Id,
    pub client_host: Id,
    pub rebalance_timeout_ms: i32,
    pub session_timeout_ms: i32,
    /// In order of preference, and each name once.
    pub protocols: Vec<Protocol>,
    pub assignment: Bytes,
    /// It has not been through a rebalance.
    pub is_new: bool,
    pub joining: Option<Sender<JoinGroupResponse>>,
    pub syncing: Option<Sender<SyncGroupResponse>>,
}

impl Member {
    pub fn metadata(&self, protocol: Option<&Id>) -> Option<&Bytes> {
        let found = self.protocols.iter().find(|it| Some(&it.name) == protocol);
        found.map(|it| &it.metadata)
    }

    /// Without its ID, which is about as long as one of the IDs that it is made from.
    pub fn bytes(&self) -> usize {
        let names = self.client_id.len() + self.instance_id.as_deref().map_or(0, str::len);
        OVERHEAD_BYTES + 2 * names + Protocol::bytes(&self.protocols) + self.assignment.len()
    }
}

#[derive(Default)]
pub struct Members {
    by_id: BTreeMap<Id, Member>,
    by_instance: BTreeMap<Id, Id>,
    offered: Tally<Id>,
    joining: usize,
    bytes: usize,
}

impl Members {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// How many wait for their JoinGroup's response.
    pub fn joining(&self) -> usize {
        self.joining
    }

    pub fn get(&self, id: &str) -> Option<&Member> {
        self.by_id.get(id)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Id, &Member)> {
        self.by_id.iter()
    }

    pub fn ids(&self) -> Vec<Id> {
        self.by_id.keys().cloned().collect()
    }

    pub fn with_instance(&self, instance_id: &str) -> Option<&Id> {
        self.by_instance.get(instance_id)
    }

    /// The member that a request names.
    pub fn identify(&self, id: &str, instance_id: Option<&str>) -> Result<Id, ResponseError> {
        identify(&self.by_id, &self.by_instance, id, instance_id)
    }

    pub fn all_offer(&self, protocol: &str) -> bool {
        self.offered.count(protocol) == self.len()
    }

    /// Each member votes for its first among the protocols that all offer.
    pub fn vote(&self) -> Option<Id> {
        let mut votes = Tally::default();
        votes.add(self.by_id.values().filter_map(|member| {
            let mut names = member.protocols.iter().map(|it| &it.name);
            names.find(|name| self.all_offer(name))
        }));
        votes.winner().cloned()
    }

    pub fn rebalance_timeout_ms(&self) -> i32 {
        let timeouts = self.by_id.values().map(|it| it.rebalance_timeout_ms);
        timeouts.fold(0, i32::max)
    }

    pub fn insert(&mut self, id: Id, member: Member) {
        self.remove(&id);
        if let Some(instance_id) = &member.instance_id {
            self.by_instance.insert(instance_id.clone(), id.clone());
        }
        self.offered.add(member.protocols.iter().map(|it| &it.name));
        self.joining += usize::from(member.joining.is_some());
        self.bytes += id.len() + member.bytes();
        self.by_id.insert(id, member);
    }

    pub fn remove(&mut self, id: &str) -> Option<Member> {
        let member = self.by_id.remove(id)?;
        if let Some(instance_id) = &member.instance_id {
            self.by_instance.remove(instance_id);
        }
        self.offered
            .subtract(member.protocols.iter().map(|it| &it.name));
        self.joining -= usize::from(member.joining.is_some());
        self.bytes -= id.len() + member.bytes();
        Some(member)
    }

    pub fn update<R>(&mut self, id: &Id, change: impl FnOnce(&mut Member) -> R) -> R {
        let mut member = self.remove(id).expect("it is a member");
        let result = change(&mut member);
        self.insert(id.clone(), member);
        result
    }
}
