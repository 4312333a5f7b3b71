//! Takes one partition's records from the socket to its log.

use bytes::Bytes;
use doppel_runtime::limits::{BLOCK_BYTES, BUFFER_BYTES, LARGE_APPEND_BYTES, RUN_BYTES};
use doppel_runtime::{Offset, yield_if_needed};
use doppel_storage::batch::{self, BatchError, Checked, Checker, HEADER_BYTES, Header};
use doppel_storage::{Log, Precedence, StorageError};
use futures::io::AsyncRead;

use super::compare::{Likeness, compare_batches, same_identity};
use super::response::Response;
use super::slot::{Halt, Report, Slot};
use super::wire::ResponseError;

/// One read from the socket. Its CRC is then taken while it is still in the core's cache.
const RECEIVE_BYTES: usize = 256 * 1024;

pub(super) enum Stop {
    /// The connection is lost.
    Response(ResponseError),
    /// Only this partition is affected.
    Halt(Halt),
    /// The slot has been removed meanwhile.
    Removed,
}

impl From<ResponseError> for Stop {
    fn from(error: ResponseError) -> Self {
        Self::Response(error)
    }
}

impl From<StorageError> for Stop {
    fn from(error: StorageError) -> Self {
        Self::Halt(Halt::Storage(error))
    }
}

impl From<BatchError> for Stop {
    fn from(error: BatchError) -> Self {
        Self::Halt(Halt::BadBatch(error))
    }
}

pub(super) struct Receiver<'a, 'r, S> {
    pub(super) slot: &'a Slot,
    pub(super) response: &'a mut Response<'r, S>,
    pub(super) high_watermark: Offset,
    /// Whether these are the response's first records, whose first batch always comes whole.
    pub(super) is_first: bool,
}

impl<S: AsyncRead + Unpin> Receiver<'_, '_, S> {
    /// Appends the sound batches that are new. A cut-off last batch is left unread.
    pub(super) async fn receive(&mut self) -> Result<(), Stop> {
        let log = &self.slot.assignment.log;
        let mut opens_answer = true;
        while self.response.records_left() > 0 {
            let left = self.response.records_left();
            let must_be_whole = std::mem::take(&mut self.is_first);
            let opening = self.response.peek_records(HEADER_BYTES).await?;
            let header = match Header::parse(opening) {
                Ok(header) if header.size <= left => header,
                Err(error @ BatchError::TooLarge { bytes, .. }) if bytes <= left => {
                    return Err(error.into());
                }
                // Waiting for the rest of a batch whose length is wrong would never end.
                Ok(_) | Err(BatchError::Truncated | BatchError::TooLarge { .. }) => {
                    return if must_be_whole {
                        Err(BatchError::Truncated.into())
                    } else {
                        Ok(())
                    };
                }
                Err(error) => return Err(error.into()),
            };
            if std::mem::take(&mut opens_answer) && self.slot.notices_election(header.leader_epoch)
            {
                return Ok(());
            }
            if header.next_offset() <= log.end_offset() {
                self.pass_known(&header).await?;
                continue;
            }
            if header.base_offset < log.lowest_base_offset() {
                return Err(Stop::Halt(Halt::Diverged(header.base_offset)));
            }
            if self.slot.comparing.get() {
                return Err(Stop::Halt(Halt::Unmatched));
            }
            match self.response.records_left() < LARGE_APPEND_BYTES {
                true => self.receive_small().await?,
                false => self.receive_run(&header).await?,
            }
        }
        Ok(())
    }

