//! `resync`: moves whole logs to `diverged/`, to be copied again.

use std::collections::HashMap;
use std::rc::Rc;

use doppel_cluster::{Cut, CutCause, Record, Topic};
use doppel_net::admin::{AdminError, OffsetRange, PlannedCut, ResyncMirror, TopicsChanged};
use doppel_net::{ClusterMetadata, error_name};

use super::covered::{paused, stopped};
use super::{ControlHost, MirrorControl, from_source, unknown_state};

impl<H: ControlHost> MirrorControl<H> {
    pub async fn resync(
        self: &Rc<Self>,
        request: ResyncMirror,
    ) -> Result<TopicsChanged, AdminError> {
        let name = &request.name;
        let mut covered = self.covered(name, request.topics.as_deref())?;
        covered.leave_out(|topic| stopped(topic).or(paused(topic)));
        if covered.topics.is_empty() {
            return Ok(covered.into());
        }
        // The copy that clients read is not given up unless there is one to take its place.
        let names = Vec::from_iter(covered.topics.iter().map(|topic| topic.name.to_string()));
        let mut source = self.connect(&*self.mirror(name)?).await?;
        let there = source.metadata(Some(&names)).await.map_err(from_source)?;
        covered.refuse(|topic| cannot_copy(topic, &there));
        let statuses = self.host.read_statuses(name, covered.list.clone()).await;
        let unknown = statuses
            .iter()
            .filter_map(|it| Some((&*it.topic, unknown_state(it)?)));
        let unknown = HashMap::<_, _>::from_iter(unknown);
        covered.refuse(|topic| unknown.get(&*topic.name).cloned());
        // Its cut would wait, and take the log by surprise once that has been restored.
        let offline = statuses.iter().filter(|it| it.destination_offset.is_none());
        let offline = HashMap::<_, _>::from_iter(offline.map(|it| (&*it.topic, it.partition)));
        covered.refuse(|topic| {
            let index = offline.get(&*topic.name)?;
            Some(format!(
                "the log of its partition {index} is offline, and cannot be cut. Restore it; or, to \
                 copy the topic afresh, stop it, delete it here and start it again"
            ))
        });

        if !request.dry_run && !covered.topics.is_empty() {
            let records = covered.topics.iter().map(|topic| whole_cuts(topic));
            let outcomes = self.propose(records.collect()).await?;
            let refusals = (covered.topics.iter().zip(outcomes))
                .filter_map(|(topic, outcome)| Some((topic.id, outcome.err()?.to_string())));
            let refusals: HashMap<_, _> = refusals.collect();
            covered.refuse(|topic| refusals.get(&topic.id).cloned());
            self.rouse(name);
            let count = covered.topics.len();
            tracing::info!("mirror {name} is copying afresh; topics: {count}");
        }
        let mut changed = TopicsChanged::from(covered);
        changed.topics.sort_unstable();
        for status in statuses {
            let from = status.log_start_offset.unwrap_or_default();
            let to = status.destination_offset.unwrap_or_default();
            if to > from && changed.topics.binary_search(&status.topic).is_ok() {
                changed.cuts.push(PlannedCut {
                    topic: status.topic,
                    partition: status.partition,
                    offsets: OffsetRange { from, to },
                    reason: "it is to be copied again".to_owned(),
                });
            }
        }
        (changed.cuts).sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
        Ok(changed)
    }
}

fn cannot_copy(topic: &Topic, there: &ClusterMetadata) -> Option<String> {
    let ours = topic.mirror.as_ref().and_then(|tie| tie.source_topic_id);
    let cause = match there.topic(&topic.name) {
        None => "the source does not list it".to_owned(),
        Some(found) if found.error_code != 0 => {
            format!("the source answers {} for it", error_name(found.error_code))
        }
        Some(found) if ours.is_some_and(|id| id != found.id && !found.id.is_none()) => {
            "the source has created it again, with another ID; to mirror the new one, stop this one \
             and delete it here"
                .to_owned()
        }
        Some(found) if found.partitions.len() < topic.partitions.len() => {
            "it has fewer partitions at the source".to_owned()
        }
        Some(_) => return None,
    };
    Some(format!(
        "it could not be copied again, so it is kept: {cause}"
    ))
}

fn whole_cuts(topic: &Topic) -> Record {
    let cuts = (0..).zip(&topic.partitions).map(|(index, partition)| {
        let cut = Cut {
            number: partition.next_cut_number(),
            offset: None,
            cause: CutCause::Resync,
        };
        (index, cut)
    });
    Record::CutPartitions {
        topic: topic.id,
        run: topic.run.number,
        cuts: cuts.collect(),
    }
}
