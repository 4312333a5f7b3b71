//! How long a partition takes no acks=all write once its leader has failed.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use doppel_harness::kafka::Driver;
use doppel_net::{BROKER_RESOURCE, Connection};
use doppel_runtime::now_ms;
use doppel_storage::batch::{Builder, Codec};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeQuorumRequest, TopicName};
use kafka_protocol::protocol::StrBytes;

use super::servers::Servers;
use super::topic;
use crate::blocking::{Blocking, connect, wait};
use crate::compare::patience::{until, until_every};
use crate::compare::site::Site;
use crate::figure::Figure;
use crate::produce;

const RECOVERY_RATIO: f64 = 1.0;
const RETRY: Duration = Duration::from_millis(10);
/// Kafka's default, which is the longer one.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
const ALL_REPLICAS: i16 = -1;
/// The settings that a recovery waits for.
const TIME_OUTS: [&str; 4] = [
    "broker.heartbeat.interval.ms",
    "broker.session.timeout.ms",
    "controller.quorum.fetch.timeout.ms",
    "controller.quorum.election.timeout.ms",
];

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Kill,
    Freeze,
}

/// A connection to each server, by its ID.
struct Probe(Vec<(usize, Connection<Blocking>)>);

/// The systems take turns at each kind of failure. Servers are restarted at `site`.
pub fn measure(
    jvm: &mut Driver,
    systems: &mut [Box<dyn Servers>; 2],
    site: &Site,
    runs: u16,
) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    // A frozen server is found by time-outs alone, so more rounds would add little.
    for (fault, signal, runs) in [
        (Fault::Kill, "SIGKILL", runs),
        (Fault::Freeze, "SIGSTOP", 1),
    ] {
        for (is_controller, victim) in [(false, "not the controller"), (true, "the controller")] {
            let case = format!("{signal} of a leader that is {victim}");
            let mut rounds = Vec::new();
            for round in 1..=runs {
                eprintln!("{case}, round {round} of {runs}");
                let name = format!("recovery{}.{round}", figures.len());
                let [kafka, doppel] = systems.each_mut().map(|it| &mut **it);
                let mut turn = |servers: &mut dyn Servers| {
                    take_turn(jvm, servers, site, &name, fault, is_controller)
                        .with_context(|| format!("{}, {case}", servers.name()))
                };
                rounds.push([turn(kafka)?, turn(doppel)?]);
            }
            let figure = Figure::ratio(&format!("{case}, seconds"), &rounds, |round| *round);
            figures.push(match fault {
                Fault::Kill => figure.at_most(RECOVERY_RATIO),
                Fault::Freeze => figure,
            });
        }
    }
    Ok(figures)
}

/// As the running servers report them, so that no changed one goes unseen.
pub fn time_outs(systems: &[Box<dyn Servers>; 2]) -> Result<Vec<Figure>> {
    let figure = |key: &'static str| {
        let values = [setting(&*systems[0], key)?, setting(&*systems[1], key)?];
        Ok(Figure::ratio(key, &[values], |values| *values))
    };
    TIME_OUTS.into_iter().map(figure).collect()
}

fn setting(servers: &dyn Servers, key: &'static str) -> Result<f64> {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(BROKER_RESOURCE)
        .with_resource_name("1".into())
        .with_configuration_keys(Some(vec![key.into()]));
    let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
    let response = wait(connect(&servers.all()[0].address)?.call(&request))?;
    let mut entries = response.results.iter().flat_map(|it| &it.configs);
    let value = entries.find_map(|it| it.value.as_ref()?.parse().ok());
    value.with_context(|| format!("{} does not report its {key}", servers.name()))
}

