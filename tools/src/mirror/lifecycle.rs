//! The commands that change partitions' states: their arguments and their results.

use anyhow::Result;
use doppel_net::admin::{
    AdminRequest, DeleteMirror, PartitionState, PauseMirror, RecoverMirror, ResumeMirror,
    ResyncMirror, StopMirror, TopicsChanged,
};
use doppel_runtime::now_ms;

use super::change::{ask_in_time, change, none_refused, show_rehearsal};
use super::{Selection, WaitArgs, failover};
use crate::client::Client;
use crate::output;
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
                true => rehearse_resync(client, &request, &wait, json).await,
                false => start(client, &request.name, &request, &wait, json).await,
            }
        }
        Command::Delete { name } => delete(client, DeleteMirror { name }, json).await,
    }
}

/// For any request that leads to `MIRRORING`.
pub async fn start(
    client: &mut Client,
    name: &str,
    request: &impl AdminRequest<Response = TopicsChanged>,
    wait: &WaitArgs,
    json: bool,
) -> Result<()> {
    let outcome = change(client, name, request, PartitionState::Mirroring, wait, json).await?;
    let topics = count(outcome.changed.topics.len(), "topic");
    match &outcome.partitions {
        _ if json => output::print_json(&outcome)?,
        _ if outcome.changed.topics.is_empty() => output::print(untouched(name))?,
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
    let outcome = change(client, name, &request, PartitionState::Stopped, wait, json).await?;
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
    let outcome = change(client, name, &request, PartitionState::Paused, &wait, json).await?;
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
        _ if outcome.changed.topics.is_empty() => output::print(untouched(name))?,
        Some(partitions) => output::print(format_args!(
            "Mirror {name} has paused {topics} ({}), still read-only.",
            count(partitions.len(), "partition")
        ))?,
        None => output::print(format_args!("Mirror {name} is pausing {topics}."))?,
    }
    none_refused(&outcome.changed)
}

fn untouched(name: &str) -> String {
    format!("No topic of mirror {name} has changed.")
}

async fn rehearse_resync(
    client: &mut Client,
    request: &ResyncMirror,
    wait: &WaitArgs,
    json: bool,
) -> Result<()> {
    let changed = ask_in_time(client, request, wait).await?;
    let (name, topics) = (&request.name, count(changed.topics.len(), "topic"));
    let summary = format!("Mirror {name} would copy {topics} again. Nothing has changed.");
    show_rehearsal(&changed, &summary, json)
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
