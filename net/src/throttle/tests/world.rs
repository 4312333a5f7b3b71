//! Shards, a control core and a source that serves as Kafka does, on a virtual clock.

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::{Duration, Instant};

use doppel_runtime::{PartitionId, ShardId, TopicId};

use crate::throttle::{Allowance, Ask, BURST, Buckets, Claim, RENEWAL_INTERVAL, Rates};

const STEP: Duration = Duration::from_micros(500);
const LONG_POLL: Duration = Duration::from_millis(500);
const MOST: Ask = Ask {
    response_bytes: 50 << 20,
    partition_bytes: 8 << 20,
};

pub struct Partition {
    sizes: RangeInclusive<usize>,
    next_size: usize,
    /// Of the last batch in its log, or 0.
    pub last_size: usize,
    /// The batches that wait at the source.
    pub backlog: u64,
    /// Of whole batches.
    pub stored: usize,
}

pub struct Fetcher {
    shard: usize,
    mirror: Arc<str>,
    allowance: Allowance,
    pub round_trip: Duration,
    pub partitions: Vec<Partition>,
    /// The source's session. A partition that is served goes last.
    session: VecDeque<usize>,
    request: Option<(Duration, Ask)>,
}

#[derive(Default)]
struct Shard {
    renewed_at: Duration,
    /// The call that the control core has not answered yet, with its metadata version.
    call: Option<(u64, Vec<Claim>)>,
}

pub struct World {
    start: Instant,
    pub now: Duration,
    rng: fastrand::Rng,
    buckets: Buckets,
    version: u64,
    shards: Vec<Shard>,
    pub fetchers: Vec<Fetcher>,
    pub control_is_busy: bool,
    pub calls: usize,
    /// Each response's time and record bytes, cut-off batches included.
    responses: Vec<(Duration, usize)>,
}

fn id(index: usize) -> PartitionId {
    PartitionId {
        topic: TopicId::default(),
        index: index as i32,
    }
}

impl World {
    pub fn new(seed: u64, shards: usize) -> Self {
        let start = Instant::now();
        Self {
            start,
            now: Duration::ZERO,
            rng: fastrand::Rng::with_seed(seed),
            buckets: Buckets::new(start),
            version: 0,
            shards: (0..shards).map(|_| Shard::default()).collect(),
            fetchers: Vec::new(),
            control_is_busy: false,
            calls: 0,
            responses: Vec::new(),
        }
    }

    /// Adds a fetcher with an endless partition for each range of batch sizes.
    pub fn add(
        &mut self,
        shard: usize,
        mirror: &str,
        sizes: &[RangeInclusive<usize>],
    ) -> &mut Fetcher {
        let partitions = sizes.iter().map(|sizes| Partition {
            sizes: sizes.clone(),
            next_size: self.rng.usize(sizes.clone()),
            last_size: 0,
            backlog: u64::MAX,
            stored: 0,
        });
        self.fetchers.push(Fetcher {
            shard,
            mirror: mirror.into(),
            allowance: Allowance::default(),
            round_trip: STEP,
            partitions: partitions.collect(),
            session: (0..sizes.len()).collect(),
            request: None,
        });
        self.fetchers.last_mut().unwrap()
    }

    pub fn set_rates(&mut self, of_fetcher: impl Fn(usize) -> Rates) {
        self.version += 1;
        for (number, fetcher) in self.fetchers.iter_mut().enumerate() {
            fetcher.allowance.set_rates(of_fetcher(number));
            fetcher.session = (0..fetcher.partitions.len()).collect();
            for (index, it) in fetcher.partitions.iter().enumerate() {
                let is_behind = it.last_size > 0 && it.backlog > 0;
                (fetcher.allowance).served(id(index), 0, it.last_size, is_behind);
            }
        }
    }

    pub fn limit_node(&mut self, rate: u64) {
        self.set_rates(|_| Rates {
            node: Some(rate),
            mirror: None,
        });
    }

    /// Gives the bytes a second that arrived meanwhile.
    pub fn run(&mut self, seconds: f64) -> f64 {
        let from = self.now;
        while self.now < from + Duration::from_secs_f64(seconds) {
            for number in 0..self.fetchers.len() {
                let bytes = self.fetchers[number].step(self.now, &mut self.rng);
                self.responses
                    .extend((bytes > 0).then_some((self.now, bytes)));
            }
            (0..self.shards.len()).for_each(|shard| self.renew(shard));
            self.now += STEP;
        }
        self.rate_in(from..self.now)
    }

    pub fn partitions(&mut self) -> impl Iterator<Item = &mut Partition> {
        self.fetchers.iter_mut().flat_map(|it| &mut it.partitions)
    }

