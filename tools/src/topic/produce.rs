//! `topic produce`: lines to records, and records to partitions.

use std::io::{self, IsTerminal};

use anyhow::{Result, bail};
use bytes::Bytes;
use clap::Args;
use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use doppel_storage::batch::Codec;
use serde_json::json;

use super::lines::Lines;
use super::producer::Producer;
use super::route::Route;
use crate::client::Client;
use crate::output;
use crate::units::count;

/// Write each line of standard input as a record
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  echo hello | doppel topic produce orders
  doppel topic produce orders --key-separator : --compression zstd < orders.txt")]
pub struct ProduceArgs {
    /// The topic
    name: String,
    /// Write to this partition [default: by key, as Kafka's Java client does]
    #[arg(long, value_name = "P", value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// Split each line into key and value at the first such text
    #[arg(long, value_name = "S", allow_hyphen_values = true)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    key_separator: Option<String>,
    /// How to compress the batches
    #[arg(long, value_name = "CODEC", default_value = "none")]
    #[arg(value_parser = PossibleValuesParser::new(Codec::ALL.map(Codec::name)).try_map(|it| it.parse::<Codec>()))]
    compression: Codec,
}

pub async fn run(client: &mut Client, args: ProduceArgs, json: bool) -> Result<()> {
    let route = Route::find(client, &args.name).await?;
    let partitions = route.select(args.partition)?;
    let mut producer = Producer::start(client, route, args.compression).await?;
    if io::stdin().is_terminal() {
        output::note("Type one record a line. Ctrl-D ends the input.");
    }
    let sent = send_input(
        client,
        &mut producer,
        &partitions,
        args.key_separator.as_deref(),
    )
    .await;
    let records = count(producer.acknowledged, "record");
    match sent {
        Ok(()) if json => {
            output::print_json(&json!({ "topic": args.name, "records": producer.acknowledged }))
        }
        Ok(()) => output::print(format_args!("Wrote {records} to {}.", args.name)),
        Err(error) if producer.acknowledged > 0 => {
            Err(error.context(format!("stopped after {records}")))
        }
        Err(error) => Err(error),
    }
}

async fn send_input(
    client: &mut Client,
    producer: &mut Producer,
    partitions: &[i32],
    separator: Option<&str>,
) -> Result<()> {
    let mut input = Lines::of(io::stdin())?;
    let mut line_number = 0_u64;
    // Records without keys go a group at a time to each partition in turn.
    let mut turn = fastrand::usize(..partitions.len());
    loop {
        let lines = input.next_group().await?;
        if lines.is_empty() {
            return Ok(());
        }
        for line in lines {
            line_number += 1;
            let Some(separator) = separator else {
                producer.push(partitions[turn], None, line);
                continue;
            };
            let Some((key, value)) = split(&line, separator.as_bytes()) else {
                producer.flush(client).await?;
                bail!("line {line_number} lacks the key separator {separator:?}");
            };
            producer.push(
                partitions[place_of(&key, partitions.len())],
                Some(key),
                value,
            );
        }
        producer.flush(client).await?;
        turn = (turn + 1) % partitions.len();
    }
}

fn split(line: &Bytes, separator: &[u8]) -> Option<(Bytes, Bytes)> {
    let at = line
        .windows(separator.len())
        .position(|window| window == separator)?;
    Some((line.slice(..at), line.slice(at + separator.len()..)))
}

/// The partition that Kafka's Java client picks for a key.
fn place_of(key: &[u8], partitions: usize) -> usize {
    (murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff) as usize % partitions
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_land_where_the_java_client_puts_them() {
        // From BuiltInPartitioner.partitionForKey in kafka-clients 4.1.2.
        let places =
            ["", "a", "ab", "abc", "order-17", "kéy"].map(|key| place_of(key.as_bytes(), 1000));
        assert_eq!(places, [681, 524, 434, 107, 961, 899]);
    }

    #[test]
    fn a_line_is_split_at_its_first_separator() {
        assert_eq!(
            split(&"a::b::c".into(), b"::"),
            Some(("a".into(), "b::c".into()))
        );
        assert_eq!(split(&"::".into(), b"::"), Some(("".into(), "".into())));
        assert_eq!(split(&":".into(), b"::"), None);
    }
}
