//! `topic consume`: records to lines.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::Result;
use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use clap::{Args, value_parser};
use doppel_net::Isolation;
use doppel_runtime::Offset;
use doppel_storage::batch::Record;

use super::consumer::{Consumer, Start};
use super::route::Route;
use crate::client::Client;
use crate::group::offsets::{self, Offsets, Place};
use crate::output::{self, reader_present};
use crate::record_json::RecordJson;

/// How often `--follow` asks for the log ends while nothing arrives.
const IDLE_PAUSE: Duration = Duration::from_millis(100);

/// Print records, one a line, up to the end of the log
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  doppel topic consume orders
  doppel topic consume orders --partition 2 --from 1500 --max-records 10 --json
  doppel topic consume orders --from latest --follow
  doppel topic consume orders --group audit")]
pub struct ConsumeArgs {
    /// The topic
    name: String,
    /// Read only this partition
    #[arg(long, value_name = "P", value_parser = value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// Where to start in each partition
    #[arg(long, value_name = "earliest|latest|OFFSET", default_value = "earliest", value_parser = start)]
    from: Start,
    /// Whether to leave out aborted transactions and stop at open ones
    #[arg(long, value_name = "LEVEL", default_value = "read_committed")]
    #[arg(value_parser = PossibleValuesParser::new(["read_committed", "read_uncommitted"]).map(isolation))]
    isolation: Isolation,
    /// End after this many records
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    max_records: Option<u64>,
    /// Keep waiting for new records
    #[arg(long)]
    follow: bool,
    /// Start at this group's offsets, and commit what is printed; it must have no members
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    group: Option<String>,
}

fn start(text: &str) -> Result<Start, &'static str> {
    match (text, text.parse()) {
        ("earliest", _) => Ok(Start::Earliest),
        ("latest", _) => Ok(Start::Latest),
        (_, Ok(offset @ 0..)) => Ok(Start::At(Offset(offset))),
        _ => Err("use earliest, latest or an offset from 0 up"),
    }
}

fn isolation(name: String) -> Isolation {
    match name.as_str() {
        "read_committed" => Isolation::ReadCommitted,
        _ => Isolation::ReadUncommitted,
    }
}

#[derive(Clone, Copy)]
enum Format {
    Json,
    /// The value's bytes as they are, for a pipe or a file.
    Raw,
    /// The value as text that cannot drive a terminal.
    Escaped,
}

pub async fn run(client: &mut Client, args: ConsumeArgs, json: bool) -> Result<()> {
    if args.from == Start::Latest && !args.follow && args.group.is_none() {
        output::warn("--from latest prints nothing without --follow");
    }
    let route = Route::find(client, &args.name).await?;
    let mut consumer =
        Consumer::open(client, route, args.partition, args.from, args.isolation).await?;
    if let Some(group) = &args.group {
        offsets::ensure_may_commit(client, group).await?;
        let committed = offsets::fetch(client, group).await?.into_iter();
        for (place, offset) in committed.filter(|(place, _)| place.topic == args.name) {
            consumer.seek(place.partition, offset);
        }
    }
    let format = match (json, io::stdout().is_terminal()) {
        (true, _) => Format::Json,
        (false, true) => Format::Escaped,
        (false, false) => Format::Raw,
    };
    let mut out = BufWriter::with_capacity(64 * 1024, io::stdout());
    let mut left = args.max_records.unwrap_or(u64::MAX);
    loop {
        let behind = consumer.behind();
        for &partition in &behind {
            let (mut present, mut next) = (true, Offset::default());
            let print = |record: Record| {
                left -= 1;
                next = record.offset + 1;
                present = reader_present(write_line(&mut out, format, partition, &record))?;
                Ok(if present && left > 0 {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                })
            };
            let flow = consumer.drain(client, partition, print).await?;
            if !present || !reader_present(out.flush())? {
                return Ok(());
            }
            if let Some(group) = &args.group {
                if flow.is_continue() {
                    next = consumer.position(partition);
                }
                let printed = Offsets::from([(Place::new(&args.name, partition), next)]);
                offsets::commit(client, group, &printed).await?;
            }
            if flow.is_break() {
                return Ok(());
            }
        }
        if !args.follow {
            return Ok(());
        }
        if behind.is_empty() {
            tokio::time::sleep(IDLE_PAUSE).await;
        }
        consumer.look_up_ends(client).await?;
    }
}

fn write_line(
    out: &mut impl Write,
    format: Format,
    partition: i32,
    record: &Record,
) -> io::Result<()> {
    let value = record.value.as_deref().unwrap_or(b"null");
    match format {
        Format::Json => {
            serde_json::to_writer(&mut *out, &RecordJson::new(Some(partition), record))?
        }
        Format::Raw => out.write_all(value)?,
        Format::Escaped => out.write_all(output::escaped(value).as_bytes())?,
    }
    out.write_all(b"\n")
}