    /// Passes over a batch at offsets that the log holds, and compares it if it is the last one.
    async fn pass_known(&mut self, theirs: &Header) -> Result<(), Stop> {
        let log = &self.slot.assignment.log;
        let last = log.last_batch().filter(|_| self.slot.comparing.get());
        let Some(ours) = last.filter(|ours| theirs.last_offset() >= ours.base_offset) else {
            return Ok(self.response.skip_records(theirs.size).await?);
        };
        let likeness = if theirs.base_offset >= ours.next_offset() {
            Likeness::Unproven
        } else if !same_identity(&ours, theirs) {
            Likeness::Different
        } else if ours.crc == theirs.crc && ours.record_count > 0 {
            self.response.skip_records(theirs.size).await?;
            Likeness::Same
        } else {
            let theirs = self.read_whole(theirs.size).await?;
            batch::check(&theirs)?;
            log.written().await?;
            let (ours, _) = log
                .read(ours.last_offset()..ours.next_offset(), 0, true)
                .await?;
            // Ours may lie before the log's start.
            match ours.is_empty() {
                true => Likeness::Same,
                false => compare_batches(&ours.concat().into(), &theirs)?,
            }
        };
        match likeness {
            Likeness::Same => self.slot.comparing.set(false),
            Likeness::Different => return Err(Stop::Halt(Halt::Diverged(ours.base_offset))),
            Likeness::Unproven => return Err(Stop::Halt(Halt::Unmatched)),
        }
        Ok(())
    }

    /// It grows as the bytes arrive, not by the length that was claimed.
    async fn read_whole(&mut self, size: usize) -> Result<Bytes, Stop> {
        let mut bytes = Vec::new();
        while bytes.len() < size {
            let filled = bytes.len();
            bytes.resize(size.min(filled + BUFFER_BYTES), 0);
            let (read, _) = self.response.read_records(&mut bytes[filled..]).await?;
            bytes.truncate(filled + read);
        }
        Ok(bytes.into())
    }

    /// Checks the records in the read buffer, and has the log copy them.
    async fn receive_small(&mut self) -> Result<(), Stop> {
        let (slot, high_watermark) = (self.slot, self.high_watermark);
        let log = &slot.assignment.log;
        let bytes = self.response.peek_records(LARGE_APPEND_BYTES).await?;
        let mut batches = Vec::new();
        let checked = Checker::new(log.lowest_base_offset()).feed(bytes, &mut batches);
        let vetted = vet(slot, &mut batches, high_watermark);
        let size = batch::size_of_all(&batches);
        under_turn(slot, log.append(&[&bytes[..size]], &batches)).await?;
        slot.report(Report::Appended(size));
        vetted?;
        checked.or_else(unless_too_large)?;
        Ok(self.response.skip_records(size).await?)
    }

    /// Receives whole batches straight into the log's buffers, until there are enough for a write.
    async fn receive_run(&mut self, first: &Header) -> Result<(), Stop> {
        let slot = self.slot;
        let log = &slot.assignment.log;
        let mut run = under_turn(slot, log.begin_run(first)).await?;
        run.set_precedence(match slot.following {
            Some(_) => Precedence::Follower,
            None => Precedence::Mirror,
        });
        let (mut checker, mut batches) = (Checker::new(log.lowest_base_offset()), Vec::new());
        // Short of a full buffer, so that the last batch and the block before the run fit in too.
        let enough = RUN_BYTES.saturating_sub(first.size + first.size / 8 + BLOCK_BYTES);
        let enough = enough.min(run.segment_room()).max(first.size);
        let mut wanted = enough.min(self.response.records_left());
        let mut received: Result<(), Stop> = Ok(());
        while wanted > 0 && received.is_ok() && slot.active.get() {
            // With room for the rest of a batch like the first, where the run will end.
            let space = run
                .space((wanted + first.size).min(self.response.records_left()))
                .await;
            let limit = wanted.min(space.len()).min(RECEIVE_BYTES);
            let (bytes, copied) = match self.response.read_records(&mut space[..limit]).await {
                Ok(read) => read,
                Err(error) => {
                    received = Err(error.into());
                    break;
                }
            };
            received = checker
                .feed(&space[..bytes], &mut batches)
                .map_err(Stop::from);
            run.filled(bytes);
            log.store().count_copy(copied);
            wanted -= bytes;
            // The run ends at a batch boundary, so that no byte has to move to the next one.
            if wanted == 0 && checker.missing() <= self.response.records_left() {
                wanted = checker.missing();
            }
            yield_if_needed().await;
        }

        // Whatever stopped the run, the batches before it are sound, and may never come again.
        let vetted = vet(slot, &mut batches, self.high_watermark);
        let committed = under_turn(slot, run.commit(&batches)).await;
        if committed.is_ok() {
            slot.report(Report::Appended(batch::size_of_all(&batches)));
        }
        if let Err(Stop::Response(_)) = received {
            return received;
        }
        committed.and(vetted)?;
        let is_cut_off = checker.missing() > 0 || received.is_err();
        match received {
            Err(Stop::Halt(Halt::BadBatch(error))) => unless_too_large(error)?,
            other => other?,
        }
        if is_cut_off {
            self.response
                .skip_records(self.response.records_left())
                .await?;
        }
        Ok(())
    }
}

