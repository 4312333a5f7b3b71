//! `/status.json`, from which the status page draws itself. Its fields may only be added to.

use std::rc::Rc;
use std::time::{Duration, Instant};

use doppel_net::admin::PartitionStatus;
use doppel_runtime::limits::{FILTER_WORDS, PAGE_ROWS};
use doppel_runtime::{NodeId, now_ms};
use serde::Serialize;

use super::Site;
use super::history::{Point, ShardLoad};
use super::overview::{Judged, Overview};

/// However many look, the leaders are asked no more often.
const FRESH: Duration = Duration::from_secs(1);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Status<'a> {
    version: &'static str,
    cluster_id: &'a str,
    node_id: NodeId,
    nodes: usize,
    /// Why `/readyz` fails.
    unready: Option<String>,
    at: i64,
    mirrors: Vec<Charted<'a>>,
    partitions: Table<'a>,
    shards: &'a [ShardLoad],
}

#[derive(Serialize)]
struct Charted<'a> {
    #[serde(flatten)]
    mirror: &'a Judged,
    history: Vec<Point>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Table<'a> {
    matching: usize,
    /// It counts from 0. One past the end is taken as the last.
    page: usize,
    page_rows: usize,
    rows: &'a [&'a PartitionStatus],
}

/// The query may have `page`, and `filter` with words that a partition must all match.
pub(super) async fn json(site: &Site, query: &str) -> Result<Vec<u8>, String> {
    let controller = &site.control()?.controller;
    let overview = recent_overview(site).await?;
    let asked = |name: &str| {
        let found = form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name);
        found
            .map(|(_, value)| value.to_lowercase())
            .unwrap_or_default()
    };
    let filter = asked("filter");
    let words = Vec::from_iter(filter.split_whitespace().take(FILTER_WORDS));
    let matching = Vec::from_iter(overview.partitions.iter().filter(|it| matches(it, &words)));
    let last_page = matching.len().saturating_sub(1) / PAGE_ROWS;
    let page = asked("page").parse().unwrap_or(0).min(last_page);

    let history = site.history.borrow();
    let charted = overview.mirrors.iter().map(|mirror| Charted {
        history: history.points_of(&mirror.summary.name),
        mirror,
    });
    let status = Status {
        version: env!("CARGO_PKG_VERSION"),
        cluster_id: &controller.node.folders.cluster_id,
        node_id: controller.node.id(),
        nodes: controller.image().members().count(),
        unready: site.check_readiness().err(),
        at: overview.at_ms,
        mirrors: charted.collect(),
        partitions: Table {
            matching: matching.len(),
            page,
            page_rows: PAGE_ROWS,
            rows: matching.chunks(PAGE_ROWS).nth(page).unwrap_or_default(),
        },
        shards: &history.shards,
    };
    Ok(serde_json::to_vec(&status).expect("it has only plain data"))
}

async fn recent_overview(site: &Site) -> Result<Rc<Overview>, String> {
    let mut last = site.overview.lock().await;
    if let Some((_, overview)) = last.as_ref().filter(|(at, _)| at.elapsed() < FRESH) {
        return Ok(overview.clone());
    }
    let all = site.control()?.mirrors.overview().await;
    let overview = Rc::new(Overview::of(all, now_ms()));
    *last = Some((Instant::now(), overview.clone()));
    Ok(overview)
}

fn matches(partition: &PartitionStatus, words: &[&str]) -> bool {
    words.is_empty() || {
        let PartitionStatus {
            mirror,
            topic,
            state,
            ..
        } = partition;
        let text = format!("{mirror} {topic}-{} {state}", partition.partition).to_lowercase();
        words.iter().all(|word| text.contains(word))
    }
}
