//! `promote`. The source cannot be told to stop, so it is watched until it has.
//!
//! A call looks once. Nothing goes on between calls, so a command that has ended promotes nothing.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use doppel_cluster::{Mirror, Topic};
use doppel_net::admin::{AdminError, ObstacleKind, PromoteMirror, Promoted};
use doppel_net::{Isolation, TopicMetadata, error_name};
use doppel_runtime::{Offset, PartitionId};

use super::drain::{names_of, partition_ids};
use super::ends::{source_ends, uncommitted_ends};
use super::obstacles::Obstacles;
use crate::control::{ControlHost, MirrorControl, from_source};

/// A partition that nobody has looked at for this long is watched afresh.
const MEMORY: Duration = Duration::from_secs(120);
const NO_END: &str = "the source does not say where these end";

/// What the looks have seen of the sources' partitions.
#[derive(Default)]
pub(super) struct Sightings(HashMap<PartitionId, Sighting>);

#[derive(Clone, Copy, Debug)]
struct Sighting {
    /// The run and the next cut. A cut makes earlier ends meaningless.
    history: (u32, u32),
    end: Offset,
    highest: Offset,
    /// When the first answer with `end` had come.
    since: Instant,
    has_changed: bool,
    answered_at: Instant,
}

impl Sightings {
    fn forget_old(&mut self, now: Instant) {
        self.0.retain(|_, seen| now - seen.answered_at < MEMORY);
    }

    fn note(&mut self, id: PartitionId, history: (u32, u32), end: Offset, at: Instant) -> Sighting {
        let first = Sighting {
            history,
            end,
            highest: end,
            since: at,
            has_changed: false,
            answered_at: at,
        };
        let seen = self.0.entry(id).or_insert(first);
        if seen.history != history {
            *seen = first;
        } else if seen.end != end {
            (seen.end, seen.highest) = (end, seen.highest.max(end));
            (seen.since, seen.has_changed) = (at, true);
        }
        seen.answered_at = at;
        *seen
    }
}

impl<H: ControlHost> MirrorControl<H> {
    pub async fn promote(self: &Rc<Self>, request: PromoteMirror) -> Result<Promoted, AdminError> {
        let began = Instant::now();
        self.swaps.sightings.borrow_mut().forget_old(began);
        let mirror = self.mirror(&request.name)?;
        let covered = self.covered(&request.name, request.topics.as_deref())?;
        let (running, stopped): (Vec<_>, Vec<_>) =
            (covered.topics.iter().cloned()).partition(|topic| topic.running_mirror().is_some());

        let (mut found, mut warnings) = (Obstacles::default(), covered.warnings);
        if !running.is_empty() {
            self.refuse_held(&mirror.name, &running).await?;
            found = self.look_for_obstacles(&mirror, &running, &request).await;
            if found.is_empty() && !request.dry_run {
                found = self.last_sync(&mirror.name, &running).await;
                if found.is_empty() {
                    found = self.look_for_obstacles(&mirror, &running, &request).await;
                }
            }
            let left = self.left_behind(&mirror.name, &running, covered.list.is_none());
            warnings.extend(left.await);
        }
        let limit = request.within_ms.map(Duration::from_millis);
        if found.is_empty() && !request.dry_run {
            if !running.is_empty() && limit.is_some_and(|limit| began.elapsed() > limit) {
                let (cause, remedy) = ("the time ran out during the last sync", "allow more");
                found = Obstacles::one(ObstacleKind::Sync, cause, remedy);
            } else {
                let list = covered.list.as_ref();
                found = self.stop_drained(&mirror, &running, list, None).await?;
            }
            if found.is_empty() && !running.is_empty() {
                let (name, topics) = (&mirror.name, running.len());
                tracing::info!("mirror {name} is drained, and is promoting topics: {topics}");
            }
        }
        Ok(Promoted {
            topics: names_of(&covered.topics),
            already_stopped: names_of(&stopped),
            obstacles: found.into_list(),
            warnings,
        })
    }

    async fn look_for_obstacles(
        self: &Rc<Self>,
        mirror: &Mirror,
        topics: &[Arc<Topic>],
        request: &PromoteMirror,
    ) -> Obstacles {
        let quiet_period = Duration::from_millis(request.quiet_period_ms);
        let mut found = match self.look_at_logs(mirror, topics, quiet_period).await {
            Ok(found) => found,
            Err(error) => {
                let cause = "only `stop` works without the source";
                return Obstacles::one(ObstacleKind::Source, cause, error);
            }
        };
        if !request.force {
            match self.groups_consuming(mirror, topics).await {
                Ok(groups) => {
                    let cause = "groups are still consuming at the source; end their members, or \
                                 use --force";
                    for group in groups {
                        found.add(ObstacleKind::Groups, cause, group);
                    }
                }
                Err(error) => {
                    let cause = "the source's groups cannot be read; --force does without";
                    found.add(ObstacleKind::Groups, cause, error);
                }
            }
        }
        found
    }

