//! `mirror start`, `recover` and `stop`: ask, wait, report.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use doppel_net::admin::{
    AdminRequest, PartitionState, PartitionStatus, RecoverMirror, StopMirror, TopicsChanged,
};
use doppel_runtime::{ProducerId, now_ms};
use serde::Serialize;
use tokio::time::{Instant, timeout_at};

use super::wait::Goal;
use super::{Selection, WaitArgs, failover};
use crate::client::Client;
use crate::output;
use crate::units::count;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Fail over: stop mirroring and make the topics writable; needs no source
    #[command(after_help = "\
Examples:
  doppel mirror stop dr
  doppel mirror stop dr --topics orders --timeout 10")]
    Stop {
        /// The mirror
        name: String,
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        wait: WaitArgs,
    },
    /// Have FAILED partitions try again, and wait until every partition is MIRRORING
    #[command(after_help = "\
Examples:
  doppel mirror recover dr
  doppel mirror recover dr --topics orders")]
    Recover {
        /// The mirror
        name: String,
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        wait: WaitArgs,
    },
}

pub async fn run(command: Command, client: &mut Client, json: bool) -> Result<()> {
    match command {
        Command::Recover {
            name,
            selection,
            wait,
        } => {
            let topics = selection.topics;
            let request = RecoverMirror { name, topics };
            start(client, &request.name, &request, &wait, json).await
        }
        Command::Stop {
            name,
            selection,
            wait,
        } => stop(client, name, selection.topics, &wait, json).await,
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Outcome {
    #[serde(flatten)]
    changed: TopicsChanged,
    /// The covered partitions in their new state. Unknown with `--no-wait`.
    partitions: Option<Vec<PartitionStatus>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    producers_at_risk: Option<Vec<ProducerId>>,
}

/// For any request that leads to `MIRRORING`.
pub async fn start(
    client: &mut Client,
    name: &str,
    request: &impl AdminRequest<Response = TopicsChanged>,
    wait: &WaitArgs,
    json: bool,
) -> Result<()> {
    let outcome = change(client, name, request, PartitionState::Mirroring, wait).await?;
    let topics = count(outcome.changed.topics.len(), "topic");
    match &outcome.partitions {
        _ if json => output::print_json(&outcome)?,
        Some(partitions) => {
            let partitions = count(partitions.len(), "partition");
            output::print(format_args!(
                "Mirror {name} is mirroring the selected {topics} ({partitions})."
            ))?;
        }
        None => output::print(format_args!("Mirror {name} is starting {topics}."))?,
    }
    none_refused(&outcome.changed)
}

pub async fn stop(
    client: &mut Client,
    name: String,
    topics: Option<String>,
    wait: &WaitArgs,
    json: bool,
) -> Result<()> {
    let request = StopMirror { name, topics };
    let name = &request.name;
    let outcome = change(client, name, &request, PartitionState::Stopped, wait).await?;
    let topics = count(outcome.changed.topics.len(), "topic");
    match &outcome.partitions {
        _ if json => output::print_json(&outcome)?,
        Some(partitions) if partitions.is_empty() => {
            output::print(format_args!("Mirror {name} had no topics to stop."))?;
        }
        Some(partitions) => {
            let at_risk = outcome.producers_at_risk.as_deref().unwrap_or_default();
            output::print(format_args!(
                "Mirror {name} has stopped {topics} ({}), now writable.\n\n{}",
                count(partitions.len(), "partition"),
                failover::report(partitions, at_risk, now_ms())
            ))?;
        }
        None => {
            output::print(format_args!("Mirror {name} is stopping {topics}."))?;
            output::note("Repeat the command without --no-wait to see what was left behind.");
        }
    }
    none_refused(&outcome.changed)
}

async fn change(
    client: &mut Client,
    name: &str,
    request: &impl AdminRequest<Response = TopicsChanged>,
    state: PartitionState,
    wait: &WaitArgs,
) -> Result<Outcome> {
    let deadline = Instant::now() + Duration::from_secs(wait.timeout.into());
    let changed = timeout_at(deadline, client.admin_unhurried(request)).await.ok().with_context(|| {
        format!(
            "timed out after {} s without an answer; the change may still happen, and the command \
             is safe to repeat",
            wait.timeout
        )
    })??;
    changed.warnings.iter().for_each(output::warn);
    for refusal in &changed.refused {
        output::note(format_args!(
            "refused {}: {}",
            refusal.topic, refusal.reason
        ));
    }
    let (mut partitions, mut producers_at_risk) = (None, None);
    if !wait.no_wait {
        let goal = Goal::new(name, &changed.topics, state);
        let mut all = goal.wait(client, deadline).await?;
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

fn none_refused(changed: &TopicsChanged) -> Result<()> {
    let refused = changed.refused.len();
    ensure!(refused == 0, "{} refused", count(refused, "topic"));
    Ok(())
}
