//! A member's verdicts on the records that it holds. Those of one request apply whole or not at all.

use std::ops::Range;
use std::time::Instant;

use doppel_cluster::ShareTerms;
use doppel_runtime::Offset;
use kafka_protocol::ResponseError::{self, InvalidRecordState, InvalidRequest};

use super::{Lock, SharePartition, State};

/// Its code, and its cause.
type Refusal = (ResponseError, String);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acknowledgement {
    /// The offset has no record.
    Gap,
    Accept,
    Release,
    Reject,
    Renew,
}

/// For one partition. The ranges ascend, and do not overlap.
#[derive(Clone, Debug, Default)]
pub struct Acknowledgements(Vec<(Range<Offset>, Acknowledgement)>);

impl Acknowledgements {
    /// Adds a batch as it is on the wire: with one type for all its offsets, or one for each.
    pub fn push(
        &mut self,
        first: i64,
        last: i64,
        types: &[i8],
        is_renewal: bool,
    ) -> Result<(), Refusal> {
        use Acknowledgement::{Accept, Gap, Reject, Release, Renew};
        let invalid = |cause: &str| Err((InvalidRequest, cause.to_owned()));
        let next = self.0.last().map_or(-1, |(offsets, _)| offsets.end.0);
        if first > last || first < next {
            return invalid("the acknowledged ranges must ascend, and must not overlap");
        }
        if types.len() != 1 && last.checked_sub(first) != Some(types.len() as i64 - 1) {
            return invalid("a range needs one type of acknowledgement, or one for each offset");
        }
        let mut start = Offset(first);
        for alike in types.chunk_by(i8::eq) {
            let kind = match alike[0] {
                0 => Gap,
                1 => Accept,
                2 => Release,
                3 => Reject,
                4 if is_renewal => Renew,
                _ => {
                    return invalid(
                        "a type of acknowledgement is unknown, or not for this request",
                    );
                }
            };
            let end = match types.len() {
                1 => Offset(last) + 1,
                _ => start + alike.len() as i64,
            };
            self.0.push((start..end, kind));
            start = end;
        }
        Ok(())
    }

    /// Then nothing of them is stored.
    pub fn only_renew(&self) -> bool {
        self.0.iter().all(|it| it.1 == Acknowledgement::Renew)
    }
}

impl SharePartition {
    /// As in Kafka, offsets before the start are passed over, whoever held them.
    pub fn acknowledge(
        &mut self,
        member: &str,
        acknowledgements: &Acknowledgements,
        now: Instant,
        terms: &ShareTerms,
    ) -> Result<(), Refusal> {
        let mut changes = Vec::new();
        for (offsets, kind) in &acknowledgements.0 {
            // The greatest offset has no end, so its range is empty.
            if !self.spans.is_empty() && offsets.end > self.end() {
                let cause = format!("no record from offset {} on has been delivered", self.end());
                return Err((InvalidRequest, cause));
            } else if offsets.is_empty() {
                return Err(not_held(offsets.start));
            }
            for (offsets, state) in self.parts(offsets.clone()) {
                let lock = match state {
                    State::Acquired(lock) if *lock.holder.member == *member => lock,
                    _ => return Err(not_held(offsets.start)),
                };
                let state = match kind {
                    Acknowledgement::Release => lock.released(terms),
                    Acknowledgement::Renew if terms.may_renew => State::Acquired(Lock {
                        until: now + terms.lock_duration,
                        ..lock.clone()
                    }),
                    Acknowledgement::Renew => {
                        let cause = "the group has share.renew.acknowledge.enable=false";
                        return Err((InvalidRecordState, cause.to_owned()));
                    }
                    Acknowledgement::Gap | Acknowledgement::Accept | Acknowledgement::Reject => {
                        State::Done
                    }
                };
                changes.push((offsets, state));
            }
        }
        self.rewrite(changes);
        Ok(())
    }
}

fn not_held(offset: Offset) -> Refusal {
    let cause = format!(
        "the member does not hold offset {offset}; if its lock has run out, acknowledge sooner or raise \
         share.record.lock.duration.ms"
    );
    (InvalidRecordState, cause)
}
