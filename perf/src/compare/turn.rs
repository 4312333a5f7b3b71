//! One system's turn. The clock runs from the source's first read of the topic until the whole copy
//! is on the destination's disk.

use std::fs;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::host::Host;
use super::logs::Logs;
use super::meter::Meter;
use super::patience::{PATIENCE, check_interrupt};
use super::report::Round;
use super::scenario::Topic;
use super::source::Source;
use super::systems::Destination;
use crate::ceiling::{BrokerCopy, run_from_broker};
use crate::node::sync_file_system;
use crate::tail::{Tail, TailOptions};

/// Asking costs the destination CPU time, so it is asked seldom until the end is near.
const SLOWEST_POLL: Duration = Duration::from_millis(100);
const FIRST_POLL: Duration = Duration::from_millis(25);
const FASTEST_POLL: Duration = Duration::from_millis(3);

const TAIL_REQUESTS_PER_SEC: u32 = 250;
const TAIL_RECORDS_PER_REQUEST: usize = 4;
/// The JIT compilers count calls, so a warm-up makes more of them.
const WARM_UP_REQUESTS_PER_SEC: u32 = 2000;
const TAIL_LEAD_IN: Duration = Duration::from_millis(500);

pub struct Turn<'a> {
    pub host: &'a Host,
    pub source: &'a mut Source,
    pub topic: &'a Topic,
    pub idle: &'a [Topic],
    /// A warm-up's figures are dropped, and its copy is not compared.
    pub warm_up: bool,
}

impl<'a> Turn<'a> {
    pub fn catch_up(self, destination: &mut dyn Destination) -> Result<Round> {
        let (topic, unit) = (self.topic, destination.keeps());
        let bytes = self.source.stored_bytes(topic)?;
        let expected = self.source.digests(topic, unit)?;
        let extents = self.source.extents(topic).to_vec();
        destination.prepare(self.source, self.idle)?;
        let encrypted_before = self.source.bytes_sent_over_tls()?;
        let meter = self.settled_meter(destination.pids())?;
        let mut logs = Logs::at(&destination.address())?;

        let segments = self.source.first_segments(topic);
        let (start, (readable_at, end)) = meter.at_first_read(&segments, || {
            destination.begin(self.source, topic, self.idle)?;
            wait_for_records(&mut logs, topic, extents.iter().map(|it| it.end.0).sum())?;
            let readable_at = Instant::now();
            sync_file_system(self.host.disk.path())?;
            Ok((readable_at, meter.read()?))
        })?;
        let mut round = meter.round(bytes, &start, &end)?;
        let unflushed = (readable_at - start.at).as_secs_f64();
        round.figures.unflushed_mb_per_sec =
            (unflushed > 0.0).then(|| bytes as f64 / 1e6 / unflushed);

        if let Some((before, after)) = encrypted_before.zip(self.source.bytes_sent_over_tls()?) {
            let encrypted = after - before;
            ensure!(
                encrypted >= bytes,
                "it read only {encrypted} bytes of {bytes} over TLS"
            );
        }
        if !self.warm_up {
            let found = logs.digests(&extents, unit)?;
            for (extent, (found, expected)) in extents.iter().zip(found.iter().zip(&expected)) {
                ensure!(
                    found == expected,
                    "its copy of {}-{} is not the source's: {found:?}, not {expected:?}",
                    extent.topic,
                    extent.partition
                );
            }
        }
        destination.clear(self.source, topic)?;
        Ok(round)
    }

    pub fn ceiling(self, connections: usize) -> Result<Round> {
        let bytes = self.source.stored_bytes(self.topic)?;
        let meter = self.settled_meter(Vec::new())?;
        let copy = BrokerCopy {
            extents: self.source.extents(self.topic),
            bytes,
            connections,
            receive_buffer_bytes: None,
            cpu: Some(self.host.destination_cpus[0]),
        };
        let path = self.host.disk.path().join("ceiling");
        let copied = meter.at_first_read(&self.source.first_segments(self.topic), || {
            Ok((run_from_broker(copy, &path)?, meter.read()?))
        });
        let removed = fs::remove_file(&path);
        let (start, (copied, end)) = copied?;
        removed?;
        ensure!(
            copied.bytes == bytes,
            "it took {} bytes of the source's {bytes}",
            copied.bytes
        );
        meter.round(bytes, &start, &end)
    }

    /// The topic is new and empty.
    pub fn tail(self, destination: &mut dyn Destination, length: Duration) -> Result<Round> {
        destination.prepare(self.source, self.idle)?;
        destination.begin(self.source, self.topic, self.idle)?;
        let (from, to) = (self.source.address(), destination.address());
        let mut options = TailOptions {
            requests_per_sec: TAIL_REQUESTS_PER_SEC,
            records_per_request: TAIL_RECORDS_PER_REQUEST,
            warm_up: TAIL_LEAD_IN,
            patience: PATIENCE,
            ..TailOptions::new(&from, &to, &self.topic.name)
        };
        // Once these records have arrived, the system has started.
        Tail::start(&options)?.finish()?;
        let meter = self.settled_meter(destination.pids())?;

        if self.warm_up {
            options.requests_per_sec = WARM_UP_REQUESTS_PER_SEC;
        }
        let probe = Tail::start(&options)?;
        let start = meter.read()?;
        while start.at.elapsed() < length {
            check_interrupt()?;
            thread::sleep(SLOWEST_POLL);
        }
        let end = meter.read()?;
        let lag = probe.finish()?.lag()?;
        let mut round = meter.round(lag.samples * options.value_bytes as u64, &start, &end)?;
        (round.figures.lag_p50_ms, round.figures.lag_p99_ms) = (Some(lag.p50_ms), Some(lag.p99_ms));
        destination.clear(self.source, self.topic)?;
        Ok(round)
    }

    fn settled_meter(&self, destination: Vec<u32>) -> Result<Meter<'a>> {
        Meter::settled(self.host, Some(self.source.pid()), destination)
    }
}

fn wait_for_records(logs: &mut Logs, topic: &Topic, records: i64) -> Result<()> {
    let (mut held, mut first_at, mut progressed_at) = (0, None, Instant::now());
    loop {
        let now: i64 = logs.ends(topic)?.iter().sum();
        ensure!(now <= records, "it holds {now} records of {records}");
        if now == records {
            return Ok(());
        }
        if now > held {
            (held, progressed_at) = (now, Instant::now());
            first_at.get_or_insert(progressed_at);
        }
        ensure!(
            progressed_at.elapsed() < PATIENCE,
            "it stopped after {held} records of {records}"
        );
        check_interrupt()?;
        let left = |since: Instant| {
            since
                .elapsed()
                .mul_f64((records - held) as f64 / held as f64)
        };
        let pause = first_at.map_or(FIRST_POLL, |since| left(since) / 3);
        thread::sleep(pause.clamp(FASTEST_POLL, SLOWEST_POLL));
    }
}
