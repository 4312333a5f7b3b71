//! Takes a source's positions to the coordinators, with the ends of the logs.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use doppel_cluster::{Image, OFFSETS_TOPIC};
use doppel_coordinator::group::{LogEnd, SourceGroups, SourceOffset, SourceOffsets, SyncOutcome};
use doppel_coordinator::partition_for;
use doppel_runtime::limits::{POSITIONS_CALL_BYTES, SYNCED_AT_ONCE};
use doppel_runtime::{NodeId, PartitionId, now_ms};
use serde::{Deserialize, Serialize};

use super::Positions;
use super::log_ends::Ends;
use super::reach::{Fault, Item, Outcomes, PATIENCE, all_coordinators, all_of, unavailable};
use crate::control::Control;
use crate::peers::PeerCall;
use crate::shard::hosting::Intent;

/// What a position and its log's end take in a call, beside the metadata.
const POSITION_BYTES: usize = 320;

/// The groups that a coordinator takes in one step.
#[derive(Clone, Default)]
struct Step {
    ids: Vec<String>,
    positions: usize,
    bytes: usize,
}

impl Item for Step {
    fn bytes(&self) -> usize {
        self.bytes
    }
}

/// It shares all of a sync's positions, and only those of its steps travel.
#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "Packed", from = "Packed")]
pub(crate) struct StorePositions {
    from: NodeId,
    steps: Vec<(PartitionId, Vec<String>)>,
    groups: Arc<SourceGroups>,
    /// Those of them that are share groups.
    shares: Arc<BTreeSet<String>>,
    ends: Arc<Ends>,
}

type PackedGroup = (String, Vec<(PartitionId, SourceOffset)>);

#[derive(Serialize, Deserialize)]
struct Packed {
    from: NodeId,
    steps: Vec<(PartitionId, Vec<PackedGroup>)>,
    #[serde(default)]
    shares: BTreeSet<String>,
    ends: Vec<(PartitionId, LogEnd)>,
}

impl From<StorePositions> for Packed {
    fn from(
        StorePositions {
            from,
            steps,
            groups,
            shares,
            ends,
        }: StorePositions,
    ) -> Self {
        let ids = steps.iter().flat_map(|(_, ids)| ids);
        let shares = ids.filter(|&id| shares.contains(id)).cloned().collect();
        let mut used = BTreeMap::new();
        let mut pack = |id: String| {
            let offsets = groups[&id].iter().filter_map(|(&partition, offset)| {
                used.insert(partition, *ends.get(&partition)?);
                Some((partition, offset.clone()))
            });
            let offsets = offsets.collect();
            (id, offsets)
        };
        let steps = steps
            .into_iter()
            .map(|(to, ids)| (to, ids.into_iter().map(&mut pack).collect()));
        Self {
            from,
            steps: steps.collect(),
            shares,
            ends: used.into_iter().collect(),
        }
    }
}

impl From<Packed> for StorePositions {
    fn from(
        Packed {
            from,
            steps,
            shares,
            ends,
        }: Packed,
    ) -> Self {
        let mut groups = SourceGroups::new();
        let mut unpack = |(id, offsets): PackedGroup| {
            groups.insert(id.clone(), SourceOffsets::from_iter(offsets));
            id
        };
        let steps = steps
            .into_iter()
            .map(|(to, all)| (to, all.into_iter().map(&mut unpack).collect()));
        Self {
            from,
            steps: steps.collect(),
            groups: Arc::new(groups),
            shares: Arc::new(shares),
            ends: Arc::new(ends.into_iter().collect()),
        }
    }
}

impl PeerCall for StorePositions {
    const NAME: &'static str = "StorePositions";
    type Answer = Outcomes<Vec<(String, SyncOutcome)>>;

    async fn serve(self, control: Rc<Control>) -> Self::Answer {
        let (
            positions,
            Self {
                from,
                steps,
                groups,
                shares,
                ends,
            },
        ) = (&control.controller.positions, self);
        let taken = positions.take_steps(
            steps,
            Intent::Write,
            move |coordinator, _, ids: Vec<String>| {
                let is_early = is_superseded(from, &ends, coordinator.image());
                let sync = |id: String| {
                    let outcome = match is_early {
                        true => SyncOutcome {
                            is_early,
                            ..SyncOutcome::default()
                        },
                        false => coordinator.sync_offsets(
                            &id,
                            shares.contains(&id),
                            &groups[&id],
                            &ends,
                            now_ms(),
                        ),
                    };
                    (id, outcome)
                };
                Vec::from_iter(ids.into_iter().map(sync))
            },
        );
        taken.await.committed().await
    }
}

/// Whether another node has taken the mirror over, and may have heard more lately from its source.
fn is_superseded(sender: NodeId, ends: &Ends, image: &Image) -> bool {
    let mirror = (ends.keys()).find_map(|id| image.topic_by_id(id.topic)?.mirror.as_ref());
    !image.is_lone() && mirror.is_some_and(|it| image.node_of_mirror(&it.name) != Some(sender))
}

/// The partitions in which a mirror has held positions, or with `all` any.
#[derive(Serialize, Deserialize)]
pub(crate) struct FindSynced {
    coordinators: Vec<(PartitionId, ())>,
    mirror: Arc<str>,
    all: bool,
}

impl PeerCall for FindSynced {
    const NAME: &'static str = "FindSynced";
    /// The first that has succeeded stands for all that have, so that no partition is named twice.
    type Answer = Outcomes<BTreeSet<PartitionId>>;

