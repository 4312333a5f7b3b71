//! Names what limited a run. docs/bench.md has these rules as a table.

use serde::Serialize;

use super::pass::Pass;

/// What is busy for this share of a run, or reaches this share of its cap, is at its limit.
pub(super) const SATURATED: f64 = 0.85;
/// A node that leaves data unread for this much more of the time than it computes is waiting.
const WAITING: f64 = 0.25;
/// A CPU that spends this share on something else is not the node's.
const SHARED: f64 = 0.25;
/// Most of a Kafka broker's default send buffer, which is all that one round trip can carry.
const WINDOW_BYTES: f64 = 64.0 * 1024.0;
const LONG_ROUND_TRIP_MS: f64 = 1.0;
/// A run that catches up sooner is mostly its start.
const SHORTEST_SECONDS: f64 = 0.3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Cause {
    MaxRate,
    ShardCpu,
    Disk,
    Network,
    Source,
    Unknown,
}

/// The figures that the verdict rests on. Shares are of the run's time, from 0 to 1.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Signs {
    share_of_max_rate: Option<f64>,
    busiest_shard: f64,
    /// The busiest of the shards' CPUs, whoever used it.
    busiest_cpu: f64,
    /// What the node's other threads used: the control core, and io_uring's workers.
    other_threads: f64,
    unread: Option<f64>,
    disk_busy: Option<f64>,
    /// Of the made-up source.
    source_busy: Option<f64>,
    interface_busy: Option<f64>,
    round_trip_ms: Option<f64>,
    /// On each connection.
    bytes_per_round_trip: Option<f64>,
    caught_up_after_seconds: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Limit {
    pub limited_by: Cause,
    pub limit_reason: String,
    evidence: Signs,
}

impl Limit {
    pub fn of(pass: &Pass, max_rate: Option<u64>) -> Self {
        let (mirrored, evidence, link) = (&pass.mirrored, &pass.evidence, pass.link.as_ref());
        let shards = || mirrored.shards.iter().map(|shard| shard.cpu);
        let share = |time: std::time::Duration| time.div_duration_f64(mirrored.elapsed);
        let cpus = evidence.cpus_busy.iter().copied();
        let signs = Signs {
            share_of_max_rate: max_rate.map(|most| pass.bytes_per_sec() / most as f64),
            busiest_shard: share(shards().max().unwrap_or_default()).min(1.0),
            busiest_cpu: evidence.share(cpus.max().unwrap_or_default()),
            other_threads: share(mirrored.cpu.saturating_sub(shards().sum())),
            unread: evidence.unread_share(),
            disk_busy: evidence.disk_busy.map(|busy| evidence.share(busy)),
            source_busy: pass.served.map(|(cpu, _)| share(cpu)),
            interface_busy: (link.and(evidence.interface_busy)).map(|busy| evidence.share(busy)),
            round_trip_ms: link.map(|link| link.round_trip.as_secs_f64() * 1e3),
            bytes_per_round_trip: link.map(|link| {
                pass.bytes_per_sec() * link.round_trip.as_secs_f64() / link.connections as f64
            }),
            caught_up_after_seconds: pass.caught_up.then_some(mirrored.elapsed.as_secs_f64()),
        };
        let (limited_by, limit_reason) = signs.verdict();
        Self {
            limited_by,
            limit_reason,
            evidence: signs,
        }
    }
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::MaxRate => "--max-rate",
            Self::ShardCpu => "shard CPU",
            Self::Disk => "the disk",
            Self::Network => "the network",
            Self::Source => "the source",
            Self::Unknown => "nothing that shows",
        }
    }
}

