//! Compares mirrored partitions with their source, and orders the cuts that an unclean election calls for.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use doppel_cluster::{Condition, Cut, CutCause, Mirror, Record, Topic, TopicSettings};
use doppel_runtime::{Offset, PartitionId, TopicId};

use super::Realigned;
use super::election_rules::{Diagnosis, diagnose};
use super::survey::{Pair, Survey};
use crate::control::{ControlHost, MirrorControl, from_source};

type Outcomes = HashMap<PartitionId, Realigned>;

impl<H: ControlHost> MirrorControl<H> {
    /// For partitions that have stopped fetching because their logs may differ from their sources'. Gives
    /// one outcome for each.
    pub async fn realign(self: &Rc<Self>, partitions: Vec<PartitionId>) -> Vec<Realigned> {
        let image = self.host.image();
        let mut by_mirror = BTreeMap::<&str, Vec<_>>::new();
        for &id in BTreeSet::from_iter(&partitions) {
            if let Some(topic) = image.topic_by_id(id.topic)
                && let Some(tie) = topic.mirror.as_ref().filter(|_| topic.is_syncing())
                && (topic.partition(id.index)).is_some_and(|it| it.leader == self.node())
            {
                let its = by_mirror.entry(&tie.name).or_default();
                its.push((topic.clone(), id));
            }
        }
        let mut outcomes = Outcomes::new();
        for (name, its) in by_mirror {
            if let Some(mirror) = image.mirror(name)
                && let Err(cause) = self.realign_with(mirror, &its, &mut outcomes).await
            {
                outcomes.extend(its.iter().map(|(_, id)| (*id, undecided(&cause))));
            }
        }
        let unasked = || undecided("the partition is not being mirrored by this node");
        let outcome = |id| outcomes.get(id).cloned().unwrap_or_else(unasked);
        partitions.iter().map(outcome).collect()
    }

    async fn realign_with(
        &self,
        mirror: &Mirror,
        partitions: &[(Arc<Topic>, PartitionId)],
        outcomes: &mut Outcomes,
    ) -> Result<(), String> {
        let mut source = self.connect(mirror).await.map_err(|error| error.message)?;
        let names = BTreeSet::from_iter(partitions.iter().map(|it| it.0.name.to_string()));
        let survey = Survey::take(&mut source, &Vec::from_iter(names)).await;
        let survey = survey.map_err(|error| from_source(error).message)?;
        let pairs = self.pair_up(&mut source, &survey, partitions).await;
        let diagnoses = self.read_pairs(mirror, &mut source, pairs, async |logs, pair| {
            diagnose(logs, &pair.ours, &pair.theirs).await
        });

        let mut losses = Vec::new();
        for ((_, id), diagnosis) in partitions.iter().zip(diagnoses.await) {
            let outcome = match diagnosis {
                Err(cause) => undecided(&cause),
                Ok((_, Diagnosis::Agrees)) => Realigned::Agrees,
                Ok((pair, Diagnosis::Unproven)) => {
                    Realigned::Refused(unproven(&mirror.name, &pair))
                }
                Ok((pair, Diagnosis::Lost(from))) => {
                    losses.push((pair, from));
                    continue;
                }
            };
            outcomes.insert(*id, outcome);
        }
        self.order_cuts(&mirror.name, losses, outcomes).await;
        Ok(())
    }

    async fn order_cuts(
        &self,
        mirror: &str,
        losses: Vec<(Pair, Option<Offset>)>,
        outcomes: &mut Outcomes,
    ) {
        let ids = Vec::from_iter(losses.iter().map(|(pair, _)| pair.id));
        let outlines = self.host.outlines(&ids).await;
        let image = self.host.image();
        let node = self.host.settings().under(&image);
        let mut by_topic = BTreeMap::<TopicId, Vec<(&Pair, Option<Offset>)>>::new();
        for ((pair, from), now) in losses.iter().zip(outlines) {
            // A resync may have replaced the log while it was being read.
            let is_same = now.is_ok_and(|now| now.last_batch == pair.ours.last_batch);
            let topic = image.topic_by_id(pair.id.topic);
            let outcome = match topic.filter(|topic| is_same && topic.is_syncing()) {
                None => undecided("the partition has changed meanwhile"),
                Some(topic)
                    if !TopicSettings::of_mirrored(&node, &image, topic)
                        .mirror_unclean_leader_election =>
                {
                    Realigned::Refused(forbidden(mirror, pair, *from))
                }
                Some(topic) => {
                    by_topic.entry(topic.id).or_default().push((pair, *from));
                    continue;
                }
            };
            outcomes.insert(pair.id, outcome);
        }
        if by_topic.is_empty() {
            return;
        }

        let records = by_topic.values().map(|losses| record(losses));
        let proposed = self.propose(records.collect()).await;
        for (number, losses) in by_topic.values().enumerate() {
            let outcome = match proposed.as_ref().map(|all| &all[number]) {
                Ok(Ok(_)) => Realigned::Cut,
                Ok(Err(refusal)) => undecided(&refusal.to_string()),
                Err(error) => undecided(&error.message),
            };
            for &(pair, from) in losses {
                if outcome == Realigned::Cut {
                    let (topic, index, lost) = (&pair.topic.name, pair.id.index, lost(pair, from));
                    tracing::warn!("mirror {mirror} cuts {topic}-{index}: {lost}");
                }
                outcomes.insert(pair.id, outcome.clone());
            }
        }
    }
}

/// The run, the cut numbers and the elections are those from before the logs were read, so any change since
/// refuses it.
fn record(losses: &[(&Pair, Option<Offset>)]) -> Record {
    let topic = &losses[0].0.topic;
    let cuts = losses.iter().map(|&(pair, offset)| {
        let cut = Cut {
            number: topic.partitions[pair.id.index as usize].next_cut_number(),
            offset,
            cause: CutCause::UncleanElection,
        };
        (pair.id.index, cut)
    });
    let record = Record::CutPartitions {
        topic: topic.id,
        run: topic.run.number,
        cuts: cuts.collect(),
    };
    let indexes = losses.iter().map(|(pair, _)| pair.id.index);
    record.provided([Condition::led_in(topic, indexes)])
}

fn undecided(cause: &str) -> Realigned {
    Realigned::Undecided(format!("cannot compare the log with the source's: {cause}"))
}

fn unproven(mirror: &str, pair: &Pair) -> String {
    let which = format!("{mirror} --topics {}", pair.topic.name);
    format!(
        "the source's log differs from this one, and nothing shows that they are one history, as when \
         the topic was deleted there and created again. The records here are kept; `doppel mirror stop \
         {which}` makes them writable, and `doppel mirror resync {which}` moves them to diverged/ and \
         copies the source's"
    )
}

fn lost(pair: &Pair, from: Option<Offset>) -> String {
    let from = from.unwrap_or(pair.ours.start);
    format!(
        "the source no longer has the records that were mirrored from offset {from} on, as after an \
         unclean leader election there"
    )
}

fn forbidden(mirror: &str, pair: &Pair, from: Option<Offset>) -> String {
    let which = format!("{mirror} --topics {}", pair.topic.name);
    format!(
        "{}. They are kept, since mirror.unclean.leader.election.enable is false; set it to true and \
         run `doppel mirror recover {which}` to move them to diverged/, or fail over with `doppel \
         mirror stop {which}`",
        lost(pair, from)
    )
}
