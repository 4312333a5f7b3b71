//! A source, the systems that copy from it, and the rounds in which they take turns.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::path::Path;
use std::thread;

use anyhow::{Result, anyhow};
use clap::ValueEnum;

use super::Comparison;
use super::args::CompareArgs;
use super::host::Host;
use super::patience::check_interrupt;
use super::report::{Round, Row};
use super::scenario::{BUSY_PARTITIONS, Scenario, Topic};
use super::site::{Site, outcome};
use super::source::Source;
use super::systems::{Destination, Doppel, Follower, MirrorMaker, System};
use super::tls::Tls;
use super::tuning::{self, Conditions};
use super::turn::Turn;
use super::wan::{self, Link};

pub struct Stage<'a> {
    args: &'a CompareArgs,
    host: &'a Host,
    link: Option<&'a Link>,
    conditions: Conditions,
    /// Those that are wanted and have not failed.
    systems: BTreeSet<System>,
    destinations: BTreeMap<System, Box<dyn Destination>>,
    source: Source,
    tail_topics: usize,
    is_warm: bool,
}

/// Measures `scenarios`, with the source across `link` if there is one.
pub fn run(
    (args, host, binary): (&CompareArgs, &Host, &Path),
    link: Option<&Link>,
    tls: Option<Tls>,
    scenarios: &[Scenario],
    results: &mut Comparison,
) -> Result<()> {
    // This thread watches the destinations from their side of the link, but not on their CPUs.
    let observer = Site {
        cpus: host.source_cpus.clone(),
        namespace: link.map(|link| link.destination.clone()),
    };
    observer.run(|| {
        let mut stage = Stage::start((args, host, binary), link, tls, scenarios, results)?;
        (scenarios.iter()).try_for_each(|&scenario| stage.measure(scenario, results))
    })
}

impl<'a> Stage<'a> {
    fn start(
        (args, host, binary): (&'a CompareArgs, &'a Host, &Path),
        link: Option<&'a Link>,
        tls: Option<Tls>,
        scenarios: &[Scenario],
        results: &mut Comparison,
    ) -> Result<Self> {
        results.progress("starting the brokers and filling the source");
        let all = System::value_variants().iter().copied();
        let systems = BTreeSet::from_iter(all.filter(|&system| args.wants(system)));
        let (near, far) = match link {
            Some(_) => (wan::DESTINATION, wan::SOURCE),
            None => (Ipv4Addr::LOCALHOST, Ipv4Addr::LOCALHOST),
        };
        let source_site = Site {
            cpus: host.source_cpus.clone(),
            namespace: link.map(|link| link.source.clone()),
        };
        let site = Site {
            cpus: host.destination_cpus.clone(),
            namespace: None,
        };
        let conditions = Conditions {
            cpus: site.cpus.len(),
            far: link.is_some(),
        };
        let broker =
            |builder| tuning::overridden(builder, &args.kafka_config).data_under(host.disk.path());
        let backlogs = |&it: &Scenario| systems.iter().filter_map(move |&by| it.backlog(by, args));
        let backlogs = Vec::from_iter(scenarios.iter().flat_map(backlogs));

        type Started = Result<Box<dyn Destination>>;
        let (source, mut started) = thread::scope(|scope| {
            let (site, mut starting) = (&site, Vec::new());
            if args.wants(System::MirrorMaker2) {
                let start = move || -> Started {
                    site.enter()?;
                    let target = broker(tuning::broker());
                    Ok(Box::new(MirrorMaker::start(
                        target,
                        conditions,
                        &args.mm2_config,
                    )?))
                };
                starting.push((System::MirrorMaker2, scope.spawn(start)));
            }
            let mut source = Source::start(source_site, far, tls)?;
            if args.wants(System::KafkaFollower) {
                let mut follower = broker(conditions.follower())
                    .host(near)
                    .joining(&source.kafka);
                if let Some(tls) = &source.tls {
                    follower = tls.follower(follower);
                }
                let start = move || -> Started {
                    site.enter()?;
                    Ok(Box::new(Follower::start(follower)?))
                };
                starting.push((System::KafkaFollower, scope.spawn(start)));
            }
            source.add(&backlogs, &[&host.source_cpus[..], &site.cpus].concat())?;
            let started = starting
                .into_iter()
                .map(|(it, thread)| (it, outcome(thread)));
            anyhow::Ok((source, Vec::from_iter(started)))
        })?;
        let doppel = Doppel::new(args, binary, host.disk.path(), site);
        started.push((System::Doppel, Ok(Box::new(doppel))));

        let mut stage = Self {
            args,
            host,
            link,
            conditions,
            systems,
            destinations: BTreeMap::new(),
            source,
            tail_topics: 0,
            is_warm: false,
        };
        for (system, destination) in started {
            match destination {
                Ok(destination) => drop(stage.destinations.insert(system, destination)),
                Err(error) => stage.retire(system, error.context("it did not start"), results)?,
            }
        }
        Ok(stage)
    }

