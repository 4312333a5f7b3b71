//! doppel beside Kafka as the broker of Kafka's own perf-test tools. They take turns on the same CPUs
//! and disk, for one warm client. docs/comparison.md has the method, and
//! docs/performance.md that for clusters.

mod recovery;
mod servers;
mod share;
mod topic;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use doppel_harness::kafka::Driver;

use self::servers::Servers;
use super::args::Setting;
use super::host::Host;
use super::meter::Meter;
use super::patience::{catch_signals, check_interrupt};
use super::site::Site;
use crate::figure::{self, Figure};
use crate::key_value;
use crate::node::sync_file_system;

const THROUGHPUT_RATIO: f64 = 1.0;
const CPU_RATIO: f64 = 0.5;
const CLUSTER_SERVERS: usize = 3;
const PAYLOADS: u64 = 1000;
const TOOL_LIMIT: Duration = Duration::from_secs(3600);

/// Measure doppel beside Kafka, with kafka-producer-perf-test and kafka-consumer-perf-test
#[derive(Debug, clap::Parser)]
pub struct ClientsArgs {
    /// Compare clusters of three at replication factor 3, and their recovery from a failed leader
    #[arg(long)]
    cluster: bool,
    /// Consume with kafka-share-consumer-perf-test: with one consumer, and then with four
    #[arg(long)]
    share: bool,
    /// Measure beside the newest Kafka that the tests know. The tools stay the same
    #[arg(long)]
    newest_kafka: bool,
    /// The values that one turn produces and then consumes; 500 by default with --cluster
    #[arg(default_value_if("cluster", "true", "500"))]
    #[arg(long, value_name = "MB", default_value_t = 2000, value_parser = value_parser!(u64).range(1..=1_000_000))]
    size: u64,
    /// The size of one value
    #[arg(long, value_name = "BYTES", default_value_t = 1000, value_parser = value_parser!(u64).range(1..=1_000_000))]
    record_size: u64,
    /// The topic's partitions
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = value_parser!(u16).range(1..))]
    partitions: u16,
    /// The measured rounds
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u16).range(1..))]
    runs: u16,
    /// The unmeasured rounds before them; 5 by default with --cluster
    #[arg(default_value_if("cluster", "true", "5"))]
    #[arg(long, value_name = "N", default_value_t = 2)]
    warm_ups: u16,
    /// A folder on the disk that the brokers write to [default: as root an ext4 in memory, else the current folder]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// The CPUs of the client, such as 4,5 [default: the last that is allowed]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    client_cpus: Vec<usize>,
    /// The CPUs that all brokers share [default: the first that is allowed]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    broker_cpus: Vec<usize>,
    /// A setting of the producer
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    producer_config: Vec<Setting>,
    /// A setting of doppel's nodes
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    set: Vec<Setting>,
    /// A setting of Kafka's brokers
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    kafka_config: Vec<Setting>,
}

impl ClientsArgs {
    /// Of each system.
    fn servers(&self) -> usize {
        if self.cluster { CLUSTER_SERVERS } else { 1 }
    }

    /// In the order of a turn's costs.
    fn tools(&self) -> Vec<&'static str> {
        let consumers = match self.share {
            true => Vec::from(share::TEAMS.map(|(name, _)| name)),
            false => vec!["consumer"],
        };
        ["producer"].into_iter().chain(consumers).collect()
    }
}

/// One tool's run.
#[derive(Clone, Copy)]
struct Cost {
    /// As the tool reports it, but in units of 10⁶ bytes.
    mb_per_sec: f64,
    cpu_sec_per_gb: f64,
    host_cpu_sec_per_gb: f64,
    client_busy: f64,
    /// The servers' compilers run on the client's CPUs, and slow it until they are done.
    jit_share: f64,
}

struct Client<'a> {
    args: &'a ClientsArgs,
    host: &'a Host,
    jvm: Driver,
    payloads: PathBuf,
}

