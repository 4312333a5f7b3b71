//! Bar charts in SVG. They have no background, and their colours read on white and on near-black.

use std::path::Path;

use anyhow::{Context, Result};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::{Figure, Row, range, rounded, targets};
use crate::compare::scenario::Scenario::{self, Bulk, Small, Tail, Tls, Wan, Wan1, Wide};
use crate::compare::systems::System;
use crate::spread::Spread;

const WIDTH: i32 = 720;
const BARS_FROM: i32 = 130;
const LONGEST_BAR: i32 = 480;
const TITLE_HEIGHT: i32 = 52;
const LEGEND_HEIGHT: i32 = 18;
const LINE_HEIGHT: i32 = 22;
const GROUP_GAP: i32 = 8;
const UNFLUSHED_OPACITY: f64 = 0.35;
const INK: RGBColor = RGBColor(0x76, 0x7d, 0x87);
const OURS: RGBColor = RGBColor(0x2f, 0x81, 0xf7);
const THEIRS: RGBColor = RGBColor(0x9a, 0xa3, 0xad);

struct Chart {
    file: &'static str,
    title: &'static str,
    figure: Figure,
    /// Whether a lighter bar goes on to the rate before the flush.
    shows_unflushed: bool,
    scenarios: &'static [Scenario],
}

const CHARTS: &[Chart] = &[
    Chart {
        file: "throughput.svg",
        title: "Catching up: MB a second, until durable (more is better)",
        figure: |it| it.mb_per_sec,
        shows_unflushed: true,
        scenarios: &[Bulk, Small, Wide],
    },
    Chart {
        file: "cpu.svg",
        title: "CPU seconds for each GB (less is better)",
        figure: |it| it.cpu_sec_per_gb,
        shows_unflushed: false,
        scenarios: &[Bulk, Small],
    },
    Chart {
        file: "memory.svg",
        title: "Peak resident MB (less is better)",
        figure: |it| it.peak_rss_mb,
        shows_unflushed: false,
        scenarios: &[Bulk, Wide],
    },
    Chart {
        file: "lag.svg",
        title: "p99 lag in ms, up to a consumer (less is better)",
        figure: |it| it.lag_p99_ms,
        shows_unflushed: false,
        scenarios: &[Tail],
    },
    Chart {
        file: "wan.svg",
        title: "Over a 100 ms round trip: MB a second (more is better)",
        figure: |it| it.mb_per_sec,
        shows_unflushed: true,
        scenarios: &[Wan, Wan1],
    },
    Chart {
        file: "tls.svg",
        title: "Reading over TLS: CPU seconds for each GB (less is better)",
        figure: |it| it.cpu_sec_per_gb,
        shows_unflushed: false,
        scenarios: &[Tls],
    },
];

/// Draws those charts for which there are rows.
pub fn draw_charts(rows: &[Row], folder: &Path) -> Result<()> {
    for chart in CHARTS {
        let notes = match chart.scenarios {
            [Tls] => verdicts(rows, Tls),
            _ => Vec::new(),
        };
        let rows = rows
            .iter()
            .filter(|it| chart.scenarios.contains(&it.scenario));
        let bars =
            Vec::from_iter(rows.filter_map(|it| Some((it, range(&it.rounds, chart.figure)?))));
        if !bars.is_empty() {
            let path = folder.join(chart.file);
            draw(chart, &bars, &notes, &path).with_context(|| format!("cannot draw {path:?}"))?;
        }
    }
    Ok(())
}

/// A line for each of a scenario's targets.
fn verdicts(rows: &[Row], scenario: Scenario) -> Vec<String> {
    let targets = targets::all().into_iter();
    let lines = targets.filter(|it| it.scenario == scenario).map(|target| {
        let ratio = target.ratio(rows);
        let (peer, bound, verdict) = (target.peer, target.bound, target.verdict(ratio));
        let ratio = ratio.map_or("-".to_owned(), |it| rounded(it.median));
        format!("doppel over {peer}: {ratio}. Target: {bound}, {verdict}.")
    });
    lines.collect()
}

