//! Drives the real machine on the leader of the mirrored partition, as `crate::shard` does.

use std::time::Duration;

use doppel_cluster::{Condition, Cut, CutCause, Desired, Leadership, Record, Topic};
use doppel_net::admin::PartitionState;
use doppel_replica::fetcher::Halt;
use doppel_runtime::{LeaderEpoch, NodeId, Offset};
use kafka_protocol::ResponseError::FencedLeaderEpoch;

use super::Sabotage;
use super::invariants::Broken;
use super::log::RESET;
use super::mirror_rules::check_mirrored;
use super::network::Message;
use super::node::Scene;
use super::replica::Place;
use super::source::Reply;
use super::states::{StateAnswer, StateCall};
use super::topics::{Known, STATES};
use crate::machine::{self, Action, Facts, LogFacts, Machine, RetryPolicy, Wanted};
use crate::source_view::{Lead, Whereabouts};
use crate::{Realigned, Tenure};

const PATIENCE_MS: i64 = 800;
const POLICY: RetryPolicy = RetryPolicy {
    first_backoff: Duration::from_millis(100),
    longest_backoff: Duration::from_millis(500),
    attempts: u32::MAX,
};

pub(super) struct Driver {
    machine: Machine,
    sabotage: Option<Sabotage>,
    /// The source's leader, as it was last looked up.
    lead: Lead,
    fetch: Option<SourceFetch>,
    call: Option<Call>,
    order: Option<Order>,
}

struct SourceFetch {
    number: u64,
    lead: Lead,
    compares: bool,
    is_halted: bool,
}

/// An action that is waiting for another node.
struct Call {
    action: Action,
    number: u64,
    until_ms: i64,
}

/// A cut that a comparison has proposed.
struct Order {
    question: u64,
    cut: u32,
    until_ms: i64,
}

/// The source's reply to the fetch with this number, at this offset.
pub(super) type Batches = (u64, Offset, Reply);

impl Driver {
    pub(super) fn new(scene: &Scene<'_>) -> Self {
        Self {
            machine: Machine::new(POLICY),
            sabotage: scene.sabotage,
            lead: scene.source.lead(),
            fetch: None,
            call: None,
            order: None,
        }
    }

    pub(super) fn is_writable(&self, topic: &Topic) -> bool {
        self.machine.is_writable(&self.wanted(topic))
    }

    /// What `describe` would show.
    pub(super) fn state(&self, topic: &Topic) -> PartitionState {
        self.machine.shown_state(&self.wanted(topic), None)
    }