pub fn run(args: &ClientsArgs, binary: &Path, json: bool) -> Result<()> {
    catch_signals()?;
    figure::print(&measure(args, binary)?, ["Kafka", "doppel"], json)
}

pub fn measure(args: &ClientsArgs, binary: &Path) -> Result<Vec<Figure>> {
    let cpus = [&args.client_cpus[..], &args.broker_cpus];
    let stored = args.size * 1_000_000 * args.servers() as u64;
    let host = Host::prepare(args.dir.as_deref(), cpus, stored)?;
    let site = Site {
        cpus: host.destination_cpus.clone(),
        namespace: None,
    };
    let mut systems = site.run(|| servers::start(args, binary, &host))?;

    let client_site = site.on(&host.source_cpus);
    let mut client = Client {
        jvm: client_site.run(Driver::start_for_speed)?,
        payloads: write_payloads(host.disk.path(), args.record_size)?,
        args,
        host: &host,
    };
    let (all, mut rounds) = (u32::from(args.warm_ups) + u32::from(args.runs), Vec::new());
    for round in 1..=all {
        eprintln!("round {round} of {all}");
        let mut turn = |servers: &dyn Servers| {
            let costs = client.take_turn(servers, &format!("perf{round}"));
            costs.with_context(|| format!("{}'s turn failed", servers.name()))
        };
        rounds.push([turn(&*systems[0])?, turn(&*systems[1])?]);
    }
    let mut figures = figures(&rounds[args.warm_ups.into()..], args);
    if args.cluster {
        // Last, since a restart leaves a JVM cold.
        let recover = || recovery::measure(&mut client.jvm, &mut systems, &site, args.runs);
        figures.extend(client_site.run(recover)?);
        figures.extend(recovery::time_outs(&systems)?);
    }
    Ok(figures)
}

/// For each round, Kafka's costs and doppel's, each with an entry for each tool.
fn figures(rounds: &[[Vec<Cost>; 2]], args: &ClientsArgs) -> Vec<Figure> {
    let mut figures = Vec::new();
    for (index, tool) in args.tools().into_iter().enumerate() {
        let ratio = |what: &str, figure: fn(Cost) -> f64| {
            let pair = |round: &[Vec<Cost>; 2]| round.each_ref().map(|it| figure(it[index]));
            Figure::ratio(&format!("{tool}, {what}"), rounds, pair)
        };
        figures.extend([
            ratio("MB a second", |it| it.mb_per_sec).at_least(THROUGHPUT_RATIO),
            ratio("CPU seconds a GB", |it| it.cpu_sec_per_gb).at_most(CPU_RATIO),
            ratio("with the kernel's threads", |it| it.host_cpu_sec_per_gb),
            ratio("busy share of the client's CPUs", |it| it.client_busy),
        ]);
        if args.cluster {
            figures.push(ratio("the servers' JIT, in CPUs", |it| it.jit_share));
        }
    }
    if !args.share {
        let sum = |costs: &Vec<Cost>| costs.iter().map(|it| it.cpu_sec_per_gb).sum();
        let both = |round: &[Vec<Cost>; 2]| round.each_ref().map(sum);
        figures.push(Figure::ratio("both, CPU seconds a GB", rounds, both).at_most(CPU_RATIO));
    }
    figures
}

/// Without a file, the tool draws every byte anew, and is busier with that than with sending.
fn write_payloads(folder: &Path, bytes: u64) -> Result<PathBuf> {
    let (path, mut rng) = (folder.join("payloads"), fastrand::Rng::with_seed(1));
    let lines = PAYLOADS.min(10_000_000 / bytes);
    let line = |_| String::from_iter((0..bytes).map(|_| rng.alphanumeric()).chain(['\n']));
    fs::write(&path, String::from_iter((0..lines).map(line)))
        .with_context(|| format!("cannot write {path:?}"))?;
    Ok(path)
}

