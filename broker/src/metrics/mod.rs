//! The Prometheus metrics. Nothing is shared between cores for them: a scrape asks each shard for its
//! figures. Each metric is declared once, with its help, and docs/metrics.md is made from that.

mod broker;
mod exposition;
mod mirrors;
mod node;
mod reading;
#[cfg(test)]
mod reference;
mod scrub;

use self::exposition::{Kind, Samples};
use self::reading::Reading;
pub(crate) use self::reading::sum_mirrors;
use crate::control::Control;

pub(crate) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

struct Metric {
    kind: Kind,
    name: &'static str,
    labels: &'static [&'static str],
    help: &'static str,
    /// Gives the labels' values in their order.
    write: fn(&Reading, &mut Samples<'_>),
}

const fn metric(
    kind: Kind,
    name: &'static str,
    labels: &'static [&'static str],
    help: &'static str,
    write: fn(&Reading, &mut Samples<'_>),
) -> Metric {
    Metric {
        kind,
        name,
        labels,
        help,
        write,
    }
}

/// Each with its heading in the manual.
const SECTIONS: [(&str, &[Metric]); 7] = [
    ("Mirrors", mirrors::MIRRORS),
    ("Requests", broker::REQUESTS),
    ("Replication", broker::REPLICATION),
    ("Groups", broker::GROUPS),
    ("Shards, disks and the process", node::NODE),
    ("The scrub", scrub::SCRUB),
    ("Each partition", node::PARTITIONS),
];

/// `expected_bytes` saves a text of megabytes from growing in steps.
pub(crate) async fn scrape(
    control: &Control,
    is_ready: bool,
    expected_bytes: usize,
) -> Result<String, String> {
    let reading = Reading::take(control, is_ready).await?;
    let mut text = String::with_capacity(expected_bytes);
    for metric in SECTIONS.iter().flat_map(|section| section.1) {
        (metric.write)(&reading, &mut Samples::of(metric, &mut text));
        tokio::task::coop::consume_budget().await;
    }
    Ok(text)
}
