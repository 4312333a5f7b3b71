//! A history, indexed, and the questions that several rules ask of it.

use std::collections::{BTreeMap, BTreeSet};

use super::Outcome;
use crate::history::{Entry, Event, Profile, Side, Switch, Time};
use crate::logs::{Fate, Record};

pub(super) struct Ledger<'a> {
    pub entries: &'a [Entry],
    pub outcome: &'a Outcome,
    pub clients: BTreeMap<&'a str, &'a Profile>,
    pub dismissed: BTreeSet<&'a str>,
    /// By key.
    pub writes: BTreeMap<&'a str, Write<'a>>,
    pub transactions: BTreeMap<&'a str, Transaction<'a>>,
    /// Each with the time from which its old source took no writes. A failover has none until its failback.
    pub switches: Vec<(&'a Switch, Time)>,
}

pub(super) struct Write<'a> {
    pub client: &'a str,
    pub side: Side,
    pub partition: &'a str,
    pub sent_at: Time,
    pub transaction: Option<&'a str>,
    pub input: Option<&'a str>,
    /// The offset, and when it was told.
    pub ack: Option<(i64, Time)>,
    pub failed_at: Option<Time>,
}

#[derive(Default)]
pub(super) struct Transaction<'a> {
    pub keys: Vec<&'a str>,
    pub progress: Progress,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Progress {
    /// It was aborted, or its producer gave up.
    #[default]
    NeverAsked,
    Asked,
    Committed,
}

pub(super) const NEVER: Time = Time::MAX;

impl<'a> Ledger<'a> {
    pub fn new(entries: &'a [Entry], outcome: &'a Outcome) -> Self {
        let mut ledger = Self {
            entries,
            outcome,
            clients: BTreeMap::new(),
            dismissed: BTreeSet::new(),
            writes: BTreeMap::new(),
            transactions: BTreeMap::new(),
            switches: Vec::new(),
        };
        entries.iter().for_each(|it| ledger.take(it));
        ledger
    }

    fn take(&mut self, Entry { at, client, event }: &'a Entry) {
        match event {
            Event::Started(profile) => _ = self.clients.insert(client, profile),
            Event::Dismissed => _ = self.dismissed.insert(client),
            Event::Sending {
                key,
                partition,
                transaction,
                input,
            } => {
                let write = Write {
                    client,
                    side: self.clients[client.as_str()].side,
                    partition,
                    sent_at: *at,
                    transaction: transaction.as_deref(),
                    input: input.as_deref(),
                    ack: None,
                    failed_at: None,
                };
                self.writes.insert(key, write);
                if let Some(id) = transaction {
                    self.transactions.entry(id).or_default().keys.push(key);
                }
            }
            Event::Acked { key, offset } => {
                self.writes
                    .entry(key)
                    .and_modify(|it| it.ack = Some((*offset, *at)));
            }
            Event::Failed { key, .. } => {
                self.writes
                    .entry(key)
                    .and_modify(|it| it.failed_at = Some(*at));
            }
            Event::Committing { transaction } => {
                self.transactions.entry(transaction).or_default().progress = Progress::Asked
            }
            Event::Committed { transaction } => {
                self.transactions.entry(transaction).or_default().progress = Progress::Committed
            }
            Event::Switched(switch) => self
                .switches
                .push((switch, if switch.is_failover { NEVER } else { *at })),
            Event::FailedBack => self.switches.last_mut().expect("it follows a failover").1 = *at,
            _ => {}
        }
    }

    pub fn record(&self, partition: &str, offset: i64) -> Option<&'a Record> {
        self.outcome.logs.get(partition)?.records.get(&offset)
    }

    /// Every record of the logs, with its partition and offset.
    pub fn records(&self) -> impl Iterator<Item = (&'a str, i64, &'a Record)> + use<'a> {
        let logs = self.outcome.logs.iter();
        logs.flat_map(|(name, log)| {
            log.records
                .iter()
                .map(|(&offset, it)| (name.as_str(), offset, it))
        })
    }

    /// The offset from which a failover has left behind what a side had at that time.
    pub fn left_behind_from(&self, side: Side, at: Time, partition: &str) -> i64 {
        let failovers = self
            .switches
            .iter()
            .filter(|(it, closed)| it.is_failover && it.from == side && at < *closed);
        let offsets = failovers.filter_map(|(it, _)| it.offsets.get(partition).copied());
        offsets.min().unwrap_or(i64::MAX)
    }

    /// Says what is wrong if a record that a side has shown at that time is not where it should be now.
    pub fn missing(
        &self,
        side: Side,
        at: Time,
        partition: &str,
        offset: i64,
        key: &str,
    ) -> Option<String> {
        let stored = self.record(partition, offset).map(|it| it.key.as_str());
        if stored == Some(key) {
            return None;
        }
        let place = format!("{key} at offset {offset} of {partition} on {side:?}");
        if offset < self.left_behind_from(side, at, partition) {
            return Some(format!(
                "{place}, where the log has {}",
                stored.unwrap_or("no record")
            ));
        }
        let is_kept =
            self.outcome
                .set_aside
                .contains(&(side, partition.to_owned(), offset, key.to_owned()));
        (!is_kept).then(|| format!("{place}, which a failover left behind and diverged/ lacks"))
    }

    /// Whether a failover came between one of a transaction's records and its marker, or before the record.
    pub fn is_cut_short(&self, transaction: &str) -> bool {
        self.transactions[transaction].keys.iter().any(|key| {
            let write = &self.writes[key];
            let Some((offset, _)) = write.ack else {
                return false;
            };
            let marker = match self.record(write.partition, offset).map(|it| it.fate) {
                Some(Fate::Committed(marker) | Fate::Aborted(marker)) => marker,
                _ => offset,
            };
            marker >= self.left_behind_from(write.side, write.sent_at, write.partition)
        })
    }
}
