//! The rules of the APIs about share groups and their start offsets.

use doppel_cluster::Operation::{Delete, Describe, Read};
use doppel_net::share::{
    DescribeShareGroupOffsetsRequest, GroupOffsets, PartitionOffset, TopicOffsets,
};
use doppel_runtime::TopicId;
use kafka_protocol::messages::alter_share_group_offsets_response::{
    AlterShareGroupOffsetsResponsePartition, AlterShareGroupOffsetsResponseTopic,
};
use kafka_protocol::messages::delete_share_group_offsets_response::DeleteShareGroupOffsetsResponseTopic;
use kafka_protocol::messages::share_group_describe_response::DescribedGroup;
use kafka_protocol::messages::*;

use super::{rule, withhold};
use crate::api::access::Resource::{Group, Topic};
use crate::api::message;

/// The response of an API that has one code for the whole request.
macro_rules! refusal {
    ($response:ty, $refused:ident) => {
        <$response>::default()
            .with_error_code($refused.code.code())
            .with_error_message(message($refused))
    };
}

rule!(ShareGroupHeartbeatRequest, |access, request, answer| {
    let allowed = access.check(Read, Group(&request.group_id)).and_then(|()| {
        let mut names = request.subscribed_topic_names.iter().flatten();
        names.try_for_each(|name| access.check(Describe, Topic(name)))
    });
    match allowed {
        Ok(()) => answer(request).await,
        Err(refused) => refusal!(ShareGroupHeartbeatResponse, refused),
    }
});

rule!(ShareGroupDescribeRequest, |access, mut request, answer| {
    let withheld = withhold(&mut request.group_ids, |id| {
        access.check(Describe, Group(id))
    })
    .await;
    let mut response = answer(request).await;
    for group in &mut response.groups {
        let mut topics = group
            .members
            .iter()
            .flat_map(|it| &it.assignment.topic_partitions);
        match topics.try_for_each(|it| access.check(Describe, Topic(&it.topic_name))) {
            Ok(()) => access.narrow(&mut group.authorized_operations, Group(&group.group_id)),
            Err(refused) => {
                *group = refusal!(DescribedGroup, refused).with_group_id(group.group_id.clone())
            }
        }
    }
    let refusals = (withheld.into_iter())
        .map(|(id, refused)| refusal!(DescribedGroup, refused).with_group_id(id));
    response.groups.splice(..0, refusals);
    response
});

rule!(
    DescribeShareGroupOffsetsRequest,
    |access, mut request, answer| {
        // For each group of the request: its refusal, or the topics that are taken out of it.
        let mut verdicts = Vec::new();
        for mut group in std::mem::take(&mut request.groups) {
            if let Err(refused) = access.check(Describe, Group(&group.group_id)) {
                verdicts.push(Err((group.group_id, refused)));
                continue;
            }
            verdicts.push(Ok(match &mut group.topics {
                Some(topics) => {
                    withhold(topics, |it| access.check(Describe, Topic(&it.name))).await
                }
                None => Vec::new(),
            }));
            request.groups.push(group);
        }
        let mut response = answer(request).await;
        let mut answered = std::mem::take(&mut response.groups).into_iter();
        let groups = verdicts.into_iter().filter_map(|verdict| match verdict {
            Ok(withheld) => answered.next().map(|mut group| {
                (group.topics).retain(|it| access.allows(Describe, Topic(&it.name)));
                let withheld = withheld.into_iter().filter(|_| group.error_code == 0);
                group.topics.extend(withheld.map(|(topic, refused)| {
                    let (error_code, error_message) = (refused.code.code(), message(refused));
                    let partitions = topic.partitions.iter().map(|&index| PartitionOffset {
                        index,
                        error_code,
                        error_message: error_message.clone(),
                        ..PartitionOffset::default()
                    });
                    TopicOffsets {
                        partitions: partitions.collect(),
                        name: topic.name,
                        id: TopicId::default(),
                    }
                }));
                group
            }),
            Err((group_id, refused)) => Some(GroupOffsets {
                group_id,
                topics: Vec::new(),
                error_code: refused.code.code(),
                error_message: message(refused),
            }),
        });
        response.groups = groups.collect();
        response
    }
);

rule!(
    AlterShareGroupOffsetsRequest,
    |access, mut request, answer| {
        if let Err(refused) = access.check(Read, Group(&request.group_id)) {
            return refusal!(AlterShareGroupOffsetsResponse, refused);
        }
        let withheld = withhold(&mut request.topics, |it| {
            access.check(Read, Topic(&it.topic_name))
        })
        .await;
        let mut response = answer(request).await;
        let refusals = withheld.into_iter().map(|(topic, refused)| {
            let refusal = refusal!(AlterShareGroupOffsetsResponsePartition, refused);
            let partitions = (topic.partitions.iter())
                .map(|it| refusal.clone().with_partition_index(it.partition_index));
            AlterShareGroupOffsetsResponseTopic::default()
                .with_partitions(partitions.collect())
                .with_topic_name(topic.topic_name)
        });
        if response.error_code == 0 {
            response.responses.splice(..0, refusals);
        }
        response
    }
);

rule!(
    DeleteShareGroupOffsetsRequest,
    |access, mut request, answer| {
        if let Err(refused) = access.check(Delete, Group(&request.group_id)) {
            return refusal!(DeleteShareGroupOffsetsResponse, refused);
        }
        let withheld = withhold(&mut request.topics, |it| {
            access.check(Read, Topic(&it.topic_name))
        })
        .await;
        let mut response = answer(request).await;
        let refusals = withheld.into_iter().map(|(topic, refused)| {
            refusal!(DeleteShareGroupOffsetsResponseTopic, refused)
                .with_topic_name(topic.topic_name)
        });
        if response.error_code == 0 {
            response.responses.splice(..0, refusals);
        }
        response
    }
);
