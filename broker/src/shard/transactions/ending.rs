//! Takes a decided transaction's markers to the leaders of its partitions, until each has committed one.
//!
//! Each leader's part goes its own way, so that none waits for another's failure to be tried again. No pass
//! is held meanwhile, since a marker may have to wait for a move.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Weak;
use std::sync::Arc;
use std::time::{Duration, Instant};

use doppel_cluster::Image;
use doppel_coordinator::transaction::{Ending, TransactionCoordinator};
use doppel_replica::{MarkerSource, Partition, Refused};
use doppel_runtime::{Network, NodeId, PartitionId, ShardNetwork, now_ms};
use doppel_storage::batch::Marker;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kafka_protocol::ResponseError::{
    InvalidProducerEpoch, InvalidTopicException, NetworkException, PolicyViolation, RequestTimedOut,
};

use super::Term;
use super::courier::{Pace, Undelivered};
use super::dispatch::on_the_wire;
use super::leaders::Led;
use super::mandate::Mandate;
use super::markers::{Marking, Warrant};
use crate::api::lookup::partition_named;
use crate::shard::Shard;
use crate::shard::hosting::settle;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// After this the log names what the transaction waits for.
const WARNING_DELAY: Duration = Duration::from_secs(1);

type Named<'a> = (&'a str, i32);

/// How often, and with what result, some partitions have been tried.
#[derive(Clone, Copy)]
struct Effort {
    pause: Duration,
    pace: Pace,
}

