//! Closes local topics to their producers while a command judges their logs.
//!
//! The closure is metadata, so it binds whichever node leads. A decision names it, and is refused once the
//! topic has been reopened. So any node may reopen what a dead one has left closed, even though that one's
//! last proposal may still be on its way.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use doppel_cluster::{Applied, Closure, Condition, Image, Mark, Record, Refusal, Topic};
use doppel_net::admin::AdminError;
use doppel_runtime::{Signal, TopicId};
use tokio::time::sleep;

use super::duties::IMAGE_INTERVAL;
use super::{ControlHost, MirrorControl};

const REOPEN_RETRY: Duration = Duration::from_millis(500);

/// Those that this process is working under.
#[derive(Default)]
pub(super) struct Closures {
    held: RefCell<HashSet<Closure>>,
    released: Signal,
}

/// Dropping it has the topics reopened soon.
pub(super) struct Closed<'a> {
    closures: &'a Closures,
    closure: Closure,
    topics: Vec<TopicId>,
}

impl Drop for Closed<'_> {
    fn drop(&mut self) {
        self.closures.held.borrow_mut().remove(&self.closure);
        self.closures.released.raise();
    }
}

impl Closed<'_> {
    /// `topic` must be as it was before the first look at its logs.
    pub(super) fn guard(&self, topic: &Topic, record: Record) -> Record {
        let closed = Condition::Closed {
            topic: topic.id,
            closure: self.closure,
            partitions: topic.partitions.len(),
        };
        record.provided([closed, Condition::led(topic)])
    }
}

impl<H: ControlHost> MirrorControl<H> {
    /// An outline that is taken after this covers all that its leader will ever have acknowledged.
    pub(super) async fn close_topics(
        &self,
        topics: Vec<TopicId>,
    ) -> Result<Closed<'_>, AdminError> {
        let closure = Closure::by(self.node());
        self.closures.held.borrow_mut().insert(closure);
        let closed = Closed {
            closures: &self.closures,
            closure,
            topics,
        };
        if !closed.topics.is_empty() {
            let mark = Mark::Close(closure, closed.topics.clone());
            self.propose_one(Record::Mark(mark)).await?;
        }
        Ok(closed)
    }

    /// Proposes `records`, and reopens the topics in the same step.
    pub(super) async fn decide(
        &self,
        closed: Closed<'_>,
        mut records: Vec<Record>,
    ) -> Result<Vec<Result<Applied, Refusal>>, AdminError> {
        let count = records.len();
        if !closed.topics.is_empty() {
            let mark = Mark::Reopen(closed.closure, closed.topics.clone());
            records.push(Record::Mark(mark));
        }
        let mut outcomes = self.propose(records).await?;
        outcomes.truncate(count);
        Ok(outcomes)
    }

    pub(super) async fn keep_reopening(self: Rc<Self>) {
        loop {
            let (image, released) = (self.host.image(), self.closures.released.next());
            let records = self.reopenings(&image);
            if records.is_empty() {
                sleep(IMAGE_INTERVAL).await;
                tokio::select! {
                    () = released => {}
                    next = self.host.image_after(image.version()) => if next.is_none() {
                        return;
                    }
                }
            } else if self.host.propose(records).await.is_ok() {
                tracing::info!("topics that an unfinished `start` had closed take records again");
            } else {
                sleep(REOPEN_RETRY).await;
            }
        }
    }

    fn reopenings(&self, image: &Image) -> Vec<Record> {
        let is_abandoned = |closure: &Closure| match closure.node == self.node() {
            true => !self.closures.held.borrow().contains(closure),
            false => image.member(closure.node).is_none_or(|it| it.is_fenced()),
        };
        let mut abandoned = BTreeMap::<_, Vec<_>>::new();
        for topic in image.topics() {
            if let Some(closure) = topic.closure.filter(is_abandoned) {
                abandoned.entry(closure).or_default().push(topic.id);
            }
        }
        let reopen = |(closure, topics)| Record::Mark(Mark::Reopen(closure, topics));
        abandoned.into_iter().map(reopen).collect()
    }
}
