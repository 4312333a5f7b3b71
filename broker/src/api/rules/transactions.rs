//! The rules of the APIs about producers and their transactions.

use doppel_cluster::Operation::{Alter, ClusterAction, Describe, IdempotentWrite, Read, Write};
use kafka_protocol::messages::describe_transactions_response::TransactionState;
use kafka_protocol::messages::*;

use super::{rule, withhold};
use crate::api::access::Resource::{Cluster, Group, Topic, TransactionalId};
use crate::api::transactions::{add_partitions_to_txn, write_txn_markers};

rule!(InitProducerIdRequest, |access, request, answer| {
    let writes = || (access.shard).with_image(|image| access.rights.allow_some_write(image));
    let allowed = match &request.transactional_id {
        Some(id) => access.check(Write, TransactionalId(id)),
        None if writes() => Ok(()),
        None => access.check(IdempotentWrite, Cluster),
    };
    match allowed {
        Ok(()) => answer(request).await,
        Err(refused) => InitProducerIdResponse::default()
            .with_error_code(refused.code.code())
            .with_producer_epoch(-1),
    }
});

// One topic that is refused stops the others, so the handler checks those.
rule!(AddPartitionsToTxnRequest, |access, request, answer| {
    let allowed = match access.version {
        4.. => access.check(ClusterAction, Cluster),
        _ => access.check(
            Write,
            TransactionalId(&request.v3_and_below_transactional_id),
        ),
    };
    match allowed {
        Ok(()) => answer(request).await,
        Err(refused) => add_partitions_to_txn::refusal(&request, access.version, refused.code),
    }
});

rule!(AddOffsetsToTxnRequest, |access, request, answer| {
    let allowed = (access.check(Write, TransactionalId(&request.transactional_id)))
        .and_then(|()| access.check(Read, Group(&request.group_id)));
    match allowed {
        Ok(()) => answer(request).await,
        Err(refused) => AddOffsetsToTxnResponse::default().with_error_code(refused.code.code()),
    }
});

rule!(EndTxnRequest, |access, request, answer| {
    match access.check(Write, TransactionalId(&request.transactional_id)) {
        Ok(()) => answer(request).await,
        Err(refused) => EndTxnResponse::default().with_error_code(refused.code.code()),
    }
});

rule!(WriteTxnMarkersRequest, |access, request, answer| {
    let allowed = match access.allows(Alter, Cluster) {
        true => Ok(()),
        false => access.check(ClusterAction, Cluster),
    };
    match allowed {
        Ok(()) => answer(request).await,
        Err(refused) => write_txn_markers::refusal(request, refused.code),
    }
});

rule!(
    DescribeTransactionsRequest,
    |access, mut request, answer| {
        let ids = &mut request.transactional_ids;
        let withheld = withhold(ids, |id| access.check(Describe, TransactionalId(id))).await;
        let mut response = answer(request).await;
        for state in &mut response.transaction_states {
            (state.topics).retain(|it| access.allows(Describe, Topic(&it.topic)));
        }
        let refusals = withheld.into_iter().map(|(id, refused)| {
            TransactionState::default()
                .with_transactional_id(id)
                .with_error_code(refused.code.code())
        });
        response.transaction_states.extend(refusals);
        response
    }
);

rule!(ListTransactionsRequest, |access, request, answer| {
    let mut response = answer(request).await;
    let states = &mut response.transaction_states;
    states.retain(|it| access.allows(Describe, TransactionalId(&it.transactional_id)));
    response
});