    fn measure(&mut self, scenario: Scenario, results: &mut Comparison) -> Result<()> {
        let idle = scenario.idle_topics(self.args);
        self.source.add(&idle, &[])?;
        let (warm_ups, runs) = match scenario {
            Scenario::WanDefaultBuffer => {
                self.source.restart_with_default_send_buffer()?;
                (0, 1)
            }
            _ if !self.is_warm => (self.args.warm_ups(), self.args.runs),
            _ => (self.args.warm_ups().min(1), self.args.runs),
        };
        let was_warm = std::mem::replace(&mut self.is_warm, true);

        let mut rounds = BTreeMap::<System, Vec<Round>>::new();
        for round in 0..warm_ups + runs {
            let warm_up = round < warm_ups;
            let mut order = Vec::from_iter(self.systems.iter().copied());
            order.retain(|&system| scenario.includes(system));
            // So that none always comes after the same other.
            if round % 2 == 1 {
                order.reverse();
            }
            for system in order {
                check_interrupt()?;
                let is_warm = match system {
                    // One turn warms the source and the disk, and they have no JIT compiler.
                    System::Doppel | System::Ceiling => round > 0,
                    // It is slow to start with so many partitions, and bulk has warmed it.
                    System::MirrorMaker2 => self.args.quick && !idle.is_empty() && was_warm,
                    System::KafkaFollower => false,
                };
                if warm_up && is_warm {
                    continue;
                }
                match self.turn(scenario, system, &idle, warm_up) {
                    Ok(figures) => {
                        let kind = if warm_up { " (warm-up)" } else { "" };
                        results.progress(&format!("{scenario} {system}{kind}: {figures}"));
                        let measured = rounds.entry(system).or_default();
                        measured.extend((!warm_up).then_some(figures));
                    }
                    Err(error) => {
                        rounds.remove(&system);
                        self.retire(system, error.context(scenario), results)?;
                    }
                }
            }
        }
        for (system, rounds) in rounds {
            let link = self.link.map(|link| link.figures.clone());
            let mut row = Row::new(scenario, system, rounds, self.host, link);
            row.tls = self.source.tls.as_ref().map(Tls::figures);
            results.rows.push(row);
        }
        Ok(())
    }

    fn turn(
        &mut self,
        scenario: Scenario,
        system: System,
        idle: &[Topic],
        warm_up: bool,
    ) -> Result<Round> {
        let topic = scenario.backlog(system, self.args);
        let topic = topic.unwrap_or_else(|| {
            self.tail_topics += 1;
            Topic::empty(format!("tail{}", self.tail_topics), BUSY_PARTITIONS)
        });
        self.source.add(std::slice::from_ref(&topic), &[])?;
        let turn = Turn {
            host: self.host,
            source: &mut self.source,
            topic: &topic,
            idle,
            warm_up,
        };
        let Some(destination) = self.destinations.get_mut(&system) else {
            return turn.ceiling(self.conditions.fetchers());
        };
        let round = if scenario == Scenario::Tail {
            turn.tail(destination.as_mut(), self.args.tail_length())
        } else {
            turn.catch_up(destination.as_mut())
        };
        round.map_err(|error| match destination.complaint() {
            Some(complaint) => anyhow!("{error:#}. {complaint}"),
            None => error,
        })
    }

    /// Ends a system that has failed. The others go on, unless the cause ends them too.
    fn retire(
        &mut self,
        system: System,
        why: anyhow::Error,
        results: &mut Comparison,
    ) -> Result<()> {
        check_interrupt()?;
        self.source.kafka.check_running()?;
        self.systems.remove(&system);
        self.destinations.remove(&system);
        results.fail(format!(
            "{system} takes no more turns with this source: {why:#}"
        ));
        Ok(())
    }
}