enum Job<'a> {
    /// Looks for the leaders, after the pause.
    Route(Vec<Named<'a>>),
    /// They have one leader.
    Send(Vec<(&'a str, Led)>),
    /// They need no marker if the metadata that says so is current: it lacks them, or their leader has
    /// answered that they are mirrored.
    Excuse(Vec<(Named<'a>, Option<Led>)>),
}

struct Errand<'a> {
    shard: &'a Shard,
    ending: &'a Ending,
    term: Weak<Term>,
    /// `None` once the log has been told.
    began: Cell<Option<Instant>>,
}

/// The term is over, or the node is shutting down. Whoever loads the log next finds the transaction prepared.
struct Over;

type Next<'a> = Result<Vec<(Job<'a>, Effort)>, Over>;

impl Shard {
    pub(super) async fn finish_transaction(
        &self,
        id: PartitionId,
        ending: Ending,
        term: Weak<Term>,
    ) {
        let errand = Errand {
            shard: self,
            ending: &ending,
            term: term.clone(),
            began: Cell::new(Some(Instant::now())),
        };
        let marked = errand.mark_all().await;
        let Some(token) = marked
            .ok()
            .and(term.upgrade())
            .map(|it| Arc::downgrade(&it.token))
        else {
            return;
        };
        let completed = self.node.on_owner(id, async move |shard| {
            let step = async |coordinator: &mut TransactionCoordinator, _: &Partition| {
                let term = shard.term(id).filter(|_| token.strong_count() > 0)?;
                coordinator.complete(&ending.id, now_ms());
                term.awaited.borrow_mut().remove(&*ending.id)
            };
            shard.coordinate_here(id, step).await
        });
        if let Ok(taken) = completed.await {
            // Those who wait for the ending are let go as this is dropped.
            drop(settle(taken).await);
        }
    }
}

impl<'a> Errand<'a> {
    async fn mark_all(&self) -> Result<(), Over> {
        let topics = self.ending.partitions.iter();
        let all = topics.flat_map(|(topic, indexes)| indexes.iter().map(move |&it| (&**topic, it)));
        let effort = Effort {
            pause: Duration::ZERO,
            pace: Pace::Brisk,
        };
        let mut jobs = FuturesUnordered::from_iter([self.run(Job::Route(all.collect()), effort)]);
        while let Some(next) = jobs.next().await {
            jobs.extend(next?.into_iter().map(|(job, effort)| self.run(job, effort)));
        }
        Ok(())
    }

    async fn run(&self, job: Job<'a>, effort: Effort) -> Next<'a> {
        match job {
            Job::Route(all) => self.route(all, effort).await,
            Job::Send(targets) => self.send(targets, effort).await,
            Job::Excuse(all) => self.excuse(all, effort).await,
        }
    }

    async fn route(&self, all: Vec<Named<'a>>, effort: Effort) -> Next<'a> {
        if !effort.pause.is_zero() {
            ShardNetwork::sleep(effort.pause).await;
        }
        self.term.upgrade().ok_or(Over)?;
        let (image, mut by_node) = (self.shard.image(), BTreeMap::<NodeId, Vec<_>>::new());
        let (mut unknown, mut leaderless) = (Vec::new(), Vec::new());
        for named in all {
            match locate(&image, named) {
                Some(Some(led)) => by_node.entry(led.node).or_default().push((named.0, led)),
                Some(None) => leaderless.push(named),
                None => unknown.push((named, None)),
            }
        }
        let mut next = Vec::from_iter(by_node.into_values().map(|it| (Job::Send(it), effort)));
        next.extend((!unknown.is_empty()).then_some((Job::Excuse(unknown), effort)));
        next.extend(self.again(leaderless, effort, "it has no leader"));
        Ok(next)
    }

    async fn send(&self, targets: Vec<(&'a str, Led)>, mut effort: Effort) -> Next<'a> {
        let term = self.term.upgrade().ok_or(Over)?;
        let (mandate, token) = (term.mandate.get(), Arc::downgrade(&term.token));
        drop(term);
        let is_lone = self.shard.with_image(Image::is_lone);
        let results = match targets[0].1.node == self.shard.node.id() {
            // On a lone node a coordinator epoch in a log that is higher than this one is an operator's.
            true if is_lone => {
                self.write(&targets, mandate, MarkerSource::Coordinator(token))
                    .await
            }
            true => self.write(&targets, mandate, MarkerSource::Client).await,
            false => self.dispatch(&targets, mandate, effort.pace).await,
        };
        let (mut mirrored, mut failed, mut cause) = (Vec::new(), Vec::new(), None);
        for ((topic, led), result) in targets.into_iter().zip(results) {
            let (named, Err(refused)) = ((topic, led.partition.index), result) else {
                continue;
            };
            match refused.code {
                PolicyViolation if !is_lone => mirrored.push((named, Some(led))),
                // The partition holds no open transaction of the producer.
                InvalidTopicException | PolicyViolation | InvalidProducerEpoch => {}
                code => {
                    if code == RequestTimedOut {
                        effort.pace = Pace::Patient;
                        self.supersede(mandate)?;
                    }
                    failed.push(named);
                    cause.get_or_insert(refused.message);
                }
            }
        }
        let excuse = (!mirrored.is_empty()).then_some((Job::Excuse(mirrored), effort));
        let again = self.again(failed, effort, &cause.unwrap_or_default());
        Ok(excuse.into_iter().chain(again).collect())
    }

    async fn write(
        &self,
        targets: &[(&str, Led)],
        mandate: Mandate,
        source: MarkerSource,
    ) -> Vec<Result<(), Refused>> {
        let markings = targets.iter().map(
            |&(
                _,
                Led {
                    partition,
                    elected_in,
                    ..
                },
            )| {
                let (marker, warrant) = (
                    self.marker(mandate),
                    Some(Warrant {
                        mandate,
                        elected_in,
                    }),
                );
                Ok((partition, Marking { marker, warrant }))
            },
        );
        let limit = Pace::Patient.patience();
        self.shard
            .write_markers(markings.collect(), source, limit)
            .await
    }

    /// Whatever may still be appended has `REQUEST_TIMED_OUT`.
    async fn dispatch(
        &self,
        targets: &[(&str, Led)],
        mandate: Mandate,
        pace: Pace,
    ) -> Vec<Result<(), Refused>> {
        let (shard, leds) = (self.shard, Vec::from_iter(targets.iter().map(|it| it.1)));
        let parcel = on_the_wire(self.marker(mandate), mandate, targets);
        let sent = shard.send_to_leader(&shard.transactions.markers, &leds, pace, parcel);
        let failure = match sent.await {
            Ok(codes) if codes.len() == targets.len() => {
                let node = leds[0].node;
                let refused = |code| Refused::new(code, format!("node {node} answers {code}"));
                return Vec::from_iter(
                    codes
                        .into_iter()
                        .map(|it| it.map(refused).map_or(Ok(()), Err)),
                );
            }
            Ok(_) => Refused::new(RequestTimedOut, "the answer is about other partitions"),
            Err(Undelivered::Unanswered(cause)) => Refused::new(RequestTimedOut, cause),
            Err(Undelivered::Unsent(cause)) => Refused::new(NetworkException, cause),
        };
        vec![Err(failure); targets.len()]
    }

    /// This shard's image may be behind that of the leader which took the partition's records.
    async fn excuse(&self, all: Vec<(Named<'a>, Option<Led>)>, effort: Effort) -> Next<'a> {
        let node = &self.shard.node;
        let mut left = all;
        let cause = match node.catch_up(None).await {
            Ok(()) => {
                let newest = node
                    .control
                    .call(async |control| control.controller.image());
                let newest = newest.await.map_err(|_| Over)?;
                left.retain(|&(named, led)| locate(&newest, named) != led.map(Some));
                "the metadata has changed".to_owned()
            }
            Err(refused) => refused.message,
        };
        let left = left.into_iter().map(|(named, _)| named).collect();
        Ok(Vec::from_iter(self.again(left, effort, &cause)))
    }

    fn again(&self, all: Vec<Named<'a>>, effort: Effort, cause: &str) -> Option<(Job<'a>, Effort)> {
        let (topic, index) = all.first()?;
        if self
            .began
            .get()
            .is_some_and(|it| it.elapsed() >= WARNING_DELAY)
        {
            self.began.set(None);
            let id = &self.ending.id;
            tracing::warn!("the transaction of {id:?} waits for {topic}-{index}: {cause}");
        }
        let pause = (effort.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        Some((Job::Route(all), Effort { pause, ..effort }))
    }

    /// For markers that may still arrive. The next attempt voids them.
    fn supersede(&self, used: Mandate) -> Result<(), Over> {
        let term = self.term.upgrade().ok_or(Over)?;
        if term.mandate.get() == used {
            let mandates = &self.shard.node.mandates;
            term.mandate
                .set(mandates.next(used.coordinator, used.epoch));
        }
        Ok(())
    }

    fn marker(&self, mandate: Mandate) -> Marker {
        Marker {
            producer_id: self.ending.producer.id,
            producer_epoch: self.ending.producer.epoch,
            committed: self.ending.committed,
            coordinator_epoch: mandate.epoch.0,
        }
    }
}

/// `None` if the image lacks the partition.
fn locate(image: &Image, (topic, index): Named<'_>) -> Option<Option<Led>> {
    let partition = partition_named(image, topic, index).ok()?;
    Some(Led::in_image(image, partition))
}
