//! A node's settings for share groups, and what holds for one group.

use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;

use super::declaration::Kind::Int;
use super::declaration::{INT_MAX, Setting};
use super::values::Values;
use super::{Bounded, SettingsError};

#[derive(Clone, Debug)]
pub struct ShareSettings {
    pub session_timeout_ms: Bounded,
    pub heartbeat_interval_ms: Bounded,
    pub lock_duration_ms: Bounded,
    pub delivery_limit: Bounded,
    pub record_locks: Bounded,
    pub members: usize,
    pub sessions: usize,
}

/// How one group's records are delivered, by its own settings and the node's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShareTerms {
    pub lock_duration: Duration,
    pub delivery_limit: u8,
    /// How far past the start offset records are delivered.
    pub record_locks: i64,
    pub offset_reset: OffsetReset,
    pub is_read_committed: bool,
    pub may_renew: bool,
}

/// Where a share group begins in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetReset {
    Earliest,
    Latest,
    Back { ms: i64 },
}

impl OffsetReset {
    /// A duration is of ISO 8601, with the units that Java takes.
    pub(super) fn parse(text: &str) -> Option<Self> {
        static DURATION: LazyLock<Regex> = LazyLock::new(|| {
            let time = r"(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:[.,]\d{0,9})?)S)?)?";
            Regex::new(&format!(r"(?i-u)^P(?:(\d+)D)?{time}$")).expect("it is valid")
        });
        let duration = match text {
            "earliest" => return Some(Self::Earliest),
            "latest" => return Some(Self::Latest),
            _ => text.strip_prefix("by_duration:")?,
        };
        let is_bare = duration.ends_with(['P', 'p', 'T', 't']);
        let parts = DURATION.captures(duration).filter(|_| !is_bare)?;
        let parts = parts.iter().skip(1).zip([86_400.0, 3600.0, 60.0, 1.0]);
        let seconds = parts.filter_map(|(part, unit)| {
            Some(part?.as_str().replace(',', ".").parse::<f64>().ok()? * unit)
        });
        let ms = (seconds.sum::<f64>() * 1000.0).round() as i64;
        Some(Self::Back { ms })
    }
}

impl ShareSettings {
    pub(super) fn read(values: &Values) -> Result<Self, SettingsError> {
        let (session_timeout_ms, heartbeat_interval_ms) = Bounded::of_sessions(
            values,
            "group.share.session.timeout.ms",
            "group.share.heartbeat.interval.ms",
        )?;
        // Kafka 4.1 has no bounds for the counts, and its files must still do.
        let count = |key| {
            let (default, [min, max]) = (values.get(key), Bounded::keys(key));
            let allowed =
                values.get::<i32>(&min).min(default)..=values.get::<i32>(&max).max(default);
            Bounded { default, allowed }
        };
        Ok(Self {
            session_timeout_ms,
            heartbeat_interval_ms,
            lock_duration_ms: Bounded::read(values, "group.share.record.lock.duration.ms")?,
            delivery_limit: count("group.share.delivery.count.limit"),
            record_locks: count("group.share.partition.max.record.locks"),
            members: values.get("group.share.max.size"),
            sessions: values.get("group.share.max.share.sessions"),
        })
    }
}

#[rustfmt::skip]
pub(super) fn declarations() -> Vec<Setting> {
    vec![
        Setting::new("group.share.session.timeout.ms", Int(1, INT_MAX), 45_000,
            "How long a member of a share group may be silent before it is removed."),
        Setting::new("group.share.min.session.timeout.ms", Int(1, INT_MAX), 45_000,
            "The least `share.session.timeout.ms` of a group."),
        Setting::new("group.share.max.session.timeout.ms", Int(1, INT_MAX), 60_000,
            "The greatest `share.session.timeout.ms` of a group."),
        Setting::new("group.share.heartbeat.interval.ms", Int(1, INT_MAX), 5000,
            "How often a member of a share group is told to send a heartbeat."),
        Setting::new("group.share.min.heartbeat.interval.ms", Int(1, INT_MAX), 5000,
            "The least `share.heartbeat.interval.ms` of a group."),
        Setting::new("group.share.max.heartbeat.interval.ms", Int(1, INT_MAX), 15_000,
            "The greatest `share.heartbeat.interval.ms` of a group."),
        Setting::new("group.share.record.lock.duration.ms", Int(1000, 3_600_000), 30_000,
            "How long a member may hold a record before it is delivered again."),
        Setting::new("group.share.min.record.lock.duration.ms", Int(1000, 30_000), 15_000,
            "The least `share.record.lock.duration.ms` of a group."),
        Setting::new("group.share.max.record.lock.duration.ms", Int(30_000, 3_600_000), 60_000,
            "The greatest `share.record.lock.duration.ms` of a group."),
        Setting::new("group.share.delivery.count.limit", Int(2, 10), 5,
            "How often a record is delivered to a share group before it is given up on."),
        Setting::new("group.share.min.delivery.count.limit", Int(2, 5), 2,
            "The least `share.delivery.count.limit` of a group."),
        Setting::new("group.share.max.delivery.count.limit", Int(5, 25), 10,
            "The greatest `share.delivery.count.limit` of a group."),
        Setting::new("group.share.partition.max.record.locks", Int(100, 10_000), 2000,
            "How far past a share group's start offset a partition's records are delivered."),
        Setting::new("group.share.min.partition.max.record.locks", Int(100, 2000), 100,
            "The least `share.partition.max.record.locks` of a group."),
        Setting::new("group.share.max.partition.max.record.locks", Int(2000, 10_000), 4000,
            "The greatest `share.partition.max.record.locks` of a group."),
        Setting::new("group.share.max.size", Int(1, 1000), 200,
            "The most members of a share group."),
        Setting::new("group.share.max.share.sessions", Int(1, INT_MAX), 2000,
            "The most share sessions of the node. A member has one with each node that it reads from."),
    ]
}

#[test]
fn a_duration_is_read_as_java_reads_it() {
    let back = |text: &str| match OffsetReset::parse(&format!("by_duration:{text}"))? {
        OffsetReset::Back { ms } => Some(ms),
        other => panic!("{other:?}"),
    };
    assert_eq!(back("P1DT2H3M4.5S"), Some(93_784_500));
    assert_eq!(back("pt90m"), Some(5_400_000));
    assert_eq!(back(&format!("P{}D", "9".repeat(30))), Some(i64::MAX));
    for bad in [
        "", "P", "PT", "P1DT", "1h", "-PT1H", "P1W", "PT1S1M", "PT１S",
    ] {
        assert_eq!(back(bad), None, "{bad}");
    }
}
