//! Looks at a session's due partitions until it has records. Shard follows shard, since all share one limit
//! on records, and what is locked must be sent.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use doppel_coordinator::share_partition::Appetite;
use doppel_net::share::{AcquiredRecords, FetchedPartition, Records};
use doppel_replica::Refused;
use doppel_runtime::limits::SHARE_PARTITIONS_AT_ONCE;
use doppel_runtime::{Network, PartitionId, ShardNetwork, yield_if_needed};
use hashlink::LinkedHashMap;

use super::session::Session;
use super::{check_readable, error_fields};
use crate::api::access::Access;
use crate::api::fetch::Held;
use crate::shard::shares::{Taken, Wish};

pub(super) type Partitions = LinkedHashMap<PartitionId, FetchedPartition>;

pub(super) struct Search<'a> {
    access: &'a Access<'a>,
    session: &'a mut Session,
    wish: Wish,
    /// Those with records or an error.
    found: Partitions,
    /// Those that have less than the least, with what they have.
    short: HashMap<PartitionId, usize>,
    /// Those whose error no wait would end.
    failed: HashMap<PartitionId, Refused>,
}

impl<'a> Search<'a> {
    pub(super) fn new(access: &'a Access<'a>, session: &'a mut Session, wish: Wish) -> Self {
        Self {
            access,
            session,
            wish,
            found: Partitions::new(),
            short: HashMap::new(),
            failed: HashMap::new(),
        }
    }

    pub(super) async fn run(mut self, wait: Duration, held: &mut Held) -> Partitions {
        let (deadline, max_bytes) = (Instant::now() + wait, self.wish.appetite.bytes);
        loop {
            let is_last = Instant::now() >= deadline;
            if is_last || self.short.values().sum::<usize>() >= self.wish.least_bytes {
                self.wish.least_bytes = 0;
                self.session.due.extend(self.short.drain().map(|it| it.0));
            }
            self.wish.appetite.bytes = held.reserve(max_bytes);
            self.look().await;
            if is_last
                || !self.wish.appetite.is_first
                || self.failed.len() >= self.session.partitions.len()
            {
                break;
            }
            held.set(0);
            let has_enough = !self.short.is_empty()
                && self.short.values().sum::<usize>() >= self.wish.least_bytes;
            if self.session.due.is_empty() && !has_enough {
                let left = deadline.saturating_duration_since(Instant::now());
                ShardNetwork::timeout(left, self.session.watcher.wait()).await;
            }
            yield_if_needed().await;
        }
        self.session.due.extend(self.short.into_keys());
        for (id, refused) in self.failed {
            self.session.due.insert(id);
            self.found.replace(id, refusal(&refused));
        }
        self.found
    }

    /// At each due partition at most once. Those that it serves go to the back, so that none starves.
    async fn look(&mut self) {
        let (node, image) = (&self.access.shard.node, self.access.shard.image());
        self.session.gather_due(self.access, &image);
        let mut again = Vec::new();
        while let Some(&first) = self.session.due.front()
            && self.wish.appetite.records > 0
            && (self.wish.appetite.bytes > 0 || self.wish.appetite.is_first)
        {
            if let Err(refused) = check_readable(self.access, &image, first) {
                self.session.due.pop_front();
                self.failed.insert(first, refused);
                yield_if_needed().await;
                continue;
            }
            let (owner, next) = (node.place(first).shard, self.session.due.iter().copied());
            let ids = next.take(SHARE_PARTITIONS_AT_ONCE).filter(|&id| {
                id.topic == first.topic
                    && image.partition(id).is_some()
                    && node.place(id).shard == owner
            });
            let ids = Vec::from_iter(ids);
            let items = ids.iter().map(|id| Ok((*id, self.session.partitions[id])));
            let mut wish = self.wish.clone();
            let taken = node.scatter(
                items.collect(),
                async move |shard, items: Vec<(PartitionId, Instant)>| {
                    // If a move has parted them, only one shard may spend the appetite.
                    let (mut taken, may_take) = (Vec::new(), items[0].0 == first);
                    for (id, since) in items {
                        taken.push(match may_take && wish.appetite.records > 0 {
                            true => (shard.take_records(id, since, &mut wish).await)
                                .map(|it| Some((it, wish.appetite))),
                            false => Ok(None),
                        });
                    }
                    taken
                },
            );
            for (id, taken) in ids.into_iter().zip(taken.await) {
                if let Some(taken) = taken.transpose() {
                    self.session.due.remove(&id);
                    again.extend(self.note(id, taken).then_some(id));
                }
            }
        }
        self.session.due.extend(again);
    }

    /// Says whether the partition is still due.
    fn note(&mut self, id: PartitionId, taken: Result<(Taken, Appetite), Refused>) -> bool {
        self.found.remove(&id);
        self.short.remove(&id);
        self.failed.remove(&id);
        match taken {
            Err(refused) => drop(self.failed.insert(id, refused)),
            Ok((Taken::Nothing(refused), _)) => {
                self.found.extend(refused.map(|it| (id, refusal(&it))))
            }
            Ok((Taken::TooLittle(bytes), _)) => drop(self.short.insert(id, bytes)),
            Ok((
                Taken::Records {
                    acquired,
                    pieces,
                    is_due,
                },
                appetite,
            )) => {
                if !acquired.is_empty() {
                    (self.wish.appetite, self.wish.least_bytes) = (appetite, 0);
                    let acquired = acquired.iter().map(|it| AcquiredRecords {
                        first_offset: it.offsets.start.0,
                        last_offset: it.offsets.end.0 - 1,
                        delivery_count: it.deliveries.into(),
                    });
                    let partition = FetchedPartition {
                        records: Records(pieces),
                        acquired: acquired.collect(),
                        ..FetchedPartition::default()
                    };
                    self.found.insert(id, partition);
                }
                return is_due;
            }
        }
        false
    }
}

fn refusal(refused: &Refused) -> FetchedPartition {
    let (error_code, error_message) = error_fields(Some(refused));
    FetchedPartition {
        error_code,
        error_message,
        ..FetchedPartition::default()
    }
}
