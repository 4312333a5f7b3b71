//! `topic delete-records`.

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, value_parser};
use doppel_runtime::Offset;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::{DeleteRecordsRequest, TopicName};
use serde::Serialize;

use super::position::Position;
use super::retry::{Refused, Retries};
use super::route::Route;
use crate::client::Client;
use crate::output::{self, table};

/// Delete the records at the start of a topic's partitions
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  doppel topic delete-records orders --before 2026-01-31T08:00:00Z --dry-run
  doppel topic delete-records orders --partition 2 --before 1500
  doppel topic delete-records orders --before latest")]
pub struct DeleteRecordsArgs {
    /// The topic
    name: String,
    /// The first record to keep; `latest` keeps none
    #[arg(long, value_name = "latest|OFFSET|TIME")]
    before: Position,
    /// Only these partitions
    #[arg(long, value_name = "P[,...]", value_delimiter = ',')]
    #[arg(value_parser = value_parser!(i32).range(0..))]
    partition: Vec<i32>,
    /// Print where the logs would start, and delete nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Cut {
    partition: i32,
    previous_log_start_offset: Offset,
    log_start_offset: Offset,
}

pub async fn run(client: &mut Client, args: DeleteRecordsArgs, json: bool) -> Result<()> {
    let mut route = Route::find(client, &args.name).await?;
    ensure!(
        !route.topic.is_internal,
        "topic {} holds the cluster's own state, and its records cannot be deleted",
        args.name
    );
    let partitions = route.select_many(&args.partition)?;
    let mut find = async |it: Position| it.find(client, &mut route, &partitions).await;
    let starts = find(Position::Earliest).await?;
    let wanted = find(args.before).await?;
    let ends = find(Position::Latest).await?;
    for (&partition, &offset) in &wanted {
        let (label, end) = (route.label(partition), ends[&partition]);
        ensure!(
            offset <= end,
            "{label} ends at offset {end}, so nothing was deleted; name a lower offset or other \
             partitions, or use --before latest"
        );
    }
    let mut cuts = Vec::new();
    for (partition, offset) in wanted {
        let previous_log_start_offset = starts[&partition];
        let mut log_start_offset = offset.max(previous_log_start_offset);
        if !args.dry_run && offset > previous_log_start_offset {
            let mut retries = Retries::default();
            log_start_offset = loop {
                match delete(client, &route, partition, offset).await {
                    Ok(start) => break start,
                    Err(error) => {
                        let label = route.label(partition);
                        let error = error.context(format!("cannot delete records of {label}"));
                        route.recover(client, &mut retries, error).await?;
                    }
                }
            };
        }
        cuts.push(Cut {
            partition,
            previous_log_start_offset,
            log_start_offset,
        });
    }
    if args.dry_run {
        output::note("Nothing was deleted. Leave out --dry-run to delete these records.");
    }
    if json {
        return output::print_json(&cuts);
    }
    let rows = cuts.iter().map(|it| {
        vec![
            it.partition.to_string(),
            it.previous_log_start_offset.to_string(),
            it.log_start_offset.to_string(),
        ]
    });
    output::print(table(&["PARTITION", "PREVIOUS", "LOG-START"], rows))
}

/// Returns the new log start offset.
async fn delete(client: &mut Client, route: &Route, index: i32, before: Offset) -> Result<Offset> {
    let partition = DeleteRecordsPartition::default()
        .with_partition_index(index)
        .with_offset(before.0);
    let topic = DeleteRecordsTopic::default()
        .with_name(TopicName(route.topic.name.clone().into()))
        .with_partitions(vec![partition]);
    let request = DeleteRecordsRequest::default()
        .with_topics(vec![topic])
        .with_timeout_ms(client.broker_timeout_ms());
    let connection = client.cluster().await?.broker(route.leader(index)?).await?;
    let topics = connection.call(&request).await?.topics;
    let answer = topics.iter().flat_map(|it| &it.partitions).next();
    let answer = answer.context("the broker's answer leaves out the partition")?;
    if answer.error_code == ResponseError::PolicyViolation.code() {
        bail!(
            "POLICY_VIOLATION: the topic is being mirrored, or its cleanup.policy lacks `delete`"
        );
    }
    Refused::check(answer.error_code, None)?;
    Ok(Offset(answer.low_watermark))
}
