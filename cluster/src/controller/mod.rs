//! What the active controller decides. No I/O happens here: heartbeats, the image and the time go in, and
//! records come out.

mod heartbeat;
mod leaving;
mod sessions;
#[cfg(test)]
mod tests;
mod upkeep;

use std::sync::Arc;
use std::time::{Duration, Instant};

use doppel_runtime::NodeId;
use doppel_runtime::limits::PARTITIONS_A_DUTY;

pub use self::heartbeat::{Dismissal, Heartbeat, Phase, Verdict};
pub use self::leaving::awaited_by_leaver;
use self::sessions::Sessions;
use crate::{Election, Image, NodeEpoch, NodeSettings, Record};

/// Every node has one. It does nothing until the node leads the metadata log.
pub struct Duties {
    settings: Arc<NodeSettings>,
    reign: Option<Reign>,
    /// The time of the last tick, if the node led at it.
    ticked_at: Option<Instant>,
}

/// What lasts for one term of the metadata log.
struct Reign {
    term: u64,
    sessions: Sessions,
    /// On the sessions' clock.
    balanced_at: Duration,
    /// The version of the last image that needed no upkeep.
    kept_up: Option<u64>,
}

impl Duties {
    pub fn new(settings: Arc<NodeSettings>) -> Self {
        Self {
            settings,
            reign: None,
            ticked_at: None,
        }
    }

    /// How often [`Self::tick`] is due.
    pub fn pace(&self) -> Duration {
        self.settings.controller.heartbeat_interval / 2
    }

    /// `term` is as for [`Self::tick`]. Any node can tell that a process has lost its place.
    pub fn hear(&mut self, image: &Image, term: Option<u64>, beat: &Heartbeat) -> Verdict {
        if let Some(dismissal) = image.dismissal(beat.node, beat.epoch, beat.received) {
            return Verdict::Dismissed(dismissal);
        }
        match self.reign(term) {
            Some(reign) => reign.sessions.hear(image, beat),
            None => Verdict::NotController,
        }
    }

    /// The nodes that have missed a heartbeat, and whose sessions have not ended yet.
    pub fn suspects(&self) -> Vec<(NodeId, NodeEpoch)> {
        let overdue = 2 * self.settings.controller.heartbeat_interval;
        (self.reign.as_ref()).map_or_else(Vec::new, |it| it.sessions.silent_for(overdue))
    }

    /// Ends a session at once, on proof that its process is gone.
    pub fn found_dead(&mut self, node: NodeId, epoch: NodeEpoch) {
        if let Some(reign) = &mut self.reign {
            reign.sessions.end(node, epoch);
        }
    }

    /// The records to propose. Any may be lost: what is still due comes again.
    ///
    /// `term` is there while this node leads the log and a majority answers it. Only that time counts
    /// against sessions, and no more than a heartbeat interval of it between two ticks. So a controller that
    /// was cut off or frozen does not take its own absence for the others'.
    pub fn tick(&mut self, image: &Image, term: Option<u64>, now: Instant) -> Vec<Record> {
        let before = std::mem::replace(&mut self.ticked_at, term.map(|_| now));
        let passed = before.map_or(Duration::ZERO, |it| now.saturating_duration_since(it));
        let settings = self.settings.clone();
        let Some(reign) = self.reign(term) else {
            return Vec::new();
        };
        let own = &settings.controller;
        reign.sessions.advance(passed.min(own.heartbeat_interval));
        let mut records = reign.sessions.judge(image, own.session_timeout);
        // The rest is better decided on the image that those give.
        if !records.is_empty() {
            return records;
        }
        if reign.kept_up != Some(image.version()) {
            records.extend(upkeep::unclean_elections(image, &settings));
            records.extend(upkeep::grow_internal_topics(image, &settings));
            reign.kept_up = records.is_empty().then(|| image.version());
        }
        let clock = reign.sessions.clock();
        if (own.rebalance_interval).is_some_and(|it| clock >= reign.balanced_at + it) {
            let partitions = upkeep::misled(image);
            if partitions.len() < PARTITIONS_A_DUTY {
                reign.balanced_at = clock;
            }
            records.extend(upkeep::elect(Election::Preferred, partitions));
        }
        records
    }

    /// A new term begins with a fresh session for every node.
    fn reign(&mut self, term: Option<u64>) -> Option<&mut Reign> {
        let term = term?;
        self.reign.take_if(|reign| reign.term != term);
        Some(self.reign.get_or_insert_with(|| Reign {
            term,
            sessions: Sessions::default(),
            balanced_at: Duration::ZERO,
            kept_up: None,
        }))
    }
}
