//! What there is to copy: where each partition of some topics begins and ends.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use doppel_net::{ClientOptions, Cluster, EARLIEST, Isolation, LATEST, error_name};
use doppel_runtime::Offset;

use crate::blocking::{Blocking, wait};

/// One partition at its source.
#[derive(Clone, Debug)]
pub struct Extent {
    pub topic: Arc<str>,
    pub partition: i32,
    /// The `host:port` of its leader.
    pub leader: Arc<str>,
    pub start: Offset,
    /// The high watermark.
    pub end: Offset,
}

/// Asks a cluster for every partition of `topics`. Each must have a leader.
pub fn read(bootstrap: &str, topics: &[String]) -> Result<Vec<Extent>> {
    read_with(bootstrap, &ClientOptions::default(), topics)
}

pub fn read_with(
    bootstrap: &str,
    options: &ClientOptions,
    topics: &[String],
) -> Result<Vec<Extent>> {
    let mut cluster = wait(Cluster::<Blocking>::connect(bootstrap, options, None))?;
    let metadata = wait(cluster.metadata(Some(topics)))?;
    let mut by_leader = BTreeMap::<_, Vec<_>>::new();
    for topic in &metadata.topics {
        let (name, code) = (Arc::<str>::from(&*topic.name), topic.error_code);
        ensure!(code == 0, "topic {name:?}: {}", error_name(code));
        for partition in &topic.partitions {
            let index = partition.index;
            let leader = (partition.leader).filter(|id| metadata.brokers.contains_key(id));
            let leader = leader.with_context(|| format!("{name:?}-{index} has no leader"))?;
            let led = by_leader.entry(leader).or_default();
            led.push((name.clone(), index));
        }
    }
    let mut extents = Vec::new();
    for (leader, asked) in by_leader {
        let mut list = |at| wait(cluster.list_offsets(leader, &asked, at, Isolation::default()));
        let ranges = list(EARLIEST)?.into_iter().zip(list(LATEST)?);
        let address = Arc::<str>::from(&*metadata.brokers[&leader]);
        for ((topic, partition), (start, end)) in asked.into_iter().zip(ranges) {
            for code in [start.error_code, end.error_code] {
                ensure!(code == 0, "{topic:?}-{partition}: {}", error_name(code));
            }
            extents.push(Extent {
                topic,
                partition,
                leader: address.clone(),
                start: start.offset,
                end: end.offset,
            });
        }
    }
    Ok(extents)
}
