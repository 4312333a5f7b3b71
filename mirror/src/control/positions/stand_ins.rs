//! Start offsets for the partitions in which a share group has none at the source.
//!
//! Kafka stores one only at the group's first acknowledgement there. Left to `share.auto.offset.reset=latest`,
//! the group would begin wherever the log ends at its first fetch after the failover, and pass over all that
//! was written for it until then. So it begins where the source's log ended when the sync first saw it.

use std::collections::{BTreeMap, HashMap};

use doppel_cluster::{GroupOverrides, Image};
use doppel_coordinator::group::{Position, SourceGroups, SourceOffset};
use doppel_net::admin::PartitionStatus;
use doppel_runtime::{LeaderEpoch, PartitionId};

use super::reading::ShareSettings;

/// A partition whose end at the source is not known gets none yet.
pub(super) fn add_stand_ins(
    groups: &mut SourceGroups,
    unstarted: &BTreeMap<String, Vec<PartitionId>>,
    settings: &ShareSettings,
    statuses: &[PartitionStatus],
    image: &Image,
) {
    if unstarted.values().all(Vec::is_empty) {
        return;
    }
    let ends = statuses.iter().filter_map(|it| {
        let (topic, index) = (image.topic(&it.topic)?.id, it.partition);
        Some((PartitionId { topic, index }, it.source_offset?))
    });
    let ends = HashMap::<_, _>::from_iter(ends);
    for (group, there) in settings {
        let (Some(offsets), Some(partitions)) = (
            groups.get_mut(group.as_str()),
            unstarted.get(group.as_str()),
        ) else {
            continue;
        };
        // A value here stays, and one from there is about to be copied.
        let all = [Ok(image.group_settings(group)), there.as_ref()]
            .into_iter()
            .flatten();
        if !GroupOverrides::begin_at_the_end(all) {
            continue;
        }
        offsets.extend(partitions.iter().filter_map(|id| {
            let position = Position {
                offset: *ends.get(id)?,
                epoch: LeaderEpoch::NONE,
            };
            let offset = SourceOffset::new(position, String::new());
            Some((
                *id,
                SourceOffset {
                    is_stand_in: true,
                    ..offset
                },
            ))
        }));
    }
}
