//! Listing, describing and deleting groups.

use std::collections::{BTreeMap, BTreeSet};

use doppel_runtime::limits::GROUP_RESPONSE_BYTES;
use kafka_protocol::ResponseError::{self, GroupIdNotFound, InvalidRequest, NonEmptyGroup};
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    GroupId, ListGroupsRequest, consumer_group_describe_response, share_group_describe_response,
};

use super::GroupCoordinator;
use super::classic::State;
use super::context::text;
use super::embedded::CONSUMER;
use super::membership::Membership;

/// What one response may still take. A request can name a large group many times over.
#[derive(Clone, Copy)]
pub struct Allowance(usize);

impl Default for Allowance {
    fn default() -> Self {
        Self(GROUP_RESPONSE_BYTES)
    }
}

impl Allowance {
    pub(super) fn spend(&mut self, bytes: usize) -> Result<(), ResponseError> {
        let left = self.0.checked_sub(bytes);
        self.0 = left.unwrap_or(0);
        left.map(drop).ok_or(InvalidRequest)
    }
}

/// The states and types that ListGroups asks for. None means all.
pub struct Filter {
    states: BTreeSet<String>,
    types: BTreeSet<String>,
}

impl Filter {
    pub fn of(request: &ListGroupsRequest) -> Self {
        let (states, types) = (request.states_filter.iter(), request.types_filter.iter());
        Self {
            states: states.map(|it| it.trim().to_lowercase()).collect(),
            types: types.map(|it| it.to_lowercase()).collect(),
        }
    }

    fn admits(&self, state: &str, group_type: &str) -> bool {
        (self.states.is_empty() || self.states.contains(&state.to_lowercase()))
            && (self.types.is_empty() || self.types.contains(group_type))
    }
}

/// How many groups and members some coordinators have.
#[derive(Default)]
pub struct Census {
    /// By type and state.
    pub groups: BTreeMap<(&'static str, &'static str), usize>,
    /// By type.
    pub members: BTreeMap<&'static str, usize>,
}

impl GroupCoordinator {
    pub fn count_into(&self, census: &mut Census) {
        for membership in self.groups.values().map(|group| &group.membership) {
            if let Some(key) = membership.type_and_state() {
                *census.groups.entry(key).or_default() += 1;
                *census.members.entry(key.0).or_default() += membership.member_count();
            }
        }
    }

    pub fn list(
        &self,
        filter: &Filter,
        allowance: &mut Allowance,
    ) -> Result<Vec<ListedGroup>, ResponseError> {
        let mut listed = Vec::new();
        for (id, group) in &self.groups {
            let Some((group_type, state)) = group.membership.type_and_state() else {
                continue;
            };
            let protocol_type = match &group.membership {
                Membership::Classic(it) => it.protocol_type.as_deref().unwrap_or_default(),
                Membership::Consumer(_) => CONSUMER,
                Membership::Share(_) | Membership::Absent => "share",
            };
            if filter.admits(state, group_type) {
                allowance.spend(160 + id.len() + protocol_type.len())?;
                let group = ListedGroup::default()
                    .with_group_id(GroupId(text(id)))
                    .with_protocol_type(text(protocol_type))
                    .with_group_state(state.into())
                    .with_group_type(group_type.into());
                listed.push(group);
            }
        }
        Ok(listed)
    }

    /// Another kind of group counts as not found, as in the next two.
    pub fn describe_classic(
        &self,
        id: &GroupId,
        allowance: &mut Allowance,
    ) -> Result<DescribedGroup, ResponseError> {
        let Some(Membership::Classic(group)) = self.membership(id) else {
            return Err(GroupIdNotFound);
        };
        allowance.spend(group.bytes())?;
        let protocol = group.protocol.as_ref();
        let protocol = protocol.filter(|_| group.state == State::Stable);
        let members = group.members.iter().map(|(id, member)| {
            DescribedGroupMember::default()
                .with_member_id(text(id))
                .with_group_instance_id(member.instance_id.as_deref().map(text))
                .with_client_id(text(&member.client_id))
                .with_client_host(text(&member.client_host))
                .with_member_metadata(member.metadata(protocol).cloned().unwrap_or_default())
                .with_member_assignment(member.assignment.clone())
        });
        Ok(DescribedGroup::default()
            .with_group_id(id.clone())
            .with_group_state(group.state.name().into())
            .with_protocol_type(text(group.protocol_type.as_deref().unwrap_or_default()))
            .with_protocol_data(text(protocol.map_or("", |it| it)))
            .with_members(members.collect()))
    }

    pub fn describe_consumer(
        &self,
        id: &GroupId,
        allowance: &mut Allowance,
    ) -> Result<consumer_group_describe_response::DescribedGroup, ResponseError> {
        let Some(Membership::Consumer(group)) = self.membership(id) else {
            return Err(GroupIdNotFound);
        };
        allowance.spend(group.bytes())?;
        Ok(group.describe(&self.cx).with_group_id(id.clone()))
    }

    pub fn describe_share(
        &self,
        id: &GroupId,
        allowance: &mut Allowance,
    ) -> Result<share_group_describe_response::DescribedGroup, ResponseError> {
        let Some(Membership::Share(group)) = self.membership(id) else {
            return Err(GroupIdNotFound);
        };
        allowance.spend(group.members.bytes())?;
        Ok(group.describe(&self.cx).with_group_id(id.clone()))
    }

    pub fn delete(&mut self, id: &str) -> Result<(), ResponseError> {
        self.visit(id, |group, cx| {
            if !group.exists() {
                return Err(GroupIdNotFound);
            }
            if !group.membership.is_empty() {
                return Err(NonEmptyGroup);
            }
            group.delete(cx);
            Ok(())
        })
    }

    fn membership(&self, id: &str) -> Option<&Membership> {
        self.groups.get(id).map(|group| &group.membership)
    }
}
