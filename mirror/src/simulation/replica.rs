//! A process's replica of one partition: its roles, and the fetches that copy its log.

use std::time::Duration;

use doppel_cluster::{Assigned, FollowerFetch, Leadership, NodeEpoch, Record};
use doppel_runtime::{LeaderEpoch, NodeId, Offset};

use super::Sabotage;
use super::driver::Driver;
use super::invariants::Broken;
use super::log::{Entry, Log, Tip};
use super::network::Message;
use super::node::Scene;
use super::states::Keeper;
use super::topics::{Known, MIRRORED, STATES, View};

const MAX_LAG: Duration = Duration::from_millis(800);
const ENTRIES_AN_ANSWER: usize = 16;

/// What a process keeps of a partition in memory.
#[derive(Default)]
pub(super) struct Replica {
    pub(super) leading: Option<Leading>,
    high_watermark: Offset,
    /// How many answers it has taken. A fetcher has one request under way, and gives that up before it repeats it.
    round: u64,
    /// The leader epoch in which a leader has found that the logs agree.
    aligned_in: Option<LeaderEpoch>,
}

/// It lasts from one election to the next.
pub(super) struct Leading {
    pub(super) leadership: Leadership,
    pub(super) job: Job,
}

pub(super) enum Job {
    Plain,
    Mirror(Box<Driver>),
    States(Keeper),
}

/// A replica's log, and the metadata that its shard has.
pub(super) struct Place<'a> {
    pub(super) node: NodeId,
    pub(super) process: u64,
    pub(super) index: usize,
    pub(super) view: &'a View,
    pub(super) known: &'a Known,
    pub(super) log: &'a mut Log,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Fetch {
    pub(super) index: usize,
    leader_epoch: LeaderEpoch,
    node_epoch: NodeEpoch,
    round: u64,
    tip: Tip,
    durable: usize,
}

#[derive(Clone, Debug)]
pub(super) struct Answer {
    pub(super) to: Fetch,
    body: Body,
}

#[derive(Clone, Debug)]
enum Body {
    /// Where the leader ends the highest of its epochs that is not above the follower's.
    Diverging(Tip),
    Entries(Vec<Entry>, Offset),
}

impl Place<'_> {
    /// For an entry that this leader has made.
    pub(super) fn append(
        &mut self,
        value: u64,
        leadership: &mut Leadership,
        scene: &mut Scene<'_>,
    ) -> Result<(), Broken> {
        let epoch = self.known.metadata.leader_epoch;
        self.log.push(epoch, value);
        leadership.appended(self.log.end(), scene.now);
        scene.history.appended(self.index, epoch, self.process)
    }

    fn withholds(&self, scene: &Scene<'_>) -> bool {
        self.log.missed_cut(&self.known.metadata).is_some()
            && !scene.breaks(Sabotage::LeadersServeBeforeTheyCut)
    }

    fn durable(&self, unless: Sabotage, scene: &Scene<'_>) -> usize {
        match scene.breaks(unless) {
            true => self.log.entries.len(),
            false => self.log.durable,
        }
    }
}

impl Replica {
    pub(super) fn take_role(&mut self, at: Place<'_>, scene: &mut Scene<'_>) {
        let metadata = &at.known.metadata;
        if !metadata.replicas.contains(&at.node) {
            (*self, *at.log) = Default::default();
            return;
        }
        let assigned = Assigned {
            id: at.known.id,
            metadata,
            image: &at.view.image,
            min_insync_replicas: at.known.min_insync_replicas,
            max_lag: MAX_LAG,
        };
        (self.leading).take_if(|it| it.leadership.elected_in() != metadata.elected_in);
        // A sitting leader's machine does its own cuts.
        if let Some(leading) = &mut self.leading {
            return leading.leadership.update(assigned, scene.now);
        }
        while let Some(cut) = at
            .log
            .missed_cut(metadata)
            .filter(|_| metadata.leader != NodeId::NONE)
        {
            at.log.cut_once(cut);
            self.high_watermark = self.high_watermark.min(at.log.end());
            scene.history.mirror.has_cut(at.node, cut);
        }
        self.leading = (metadata.leader == at.node).then(|| Leading {
            leadership: Leadership::new(assigned, self.high_watermark, at.log.end(), scene.now),
            job: match at.index {
                MIRRORED => Job::Mirror(Driver::new(scene).into()),
                STATES => Job::States(Keeper::default()),
                _ => Job::Plain,
            },
        });
    }

