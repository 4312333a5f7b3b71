//! Takes a source's positions to the coordinators, with the ends of the logs.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use doppel_cluster::{Image, OFFSETS_TOPIC};
use doppel_coordinator::group::{LogEnd, Position, SourceGroups, SyncOutcome};
use doppel_coordinator::partition_for;
use doppel_replica::Refused;
use doppel_runtime::limits::SYNCED_AT_ONCE;
use doppel_runtime::{LeaderEpoch, Offset, PartitionId, now_ms};

use super::{Positions, unavailable};

impl Positions {
    /// `partitions` are those to sync, each with the run that it was in when the source was asked.
    pub(crate) async fn store(
        &self,
        groups: Arc<SourceGroups>,
        partitions: Vec<(PartitionId, u32)>,
        image: impl Fn() -> Image,
    ) -> Result<Vec<(String, SyncOutcome)>, String> {
        let created = self.node.shards[0]
            .call(async |shard| shard.ensure_internal_topic(OFFSETS_TOPIC).await);
        let created = created.await.map_err(|gone| gone.to_string())?;
        created.map_err(unavailable)?;

        let _turn = self.turn.lock().await;
        let ends = self.log_ends(partitions, &image).await;
        let steps = into_steps(&groups, &image());
        let stepped = self.coordinate(steps, move |coordinator, _, ids: Vec<String>| {
            let sync = |id: String| {
                let outcome = coordinator.sync_offsets(&id, &groups[&id], &ends, now_ms());
                (id, outcome)
            };
            Vec::from_iter(ids.into_iter().map(sync))
        });
        Ok(all_of(stepped.await)?.into_iter().flatten().collect())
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
        let name = mirror.clone();
        let found = self.coordinate_all(&before, move |groups, _| {
            groups.synced_partitions(&name, all)
        });
        // One coordinator's failure does not hold the others' groups back.
        let (mut partitions, mut outcome) = (BTreeSet::new(), Ok(()));
        for found in found.await {
            match found {
                Ok(found) => partitions.extend(found),
                Err(refused) => outcome = Err(unavailable(refused)),
            }
        }
        if partitions.is_empty() {
            return outcome.map(|()| false);
        }
        let with_run = |id: PartitionId| Some((id, before.topic_by_id(id.topic)?.run.number));
        let partitions = partitions.into_iter().filter_map(with_run).collect();

        let _turn = self.turn.lock().await;
        let ends = self.log_ends(partitions, &image).await;
        let advanced = self.coordinate_all(&before, move |groups, _| {
            groups.advance_offsets(&mirror, &ends);
        });
        all_of(advanced.await).and(outcome).map(|()| true)
    }

    /// `all` is all that the mirror's source has.
    pub(crate) async fn age_missing(
        &self,
        mirror: &str,
        all: Arc<SourceGroups>,
        image: &Image,
    ) -> Result<(), String> {
        let mirror = Arc::<str>::from(mirror);
        let aged = self.coordinate_all(image, move |groups, _| {
            groups.age_missing_offsets(&mirror, &all, now_ms());
        });
        all_of(aged.await).map(drop)
    }

    /// Of those that are online, and still being synced in the given run.
    async fn log_ends(
        &self,
        partitions: Vec<(PartitionId, u32)>,
        image: &impl Fn() -> Image,
    ) -> Arc<HashMap<PartitionId, LogEnd>> {
        let items = partitions.into_iter().map(Ok).collect();
        let read = self.node.on_partitions(items, |partition, run| async move {
            let log = partition.log()?;
            let offset = log.readable_offset();
            let epoch = log.epochs().at(offset + -1).filter(|_| offset > Offset(0));
            let epoch = epoch.unwrap_or(LeaderEpoch::NONE);
            let end = Position { offset, epoch };
            Ok((partition.id, LogEnd { run, end }))
        });
        let ends = read.await.into_iter().flatten();
        // No shard is ahead of this image, so a failover that it lacks began after the reads.
        let image = image();
        let is_syncing = |(id, log): &(PartitionId, LogEnd)| {
            let topic = image.topic_by_id(id.topic);
            topic.is_some_and(|topic| topic.is_syncing() && topic.run.number == log.run)
        };
        Arc::new(ends.filter(is_syncing).collect())
    }
}

/// Deals the groups to their coordinators, in portions that hold no shard up for long.
fn into_steps(groups: &SourceGroups, image: &Image) -> Vec<(PartitionId, Vec<String>)> {
    let Some(topic) = image.topic(OFFSETS_TOPIC) else {
        return Vec::new();
    };
    let (mut steps, mut open) = (Vec::new(), BTreeMap::<_, (Vec<String>, usize)>::new());
    for (id, offsets) in groups {
        let coordinator = PartitionId {
            topic: topic.id,
            index: partition_for(id, topic.partitions.len()),
        };
        let (ids, positions) = open.entry(coordinator).or_default();
        if *positions >= SYNCED_AT_ONCE {
            steps.push((coordinator, std::mem::take(ids)));
            *positions = 0;
        }
        ids.push(id.clone());
        *positions += offsets.len();
    }
    steps.extend(open.into_iter().map(|(id, (ids, _))| (id, ids)));
    steps
}

fn all_of<T>(outcomes: Vec<Result<T, Refused>>) -> Result<Vec<T>, String> {
    let outcomes = outcomes.into_iter();
    outcomes.collect::<Result<_, _>>().map_err(unavailable)
}
