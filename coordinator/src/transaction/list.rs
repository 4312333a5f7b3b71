//! The transactional IDs that pass ListTransactions' filters.

use std::collections::HashSet;
use std::sync::Arc;

use doppel_runtime::ProducerId;
use doppel_runtime::limits::PATTERN_PROGRAM_BYTES;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ListTransactionsRequest;
use regex::{Regex, RegexBuilder};

use super::{State, Transaction, TransactionCoordinator};

/// Kafka knows these names, and lists nothing under them.
const PASSING_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];

pub struct Filter {
    states: Vec<State>,
    producers: HashSet<i64>,
    longer_than_ms: i64,
    pattern: Option<Regex>,
}

pub struct Listed {
    pub id: Arc<str>,
    pub producer_id: ProducerId,
    pub state: State,
}

impl Filter {
    pub fn new(request: &ListTransactionsRequest) -> Result<Self, ResponseError> {
        let named = &request.state_filters;
        let is_wanted =
            |state: &State| named.is_empty() || named.iter().any(|name| name == state.name());
        let compile = |pattern: &str| {
            RegexBuilder::new(pattern)
                .size_limit(PATTERN_PROGRAM_BYTES)
                .build()
        };
        // Alone first, since `a)(b` would pass inside the brackets.
        let anchor = |pattern| compile(pattern).and_then(|_| compile(&format!("^(?:{pattern})$")));
        let pattern = request
            .transactional_id_pattern
            .as_deref()
            .filter(|it| !it.is_empty());
        Ok(Self {
            states: State::ALL.into_iter().filter(is_wanted).collect(),
            producers: request.producer_id_filters.iter().map(|id| id.0).collect(),
            longer_than_ms: request.duration_filter,
            pattern: pattern
                .map(anchor)
                .transpose()
                .map_err(|_| ResponseError::InvalidRegularExpression)?,
        })
    }

    pub fn knows_state(name: &str) -> bool {
        State::ALL.map(State::name).contains(&name) || PASSING_STATES.contains(&name)
    }

    /// The pattern's part, which can be slow, and so is not the coordinator's work.
    pub fn matches(&self, id: &str) -> bool {
        self.pattern
            .as_ref()
            .is_none_or(|pattern| pattern.is_match(id))
    }

    fn passes(&self, transaction: &Transaction, now_ms: i64) -> bool {
        let age_ms = now_ms.saturating_sub(transaction.started_ms);
        self.states.contains(&transaction.state)
            && (self.producers.is_empty() || self.producers.contains(&transaction.producer.id.0))
            && (self.longer_than_ms < 0 || age_ms > self.longer_than_ms)
    }
}

impl TransactionCoordinator {
    /// All but [`Filter::matches`] has been applied.
    pub fn list(&self, filter: &Filter, now_ms: i64) -> Vec<Listed> {
        let passed = self
            .transactions
            .iter()
            .filter(|(_, it)| filter.passes(it, now_ms));
        let listed = passed.map(|(id, transaction)| Listed {
            id: id.clone(),
            producer_id: transaction.producer.id,
            state: transaction.state,
        });
        listed.collect()
    }
}
