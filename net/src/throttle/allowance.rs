//! One fetcher's tokens: how large its next request is, and what it claims from the buckets.
//!
//! Every record byte of a response is paid for. That includes the batch that a source cuts off to
//! fill a request, which is useless, so a request is for one batch or for many, but not for a few.

use std::mem::{replace, take};
use std::sync::Arc;
use std::time::Duration;

use doppel_runtime::PartitionId;

use super::turns::Turns;
use super::{BURST, Claim, Lease, Rates, bytes_in};

/// A request for this many batches loses a sixty-fourth to the one that is cut off.
const MANY_BATCHES: i64 = 32;
/// Batches are fetched one at a time only if the rate leaves at least this long for each.
const SHORTEST_EXCHANGE: Duration = Duration::from_millis(2);
/// The least and the most of the rate that a busy fetcher keeps in hand, unless one batch is larger.
const SMALLEST_HOLDING: Duration = Duration::from_millis(2);
const LARGEST_HOLDING: Duration = Duration::from_millis(200);
/// On a long link it may keep two round trips' worth, up to this.
const LONG_LINK_HOLDING: Duration = Duration::from_secs(1);
/// A first request is paid for in advance, with one batch but at most this. It is more than a bucket
/// saves up, so that fetchers of large batches start one after another.
const FIRST_REQUEST: Duration = Duration::from_millis(150);
/// What a batch is taken to be before one is seen: about the most that Kafka accepts by default.
const UNKNOWN_BATCH: i64 = 1 << 20;

/// The size limits of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ask {
    pub response_bytes: i32,
    pub partition_bytes: i32,
}

/// The request that is under way, if it was sized by the present rates.
#[derive(Clone, Copy)]
struct Flight {
    asked: i64,
    received: i64,
    /// Whether the source has records for it, and so answers at once.
    is_prompt: bool,
}

#[derive(Default)]
pub struct Allowance {
    rates: Rates,
    balance: i64,
    /// Unused tokens, for the next claim to give back.
    unused: i64,
    /// Since the last grant, or the last return of a surplus.
    spent: i64,
    last_response: i64,
    /// The size of recent batches, leaning to the larger. 0 before the first.
    batch: i64,
    round_trip: Duration,
    flight: Option<Flight>,
    turns: Turns,
    /// Whether the last response had room to spare, so that parked partitions need not wait.
    had_room: bool,
    has_been_answered: bool,
    /// Cleared while there is nothing to fetch. One token is then kept, for the long poll.
    is_active: bool,
    is_dry: bool,
    is_urgent: bool,
    share: Option<f64>,
    /// Earned by the shard's own clock, and not yet enough for a request.
    earned: f64,
}

impl Allowance {
    pub fn rates(&self) -> Rates {
        self.rates
    }

    /// If not, nothing else here needs to be called.
    pub fn is_limited(&self) -> bool {
        self.rates != Rates::default()
    }

    /// Starts without tokens, debt or parked partitions. What it knows of the source is kept, unless
    /// it has had no limit and so has not been watching.
    pub fn set_rates(&mut self, rates: Rates) {
        let known = Some(take(self))
            .filter(Self::is_limited)
            .unwrap_or_default();
        *self = Self {
            rates,
            batch: known.batch,
            round_trip: known.round_trip,
            has_been_answered: known.has_been_answered,
            is_urgent: true,
            ..Self::default()
        };
    }

    /// The limits for a request that would otherwise have `most`. `None` says to wait for a lease.
    pub fn ask(&mut self, most: Ask) -> Option<Ask> {
        if self.balance < self.needed() {
            self.is_urgent |= !replace(&mut self.is_dry, true);
            self.is_active = true;
            return None;
        }
        self.is_dry = false;
        let whole = |bytes: i64| match bytes.checked_rem(self.batch) {
            Some(rest) if rest < bytes => bytes - rest,
            _ => bytes,
        };
        // A source sends its first batch whole, so one byte asks for exactly one.
        let asked = match self.is_one_at_a_time() {
            true => 1,
            false => whole(self.balance.min(most.response_bytes.into())),
        };
        let for_each = (asked / self.turns.behind().max(1) as i64).max(MANY_BATCHES * self.batch);
        self.flight = Some(Flight {
            asked,
            received: 0,
            is_prompt: self.turns.behind() > 0,
        });
        Some(Ask {
            response_bytes: asked as i32,
            partition_bytes: match asked {
                1 => most.partition_bytes,
                _ => whole(for_each.min(most.partition_bytes.into())) as i32,
            },
        })
    }