    pub(super) fn work(
        &mut self,
        mut at: Place<'_>,
        node_epoch: NodeEpoch,
        scene: &mut Scene<'_>,
    ) -> Result<(), Broken> {
        let metadata = &at.known.metadata;
        let Some(Leading { leadership, job }) = &mut self.leading else {
            if metadata.leader != NodeId::NONE && metadata.replicas.contains(&at.node) {
                // As in `Slot::position_as_follower`.
                let acknowledges = self.aligned_in == Some(metadata.leader_epoch)
                    || scene.breaks(Sabotage::FollowersAcknowledgeUnaligned);
                let fetch = Fetch {
                    index: at.index,
                    leader_epoch: metadata.leader_epoch,
                    node_epoch,
                    round: self.round,
                    tip: at.log.tip(),
                    durable: match acknowledges {
                        true => at.durable(Sabotage::FollowersAcknowledgeUnsynced, scene),
                        false => 0,
                    },
                };
                scene.send(metadata.leader, Message::Fetch(at.process, fetch));
            }
            return Ok(());
        };
        if scene.takes_writes && scene.one_in(4) && job.is_writable(at.known) {
            at.append(scene.rng.u64(1..), leadership, scene)?;
        }
        leadership.synced(Offset(
            at.durable(Sabotage::LeadersCountUnsynced, scene) as i64
        ));
        if leadership.needs_polls() {
            if at.withholds(scene) {
                leadership.excuse_followers(scene.now);
            }
            leadership.poll(scene.now);
        }
        if let Some(wish) = leadership.wish().filter(|_| scene.one_in(2)) {
            scene.propose(Record::ChangeIsrs(vec![wish.clone()]));
        }
        if leadership.is_high_watermark_current()
            || scene.breaks(Sabotage::NewLeadersShowWhatTheyHeard)
        {
            scene.history.shown(&at, leadership.high_watermark())?;
        }
        match job {
            Job::Plain => {}
            Job::Mirror(driver) => driver.step(&mut at, leadership, scene)?,
            Job::States(keeper) => keeper.step(&mut at, leadership, scene)?,
        }
        self.high_watermark = leadership.high_watermark();
        Ok(())
    }

    pub(super) fn serve(
        &mut self,
        at: Place<'_>,
        (node, fetch): (NodeId, Fetch),
        scene: &Scene<'_>,
    ) -> Option<Answer> {
        let leadership = &mut self.leading.as_mut()?.leadership;
        if at.known.metadata.leader_epoch != fetch.leader_epoch || at.withholds(scene) {
            return None;
        }
        let answer = |body| Some(Answer { to: fetch, body });
        if let Some(tip) = at.log.diverges_from(fetch.tip)
            && !scene.breaks(Sabotage::FollowersNeverTruncate)
        {
            return answer(Body::Diverging(tip));
        }
        let fetched = FollowerFetch {
            node,
            node_epoch: fetch.node_epoch,
            offset: Offset(fetch.tip.0 as i64),
            durable: Offset(fetch.durable as i64),
            log_start: Offset(0),
        };
        let rest = at.log.entries.get(fetch.tip.0..)?;
        leadership
            .fetched(fetched, &at.view.image, scene.now)
            .ok()?;
        let entries = rest[..rest.len().min(ENTRIES_AN_ANSWER)].to_vec();
        answer(Body::Entries(entries, leadership.high_watermark()))
    }

    pub(super) fn take(
        &mut self,
        at: Place<'_>,
        Answer { to, body }: Answer,
        scene: &mut Scene<'_>,
    ) -> Result<(), Broken> {
        if at.known.metadata.leader_epoch != to.leader_epoch || self.round != to.round {
            return Ok(());
        }
        self.round += 1;
        match body {
            Body::Diverging((end, epoch)) => {
                at.log.truncate(end.min(at.log.tip_of(epoch).0));
                self.high_watermark = self.high_watermark.min(at.log.end());
                scene.history.seen.insert("truncation");
            }
            Body::Entries(entries, high_watermark) => {
                self.aligned_in = Some(to.leader_epoch);
                for entry in &entries {
                    at.log.push(entry.epoch, entry.value);
                }
                // As in `Partition::hear_high_watermark`.
                let durable = at.durable(Sabotage::FollowersShowUnsynced, scene);
                self.high_watermark = high_watermark.min(Offset(durable as i64));
                if at.index == MIRRORED && !entries.is_empty() {
                    return scene.history.mirror.check_cuts_last(at.node, at.log);
                }
            }
        }
        Ok(())
    }
}

impl Job {
    pub(super) fn is_writable(&self, known: &Known) -> bool {
        match self {
            Self::Plain => true,
            Self::Mirror(driver) => driver.is_writable(&known.topic),
            Self::States(_) => false,
        }
    }
}
