//! Stores what the entries of a request ask for, and words each one's outcome.

use doppel_cluster::{Record, Refusal};
use doppel_replica::Refused;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::protocol::StrBytes;

use crate::api::message;
use crate::shard::Shard;

/// Proposes a record for each plan that stands. A plan whose record is refused becomes that error.
pub(super) async fn propose<T>(
    shard: &Shard,
    plans: &mut [Result<T, Refused>],
    record: impl Fn(&T) -> Record,
) {
    propose_some(shard, plans, |plan| Some(record(plan))).await;
}

/// The same, where a plan may need no record.
pub(super) async fn propose_some<T>(
    shard: &Shard,
    plans: &mut [Result<T, Refused>],
    record: impl Fn(&T) -> Option<Record>,
) {
    let with_record = |plan: &mut Result<T, Refused>| record(plan.as_ref().ok()?);
    let proposed = (plans.iter_mut()).filter_map(|plan| with_record(plan).map(|it| (plan, it)));
    let (plans, records): (Vec<_>, Vec<_>) = proposed.unzip();
    if records.is_empty() {
        return;
    }
    let control = &shard.node.control;
    let proposed = control.call(async |control| control.controller.propose(records).await);
    let proposed = proposed.await.map_err(|gone| gone.to_string()).flatten();
    let mut outcomes = proposed.map(Vec::into_iter);
    for plan in plans {
        match outcomes
            .as_mut()
            .map(|all| all.next().expect("one for each record"))
        {
            Ok(Ok(_)) => {}
            Ok(Err(refusal)) => *plan = Err(refused(refusal)),
            Err(cause) => *plan = Err(shard.node.unstored(cause)),
        }
    }
}

pub(super) fn refused(refusal: Refusal) -> Refused {
    let code: ResponseError = match refusal {
        Refusal::TopicExists { .. } | Refusal::TopicBeingDeleted(_) => TopicAlreadyExists,
        Refusal::InvalidName(_) | Refusal::NameCollision { .. } => InvalidTopicException,
        Refusal::UnknownTopic(_) | Refusal::UnknownPartition { .. } => UnknownTopicOrPartition,
        Refusal::NoMorePartitions { .. } => InvalidPartitions,
        Refusal::TooFewNodes { .. } => InvalidReplicationFactor,
        Refusal::BadReplicas(_) | Refusal::DropsIsr => InvalidReplicaAssignment,
        Refusal::NoReassignment => NoReassignmentInProgress,
        Refusal::SettingsChanged => RequestTimedOut,
        Refusal::TooManyPartitions { .. }
        | Refusal::TooManyQuotas
        | Refusal::TooManyAcls
        | Refusal::TooManyUsers
        | Refusal::TooManyRemovals(_)
        | Refusal::TooManyConfiguredGroups
        | Refusal::TopicMirrored { .. } => PolicyViolation,
        _ => InvalidRequest,
    };
    Refused::new(code, refusal)
}

/// The error code and message of an entry.
pub(super) fn on_the_wire<T>(outcome: &Result<T, Refused>) -> (i16, Option<StrBytes>) {
    match outcome {
        Ok(_) => (0, None),
        Err(refused) => (refused.code.code(), message(refused)),
    }
}