    /// Whether it has been told to wait, and need not any longer.
    pub fn can_go_on(&self) -> bool {
        self.is_dry && self.balance >= self.needed()
    }

    /// The parked partitions that the request which has just been sized is to name again.
    pub fn resume(&mut self) -> Vec<PartitionId> {
        match self.had_room || self.turns.parked() == self.turns.behind() {
            true => self.turns.next_round(self.expected() as u64),
            false => Vec::new(),
        }
    }

    /// Whether the source may hold the request until it has records. Not while parked partitions
    /// have some, nor with the tokens of a first request, which other fetchers are waiting for.
    pub fn may_wait(&self) -> bool {
        !self.is_limited() || (self.turns.parked() == 0 && self.has_been_answered)
    }

    /// Pays for records that are about to be read.
    pub fn spend(&mut self, bytes: usize) {
        if let Some(flight) = self.flight.as_mut().filter(|_| bytes > 0) {
            flight.received += bytes as i64;
            self.balance -= bytes as i64;
            self.spent += bytes as i64;
            self.is_active = true;
        }
    }

    /// Notes what a response had for a partition, and says whether to park it.
    pub fn served(
        &mut self,
        id: PartitionId,
        bytes: usize,
        last_batch: usize,
        is_behind: bool,
    ) -> bool {
        if bytes > 0 {
            self.batch = (self.batch / 2).max(last_batch as i64);
        } else if !self.has_been_answered {
            self.batch = self.batch.max(last_batch as i64);
        }
        let paid = self.flight.map_or(0, |_| bytes as u64);
        self.turns.note(id, paid, is_behind)
    }

    /// Ends an exchange, whose response began after `waited`.
    pub fn answered(&mut self, waited: Duration) {
        let Some(flight) = self.flight.take() else {
            return;
        };
        self.has_been_answered = true;
        self.last_response = flight.received;
        self.had_room = 2 * flight.received < flight.asked;
        if flight.is_prompt && flight.received > 0 {
            self.round_trip = (3 * self.round_trip + waited) / 4;
        }
        if flight.received == 0 && self.turns.behind() == 0 {
            self.go_idle();
        }
    }

    /// For a partition that leaves the fetcher.
    pub fn forget(&mut self, id: PartitionId) {
        self.turns.forget(id);
    }

    /// Gives the lease back, and parks nothing any longer.
    pub fn disconnected(&mut self) {
        (self.turns, self.flight, self.is_dry) = (Turns::default(), None, false);
        self.go_idle();
    }

    fn go_idle(&mut self) {
        self.unused += (self.balance - 1).max(0);
        self.balance = self.balance.min(1);
        (self.spent, self.share) = (0, None);
        self.is_urgent |= take(&mut self.is_active);
    }

    /// Whether its next claim should not wait for the shard's next renewal.
    pub fn is_urgent(&self) -> bool {
        self.is_urgent
    }

    pub fn has_claim(&self) -> bool {
        let has_surplus = self.is_caught_up() && self.in_hand() > self.holding(0);
        self.is_urgent || has_surplus || self.wanted() > 0
    }

    /// `None` if it is idle, and the buckets know all that they need to.
    pub fn claim(&mut self, fetcher: usize, mirror: &Arc<str>) -> Option<Claim> {
        self.is_urgent = false;
        // Kept, the surpluses of all fetchers would be spent on top of the rate when a backlog comes.
        let surplus = self.in_hand() - self.holding(self.spent);
        if self.is_caught_up() && surplus >= 0 {
            self.balance -= surplus;
            self.unused += surplus;
            self.spent = 0;
        }
        let debt = self.balance.min(0);
        self.balance -= debt;
        let returned = take(&mut self.unused) + debt;
        (self.is_limited() && (self.is_active || returned != 0)).then(|| Claim {
            fetcher,
            mirror: mirror.clone(),
            rates: self.rates,
            returned,
            want: self.wanted(),
            least: self.price() - self.in_hand(),
            partitions: self.turns.behind().max(1) * usize::from(self.is_active),
        })
    }

