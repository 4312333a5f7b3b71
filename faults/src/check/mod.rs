//! Judges a history against the logs as they are at the end.
//!
//! The writable side's log is the truth. Only a failover excuses a difference from it: what the old source
//! had past the failover offset is left behind, and must then be found in its `diverged/`.

mod groups;
mod ledger;
mod positions;
mod reads;
mod sides;
#[cfg(test)]
mod tests;
mod writes;

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use self::ledger::Ledger;
use crate::history::{Entry, Event, Partition, Side};
use crate::logs::{Batch, Log};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Kind {
    /// A node or a command has ended by itself.
    Crash,
    /// A step did not finish, or the clusters did not converge.
    Hang,
    Unreadable,
    /// A node has logged that a file is damaged.
    Damage,
    /// An acknowledged record or commit is gone.
    Lost,
    /// A consumer that has run to the end never got a record.
    Unseen,
    Duplicate,
    /// A consumer got a record that the log does not have at that offset.
    TwoValues,
    /// The log has a record that nobody sent there.
    Invented,
    AbortedRead,
    /// A transaction is committed in part, or though nobody asked for that.
    TornTransaction,
    SkippedPoll,
    BackwardPoll,
    OutOfRange,
    /// A group has gone on past a record that no member read.
    PastUnread,
    /// A record has no committed copy, or several, with no failover to explain that.
    NotExactlyOnce,
    ReplicasDiffer,
    MirrorDiffers,
    BothWritable,
    StaleEpoch,
    /// The run's own clients are at fault.
    BrokenClient,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub kind: Kind,
    pub text: String,
}

/// What the clusters hold at the end.
pub(crate) struct Outcome {
    primary: Side,
    logs: BTreeMap<Partition, Log>,
    pub replicas: Vec<Replica>,
    set_aside: HashSet<(Side, Partition, i64, String)>,
}

pub(crate) struct Replica {
    pub side: Side,
    pub node: usize,
    pub partition: Partition,
    pub batches: Vec<Batch>,
}

impl Outcome {
    pub fn new(primary: Side, logs: BTreeMap<Partition, Log>) -> Self {
        Self {
            primary,
            logs,
            replicas: Vec::new(),
            set_aside: HashSet::new(),
        }
    }

    pub fn set_aside(&mut self, side: Side, partition: &str, log: &Log) {
        for (&offset, record) in &log.records {
            self.set_aside
                .insert((side, partition.to_owned(), offset, record.key.clone()));
        }
    }
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn add(&mut self, kind: Kind, text: String) {
        self.0.push(Finding { kind, text });
    }
}

/// Sorted by kind.
pub(crate) fn check(entries: &[Entry], outcome: &Outcome) -> Vec<Finding> {
    let (ledger, mut findings) = (Ledger::new(entries, outcome), Findings::default());
    let rules = [
        writes::acknowledged_records_stay,
        writes::each_record_is_there_once,
        writes::transactions_are_whole,
        reads::polls_show_the_log,
        reads::watchers_see_all,
        groups::groups_pass_nothing_unread,
        positions::acknowledged_positions_stay,
        groups::each_record_is_copied_once,
        sides::replicas_are_equal,
        sides::one_side_takes_writes,
        sides::epochs_rise,
    ];
    rules.iter().for_each(|rule| rule(&ledger, &mut findings));
    for Entry { client, event, .. } in entries {
        match event {
            Event::OutOfRange { error } => {
                findings.add(Kind::OutOfRange, format!("{client}: {error}"))
            }
            Event::Broken { error } => {
                findings.add(Kind::BrokenClient, format!("{client}: {error}"))
            }
            _ => {}
        }
    }
    findings.0.sort_by_key(|it| it.kind);
    findings.0
}
