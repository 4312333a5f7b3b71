//! A consumer without a group. It reads one partition after another, each up to a known end.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use doppel_net::{EARLIEST, FetchFrom, Fetched, Isolation, LATEST};
use doppel_runtime::Offset;
use doppel_storage::batch::Record;
use kafka_protocol::ResponseError;

use super::fetched::visit_records;
use super::retry::{Refused, Retries};
use super::route::Route;
use crate::client::Client;
use crate::output;

const FETCH_BYTES: usize = 4 * 1024 * 1024;
const FETCH_WAIT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    Earliest,
    Latest,
    At(Offset),
}

pub struct Consumer {
    route: Route,
    isolation: Isolation,
    /// For each partition, from its next offset to its end when that was last looked up.
    unread: BTreeMap<i32, Range<Offset>>,
    /// The pause that the last answer has asked for, and `None` until one has.
    throttle: Option<Duration>,
}

impl Consumer {
    pub async fn open(
        client: &mut Client,
        route: Route,
        partition: Option<i32>,
        start: Start,
        isolation: Isolation,
    ) -> Result<Self> {
        let unread = route
            .select(partition)?
            .into_iter()
            .map(|it| (it, Range::default()));
        let mut consumer = Self {
            unread: unread.collect(),
            route,
            isolation,
            throttle: None,
        };
        let mut starts = match start {
            Start::Latest => consumer.offsets(client, LATEST, isolation).await?,
            _ => consumer.offsets(client, EARLIEST, isolation).await?,
        };
        if let Start::At(wanted) = start {
            let ends = consumer
                .offsets(client, LATEST, Isolation::ReadUncommitted)
                .await?;
            let end = ends.into_values().max().unwrap_or_default();
            ensure!(
                wanted <= end,
                "offset {wanted} is past the end of the log, which is {end}"
            );
            for (&index, start) in &mut starts {
                if *start > wanted {
                    let label = consumer.route.label(index);
                    output::warn(format_args!("{label} starts at offset {start}"));
                }
                *start = wanted.max(*start);
            }
        }
        consumer.unread = starts
            .into_iter()
            .map(|(index, start)| (index, start..start))
            .collect();
        consumer.look_up_ends(client).await?;
        Ok(consumer)
    }

    /// Moves each partition's end to where it is now.
    pub async fn look_up_ends(&mut self, client: &mut Client) -> Result<()> {
        for (index, end) in self.offsets(client, LATEST, self.isolation).await? {
            self.unread.entry(index).or_default().end = end;
        }
        Ok(())
    }

    /// Goes on from `offset`, if the partition is one of those that are read.
    pub fn seek(&mut self, partition: i32, offset: Offset) {
        if let Some(unread) = self.unread.get_mut(&partition) {
            if offset > unread.end {
                let (label, end) = (self.route.label(partition), unread.end);
                output::warn(format_args!(
                    "{label} can be read up to offset {end}, and the group is past that, at {offset}"
                ));
            }
            unread.start = offset;
        }
    }

    /// The offset after all that `drain` has gone through to its end.
    pub fn position(&self, partition: i32) -> Offset {
        self.unread[&partition].start
    }

    /// The partitions that have records to read, in order.
    pub fn behind(&self) -> Vec<i32> {
        let behind = self.unread.iter().filter(|(_, unread)| !unread.is_empty());
        behind.map(|(index, _)| *index).collect()
    }

    /// Hands `visit` the partition's records up to its end, unless that breaks off.
    pub async fn drain(
        &mut self,
        client: &mut Client,
        partition: i32,
        mut visit: impl FnMut(Record) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let mut unread = self.unread[&partition].clone();
        let mut retries = Retries::default();
        while !unread.is_empty() {
            let label = self.route.label(partition);
            let fetched = match self.fetch(client, partition, &mut unread).await {
                Ok(Some(fetched)) => fetched,
                Ok(None) => continue,
                Err(error) => {
                    let error =
                        error.context(format!("cannot read {label} at offset {}", unread.start));
                    self.route.recover(client, &mut retries, error).await?;
                    continue;
                }
            };
            retries = Retries::default();
            let before = unread.start;
            let flow = visit_records(fetched.records, fetched.aborted, &mut unread, &mut visit);
            if flow.with_context(|| label.clone())?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
            ensure!(
                unread.start > before,
                "the broker sent no whole batch of {label} from offset {before}"
            );
        }
        self.unread.insert(partition, unread);
        Ok(ControlFlow::Continue(()))
    }

    /// Batches from the start of `unread`, or none if that start has moved or a quota withholds them.
    async fn fetch(
        &mut self,
        client: &mut Client,
        partition: i32,
        unread: &mut Range<Offset>,
    ) -> Result<Option<Fetched>> {
        // The broker would not read the request before then, and it might time out.
        if let Some(pause) = self.throttle.as_mut().filter(|pause| !pause.is_zero()) {
            tokio::time::sleep(std::mem::take(pause)).await;
        }
        let from = FetchFrom {
            topic: &self.route.topic.name,
            topic_id: self.route.topic.id,
            partition,
            offset: unread.start,
            isolation: self.isolation,
            max_bytes: FETCH_BYTES,
            max_wait: FETCH_WAIT,
        };
        let leader = self.route.leader(partition)?;
        let fetched = client.cluster().await?.fetch(leader, &from).await?;
        let is_throttled = !fetched.throttle.is_zero();
        if is_throttled && self.throttle.replace(fetched.throttle).is_none() {
            output::warn("a quota slows this down; `doppel config quotas` shows the quotas");
        }
        if fetched.error_code == ResponseError::OffsetOutOfRange.code() {
            let mut starts = self
                .route
                .offsets(client, &[partition], EARLIEST, self.isolation)
                .await?;
            let start = starts.remove(&partition).expect("it was asked for")?;
            if start <= unread.start {
                bail!("the log now ends before that offset; it was truncated");
            }
            output::warn(format_args!(
                "{}: offsets {} to {} were deleted before they could be read",
                self.route.label(partition),
                unread.start,
                start + -1
            ));
            unread.start = start;
            return Ok(None);
        }
        Refused::check(fetched.error_code, None)?;
        if !fetched.records.is_empty() {
            return Ok(Some(fetched));
        }
        let readable_end = match self.isolation {
            Isolation::ReadCommitted => fetched.last_stable_offset,
            Isolation::ReadUncommitted => fetched.high_watermark,
        };
        if is_throttled {
            return Ok(None);
        }
        if readable_end < unread.end {
            // A new leader's high watermark may be behind the old one's for a moment.
            return Err(Refused::from(ResponseError::OffsetNotAvailable).into());
        }
        // Compaction has left a hole at the end of the log.
        unread.start = unread.end;
        Ok(None)
    }

    async fn offsets(
        &mut self,
        client: &mut Client,
        which: i64,
        isolation: Isolation,
    ) -> Result<BTreeMap<i32, Offset>> {
        let partitions: Vec<_> = self.unread.keys().copied().collect();
        self.route
            .all_offsets(client, &partitions, which, isolation)
            .await
    }
}
