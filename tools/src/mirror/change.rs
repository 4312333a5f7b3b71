//! What the commands that change topics share: ask, show the cuts and refusals, and wait.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use doppel_net::admin::{AdminRequest, PartitionState, PartitionStatus, PlannedCut, TopicsChanged};
use doppel_runtime::ProducerId;
use serde::Serialize;
use tokio::time::{Instant, timeout, timeout_at};

use super::status::ranges;
use super::wait::Goal;
use super::{WaitArgs, failover, persist};
use crate::client::Client;
use crate::output::{self, table};
use crate::units::count;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    #[serde(flatten)]
    pub changed: TopicsChanged,
    /// The covered partitions in their new state. Unknown with `--no-wait`.
    pub partitions: Option<Vec<PartitionStatus>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub producers_at_risk: Option<Vec<ProducerId>>,
}

pub async fn change(
    client: &mut Client,
    name: &str,
    request: &impl AdminRequest<Response = TopicsChanged>,
    state: PartitionState,
    wait: &WaitArgs,
    json: bool,
) -> Result<Outcome> {
    let deadline = Instant::now() + Duration::from_secs(wait.timeout.into());
    let changed = timeout_at(deadline, persist::ask(client, request)).await.ok().with_context(|| {
        format!(
            "timed out after {} s without an answer; the change may still happen, and the command \
             is safe to repeat",
            wait.timeout
        )
    })??;
    show_refusals(&changed);
    // The cuts happen however the wait ends, and a repeated command no longer lists them.
    if !json && !changed.cuts.is_empty() {
        let cuts = cut_table(&changed.cuts);
        output::print(format_args!("These offsets go to diverged/:\n{cuts}\n"))?;
    }
    let (mut partitions, mut producers_at_risk) = (None, None);
    if !wait.no_wait {
        let goal = Goal::new(name, &changed.topics, state);
        let waited = goal.wait(client, deadline).await;
        if json && waited.is_err() && !changed.cuts.is_empty() {
            output::note("These offsets go to diverged/:");
            cut_table(&changed.cuts).lines().for_each(output::note);
        }
        let mut all = waited?;
        let mirrored = all.len();
        all.retain(|partition| goal.covers(partition));
        if state == PartitionState::Stopped {
            producers_at_risk = Some(failover::producers_at_risk(&all, mirrored));
        }
        partitions = Some(all);
    }
    Ok(Outcome {
        changed,
        partitions,
        producers_at_risk,
    })
}

/// For a request that changes nothing.
pub async fn ask_in_time(
    client: &mut Client,
    request: &impl AdminRequest<Response = TopicsChanged>,
    wait: &WaitArgs,
) -> Result<TopicsChanged> {
    let limit = Duration::from_secs(wait.timeout.into());
    let answer = timeout(limit, persist::ask(client, request)).await.ok();
    answer.with_context(|| format!("timed out after {} s; raise --timeout", wait.timeout))?
}

/// For a dry run, which gets the exit status that the change would have.
pub fn show_rehearsal(changed: &TopicsChanged, summary: &str, json: bool) -> Result<()> {
    show_objections(changed, "would refuse");
    if json {
        output::print_json(changed)?;
    } else {
        output::print(summary)?;
        if !changed.cuts.is_empty() {
            let cuts = cut_table(&changed.cuts);
            output::print(format_args!(
                "\nThese offsets would go to diverged/:\n{cuts}"
            ))?;
        }
    }
    let refused = changed.refused.len();
    ensure!(refused == 0, "{} would be refused", count(refused, "topic"));
    Ok(())
}

pub fn show_refusals(changed: &TopicsChanged) {
    show_objections(changed, "refused");
}

fn show_objections(changed: &TopicsChanged, verb: &str) {
    changed.warnings.iter().for_each(output::warn);
    for refusal in &changed.refused {
        output::note(format_args!("{verb} {}: {}", refusal.topic, refusal.reason));
    }
}

pub fn none_refused(changed: &TopicsChanged) -> Result<()> {
    let refused = changed.refused.len();
    ensure!(refused == 0, "{} refused", count(refused, "topic"));
    Ok(())
}

fn cut_table(cuts: &[PlannedCut]) -> String {
    let rows = cuts.iter().map(|cut| {
        vec![
            cut.topic.clone(),
            cut.partition.to_string(),
            ranges(&[cut.offsets]),
            cut.reason.clone(),
        ]
    });
    table(&["TOPIC", "PARTITION", "OFFSETS", "REASON"], rows)
}
