//! The members of a consumer group or a share group, and the sums over them that a heartbeat must not have to take.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use doppel_runtime::PartitionId;
use kafka_protocol::ResponseError;

use crate::group::OVERHEAD_BYTES;
use crate::group::assignor::Assignment;
use crate::group::classic::Protocol;
use crate::group::context::Id;
use crate::group::identity::identify;
use crate::group::tally::Tally;

/// What a partition is taken to weigh, each time that a member's assignments have it.
pub const PARTITION_BYTES: usize = 64;

/// What a member says of itself. It is cheap to clone, and to compare with its clone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subscription {
    pub instance_id: Option<Id>,
    pub rack: Option<Id>,
    pub client_id: Id,
    pub client_host: Id,
    pub topics: Rc<BTreeSet<Id>>,
    /// Never empty.
    pub regex: Option<Id>,
    pub rebalance_timeout_ms: i32,
    pub assignor: Option<Id>,
    pub classic: Option<ClassicTerms>,
}

/// Of a member that speaks the classic protocol.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClassicTerms {
    pub session_timeout_ms: i32,
    /// Never empty.
    pub protocols: Rc<[Protocol]>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Progress {
    #[default]
    Stable = 0,
    /// It must give up partitions before it may go on.
    Revoking = 1,
    /// It waits for others to give up partitions.
    Waiting = 2,
}

/// How far a member has come towards its target.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Current {
    pub epoch: i32,
    pub previous_epoch: i32,
    pub progress: Progress,
    pub assigned: Assignment,
    /// It has been told to give these up, and still counts as their owner.
    pub revoking: Assignment,
}

pub struct Member {
    pub subscription: Subscription,
    pub current: Current,
    pub target: Assignment,
}

impl Subscription {
    pub fn bytes(&self) -> usize {
        let optional = [&self.instance_id, &self.rack, &self.regex];
        let names = optional.into_iter().flatten().chain(self.topics.iter());
        let names = names.map(|name| 64 + name.len()).sum::<usize>();
        OVERHEAD_BYTES + self.client_id.len() + names + Protocol::bytes(self.protocols())
    }

    fn protocols(&self) -> &[Protocol] {
        self.classic.as_ref().map_or(&[], |terms| &terms.protocols)
    }
}

impl Current {
    fn owned(&self) -> impl Iterator<Item = &PartitionId> {
        self.assigned.iter().chain(&self.revoking)
    }
}

impl Member {
    pub fn new() -> Self {
        Self {
            subscription: Subscription {
                rebalance_timeout_ms: -1,
                ..Subscription::default()
            },
            current: Current {
                previous_epoch: -1,
                ..Current::default()
            },
            target: Assignment::new(),
        }
    }

    pub fn is_classic(&self) -> bool {
        self.subscription.classic.is_some()
    }

    fn partitions(&self) -> usize {
        self.target.len() + self.current.assigned.len() + self.current.revoking.len()
    }
}

#[derive(Default)]
pub struct Members {
    by_id: BTreeMap<Id, Member>,
    by_instance: BTreeMap<Id, Id>,
    pub topics: Tally<Id>,
    pub regexes: Tally<Id>,
    pub assignors: Tally<Id>,
    pub classic_protocols: Tally<Id>,
    pub classic: usize,
    pub owners: Tally<PartitionId>,
    /// In all assignments.
    pub partitions: usize,
    subscription_bytes: usize,
    group_id_bytes: usize,
}

impl Members {
    pub fn of_group(group: &str) -> Self {
        Self {
            group_id_bytes: group.len(),
            ..Self::default()
        }
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.subscription_bytes + self.partitions * PARTITION_BYTES
    }

    /// A member has three records, each with both IDs in its key.
    pub fn weigh(&self, id: &str, subscription: &Subscription) -> usize {
        3 * (self.group_id_bytes + id.len()) + subscription.bytes()
    }

    pub fn get(&self, id: &str) -> Option<&Member> {
        self.by_id.get(id)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Id, &Member)> {
        self.by_id.iter()
    }

    pub fn with_instance(&self, instance_id: &str) -> Option<&Id> {
        self.by_instance.get(instance_id)
    }

    /// The member that a request names.
    pub fn identify(&self, id: &str, instance_id: Option<&str>) -> Result<Id, ResponseError> {
        identify(&self.by_id, &self.by_instance, id, instance_id)
    }

    pub fn insert(&mut self, id: Id, member: Member) {
        self.remove(&id);
        let subscription = &member.subscription;
        if let Some(instance_id) = &subscription.instance_id {
            self.by_instance.insert(instance_id.clone(), id.clone());
        }
        self.topics.add(subscription.topics.iter());
        self.regexes.add(&subscription.regex);
        self.assignors.add(&subscription.assignor);
        self.classic_protocols
            .add(subscription.protocols().iter().map(|it| &it.name));
        self.classic += usize::from(member.is_classic());
        self.owners.add(member.current.owned());
        self.partitions += member.partitions();
        self.subscription_bytes += self.weigh(&id, subscription);
        self.by_id.insert(id, member);
    }

    pub fn remove(&mut self, id: &str) -> Option<Member> {
        let member = self.by_id.remove(id)?;
        let subscription = &member.subscription;
        // In a compacted log an instance's next member may come before the end of its last.
        if let Some(instance_id) = &subscription.instance_id
            && self
                .with_instance(instance_id)
                .is_some_and(|it| **it == *id)
        {
            self.by_instance.remove(instance_id);
        }
        self.topics.subtract(subscription.topics.iter());
        self.regexes.subtract(&subscription.regex);
        self.assignors.subtract(&subscription.assignor);
        self.classic_protocols
            .subtract(subscription.protocols().iter().map(|it| &it.name));
        self.classic -= usize::from(member.is_classic());
        self.owners.subtract(member.current.owned());
        self.partitions -= member.partitions();
        self.subscription_bytes -= self.weigh(id, subscription);
        Some(member)
    }

    /// Adds the member if it is missing, as the next two do.
    pub fn set_subscription(&mut self, id: &Id, subscription: Subscription) {
        let mut member = self.remove(id).unwrap_or_else(Member::new);
        member.subscription = subscription;
        self.insert(id.clone(), member);
    }

    pub fn set_current(&mut self, id: &Id, current: Current) {
        self.add_if_missing(id);
        let member = self.by_id.get_mut(id).expect("it has been added");
        self.owners.subtract(member.current.owned());
        self.partitions -= member.partitions();
        member.current = current;
        self.partitions += member.partitions();
        self.owners.add(member.current.owned());
    }

    pub fn set_target(&mut self, id: &Id, target: Assignment) {
        self.add_if_missing(id);
        let member = self.by_id.get_mut(id).expect("it has been added");
        self.partitions = self.partitions - member.target.len() + target.len();
        member.target = target;
    }

    fn add_if_missing(&mut self, id: &Id) {
        if self.get(id).is_none() {
            self.insert(id.clone(), Member::new());
        }
    }
}

impl std::ops::Index<&str> for Members {
    type Output = Member;

    fn index(&self, id: &str) -> &Member {
        &self.by_id[id]
    }
}
