//! `mirror list`.

use anyhow::Result;
use doppel_net::admin::{ListMirrors, MirrorSummary, SyncStatus};
use doppel_runtime::now_ms;

use crate::client::Client;
use crate::output::{self, or_dash, table};
use crate::units::age;

pub async fn run(client: &mut Client, json: bool) -> Result<()> {
    let mirrors = client.admin(&ListMirrors {}).await?;
    if json {
        return output::print_json(&mirrors);
    } else if mirrors.is_empty() {
        output::note("No mirrors. `doppel mirror create NAME --source HOST:PORT` makes one.");
        return Ok(());
    }
    output::print(mirror_table(&mirrors, now_ms()))?;
    let mut syncs = Vec::new();
    for mirror in &mirrors {
        for sync in &mirror.syncs {
            syncs.push(sync_row(&mirror.name, sync, now_ms()));
            for skipped in &sync.skipped {
                output::warn(format_args!("mirror {}: {skipped}", mirror.name));
            }
        }
    }
    if !syncs.is_empty() {
        let header = ["MIRROR", "SYNC", "AGE", "FAILURES", "LAST-ERROR"];
        output::print(format_args!("\n{}", table(&header, syncs)))?;
    }
    Ok(())
}

fn sync_row(mirror: &str, sync: &SyncStatus, now_ms: i64) -> Vec<String> {
    let error = sync.last_error.as_ref().zip(sync.last_error_at);
    let error = error.map(|(error, at_ms)| match sync.failing {
        true => error.clone(),
        false => format!("({} ago, now mended) {error}", age(at_ms, now_ms)),
    });
    vec![
        mirror.to_owned(),
        sync.name.clone(),
        or_dash(sync.last_success_at.map(|at_ms| age(at_ms, now_ms))),
        sync.failures.to_string(),
        or_dash(error),
    ]
}

fn mirror_table(mirrors: &[MirrorSummary], now_ms: i64) -> String {
    let header = [
        "MIRROR",
        "SOURCE",
        "SOURCE-CLUSTER",
        "TOPICS",
        "PARTITIONS",
        "STATES",
        "LAG",
        "METADATA-AGE",
        "ERROR",
    ];
    let rows = mirrors.iter().map(|mirror| {
        let states: Vec<_> = mirror
            .states
            .iter()
            .map(|(it, n)| format!("{it}:{n}"))
            .collect();
        vec![
            mirror.name.clone(),
            mirror.bootstrap_servers.clone(),
            mirror.source_cluster_id.clone(),
            mirror.topics.to_string(),
            mirror.partitions.to_string(),
            or_dash((!states.is_empty()).then(|| states.join(","))),
            or_dash(mirror.lag),
            or_dash(mirror.last_metadata_at.map(|at| age(at, now_ms))),
            or_dash(mirror.error_message.as_ref()),
        ]
    });
    table(&header, rows)
}
