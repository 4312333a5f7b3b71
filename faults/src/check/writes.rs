//! What the producers were told, against the logs.

use std::collections::{HashMap, HashSet};

use super::ledger::{Ledger, NEVER, Progress, Write};
use super::{Findings, Kind};
use crate::history::Time;

/// The producers' `delivery.timeout.ms`.
const DELIVERY: Time = 10_000_000;

pub(super) fn acknowledged_records_stay(ledger: &Ledger, findings: &mut Findings) {
    for (key, write) in &ledger.writes {
        let missing =
            |(offset, _)| ledger.missing(write.side, write.sent_at, write.partition, offset, key);
        if let Some(text) = write.ack.and_then(missing) {
            findings.add(Kind::Lost, format!("acknowledged: {text}"));
        }
    }
}

pub(super) fn each_record_is_there_once(ledger: &Ledger, findings: &mut Findings) {
    let mut seen = HashMap::new();
    for (partition, offset, record) in ledger.records() {
        let key = record.key.as_str();
        if ledger
            .writes
            .get(key)
            .is_none_or(|it| it.partition != partition)
        {
            findings.add(
                Kind::Invented,
                format!("{key} at offset {offset} of {partition}"),
            );
        }
        let Some((first, producer)) = seen.insert(key, (offset, record.producer)) else {
            continue;
        };
        let write = ledger.writes.get(key);
        if producer != record.producer && write.is_some_and(|it| follows_a_failure(ledger, it)) {
            continue;
        }
        // A switch makes the log forget its producers, so a repeat cannot be known across one.
        let mut switches = ledger
            .switches
            .iter()
            .filter_map(|(it, _)| it.offsets.get(partition));
        if !switches.any(|at| (first + 1..=offset).contains(at)) {
            findings.add(
                Kind::Duplicate,
                format!("{key} at offsets {first} and {offset} of {partition}"),
            );
        }
    }
}

/// Once one batch has timed out, Java's producer sends those behind it again under a new epoch.
fn follows_a_failure(ledger: &Ledger, write: &Write) -> bool {
    let answered_at = write.ack.map(|it| it.1).or(write.failed_at);
    let period = write.sent_at - DELIVERY..=answered_at.unwrap_or(NEVER);
    let mut all = ledger.writes.values();
    all.any(|it| {
        (it.client, it.partition) == (write.client, write.partition)
            && it.failed_at.is_some_and(|at| period.contains(&at))
    })
}

pub(super) fn transactions_are_whole(ledger: &Ledger, findings: &mut Findings) {
    let shown = ledger.records().filter(|(.., it)| it.is_shown(true));
    let shown: HashSet<&str> = shown.map(|(.., it)| it.key.as_str()).collect();
    for (id, transaction) in &ledger.transactions {
        let (committed, others): (Vec<&str>, Vec<&str>) =
            transaction.keys.iter().partition(|it| shown.contains(*it));
        let kind = match (
            transaction.progress,
            committed.is_empty(),
            others.is_empty(),
        ) {
            (Progress::NeverAsked, false, _) => Kind::TornTransaction,
            (Progress::NeverAsked, true, _) | (Progress::Asked, true, _) | (_, _, true) => continue,
            _ if ledger.is_cut_short(id) => continue,
            (Progress::Committed, true, _) => Kind::Lost,
            _ => Kind::TornTransaction,
        };
        let progress = transaction.progress;
        findings.add(kind, format!("of transaction {id} ({progress:?}), {committed:?} are committed and {others:?} are not"));
    }
}
