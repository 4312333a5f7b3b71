//! What the consumers got, against the logs.

use std::collections::{HashMap, HashSet};

use super::ledger::{Ledger, Progress};
use super::{Findings, Kind};
use crate::history::{Entry, Event, Profile};
use crate::logs::Fate;

pub(super) fn polls_show_the_log(ledger: &Ledger, findings: &mut Findings) {
    // The last offset that each client got from each partition, while the next must follow on from it.
    let mut positions = HashMap::<(&str, &str), i64>::new();
    for Entry { at, client, event } in ledger.entries {
        let (partition, records) = match event {
            Event::Polled { partition, records } => (partition, records),
            Event::Moved { partitions } => {
                partitions
                    .iter()
                    .for_each(|it| _ = positions.remove(&(client.as_str(), it.as_str())));
                continue;
            }
            _ => continue,
        };
        let profile = ledger.clients[client.as_str()];
        let comparable = ledger.left_behind_from(profile.side, *at, partition);
        for (offset, key) in records {
            if let Some(text) = ledger.missing(profile.side, *at, partition, *offset, key) {
                findings.add(Kind::TwoValues, format!("{client} got {text}"));
            }
            if is_aborted_read(ledger, profile, partition, *offset, key) {
                findings.add(
                    Kind::AbortedRead,
                    format!("{client} got {key} at offset {offset} of {partition}"),
                );
            }
            let Some(last) = positions.insert((client, partition), *offset) else {
                continue;
            };
            let step = || format!("{client} went from offset {last} to {offset} of {partition}");
            let is_shown = |it| {
                ledger
                    .record(partition, it)
                    .is_some_and(|it| it.is_shown(profile.is_read_committed))
            };
            if *offset <= last {
                findings.add(Kind::BackwardPoll, step());
            } else if (last + 1..comparable.min(*offset)).any(is_shown) {
                findings.add(Kind::SkippedPoll, step());
            }
        }
    }
}

fn is_aborted_read(
    ledger: &Ledger,
    reader: &Profile,
    partition: &str,
    offset: i64,
    key: &str,
) -> bool {
    let write = ledger.writes.get(key).filter(|_| reader.is_read_committed);
    let Some((write, id)) = write.and_then(|it| Some((it, it.transaction?))) else {
        return false;
    };
    let stored = ledger.record(partition, offset).filter(|it| it.key == key);
    let is_aborted = stored.is_some_and(|it| matches!(it.fate, Fate::Aborted(_)));
    // A failover aborts what the old source may have committed and shown.
    let is_excused = || reader.side == write.side && ledger.is_cut_short(id);
    ledger.transactions[id].progress == Progress::NeverAsked || (is_aborted && !is_excused())
}

pub(super) fn watchers_see_all(ledger: &Ledger, findings: &mut Findings) {
    for (&name, profile) in &ledger.clients {
        if profile.group.is_some() || ledger.dismissed.contains(name) {
            continue;
        }
        for (place, _) in unread(ledger, profile, |it| it == name) {
            findings.add(Kind::Unseen, format!("{name} never got {place}"));
        }
    }
}

/// The records for such a consumer that none of some clients has polled, and whether they have a later one.
pub(super) fn unread(
    ledger: &Ledger,
    profile: &Profile,
    is_reader: impl Fn(&str) -> bool,
) -> Vec<(String, bool)> {
    let mut read = HashSet::<&str>::new();
    for entry in ledger.entries.iter().filter(|it| is_reader(&it.client)) {
        if let Event::Polled { records, .. } = &entry.event {
            read.extend(records.iter().map(|(_, key)| key.as_str()));
        }
    }
    let mut unread = Vec::new();
    for (partition, log) in &ledger.outcome.logs {
        if !profile
            .reads
            .iter()
            .any(|topic| partition.rsplit_once('-').is_some_and(|it| it.0 == topic))
        {
            continue;
        }
        let last = log
            .records
            .iter()
            .rfind(|(_, it)| read.contains(it.key.as_str()))
            .map(|it| it.0);
        for (offset, record) in &log.records {
            if record.is_shown(profile.is_read_committed) && !read.contains(record.key.as_str()) {
                unread.push((
                    format!("{} at offset {offset} of {partition}", record.key),
                    Some(offset) < last,
                ));
            }
        }
    }
    unread
}
