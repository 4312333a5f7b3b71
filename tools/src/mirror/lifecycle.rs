//! The commands that change partitions' states: ask, wait, report.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use doppel_net::admin::{
    AdminRequest, DeleteMirror, PartitionState, PartitionStatus, PauseMirror, PlannedCut,
    RecoverMirror, ResumeMirror, ResyncMirror, StopMirror, TopicsChanged,
};
use doppel_runtime::{ProducerId, now_ms};
use serde::Serialize;
use tokio::time::{Instant, timeout_at};

use super::status::ranges;
use super::wait::Goal;
use super::{Selection, WaitArgs, failover};
use crate::client::Client;
use crate::output::{self, table};
use crate::units::count;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Fail over: stop mirroring and make the topics writable; needs no source
    #[command(after_help = "\
Examples:
  doppel mirror stop dr --dry-run
  doppel mirror stop dr
  doppel mirror stop dr --topics orders --timeout 10")]
    Stop {
        #[command(flatten)]
        target: Target,
        /// Only show what a failover would leave behind now
        #[arg(long)]
        dry_run: bool,
    },
    /// Hold fetching and all syncs; the topics stay read-only
    #[command(after_help = "\
Examples:
  doppel mirror pause dr
  doppel mirror pause dr --topics orders")]
    Pause(Target),
    /// Go on after a pause, and wait until every partition is MIRRORING
    #[command(after_help = "\
Examples:
  doppel mirror resume dr
  doppel mirror resume dr --topics orders")]
    Resume(Target),
    /// Have FAILED partitions try again, and wait until every partition is MIRRORING
    #[command(after_help = "\
Examples:
  doppel mirror recover dr
  doppel mirror recover dr --topics orders")]
    Recover(Target),
    /// Move the local logs to diverged/, and copy them again
    #[command(after_help = "\
Examples:
  doppel mirror resync dr --topics orders --dry-run
  doppel mirror resync dr --topics orders")]
    Resync {
        #[command(flatten)]
        target: Target,
        /// Only show what would be moved
        #[arg(long)]
        dry_run: bool,
    },
    /// Remove a mirror whose topics are all STOPPED; the topics stay
    #[command(after_help = "Examples:\n  doppel mirror delete dr")]
    Delete {
        /// The mirror
        name: String,
    },
}

#[derive(Debug, clap::Args)]
pub struct Target {
    /// The mirror
    name: String,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    wait: WaitArgs,
}

impl Target {
    fn parts(self) -> (String, Option<String>, WaitArgs) {
        (self.name, self.selection.topics, self.wait)
    }
}

pub async fn run(command: Command, client: &mut Client, json: bool) -> Result<()> {
    match command {
        Command::Stop { target, dry_run } => {
            let (name, topics, wait) = target.parts();
            match dry_run {
                true => failover::rehearse(client, name, topics, json).await,
                false => stop(client, name, topics, &wait, json).await,
            }
        }
        Command::Pause(target) => pause(client, target, json).await,
        Command::Resume(target) => {
            let (name, topics, wait) = target.parts();
            let request = ResumeMirror { name, topics };
            start(client, &request.name, &request, &wait, json).await
        }
        Command::Recover(target) => {
            let (name, topics, wait) = target.parts();
            let request = RecoverMirror { name, topics };
            start(client, &request.name, &request, &wait, json).await
        }
        Command::Resync { target, dry_run } => {
            let (name, topics, wait) = target.parts();
            let request = ResyncMirror {
                name,
                topics,
                dry_run,
            };
            match dry_run {
                true => rehearse_resync(client, &request, json).await,
                false => start(client, &request.name, &request, &wait, json).await,
            }
        }
        Command::Delete { name } => delete(client, DeleteMirror { name }, json).await,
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
    if !json && !outcome.changed.cuts.is_empty() {
        let cuts = cut_table(&outcome.changed.cuts);
        output::print(format_args!("\nThese offsets go to diverged/:\n{cuts}"))?;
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

async fn pause(client: &mut Client, target: Target, json: bool) -> Result<()> {
    let (name, topics, wait) = target.parts();
    let request = PauseMirror { name, topics };
    let name = &request.name;
    let outcome = change(client, name, &request, PartitionState::Paused, &wait).await?;
    let topics = count(outcome.changed.topics.len(), "topic");
    let partitions = outcome.partitions.iter().flatten();
    let failed = partitions.filter(|it| it.state == PartitionState::Failed);
    if let failed @ 1.. = failed.count() {
        output::warn(format_args!(
            "{} still FAILED; `doppel mirror describe {name} --failed` gives the cause",
            count(failed, "partition")
        ));
    }
    match &outcome.partitions {
        _ if json => output::print_json(&outcome)?,
        Some(partitions) => output::print(format_args!(
            "Mirror {name} has paused {topics} ({}), still read-only.",
            count(partitions.len(), "partition")
        ))?,
        None => output::print(format_args!("Mirror {name} is pausing {topics}."))?,
    }
    none_refused(&outcome.changed)
}

async fn rehearse_resync(client: &mut Client, request: &ResyncMirror, json: bool) -> Result<()> {
    let changed = client.admin(request).await?;
    show_refusals(&changed);
    if json {
        output::print_json(&changed)?;
    } else {
        let topics = count(changed.topics.len(), "topic");
        output::print(format_args!(
            "Nothing was changed. Mirror {} would copy {topics} again.",
            request.name
        ))?;
        if !changed.cuts.is_empty() {
            let cuts = cut_table(&changed.cuts);
            output::print(format_args!(
                "\nThese offsets would go to diverged/:\n{cuts}"
            ))?;
        }
    }
    none_refused(&changed)
}

async fn delete(client: &mut Client, request: DeleteMirror, json: bool) -> Result<()> {
    let (answer, name) = (client.admin(&request).await?, &request.name);
    if !answer.deleted {
        output::warn(format_args!(
            "there is no mirror named '{name}', so nothing was deleted; `doppel mirror list` shows \
             those that exist"
        ));
    }
    if json {
        output::print_json(&answer)?;
    } else if answer.deleted {
        let topics = count(answer.topics.len(), "topic");
        output::print(format_args!(
            "Deleted mirror {name}, and kept its {topics}."
        ))?;
    }
    Ok(())
}

pub fn cut_table(cuts: &[PlannedCut]) -> String {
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
    show_refusals(&changed);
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

pub fn show_refusals(changed: &TopicsChanged) {
    changed.warnings.iter().for_each(output::warn);
    for refusal in &changed.refused {
        output::note(format_args!(
            "refused {}: {}",
            refusal.topic, refusal.reason
        ));
    }
}

pub fn none_refused(changed: &TopicsChanged) -> Result<()> {
    let refused = changed.refused.len();
    ensure!(refused == 0, "{} refused", count(refused, "topic"));
    Ok(())
}
