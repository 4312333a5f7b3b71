//! What would a failover lose now, and what has the source gained since one?

use std::sync::Arc;

use doppel_cluster::Topic;
use doppel_net::admin::{PartitionState, PartitionStatus, Question, Verdict};
use doppel_net::{Cluster, Isolation};
use doppel_runtime::{Offset, TokioNetwork};

use super::Findings;
use super::survey::{Local, Remote};
use crate::control::swap::{Ends, source_ends};

/// The source and the ends of its partitions, if it answers.
type Heard<'a> = Option<(&'a Remote, &'a Ends<'a>)>;

/// Offsets that only the source has, by partition.
#[derive(Default)]
struct Tally {
    offsets: i64,
    partitions: Vec<String>,
}

impl Tally {
    fn add(&mut self, partition: String, offsets: i64) {
        if offsets > 0 {
            self.offsets = self.offsets.saturating_add(offsets);
            self.partitions.push(format!("{partition} ({offsets})"));
        }
    }

    /// Those that only the source has.
    fn add_new_partitions<'a>(
        &mut self,
        topics: impl Iterator<Item = &'a Arc<Topic>>,
        heard: Heard,
    ) {
        let Some((remote, ends)) = heard else { return };
        for topic in topics.filter(|topic| !remote.is_copy(topic.id)) {
            let new = (topic.partitions.len() as i32..)
                .map_while(|index| Some((index, ends.get(&(&*topic.name, index))?)));
            for (index, end) in new {
                let offsets = end.as_ref().map_or(0, |end| end.0);
                self.add(format!("{}-{index}", topic.name), offsets);
            }
        }
    }

    fn report(self, question: Question, verdict: Verdict, text: &str, findings: &mut Findings) {
        if self.offsets > 0 {
            let finding = findings.add(question, verdict, text);
            (finding.subjects, finding.amount) = (self.partitions, Some(self.offsets));
        }
    }
}

fn name(status: &PartitionStatus) -> String {
    format!("{}-{}", status.topic, status.partition)
}

fn source_end(status: &PartitionStatus, heard: Heard) -> Option<Offset> {
    let end = heard?.1.get(&(status.topic.as_str(), status.partition))?;
    end.as_ref().ok().copied()
}

pub(super) async fn ends_of_stopped<'a>(
    source: &mut Cluster<TokioNetwork>,
    local: &Local,
    remote: &'a Remote,
) -> Ends<'a> {
    let theirs = local.stopped().filter_map(|topic| {
        let id = topic.mirror.as_ref()?.source_topic_id;
        let there = remote.metadata.topic(&topic.name)?;
        id.is_none_or(|id| id == there.id).then_some(there)
    });
    source_ends(source, &Vec::from_iter(theirs), Isolation::ReadUncommitted).await
}

pub(super) fn check(local: &Local, heard: Heard, findings: &mut Findings) {
    let (running, stopped): (Vec<_>, Vec<_>) = local.statuses.iter().partition(|status| {
        let topic = local.topic(&status.topic);
        topic.is_some_and(|topic| topic.running_mirror().is_some())
    });
    check_failover(local, &running, heard, findings);
    check_growth(local, &stopped, heard, findings);
}

fn check_failover(
    local: &Local,
    running: &[&PartitionStatus],
    heard: Heard,
    findings: &mut Findings,
) {
    let question = Question::Failover;
    let (mut lag, mut last_known, mut missed) = <(Tally, Tally, Tally)>::default();
    let (mut unknown, mut open) = (Vec::new(), Vec::new());
    for status in running {
        match source_end(status, heard).zip(status.destination_offset) {
            // Otherwise the two logs may not be one history, and their ends say nothing.
            Some((there, here)) if there >= here && status.state != PartitionState::Failed => {
                lag.add(name(status), there - here);
            }
            _ => {
                last_known.add(name(status), status.last_known_lag.unwrap_or(0));
                unknown.push(name(status));
            }
        }
        let ranges = status
            .missed_ranges
            .iter()
            .map(|range| range.to - range.from);
        missed.add(name(status), ranges.fold(0, i64::saturating_add));
        open.extend(
            status.open_transactions.iter().map(|transaction| {
                format!("{} (producer {})", name(status), transaction.producer_id)
            }),
        );
    }
    lag.add_new_partitions(local.running(), heard);
    let text = format!(
        "offsets that a failover would leave behind: {}, in",
        lag.offsets
    );
    lag.report(question, Verdict::Warning, &text, findings);
    let text = format!("the last known lag is {}, in", last_known.offsets);
    last_known.report(question, Verdict::Warning, &text, findings);
    let text = "the lag is not known, so any amount may be lost in";
    findings.about(question, Verdict::Unknown, text, unknown);
    let text = "a failover would abort these open transactions";
    findings.about(question, Verdict::Warning, text, open);
    let text = format!(
        "offsets that were missed, and stay so: {}, in",
        missed.offsets
    );
    missed.report(question, Verdict::Warning, &text, findings);
    let damaged = running.iter().filter(|it| !it.damaged_ranges.is_empty());
    let text =
        "`doppel mirror describe` lists offsets that are damaged here and not yet repaired, in";
    findings.about(
        question,
        Verdict::Problem,
        text,
        Vec::from_iter(damaged.map(|it| name(it))),
    );
    let text = match running.is_empty() {
        true => "nothing is being mirrored, so there is nothing to fail over",
        false => "no mirrored partition is behind its source, and no transaction is open",
    };
    findings.unless_answered(question, Verdict::Ok, text);
}

fn check_growth(local: &Local, stopped: &[&PartitionStatus], heard: Heard, found: &mut Findings) {
    let question = Question::Growth;
    let (mut past, mut known_then, mut unknown) = (Tally::default(), 0i64, Vec::new());
    for status in stopped {
        let id = local.topic(&status.topic).map(|topic| topic.id);
        // A source that has been failed back grows by this cluster's own records.
        if heard
            .zip(id)
            .is_some_and(|((remote, _), id)| remote.is_copy(id))
        {
            continue;
        }
        match source_end(status, heard).zip(status.failover_offset) {
            Some((there, failover)) => {
                past.add(name(status), there - failover);
                let lag = status.last_known_lag.unwrap_or(0);
                known_then = known_then.saturating_add(lag.min(there - failover).max(0));
            }
            None => unknown.push(name(status)),
        }
    }
    past.add_new_partitions(local.stopped(), heard);
    let text = format!(
        "offsets that the source has past the failover: {} ({known_then} known at the time); move \
         any producer that still writes to",
        past.offsets
    );
    past.report(question, Verdict::Problem, &text, found);
    let text = "these have been failed over, and the source does not say where they end";
    found.about(question, Verdict::Unknown, text, unknown);
    let text = match stopped.is_empty() {
        true => "nothing has been failed over",
        false => "the source has nothing of its own past the failover offsets",
    };
    found.unless_answered(question, Verdict::Ok, text);
}