    /// Gives each partition a batch every 50 ms, and says how many were ever left waiting in one.
    pub fn trickle(&mut self, seconds: f64) -> u64 {
        let step = |_| {
            self.partitions().for_each(|it| it.backlog += 1);
            self.run(0.05);
            self.partitions().map(|it| it.backlog).max()
        };
        let steps = 0..(seconds / 0.05) as usize;
        steps.filter_map(step).max().unwrap()
    }

    pub fn rate_in(&self, time: Range<Duration>) -> f64 {
        let within = self.responses.iter().filter(|(at, _)| time.contains(at));
        within.map(|(_, bytes)| *bytes as f64).sum::<f64>() / (time.end - time.start).as_secs_f64()
    }

    pub fn response_times(&self) -> impl Iterator<Item = Duration> {
        self.responses.iter().map(|(at, _)| *at)
    }

    /// What each partition has stored since the last call.
    pub fn take_stored(&mut self) -> Vec<f64> {
        self.partitions()
            .map(|it| std::mem::take(&mut it.stored) as f64)
            .collect()
    }

    /// One step of a shard's renewals. The control core's answer takes up to a few steps.
    fn renew(&mut self, number: usize) {
        let (shard, count) = (&mut self.shards[number], self.fetchers.len());
        let waited = self.now - shard.renewed_at;
        let own = self
            .fetchers
            .iter_mut()
            .enumerate()
            .filter(|(_, it)| it.shard == number);
        let mut own = Vec::from_iter(own);
        if shard.call.is_none() {
            let is_due =
                |it: &Allowance| it.is_urgent() || (it.has_claim() && waited >= RENEWAL_INTERVAL);
            if own.iter().any(|(_, it)| is_due(&it.allowance)) {
                let claims = own
                    .iter_mut()
                    .filter_map(|(n, it)| it.allowance.claim(*n, &it.mirror));
                (shard.call, shard.renewed_at) = (Some((self.version, claims.collect())), self.now);
                self.calls += 1;
            }
        } else if !self.control_is_busy && self.rng.u8(..4) > 0 {
            let (version, claims) = shard.call.take().unwrap();
            for lease in self
                .buckets
                .renew(self.start + self.now, ShardId(number), version, claims)
            {
                self.fetchers[lease.fetcher].allowance.take_lease(lease);
            }
        } else if waited > BURST {
            own.iter_mut()
                .for_each(|(_, it)| it.allowance.refill(STEP, count));
        }
    }
}

impl Fetcher {
    /// Gives the record bytes that arrived.
    fn step(&mut self, now: Duration, rng: &mut fastrand::Rng) -> usize {
        let mut bytes = 0;
        if let Some((sent_at, ask)) = self.request {
            let has_records = self
                .session
                .iter()
                .any(|&it| self.partitions[it].backlog > 0);
            let held = if has_records || !self.allowance.may_wait() {
                Duration::ZERO
            } else {
                LONG_POLL
            };
            if now < sent_at + self.round_trip + held {
                return 0;
            }
            bytes = self.respond(ask, rng);
            self.allowance.answered(now - sent_at);
        }
        self.request = self.allowance.ask(MOST).map(|ask| (now, ask));
        if self.request.is_some() {
            let resumed = self.allowance.resume();
            self.session
                .extend(resumed.iter().map(|id| id.index as usize));
        }
        bytes
    }

    fn respond(&mut self, ask: Ask, rng: &mut fastrand::Rng) -> usize {
        let (mut total, mut served) = (0, Vec::new());
        for index in std::mem::take(&mut self.session) {
            let partition = &mut self.partitions[index];
            let left = (ask.response_bytes as usize).saturating_sub(total);
            let mut room = left.min(ask.partition_bytes as usize);
            if total == 0 {
                room = room.max(partition.next_size);
            }
            let (mut bytes, mut last) = (0, 0);
            while partition.backlog > 0 && bytes + partition.next_size <= room {
                last =
                    std::mem::replace(&mut partition.next_size, rng.usize(partition.sizes.clone()));
                partition.backlog -= 1;
                partition.stored += last;
                partition.last_size = last;
                bytes += last;
            }
            if bytes > 0 && partition.backlog > 0 {
                bytes = room;
            }
            total += bytes;
            self.allowance.spend(bytes);
            match self
                .allowance
                .served(id(index), bytes, last, partition.backlog > 0)
            {
                true => {}
                false if bytes > 0 => served.push(index),
                false => self.session.push_back(index),
            }
        }
        self.session.extend(served);
        total
    }
}
