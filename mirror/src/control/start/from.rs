//! `start --from`: where partitions begin.
//!
//! A log begins anew at that point, so it applies only where that hides nothing: to new topics, and to
//! partitions that have failed before they got a record. Repeating the command therefore skips no more.

use std::collections::{BTreeMap, HashSet};

use doppel_cluster::Record;
use doppel_net::admin::{AdminError, PartitionState, StartFrom};
use doppel_net::{Cluster, EARLIEST, Isolation, LATEST, TopicMetadata, error_name};
use doppel_runtime::{NodeId, Offset, TokioNetwork};
use kafka_protocol::ResponseError;

use super::plan::Plan;
use crate::control::{from_source, refuse};
use crate::source_view::is_same_topic;
use crate::{ControlHost, MirrorControl};

/// The partitions that a line about one topic names.
const NAMED_PARTITIONS: usize = 8;

/// By topic, then by index.
type Starts<'a> = BTreeMap<&'a str, BTreeMap<i32, Offset>>;

impl<H: ControlHost> MirrorControl<H> {
    /// Puts the starts of the new topics into the plan. Gives the records for the failed partitions.
    pub(super) async fn plan_starts(
        &self,
        mirror: &str,
        source: &mut Cluster<TokioNetwork>,
        from: StartFrom,
        plan: &mut Plan<'_>,
    ) -> Result<Vec<Record>, AdminError> {
        let mut asked = Vec::new();
        for topic in plan.new.iter().map(|wanted| wanted.topic) {
            asked.extend(topic.partitions.iter().map(|it| (topic, it.index)));
        }
        let mut statuses = self.host.read_statuses(mirror, None).await;
        statuses.retain(|it| {
            let is_empty = it
                .destination_offset
                .is_some_and(|end| it.log_start_offset == Some(end));
            it.state == PartitionState::Failed && is_empty
        });
        let failed = HashSet::<_>::from_iter(statuses.iter().map(|it| (&*it.topic, it.partition)));
        for (topic, _) in plan
            .running
            .iter()
            .filter(|(topic, local)| is_same_topic(topic, local))
        {
            let partitions = topic.partitions.iter().map(|it| (*topic, it.index));
            asked.extend(
                partitions.filter(|&(topic, index)| failed.contains(&(&*topic.name, index))),
            );
        }

        let mut starts = match from {
            StartFrom::Earliest => Starts::new(),
            _ => find_starts(source, from, &asked).await?,
        };
        let warnings = &mut plan.changed.warnings;
        for (topic, offsets) in &starts {
            warnings.extend(left_out(
                topic,
                offsets
                    .iter()
                    .map(|(&index, &offset)| (index, Some(offset))),
            ));
        }
        for wanted in &mut plan.new {
            wanted.from = starts.remove(&*wanted.topic.name).unwrap_or_default();
        }
        let mut records = Vec::new();
        for (topic, local) in plan.running.iter().chain(&plan.again) {
            match starts.remove(&*topic.name) {
                Some(offsets) => records.push(Record::SkipPartitions {
                    topic: local.id,
                    run: local.run.number,
                    offsets: offsets.into_iter().collect(),
                }),
                None => warnings.push(format!(
                    "--from changes nothing for topic '{}', which goes on where it is. To begin \
                     elsewhere, stop it, delete it here, and start it again",
                    topic.name
                )),
            }
        }
        Ok(records)
    }
}

/// Leaves out the partitions for which `from` is not after the source's start.
async fn find_starts<'a>(
    source: &mut Cluster<TokioNetwork>,
    from: StartFrom,
    partitions: &[(&'a TopicMetadata, i32)],
) -> Result<Starts<'a>, AdminError> {
    let mut by_leader = BTreeMap::<NodeId, Vec<(&str, i32)>>::new();
    for &(topic, index) in partitions {
        let name = topic.name.as_str();
        let leader = topic
            .partition(index)
            .and_then(|it| it.leader)
            .ok_or_else(|| {
                let message = format!("{name}-{index} has no leader at the source; try again");
                refuse(ResponseError::LeaderNotAvailable, message)
            })?;
        by_leader.entry(leader).or_default().push((name, index));
    }
    let mut starts = Starts::new();
    for (leader, led) in by_leader {
        let earliest = list(source, leader, &led, EARLIEST).await?;
        // Before the search by time, so that no record that arrives meanwhile is passed over.
        let latest = list(source, leader, &led, LATEST).await?;
        let chosen = match from {
            StartFrom::Earliest => earliest.clone(),
            StartFrom::Latest => latest.clone(),
            StartFrom::Offset(offset) => vec![offset; led.len()],
            // ListOffsets gives negative times other meanings.
            StartFrom::Time(ms) => {
                let found = list(source, leader, &led, ms.max(0))
                    .await?
                    .into_iter()
                    .zip(&latest);
                found
                    .map(|(found, &end)| if found.0 < 0 { end } else { found.min(end) })
                    .collect()
            }
        };
        for (at, (topic, index)) in led.into_iter().enumerate() {
            let (offset, end) = (chosen[at], latest[at]);
            if offset > end {
                let message = format!(
                    "--from {offset} is past the end of {topic}-{index}, which is {end} at the source; \
                     give a lower offset, a time, or latest"
                );
                return Err(refuse(ResponseError::OffsetOutOfRange, message));
            }
            if offset > earliest[at] {
                starts.entry(topic).or_default().insert(index, offset);
            }
        }
    }
    Ok(starts)
}

async fn list(
    source: &mut Cluster<TokioNetwork>,
    leader: NodeId,
    partitions: &[(&str, i32)],
    timestamp: i64,
) -> Result<Vec<Offset>, AdminError> {
    let listed = source.list_offsets(leader, partitions, timestamp, Isolation::ReadUncommitted);
    let answers = listed
        .await
        .map_err(from_source)?
        .into_iter()
        .zip(partitions);
    answers
        .map(|(answer, (topic, index))| match answer.error_code {
            0 => Ok(answer.offset),
            code => {
                let error = error_name(code);
                let message = format!(
                    "the source answers {error} for the offsets of {topic}-{index}; try again"
                );
                Err(AdminError { code, message })
            }
        })
        .collect()
}

/// A line on what `--from` leaves out of a topic, from each partition's index and start.
pub(in crate::control) fn left_out(
    topic: &str,
    starts: impl Iterator<Item = (i32, Option<Offset>)>,
) -> Option<String> {
    let mut places =
        starts.filter_map(|(index, offset)| Some(format!("{} in partition {index}", offset?)));
    let mut named = Vec::from_iter(places.by_ref().take(NAMED_PARTITIONS));
    named.extend(
        Some(places.count())
            .filter(|&more| more > 0)
            .map(|more| format!("and {more} more")),
    );
    (!named.is_empty()).then(|| {
        format!(
            "--from leaves out the records of topic '{topic}' before offset {}",
            named.join(", ")
        )
    })
}