    pub fn take_lease(&mut self, lease: Lease) {
        if lease.rates != self.rates {
            return;
        }
        // Towards a large request it does not count: the buckets were paying off such a one.
        let is_small = self.needed() <= bytes_in(BURST, self.rate());
        let earned = take(&mut self.earned) as i64 * i64::from(is_small);
        if self.is_active {
            self.share = lease.share;
            self.add(lease.bytes + earned);
        } else if lease.bytes > 0 {
            self.unused += lease.bytes;
            self.is_urgent = true;
        }
    }

    /// Earns `elapsed` of its share, because the lease is late. If the last lease gave no share, it
    /// is one of `fetchers` equal ones.
    pub fn refill(&mut self, elapsed: Duration, fetchers: usize) {
        let share = self
            .share
            .unwrap_or(self.rate() as f64 / fetchers.max(1) as f64);
        self.earned = (self.earned + share * elapsed.as_secs_f64()).min(self.wanted() as f64);
        let bytes = self.earned as i64;
        if self.in_hand() + bytes >= self.needed() {
            self.earned -= bytes as f64;
            self.add(bytes);
        }
    }

    fn add(&mut self, bytes: i64) {
        if bytes > 0 {
            self.balance += bytes;
            self.spent = 0;
        }
    }

    fn rate(&self) -> u64 {
        self.rates.tightest().unwrap_or(0)
    }

    /// Whether it fetches records as they come, with none waiting.
    fn is_caught_up(&self) -> bool {
        self.is_active && self.has_been_answered && self.turns.behind() == 0
    }

    fn is_one_at_a_time(&self) -> bool {
        let exchange = SHORTEST_EXCHANGE.max(2 * self.round_trip);
        self.batch == 0 || self.batch >= bytes_in(exchange, self.rate())
    }

    /// The balance that a request needs. A fetcher that is behind pays before it fetches. Any other
    /// cannot know whether a batch will come, and goes into debt for it.
    fn needed(&self) -> i64 {
        let many = (MANY_BATCHES * self.batch).min(bytes_in(LARGEST_HOLDING, self.rate()));
        match self.turns.behind() {
            0 => 1,
            _ if self.is_one_at_a_time() => self.batch.max(1),
            _ => many.max(self.batch),
        }
    }

    /// What a grant should bring the tokens in hand up to.
    fn price(&self) -> i64 {
        if self.has_been_answered || self.flight.is_some() {
            return self.needed();
        }
        let batch = match self.batch {
            0 => UNKNOWN_BATCH,
            seen => seen,
        };
        let first = batch.min(bytes_in(FIRST_REQUEST, self.rate()));
        self.needed().max(first)
    }

    /// What the request that is under way is likely to bring.
    fn expected(&self) -> i64 {
        self.flight.map_or(0, |flight| flight.asked.max(self.batch))
    }

    /// The balance, less what the request that is under way has still to pay.
    fn in_hand(&self) -> i64 {
        let prompt = self.flight.filter(|flight| flight.is_prompt);
        let to_pay = prompt.map_or(0, |flight| self.expected() - flight.received);
        self.balance - to_pay.max(0)
    }

    fn wanted(&self) -> i64 {
        if !self.is_active {
            return 0;
        }
        (self.holding(self.spent) - self.in_hand()).max(0)
    }

    /// It holds twice what it has lately used, so tokens go to the fetchers that can spend them.
    fn holding(&self, spent: i64) -> i64 {
        let most = (2 * self.round_trip).clamp(LARGEST_HOLDING, LONG_LINK_HOLDING);
        let holding = (2 * spent.max(self.last_response)).clamp(
            bytes_in(SMALLEST_HOLDING, self.rate()),
            bytes_in(most, self.rate()),
        );
        // While it is behind it wants its share too, or it would miss turns between two renewals.
        let share = self.share.filter(|_| self.turns.behind() > 0);
        let holding = holding.max(bytes_in(BURST, share.unwrap_or(0.0) as u64));
        holding.max(self.price())
    }
}
