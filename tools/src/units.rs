//! Numbers as people read them.

use std::time::Duration;

/// Sizes on the command line are decimal, as rates usually are.
pub const MB: u64 = 1_000_000;

/// `1 topic`, `2 topics`, `3 batches`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or_default() {
        1 => format!("1 {noun}"),
        number if noun.ends_with("ch") => format!("{number} {noun}es"),
        number => format!("{number} {noun}s"),
    }
}

pub fn size(bytes: u64) -> String {
    match bytes {
        0..1_000 => format!("{bytes} B"),
        1_000..MB => format!("{:.1} kB", bytes as f64 / 1e3),
        MB..1_000_000_000 => format!("{:.1} MB", bytes as f64 / 1e6),
        _ => format!("{:.2} GB", bytes as f64 / 1e9),
    }
}

pub fn rate(bytes: u64, took: Duration) -> String {
    format!(
        "{}/s",
        size((bytes as f64 / took.as_secs_f64().max(1e-6)) as u64)
    )
}

/// A span of time as one word. Clocks differ, so a negative span counts as none.
pub fn span(ms: i64) -> String {
    let seconds = ms / 1000;
    match seconds {
        ..=0 => format!("{}ms", ms.max(0)),
        1..60 => format!("{seconds}.{}s", ms % 1000 / 100),
        60..3600 => format!("{}m{}s", seconds / 60, seconds % 60),
        3600..86_400 => format!("{}h{}m", seconds / 3600, seconds % 3600 / 60),
        _ => format!("{}d{}h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}

pub fn age(at_ms: i64, now_ms: i64) -> String {
    span(now_ms.saturating_sub(at_ms))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_use_the_largest_units_that_fit() {
        let spans = [-5000, 999, 1_250, 61_000, 3_660_000, 90_000_000].map(span);
        assert_eq!(spans, ["0ms", "999ms", "1.2s", "1m1s", "1h1m", "1d1h"]);
    }

    #[test]
    fn sizes_are_decimal() {
        let sizes = [999, 1_500, 500 * MB, 2_500 * MB].map(size);
        assert_eq!(sizes, ["999 B", "1.5 kB", "500.0 MB", "2.50 GB"]);
    }

    #[test]
    fn only_one_is_singular() {
        assert_eq!(
            [count(0, "topic"), count(1, "topic"), count(2, "batch")],
            ["0 topics", "1 topic", "2 batches"]
        );
    }
}
