//! The demo's steps. Each shows the commands that do the same by hand.

use std::cell::Cell;
use std::fmt::Display;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use doppel_net::admin::{PartitionState, PauseMirror, StopMirror};
use doppel_net::printable;
use doppel_runtime::NodeId;
use doppel_storage::DIVERGED_FOLDER;

use super::calls;
use super::orders::{self, GROUP, LAST_WORD, Orders, PARTITIONS, STRANDED_WORD, TOPIC};
use super::site::Site;
use crate::client::Client;
use crate::mirror::verify;
use crate::output;
use crate::topic::route::Route;
use crate::units::{count, rate, size, span};

const MIRROR: &str = "dr";
const MIRROR_BACK: &str = "back";

struct Story {
    source: Site,
    standby: Site,
    orders: Orders,
    steps: Steps,
}

/// If it `stays`, it sets `told` after the last step, and does not return.
pub async fn tell(
    folder: &Path,
    nodes: usize,
    orders: Orders,
    stays: bool,
    told: &Cell<bool>,
) -> Result<()> {
    let mut steps = Steps::default();
    match nodes {
        1 => steps.begin("Start two clusters of one node each", &["doppel serve"])?,
        _ => steps.begin(
            &format!("Start two clusters of {nodes} nodes each"),
            &["doppel serve --override node.id=1 --override controller.quorum.voters=..."],
        )?,
    }
    let mut story = Story {
        source: Site::start(&folder.join("source"), nodes)?,
        standby: Site::start(&folder.join("standby"), nodes)?,
        orders,
        steps,
    };
    result(format_args!(
        "source on {}, standby on {}, data in {}",
        story.source.address(),
        story.standby.address(),
        folder.display()
    ))?;
    let page = story.standby.status_page();
    result(format_args!("the standby's status page is at {page}"))?;
    for site in [&story.source, &story.standby] {
        calls::wait_for_all_nodes(site.address(), nodes).await?;
    }
    story.protect().await?;
    let lost = match story.standby.can_lose_a_node() {
        true => Some(story.lose_a_node().await?),
        false => None,
    };
    story.fail_over().await?;
    if let Some(node) = lost {
        story.bring_back(node, nodes).await?;
    }
    story.fail_back(nodes).await?;
    if stays {
        output::print(format_args!(
            "\nThe standby on {} goes on mirroring {} until Ctrl-C. See {page}",
            story.standby.address(),
            story.source.address()
        ))?;
        told.set(true);
        std::future::pending::<()>().await;
    }
    story.standby.end()?;
    story.source.end()
}

