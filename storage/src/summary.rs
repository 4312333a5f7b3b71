//! Everything that follows from reading a log from its start. It can be rebuilt that way, less the
//! producers and epochs of removed segments; its snapshot saves the time.

use doppel_runtime::Offset;
use serde::{Deserialize, Serialize};

use crate::batch::{Checked, Header};
use crate::sealed::{self, Kind};
use crate::{EpochHistory, Index, Producers, ProducersV1};

/// Version 3 adds the stable points, after all else.
const KIND: Kind = *b"DPS\x03";
/// Version 2 holds more of each producer.
const KIND_2: Kind = *b"DPS\x02";
const KIND_1: Kind = *b"DPS\x01";
/// Far above any real one, and small enough that sums of sizes cannot overflow.
const LARGEST_SEGMENT_BYTES: u64 = 1 << 44;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub(crate) base_offset: Offset,
    pub(crate) next_offset: Offset,
    pub(crate) bytes: u64,
    pub(crate) max_timestamp: i64,
    /// See [`crate::index::View::earliest_aborted`].
    pub(crate) earliest_aborted: Option<Offset>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Active {
    pub(crate) base_offset: Offset,
    pub(crate) next_offset: Offset,
    pub(crate) bytes: u64,
    /// The first batch's largest timestamp, which the segment's age is counted from.
    pub(crate) opened_at: i64,
    pub(crate) index: Index,
}

#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Summary<P = Producers> {
    pub(crate) start: Offset,
    pub(crate) end: Offset,
    pub(crate) sealed: Vec<Segment>,
    /// A segment begins with its first batch, which names it.
    pub(crate) active: Option<Active>,
    pub(crate) epochs: EpochHistory,
    pub(crate) producers: P,
    #[serde(with = "header_bytes")]
    pub(crate) last_batch: Option<Header>,
    /// Where the segments that retention has removed end. A file's name holds it.
    #[serde(skip)]
    pub(crate) removed_to: Offset,
    /// The log's end and its last stable offset at each roll, so that a cut need not read the log from
    /// its start to find the open transactions.
    #[serde(skip)]
    pub(crate) stable_points: Vec<(Offset, Offset)>,
}

impl Summary {
    pub(crate) fn apply(&mut self, batch: &Checked) {
        let header = &batch.header;
        let active = self.active.get_or_insert_with(|| Active {
            base_offset: header.base_offset,
            next_offset: header.base_offset,
            bytes: 0,
            opened_at: header.max_timestamp,
            index: Index::default(),
        });
        active.index.note(header, active.bytes);
        if let Some(aborted) = self.producers.apply(batch) {
            active.index.note_abort(&aborted);
        }
        active.bytes += header.size as u64;
        active.next_offset = header.next_offset();
        self.end = header.next_offset();
        self.epochs.note(header.leader_epoch, header.base_offset);
        self.last_batch = Some(*header);
    }

    /// Makes the log go on from `offset`, past its end, as if all before had expired.
    pub(crate) fn skip_to(&mut self, offset: Offset) {
        (self.start, self.end) = (offset, offset);
        self.producers.forget_open();
        self.last_batch = None;
    }

    /// Where the last batch ends, which is before `end` if the log has skipped on since.
    pub(crate) fn batches_end(&self) -> Offset {
        let in_active = self.active.as_ref().map(|active| active.next_offset);
        let in_sealed = self.sealed.last().map(|segment| segment.next_offset);
        in_active.or(in_sealed).unwrap_or(self.removed_to)
    }

    pub(crate) fn active_bytes(&self) -> u64 {
        self.active.as_ref().map_or(0, |active| active.bytes)
    }

    /// The active segment's base offset and the content of its index file.
    pub(crate) fn index_file(&self) -> Option<(Offset, Vec<u8>)> {
        let active = self.active.as_ref()?;
        Some((active.base_offset, active.index.encode(active.bytes)))
    }

    /// The sealed segments that end after the log's start.
    pub(crate) fn live(&self) -> &[Segment] {
        let expired = self
            .sealed
            .partition_point(|it| it.next_offset <= self.start);
        &self.sealed[expired..]
    }

    /// The active segment as it stands, without its aborted transactions.
    pub(crate) fn active_segment(&self) -> Option<Segment> {
        self.active.as_ref().map(|active| Segment {
            base_offset: active.base_offset,
            next_offset: active.next_offset,
            bytes: active.bytes,
            max_timestamp: active.index.max_timestamp(),
            earliest_aborted: None,
        })
    }

    pub(crate) fn seal(&mut self) {
        if let Some((segment, active)) = self.active_segment().zip(self.active.take()) {
            self.sealed.push(Segment {
                earliest_aborted: active.index.view().earliest_aborted(),
                ..segment
            });
            let oldest = self.sealed[0].base_offset;
            self.stable_points.retain(|&(end, _)| end > oldest);
            // Compaction merges segments, and may never move the start.
            if self.stable_points.len() > self.sealed.len() {
                self.stable_points.remove(0);
            }
            let end = segment.next_offset;
            (self.stable_points).push((end, self.producers.last_stable(end)));
        }
    }

    pub(crate) fn bytes_of(&self, base_offset: Offset) -> u64 {
        let sealed = self.sealed.iter().find(|it| it.base_offset == base_offset);
        sealed.map_or(self.active_bytes(), |it| it.bytes)
    }

