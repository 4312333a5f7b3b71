//! Waits for a mirror's partitions to reach a state.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, bail};
use doppel_net::admin::{DescribeMirrors, PartitionState, PartitionStatus};
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::client::Client;
use crate::units::count;
use crate::{output, progress};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// The distinct causes that a failure lists, and the partitions that it names for each.
const CAUSES_SHOWN: usize = 10;
const PARTITIONS_SHOWN: usize = 3;

pub struct Goal<'a> {
    mirror: &'a str,
    topics: BTreeSet<&'a str>,
    state: PartitionState,
}

#[derive(Debug, PartialEq)]
enum Standing {
    Reached,
    Failed,
    Pending,
}

impl<'a> Goal<'a> {
    pub fn new(mirror: &'a str, topics: &'a [String], state: PartitionState) -> Self {
        let topics = topics.iter().map(String::as_str).collect();
        Self {
            mirror,
            topics,
            state,
        }
    }

    pub fn covers(&self, partition: &PartitionStatus) -> bool {
        self.topics.contains(partition.topic.as_str())
    }

    /// Polls until the goal is reached, and returns all the mirror's partitions as they then stand.
    pub async fn wait(
        &self,
        client: &mut Client,
        deadline: Instant,
    ) -> Result<Vec<PartitionStatus>> {
        // The topics are picked out here: all their names together may be too long for a list.
        let request = DescribeMirrors {
            name: Some(self.mirror.to_owned()),
            topics: None,
        };
        let bar = progress::partitions(format!("Waiting for {}", self.state), 0);
        let mut partitions = Vec::new();
        let mut failure = None;
        let mut pause = FIRST_PAUSE;
        while Instant::now() < deadline {
            match timeout_at(deadline, super::persist::ask(client, &request)).await {
                Ok(Ok(description)) => (partitions, failure) = (description.partitions, None),
                // The wish is stored, so it outlasts the loss of any node.
                Ok(Err(error)) => failure = Some(error),
                Err(_) => break,
            }
            let covered = || partitions.iter().filter(|partition| self.covers(partition));
            bar.set_length(covered().count() as u64);
            bar.set_position(covered().filter(|it| self.is_met_by(it)).count() as u64);
            match self.standing(&partitions) {
                Standing::Reached => return Ok(partitions),
                Standing::Pending => {}
                Standing::Failed => {
                    drop(bar);
                    let failed = || covered().filter(|it| it.state == PartitionState::Failed);
                    causes(failed()).iter().for_each(output::note);
                    bail!(
                        "{} FAILED; `doppel mirror describe {} --failed` lists them",
                        count(failed().count(), "partition"),
                        self.mirror
                    );
                }
            }
            sleep_until(deadline.min(Instant::now() + pause)).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        drop(bar);
        let behind = partitions
            .iter()
            .filter(|it| self.covers(it) && !self.is_met_by(it));
        causes(behind).iter().for_each(output::note);
        if let Some(error) = failure {
            output::note(output::one_line(&error));
        }
        bail!(
            "timed out waiting for {}; the cluster keeps trying, and `doppel mirror describe {}` \
             shows how far it is",
            self.state,
            self.mirror
        )
    }

    /// A pause leaves a failed partition as it is, since that does not fetch either.
    fn is_met_by(&self, partition: &PartitionStatus) -> bool {
        let states = (self.state, partition.state);
        self.state == partition.state || states == (PartitionState::Paused, PartitionState::Failed)
    }

    fn standing(&self, partitions: &[PartitionStatus]) -> Standing {
        let covered = || partitions.iter().filter(|partition| self.covers(partition));
        let seen: BTreeSet<_> = covered().map(|partition| &partition.topic).collect();
        // `stop` is a way out of FAILED, so there the state is only a stage.
        if !matches!(self.state, PartitionState::Stopped | PartitionState::Paused)
            && covered().any(|partition| partition.state == PartitionState::Failed)
        {
            Standing::Failed
        } else if seen.len() == self.topics.len() && covered().all(|it| self.is_met_by(it)) {
            Standing::Reached
        } else {
            Standing::Pending
        }
    }
}

/// One line for each distinct state and error, since thousands of partitions may share one.
fn causes<'a>(partitions: impl Iterator<Item = &'a PartitionStatus>) -> Vec<String> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for partition in partitions {
        let cause = (partition.state, partition.error_message.as_deref());
        groups.entry(cause).or_default().push(partition);
    }
    let mut lines = Vec::new();
    for ((state, error), members) in groups.iter().take(CAUSES_SHOWN) {
        let named = members.iter().take(PARTITIONS_SHOWN);
        let names: Vec<_> = named
            .map(|it| format!("{}-{}", it.topic, it.partition))
            .collect();
        let more = match members.len() - names.len() {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        let error = error.map(|error| format!(": {error}")).unwrap_or_default();
        lines.push(format!("{}{more}: {state}{error}", names.join(", ")));
    }
    let rest: usize = groups.values().skip(CAUSES_SHOWN).map(Vec::len).sum();
    if rest > 0 {
        lines.push(format!("and {}", count(rest, "other partition")));
    }
    lines
}

#[cfg(test)]
mod tests {
    use PartitionState::{Failed, LogAlignment, Mirroring, Paused, Stopped};

    use super::*;
    use crate::mirror::sample;

    fn standing(state: PartitionState, partitions: &[PartitionStatus]) -> Standing {
        Goal::new("dr", &["a".into(), "b".into()], state).standing(partitions)
    }

    #[test]
    fn only_the_covered_topics_count() {
        let all = [
            sample("a", 0, Mirroring),
            sample("b", 0, Mirroring),
            sample("c", 0, Failed),
        ];
        assert_eq!(standing(Mirroring, &all), Standing::Reached);
    }

    #[test]
    fn a_topic_that_is_not_described_yet_is_waited_for() {
        assert_eq!(
            standing(Mirroring, &[sample("a", 0, Mirroring)]),
            Standing::Pending
        );
    }

    #[test]
    fn a_failed_partition_ends_a_start_but_not_a_stop() {
        let all = [sample("a", 0, LogAlignment), sample("b", 0, Failed)];
        assert_eq!(standing(Mirroring, &all), Standing::Failed);
        assert_eq!(standing(Stopped, &all), Standing::Pending);
    }

    #[test]
    fn a_pause_is_complete_with_a_failed_partition() {
        let mut all = [sample("a", 0, Mirroring), sample("b", 0, Failed)];
        assert_eq!(standing(Paused, &all), Standing::Pending);
        all[0].state = Paused;
        assert_eq!(standing(Paused, &all), Standing::Reached);
    }

    #[test]
    fn partitions_that_share_an_error_share_a_line() {
        let mut all: Vec<_> = (0..6)
            .map(|index| sample("a", index, LogAlignment))
            .collect();
        for partition in &mut all[1..] {
            partition.error_message = Some("no route".into());
        }
        assert_eq!(
            causes(all.iter()),
            [
                "a-0: LOG_ALIGNMENT",
                "a-1, a-2, a-3 and 2 more: LOG_ALIGNMENT: no route"
            ]
        );
    }
}
