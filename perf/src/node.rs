//! doppel's turn: a real node mirrors the source's topic.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use doppel_harness::Node;
use doppel_net::admin::{
    CreateMirror, DescribeMirrors, DescribeShards, PartitionState, StartMirror,
};
use doppel_net::{ClientOptions, Connection, printable};
use doppel_runtime::TokioNetwork;

use crate::source::{Source, TOPIC};
use crate::usage::{peak_resident_bytes, process_cpu};

const MIRROR: &str = "bench";
const CALL_TIMEOUT: Option<Duration> = Some(Duration::from_secs(120));
/// A mirror that fetches nothing for this long has failed.
const STALL: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(2);
/// Asking the node takes time from the core being measured, so until the source has served
/// everything it is asked only this often, to notice a failure.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub struct Mirrored {
    /// From the first Fetch request until the node has shut down, which syncs all that it wrote.
    pub elapsed: Duration,
    /// Of the whole node, from just before the mirror starts.
    pub cpu: Duration,
    pub peak_resident_bytes: u64,
    pub copied_bytes: u64,
}

/// Runs a node with its shards on `cpus`, and its control core on the first of them.
pub fn run(
    source: &Source,
    binary: &Path,
    data_dir: &Path,
    shards: usize,
    cpus: &[usize],
) -> Result<Mirrored> {
    let cpu_list: Vec<_> = cpus.iter().map(usize::to_string).collect();
    let mut node = Node::builder(binary, data_dir)
        .set("shards", shards)
        .set("shards.cpus", cpu_list.join(","))
        .set("control.cpu", cpus[0])
        .start()?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let measured = runtime.block_on(mirror(source, &node));
    // If the node died, its log says more than the broken connection does.
    node.check_running()?;
    let (cpu, copied_bytes) = measured?;
    let peak_resident_bytes = peak_resident_bytes(node.pid())?;
    node.terminate()?;
    Ok(Mirrored {
        elapsed: source.since_first_fetch()?,
        cpu,
        peak_resident_bytes,
        copied_bytes,
    })
}

/// Gives the node's CPU time, and the bytes that it copied.
async fn mirror(source: &Source, node: &Node) -> Result<(Duration, u64)> {
    let mut admin = Connection::connect(node.address(), &ClientOptions::default()).await?;
    let config = [("bootstrap.servers".to_owned(), source.address())].into();
    admin
        .admin(
            &CreateMirror {
                name: MIRROR.into(),
                config,
            },
            CALL_TIMEOUT,
        )
        .await?;

    let cpu_before = process_cpu(node.pid())?;
    let start = StartMirror {
        name: MIRROR.into(),
        topics: Some(TOPIC.into()),
        exclude: None,
    };
    if let Some(refusal) = admin.admin(&start, CALL_TIMEOUT).await?.refused.first() {
        bail!(
            "the node would not mirror the topic: {}",
            printable(&refusal.reason)
        );
    }
    wait_until_caught_up(source, &mut admin).await?;
    let cpu = process_cpu(node.pid())? - cpu_before;

    let shards = admin.admin(&DescribeShards {}, CALL_TIMEOUT).await?;
    let mirrored: u64 = shards.iter().map(|shard| shard.mirrored_bytes).sum();
    let total = source.replay().total_bytes();
    ensure!(
        mirrored == total,
        "the node mirrored {mirrored} bytes of the source's {total}"
    );
    Ok((cpu, shards.iter().map(|shard| shard.copied_bytes).sum()))
}

async fn wait_until_caught_up(source: &Source, admin: &mut Connection<TokioNetwork>) -> Result<()> {
    let replay = source.replay();
    let (mut served, mut progressed_at, mut checked_at) = (0, Instant::now(), Instant::now());
    loop {
        tokio::time::sleep(POLL).await;
        // Bytes served again and again are no progress.
        let served_now = source.served_bytes().min(replay.total_bytes());
        if served_now > served {
            (served, progressed_at) = (served_now, Instant::now());
        }
        if served < replay.total_bytes() && checked_at.elapsed() < CHECK_INTERVAL {
            continue;
        }
        checked_at = Instant::now();
        let partitions = admin
            .admin(&DescribeMirrors::default(), CALL_TIMEOUT)
            .await?
            .partitions;
        let done = partitions
            .iter()
            .filter(|status| status.destination_offset == Some(replay.end_offset()));
        if done.count() == replay.partitions as usize {
            return Ok(());
        }
        let failed = partitions
            .iter()
            .any(|status| status.state == PartitionState::Failed);
        if failed || progressed_at.elapsed() > STALL {
            let cause = partitions
                .iter()
                .find_map(|status| status.error_message.as_deref());
            bail!(
                "the mirror stopped after {served} bytes: {}",
                printable(cause.unwrap_or("it reports no error"))
            );
        }
    }
}