impl Story {
    async fn protect(&mut self) -> Result<()> {
        let (from, to) = (self.source.address(), self.standby.address());
        let (steps, orders) = (&mut self.steps, self.orders);
        steps.begin(
            "Load the source",
            &[
                &format!("export DOPPEL_BOOTSTRAP_SERVER={from}"),
                &format!("doppel topic create {TOPIC} --partitions {PARTITIONS}"),
                &format!("doppel topic produce {TOPIC} < orders.txt"),
            ],
        )?;
        let began = Instant::now();
        orders.load(from).await?;
        let (records, bytes) = (count(orders.records(), "record"), orders.bytes());
        result(format_args!(
            "{records}, {} in {}",
            size(bytes),
            since(began)
        ))?;

        let some = orders.first_part();
        let read = format!("doppel topic consume {TOPIC} --group {GROUP} --max-records {some}");
        steps.begin("Have a consumer group read a part of it", &[&read])?;
        let positions = orders.read_first_part(&mut Client::at(from)).await?;

        steps.begin(
            "Mirror it to the standby",
            &[
                &format!("export DOPPEL_BOOTSTRAP_SERVER={to}"),
                &format!("doppel mirror create {MIRROR} --source {from}"),
                &format!("doppel mirror start {MIRROR} --topics {TOPIC}"),
            ],
        )?;
        let client = &mut Client::at(to);
        let start = calls::create(client, MIRROR, from).await?;
        let took = calls::copy(client, &start, orders).await?;
        let time = span(took.as_millis() as i64);
        result(format_args!(
            "{} in {time}: {}",
            size(bytes),
            rate(bytes, took)
        ))?;
        calls::wait_for_positions(client, &positions).await?;
        result(format_args!("the positions of group {GROUP} have followed"))?;

        steps.begin(
            "Compare both clusters, batch by batch",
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
        result(verify::summary(&compared))
    }

    async fn lose_a_node(&mut self) -> Result<NodeId> {
        let client = &mut Client::at(self.standby.address());
        let leader = Route::find(client, TOPIC).await?.leader(0)?;
        let node = self.standby.node(leader);
        self.steps.begin(
            &format!("Lose node {leader} of the standby, which leads {TOPIC}-0"),
            &[
                &format!("kill -9 {}", node.pid()),
                "doppel cluster describe",
            ],
        )?;
        node.kill()?;
        let began = Instant::now();
        let successor = calls::wait_for_successor(client, leader).await?;
        result(format_args!(
            "node {successor} leads it after {}, and the mirror goes on",
            since(began)
        ))?;
        Ok(leader)
    }

    async fn bring_back(&mut self, node: NodeId, nodes: usize) -> Result<()> {
        self.steps.begin(
            &format!("Bring node {node} of the standby back"),
            &["doppel serve", "doppel cluster describe --wait"],
        )?;
        let began = Instant::now();
        self.standby.node(node).restart()?;
        calls::wait_for_all_nodes(self.standby.address(), nodes).await?;
        result(format_args!(
            "all its replicas are in sync after {}",
            since(began)
        ))
    }

    async fn fail_over(&mut self) -> Result<()> {
        let (steps, from) = (&mut self.steps, self.source.address());
        let client = &mut Client::at(self.standby.address());
        let write = |word| format!("echo '{word}' | doppel topic produce {TOPIC} --partition 0");
        steps.begin(
            "Lose the source, with a record that the standby never got",
            &[
                &format!("doppel mirror pause {MIRROR}"),
                &format!("{} --bootstrap-server {from}", write(STRANDED_WORD)),
                &format!("kill -9 {}", self.source.pids()),
            ],
        )?;
        let pause = PauseMirror {
            name: MIRROR.to_owned(),
            topics: None,
        };
        calls::change(client, MIRROR, &pause, PartitionState::Paused).await?;
        orders::write(&mut Client::at(from), STRANDED_WORD).await?;
        self.source.kill()?;

        steps.begin("Fail over", &[&format!("doppel mirror stop {MIRROR}")])?;
        let began = Instant::now();
        let stop = StopMirror {
            name: MIRROR.to_owned(),
            topics: None,
        };
        calls::change(client, MIRROR, &stop, PartitionState::Stopped).await?;
        let partitions = count(PARTITIONS, "partition");
        result(format_args!("{partitions} writable after {}", since(began)))?;

        steps.begin("Write to the standby", &[&write(LAST_WORD)])?;
        orders::write(client, LAST_WORD).await?;

        let read = format!("doppel topic consume {TOPIC} --group {GROUP}");
        steps.begin("Have the group go on there", &[&read])?;
        let rest = count(self.orders.read_rest(client).await?, "record");
        result(format_args!(
            "it resumed at exactly the next record, and read the other {rest}, the new one included"
        ))
    }

    async fn fail_back(&mut self, nodes: usize) -> Result<()> {
        let (steps, to) = (&mut self.steps, self.standby.address());
        steps.begin(
            "Bring the source back, as a mirror of the standby",
            &[
                "doppel serve",
                &format!("export DOPPEL_BOOTSTRAP_SERVER={}", self.source.address()),
                &format!("doppel mirror create {MIRROR_BACK} --source {to}"),
                &format!("doppel mirror start {MIRROR_BACK} --topics {TOPIC}"),
            ],
        )?;
        self.source.restart()?;
        calls::wait_for_all_nodes(self.source.address(), nodes).await?;
        let (client, began) = (&mut Client::at(self.source.address()), Instant::now());
        let start = calls::create(client, MIRROR_BACK, to).await?;
        let started = calls::change(client, MIRROR_BACK, &start, PartitionState::Mirroring).await?;
        let cut = started
            .cuts
            .iter()
            .map(|it| it.offsets.to - it.offsets.from);
        result(format_args!(
            "mirroring after {}: it kept what both have, and moved {} to {DIVERGED_FOLDER}/",
            since(began),
            count(cut.sum::<i64>(), "record")
        ))?;

        steps.begin(
            "Fail back, without loss",
            &[&format!("doppel mirror reverse {MIRROR_BACK}")],
        )?;
        let began = Instant::now();
        calls::reverse(client, MIRROR_BACK).await?;
        result(format_args!(
            "the source is writable after {}, and the standby mirrors it again",
            since(began)
        ))?;

        let read = format!("doppel topic consume {TOPIC}");
        steps.begin("Read everything back from the source", &[&read])?;
        self.orders.read_back(client).await?;
        result(format_args!(
            "all {} intact and at their offsets, and the one that the standby took",
            count(self.orders.records(), "record")
        ))
    }
}

#[derive(Default)]
struct Steps {
    begun: u32,
}

impl Steps {
    fn begin(&mut self, title: &str, commands: &[&str]) -> Result<()> {
        self.begun += 1;
        output::print(format_args!("{}. {title}", self.begun))?;
        commands
            .iter()
            .try_for_each(|command| output::print(format_args!("   $ {command}")))
    }
}

fn result(text: impl Display) -> Result<()> {
    output::print(format_args!("   {}", printable(&text.to_string())))
}

pub fn since(began: Instant) -> String {
    span(began.elapsed().as_millis() as i64)
}
