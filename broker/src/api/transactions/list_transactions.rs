//! ListTransactions, v0 to v2, for those of this node. v1 filters by duration, and v2 by a pattern.

use std::collections::BTreeSet;
use std::sync::Arc;

use doppel_coordinator::transaction::{Filter, TransactionCoordinator};
use doppel_runtime::yield_if_needed;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_transactions_response::TransactionState;
use kafka_protocol::messages::{ListTransactionsRequest, ListTransactionsResponse};

use crate::api::produce::aside;
use crate::api::{Caller, text};
use crate::shard::Shard;

pub(super) async fn answer(
    Caller { shard, .. }: Caller<'_>,
    request: ListTransactionsRequest,
) -> ListTransactionsResponse {
    let response = ListTransactionsResponse::default();
    match list(shard, &request).await {
        Ok(states) => {
            let named = request.state_filters.into_iter();
            let unknown = BTreeSet::from_iter(named.filter(|name| !Filter::knows_state(name)));
            response
                .with_unknown_state_filters(unknown.into_iter().collect())
                .with_transaction_states(states)
        }
        Err(code) => response.with_error_code(code.code()),
    }
}

async fn list(
    shard: &Shard,
    request: &ListTransactionsRequest,
) -> Result<Vec<TransactionState>, ResponseError> {
    // A short pattern can take seconds to compile.
    let filter = match request
        .transactional_id_pattern
        .is_some()
        .then(|| request.clone())
    {
        Some(request) => aside::run(move || Filter::new(&request))
            .await
            .map_err(|_| ResponseError::CoordinatorNotAvailable)?,
        None => Filter::new(request),
    };
    let (filter, mut states) = (Arc::new(filter?), Vec::new());
    let shared = filter.clone();
    let list = move |coordinator: &mut TransactionCoordinator, (): &mut (), now_ms| {
        Ok(coordinator.list(&shared, now_ms))
    };
    for it in shard.list_coordinated((), list).await? {
        if filter.matches(&it.id) {
            let state = TransactionState::default()
                .with_transactional_id(text(it.id).into())
                .with_producer_id(it.producer_id.0.into())
                .with_transaction_state(text(it.state.name()));
            states.push(state);
        }
        yield_if_needed().await;
    }
    Ok(states)
}
