//! What the groups did as a whole, whichever member did it and on whichever side.

use std::collections::BTreeMap;

use super::ledger::{Ledger, Progress, Write};
use super::reads::unread;
use super::{Findings, Kind};
use crate::stage::EVENTS;

pub(super) fn groups_pass_nothing_unread(ledger: &Ledger, findings: &mut Findings) {
    let groups = ledger
        .clients
        .values()
        .filter_map(|it| Some((it.group.as_ref()?, it)));
    for (group, profile) in BTreeMap::from_iter(groups) {
        let is_member = |name: &str| {
            ledger
                .clients
                .get(name)
                .is_some_and(|it| it.group == profile.group)
        };
        for (place, is_passed) in unread(ledger, profile, is_member) {
            let kind = if is_passed {
                Kind::PastUnread
            } else {
                Kind::Unseen
            };
            findings.add(kind, format!("{group} never got {place}"));
        }
    }
}

/// A failover is not exactly-once: positions may be behind the copies, or ahead of those that it left behind.
pub(super) fn each_record_is_copied_once(ledger: &Ledger, findings: &mut Findings) {
    let shown = Vec::from_iter(ledger.records().filter(|(.., it)| it.is_shown(true)));
    let mut copies = BTreeMap::<&str, Vec<&Write>>::new();
    for write in shown
        .iter()
        .filter_map(|(.., it)| ledger.writes.get(it.key.as_str()))
    {
        write
            .input
            .inspect(|&input| copies.entry(input).or_default().push(write));
    }
    let was_asked = |id: &&str| ledger.transactions[id].progress != Progress::NeverAsked;
    let cut_short = ledger
        .transactions
        .keys()
        .filter(|id| was_asked(id) && ledger.is_cut_short(id));
    for key in cut_short.flat_map(|id| &ledger.transactions[id].keys) {
        ledger.writes[key]
            .input
            .inspect(|&input| _ = copies.entry(input).or_default());
    }
    let inputs = Vec::from_iter(shown.into_iter().filter(|it| it.0.starts_with(EVENTS)));
    // A record that its producer has repeated is copied from each of its offsets.
    let mut stored = BTreeMap::<&str, usize>::new();
    for (.., record) in &inputs {
        *stored.entry(&record.key).or_default() += 1;
    }
    for (partition, offset, record) in inputs {
        let place = format!("{} at offset {offset} of {partition}", record.key);
        let Some(copies) = copies.get_mut(record.key.as_str()) else {
            findings.add(Kind::NotExactlyOnce, format!("{place} has no copy"));
            continue;
        };
        copies.sort_by_key(|it| it.sent_at);
        let times = stored[record.key.as_str()];
        if copies
            .windows(times + 1)
            .any(|run| !has_failover_between(ledger, run[0], run[times]))
        {
            let transactions = Vec::from_iter(copies.iter().filter_map(|it| it.transaction));
            findings.add(
                Kind::NotExactlyOnce,
                format!("{place} has copies from {transactions:?}"),
            );
        }
    }
}

fn has_failover_between(ledger: &Ledger, first: &Write, second: &Write) -> bool {
    ledger
        .switches
        .iter()
        .filter(|(it, _)| it.is_failover)
        .any(|&(failover, closed)| {
            let is_before = |it: &Write| {
                it.sent_at
                    < if it.side == failover.from {
                        closed
                    } else {
                        failover.began
                    }
            };
            is_before(first) && !is_before(second)
        })
}