    /// No transaction that began before the result was open at `offset` or after.
    pub(crate) fn stable_before(&self, offset: Offset) -> Offset {
        let earlier = self.stable_points.iter().rfind(|it| it.0 <= offset);
        earlier.map_or(Offset(0), |it| it.1)
    }

    /// This log as it stood at the end of `scanned`, which has read it from the offset `from` to a place
    /// in segment number `last`.
    pub(crate) fn cut_to(&self, mut scanned: Self, last: usize, from: Offset) -> Self {
        scanned.producers.recall_before(from, &self.producers);
        let points = self.stable_points.iter().copied();
        Self {
            start: self.start,
            removed_to: self.removed_to,
            sealed: self.sealed[..last].to_vec(),
            epochs: self.epochs.before(scanned.end),
            stable_points: points.filter(|it| it.0 < scanned.end).collect(),
            ..scanned
        }
    }

    pub(crate) fn snapshot(&self) -> Vec<u8> {
        let content = postcard::to_stdvec(&(self, &self.stable_points))
            .expect("a summary holds only plain data");
        sealed::seal(KIND, &content)
    }

    /// `None` if it is damaged, or says what no log can be, whatever its checksum.
    pub(crate) fn from_snapshot(file: &[u8]) -> Option<Self> {
        Self::decode(file).filter(Self::is_sound)
    }

    pub(crate) fn is_sound(&self) -> bool {
        let segments = || self.sealed.iter().copied().chain(self.active_segment());
        let bounds = segments().flat_map(|it| [it.base_offset, it.next_offset]);
        let is_indexed_within = |it: &Active| it.index.position_before(Offset(i64::MAX)) < it.bytes;
        [Offset(0), self.start, self.end].is_sorted()
            && [Offset(0)]
                .into_iter()
                .chain(bounds)
                .chain([self.end])
                .is_sorted()
            && segments().all(|it| it.bytes <= LARGEST_SEGMENT_BYTES)
            && self.active.iter().all(is_indexed_within)
            && self.producers.is_sound()
    }

    fn decode(file: &[u8]) -> Option<Self> {
        if let Some(content) = sealed::unseal(KIND, file) {
            let (summary, stable_points): (Self, _) = postcard::from_bytes(content).ok()?;
            return Some(Self {
                stable_points,
                ..summary
            });
        }
        if let Some(content) = sealed::unseal(KIND_2, file) {
            return postcard::from_bytes(content).ok();
        }
        let old: Summary<ProducersV1> = postcard::from_bytes(sealed::unseal(KIND_1, file)?).ok()?;
        Some(Self {
            start: old.start,
            end: old.end,
            sealed: old.sealed,
            active: old.active,
            epochs: old.epochs,
            producers: old.producers.into(),
            last_batch: old.last_batch,
            removed_to: old.removed_to,
            stable_points: Vec::new(),
        })
    }
}

/// Stores a header as Kafka does, so that the snapshot does not depend on our struct.
mod header_bytes {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::batch::Header;

    pub(super) fn serialize<S: Serializer>(
        header: &Option<Header>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        header.map(|header| header.encode().to_vec()).serialize(to)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<Header>, D::Error> {
        let bytes = Option::<Vec<u8>>::deserialize(from)?;
        let header = bytes.map(|bytes| Header::parse(&bytes)).transpose();
        header.map_err(D::Error::custom)
    }
}

#[test]
fn version_1_stays_readable() {
    let content = [0, 4, 1, 0, 4, 70, 14, 0, 0, 1, 2, 0, 0, 0, 1, 2, 0];
    let summary = Summary::from_snapshot(&sealed::seal(KIND_1, &content)).unwrap();
    assert_eq!((summary.end, summary.sealed[0].bytes), (Offset(2), 70));
    assert_eq!(summary.producers.last_reset(), Some(Offset(1)));
    assert_eq!(Summary::from_snapshot(&summary.snapshot()), Some(summary));
}

#[test]
fn version_2_stays_readable() {
    let content = [0, 4, 1, 0, 4, 70, 14, 0, 0, 1, 2, 0, 0, 0, 1, 2, 0];
    let summary = Summary::from_snapshot(&sealed::seal(KIND_2, &content)).unwrap();
    assert_eq!((summary.end, summary.sealed[0].bytes), (Offset(2), 70));
    assert_eq!(summary.stable_before(Offset(2)), Offset(0));
}

#[test]
fn a_snapshot_of_what_no_log_can_be_is_refused_though_its_checksum_holds() {
    let sound = || {
        let mut summary = Summary::default();
        for offset in [0, 1] {
            let builder = crate::batch::Builder::new(crate::batch::Codec::None);
            let batch = builder.at(Offset(offset), Default::default()).finish();
            summary.seal();
            summary.apply(&crate::batch::check(&batch).unwrap());
        }
        summary
    };
    assert_eq!(Summary::from_snapshot(&sound().snapshot()), Some(sound()));
    let faults: [fn(&mut Summary); 6] = [
        |it| it.start = Offset(3),
        |it| it.start = Offset(-1),
        |it| it.end = Offset(1),
        |it| it.sealed[0].next_offset = Offset(2),
        |it| it.sealed[0].bytes = u64::MAX,
        |it| it.active.as_mut().unwrap().bytes = 0,
    ];
    for fault in faults {
        let mut summary = sound();
        fault(&mut summary);
        assert_eq!(Summary::from_snapshot(&summary.snapshot()), None);
    }
}
