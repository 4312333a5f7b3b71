//! What a group was told of its commits, against where its members then began.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::ledger::Ledger;
use super::{Findings, Kind};
use crate::history::{Entry, Event, Partition, Side, Time};

/// A commit that took longer may have been sent twice, and the first may still arrive.
const QUICK: Time = 100_000;

/// A group's partition on one side.
type Place<'a> = (Side, &'a str, &'a str);

/// Since the last switch, which sets positions by itself.
#[derive(Default)]
struct Positions<'a> {
    asked: HashMap<&'a str, (Time, &'a BTreeMap<Partition, i64>)>,
    acknowledged: HashMap<Place<'a>, i64>,
    /// Commits that may take effect after later ones.
    straggling: HashMap<Place<'a>, Vec<i64>>,
    /// By member and partition: what was acknowledged at its assignment, until its first poll.
    expected: HashMap<(&'a str, &'a str), i64>,
}

pub(super) fn acknowledged_positions_stay(ledger: &Ledger, findings: &mut Findings) {
    let (mut known, mut dismissed) = (Positions::default(), HashSet::new());
    for Entry { at, client, event } in ledger.entries {
        match event {
            Event::Switched(_) | Event::FailedBack => known = Positions::default(),
            Event::Dismissed => _ = dismissed.insert(client),
            _ => {}
        }
        let profile = ledger.clients.get(client.as_str());
        let Some((profile, group)) = profile.and_then(|it| Some((it, it.group.as_deref()?))) else {
            continue;
        };
        let place = |partition| (profile.side, group, String::as_str(partition));
        match event {
            Event::Positioning { offsets } => {
                known.asked.insert(client, (*at, offsets));
                for (partition, &offset) in offsets {
                    let straggling = known.straggling.entry(place(partition));
                    straggling.or_default().push(offset);
                }
            }
            _ if dismissed.contains(client) => {}
            Event::Positioned => {
                let Some((asked_at, offsets)) = known.asked.remove(client.as_str()) else {
                    continue;
                };
                for (partition, &offset) in offsets {
                    known.acknowledged.insert(place(partition), offset);
                    let straggling = known.straggling.entry(place(partition)).or_default();
                    let own = straggling.iter().rposition(|&it| it == offset);
                    (own.filter(|_| at - asked_at <= QUICK)).map(|own| straggling.remove(own));
                }
            }
            Event::Moved { partitions } => {
                for partition in partitions {
                    let offset = known.acknowledged.get(&place(partition));
                    (known.expected).insert((client, partition), offset.map_or(0, |it| *it));
                }
            }
            Event::Polled { partition, records } => {
                let expected = known.expected.remove(&(client, partition));
                let (Some(expected), Some(&(first, _))) = (expected, records.first()) else {
                    continue;
                };
                let is_shown = |offset| {
                    let record = ledger.record(partition, offset);
                    record.is_some_and(|it| it.is_shown(profile.is_read_committed))
                };
                let mut stragglers = known
                    .straggling
                    .get(&place(partition))
                    .into_iter()
                    .flatten();
                if first < expected
                    && !stragglers.any(|&it| it <= first && !(it..first).any(is_shown))
                {
                    let text = format!(
                        "{group} had committed offset {expected} of {partition}, and {client} began at {first}"
                    );
                    findings.add(Kind::Lost, text);
                }
            }
            _ => {}
        }
    }
}