/// A batch that claims too much is judged once it opens a response, where it has to come whole.
fn unless_too_large(error: BatchError) -> Result<(), BatchError> {
    match error {
        BatchError::TooLarge { .. } => Ok(()),
        error => Err(error),
    }
}

/// Changes the log, unless the slot has been removed. Whoever removes it takes the same turn, and
/// knows after that that nothing more will be appended.
pub(super) async fn under_turn<T>(
    slot: &Slot,
    change: impl Future<Output = Result<T, StorageError>>,
) -> Result<T, Stop> {
    let is_active = || slot.active.get().then_some(()).ok_or(Stop::Removed);
    // Before the wait too: a producer may have the turn by now, and be waiting for a run's buffers.
    is_active()?;
    let _turn = slot.assignment.partition.append_turn().await;
    is_active()?;
    Ok(change.await?)
}

/// A leader that has copied a compacted log knows only where an epoch's first surviving batch is. So the
/// uncommitted end of `log` may lie in that epoch, and the leader cannot tell.
fn hides_a_fork(log: &Log, next: &Header) -> bool {
    next.base_offset > log.end_offset()
        && next.leader_epoch > log.epochs().latest()
        && log.high_watermark() < log.lowest_base_offset()
}

/// Checks the two fields that the CRC leaves out, and looks for missed compaction. Drops the batches
/// from the first that fails.
fn vet(slot: &Slot, batches: &mut Vec<Checked>, high_watermark: Offset) -> Result<(), Stop> {
    let (partition, log) = (&slot.assignment.partition, &slot.assignment.log);
    let (leader_epoch, absence) = (partition.leader_epoch(), &partition.absence);
    let is_in_sync = slot.following.as_ref().map(|it| it.is_in_sync.get());
    let mut expected = log.end_offset();
    for (number, batch @ Checked { header, .. }) in batches.iter().enumerate() {
        // Kafka takes the high watermark before it reads, so batches may run on past it. They
        // cannot jump past it, except for a follower.
        let halt = if header.base_offset > expected.max(high_watermark) && slot.following.is_none()
        {
            Halt::BadBatch(BatchError::Malformed {
                offset: header.base_offset,
                what: "it starts past the source's high watermark",
            })
        } else if header.leader_epoch > leader_epoch {
            Halt::EpochAhead(header.leader_epoch)
        } else if slot
            .following
            .as_ref()
            .is_some_and(|it| it.may_have_forked())
            && hides_a_fork(log, header)
        {
            Halt::Diverged(log.high_watermark())
        } else if let Some(to) = absence.get().compacted_to(header, expected)
            // Only a committed batch that it lacks shows a follower that it has left the ISR.
            && (is_in_sync != Some(true) || header.base_offset < to)
        {
            Halt::Compacted { to }
        } else {
            expected = header.next_offset();
            (slot.following.iter()).for_each(|it| it.has_taken_a_batch.set(true));
            absence.update(|it| it.past(batch, log));
            continue;
        };
        batches.truncate(number);
        return Err(Stop::Halt(halt));
    }
    Ok(())
}
