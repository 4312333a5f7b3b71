//! What a running mirror may cut: records that it has copied, and that the source has lost since.

use doppel_replica::fetcher::same_identity;
use doppel_runtime::{LeaderEpoch, Offset};
use doppel_storage::batch::Header;

use super::outline::{LogOutline, SourceOutline};
use super::search::{Logs, search};
use super::start_rules::named_fork;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Diagnosis {
    Agrees,
    /// One history, of which the source lacks all from this offset on. With `None` no local batch is
    /// known to be before the fork.
    Lost(Option<Offset>),
    /// They differ, and nothing shows that they ever were one history.
    Unproven,
}

pub(super) async fn diagnose(
    logs: &mut impl Logs,
    ours: &LogOutline,
    theirs: &SourceOutline,
) -> Result<Diagnosis, String> {
    let Some(last) = ours.last_batch else {
        return Ok(Diagnosis::Agrees);
    };
    if ours.is_empty() {
        let is_lost =
            is_replaced(logs, &last, theirs).await? || has_epoch_ended(logs, &last, theirs).await?;
        return Ok(match is_lost {
            true => Diagnosis::Lost(None),
            false => Diagnosis::Agrees,
        });
    }

    let compared = search(logs, ours, theirs).await?;
    // Whether the source's epochs alone would show the loss.
    let is_placed = match compared.conflict {
        Some(conflict) => conflict.our_epoch != conflict.their_epoch,
        None if compared.common == Some(last.next_offset()) => return Ok(Diagnosis::Agrees),
        None if has_epoch_ended(logs, &last, theirs).await? => true,
        None if compared.common.is_none() && is_younger(logs, &last, theirs).await? => false,
        None => return Ok(Diagnosis::Agrees),
    };
    Ok(match compared.common {
        Some(common) => Diagnosis::Lost(Some(common)),
        None if is_placed && theirs.has_same_id => {
            let fork = named_fork(ours, theirs, &compared).filter(|fork| fork.is_placed);
            let offset = fork.map(|fork| fork.offset);
            Diagnosis::Lost(offset.filter(|&offset| offset < last.next_offset()))
        }
        None => Diagnosis::Unproven,
    })
}

/// Whether the source has another batch in the place of one of which only the header is left here.
async fn is_replaced(
    logs: &mut impl Logs,
    last: &Header,
    theirs: &SourceOutline,
) -> Result<bool, String> {
    if !(theirs.range.from..theirs.range.to).contains(&last.last_offset()) {
        return Ok(false);
    }
    let found = logs.theirs(last.last_offset()).await?;
    Ok(found.is_some_and(|it| {
        it.header().base_offset < last.next_offset() && !same_identity(last, it.header())
    }))
}

/// Whether the source began a later epoch before the end of the last local batch.
async fn has_epoch_ended(
    logs: &mut impl Logs,
    last: &Header,
    theirs: &SourceOutline,
) -> Result<bool, String> {
    let (epoch, our_end) = (last.leader_epoch, last.next_offset());
    if epoch == LeaderEpoch::NONE {
        return Ok(false);
    }
    let failover = theirs.failover.filter(|it| it.writable_epoch > epoch);
    if failover.is_some_and(|failover| failover.offset < our_end) {
        return Ok(true);
    }
    let Some((_, end)) = logs.epoch_end(epoch).await?.filter(|it| it.1 < our_end) else {
        return Ok(false);
    };
    // Kafka begins an epoch at the new leader's log end, and a clean leader has all that was committed.
    if !theirs.is_doppel && theirs.leader_epoch > epoch {
        return Ok(true);
    }
    // A mirror that is only behind gives its log end too, so it takes a batch of a later epoch.
    let offset = end.max(theirs.range.from);
    if offset >= theirs.range.to.min(our_end) {
        return Ok(false);
    }
    let next = logs.theirs(offset).await?;
    Ok(next.is_some_and(|next| next.header().leader_epoch > epoch))
}

/// Whether a topic without an ID has not reached the local epoch, as when it has been created again.
async fn is_younger(
    logs: &mut impl Logs,
    last: &Header,
    theirs: &SourceOutline,
) -> Result<bool, String> {
    Ok(!theirs.has_same_id
        && (LeaderEpoch(0)..last.leader_epoch).contains(&theirs.leader_epoch)
        && logs.epoch_end(last.leader_epoch).await?.is_none())
}
