//! `doppel demo`: two local clusters go through a disaster, one narrated step at a time.

mod orders;

use std::fmt::Display;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use doppel_harness::Node;
use doppel_net::admin::{CreateMirror, DescribeMirrors, PartitionState, StartMirror, StopMirror};
use doppel_net::printable;

use self::orders::{Orders, PARTITIONS, RECORD_BYTES, TOPIC};
use crate::client::Client;
use crate::mirror::verify;
use crate::mirror::wait::Goal;
use crate::units::{MB, count, rate, size, span};
use crate::{interrupt, output, progress};

const MIRROR: &str = "dr";
/// How long a step may go without progress.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL_PAUSE: Duration = Duration::from_millis(20);

/// Load, mirror, verify and fail over two local clusters, then clean up
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  doppel demo
  TMPDIR=/mnt/nvme doppel demo --size 2000")]
pub struct DemoArgs {
    /// How much to load; the temporary folder needs room for twice this
    #[arg(long, value_name = "MB", default_value_t = 500)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    size: u32,
}

pub async fn run(args: DemoArgs) -> Result<()> {
    let began = Instant::now();
    // Before there is anything to clean up.
    let interrupted = interrupt::catch()?;
    let folder = tempfile::Builder::new().prefix("doppel-demo-").tempdir();
    let folder =
        folder.context("cannot create a temporary folder; set TMPDIR to a writable one")?;
    // The story owns the nodes, so however it ends, they are dead before their folder is removed.
    let outcome = tokio::select! {
        biased;
        error = interrupted => Err(error),
        outcome = story(folder.path(), Orders::of_size(u64::from(args.size) * MB)) => outcome,
    };
    let removed = folder.close().context("cannot remove the temporary folder");
    outcome.and(removed)?;
    output::print(format_args!(
        "\nDone in {}. Both nodes and their data are gone.",
        since(began)
    ))
}

async fn story(folder: &Path, orders: Orders) -> Result<()> {
    step("1. Start two clusters of one node each", &["doppel serve"])?;
    let mut source = start_node(&folder.join("source"))?;
    let mut standby = start_node(&folder.join("standby"))?;
    let (from, to) = (source.address().to_owned(), standby.address().to_owned());
    result(format_args!(
        "source on {from}, standby on {to}, data in {}",
        folder.display()
    ))?;
    let client = &mut Client::at(&to);

    step(
        "2. Load the source",
        &[
            &format!(
                "doppel topic create {TOPIC} --partitions {PARTITIONS} --bootstrap-server {from}"
            ),
            &format!("doppel topic produce {TOPIC} --bootstrap-server {from} < orders.txt"),
        ],
    )?;
    let began = Instant::now();
    orders.load(&from).await?;
    let records = count(orders.records(), "record");
    result(format_args!(
        "{records}, {} in {}",
        size(orders.bytes()),
        since(began)
    ))?;

    step(
        "3. Mirror it to the standby",
        &[
            &format!("export DOPPEL_BOOTSTRAP_SERVER={to}"),
            &format!("doppel mirror create {MIRROR} --source {from}"),
            &format!("doppel mirror start {MIRROR} --topics {TOPIC}"),
        ],
    )?;
    let took = mirror(client, &from, orders).await?;
    let (bytes, time) = (orders.bytes(), span(took.as_millis() as i64));
    result(format_args!(
        "{} in {time}: {}",
        size(bytes),
        rate(bytes, took)
    ))?;

    step(
        "4. Compare both clusters, batch by batch",
        &[&format!("doppel mirror verify {MIRROR}")],
    )?;
    let compared = verify::compare(client, MIRROR, None).await?;
    verify::verdict(&compared)?;
    let verified: u64 = compared.iter().map(|partition| partition.bytes).sum();
    ensure!(
        verified >= bytes,
        "only {} of {} were compared",
        size(verified),
        size(bytes)
    );
    result(verify::summary(&compared))?;

    step(
        "5. Lose the source",
        &[&format!("kill -9 {}", source.pid())],
    )?;
    source.kill()?;

    step("6. Fail over", &[&format!("doppel mirror stop {MIRROR}")])?;
    let began = Instant::now();
    let stopping = client
        .admin(&StopMirror {
            name: MIRROR.to_owned(),
            topics: None,
        })
        .await?;
    let goal = Goal::new(MIRROR, &stopping.topics, PartitionState::Stopped);
    let stopped = goal.wait(client, (began + PATIENCE).into()).await?;
    result(format_args!(
        "{} writable after {}",
        count(stopped.len(), "partition"),
        since(began)
    ))?;

    let write = format!(
        "echo '{}' | doppel topic produce {TOPIC}",
        orders::LAST_WORD
    );
    step("7. Write to the standby", &[&write])?;
    orders::write_last_word(client).await?;

    step(
        "8. Read everything back",
        &[&format!("doppel topic consume {TOPIC}")],
    )?;
    orders.read_back(client).await?;
    result(format_args!(
        "all {records} intact and at their offsets, then the new one"
    ))?;
    standby.terminate()
}

fn start_node(data: &Path) -> Result<Node> {
    let binary = std::env::current_exe().context("cannot find this program's own file")?;
    // Pinned, the two nodes would pick the same CPU.
    Node::builder(binary, data)
        .set("shards", 1)
        .set("shards.pin", false)
        .start()
}

/// Returns the time from `start` until the standby holds every record.
async fn mirror(client: &mut Client, source: &str, orders: Orders) -> Result<Duration> {
    let name = MIRROR.to_owned();
    let config = [("bootstrap.servers".to_owned(), source.to_owned())].into();
    client
        .admin(&CreateMirror {
            name: name.clone(),
            config,
        })
        .await?;
    let began = Instant::now();
    let bar = progress::bytes(orders.bytes());
    let start = StartMirror {
        name,
        topics: Some(TOPIC.to_owned()),
        exclude: None,
        ..StartMirror::default()
    };
    if let Some(refusal) = client.admin(&start).await?.refused.first() {
        bail!("refused {}: {}", refusal.topic, refusal.reason);
    }
    let (mut mirrored, mut moved_at) = (0, began);
    loop {
        let partitions = client.admin(&DescribeMirrors::default()).await?.partitions;
        let ends = partitions
            .iter()
            .filter_map(|partition| partition.destination_offset);
        let records: u64 = ends.map(|end| end.0 as u64).sum();
        if records >= orders.records() {
            return Ok(began.elapsed());
        }
        if records > mirrored {
            (mirrored, moved_at) = (records, Instant::now());
            bar.set_position(records * RECORD_BYTES as u64);
        }
        let failed = partitions
            .iter()
            .any(|it| it.state == PartitionState::Failed);
        if failed || moved_at.elapsed() > PATIENCE {
            let cause = partitions.iter().find_map(|it| it.error_message.as_deref());
            let cause = cause.unwrap_or("it reports no error");
            bail!(
                "the mirror is stuck after {}: {cause}",
                count(mirrored, "record")
            );
        }
        tokio::time::sleep(POLL_PAUSE).await;
    }
}

fn step(title: &str, commands: &[&str]) -> Result<()> {
    output::print(title)?;
    commands
        .iter()
        .try_for_each(|command| output::print(format_args!("   $ {command}")))
}

fn result(text: impl Display) -> Result<()> {
    output::print(format_args!("   {}", printable(&text.to_string())))
}

fn since(began: Instant) -> String {
    span(began.elapsed().as_millis() as i64)
}
