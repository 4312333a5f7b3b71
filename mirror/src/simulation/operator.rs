//! The commands that the mirror is given.

use doppel_cluster::{
    Condition, Cut, CutCause, Desired, MirrorAgain, Partition, Record, TopicMirror,
};
use doppel_runtime::Offset;

use super::topics::{Known, MIRRORED};
use super::world::World;

pub(super) const MIRROR: &str = "dr";

pub(super) fn tie() -> TopicMirror {
    TopicMirror {
        name: MIRROR.to_owned(),
        desired: Desired::Mirroring,
        source_topic_id: None,
    }
}

impl Known {
    pub(super) fn desired(&self) -> Desired {
        self.topic.mirror.as_ref().expect("it is mirrored").desired
    }
}

impl World {
    pub(super) fn command_at_random(&mut self) {
        match self.rng.u32(..1000) {
            0..2 => self.ask_for(Desired::Stopped),
            2..5 => {
                self.hinder_follower();
                self.ask_for(Desired::Stopped);
            }
            5..7 => self.ask_for(Desired::Paused),
            7 => self.resync(),
            8..40 => self.ask_for(Desired::Mirroring),
            _ => {}
        }
    }

    /// Gives the next command on the way there, if there is one to give.
    pub(super) fn ask_for(&mut self, goal: Desired) {
        let known = &self.view().partitions[MIRRORED];
        let (mirror, topics, whole_mirror) = (MIRROR.to_owned(), vec![known.id.topic], false);
        match (known.desired(), goal) {
            (desired, _) if desired == goal => {}
            (Desired::Stopped, _) => self.start_again(),
            (_, Desired::Stopped) => self.commit(Record::StopTopics {
                mirror,
                topics,
                whole_mirror,
            }),
            (_, Desired::Paused | Desired::Mirroring) => {
                let paused = goal == Desired::Paused;
                self.commit(Record::PauseTopics {
                    mirror,
                    topics,
                    whole_mirror,
                    paused,
                });
            }
        }
    }

    fn resync(&mut self) {
        let Known {
            topic, metadata, ..
        } = &self.view().partitions[MIRRORED];
        let cut = Cut {
            number: metadata.next_cut_number(),
            offset: None,
            cause: CutCause::Resync,
        };
        if topic.is_syncing() {
            let (topic, run, cuts) = (topic.id, topic.run.number, vec![(0, cut)]);
            self.commit(Record::CutPartitions { topic, run, cuts });
        }
    }

    /// `start --truncate`, which needs the failover to be complete. Its record may come late.
    fn start_again(&mut self) {
        let Known {
            topic, metadata, ..
        } = &self.views.last().expect("it has some").partitions[MIRRORED];
        let Some(leader) = self.nodes.iter().find(|it| it.id() == metadata.leader) else {
            return;
        };
        if !leader
            .driver(metadata)
            .is_some_and(|it| it.is_writable(topic))
        {
            return;
        }
        let log = &leader.logs[MIRRORED];
        let cut = Cut {
            number: metadata.next_cut_number(),
            offset: Some(Offset(self.source.shares(log) as i64)),
            cause: CutCause::Truncate,
        };
        self.history.mirror.condemned(cut, log);
        let again = Record::MirrorAgain(MirrorAgain {
            topic: topic.id,
            after_run: topic.run.number,
            at_ms: self.now_ms as i64,
            mirror: tie(),
            partitions: vec![Partition::on(metadata.leader, self.source.lead().epoch)],
            cuts: vec![(0, cut)],
        });
        self.propose(metadata.leader, again.provided([Condition::led(topic)]));
    }
}