    async fn serve(self, control: Rc<Control>) -> Self::Answer {
        let (
            positions,
            Self {
                coordinators,
                mirror,
                all,
            },
        ) = (&control.controller.positions, self);
        let taken = positions.take_steps(coordinators, Intent::Any, move |groups, _, ()| {
            groups.synced_partitions(&mirror, all)
        });
        let mut outcomes = taken.await.committed().await;
        let mut found = outcomes.iter_mut().flatten();
        if let Some(first) = found.next() {
            found.for_each(|other| first.append(other));
        }
        outcomes
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct AdvancePositions {
    coordinators: Vec<(PartitionId, ())>,
    mirror: Arc<str>,
    ends: Vec<(PartitionId, LogEnd)>,
}

impl PeerCall for AdvancePositions {
    const NAME: &'static str = "AdvancePositions";
    type Answer = Outcomes<()>;

    async fn serve(self, control: Rc<Control>) -> Self::Answer {
        let (
            positions,
            Self {
                coordinators,
                mirror,
                ends,
            },
        ) = (&control.controller.positions, self);
        let ends = Arc::new(Ends::from_iter(ends));
        let taken = positions.take_steps(coordinators, Intent::Write, move |groups, _, ()| {
            groups.advance_offsets(&mirror, &ends);
        });
        taken.await.committed().await
    }
}

impl Positions {
    /// `partitions` are those to sync, each with the run that it was in when the source was asked. It stores
    /// what it can, even if it fails.
    pub(crate) async fn store(
        &self,
        groups: Arc<SourceGroups>,
        shares: Arc<BTreeSet<String>>,
        partitions: Vec<(PartitionId, u32)>,
        image: impl Fn() -> Image,
    ) -> Result<Vec<(String, SyncOutcome)>, String> {
        let created = self.node.shards[0]
            .call(async |shard| shard.ensure_internal_topic(OFFSETS_TOPIC).await);
        let created = created.await.map_err(|gone| gone.to_string())?;
        created.map_err(|refused| unavailable(&Fault::from(refused)))?;

        let survey = self.log_ends(partitions, PATIENCE, &image).await;
        let ends = Arc::new(survey.ends);
        let call = |steps: Vec<(PartitionId, Step)>, _: &Image| StorePositions {
            from: self.node.id(),
            steps: Vec::from_iter(steps.into_iter().map(|(to, step)| (to, step.ids))),
            groups: groups.clone(),
            shares: shares.clone(),
            ends: ends.clone(),
        };
        let stored = self.reach(&image, PATIENCE, into_steps(&groups, &image()), call);
        let mut outcomes = Vec::from_iter(all_of(stored.await)?.into_iter().flatten());
        if !survey.unsettled.is_empty() {
            for (id, outcome) in &mut outcomes {
                let mut partitions = groups.get(id).into_iter().flat_map(|it| it.keys());
                outcome.is_early |= partitions.any(|it| survey.unsettled.contains(it));
            }
        }
        survey.trouble.map_or(Ok(outcomes), Err)
    }

    /// Moves a mirror's held positions, or with `all` every one that it has synced, as far as the logs
    /// reach. Says whether it found any.
    pub(crate) async fn advance(
        &self,
        mirror: &str,
        all: bool,
        image: impl Fn() -> Image,
    ) -> Result<bool, String> {
        let (before, mirror) = (image(), Arc::<str>::from(mirror));
        let find = |coordinators, _: &Image| FindSynced {
            coordinators,
            mirror: mirror.clone(),
            all,
        };
        // This is repeated every second, so it waits for no election. One coordinator's failure does not
        // hold the others' groups back.
        let found = self.reach(&image, Duration::ZERO, all_coordinators(&before), find);
        let (mut partitions, mut outcome) = (BTreeSet::new(), Ok(()));
        for found in found.await {
            match found {
                Ok(found) => partitions.extend(found),
                Err(fault) => outcome = Err(unavailable(&fault)),
            }
        }
        if partitions.is_empty() {
            return outcome.map(|()| false);
        }
        let with_run = |id: PartitionId| Some((id, before.topic_by_id(id.topic)?.run.number));
        let partitions = partitions.into_iter().filter_map(with_run).collect();

        let survey = self.log_ends(partitions, Duration::ZERO, &image).await;
        let advance = |coordinators, _: &Image| AdvancePositions {
            coordinators,
            mirror: mirror.clone(),
            ends: Vec::from_iter(survey.ends.iter().map(|(&id, &end)| (id, end))),
        };
        let advanced = self.reach(&image, Duration::ZERO, all_coordinators(&before), advance);
        all_of(advanced.await).and(outcome)?;
        match survey.trouble {
            Some(trouble) => Err(trouble),
            // They are not all held, so only a failure has them looked at again.
            None if all && !survey.unsettled.is_empty() => {
                Err("a log's end is not known yet".to_owned())
            }
            None => Ok(true),
        }
    }
}

/// Deals the groups to their coordinators, in portions that hold no shard up for long.
fn into_steps(groups: &SourceGroups, image: &Image) -> Vec<(PartitionId, Step)> {
    let Some(topic) = image.topic(OFFSETS_TOPIC) else {
        return Vec::new();
    };
    let (mut steps, mut open) = (Vec::new(), BTreeMap::<_, Step>::new());
    for (id, offsets) in groups {
        let coordinator = PartitionId {
            topic: topic.id,
            index: partition_for(id, topic.partitions.len()),
        };
        let step = open.entry(coordinator).or_default();
        if step.positions >= SYNCED_AT_ONCE || step.bytes >= POSITIONS_CALL_BYTES {
            steps.push((coordinator, std::mem::take(step)));
        }
        let weights = offsets
            .values()
            .map(|it| POSITION_BYTES + it.metadata.len());
        step.ids.push(id.clone());
        step.positions += offsets.len();
        step.bytes += id.len() + weights.sum::<usize>();
    }
    steps.extend(open);
    steps
}