impl Signs {
    #[rustfmt::skip]
    fn verdict(&self) -> (Cause, String) {
        let percent = |share: f64| format!("{:.0}%", share * 100.0);
        let saturated = |share: Option<f64>| share.filter(|&it| it >= SATURATED).map(percent);
        let shard = percent(self.busiest_shard);
        if let Some(seconds) = self.caught_up_after_seconds.filter(|&it| it < SHORTEST_SECONDS) {
            return (Cause::Unknown, format!(
                "All was mirrored in {seconds:.2} s, which is too short to tell. Mirror more data."));
        }
        if let Some(share) = saturated(self.share_of_max_rate) {
            return (Cause::MaxRate, format!("The mirror ran at {share} of it."));
        }
        if let Some(cpu) = saturated(Some(self.busiest_cpu.max(self.busiest_shard))) {
            let others = self.busiest_cpu - self.busiest_shard - self.other_threads;
            let remedy = match others >= SHARED {
                true => "Other programs or the kernel took the rest; give the node CPUs of its own.",
                false => "More shards can help, if there are CPUs and partitions for them.",
            };
            return (Cause::ShardCpu, format!(
                "A shard's CPU was busy {cpu} of the time, and the busiest shard {shard}. {remedy}"));
        }
        if let Some(share) = saturated(self.source_busy) {
            return (Cause::Source, format!(
                "The made-up source was busy {share} of the time, so the node can do more than this."));
        }
        if let Some(unread) = self.unread.filter(|it| it - self.busiest_shard >= WAITING) {
            return (Cause::Disk, format!(
                "Data lay unread in a socket {} of the time, while the busiest shard was busy {shard}.",
                percent(unread)));
        }
        if let Some(share) = saturated(self.interface_busy) {
            return (Cause::Network, format!("An interface received at {share} of its speed."));
        }
        if let Some(share) = saturated(self.disk_busy) {
            return (Cause::Disk, format!(
                "It had requests in flight {share} of the time, while the busiest shard was busy {shard}."));
        }
        match self.round_trip_ms.zip(self.bytes_per_round_trip) {
            Some((ms, bytes)) if ms >= LONG_ROUND_TRIP_MS && bytes >= WINDOW_BYTES => (Cause::Network, format!(
                "The node was waiting for data, and each connection carried {:.0} kB in a round trip of \
                 {ms:.1} ms. Try more --fetchers, or a larger socket.send.buffer.bytes at the source.",
                bytes / 1e3)),
            Some((ms, _)) => (Cause::Source, format!(
                "The node was waiting for data, with its busiest shard busy {shard} of the time, and a \
                 round trip of {ms:.1} ms does not explain that. A quota, or a slow link on the way, looks the same.")),
            None => (Cause::Unknown, format!(
                "The busiest shard was busy {shard} of the time, and nothing else was near its limit. \
                 More --fetchers may fill the gaps.")),
        }
    }
}

#[test]
fn each_limit_is_named_from_its_own_signs() {
    let cause = |change: fn(&mut Signs)| {
        let mut signs = Signs {
            busiest_shard: 0.4,
            busiest_cpu: 0.5,
            unread: Some(0.4),
            disk_busy: Some(0.3),
            round_trip_ms: Some(0.2),
            bytes_per_round_trip: Some(90_000.0),
            ..Signs::default()
        };
        change(&mut signs);
        signs.verdict().0
    };
    assert_eq!(cause(|_| {}), Cause::Source);
    assert_eq!(
        cause(|it| it.share_of_max_rate = Some(0.97)),
        Cause::MaxRate
    );
    assert_eq!(cause(|it| it.share_of_max_rate = Some(0.5)), Cause::Source);
    assert_eq!(
        cause(|it| (it.busiest_cpu, it.unread) = (0.99, Some(1.0))),
        Cause::ShardCpu
    );
    assert_eq!(cause(|it| it.unread = Some(0.9)), Cause::Disk);
    assert_eq!(cause(|it| it.disk_busy = Some(0.95)), Cause::Disk);
    assert_eq!(cause(|it| it.interface_busy = Some(0.93)), Cause::Network);
    assert_eq!(cause(|it| it.round_trip_ms = Some(100.0)), Cause::Network);
    assert_eq!(cause(|it| it.round_trip_ms = None), Cause::Unknown);
    assert_eq!(
        cause(|it| (it.round_trip_ms, it.source_busy) = (None, Some(0.9))),
        Cause::Source
    );
    assert_eq!(
        cause(|it| it.caught_up_after_seconds = Some(0.05)),
        Cause::Unknown
    );
}
