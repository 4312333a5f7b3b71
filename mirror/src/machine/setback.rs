//! What a halted fetch means: wait for it to pass, try a limited number of times, have the logs
//! compared, or fail.

use std::ops::Range;

use doppel_net::admin::OffsetRange;
use doppel_net::error_name;
use doppel_replica::fetcher::{Halt, backoff, reconnect_backoff};
use doppel_runtime::Offset;
use doppel_storage::StorageError;
use doppel_storage::batch::BatchError;
use kafka_protocol::ResponseError;

use super::{Machine, RetryPolicy};
use crate::Realigned;
use crate::source_view::Lead;
use crate::state::Failure;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    /// A leader is moving or a disk is full. It is tried for ever.
    Passing,
    Counted,
    /// Its cause gives the remedy too.
    Final,
}

/// A halted fetch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scene {
    pub(crate) lead: Lead,
    pub(crate) start: Offset,
    pub(crate) end: Offset,
}

/// A reason to think that the logs differ. Nothing is fetched until they have been compared.
#[derive(Clone, Debug)]
pub(super) struct Doubt {
    scene: Scene,
    reason: Reason,
    /// Set while the answer is awaited.
    pub(super) question: Option<u64>,
}

#[derive(Clone, Debug)]
enum Reason {
    Mismatch(String),
    /// The source's log starts here, past the last local batch. To follow it unasked could drop a tail
    /// that the source never had.
    Overtaken(Offset),
    /// The source has compacted the last local batch, so the fetcher had nothing to compare.
    Unmatched,
}

#[derive(Clone, Debug)]
pub(super) struct Setback {
    kind: Kind,
    cause: String,
    attempts: u32,
    /// Where it happened, and when to try there again. Another leader is tried at once.
    lead: Lead,
    waits_ms: Range<i64>,
    /// The log's end at the time. Once it has grown, the setback is over.
    end: Offset,
    /// Whether an answer without records shows that it is over too.
    ends_on_answer: bool,
}

