//! `mirror promote`: ask until nothing stands in the way, then wait for the stop.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use doppel_net::admin::{ObstacleKind, PartitionState, PartitionStatus, PromoteMirror, Promoted};
use serde::Serialize;
use tokio::time::{Instant, sleep, timeout_at};

use super::{PromoteArgs, Waiting, note_all, seconds};
use crate::client::Client;
use crate::mirror::persist;
use crate::mirror::wait::Goal;
use crate::output::{self, or_dash};
use crate::units::count;

const PAUSE: Duration = Duration::from_millis(250);
/// How long after the time-out a stop that was begun in time may take to be reported and finished.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Outcome {
    #[serde(flatten)]
    answer: Promoted,
    promoted: bool,
    /// Unknown unless they were waited for.
    partitions: Option<Vec<PartitionStatus>>,
}

pub(super) async fn run(client: &mut Client, args: PromoteArgs, json: bool) -> Result<()> {
    if args.quiet_period >= args.timeout {
        output::warn("the quiet period does not fit into the time-out; raise --timeout");
    }
    let (name, deadline) = (&args.name, Instant::now() + seconds(args.timeout));
    let answer = ask_until_ready(client, &args, deadline).await?;
    answer.warnings.iter().for_each(output::warn);
    note_all(&answer.obstacles);
    let is_ready = answer.obstacles.is_empty();
    let mut outcome = Outcome {
        answer,
        promoted: is_ready && !args.dry_run,
        partitions: None,
    };
    if outcome.promoted && !args.no_wait {
        let goal = Goal::new(name, &outcome.answer.topics, PartitionState::Stopped);
        let mut all = goal
            .wait(client, deadline.max(Instant::now() + GRACE))
            .await?;
        all.retain(|partition| goal.covers(partition));
        outcome.partitions = Some(all);
    }
    if json {
        output::print_json(&outcome)?;
    } else if is_ready {
        output::print(report(&args, &outcome))?;
    }
    match (is_ready, args.dry_run) {
        (true, _) => Ok(()),
        (false, true) => bail!("mirror {name} cannot be promoted now"),
        (false, false) => bail!(
            "mirror {name} was not ready within {} s, and nothing has changed",
            args.timeout
        ),
    }
}

async fn ask_until_ready(
    client: &mut Client,
    args: &PromoteArgs,
    deadline: Instant,
) -> Result<Promoted> {
    let waiting = Waiting::new();
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        let request = PromoteMirror {
            name: args.name.clone(),
            topics: args.selection.topics.clone(),
            quiet_period_ms: u64::from(args.quiet_period) * 1000,
            force: args.force,
            dry_run: args.dry_run,
            within_ms: Some(left.as_millis() as u64),
        };
        let answer = timeout_at(deadline + GRACE, persist::ask(client, &request)).await;
        let answer = answer.ok().with_context(|| {
            format!(
                "timed out after {} s while the node waited for its source or its disk; `doppel \
                 mirror describe {}` shows how it stands",
                args.timeout, args.name
            )
        })??;
        // A dry run waits only until each partition has been watched.
        let waits = |kind| !args.dry_run || kind == ObstacleKind::Watching;
        if !answer.obstacles.iter().any(|it| waits(it.kind)) || Instant::now() + PAUSE >= deadline {
            return Ok(answer);
        }
        waiting.show("Waiting for the source", &answer.obstacles);
        sleep(PAUSE).await;
    }
}

fn report(PromoteArgs { name, dry_run, .. }: &PromoteArgs, outcome: &Outcome) -> String {
    let (all, before) = (&outcome.answer.topics, outcome.answer.already_stopped.len());
    let topics = count(all.len().saturating_sub(before), "topic");
    let mut lines = Vec::new();
    if all.is_empty() {
        lines.push(format!("Mirror {name} has no topics to promote."));
    } else if all.len() > before {
        lines.push(match &outcome.partitions {
            _ if *dry_run => format!("Mirror {name} would promote {topics}. Nothing has changed."),
            None => format!("Mirror {name} is promoting {topics}."),
            Some(partitions) => {
                let stopped = &outcome.answer.already_stopped;
                let new = partitions.iter().filter(|it| !stopped.contains(&it.topic));
                let partitions = count(new.count(), "partition");
                format!("Mirror {name} has promoted {topics} ({partitions}), now writable.")
            }
        });
    }
    if before > 0 {
        let topics = count(before, "topic");
        lines.push(format!("Mirror {name} had stopped {topics} already."));
    }
    if let Some(partitions) = outcome.partitions.as_ref().filter(|all| !all.is_empty()) {
        let row = |it: &PartitionStatus| {
            let index = it.partition.to_string();
            vec![it.topic.clone(), index, or_dash(it.failover_offset)]
        };
        let header = ["TOPIC", "PARTITION", "FAILOVER-OFFSET"];
        lines.extend([
            String::new(),
            output::table(&header, partitions.iter().map(row)),
        ]);
    }
    lines.join("\n")
}
