//! The rules of the APIs about groups and their members.

use std::collections::HashSet;

use doppel_cluster::Operation::{Delete, Describe, Read};
use kafka_protocol::ResponseError::InconsistentGroupProtocol;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::*;

use super::{rule, withhold};
use crate::api::access::Resource::{Cluster, Group, Topic};
use crate::api::message;

rule!(JoinGroupRequest, |access, request, answer| {
    match access.check(Read, Group(&request.group_id)) {
        Ok(()) => answer(request).await,
        Err(refused) => JoinGroupResponse::default()
            .with_error_code(refused.code.code())
            .with_protocol_name((access.version < 7).then(Default::default)),
    }
});

rule!(SyncGroupRequest, |access, request, answer| {
    if access.version >= 5 && (request.protocol_type.is_none() || request.protocol_name.is_none()) {
        return SyncGroupResponse::default().with_error_code(InconsistentGroupProtocol.code());
    }
    match access.check(Read, Group(&request.group_id)) {
        Ok(()) => answer(request).await,
        Err(refused) => SyncGroupResponse::default().with_error_code(refused.code.code()),
    }
});

rule!(HeartbeatRequest, |access, request, answer| {
    match access.check(Read, Group(&request.group_id)) {
        Ok(()) => answer(request).await,
        Err(refused) => HeartbeatResponse::default().with_error_code(refused.code.code()),
    }
});

rule!(LeaveGroupRequest, |access, request, answer| {
    match access.check(Read, Group(&request.group_id)) {
        Ok(()) => answer(request).await,
        Err(refused) => LeaveGroupResponse::default().with_error_code(refused.code.code()),
    }
});

// The coordinator keeps a regular expression to the topics that its member may describe.
rule!(ConsumerGroupHeartbeatRequest, |access, request, answer| {
    let allowed = access.check(Read, Group(&request.group_id)).and_then(|()| {
        let mut names = request.subscribed_topic_names.iter().flatten();
        names.try_for_each(|name| access.check(Describe, Topic(name)))
    });
    match allowed {
        Ok(()) => answer(request).await,
        Err(refused) => ConsumerGroupHeartbeatResponse::default()
            .with_error_code(refused.code.code())
            .with_error_message(message(refused)),
    }
});

rule!(ListGroupsRequest, |access, request, answer| {
    let mut response = answer(request).await;
    if !access.allows(Describe, Cluster) {
        (response.groups).retain(|it| access.allows(Describe, Group(&it.group_id)));
    }
    response
});

rule!(DescribeGroupsRequest, |access, mut request, answer| {
    let withheld = withhold(&mut request.groups, |id| access.check(Describe, Group(id))).await;
    let mut response = answer(request).await;
    for group in &mut response.groups {
        access.narrow(&mut group.authorized_operations, Group(&group.group_id));
    }
    let refusals = withheld.into_iter().map(|(id, refused)| {
        describe_groups_response::DescribedGroup::default()
            .with_group_id(id)
            .with_error_code(refused.code.code())
            .with_error_message(message(refused).filter(|_| access.version >= 6))
    });
    response.groups.extend(refusals);
    response
});

rule!(
    ConsumerGroupDescribeRequest,
    |access, mut request, answer| {
        let mut withheld = withhold(&mut request.group_ids, |id| {
            access.check(Describe, Group(id))
        })
        .await;
        let mut response = answer(request).await;
        let revealing = withhold(&mut response.groups, |group| {
            let assignments =
                (group.members.iter()).flat_map(|it| [&it.assignment, &it.target_assignment]);
            let mut topics = assignments.flat_map(|it| &it.topic_partitions);
            topics.try_for_each(|it| access.check(Describe, Topic(&it.topic_name)))
        })
        .await;
        withheld.extend(
            revealing
                .into_iter()
                .map(|(it, refused)| (it.group_id, refused)),
        );
        for group in &mut response.groups {
            access.narrow(&mut group.authorized_operations, Group(&group.group_id));
        }
        let refusals = withheld.into_iter().map(|(id, refused)| {
            consumer_group_describe_response::DescribedGroup::default()
                .with_group_id(id)
                .with_error_code(refused.code.code())
                .with_error_message(message(refused))
        });
        response.groups.extend(refusals);
        response
    }
);

rule!(DeleteGroupsRequest, |access, mut request, answer| {
    let mut seen = HashSet::new();
    request.groups_names.retain(|id| seen.insert(id.clone()));
    let withheld = withhold(&mut request.groups_names, |id| {
        access.check(Delete, Group(id))
    })
    .await;
    let mut response = answer(request).await;
    let refusals = withheld.into_iter().map(|(id, refused)| {
        DeletableGroupResult::default()
            .with_group_id(id)
            .with_error_code(refused.code.code())
    });
    response.results.extend(refusals);
    response
});
