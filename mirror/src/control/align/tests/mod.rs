//! Logs in memory, and the scenarios that run on them.

mod elections;
mod searches;
mod starts;

use doppel_net::admin::OffsetRange;
use doppel_runtime::{LeaderEpoch, Offset, ProducerId};
use doppel_storage::batch::{Builder, Codec, Control, Header};
use futures::FutureExt;
use serde_json::json;

use super::outline::{LogOutline, SourceOutline};
use super::reader::first_batch;
use super::search::{Batch, Logs};

#[derive(Clone, Default)]
struct Log {
    batches: Vec<Batch>,
    start: Offset,
    end: Offset,
    leader_epoch: LeaderEpoch,
    /// These three outlive retention and compaction.
    epochs: Vec<(LeaderEpoch, Offset)>,
    last_batch: Option<Header>,
    last_reset: Option<Offset>,
}

impl Log {
    /// `count` batches of one record, whose values no other `name` gives.
    fn writes(self, name: &str, count: i64) -> Self {
        (0..count).fold(self, |log, _| log.batch_of(name, 1))
    }

    fn batch_of(self, name: &str, records: i64) -> Self {
        let mut builder = Builder::new(Codec::None);
        (0..records).for_each(|_| builder.push(0, Some(b"key"), Some(name.as_bytes())));
        self.append(&builder.finish())
    }

    fn append(mut self, bytes: &[u8]) -> Self {
        let header = Header {
            base_offset: self.end,
            leader_epoch: self.leader_epoch,
            ..Header::parse(bytes).unwrap()
        };
        let opening = header.encode();
        let bytes = [&opening, &bytes[opening.len()..]].concat();
        let batch = first_batch(bytes.into(), self.end).unwrap().unwrap();
        if self.epochs.last().is_none_or(|it| it.0 < self.leader_epoch) {
            self.epochs.push((self.leader_epoch, self.end));
        }
        if batch.checked.control == Some(Control::ProducerReset) {
            self.last_reset = Some(self.end);
        }
        (self.end, self.last_batch) = (header.next_offset(), Some(header));
        self.batches.push(batch);
        self
    }

    fn elects(mut self) -> Self {
        self.leader_epoch = self.leader_epoch.raised_by(1);
        self
    }

    /// A failover at the time `at_ms`, with `aborts` open transactions.
    fn stops(mut self, aborts: i64, at_ms: i64) -> Self {
        self.leader_epoch = self.leader_epoch.raised_by(1000);
        let markers = (0..aborts).map(|id| Control::Abort.batch(ProducerId(id), 0, at_ms));
        let reset = Control::ProducerReset.batch(ProducerId::NONE, -1, at_ms);
        (markers.chain([reset])).fold(self, |log, batch| log.append(&batch))
    }

    fn starting_at(mut self, start: i64) -> Self {
        self.start = Offset(start);
        (self.batches).retain(|it| it.header().next_offset().0 > start);
        self
    }

    /// Compaction drops the data batches whose base offsets pass `drops`.
    fn without(mut self, mut drops: impl FnMut(i64) -> bool) -> Self {
        (self.batches).retain(|it| it.header().is_control() || !drops(it.header().base_offset.0));
        self
    }

    fn outline(&self) -> LogOutline {
        LogOutline {
            start: self.start,
            end: self.end,
            last_batch: self.last_batch,
            epochs: serde_json::from_value(json!({"starts": self.epochs})).unwrap(),
            last_reset: self.last_reset,
        }
    }

    fn read(&self, offset: Offset) -> Option<Batch> {
        let mut batches = self.batches.iter();
        batches
            .find(|it| it.header().next_offset() > offset)
            .cloned()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Doppel,
    /// Without DescribeHistory.
    OldDoppel,
    Kafka,
    /// Without topic IDs.
    OldKafka,
    /// The same, and it will not say where epochs end.
    Silent,
}

struct Both<'a> {
    ours: &'a Log,
    theirs: &'a Log,
    kind: Kind,
    fetched: usize,
}

impl<'a> Both<'a> {
    fn of(ours: &'a Log, theirs: &'a Log, kind: Kind) -> (Self, LogOutline, SourceOutline) {
        let source = SourceOutline {
            range: OffsetRange {
                from: theirs.start,
                to: theirs.end,
            },
            has_same_id: matches!(kind, Kind::Doppel | Kind::OldDoppel | Kind::Kafka),
            leader_epoch: theirs.leader_epoch,
            is_doppel: matches!(kind, Kind::Doppel | Kind::OldDoppel),
            failover: theirs.outline().failover().filter(|_| kind == Kind::Doppel),
            mirror_from: None,
        };
        let both = Self {
            ours,
            theirs,
            kind,
            fetched: 0,
        };
        (both, ours.outline(), source)
    }
}

impl Logs for Both<'_> {
    async fn ours(&mut self, offset: Offset) -> Result<Option<Batch>, String> {
        assert!(offset >= self.ours.start);
        Ok(self.ours.read(offset))
    }

    async fn theirs(&mut self, offset: Offset) -> Result<Option<Batch>, String> {
        assert!((self.theirs.start..self.theirs.end).contains(&offset));
        self.fetched += 1;
        Ok(self.theirs.read(offset))
    }

    async fn epoch_end(
        &mut self,
        epoch: LeaderEpoch,
    ) -> Result<Option<(LeaderEpoch, Offset)>, String> {
        let theirs = self.theirs;
        let (found, end) = theirs.outline().epochs.end_of(epoch, theirs.end);
        let is_told = self.kind != Kind::Silent && epoch <= theirs.leader_epoch;
        Ok(is_told.then_some((found, end.max(theirs.start))))
    }
}

fn finished<T>(future: impl Future<Output = Result<T, String>>) -> T {
    future.now_or_never().unwrap().unwrap()
}

/// The history that the scenarios share, of 100 batches.
fn shared() -> Log {
    Log::default().writes("old", 60).elects().writes("old", 40)
}

fn at(offset: i64) -> Option<Offset> {
    Some(Offset(offset))
}