/// Gives the seconds without a write, and leaves the cluster whole again.
fn take_turn(
    jvm: &mut Driver,
    servers: &mut dyn Servers,
    site: &Site,
    name: &str,
    fault: Fault,
    is_controller: bool,
) -> Result<f64> {
    let count = servers.all().len();
    topic::create(jvm, servers, name, count.try_into()?)?;
    let mut probe = Probe::connect(servers)?;
    // Otherwise every failure would come at about the same point between two heartbeats.
    thread::sleep(HEARTBEAT_INTERVAL.mul_f64(fastrand::f64()));
    let controller = probe.controller()?;
    let victim = match is_controller {
        true => controller,
        false => controller % count + 1,
    };
    let partition = i32::try_from(victim)? - 1;
    let (leader, before) = probe.write(name, partition)?;
    ensure!(
        (leader, probe.controller()?) == (victim, controller),
        "a leader changed before the signal; run this on a host that is less busy"
    );

    probe.0.retain(|(id, _)| *id != victim);
    let failed_at = Instant::now();
    match fault {
        Fault::Kill => servers.kill(victim)?,
        Fault::Freeze => servers.freeze(victim)?,
    }
    let (_, after) = probe.write(name, partition)?;
    let seconds = failed_at.elapsed().as_secs_f64();
    ensure!(
        after > before,
        "the new leader has lost the acknowledged record at offset {before}"
    );

    match fault {
        Fault::Kill => site.run(|| servers.restart(victim))?,
        Fault::Freeze => servers.thaw(victim)?,
    }
    topic::wait_until_in_sync(servers, name)?;
    topic::delete(jvm, servers, name)?;
    Ok(seconds)
}

impl Probe {
    fn connect(servers: &dyn Servers) -> Result<Self> {
        let all = (1..).zip(servers.all());
        let all = all.map(|(id, server)| Ok((id, connect(&server.address)?)));
        Ok(Self(all.collect::<Result<_>>()?))
    }

    /// The leader of the metadata log. Kafka's Metadata answer names any broker instead.
    fn controller(&mut self) -> Result<usize> {
        let log = TopicData::default()
            .with_topic_name(TopicName(StrBytes::from_static_str("__cluster_metadata")))
            .with_partitions(vec![PartitionData::default()]);
        let request = DescribeQuorumRequest::default().with_topics(vec![log]);
        let mut leader = None;
        until("there is a controller", || {
            let response = wait(self.0[0].1.call(&request))?;
            let mut logs = response.topics.iter().flat_map(|it| &it.partitions);
            let log = logs.find(|it| it.error_code == 0);
            leader = log.and_then(|it| usize::try_from(it.leader_id.0).ok());
            Ok(leader.is_some())
        })?;
        Ok(leader.expect("the wait has ended"))
    }

    /// Retries until a record is acknowledged. Gives the server that took it, and its offset.
    fn write(&mut self, topic: &str, partition: i32) -> Result<(usize, i64)> {
        let mut written = None;
        until_every(RETRY, "a write is acknowledged", || {
            written = self.try_write(topic, partition)?;
            Ok(written.is_some())
        })?;
        Ok(written.expect("the wait has ended"))
    }

    /// Asks the next server for the leader, and writes there unless that one has been left out.
    fn try_write(&mut self, topic: &str, partition: i32) -> Result<Option<(usize, i64)>> {
        self.0.rotate_left(1);
        let metadata = wait(self.0[0].1.metadata(Some(&[topic.into()])))?;
        let leader = metadata.topic(topic).and_then(|it| it.partition(partition));
        let leader = leader.and_then(|it| usize::try_from(it.leader?.0).ok());
        let Some((id, connection)) = self.0.iter_mut().find(|(id, _)| Some(*id) == leader) else {
            return Ok(None);
        };
        let mut batch = Builder::new(Codec::None);
        batch.push(now_ms(), None, Some(b"probe"));
        let request = produce::request(topic, partition, ALL_REPLICAS, batch.finish());
        let response = wait(connection.call_at(&request, produce::VERSION))?;
        let answer = produce::answer(&response)?;
        Ok((answer.error_code == 0).then_some((*id, answer.base_offset)))
    }
}
