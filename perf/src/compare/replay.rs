//! doppel and the ceiling, fed by the replaying source, which is never their limit as Kafka can be.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::Comparison;
use super::args::CompareArgs;
use super::host::Host;
use super::meter::Meter;
use super::patience::check_interrupt;
use super::report::{Round, Row};
use super::scenario::{BUSY_PARTITIONS, LARGE_RECORDS, Scenario};
use super::site::Site;
use super::systems::{Doppel, System};
use crate::node::{MIRROR, sync_file_system};
use crate::source::{Replay, Source, TOPIC};
use crate::{ceiling, extent};

pub fn run(
    (args, host, binary): (&CompareArgs, &Host, &Path),
    results: &mut Comparison,
) -> Result<()> {
    let replay = Replay::prepare(
        args.bulk_bytes(),
        BUSY_PARTITIONS,
        LARGE_RECORDS.batch_bytes,
    )?;
    let replay = Arc::new(replay);
    let observer = Site {
        cpus: host.source_cpus.clone(),
        namespace: None,
    };
    // The ceiling is one thread, so doppel gets only that thread's CPU.
    let site = observer.on(&host.destination_cpus[..1]);
    let mut doppel = Doppel::new(args, binary, host.disk.path(), site);
    let mut measured = vec![(System::Doppel, Vec::new()), (System::Ceiling, Vec::new())];
    measured.retain(|(system, _)| args.wants(*system));
    let warm_ups = args.warm_ups().min(1);
    for round in 0..warm_ups + args.runs {
        let mut order = Vec::from_iter(&mut measured);
        if round % 2 == 1 {
            order.reverse();
        }
        for (system, rounds) in order {
            check_interrupt()?;
            let mut figures = observer.run(|| match system {
                System::Doppel => doppel_turn(host, &replay, &mut doppel),
                _ => ceiling_turn(host, &replay),
            })?;
            // The meter averages over all the destination's CPUs, of which only one was used.
            for share in [
                &mut figures.destination_busy,
                &mut figures.destination_share,
            ] {
                *share = (*share * host.destination_cpus.len() as f64).min(1.0);
            }
            let kind = if round < warm_ups { " (warm-up)" } else { "" };
            results.progress(&format!("replay {system}{kind}: {figures}"));
            rounds.extend((round >= warm_ups).then_some(figures));
        }
    }
    let row = |(system, rounds)| Row::new(Scenario::Replay, system, rounds, host, None);
    results.rows.extend(measured.into_iter().map(row));
    Ok(())
}

fn doppel_turn(host: &Host, replay: &Arc<Replay>, doppel: &mut Doppel) -> Result<Round> {
    let mut source = Source::start(replay, None)?;
    let extents = extent::read(&source.address(), &[TOPIC.into()])?;
    let node = doppel.start(&source.address(), &[])?;
    let meter = Meter::settled(host, None, vec![node.node.pid()])?;
    let mut start = meter.read()?;
    node.start_mirror(MIRROR, TOPIC)?;
    node.wait_for(&extents, |_| check_interrupt().map(|()| true))?;
    sync_file_system(host.disk.path())?;
    let end = meter.read()?;
    start.at = end.at - source.since_first_fetch()?;
    let round = meter.round(replay.total_bytes(), &start, &end)?;

    let (verified, total) = (node.verify(&extents)?, replay.total_bytes());
    ensure!(
        verified == total,
        "doppel holds {verified} bytes of {total}"
    );
    doppel.remove()?;
    source.stop()?;
    Ok(round)
}

fn ceiling_turn(host: &Host, replay: &Arc<Replay>) -> Result<Round> {
    let (mut source, path) = (
        Source::start(replay, None)?,
        host.disk.path().join("ceiling"),
    );
    let meter = Meter::settled(host, None, Vec::new())?;
    let mut start = meter.read()?;
    let copied = ceiling::run(&source, &path, Some(host.destination_cpus[0]))?;
    let (end, source_cpu) = (meter.read()?, source.stop()?);
    fs::remove_file(&path)?;
    start.at = end.at - copied.elapsed;
    let mut round = meter.round(replay.total_bytes(), &start, &end)?;
    let cpu = copied.process_cpu.saturating_sub(source_cpu).as_secs_f64();
    round.figures.cpu_sec_per_gb = Some(cpu * 1e9 / replay.total_bytes() as f64);
    round.figures.host_cpu_sec_per_gb = None;
    round.source_share =
        source_cpu.div_duration_f64(copied.elapsed) / host.source_cpus.len() as f64;
    Ok(round)
}
