//! The comparison of a compacted topic, whose source may have dropped records that are still here.
//!
//! Compaction keeps a batch's first and last offsets, its leader epoch and its producer fields, so
//! batches still pair up. Within a pair, records are matched by offset.

use doppel_net::admin::{OffsetRange, Verification};
use doppel_runtime::Offset;
use doppel_storage::batch::{self, BatchError, Header, Record};

use super::cursor::{Batch, Cursor};
use super::locate::{differing_byte, differs_in_base_offset_alone};
use super::orphans::Orphans;
use super::{BatchSource, ReadError, Stop};

pub(super) async fn compare(
    mut source: Cursor<'_, impl BatchSource>,
    mut local: Cursor<'_, impl BatchSource>,
    key_limit: usize,
    result: &mut Verification,
) -> Result<(), Stop> {
    let mut orphans = Orphans::new(key_limit);
    let range = source.range;
    loop {
        let theirs = source.peek().await.map_err(Stop::at_source)?;
        let ours = local
            .peek()
            .await
            .map_err(|error| Stop::here(error, local.next_offset()))?;
        let (theirs, ours) = match (theirs, ours) {
            (None, None) => break,
            (Some(theirs), Some(ours)) if theirs.bytes == ours.bytes => {
                follow(&theirs, &mut orphans)?;
                (Some(theirs), Some(ours))
            }
            (theirs, ours) => {
                check_sound(theirs.as_ref(), ours.as_ref(), &local)?;
                let (theirs, ours) = earliest(theirs, ours);
                compare_records(theirs.as_ref(), ours.as_ref(), range, &mut orphans)?;
                (theirs, ours)
            }
        };
        if let Some(theirs) = theirs {
            source.pass(&theirs);
        }
        if let Some(ours) = ours {
            local.pass(&ours);
            result.batches += 1;
            result.bytes += ours.bytes.len() as u64;
        }
    }

    // What made the source drop a record may lie past the range, and may have come just now.
    if !orphans.all_explained() {
        source.extend_to_end().await.map_err(Stop::at_source)?;
    }
    while !orphans.all_explained()
        && let Some(theirs) = source.peek().await.map_err(Stop::at_source)?
    {
        follow(&theirs, &mut orphans)?;
        source.pass(&theirs);
    }
    let detail = "the source lacks this record, and has no later one with its key";
    orphans
        .first_unexplained()
        .map_or(Ok(()), |offset| Err(Stop::differs(offset, detail)))
}

/// Rules out damage, so that what differs after this can be put down to compaction or to content.
fn check_sound(
    theirs: Option<&Batch>,
    ours: Option<&Batch>,
    local: &Cursor<'_, impl BatchSource>,
) -> Result<(), Stop> {
    if let Some(theirs) = theirs {
        batch::check(&theirs.bytes).map_err(bad_at_source)?;
        // Two batches of a log can be equal but for their offsets, so only an overlap is telling.
        let overlaps =
            ours.is_some_and(|ours| !is_before(ours, theirs) && !is_before(theirs, ours));
        if overlaps && differs_in_base_offset_alone(theirs, local.unread()) {
            return Err(differing_byte(theirs, local.unread()));
        }
    }
    let Some((ours, Err(error))) = ours.map(|ours| (ours, batch::check(&ours.bytes))) else {
        return Ok(());
    };
    Err(match theirs {
        Some(theirs) if theirs.header.crc == ours.header.crc => differing_byte(theirs, &ours.bytes),
        _ => bad_here(ours, error),
    })
}

/// Of each side's next batch, the one that comes first, or both if they share offsets.
fn earliest(theirs: Option<Batch>, ours: Option<Batch>) -> (Option<Batch>, Option<Batch>) {
    match (&theirs, &ours) {
        (Some(a), Some(b)) if is_before(a, b) => (theirs, None),
        (Some(a), Some(b)) if is_before(b, a) => (None, ours),
        _ => (theirs, ours),
    }
}

fn is_before(a: &Batch, b: &Batch) -> bool {
    a.header.last_offset() < b.header.base_offset
}

fn compare_records(
    theirs: Option<&Batch>,
    ours: Option<&Batch>,
    range: OffsetRange,
    orphans: &mut Orphans,
) -> Result<(), Stop> {
    if let (Some(theirs), Some(ours)) = (theirs, ours)
        && identity(&theirs.header) != identity(&ours.header)
    {
        let offset = theirs.header.base_offset.min(ours.header.base_offset);
        return Err(Stop::differs(
            offset,
            "the batch has other offsets, another leader epoch or another producer here",
        ));
    }
    let mut their_records = records_in(theirs, range).map(|record| record.map_err(bad_at_source));
    let mut wanted = their_records.next().transpose()?;
    if let Some(ours) = ours {
        for record in records_in(Some(ours), range) {
            let record = record.map_err(|error| bad_here(ours, error))?;
            match &wanted {
                Some(theirs) if theirs.offset < record.offset => break,
                Some(theirs) if theirs.offset == record.offset => {
                    if *theirs != record {
                        return Err(Stop::differs(record.offset, unequal(theirs, &record)));
                    }
                    orphans.saw(&ours.header, &record)?;
                    wanted = their_records.next().transpose()?;
                }
                _ => orphans.saw_only_here(&ours.header, &record)?,
            }
        }
        orphans.saw_end_of(ours);
    }
    wanted.map_or(Ok(()), |record| {
        Err(Stop::differs(
            record.offset,
            "the source has a record that is missing here",
        ))
    })
}

/// Lets a batch that the source has explain earlier records that it lacks.
fn follow(theirs: &Batch, orphans: &mut Orphans) -> Result<(), Stop> {
    if orphans.all_explained() {
        return Ok(());
    }
    for record in batch::records(&theirs.bytes).map_err(bad_at_source)? {
        orphans.saw(&theirs.header, &record.map_err(bad_at_source)?)?;
    }
    orphans.saw_end_of(theirs);
    Ok(())
}

/// A batch's records, but for those before the log start offset.
fn records_in(
    batch: Option<&Batch>,
    range: OffsetRange,
) -> impl Iterator<Item = Result<Record, BatchError>> {
    let (records, failure) = match batch.map(|batch| batch::records(&batch.bytes)).transpose() {
        Ok(records) => (records, None),
        Err(error) => (None, Some(Err(error))),
    };
    let all = records.into_iter().flatten().chain(failure);
    all.filter(move |record| !matches!(record, Ok(record) if record.offset < range.from))
}

/// What compaction never changes.
fn identity(header: &Header) -> impl PartialEq {
    let offsets: (Offset, Offset) = (header.base_offset, header.last_offset());
    let producer = (
        header.producer_id,
        header.producer_epoch,
        header.base_sequence,
    );
    (
        offsets,
        header.leader_epoch,
        producer,
        header.is_transactional(),
        header.is_control(),
    )
}

fn unequal(theirs: &Record, ours: &Record) -> &'static str {
    if theirs.key != ours.key {
        "the record has another key here"
    } else if theirs.value != ours.value {
        "the record has another value here"
    } else if theirs.timestamp != ours.timestamp {
        "the record has another timestamp here"
    } else {
        "the record has other headers here"
    }
}

fn bad_at_source(error: BatchError) -> Stop {
    Stop::at_source(ReadError::Damaged(error.to_string()))
}

fn bad_here(ours: &Batch, error: BatchError) -> Stop {
    Stop::here(
        ReadError::Damaged(error.to_string()),
        ours.header.base_offset,
    )
}
