//! A benchmark's report as people read it.

use std::fmt::{self, Formatter};

use doppel_net::printable;

use super::BenchReport;
use super::report::Speed;
use super::sweep::{NEAR_ENOUGH, Sweep};
use crate::spread::Spread;

impl fmt::Display for BenchReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.heading(f)?;
        self.figures(f)?;
        match self.lag.lag {
            Some(lag) => writeln!(
                f,
                "\nLag in ms: p50 {:.2}, p99 {:.2}, p99.9 {:.2}, max {:.2}, of {} samples\n  That is {}.",
                lag.p50_ms, lag.p99_ms, lag.p999_ms, lag.max_ms, lag.samples, self.lag.lag_note
            )?,
            None => writeln!(f, "\nLag is unknown: {}.", printable(&self.lag.lag_note))?,
        }
        writeln!(f, "\nshard  CPU  MB a second  busy")?;
        for load in &self.shard_load {
            let cpu = load.cpu.map_or("-".into(), |cpu| cpu.to_string());
            let (shard, rate, percent) = (load.shard.0, load.mb_per_sec, load.busy * 100.0);
            writeln!(f, "{shard:<7}{cpu:<5}{rate:<13.1}{percent:.0}%")?;
        }
        let (cause, reason) = (self.limit.limited_by.name(), &self.limit.limit_reason);
        writeln!(f, "\nLimited by {cause}.\n  {reason}")?;
        if !self.notes.is_empty() {
            writeln!(f, "\n{}", self.notes.join("\n"))?;
        }
        self.sweep.iter().try_for_each(|sweep| sweep.fmt(f))
    }
}

impl BenchReport {
    fn heading(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:.1} MB in {:.1} s",
            self.bytes as f64 / 1e6,
            self.seconds
        )?;
        if let Some(source) = &self.source {
            write!(f, " from {}", printable(source))?;
        }
        if let Some(bytes) = self.batch_bytes {
            write!(f, ", in batches of {bytes} bytes")?;
        }
        let (partitions, shape) = (self.partitions, &self.shape);
        writeln!(
            f,
            "; partitions: {partitions}; shards: {}, on CPUs {:?}; fetchers: {}",
            shape.shards, shape.cpus, shape.fetchers
        )?;
        writeln!(f, "Median (range); runs: {}\n", self.runs)
    }

    fn figures(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut line = |name: &str, ours: &str, bare: &str| {
            writeln!(f, "{}", format!("{name:<26}{ours:<27} {bare}").trim_end())
        };
        let bare = self.ceiling.as_ref();
        line("", "doppel", bare.map_or("", |_| "ceiling"))?;
        let both =
            |figure: fn(&Speed) -> Option<Spread>| (figure(&self.doppel), bare.and_then(figure));
        for (name, decimals, (ours, bare)) in [
            (
                "MB a second",
                1,
                both(|it| Some(it.gb_per_second.times(1e3))),
            ),
            ("share of the ceiling", 2, (self.ratio, None)),
            (
                "CPU seconds a GB",
                2,
                both(|it| Some(it.cpu_seconds_per_gb)),
            ),
            ("peak resident MB", 0, (Some(self.peak_resident_mb), None)),
            (
                "bytes copied a byte",
                3,
                (Some(self.copied_bytes_per_byte), None),
            ),
            (
                "bytes fetched a byte",
                3,
                (self.served_bytes_per_byte, None),
            ),
            ("source's share of a CPU", 2, both(|it| it.source_load)),
        ] {
            if let Some(ours) = ours {
                let bare = bare.map(|bare| bare.text(decimals)).unwrap_or_default();
                line(name, &ours.text(decimals), &bare)?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Sweep {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "\nshards  fetchers  MB a second  CPU seconds a GB  limited by"
        )?;
        for it in &self.trials {
            writeln!(
                f,
                "{:<8}{:<10}{:<13.1}{:<18.2}{}",
                it.shards,
                it.fetchers,
                it.mb_per_sec,
                it.cpu_sec_per_gb,
                it.limited_by.name()
            )?;
        }
        let (percent, lines) = ((1.0 - NEAR_ENOUGH) * 100.0, self.settings.join("\n"));
        writeln!(
            f,
            "\n# The fewest that came within {percent:.0}% of the fastest\n{lines}"
        )
    }
}
