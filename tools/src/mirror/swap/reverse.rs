//! `mirror reverse` and its two ways out. The node takes the steps, and the command follows them.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use doppel_net::admin::{
    CancelReverse, ReclaimTopics, ReverseMirror, ReverseStep, Reversed, TopicsChanged,
};
use doppel_net::{ClientError, printable};
use kafka_protocol::ResponseError::{
    BrokerNotAvailable, KafkaStorageError, NotLeaderOrFollower, RequestTimedOut,
};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::{ReverseArgs, Waiting, note_all, seconds};
use crate::client::Client;
use crate::mirror::change::{none_refused, show_refusals};
use crate::mirror::persist;
use crate::output;
use crate::units::count;

const PAUSE: Duration = Duration::from_millis(50);
const NO_ANSWER: &str =
    "timed out without an answer; the change may still happen, and the command is safe to repeat";

pub(super) async fn run(client: &mut Client, args: ReverseArgs, json: bool) -> Result<()> {
    let deadline = Instant::now() + seconds(args.wait.timeout);
    let mut request = ReverseMirror {
        name: args.name,
        topics: args.selection.topics,
        address: args.address,
        opposite: args.opposite,
        dry_run: args.dry_run,
        follow: false,
    };
    let first = timeout_at(deadline, persist::ask(client, &request)).await;
    let mut reversed = first.ok().context(NO_ANSWER)??;
    let warned = reversed.warnings.clone();
    warned.iter().for_each(output::warn);

    let waits = !args.dry_run && !args.wait.no_wait;
    if waits {
        request.follow = true;
        follow(client, &request, &mut reversed, deadline).await?;
        let new = reversed.warnings.iter().filter(|it| !warned.contains(it));
        new.for_each(output::warn);
    }
    let is_late = waits && reversed.step != ReverseStep::Done;
    if json {
        output::print_json(&reversed)?;
    } else if !is_late {
        output::print(report(&request, &reversed))?;
    }
    if is_late {
        note_all(&reversed.obstacles);
        let name = &request.name;
        match reversed.step {
            ReverseStep::Closing | ReverseStep::Draining => bail!(
                "timed out, and the source may be refusing records; the cluster keeps trying. Repeat \
                 the command to follow it, or give up with `doppel mirror reverse {name} --cancel`"
            ),
            _ => bail!(
                "timed out after this side was told to become writable; the cluster keeps trying. \
                 Repeat the command to follow it"
            ),
        }
    }
    Ok(())
}

/// Until it is done or the time is up. If the node restarts meanwhile, the next call has it go on.
async fn follow(
    client: &mut Client,
    request: &ReverseMirror,
    reversed: &mut Reversed,
    deadline: Instant,
) -> Result<()> {
    let (waiting, mut failure) = (Waiting::new(), None);
    while reversed.step != ReverseStep::Done && Instant::now() < deadline {
        waiting.show(&format!("{:?}", reversed.step), &reversed.obstacles);
        sleep_until(deadline.min(Instant::now() + PAUSE)).await;
        match timeout_at(deadline, persist::ask(client, request)).await {
            Ok(Ok(answer)) => (*reversed, failure) = (answer, None),
            Ok(Err(error)) if is_passing(&error) => failure = Some(error),
            Ok(Err(error)) => return Err(error),
            Err(_) => break,
        }
    }
    drop(waiting);
    failure.iter().map(output::one_line).for_each(output::note);
    Ok(())
}

/// Whether a node of either cluster is down, on its way down, without a controller, or cannot write.
pub fn is_passing(error: &anyhow::Error) -> bool {
    let passing = [
        BrokerNotAvailable,
        KafkaStorageError,
        NotLeaderOrFollower,
        RequestTimedOut,
    ];
    match error.downcast_ref::<ClientError>() {
        Some(ClientError::Admin(error)) => passing.iter().any(|it| it.code() == error.code),
        other => other.is_some_and(ClientError::is_unreachable),
    }
}

fn report(request: &ReverseMirror, reversed: &Reversed) -> String {
    let (name, topics) = (&request.name, count(reversed.topics.len(), "topic"));
    let (opposite, source) = (&reversed.opposite, printable(&reversed.source_cluster_id));
    let (theirs, address) = (
        printable(&opposite.name),
        printable(&opposite.bootstrap_servers),
    );
    if reversed.step == ReverseStep::Done {
        return format!(
            "Mirror {name} is reversed. Writable here: {topics}, which mirror {theirs} of cluster \
             {source} copies from {address}."
        );
    }
    if !request.dry_run {
        return format!("Mirror {name} is reversing {topics}.");
    }
    let kind = if opposite.existed { "its" } else { "a new" };
    let mut lines = vec![format!(
        "Mirror {name} would make {topics} writable here, and cluster {source} would copy from \
         {address} with {kind} mirror {theirs}. Nothing has changed."
    )];
    if !reversed.obstacles.is_empty() {
        lines.push("Neither side would take records until this has passed:".to_owned());
        let each = reversed.obstacles.iter();
        lines.extend(each.map(|it| format!("  {}", printable(&it.message))));
    }
    lines.join("\n")
}

pub(super) async fn cancel(client: &mut Client, args: ReverseArgs, json: bool) -> Result<()> {
    let request = CancelReverse { name: args.name };
    let answer = timeout(seconds(args.wait.timeout), persist::ask(client, &request)).await;
    let changed = answer.ok().context(NO_ANSWER)?.context(
        "topics that the source has closed stay so until this command succeeds, or `doppel mirror \
         reclaim` is run there",
    )?;
    let name = &request.name;
    let text = match changed.topics.len() {
        0 => format!("Mirror {name} has no topic to reopen at the source."),
        topics => format!(
            "The source takes records for {} again, and mirror {name} goes on copying.",
            count(topics, "topic")
        ),
    };
    finish(&changed, &text, json)
}

pub(super) async fn reclaim(client: &mut Client, topics: String, json: bool) -> Result<()> {
    let changed = client.admin(&ReclaimTopics { topics }).await?;
    if changed.topics.is_empty() {
        return finish(&changed, "None of these topics is being handed over.", json);
    }
    output::warn("the other cluster may be writable too; keep producers away from it");
    let text = format!(
        "Reclaimed {}, now writable.",
        count(changed.topics.len(), "topic")
    );
    finish(&changed, &text, json)
}

fn finish(changed: &TopicsChanged, text: &str, json: bool) -> Result<()> {
    show_refusals(changed);
    match json {
        true => output::print_json(changed)?,
        false => output::print(text)?,
    }
    none_refused(changed)
}
