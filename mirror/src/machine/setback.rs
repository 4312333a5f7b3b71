//! What a halted fetch means: wait for it to pass, try a limited number of times, or fail.

use doppel_net::admin::OffsetRange;
use doppel_net::error_name;
use doppel_replica::fetcher::{Halt, backoff, reconnect_backoff};
use doppel_runtime::Offset;
use doppel_storage::StorageError;
use doppel_storage::batch::BatchError;
use kafka_protocol::ResponseError;

use super::{Machine, RetryPolicy};
use crate::source_view::Lead;
use crate::state::Failure;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    /// A leader is moving or a disk is full. It is tried for ever.
    Passing,
    Counted,
    Final,
}

#[derive(Clone, Debug)]
pub(super) struct Setback {
    kind: Kind,
    cause: String,
    attempts: u32,
    /// Where it happened, and when to try there again. Another leader is tried at once.
    lead: Lead,
    retry_at_ms: i64,
    /// The log's end at the time. Once it has grown, the setback is over.
    end: Offset,
    /// Whether an answer without records shows that it is over too.
    ends_on_answer: bool,
}

impl Setback {
    pub(super) fn failure(&self, policy: RetryPolicy) -> Option<Failure> {
        let (cause, attempts) = (&self.cause, self.attempts);
        let message = match self.kind {
            Kind::Final => format!(
                "{cause}. The records here are kept; `doppel mirror stop` makes them writable"
            ),
            Kind::Counted if attempts > policy.attempts => {
                format!(
                    "{cause}. Mend that and run `doppel mirror recover`, or fail over with `doppel mirror stop`"
                )
            }
            Kind::Counted | Kind::Passing => return None,
        };
        let attempts = attempts.min(policy.attempts);
        Some(Failure { message, attempts })
    }
}

impl Machine {
    /// Notes that the fetcher has let go. Says whether the source's leaders should be looked up.
    pub(crate) fn halted(&mut self, halt: Halt, lead: Lead, end: Offset, now_ms: i64) -> bool {
        self.halted = true;
        let ends_on_answer = matches!(
            halt,
            Halt::Refused(_) | Halt::OutOfRange { .. } | Halt::Shorter
        );
        let look_up = ends_on_answer;
        let (kind, cause) = match halt {
            Halt::EpochAhead(epoch) => {
                self.batch_epoch = self.batch_epoch.max(epoch);
                return true;
            }
            Halt::OutOfRange {
                offset,
                source_start,
            } if offset < source_start => {
                self.source_start = Some(source_start);
                return false;
            }
            Halt::Compacted { to } => {
                self.compacted = Some(OffsetRange { from: end, to });
                return false;
            }
            // A new leader may only be behind, so this alone never condemns anything.
            Halt::OutOfRange { .. } | Halt::Shorter => (
                Kind::Counted,
                format!(
                    "the source's log ends before this one, which ends at offset {end}; it is behind, has lost records, or has created the topic again"
                ),
            ),
            Halt::Refused(code) => (
                kind_of(code),
                format!("the source answered {}", error_name(code)),
            ),
            Halt::Diverged(offset) => (
                Kind::Final,
                format!(
                    "the source's log differs from this one at or before offset {offset}, as after an unclean leader election there"
                ),
            ),
            Halt::BadBatch(error @ (BatchError::Magic { .. } | BatchError::TooLarge { .. })) => {
                let remedy =
                    "`doppel mirror recover` goes on once the source's log starts after them";
                (Kind::Final, format!("{error}; {remedy}"))
            }
            Halt::BadBatch(error) => (Kind::Counted, format!("at the source, {error}")),
            Halt::Storage(error @ StorageError::Full { .. }) => (Kind::Passing, error.to_string()),
            Halt::Storage(error) => (Kind::Counted, error.to_string()),
        };
        let before = self
            .setback
            .as_ref()
            .filter(|last| last.end == end && last.kind == kind);
        let attempts = before.map_or(0, |last| last.attempts).saturating_add(1);
        let wait = match kind {
            Kind::Passing => reconnect_backoff(attempts),
            Kind::Counted | Kind::Final => backoff(
                self.policy.first_backoff,
                self.policy.longest_backoff,
                attempts,
            ),
        };
        self.setback = Some(Setback {
            kind,
            cause,
            attempts,
            lead,
            retry_at_ms: now_ms.saturating_add(wait.as_millis() as i64),
            end,
            ends_on_answer,
        });
        look_up
    }

    /// Forgets a setback that is over, now that the log ends at `end`.
    pub(crate) fn progressed(&mut self, end: Offset) {
        let answered = self.aligned && !self.halted;
        self.setback
            .take_if(|last| end > last.end || (answered && last.ends_on_answer));
    }

    /// The cause of the setback that is being retried, and how often it has happened.
    pub(crate) fn setback(&self) -> Option<(&str, u32)> {
        let setback = self.setback.as_ref()?;
        Some((&setback.cause, setback.attempts))
    }

    pub(super) fn retry_at(&self, lead: Lead) -> Option<i64> {
        let setback = self.setback.as_ref().filter(|last| last.lead == lead);
        setback.map(|last| last.retry_at_ms)
    }
}

fn kind_of(code: i16) -> Kind {
    use ResponseError::*;
    match ResponseError::try_from_code(code) {
        // A broker that is starting does not know its topics yet.
        Some(
            NotLeaderOrFollower
            | LeaderNotAvailable
            | ReplicaNotAvailable
            | FencedLeaderEpoch
            | UnknownLeaderEpoch
            | OffsetNotAvailable
            | KafkaStorageError
            | RequestTimedOut
            | UnknownTopicOrPartition
            | UnknownTopicId
            | InconsistentTopicId,
        ) => Kind::Passing,
        _ => Kind::Counted,
    }
}