    pub(super) fn step(
        &mut self,
        at: &mut Place<'_>,
        leadership: &mut Leadership,
        scene: &mut Scene<'_>,
    ) -> Result<(), Broken> {
        if scene.one_in(4) {
            self.lead = scene.source.lead();
        }
        if let Some(fetch) = self.fetch.as_ref().filter(|it| !it.is_halted) {
            let reply = scene.source.reply(fetch.lead, at.log, fetch.compares);
            scene.send(
                at.node,
                Message::Batches((fetch.number, at.log.end(), reply)),
            );
        }
        self.end_waits(at.known, scene);
        if self.call.is_none() {
            let action = self.machine.next(&self.facts(at, leadership, scene));
            self.act(action, at, leadership, scene)?;
        }
        match self.machine.failover() {
            Some(failover) if self.is_writable(&at.known.topic) => {
                scene.history.mirror.opened(at, failover)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn hear(&mut self, number: u64, answer: StateAnswer) {
        let call = self.call.take_if(|it| it.number == number);
        match (call.map(|it| it.action), answer) {
            (Some(Action::Load), Ok(record)) => self.machine.loaded(record.map(|it| *it)),
            (Some(store), Ok(_)) => self.machine.done(store, LeaderEpoch::NONE),
            (Some(Action::Store(_)), Err(_)) => self.machine.store_failed(),
            _ => {}
        }
    }

    pub(super) fn take_batches(
        &mut self,
        (number, end, reply): Batches,
        at: Place<'_>,
        leadership: &mut Leadership,
        scene: &Scene<'_>,
    ) -> Result<(), Broken> {
        let is_asked = |it: &&mut SourceFetch| it.number == number && !it.is_halted;
        let Some(fetch) = self
            .fetch
            .as_mut()
            .filter(is_asked)
            .filter(|_| end == at.log.end())
        else {
            return Ok(());
        };
        let halt = match reply {
            Reply::Fenced => Halt::Refused(FencedLeaderEpoch.code()),
            Reply::Shorter => Halt::Shorter,
            Reply::Diverged => Halt::Diverged(end + -1),
            Reply::Entries(entries) => {
                fetch.compares = false;
                for entry in entries {
                    let sum = at.log.push(entry.epoch, entry.value);
                    check_mirrored(entry, sum, &at.known.metadata)?;
                }
                leadership.appended(at.log.end(), scene.now);
                self.machine.aligned();
                self.machine.progressed(at.log.end());
                return Ok(());
            }
        };
        fetch.is_halted = true;
        let (lead, start) = (fetch.lead, Offset(0));
        (self.machine).halted(halt, machine::Scene { lead, start, end }, scene.now_ms);
        Ok(())
    }

    fn end_waits(&mut self, Known { metadata, .. }: &Known, scene: &Scene<'_>) {
        let is_late =
            |until_ms| until_ms <= scene.now_ms && !scene.breaks(Sabotage::CallsAreNeverRepeated);
        let ended = self.call.take_if(|it| match it.action {
            Action::RaiseLeaderEpoch(epoch) if epoch <= metadata.leader_epoch => true,
            _ => is_late(it.until_ms),
        });
        if let Some(Action::Store(_)) = ended.map(|it| it.action) {
            self.machine.store_failed();
        }
        let has_arrived = |order: &Order| order.cut < metadata.next_cut_number();
        if let Some(order) = self
            .order
            .take_if(|it| has_arrived(it) || is_late(it.until_ms))
        {
            let outcome = match has_arrived(&order) {
                true => Realigned::Cut,
                false => Realigned::Undecided("the controller has not answered".to_owned()),
            };
            (self.machine).realigned(order.question, outcome, scene.now_ms);
        }
    }

    fn wanted(&self, topic: &Topic) -> Wanted {
        let mut wanted = Wanted::of(topic, 0);
        (wanted.unclean_in)
            .take_if(|_| self.sabotage == Some(Sabotage::StopsIgnoreUncleanElections));
        wanted
    }

    fn facts(&self, at: &Place<'_>, leadership: &Leadership, scene: &Scene<'_>) -> Facts {
        let (log, failover) = (&*at.log, self.machine.failover());
        let (mirrored_end, mirrored_epoch) =
            failover.map_or(log.tip(), |it| log.tip_of(it.writable_epoch.raised_by(-1)));
        // Only a failover looks at it, and the search takes time.
        let is_stopped = at.known.desired() == Desired::Stopped;
        let last_reset = is_stopped.then(|| log.entries.iter().rposition(|it| it.value == RESET));
        let (mut unheard, mut high_watermark) = (
            Vec::from_iter(leadership.unheard()),
            leadership.high_watermark(),
        );
        let mut leader_epoch = at.known.metadata.leader_epoch;
        match self.sabotage {
            Some(Sabotage::CutsAwaitNoReplica) if !is_stopped => unheard.clear(),
            Some(Sabotage::FailoverOffsetsAwaitNoReplica) if is_stopped && failover.is_none() => {
                (unheard, high_watermark) = (Vec::new(), log.end());
            }
            Some(Sabotage::ResetsNeedNoCommit) if failover.is_some() => high_watermark = log.end(),
            Some(Sabotage::EpochsAreNotRaised) => leader_epoch = leader_epoch.max(self.lead.epoch),
            _ => {}
        }
        Facts {
            now_ms: scene.now_ms,
            wanted: self.wanted(&at.known.topic),
            leader_epoch,
            source: Whereabouts::Led(self.lead),
            fetching: self.fetch.as_ref().map(|it| it.lead),
            source_end: None,
            source_end_is_final: false,
            unheard,
            log: Some(LogFacts {
                start: Offset(0),
                end: log.end(),
                high_watermark,
                last_epoch: log.tip().1,
                mirrored_end: Offset(mirrored_end as i64),
                mirrored_epoch,
                is_durable: log.durable == log.entries.len(),
                in_transaction: false,
                last_reset: last_reset.flatten().map(|at| Offset(at as i64)),
                unseen_to: None,
                open_transactions: Vec::new(),
            }),
        }
    }

    fn act(
        &mut self,
        action: Action,
        at: &mut Place<'_>,
        leadership: &mut Leadership,
        scene: &mut Scene<'_>,
    ) -> Result<(), Broken> {
        match action {
            Action::Load | Action::Store(_) | Action::RaiseLeaderEpoch(_) => {
                return self.ask(action, at, scene);
            }
            Action::Realign(question) => {
                self.machine.done(action, LeaderEpoch::NONE);
                self.realign(question, at, scene);
                return Ok(());
            }
            Action::Fetch { from, compare } => {
                self.fetch = Some(SourceFetch {
                    number: scene.rng.u64(..),
                    lead: from,
                    compares: compare && !scene.breaks(Sabotage::MirrorsNeverCompare),
                    is_halted: false,
                });
            }
            Action::StopFetching => self.fetch = None,
            Action::Cut(cut) => {
                if at.log.cut_once(cut) {
                    leadership.cut(at.log.end(), scene.now);
                }
                scene.history.mirror.has_cut(at.node, cut);
            }
            Action::EndProducers => at.append(RESET, leadership, scene)?,
            Action::SkipTo(_) => unreachable!("the source's log starts at 0"),
            // The node syncs by itself, and has no groups.
            Action::Sync | Action::PullBack { .. } => {}
            Action::AwaitCommit(_) | Action::AwaitReplicas(_) | Action::Wait { .. } => {}
        }
        self.machine.done(action, at.known.metadata.leader_epoch);
        Ok(())
    }

    fn ask(&mut self, action: Action, at: &Place<'_>, scene: &mut Scene<'_>) -> Result<(), Broken> {
        let Known {
            id,
            topic,
            metadata,
            ..
        } = at.known;
        let number = scene.rng.u64(..);
        let mut call = StateCall {
            number,
            version: at.view.image.version(),
            asker: Tenure {
                created_in: topic.created_in,
                leader_epoch: metadata.leader_epoch,
            },
            record: None,
        };
        if let Action::Store(record) = &action {
            scene.trace(format_args!("node {} stores {record:?}", at.node));
            (scene.history.mirror).decided(self.machine.record(), record, at.known)?;
            call.record = Some(record.clone());
        }
        let states = at.view.partitions.get(STATES);
        match (
            &action,
            states.map_or(NodeId::NONE, |it| it.metadata.leader),
        ) {
            (&Action::RaiseLeaderEpoch(epoch), _) => {
                scene.propose(Record::RaiseLeaderEpochs(vec![(*id, epoch)]))
            }
            (_, NodeId::NONE) => {}
            (_, keeper) => scene.send(keeper, Message::State(call)),
        }
        let until_ms = scene.now_ms + PATIENCE_MS;
        self.call = Some(Call {
            action,
            number,
            until_ms,
        });
        Ok(())
    }

    /// The source never gets back what it has lost, so whatever it lacks is cut.
    fn realign(&mut self, question: u64, at: &Place<'_>, scene: &mut Scene<'_>) {
        let (
            Known {
                topic, metadata, ..
            },
            shared,
        ) = (at.known, scene.source.shares(at.log));
        if shared == at.log.entries.len() {
            return (self.machine).realigned(question, Realigned::Agrees, scene.now_ms);
        }
        let cut = Cut {
            number: metadata.next_cut_number(),
            offset: (shared > 0).then_some(Offset(shared as i64)),
            cause: CutCause::UncleanElection,
        };
        scene.history.mirror.condemned(cut, at.log);
        let record = Record::CutPartitions {
            topic: topic.id,
            run: topic.run.number,
            cuts: vec![(0, cut)],
        };
        scene.propose(record.provided([Condition::led(topic)]));
        self.order = Some(Order {
            question,
            cut: cut.number,
            until_ms: scene.now_ms + PATIENCE_MS,
        });
    }
}