    async fn look_at_logs(
        self: &Rc<Self>,
        mirror: &Mirror,
        topics: &[Arc<Topic>],
        quiet_period: Duration,
    ) -> Result<Obstacles, AdminError> {
        let mut source = self.connect(mirror).await?;
        let metadata = source.metadata(Some(&names_of(topics))).await;
        let metadata = metadata.map_err(from_source)?;
        let (mut found, mut known, mut theirs) = (Obstacles::default(), Vec::new(), Vec::new());
        for topic in topics {
            match same_topic(topic, metadata.topic(&topic.name)) {
                Ok(there) => {
                    let count = there.partitions.len();
                    self.note_new_partitions(&mirror.name, topic, count, &mut found);
                    known.push(topic);
                    theirs.push(there);
                }
                Err(cause) => {
                    let subject = format!("{} ({cause})", topic.name);
                    found.add(ObstacleKind::Source, NO_END, subject);
                }
            }
        }
        // In this order, a transaction that has ended in between does not look open.
        let asked_at = Instant::now();
        let ends = source_ends(&mut source, &theirs, Isolation::ReadUncommitted).await;
        let answered_at = Instant::now();
        let stable = source_ends(&mut source, &theirs, Isolation::ReadCommitted).await;
        let tails = uncommitted_ends(&mut source, &theirs).await;
        let statuses = self.statuses_by_topic(&mirror.name).await;

        let mut sightings = self.swaps.sightings.borrow_mut();
        for topic in known {
            for (id, partition) in partition_ids(topic).zip(&topic.partitions) {
                let (name, index) = (&*topic.name, id.index);
                let both = ends.get(&(name, index)).zip(stable.get(&(name, index)));
                let (end, stable) = match both {
                    Some((Ok(end), Ok(stable))) => (*end, *stable),
                    Some((Err(cause), _) | (_, Err(cause))) => {
                        let subject = format!("{name}-{index} ({cause})");
                        found.add(ObstacleKind::Source, NO_END, subject);
                        continue;
                    }
                    None => {
                        found.add(ObstacleKind::Source, NO_END, format!("{name}-{index}"));
                        continue;
                    }
                };
                let history = (topic.run.number, partition.next_cut_number());
                let seen = sightings.note(id, history, end, answered_at);
                if asked_at.saturating_duration_since(seen.since) < quiet_period {
                    let (kind, cause) = match seen.has_changed {
                        true => (
                            ObstacleKind::Growing,
                            "the source is still growing; stop its producers",
                        ),
                        false => (ObstacleKind::Watching, "the quiet period has not passed"),
                    };
                    found.add(kind, cause, format!("{name}-{index}"));
                } else if let Some(Err(cause)) = tails.get(&(name, index)) {
                    found.add(
                        ObstacleKind::Source,
                        NO_END,
                        format!("{name}-{index} ({cause})"),
                    );
                } else if let Some(&Ok(tail)) = tails.get(&(name, index))
                    && tail > end
                {
                    let cause = "the source has records that it has not committed; check its ISR";
                    let subject = format!("{name}-{index} from offset {end} to {}", tail + -1);
                    found.add(ObstacleKind::Source, cause, subject);
                }
                if stable < end {
                    let cause = "a transaction is open at the source";
                    let subject = format!("{name}-{index} from offset {stable}");
                    found.add(ObstacleKind::OpenTransaction, cause, subject);
                }
                if end < seen.highest {
                    let cause = "the source's leader has less than it had";
                    let subject = format!("{name}-{index} ends at {end}, not {}", seen.highest);
                    found.add(ObstacleKind::Source, cause, subject);
                } else {
                    statuses.note_lag(name, index, end, &mut found);
                }
            }
        }
        Ok(found)
    }
}

fn same_topic<'a>(
    here: &Topic,
    there: Option<&'a TopicMetadata>,
) -> Result<&'a TopicMetadata, String> {
    let there = there.ok_or("it is not listed")?;
    let id = here.mirror.as_ref().and_then(|tie| tie.source_topic_id);
    if there.error_code != 0 {
        Err(error_name(there.error_code))
    } else if id.is_some_and(|id| id != there.id && !there.id.is_none()) {
        Err("it was created again".to_owned())
    } else {
        Ok(there)
    }
}

#[cfg(test)]
mod tests {
    use doppel_runtime::TopicId;

    use super::*;

    #[test]
    fn any_change_of_the_end_restarts_the_quiet_period_and_only_a_cut_lowers_the_highest() {
        let id = PartitionId {
            topic: TopicId::random(),
            index: 0,
        };
        let (mut sightings, start) = (Sightings::default(), Instant::now());
        let mut note = |cut, end, second| {
            let at = start + Duration::from_secs(second);
            let seen = sightings.note(id, (0, cut), Offset(end), at);
            (seen.highest.0, (seen.since - start).as_secs())
        };
        assert_eq!(note(1, 10, 0), (10, 0));
        assert_eq!(note(1, 10, 1), (10, 0));
        assert_eq!(note(1, 12, 2), (12, 2));
        assert_eq!(note(1, 11, 3), (12, 3));
        assert_eq!(note(2, 11, 4), (11, 4));
    }
}