impl Setback {
    pub(super) fn failure(&self, policy: RetryPolicy) -> Option<Failure> {
        let (cause, attempts) = (&self.cause, self.attempts);
        let message = match self.kind {
            Kind::Final => cause.clone(),
            Kind::Counted if attempts > policy.attempts => {
                format!(
                    "{cause}. Mend that and run `doppel mirror recover`, or fail over with `doppel mirror \
                     stop NAME --topics TOPIC`"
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
    pub(crate) fn halted(&mut self, halt: Halt, scene: Scene, now_ms: i64) -> bool {
        self.halted = true;
        let (end, is_refusal) = (scene.end, matches!(halt, Halt::Refused(_)));
        let (kind, cause) = match halt {
            Halt::EpochAhead(epoch) => {
                self.batch_epoch = self.batch_epoch.max(epoch);
                return true;
            }
            Halt::OutOfRange {
                offset,
                source_start,
            } if offset < source_start => {
                match scene.start < end {
                    true => self.suspect(scene, Reason::Overtaken(source_start)),
                    false => {
                        (self.source_start, self.agreed_with) =
                            (Some(source_start), Some(scene.lead))
                    }
                }
                return false;
            }
            Halt::Unmatched => {
                self.suspect(scene, Reason::Unmatched);
                return false;
            }
            Halt::Compacted { to } => {
                self.compacted = Some(OffsetRange { from: end, to });
                return false;
            }
            Halt::OutOfRange { .. } | Halt::Shorter => {
                let cause = format!(
                    "the source's log ends before this one, which ends at offset {end}; it is behind, has lost records, or has created the topic again"
                );
                self.suspect(scene, Reason::Mismatch(cause));
                return true;
            }
            Halt::Diverged(offset) => {
                let cause =
                    format!("the source's log differs from this one at or before offset {offset}");
                self.suspect(scene, Reason::Mismatch(cause));
                return true;
            }
            Halt::Refused(code) if code == ResponseError::TopicAuthorizationFailed.code() => {
                let error = error_name(code);
                let cause = format!("the source answered {error}; allow Read on the topic there");
                (Kind::Counted, cause)
            }
            Halt::Refused(code) => (
                kind_of(code),
                format!("the source answered {}", error_name(code)),
            ),
            Halt::BadBatch(error @ (BatchError::Magic { .. } | BatchError::TooLarge { .. })) => {
                let remedy = "`doppel mirror start NAME --from` begins past them, and `doppel mirror \
                    recover` goes on once the source's log starts after them. The records here are \
                    kept; `doppel mirror stop NAME --topics TOPIC` makes them writable";
                (Kind::Final, format!("{error}; {remedy}"))
            }
            Halt::BadBatch(error) => (Kind::Counted, format!("at the source, {error}")),
            Halt::Storage(error @ StorageError::Full { .. }) => (Kind::Passing, error.to_string()),
            Halt::Storage(error) => (Kind::Counted, error.to_string()),
        };
        self.set_back((kind, cause), scene, is_refusal, now_ms);
        is_refusal
    }

    fn suspect(&mut self, scene: Scene, reason: Reason) {
        self.doubt = Some(Doubt {
            scene,
            reason,
            question: None,
        });
    }

    pub(super) fn asked(&mut self, question: u64) {
        self.questions = question;
        if let Some(doubt) = &mut self.doubt {
            doubt.question = Some(question);
        }
    }

    /// For a machine that has moved to where no answer can reach it.
    pub(crate) fn ask_again(&mut self) {
        if let Some(doubt) = &mut self.doubt {
            doubt.question = None;
        }
    }

    pub(crate) fn realigned(&mut self, question: u64, outcome: Realigned, now_ms: i64) {
        let Some(doubt) = self.doubt.take_if(|it| it.question == Some(question)) else {
            return;
        };
        let setback = match (outcome, doubt.reason) {
            (Realigned::Cut, _) => return,
            (Realigned::Agrees, Reason::Overtaken(start)) => {
                (self.source_start, self.agreed_with) = (Some(start), Some(doubt.scene.lead));
                return;
            }
            (Realigned::Agrees, Reason::Unmatched) => {
                self.agreed_with = Some(doubt.scene.lead);
                return;
            }
            // A new leader may only be behind, so this alone never condemns anything.
            (Realigned::Agrees, Reason::Mismatch(cause)) => (Kind::Counted, cause),
            (Realigned::Undecided(why), _) => (Kind::Passing, why),
            (Realigned::Refused(why), _) => (Kind::Final, why),
        };
        self.set_back(setback, doubt.scene, true, now_ms);
    }

    fn set_back(
        &mut self,
        (kind, cause): (Kind, String),
        Scene { lead, end, .. }: Scene,
        ends_on_answer: bool,
        now_ms: i64,
    ) {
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
            waits_ms: now_ms..now_ms.saturating_add(wait.as_millis() as i64),
            end,
            ends_on_answer,
        });
    }

    /// Forgets a setback that is over, now that the log ends at `end`.
    pub(crate) fn progressed(&mut self, end: Offset) {
        let answered = self.aligned && !self.halted;
        self.setback
            .take_if(|last| end > last.end || (answered && last.ends_on_answer));
    }

    /// The cause of the setback that is being retried, and how often it has happened.
    pub(crate) fn setback(&self) -> Option<(&str, u32)> {
        match (&self.setback, self.doubt.as_ref().map(|it| &it.reason)) {
            (Some(setback), _) => Some((&setback.cause, setback.attempts)),
            (None, Some(Reason::Mismatch(cause))) => Some((cause, 0)),
            (None, _) => None,
        }
    }

    /// When the wait ends, if there is one. A clock that has been set back to before it ends it too.
    pub(super) fn retry_at(&self, lead: Lead, now_ms: i64) -> Option<i64> {
        let is_waiting = |last: &&Setback| last.lead == lead && last.waits_ms.contains(&now_ms);
        self.setback
            .as_ref()
            .filter(is_waiting)
            .map(|last| last.waits_ms.end)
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
