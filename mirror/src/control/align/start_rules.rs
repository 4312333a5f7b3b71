//! What `start` may cut of a log that is writable here.

use doppel_cluster::CutCause;
use doppel_runtime::Offset;
use doppel_storage::batch::Control;

use super::outline::{LogOutline, SourceOutline};
use super::search::{Compared, Logs, search};

/// A `stop` by which the source's history left this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Fork {
    pub(super) offset: Offset,
    /// Whether a batch or an epoch shows that the local log up to there is the source's history.
    pub(super) is_placed: bool,
}

/// All that has to be read from the source. It stays true while the local log grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Findings {
    pub(super) compared: Compared,
    pub(super) fork: Option<Fork>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Keep,
    /// From this offset on, or the whole log.
    Cut(Option<Offset>, CutCause),
    /// It would be that cut, with `--truncate`.
    NeedsTruncate(Option<Offset>, Doubt),
    Unproven,
}

/// Why a cut is no failback.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Doubt {
    /// This side failed over after the last common batch, so its records may be the newer.
    FailedOverHere,
    NoFailoverThere,
    /// This replica began at a log start, so it cannot tell whether its cluster failed over before that.
    PastUnknown,
    /// The source's mirror left out the records before this offset, and following its log start would
    /// remove them here.
    NeverCopied(Offset),
}

pub(super) async fn examine(
    logs: &mut impl Logs,
    ours: &LogOutline,
    theirs: &SourceOutline,
) -> Result<Findings, String> {
    let compared = search(logs, ours, theirs).await?;
    let fork = match named_fork(ours, theirs, &compared) {
        None => logged_fork(logs, ours, theirs, &compared).await?,
        named => named,
    };
    Ok(Findings { compared, fork })
}

/// The failover that the source names, if it left this history.
pub(super) fn named_fork(
    ours: &LogOutline,
    theirs: &SourceOutline,
    compared: &Compared,
) -> Option<Fork> {
    let failover = theirs.failover?;
    let (offset, epoch) = (failover.offset, failover.mirrored_epoch);
    let is_placed =
        compared.common == Some(offset) || (epoch.is_some() && epoch == ours.epoch_before(offset));
    // Past the local end, it has mirrored somebody else, whose epochs may only look like ours.
    let is_ours = compared.common.is_some() || (theirs.has_same_id && offset <= ours.end);
    (is_ours && compared.allows_fork_at(offset) && (is_placed || epoch.is_none()))
        .then_some(Fork { offset, is_placed })
}

/// A failover that only the source's batches show, as after a longer route.
async fn logged_fork(
    logs: &mut impl Logs,
    ours: &LogOutline,
    theirs: &SourceOutline,
    compared: &Compared,
) -> Result<Option<Fork>, String> {
    let fork = |offset, is_placed| Some(Fork { offset, is_placed });
    let Some(common) = compared.common else {
        let is_fork =
            theirs.has_same_id && stop_from(logs, theirs, Offset(0)).await? == Some(Offset(0));
        return Ok(fork(Offset(0), false).filter(|_| is_fork));
    };
    // It would change no verdict.
    if ours.last_reset >= Some(common) {
        return Ok(None);
    }
    if stop_from(logs, theirs, common).await? == Some(common) {
        return Ok(fork(common, true));
    }
    // Compaction may have taken the batches beside the fork.
    let limit = compared.conflict.map_or(ours.end, |it| it.offset);
    if let Some(epoch) = ours.epoch_before(limit)
        && let Some((epoch, end)) = logs.epoch_end(epoch).await?
        && (common..=limit).contains(&end)
        && ours.epoch_before(end) == Some(epoch)
        && stop_from(logs, theirs, end).await?.is_some()
    {
        return Ok(fork(end, true));
    }
    Ok(None)
}

/// If the source's next batches from `offset` on are what `stop` writes, where they begin.
async fn stop_from(
    logs: &mut impl Logs,
    theirs: &SourceOutline,
    mut offset: Offset,
) -> Result<Option<Offset>, String> {
    let mut first = None;
    while (theirs.range.from..theirs.range.to).contains(&offset)
        && let Some(batch) = logs.theirs(offset).await?
    {
        first.get_or_insert(batch.header().base_offset);
        match batch.checked.control {
            Some(Control::ProducerReset) => return Ok(first),
            // No coordinator asked for it.
            Some(Control::Abort) if batch.checked.coordinator_epoch < 0 => {}
            // Compaction has emptied it.
            None if batch.header().is_control() => {}
            _ => break,
        }
        offset = batch.header().next_offset();
    }
    Ok(None)
}

pub(super) fn judge(ours: &LogOutline, theirs: &SourceOutline, found: &Findings) -> Verdict {
    let (Compared { common, conflict }, end) = (found.compared, ours.batches_end());
    if ours.is_empty() {
        let goes_on = ours.end == Offset(0) || found.fork.is_some_and(|it| it.offset == ours.end);
        return match goes_on {
            true => Verdict::Keep,
            false => Verdict::Cut(None, CutCause::Resync),
        };
    }
    let is_proven = common.is_some() || theirs.has_same_id;
    let left_out = theirs.mirror_from.map(|it| it.min(theirs.range.from));
    if let Some(before) = left_out.filter(|&before| is_proven && ours.start < before) {
        return Verdict::NeedsTruncate(None, Doubt::NeverCopied(before));
    }
    if common >= Some(end) {
        return Verdict::Keep;
    }

    // The source keeps a reset record that it has mirrored, so one past what is shared never reached it.
    let placed = found.fork.filter(|fork| fork.is_placed);
    let shared = common.or(placed.map(|fork| fork.offset));
    let own_reset = ours.last_reset.filter(|&reset| Some(reset) >= shared);
    let Some(reset) = own_reset else {
        return match found.fork {
            Some(fork) if fork.is_placed && fork.offset >= end => Verdict::Keep,
            Some(fork) if shared.is_none() && !fork.is_placed && ours.lacks_its_past() => {
                Verdict::NeedsTruncate(None, Doubt::PastUnknown)
            }
            Some(_) => Verdict::Cut(shared, CutCause::Failback),
            None if is_proven => Verdict::NeedsTruncate(common, Doubt::NoFailoverThere),
            None => Verdict::Unproven,
        };
    };

    // What was mirrored stays unless a batch contradicts it, since the source may only be behind.
    let own_from = ours.failover().map(|failover| failover.offset);
    let own_from = own_from.filter(|&from| conflict.is_none_or(|it| from <= it.offset));
    let from = own_from.max(common);
    let is_only_stops = own_from.is_some() && reset + 1 == end;
    if is_only_stops && (is_proven || own_from <= Some(ours.start)) {
        Verdict::Cut(from, CutCause::OwnMarkers)
    } else if is_proven {
        Verdict::NeedsTruncate(from, Doubt::FailedOverHere)
    } else {
        Verdict::Unproven
    }
}

/// For a topic that the source is mirroring from a third cluster: whether its records come from here.
pub(super) fn is_copy_of_ours(partitions: &[(&LogOutline, &Findings)]) -> bool {
    let all = || partitions.iter();
    let has_left = all().any(|(_, it)| it.fork.is_some() || it.compared.conflict.is_some());
    let began_here = all().all(|(ours, _)| ours.last_reset.is_none());
    let holds_our_writes =
        all().any(|(ours, it)| it.compared.common > ours.failover().map(|own| own.offset));
    !has_left && (began_here || holds_our_writes)
}
