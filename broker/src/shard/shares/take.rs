//! Reads one partition for a member, and locks what it gets.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use doppel_coordinator::share_partition::{Acquired, Appetite, Offer};
use doppel_net::Isolation;
use doppel_replica::{Portion, Refused, Watcher};
use doppel_runtime::PartitionId;

use super::Sharer;
use super::queue::{Queue, Stage};
use crate::shard::Shard;

/// What a read may take beyond its estimate. The disk is read in larger pieces than a member wants, so
/// without an estimate most would be read many times.
const SLACK_BYTES: usize = 64 << 10;

/// What a fetch still wants, on its way from shard to shard.
#[derive(Clone)]
pub(crate) struct Wish {
    pub(crate) sharer: Sharer,
    pub(crate) watcher: Arc<Watcher>,
    pub(crate) appetite: Appetite,
    /// Less is not taken, unless no more could be.
    pub(crate) least_bytes: usize,
}

pub(crate) enum Taken {
    /// The watcher hears when that may have changed. With the reason, if the member should learn it.
    Nothing(Option<Refused>),
    /// There are only so many bytes.
    TooLittle(usize),
    /// The records may be none. With `is_due` the partition should be asked again without a wait.
    Records {
        acquired: Vec<Acquired>,
        pieces: Vec<Bytes>,
        is_due: bool,
    },
}

impl Shard {
    /// The session has had the partition `since`. Before that the group may have been empty, and an operator
    /// or a sync may have moved its start offset.
    pub(crate) async fn take_records(
        self: &Rc<Self>,
        id: PartitionId,
        since: Instant,
        wish: &mut Wish,
    ) -> Result<Taken, Refused> {
        let queue = self.open_queue(id, &wish.sharer)?;
        let isolation = match wish.sharer.terms.is_read_committed {
            true => Isolation::ReadCommitted,
            false => Isolation::ReadUncommitted,
        };
        let _turn = queue.turn.lock().await;
        // Before anything is looked at, so that no change falls in between.
        let readable = queue.partition.watch(&wish.watcher, isolation)?;
        queue.watchers.add(&wish.watcher);
        match &*queue.stage.borrow() {
            Stage::Claiming => return Ok(Taken::Nothing(None)),
            // It went while this waited for its turn, and wakes nobody any more.
            Stage::Ended(_) if !self.shares.has(&queue) => {
                return Ok(Taken::Records {
                    acquired: Vec::new(),
                    pieces: Vec::new(),
                    is_due: true,
                });
            }
            Stage::Ended(refusal) => return Ok(Taken::Nothing(refusal.clone())),
            Stage::Open(_) if !queue.is_confirmed(since) => {
                queue.is_doubted.set(true);
                queue.store_soon();
                return Ok(Taken::Nothing(None));
            }
            Stage::Open(_) => {}
        }
        let (records, terms) = (wish.appetite.records, wish.sharer.terms);
        let wanted = |count| {
            let wanted = queue.change(|it| {
                it.skip_to(readable.start);
                it.wanted(count, &terms)
            });
            wanted.flatten().filter(|it| it.start < readable.end)
        };
        let Some(offsets) = wanted(records) else {
            return Ok(Taken::Nothing(None));
        };
        let estimate = queue
            .bytes_an_offset
            .get()
            .saturating_mul((offsets.end - offsets.start) as usize);
        let max_bytes = wish
            .appetite
            .bytes
            .min(estimate.saturating_add(estimate / 8 + SLACK_BYTES));
        let portion = (queue.partition).read_portion(offsets.clone(), max_bytes, isolation);
        let portion = portion.await?;
        if portion.next <= offsets.start {
            return Ok(Taken::Nothing(None));
        }
        let offers = offers_of(&portion, &queue);
        queue.change(|it| it.pass_over_holes(offsets.start..portion.next, &offers));
        let bytes = offers
            .iter()
            .filter(|it| it.has_records)
            .map(|it| it.bytes)
            .sum();
        if bytes < wish.least_bytes && portion.next >= readable.end && portion.next < offsets.end {
            return Ok(Taken::TooLittle(bytes));
        }
        let (holder, appetite) = (&wish.sharer.holder, &mut wish.appetite);
        let grant =
            queue.change(|it| it.acquire(holder, &offers, appetite, Instant::now(), &terms));
        let grant = grant.unwrap_or_default();
        if !grant.acquired.is_empty() {
            wish.least_bytes = 0;
            queue.changed.raise();
        }
        Ok(Taken::Records {
            pieces: portion.cut(
                grant
                    .offers
                    .iter()
                    .map(|&it| portion.batches[it].bytes.clone()),
            ),
            acquired: grant.acquired,
            is_due: wanted(1).is_some(),
        })
    }
}

fn offers_of(portion: &Portion, queue: &Queue) -> Vec<Offer> {
    if let Some((first, last)) = portion.batches.first().zip(portion.batches.last()) {
        let offsets = (last.offsets.end - first.offsets.start).max(1) as usize;
        queue.bytes_an_offset.set(last.bytes.end.div_ceil(offsets));
    }
    let offers = portion.batches.iter().map(|it| Offer {
        offsets: it.offsets.clone(),
        bytes: it.bytes.len(),
        has_records: it.has_records,
    });
    offers.collect()
}
