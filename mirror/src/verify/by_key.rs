//! The comparison of a compacted topic, where either side may have dropped records that the other has.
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
    let (mut orphans, mut missing) = (Orphans::new(key_limit), Orphans::new(key_limit));
    let range = source.range;
    // Set while the next batch here is one that the source has at other offsets. Unless the source
    // has it in its place too, its offset is damaged.
    let mut misplaced = None;
    loop {
        let theirs = source.peek().await.map_err(Stop::at_source)?;
        let ours = local
            .peek()
            .await
            .map_err(|error| Stop::here(error, local.next_offset()))?;
        let (theirs, ours) = match (theirs, ours) {
            (None, None) => break,
            (Some(theirs), Some(ours)) if theirs.bytes == ours.bytes => {
                follow(&theirs, &mut orphans, bad_at_source)?;
                follow(&theirs, &mut missing, bad_at_source)?;
                (Some(theirs), Some(ours))
            }
            (theirs, ours) => {
                let sound = check_sound(theirs.as_ref(), ours.as_ref(), &local);
                sound.map_err(|stop| misplaced.take().unwrap_or(stop))?;
                let (theirs, ours) = earliest(theirs, ours);
                match (&theirs, &ours) {
                    (Some(theirs), None)
                        if differs_in_base_offset_alone(theirs, local.unread()) =>
                    {
                        misplaced.get_or_insert_with(|| differing_byte(theirs, local.unread()));
                    }
                    (None, Some(_)) => misplaced.take().map_or(Ok(()), Err)?,
                    _ => {}
                }
                compare_records(
                    theirs.as_ref(),
                    ours.as_ref(),
                    range,
                    &mut orphans,
                    &mut missing,
                )
                .map_err(|stop| misplaced.take().unwrap_or(stop))?;
                (theirs, ours)
            }
        };
        if let Some(theirs) = theirs {
            source.pass(&theirs);
        }
        if let Some(ours) = ours {
            misplaced = None;
            local.pass(&ours);
            result.batches += 1;
            result.bytes += ours.bytes.len() as u64;
        }
    }

    misplaced.map_or(Ok(()), Err)?;

    // After a failover, a local write may have replaced a mirrored record.
    if !missing.all_explained() {
        let extended = local.extend_to_end().await;
        extended.map_err(|error| Stop::here(error, local.next_offset()))?;
    }
    while !missing.all_explained()
        && let Some(ours) =
            (local.peek().await).map_err(|error| Stop::here(error, local.next_offset()))?
    {
        follow(&ours, &mut missing, |error| bad_here(&ours, error))?;
        local.pass(&ours);
    }
    if let Some(offset) = missing.first_unexplained() {
        let detail = "the source has a record that is missing here, with no later one of its key";
        return Err(Stop::differs(offset, detail));
    }

    // What made the source drop a record may lie past the range, and may have come just now.
    if !orphans.all_explained() {
        source.extend_to_end().await.map_err(Stop::at_source)?;
    }
    while !orphans.all_explained()
        && let Some(theirs) = source.peek().await.map_err(Stop::at_source)?
    {
        follow(&theirs, &mut orphans, bad_at_source)?;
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
    missing: &mut Orphans,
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
            while let Some(earlier) = wanted.take_if(|theirs| theirs.offset < record.offset) {
                missing.saw_on_one_side(&ours.header, &earlier)?;
                wanted = their_records.next().transpose()?;
            }
            match wanted.take_if(|theirs| theirs.offset == record.offset) {
                Some(theirs) if theirs != record => {
                    return Err(Stop::differs(record.offset, unequal(&theirs, &record)));
                }
                Some(_) => {
                    orphans.saw(&ours.header, &record)?;
                    wanted = their_records.next().transpose()?;
                }
                None => orphans.saw_on_one_side(&ours.header, &record)?,
            }
            missing.saw(&ours.header, &record)?;
        }
    }
    if let Some(theirs) = theirs {
        for record in wanted.map(Ok).into_iter().chain(their_records) {
            missing.saw_on_one_side(&theirs.header, &record?)?;
        }
    }
    for batch in theirs.into_iter().chain(ours) {
        orphans.saw_end_of(batch);
        missing.saw_end_of(batch);
    }
    Ok(())
}

/// Lets a batch of one side explain earlier records which that side lacks.
fn follow(
    batch: &Batch,
    orphans: &mut Orphans,
    bad: impl Fn(BatchError) -> Stop,
) -> Result<(), Stop> {
    if orphans.all_explained() {
        return Ok(());
    }
    for record in batch::records(&batch.bytes).map_err(&bad)? {
        orphans.saw(&batch.header, &record.map_err(&bad)?)?;
    }
    orphans.saw_end_of(batch);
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
