//! `mirror describe --watch`.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;
use doppel_net::admin::{PartitionState, PartitionStatus};
use doppel_runtime::now_ms;

use super::status::{Query, partition_table};
use crate::client::Client;
use crate::output::{self, reader_present};
use crate::units::count;

const PAUSE: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// Ends only when the reader leaves, or if the first look fails: a node may restart meanwhile.
pub async fn run(client: &mut Client, query: &Query, json: bool) -> Result<()> {
    let redraws = !json
        && io::stdout().is_terminal()
        && std::env::var_os("TERM").is_some_and(|it| it != "dumb");
    let mut look = Ok(query.ask(client).await?);
    let mut said = Vec::new();
    loop {
        let (frame, warnings) = match look {
            Ok(found) if json => (
                serde_json::to_string(&found.partitions)? + "\n",
                found.warnings,
            ),
            Ok(found) => (text(query, &found.partitions), found.warnings),
            Err(error) => {
                let warning = format!("{}; trying again", output::one_line(&error));
                (String::new(), vec![warning])
            }
        };
        let (clear, mut out) = (if redraws { CLEAR_SCREEN } else { "" }, io::stdout());
        if !reader_present(write!(out, "{clear}{frame}").and_then(|()| out.flush()))? {
            return Ok(());
        }
        let news = warnings.iter().filter(|it| redraws || !said.contains(*it));
        news.for_each(output::warn);
        said = warnings;
        tokio::time::sleep(PAUSE).await;
        look = query.ask(client).await;
    }
}

/// The totals come last, where they stay in sight if the table is taller than the terminal.
fn text(query: &Query, partitions: &[PartitionStatus]) -> String {
    if partitions.is_empty() {
        return format!("{}\n", query.nothing_found());
    }
    let table = partition_table(partitions, now_ms());
    format!("{table}\n{}\n\n", totals(partitions))
}

fn totals(partitions: &[PartitionStatus]) -> String {
    let mut states = BTreeMap::<_, usize>::new();
    for partition in partitions {
        *states.entry(partition.state).or_default() += 1;
    }
    let states = Vec::from_iter(states.iter().map(|(state, n)| format!("{n} {state}")));
    let mirrored = partitions
        .iter()
        .filter(|it| it.state != PartitionState::Stopped);
    let lag = match mirrored.map(|it| it.lag).collect::<Option<Vec<_>>>() {
        Some(lags) if lags.is_empty() => String::new(),
        Some(lags) => format!("; lag {}", lags.into_iter().fold(0, i64::saturating_add)),
        None => "; lag unknown".to_owned(),
    };
    let partitions = count(partitions.len(), "partition");
    format!("{partitions}: {}{lag}", states.join(", "))
}

#[cfg(test)]
mod tests {
    use PartitionState::{Failed, Mirroring, Stopped};

    use super::*;
    use crate::mirror::sample;

    #[test]
    fn the_total_lag_is_unknown_if_that_of_one_mirrored_partition_is() {
        let lagging = |lag| PartitionStatus {
            lag: Some(lag),
            ..sample("a", 0, Mirroring)
        };
        let all = [
            sample("b", 0, Stopped),
            lagging(3),
            lagging(4),
            sample("c", 0, Failed),
        ];
        assert_eq!(totals(&all[..1]), "1 partition: 1 STOPPED");
        assert_eq!(
            totals(&all[..3]),
            "3 partitions: 2 MIRRORING, 1 STOPPED; lag 7"
        );
        assert!(totals(&all).ends_with("1 FAILED; lag unknown"));
    }
}
