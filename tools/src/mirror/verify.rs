//! `mirror verify`. The node reads and compares; this side paces it and reports.

use anyhow::{Result, bail, ensure};
use doppel_net::admin::{DescribeMirrors, TopicPartition, Verification, VerifyMirror};
use doppel_net::printable;
use doppel_runtime::limits::VERIFY_PARTITIONS;

use super::status::ranges;
use crate::client::Client;
use crate::units::{count, size};
use crate::{output, progress};

/// About how many calls a run is cut into, so that the bar moves.
const STEPS: usize = 100;
/// The fewest and the most partitions of one call.
const GROUP: (usize, usize) = (4, VERIFY_PARTITIONS);

pub async fn run(
    client: &mut Client,
    name: String,
    topics: Option<String>,
    json: bool,
) -> Result<()> {
    let results = compare(client, &name, topics).await?;
    if json {
        output::print_json(&results)?;
    } else {
        for finding in results.iter().flat_map(findings) {
            output::print(printable(&finding))?;
        }
        output::print(summary(&results))?;
    }
    verdict(&results)
}

pub async fn compare(
    client: &mut Client,
    name: &str,
    topics: Option<String>,
) -> Result<Vec<Verification>> {
    let description = client
        .admin(&DescribeMirrors {
            name: Some(name.to_owned()),
            topics,
        })
        .await?;
    description.warnings.iter().for_each(output::warn);
    let partitions: Vec<_> = description
        .partitions
        .into_iter()
        .map(|it| TopicPartition {
            topic: it.topic,
            partition: it.partition,
        })
        .collect();
    // Success here would tell a script that its data is safe.
    ensure!(
        !partitions.is_empty(),
        "nothing to verify: no topic of mirror {name} is selected; `doppel mirror describe {name}` \
         lists its topics"
    );
    let bar = progress::partitions("Verifying".to_owned(), partitions.len());
    bar.enable_steady_tick(std::time::Duration::from_millis(250));
    let mut results = Vec::with_capacity(partitions.len());
    for group in partitions.chunks((partitions.len() / STEPS).clamp(GROUP.0, GROUP.1)) {
        let request = VerifyMirror {
            name: name.to_owned(),
            partitions: group.to_vec(),
        };
        let answers = super::persist::ask(client, &request).await?;
        ensure!(
            answers.len() == group.len(),
            "the node answered for {} of {} partitions",
            answers.len(),
            group.len()
        );
        results.extend(answers);
        bar.inc(group.len() as u64);
    }
    Ok(results)
}

fn findings(result: &Verification) -> Vec<String> {
    let mut findings = Vec::new();
    if let Some(difference) = &result.difference {
        findings.push(format!(
            "differs at offset {}: {}",
            difference.offset, difference.detail
        ));
    }
    if let Some(error) = &result.error_message {
        findings.push(format!("could not be compared: {error}"));
    }
    if !result.only_at_source.is_empty() {
        findings.push(format!(
            "only at the source: offsets {}",
            ranges(&result.only_at_source)
        ));
    }
    if !result.only_here.is_empty() {
        findings.push(format!("only here: offsets {}", ranges(&result.only_here)));
    }
    let name = format!("{}-{}", result.topic, result.partition);
    findings
        .iter()
        .map(|finding| format!("{name}: {finding}"))
        .collect()
}

pub fn summary(results: &[Verification]) -> String {
    let total =
        |field: fn(&Verification) -> u64| results.iter().map(field).fold(0, u64::saturating_add);
    let same = results
        .iter()
        .filter(|it| it.difference.is_none() && it.error_message.is_none());
    format!(
        "Compared {} ({}): {} of {} identical where both sides hold records.",
        count(total(|it| it.batches), "batch"),
        size(total(|it| it.bytes)),
        same.count(),
        count(results.len(), "partition"),
    )
}

pub fn verdict(results: &[Verification]) -> Result<()> {
    let mut differing = results
        .iter()
        .filter_map(|it| Some((it, it.difference.as_ref()?)));
    if let Some((result, difference)) = differing.next() {
        bail!(
            "found a difference in {}, the first in {}-{} at offset {}",
            count(1 + differing.count(), "partition"),
            result.topic,
            result.partition,
            difference.offset
        );
    }
    let mut errors = results.iter().filter_map(|it| it.error_message.as_ref());
    match errors.next() {
        Some(first) => bail!(
            "could not compare {}: {first}",
            count(1 + errors.count(), "partition")
        ),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use doppel_net::admin::{Difference, OffsetRange};
    use doppel_runtime::Offset;

    use super::*;

    fn orders() -> Verification {
        Verification {
            topic: "orders".into(),
            partition: 1,
            ..Verification::default()
        }
    }

    #[test]
    fn a_range_on_one_side_is_named_but_is_no_failure() {
        let tail = OffsetRange {
            from: Offset(5),
            to: Offset(9),
        };
        let result = Verification {
            only_at_source: vec![tail],
            ..orders()
        };
        assert_eq!(
            findings(&result),
            ["orders-1: only at the source: offsets 5-8"]
        );
        assert!(verdict(&[result]).is_ok());
    }

    #[test]
    fn a_difference_fails_and_names_its_offset() {
        let difference = Some(Difference {
            offset: Offset(42),
            detail: "byte 70".into(),
        });
        let results = [
            orders(),
            Verification {
                difference,
                ..orders()
            },
        ];
        assert!(
            verdict(&results)
                .unwrap_err()
                .to_string()
                .ends_with("orders-1 at offset 42")
        );
        assert!(summary(&results).contains("1 of 2 partitions identical"));
    }

    #[test]
    fn a_partition_that_could_not_be_read_fails() {
        let result = Verification {
            error_message: Some("refused".into()),
            ..orders()
        };
        assert!(
            verdict(&[result])
                .unwrap_err()
                .to_string()
                .ends_with("refused")
        );
    }
}
