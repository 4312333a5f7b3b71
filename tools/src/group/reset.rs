//! `group reset`.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, Args, value_parser};
use doppel_cluster::NameList;
use doppel_runtime::Offset;
use serde::Serialize;

use super::offsets::{self, Offsets, Place};
use super::{has_members, members, no_such_group, share};
use crate::client::Client;
use crate::output::{self, or_dash, table};
use crate::topic::position::Position;
use crate::topic::route::Route;
use crate::units::count;

/// Move the offsets of a group that has no members; a share group's are its start offsets
#[derive(Debug, Args)]
#[command(group = ArgGroup::new("target").required(true), after_help = "\
Examples:
  doppel group reset billing --to earliest --dry-run
  doppel group reset billing --to 2026-01-31T08:00:00Z --topics 'orders,payments-.*'
  doppel group reset billing --to 1500 --topics orders --partition 2
  doppel group reset billing --shift -100
  doppel group reset workers --share --to earliest --topics jobs")]
pub struct ResetArgs {
    /// The group
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    name: String,
    /// Where to go on from
    #[arg(long, group = "target", value_name = "earliest|latest|OFFSET|TIME")]
    to: Option<Position>,
    /// Go forward by this many offsets, or back if it is negative
    #[arg(
        long,
        group = "target",
        value_name = "N",
        allow_negative_numbers = true
    )]
    shift: Option<i64>,
    /// Names and patterns [default: the topics that the group has offsets in]
    #[arg(long, value_name = "LIST", value_parser = NameList::parse)]
    topics: Option<NameList>,
    /// Only these partitions of each topic
    #[arg(long, value_name = "P[,...]", value_delimiter = ',')]
    #[arg(value_parser = value_parser!(i32).range(0..))]
    partition: Vec<i32>,
    /// A new group becomes a share group, not a consumer group. One that exists needs no flag
    #[arg(long)]
    share: bool,
    /// Print the new offsets, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Change {
    #[serde(flatten)]
    place: Place,
    previous_offset: Option<Offset>,
    offset: Offset,
}

pub async fn run(client: &mut Client, args: ResetArgs, json: bool) -> Result<()> {
    let name = &args.name;
    let found = members::describe(client, name).await?;
    let is_share = found.as_ref().map_or(args.share, |it| it.is_share());
    match &found {
        Some(_) if args.share && !is_share => bail!(
            "group {name} is a consumer group; leave out --share, or choose another name for the \
             share group, or free this one with `doppel group delete`"
        ),
        Some(group) if group.members.is_empty() => {}
        Some(_) if args.dry_run => output::warn(has_members(name)),
        Some(_) => return Err(has_members(name)),
        None if args.topics.is_none() => bail!("{}, and --topics creates one", no_such_group(name)),
        None if is_share => output::note(format_args!("The share group {name} is new.")),
        None => output::warn(format_args!(
            "group {name} is new and becomes a consumer group, which share consumers cannot join; \
             a share group needs --share"
        )),
    }
    let committed = match found {
        None if is_share => Offsets::new(),
        Some(_) if is_share => share::start_offsets(client, name).await?.0,
        _ => offsets::fetch(client, name).await?,
    };
    let mut changes = Vec::new();
    for topic in topics(client, &args, &committed).await? {
        let mut route = Route::find(client, &topic).await?;
        changes.extend(plan(client, &args, &mut route, &committed).await?);
    }
    ensure!(
        !changes.is_empty(),
        "group {name} has no offsets to move; set some with --to and --topics"
    );
    if matches!(args.to, Some(Position::Time(_))) {
        warn_of_skips(&changes);
    }
    if args.dry_run {
        output::note("Nothing was changed. Leave out --dry-run to commit these offsets.");
    } else {
        let new = Offsets::from_iter(changes.iter().map(|it| (it.place.clone(), it.offset)));
        match is_share {
            true => share::set_start_offsets(client, name, &new).await?,
            false => offsets::commit(client, name, &new).await?,
        }
    }
    if json {
        return output::print_json(&changes);
    }
    let rows = changes.into_iter().map(|it| {
        vec![
            it.place.topic,
            it.place.partition.to_string(),
            or_dash(it.previous_offset),
            it.offset.to_string(),
        ]
    });
    output::print(table(&["TOPIC", "PARTITION", "PREVIOUS", "OFFSET"], rows))
}

/// A time is mostly meant as a rewind, but it may be later than a group's position.
fn warn_of_skips(changes: &[Change]) {
    let is_forward = |it: &&Change| it.previous_offset.is_some_and(|before| before < it.offset);
    if let forward @ 1.. = changes.iter().filter(is_forward).count() {
        output::warn(format_args!(
            "that time is a move forward in {}, past unread records; to rewind, give an earlier \
             one or use --shift",
            count(forward, "partition")
        ));
    }
}

async fn topics(
    client: &mut Client,
    args: &ResetArgs,
    committed: &Offsets,
) -> Result<BTreeSet<String>> {
    let Some(list) = &args.topics else {
        return Ok(committed.keys().map(|it| it.topic.clone()).collect());
    };
    let all = client.cluster().await?.metadata(None).await?.topics;
    let offered = all
        .into_iter()
        .filter(|it| !it.is_internal || list.has_name(&it.name));
    let names = offered.map(|it| it.name).filter(|name| list.matches(name));
    let names = BTreeSet::from_iter(names);
    let unmatched = list.unmatched(&names);
    if let Some(name) = unmatched.names.first() {
        bail!("topic {name} does not exist; `doppel topic list` shows those that do");
    }
    ensure!(
        !names.is_empty(),
        "--topics matches no topic; `doppel topic list` shows them all"
    );
    for pattern in unmatched.patterns {
        output::warn(format_args!("{pattern} matches no topic"));
    }
    Ok(names)
}

/// An offset outside the log would leave the choice to each consumer's `auto.offset.reset`, so the
/// nearer end takes its place.
async fn plan(
    client: &mut Client,
    args: &ResetArgs,
    route: &mut Route,
    committed: &Offsets,
) -> Result<Vec<Change>> {
    let partitions = route.select_many(&args.partition)?;
    let mut find = async |position: Position| {
        let found = position.find(client, route, &partitions).await;
        found.context("cannot look up the new offsets")
    };
    let starts = find(Position::Earliest).await?;
    let targets = match args.to {
        Some(position) => Some(find(position).await?),
        None => None,
    };
    let ends = find(Position::Latest).await?;

    let mut changes = Vec::new();
    for partition in partitions {
        let place = Place::new(&route.topic.name, partition);
        let previous_offset = committed.get(&place).copied();
        let wanted = match (&targets, previous_offset.zip(args.shift)) {
            (Some(targets), _) => targets[&partition],
            (None, Some((offset, shift))) => Offset(offset.0.saturating_add(shift)),
            (None, None) => {
                output::warn(format_args!("{place} has no offset to shift"));
                continue;
            }
        };
        let (start, end) = (starts[&partition], ends[&partition]);
        let offset = wanted.min(end).max(start);
        if offset != wanted {
            output::warn(format_args!(
                "{place} starts at {start} and ends at {end}, so {offset} stands in for {wanted}"
            ));
        }
        changes.push(Change {
            place,
            previous_offset,
            offset,
        });
    }
    Ok(changes)
}
