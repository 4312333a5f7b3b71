//! Prometheus's text format, version 0.0.4.
//!
//! No crate is used, because `prometheus-client` writes only OpenMetrics, which `promtool check metrics`
//! does not read, and `prometheus` allocates for each label of each of tens of thousands of series.

use std::fmt::Write;
use std::time::Duration;

use doppel_runtime::Distribution;

use super::Metric;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Counter,
    Gauge,
    Histogram,
}

impl Kind {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Counter => "counter",
            Self::Gauge => "gauge",
            Self::Histogram => "histogram",
        }
    }
}

pub(super) trait Number {
    fn write_to(self, text: &mut String);
}

macro_rules! whole_numbers {
    ($($kind:ty),*) => {$(
        impl Number for $kind {
            fn write_to(self, text: &mut String) {
                text.push_str(itoa::Buffer::new().format(self));
            }
        }
    )*};
}
whole_numbers!(i64, u64, usize);

impl Number for bool {
    fn write_to(self, text: &mut String) {
        text.push(if self { '1' } else { '0' });
    }
}

/// In seconds.
impl Number for Duration {
    fn write_to(self, text: &mut String) {
        match self.is_zero() {
            true => text.push('0'),
            false => write!(text, "{}", self.as_secs_f64()).expect("a string takes any text"),
        }
    }
}

/// What is unknown must not pass for 0, and makes a sum unknown too.
impl<N: Number> Number for Option<N> {
    fn write_to(self, text: &mut String) {
        match self {
            Some(number) => number.write_to(text),
            None => text.push_str("NaN"),
        }
    }
}

/// The lines of one metric. Without a sample it has none.
pub(super) struct Samples<'a> {
    metric: &'a Metric,
    text: &'a mut String,
    has_header: bool,
}

impl<'a> Samples<'a> {
    pub(super) fn of(metric: &'a Metric, text: &'a mut String) -> Self {
        Self {
            metric,
            text,
            has_header: false,
        }
    }

    pub(super) fn put(&mut self, labels: &[&str], value: impl Number) {
        self.line("", labels, None, value);
    }

    pub(super) fn put_histogram(&mut self, labels: &[&str], times: &Distribution) {
        for (bound, count) in Distribution::BOUNDS_MICROS.into_iter().zip(times.within) {
            let bound = (bound as f64 / 1e6).to_string();
            self.line("_bucket", labels, Some(&bound), count);
        }
        self.line("_bucket", labels, Some("+Inf"), times.count);
        self.line("_sum", labels, None, times.sum);
        self.line("_count", labels, None, times.count);
    }

    /// For a metric whose last label is the partition. The start of the line is made once for them all.
    pub(super) fn put_partitions<N: Number>(
        &mut self,
        labels: &[&str],
        partitions: impl Iterator<Item = (i32, N)>,
    ) {
        self.write_header();
        let mut start = String::new();
        write_series(&mut start, self.metric, "", &[labels, &[""]].concat(), None);
        let (start, mut digits) = (start.trim_end_matches("\"} "), itoa::Buffer::new());
        for (index, value) in partitions {
            self.text.push_str(start);
            self.text.push_str(digits.format(index));
            self.text.push_str("\"} ");
            value.write_to(self.text);
            self.text.push('\n');
        }
    }

    fn line(&mut self, suffix: &str, labels: &[&str], bound: Option<&str>, value: impl Number) {
        self.write_header();
        write_series(self.text, self.metric, suffix, labels, bound);
        value.write_to(self.text);
        self.text.push('\n');
    }

    fn write_header(&mut self) {
        if !std::mem::replace(&mut self.has_header, true) {
            let Metric {
                name, kind, help, ..
            } = *self.metric;
            self.text.extend(["# HELP ", name, " ", help, "\n"]);
            self.text.extend(["# TYPE ", name, " ", kind.name(), "\n"]);
        }
    }
}

/// A line up to its value.
fn write_series(
    text: &mut String,
    metric: &Metric,
    suffix: &str,
    labels: &[&str],
    bound: Option<&str>,
) {
    assert_eq!(labels.len(), metric.labels.len(), "{}", metric.name);
    text.extend([metric.name, suffix]);
    let mut opening = "{";
    let pairs = metric.labels.iter().copied().zip(labels.iter().copied());
    for (name, value) in pairs.chain(bound.map(|it| ("le", it))) {
        text.extend([std::mem::replace(&mut opening, ","), name, "=\""]);
        push_escaped(text, value);
        text.push('"');
    }
    text.push_str(if opening == "{" { " " } else { "} " });
}

fn push_escaped(text: &mut String, value: &str) {
    match value.bytes().any(|it| matches!(it, b'\\' | b'"' | b'\n')) {
        true => {
            text.push_str(&(value.replace('\\', r"\\").replace('"', "\\\"")).replace('\n', r"\n"))
        }
        false => text.push_str(value),
    }
}

#[test]
fn a_label_stays_text_and_an_unknown_value_is_not_a_number() {
    let metric = super::metric(Kind::Gauge, "m", &["a", "b"], "Help.", |_, _| {});
    let mut text = String::new();
    let mut samples = Samples::of(&metric, &mut text);
    samples.put(&["x\"} 1\nm{\\", ""], Some(Duration::from_millis(1500)));
    samples.put(&["y", "ü"], None::<i64>);
    samples.put_partitions(&["z"], [(7, true), (8, false)].into_iter());
    let lines = [
        "# HELP m Help.",
        "# TYPE m gauge",
        r#"m{a="x\"} 1\nm{\\",b=""} 1.5"#,
        r#"m{a="y",b="ü"} NaN"#,
        r#"m{a="z",b="7"} 1"#,
        r#"m{a="z",b="8"} 0"#,
    ];
    assert_eq!(Vec::from_iter(text.lines()), lines);
}
