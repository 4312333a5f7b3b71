//! The two clusters and their replicas, against each other.

use super::ledger::{Ledger, NEVER};
use super::{Findings, Kind, Replica};
use crate::history::{Side, Time};
use crate::logs::Batch;

/// What a failover promises to add to the leader epoch.
const EPOCH_MARGIN: i32 = 1000;

pub(super) fn replicas_are_equal(ledger: &Ledger, findings: &mut Findings) {
    for Replica {
        side,
        node,
        partition,
        batches,
    } in &ledger.outcome.replicas
    {
        // A source that was never failed back agrees only up to the failover.
        let end = ledger.left_behind_from(*side, NEVER - 1, partition);
        let common = |batches: &[Batch]| batches.partition_point(|it| it.offset < end);
        let truth = &ledger.outcome.logs[partition].batches;
        let (theirs, ours) = (&batches[..common(batches)], &truth[..common(truth)]);
        if theirs != ours {
            let equal = theirs.iter().zip(ours).take_while(|(a, b)| a == b).count();
            let offset = ours
                .get(equal)
                .or(theirs.get(equal))
                .map_or(0, |it| it.offset);
            let kind = if *side == ledger.outcome.primary {
                Kind::ReplicasDiffer
            } else {
                Kind::MirrorDiffers
            };
            findings.add(
                kind,
                format!("{partition} on {side:?}{node} differs from offset {offset} on"),
            );
        }
    }
}

/// A write that was sent and acknowledged while its side was the mirror.
pub(super) fn one_side_takes_writes(ledger: &Ledger, findings: &mut Findings) {
    let mut spells = vec![(Side::B, Time::MIN, NEVER)];
    for &(switch, closed) in &ledger.switches {
        spells.last_mut().expect("there is a first").2 = switch.began;
        // In a `reverse` the old source must be closed before the other takes its first write.
        let taken = ledger
            .writes
            .values()
            .filter(|it| it.side != switch.from && it.sent_at > switch.began);
        let first = taken
            .filter_map(|it| it.ack)
            .map(|(_, at)| at)
            .min()
            .filter(|_| !switch.is_failover);
        spells.push((switch.from, closed.min(first.unwrap_or(NEVER)), NEVER));
    }
    for (key, write) in &ledger.writes {
        let Some((offset, acked_at)) = write.ack else {
            continue;
        };
        if spells
            .iter()
            .any(|&(side, from, to)| side == write.side && from < write.sent_at && acked_at < to)
        {
            let (side, partition) = (write.side, write.partition);
            findings.add(
                Kind::BothWritable,
                format!("the mirror, {side:?}, took {key} at offset {offset} of {partition}"),
            );
        }
    }
}

pub(super) fn epochs_rise(ledger: &Ledger, findings: &mut Findings) {
    for (partition, log) in &ledger.outcome.logs {
        for pair in log.batches.windows(2) {
            let (before, after) = (&pair[0], &pair[1]);
            let mut switches = ledger
                .switches
                .iter()
                .filter_map(|(it, _)| it.offsets.get(partition));
            let margin = if switches.any(|&it| it == after.offset) {
                EPOCH_MARGIN
            } else {
                0
            };
            if after.leader_epoch < before.leader_epoch + margin {
                let (offset, old, new) = (after.offset, before.leader_epoch, after.leader_epoch);
                findings.add(
                    Kind::StaleEpoch,
                    format!("at offset {offset} of {partition} epoch {new} follows {old}"),
                );
            }
        }
    }
}