impl Client<'_> {
    fn take_turn(&mut self, servers: &dyn Servers, topic: &str) -> Result<Vec<Cost>> {
        check_interrupt()?;
        let (args, address) = (self.args, &*servers.bootstrap());
        topic::create(&mut self.jvm, servers, topic, args.partitions)?;
        let records = self.records().to_string();

        let mut words = vec![
            "--topic",
            topic,
            "--num-records",
            &records,
            "--throughput",
            "-1",
        ];
        let payloads = self.payloads.to_string_lossy().into_owned();
        let bootstrap = format!("bootstrap.servers={address}");
        let settings = args.producer_config.iter();
        let settings = Vec::from_iter(settings.map(|(key, value)| format!("{key}={value}")));
        words.extend(["--payload-file", &payloads, "--producer-props", &bootstrap]);
        words.extend(settings.iter().map(String::as_str));
        let produced = self.run(servers, "ProducerPerformance", &words, |line| {
            let (count, rest) = line.split_once(" records sent, ")?;
            Some((count, rest.split_once(' ')?.0))
        })?;
        ensure!(
            topic::is_in_sync(servers, topic)?,
            "a replica fell out of sync, so fewer copies were written; run this on a host that is less busy"
        );

        let mut costs = vec![produced];
        if args.share {
            for (_, consumers) in share::TEAMS {
                costs.push(self.share(servers, topic, consumers)?);
            }
        } else {
            let mut words = vec!["--topic", topic, "--messages", &records, "--group", topic];
            words.extend(["--bootstrap-server", address, "--hide-header"]);
            // The last column leaves out the time to join the group.
            costs.push(self.run(servers, "ConsumerPerformance", &words, |line| {
                Some((line.split(", ").nth(4)?, line.rsplit(", ").next()?))
            })?);
        }

        topic::delete(&mut self.jvm, servers, topic)?;
        Ok(costs)
    }

    /// `totals` finds the records, and the records a second, in the tool's last line.
    fn run(
        &mut self,
        servers: &dyn Servers,
        class: &str,
        words: &[&str],
        totals: fn(&str) -> Option<(&str, &str)>,
    ) -> Result<Cost> {
        let pids = Vec::from_iter(servers.all().iter().map(|it| it.pid));
        let meter = Meter::settled(self.host, Some(self.jvm.pid()), pids)?;
        let before = meter.read()?;
        let main_class = format!("org.apache.kafka.tools.{class}");
        let outcome = self.jvm.run_tool(&main_class, words, "", TOOL_LIMIT)?;
        let ended = meter.read()?;
        // What a broker has left in the page cache must still be written.
        sync_file_system(self.host.disk.path())?;
        let (records, size) = (self.records(), self.args.record_size);
        let tool = meter.round(records * size, &before, &ended)?;
        let flushed = meter
            .round(records * size, &before, &meter.read()?)?
            .figures;

        let output = outcome.stdout;
        ensure!(outcome.status == 0, "{class} failed:\n{}", outcome.stderr);
        let parse = |(count, rate): (&str, &str)| Some((count.parse().ok()?, rate.parse().ok()?));
        let totals = output.lines().last().and_then(totals).and_then(parse);
        let (count, per_sec): (u64, f64) =
            totals.with_context(|| format!("{class} printed:\n{output}"))?;
        ensure!(
            count == records,
            "{class} moved {count} of {records} records:\n{output}"
        );
        Ok(Cost {
            mb_per_sec: per_sec * size as f64 / 1e6,
            cpu_sec_per_gb: flushed.cpu_sec_per_gb.expect("a round has it"),
            host_cpu_sec_per_gb: flushed.host_cpu_sec_per_gb.expect("a round has it"),
            client_busy: tool.source_busy,
            jit_share: tool.jit_share,
        })
    }

    fn records(&self) -> u64 {
        self.args.size * 1_000_000 / self.args.record_size
    }
}
