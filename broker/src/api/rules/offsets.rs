//! The rules of the APIs about groups' offsets.

use doppel_cluster::Operation::{Delete, Describe, Read, Write};
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
};
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::*;

use super::{rule, withhold};
use crate::api::access::Resource::{Group, Topic, TransactionalId};

/// Answers for each partition of the withheld topics. Each response has types of its own for that.
macro_rules! refusals {
    ($withheld:expr, $topic:ty, $partition:ty) => {
        $withheld.into_iter().map(|(topic, refused)| {
            let partitions = topic.partitions.iter().map(|it| {
                <$partition>::default()
                    .with_partition_index(it.partition_index)
                    .with_error_code(refused.code.code())
            });
            <$topic>::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        })
    };
}

rule!(OffsetCommitRequest, |access, mut request, answer| {
    let whole = access.check(Read, Group(&request.group_id));
    let withheld = withhold(&mut request.topics, |it| {
        (whole.clone()).and_then(|()| access.check(Read, Topic(&it.name)))
    })
    .await;
    let mut response = match whole {
        Ok(()) => answer(request).await,
        Err(_) => OffsetCommitResponse::default(),
    };
    let refusals = refusals!(
        withheld,
        OffsetCommitResponseTopic,
        OffsetCommitResponsePartition
    );
    response.topics.extend(refusals);
    response
});

rule!(TxnOffsetCommitRequest, |access, mut request, answer| {
    let whole = (access.check(Write, TransactionalId(&request.transactional_id)))
        .and_then(|()| access.check(Read, Group(&request.group_id)));
    let withheld = withhold(&mut request.topics, |it| {
        (whole.clone()).and_then(|()| access.check(Read, Topic(&it.name)))
    })
    .await;
    let mut response = match whole {
        Ok(()) => answer(request).await,
        Err(_) => TxnOffsetCommitResponse::default(),
    };
    let refusals = refusals!(
        withheld,
        TxnOffsetCommitResponseTopic,
        TxnOffsetCommitResponsePartition
    );
    response.topics.extend(refusals);
    response
});

rule!(OffsetDeleteRequest, |access, mut request, answer| {
    if let Err(refused) = access.check(Delete, Group(&request.group_id)) {
        return OffsetDeleteResponse::default().with_error_code(refused.code.code());
    }
    let withheld = withhold(&mut request.topics, |it| {
        access.check(Read, Topic(&it.name))
    })
    .await;
    let mut response = answer(request).await;
    if response.error_code == 0 {
        let refusals = refusals!(
            withheld,
            OffsetDeleteResponseTopic,
            OffsetDeleteResponsePartition
        );
        response.topics.extend(refusals);
    }
    response
});

/// Drops the topics that a request for all may not see, and blanks those that one names.
macro_rules! conceal {
    ($topics:expr, $partition:ty, $access:ident, $whole:expr, $is_for_all:expr) => {
        $topics.retain_mut(|topic| {
            if $is_for_all {
                return $whole.is_ok() && $access.allows(Describe, Topic(&topic.name));
            }
            let own = |()| $access.check(Describe, Topic(&topic.name));
            if let Err(refused) = $whole.clone().and_then(own) {
                for partition in &mut topic.partitions {
                    *partition = <$partition>::default()
                        .with_partition_index(partition.partition_index)
                        .with_committed_offset(-1)
                        .with_error_code(refused.code.code());
                }
            }
            true
        })
    };
}

rule!(OffsetFetchRequest, |access, mut request, answer| {
    if access.version < 8 {
        let whole = access.check(Describe, Group(&request.group_id));
        // v1 has a code only for each partition.
        if let (Err(refused), 2..) = (&whole, access.version) {
            return OffsetFetchResponse::default().with_error_code(refused.code.code());
        }
        let is_for_all = request.topics.is_none();
        let mut response = answer(request).await;
        conceal!(
            response.topics,
            OffsetFetchResponsePartition,
            access,
            whole,
            is_for_all
        );
        return response;
    }
    let withheld = withhold(&mut request.groups, |it| {
        access.check(Describe, Group(&it.group_id))
    })
    .await;
    let are_for_all = Vec::from_iter(request.groups.iter().map(|it| it.topics.is_none()));
    let (mut response, whole) = (answer(request).await, Ok(()));
    for (group, is_for_all) in response.groups.iter_mut().zip(are_for_all) {
        conceal!(
            group.topics,
            OffsetFetchResponsePartitions,
            access,
            whole,
            is_for_all
        );
    }
    let refusals = withheld.into_iter().map(|(group, refused)| {
        OffsetFetchResponseGroup::default()
            .with_group_id(group.group_id)
            .with_error_code(refused.code.code())
    });
    response.groups.extend(refusals);
    response
});