fn draw(chart: &Chart, bars: &[(&Row, Spread)], notes: &[String], path: &Path) -> Result<()> {
    let groups = Vec::from_iter(bars.chunk_by(|a, b| a.0.scenario == b.0.scenario));
    let lines = (bars.len() + groups.len() + notes.len()) as i32;
    let unflushed = |row: &Row| (row.median.unflushed_mb_per_sec).filter(|_| chart.shows_unflushed);
    let has_unflushed = bars.iter().any(|bar| unflushed(bar.0).is_some());
    let top = TITLE_HEIGHT + LEGEND_HEIGHT * i32::from(has_unflushed);
    let height = top + lines * LINE_HEIGHT + groups.len() as i32 * GROUP_GAP;
    let area = SVGBackend::new(path, (WIDTH as u32, height as u32)).into_drawing_area();
    let write = |text: &str, at, size: u32, weight, side| {
        let style = ("sans-serif", size, weight).into_font().color(&INK);
        area.draw_text(text, &style.pos(Pos::new(side, VPos::Center)), at)
    };
    write(chart.title, (4, 14), 19, FontStyle::Bold, HPos::Left)?;
    let rounds = bars[0].0.rounds.len();
    let legend = format!("A bar is the median, and its thin line the range. Rounds: {rounds}.");
    write(&legend, (4, 34), 15, FontStyle::Normal, HPos::Left)?;
    if has_unflushed {
        let legend =
            "The lighter bar, and the figure in brackets, is the rate before the last flush.";
        write(
            legend,
            (4, 34 + LEGEND_HEIGHT),
            15,
            FontStyle::Normal,
            HPos::Left,
        )?;
    }

    let end = |row, range: &Spread| range.max.max(unflushed(row).unwrap_or(0.0));
    let longest = bars
        .iter()
        .map(|(row, range)| end(*row, range))
        .fold(f64::MIN_POSITIVE, f64::max);
    let x = |value: f64| BARS_FROM + ((value / longest).max(0.0) * f64::from(LONGEST_BAR)) as i32;
    let mut y = top + LINE_HEIGHT / 2;
    for group in groups {
        write(
            caption(group[0].0.scenario),
            (4, y),
            16,
            FontStyle::Bold,
            HPos::Left,
        )?;
        for (row, range) in group {
            y += LINE_HEIGHT;
            let (colour, weight) = match row.system {
                System::Doppel => (OURS.filled(), FontStyle::Bold),
                // An outline, since it is no product.
                System::Ceiling => (THEIRS.stroke_width(1), FontStyle::Normal),
                _ => (THEIRS.filled(), FontStyle::Normal),
            };
            write(
                &row.system.to_string(),
                (BARS_FROM - 8, y),
                16,
                weight,
                HPos::Right,
            )?;
            let corners = [
                (BARS_FROM, y - 8),
                (x(range.median).max(BARS_FROM + 1), y + 8),
            ];
            area.draw(&Rectangle::new(corners, colour))?;
            let mut label = rounded(range.median);
            if let Some(rate) = unflushed(row) {
                let corners = [(x(range.median), y - 8), (x(rate), y + 8)];
                let lighter = colour.color.mix(UNFLUSHED_OPACITY).filled();
                area.draw(&Rectangle::new(corners, lighter))?;
                label += &format!(" ({})", rounded(rate));
            }
            area.draw(&PathElement::new(
                [(x(range.min), y), (x(range.max), y)],
                INK.stroke_width(2),
            ))?;
            write(&label, (x(end(row, range)) + 8, y), 16, weight, HPos::Left)?;
        }
        y += LINE_HEIGHT + GROUP_GAP;
    }
    for note in notes {
        write(note, (4, y), 15, FontStyle::Normal, HPos::Left)?;
        y += LINE_HEIGHT;
    }
    Ok(area.present()?)
}

fn caption(scenario: Scenario) -> &'static str {
    match scenario {
        Bulk | Tls => "1 KB records in large lz4 batches",
        Small => "100-byte records in 16 KiB batches",
        Wide => "1 KB records, among many idle partitions",
        Tail => "1,000 records a second",
        Wan1 => "1 partition",
        _ => "16 partitions",
    }
}
