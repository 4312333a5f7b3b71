//! A fetcher under a throttle: it waits for its allowance, leaves out the partitions that have had
//! their turn, and meanwhile keeps their lag up to date. Without a rate, each step is one check.

use std::cell::Ref;
use std::rc::Rc;
use std::time::{Duration, Instant};

use doppel_net::throttle::{Allowance, Ask, Rates};
use doppel_net::{ClientError, Connection, Isolation, LATEST};
use doppel_runtime::{Network, ShardNetwork};

use super::{Fetcher, Halt, Slot};

/// How often the source is asked for the ends of partitions that no Fetch names.
const END_INTERVAL: Duration = Duration::from_secs(1);
/// With very many of them it is asked less often, since that traffic is not throttled.
const END_INTERVAL_A_PARTITION: Duration = Duration::from_micros(500);

/// The times of one connection.
#[derive(Default)]
pub(super) struct Pauses {
    /// Since when it has been waiting for tokens.
    dry_since: Option<Instant>,
    ends_asked_at: Option<Instant>,
}

impl Fetcher {
    /// Takes effect with the next request, and ends a wait for tokens.
    pub fn set_rates(&self, rates: Rates) {
        if self.allowance.borrow().rates() == rates {
            return;
        }
        self.allowance.borrow_mut().set_rates(rates);
        let slots = &mut *self.slots.borrow_mut();
        for (&id, slot) in &slots.by_id {
            if slot.parked.replace(false) {
                slots.plan.resume(id);
            }
            self.note_served(slot, 0);
        }
        self.on_claim.raise();
        self.nudged.raise();
    }

    pub fn allowance(&self) -> Ref<'_, Allowance> {
        self.allowance.borrow()
    }

    /// For the shard to take a claim or bring a lease. A fetcher that waits then looks again.
    pub fn renew<T>(&self, change: impl FnOnce(&mut Allowance) -> T) -> T {
        let allowance = &mut *self.allowance.borrow_mut();
        let result = change(allowance);
        if allowance.can_go_on() {
            self.nudged.raise();
        }
        result
    }

    /// Does nothing without a throttle.
    pub(super) fn with_allowance<T>(&self, change: impl FnOnce(&mut Allowance) -> T) -> Option<T> {
        let allowance = &mut *self.allowance.borrow_mut();
        if !allowance.is_limited() {
            return None;
        }
        let before = (allowance.has_claim(), allowance.is_urgent());
        let result = change(allowance);
        if (allowance.has_claim(), allowance.is_urgent()) != before {
            self.on_claim.raise();
        }
        Some(result)
    }

    /// The limits of the next request, or `None` after a wait, when anything may have changed.
    pub(super) async fn size_request(
        &self,
        connection: &mut Connection<ShardNetwork>,
        most: Ask,
        pauses: &mut Pauses,
    ) -> Result<Option<Ask>, ClientError> {
        if !self.allowance.borrow().is_limited() {
            return Ok(Some(most));
        }
        let (now, count) = (Instant::now(), self.slots.borrow().by_id.len());
        let interval = END_INTERVAL.max(END_INTERVAL_A_PARTITION * count as u32);
        let due_at = *pauses.ends_asked_at.get_or_insert(now) + interval;
        if now >= due_at {
            let is_silent = pauses
                .dry_since
                .is_some_and(|since| now - since >= interval / 2);
            self.ask_for_ends(connection, is_silent).await?;
            pauses.ends_asked_at = Some(Instant::now());
            return Ok(None);
        }
        let Some(ask) = self
            .with_allowance(|allowance| allowance.ask(most))
            .flatten()
        else {
            pauses.dry_since.get_or_insert(now);
            ShardNetwork::timeout(due_at - now, self.nudged.next()).await;
            self.tally.throttled_here.update(|all| all + now.elapsed());
            return Ok(None);
        };
        pauses.dry_since = None;
        let slots = &mut *self.slots.borrow_mut();
        for id in self.allowance.borrow_mut().resume() {
            slots.by_id[&id].parked.set(false);
            slots.plan.resume(id);
        }
        Ok(Some(ask))
    }

    /// Notes that a response had `bytes` for a slot, and parks it if that was its turn.
    pub(super) fn note_served(&self, slot: &Slot, bytes: usize) {
        let id = slot.assignment.partition.id;
        let is_parked = self.with_allowance(|allowance| {
            let last_batch = slot.assignment.log.last_batch().map_or(0, |last| last.size);
            let heard = slot.heard.get().filter(|heard| heard.is_current);
            let is_behind = heard.is_some_and(|heard| heard.behind_since_ms.is_some());
            slot.active.get() && allowance.served(id, bytes, last_batch, is_behind)
        });
        if is_parked == Some(true) {
            slot.parked.set(true);
            self.slots.borrow_mut().plan.park(id);
        }
    }

    /// Asks for the high watermarks of the parked slots, or of `all`. It cannot be a Fetch, which
    /// brings a batch however little it asks for.
    async fn ask_for_ends(
        &self,
        connection: &mut Connection<ShardNetwork>,
        all: bool,
    ) -> Result<(), ClientError> {
        // Only a Fetch can show that a partition is aligned, so it has the first word.
        let is_due = |slot: &&Rc<Slot>| {
            (all || slot.parked.get()) && slot.heard.get().is_some_and(|heard| heard.is_current)
        };
        let slots = Vec::from_iter(self.slots.borrow().by_id.values().filter(is_due).cloned());
        // Nothing shows a follower's lag.
        if slots.is_empty() || self.options().follower.is_some() {
            return Ok(());
        }
        let partitions = slots.iter().map(|slot| &slot.assignment.partition);
        let partitions = Vec::from_iter(partitions.map(|it| (it.topic.clone(), it.id.index)));
        let ends = connection
            .list_offsets(&partitions, LATEST, Isolation::ReadUncommitted)
            .await?;
        for (slot, end) in slots.iter().zip(ends) {
            match end.error_code {
                0 if slot.active.get() => {
                    slot.hear(end.offset);
                    self.note_served(slot, 0);
                }
                0 => {}
                code => self.halt(slot, Halt::Refused(code)),
            }
        }
        Ok(())
    }
}
