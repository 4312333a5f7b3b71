//! The search for the last batch that two logs share.
//!
//! Two logs are one history up to some offset and differ from there on, so any one comparison rules out
//! a side of the range. Good guesses make that two or three comparisons, and bisection is the fallback.

use std::cmp::Ordering;

use bytes::Bytes;
use doppel_replica::fetcher::{Likeness, compare_batches};
use doppel_runtime::{LeaderEpoch, Offset};
use doppel_storage::batch::{Checked, Header};

use super::outline::{LogOutline, SourceOutline};

/// After this many mismatches the epochs have shown themselves to be a poor guide.
const GUIDED_ROUNDS: usize = 3;

/// A whole batch whose CRC holds.
#[derive(Clone, Debug)]
pub(super) struct Batch {
    pub(super) checked: Checked,
    pub(super) bytes: Bytes,
}

impl Batch {
    pub(super) fn header(&self) -> &Header {
        &self.checked.header
    }
}

/// A partition's log here and at the source. An error says why one could not be read.
pub(super) trait Logs {
    /// The batch that holds `offset`, or else the next.
    async fn ours(&mut self, offset: Offset) -> Result<Option<Batch>, String>;

    /// The same at the source, for an offset in its range.
    async fn theirs(&mut self, offset: Offset) -> Result<Option<Batch>, String>;

    /// The source's newest epoch up to `epoch`, and where it ends. `None` if it will not or cannot say.
    async fn epoch_end(
        &mut self,
        epoch: LeaderEpoch,
    ) -> Result<Option<(LeaderEpoch, Offset)>, String>;
}

/// Between the two lies no offset that both logs hold, except in batches that prove nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Compared {
    /// The end of the last batch that is the same on both sides.
    pub(super) common: Option<Offset>,
    pub(super) conflict: Option<Conflict>,
}

/// The first place where the logs hold different batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Conflict {
    pub(super) offset: Offset,
    pub(super) our_epoch: LeaderEpoch,
    pub(super) their_epoch: LeaderEpoch,
}

impl Compared {
    /// Whether the batches allow that the logs part at `offset`.
    pub(super) fn allows_fork_at(&self, offset: Offset) -> bool {
        self.common.is_none_or(|common| common <= offset)
            && self.conflict.is_none_or(|it| offset <= it.offset)
    }
}

enum Probe {
    Same {
        end: Offset,
    },
    /// With the first offset that both batches hold.
    Different(Conflict, Offset),
    Nothing,
}

pub(super) async fn search(
    logs: &mut impl Logs,
    ours: &LogOutline,
    theirs: &SourceOutline,
) -> Result<Compared, String> {
    // All before `from` is common, and nothing from `to` on is.
    let mut from = ours.start.max(theirs.range.from);
    let mut to = ours.batches_end().min(theirs.range.to);
    // The last is tried first. Of two failovers the later is likelier to be the fork.
    let failovers = [ours.failover(), theirs.failover].into_iter().flatten();
    let failover = failovers.map(|it| it.offset).filter(|&it| it < to).max();
    let mut guesses = vec![to + -1];
    guesses.extend(failover.into_iter().flat_map(around));

    let (mut compared, mut rounds) = (Compared::default(), 0);
    while from < to {
        let guess = std::iter::from_fn(|| guesses.pop()).find(|it| (from..to).contains(it));
        let offset = guess.unwrap_or(from + (to - from) / 2);
        match probe(logs, offset, to).await? {
            Probe::Same { end } => (from, compared.common) = (end, Some(end)),
            Probe::Nothing => to = offset,
            Probe::Different(conflict, overlap) => {
                (to, compared.conflict) = (offset.min(overlap), Some(conflict));
                rounds += 1;
                if from < to && rounds <= GUIDED_ROUNDS {
                    guesses.extend(around(fork_by_epochs(logs, ours, conflict).await?));
                }
            }
        }
    }
    Ok(compared)
}

/// The two comparisons that confirm a fork, in the order of a stack.
fn around(fork: Offset) -> [Offset; 2] {
    [fork, fork + -1]
}

/// Compares the first two batches that overlap in `offset..to` and prove something.
async fn probe(logs: &mut impl Logs, mut offset: Offset, to: Offset) -> Result<Probe, String> {
    while offset < to {
        let Some(ours) = logs.ours(offset).await? else {
            break;
        };
        offset = offset.max(ours.header().base_offset);
        if offset >= to {
            break;
        }
        let Some(theirs) = logs.theirs(offset).await? else {
            break;
        };
        let (here, there) = (ours.header(), theirs.header());
        if there.base_offset >= here.next_offset() {
            offset = there.base_offset;
            continue;
        }
        match compare_batches(&ours.bytes, &theirs.bytes).map_err(|error| error.to_string())? {
            Likeness::Unproven => offset = here.next_offset(),
            Likeness::Same => {
                let end = here.next_offset();
                return Ok(Probe::Same { end });
            }
            Likeness::Different => {
                let conflict = Conflict {
                    offset: here.base_offset.min(there.base_offset),
                    our_epoch: here.leader_epoch,
                    their_epoch: there.leader_epoch,
                };
                let overlap = here.base_offset.max(there.base_offset);
                return Ok(Probe::Different(conflict, overlap));
            }
        }
    }
    Ok(Probe::Nothing)
}

/// Where the logs part if their epochs tell the truth.
async fn fork_by_epochs(
    logs: &mut impl Logs,
    ours: &LogOutline,
    conflict: Conflict,
) -> Result<Offset, String> {
    let our_start = ours.start_of(conflict.our_epoch);
    Ok(match conflict.our_epoch.cmp(&conflict.their_epoch) {
        Ordering::Greater => ours.end_of(conflict.their_epoch),
        // Both sides began an epoch with this number.
        Ordering::Equal => our_start,
        Ordering::Less => match logs.epoch_end(conflict.our_epoch).await? {
            Some((epoch, end)) => end.min(ours.end_of(epoch)),
            None => our_start,
        },
    })
}
