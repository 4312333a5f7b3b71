//! The APIs of consumer groups and their offsets. The coordinators decide, and these files carry the
//! requests to them and fit the responses to each version.

mod admin;
mod membership;
mod offsets;

use std::collections::BTreeMap;
use std::sync::Arc;

use doppel_coordinator::group::{Allowance, GroupCoordinator};
use doppel_runtime::yield_if_needed;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::GroupId;

pub(super) use self::admin::{GROUP_OPERATIONS, explain};
pub(super) use self::membership::client;
use super::table::{Api, api};
use crate::shard::Shard;
use crate::shard::hosting::{Intent, settle};

#[rustfmt::skip]
pub(super) const APIS: &[Api] = &[
    api!(OffsetCommit, 2..=9, offsets::commit, ""),
    api!(OffsetFetch, 1..=9, offsets::fetch, ""),
    api!(JoinGroup, 0..=9, membership::join, ""),
    api!(Heartbeat, 0..=4, membership::heartbeat, ""),
    api!(LeaveGroup, 0..=5, membership::leave, ""),
    api!(SyncGroup, 0..=5, membership::sync, ""),
    api!(DescribeGroups, 0..=6, admin::describe_classic, ""),
    api!(ListGroups, 0..=5, admin::list, ""),
    api!(DeleteGroups, 0..=2, admin::delete, ""),
    api!(OffsetDelete, 0..=0, offsets::delete, ""),
    api!(ConsumerGroupHeartbeat, 0..=1, membership::consumer_heartbeat,
        "The assignors are `uniform` and `range`."),
    api!(ConsumerGroupDescribe, 0..=1, admin::describe_consumer, ""),
];

/// The groups of one request that a coordinator takes in one step.
const GROUPS_A_STEP: usize = 256;

/// Takes a step to a group's coordinator.
pub(super) async fn ask<R: Send + 'static>(
    shard: &Shard,
    group: GroupId,
    intent: Intent,
    step: impl FnOnce(&mut GroupCoordinator, i64) -> R + Send + 'static,
) -> Result<R, ResponseError> {
    let partition = shard.coordinator_of::<GroupCoordinator>(&group);
    let answer = shard.coordinate(partition.map_err(|it| it.code)?, intent, step);
    answer.await.map_err(|it| it.code)
}

/// For ConsumerGroupDescribe and ShareGroupDescribe. The empty IDs are refused and come first, as in Kafka.
pub(super) async fn describe_each<R: Send + 'static>(
    shard: &Shard,
    mut ids: Vec<GroupId>,
    describe: fn(&mut GroupCoordinator, &GroupId, &mut Allowance) -> Result<R, ResponseError>,
) -> Vec<(GroupId, Result<R, ResponseError>)> {
    ids.sort_by_key(|id| !id.is_empty());
    let ids: Arc<[GroupId]> = ids.into();
    let answers = ask_each(
        shard,
        Intent::Any,
        &ids,
        |id| id,
        move |groups, id, allowance| match id.is_empty() {
            true => Err(ResponseError::InvalidGroupId),
            false => describe(groups, id, allowance),
        },
    );
    ids.iter().cloned().zip(answers.await).collect()
}

/// For a request about many groups. The answers come in the order of the questions.
pub(super) async fn ask_each<Q: Send + Sync + 'static, R: Send + 'static>(
    shard: &Shard,
    intent: Intent,
    questions: &Arc<[Q]>,
    group_of: fn(&Q) -> &str,
    answer: impl Fn(&mut GroupCoordinator, &Q, &mut Allowance) -> Result<R, ResponseError>
    + Copy
    + Send
    + 'static,
) -> Vec<Result<R, ResponseError>> {
    let (mut answers, mut places) = (Vec::new(), BTreeMap::<_, Vec<usize>>::new());
    for (place, question) in questions.iter().enumerate() {
        if let Ok(partition) = shard.coordinator_of::<GroupCoordinator>(group_of(question)) {
            places.entry(partition).or_default().push(place);
        }
        answers.push(Err(ResponseError::NotCoordinator));
        yield_if_needed().await;
    }
    // No coordinator's step waits for the commit of another's.
    let (mut allowance, mut steps) = (Allowance::default(), Vec::new());
    for (&partition, places) in &places {
        for places in places.chunks(GROUPS_A_STEP) {
            let (questions, asked) = (questions.clone(), places.to_vec());
            let step = move |groups: &mut GroupCoordinator, _| {
                let answer =
                    |place: usize| (place, answer(groups, &questions[place], &mut allowance));
                (Vec::from_iter(asked.into_iter().map(answer)), allowance)
            };
            let taken = shard.node.take_step(partition, intent, step).await;
            allowance = taken.as_ref().map_or(allowance, |it| it.result.1);
            steps.push((places, taken));
        }
    }
    for (places, taken) in steps {
        match settle(taken).await {
            Ok((given, _)) => (given.into_iter()).for_each(|(place, it)| answers[place] = it),
            Err(refused) => (places.iter()).for_each(|&it| answers[it] = Err(refused.code)),
        }
    }
    answers
}
