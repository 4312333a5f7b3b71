//! The rows and the targets, as text.

use comfy_table::Table;
use comfy_table::presets::NOTHING;
use doppel_net::printable;

use super::{Figure, Row, range, rounded, targets, with_range};

/// Each column's heading and figure, and whether it shows the range.
const COLUMNS: &[(&str, Figure, bool)] = &[
    ("MB/S", |it| it.mb_per_sec, true),
    ("UNFLUSHED", |it| it.unflushed_mb_per_sec, false),
    ("CPU S/GB", |it| it.cpu_sec_per_gb, true),
    ("HOST S/GB", |it| it.host_cpu_sec_per_gb, false),
    ("RSS MB", |it| it.peak_rss_mb, false),
    ("P50 MS", |it| it.lag_p50_ms, false),
    ("P99 MS", |it| it.lag_p99_ms, true),
];

pub fn text(rows: &[Row]) -> String {
    let Some(first) = rows.first() else {
        return "Nothing was measured.".to_owned();
    };
    let mut notes = vec![
        format!("{}.", printable(&first.host)),
        format!(
            "Medians, with their range. Rounds: {}. UNFLUSHED is MB/s before the last sync. \
             HOST S/GB adds the kernel's own threads.",
            first.rounds.len()
        ),
    ];
    if let Some(link) = rows.iter().find_map(|row| row.link.as_ref()) {
        notes.push(format!(
            "The wan link has a round trip of {:.1} ms, and one bare connection ({}) carries {:.0} MB/s.",
            link.round_trip_ms,
            printable(&link.congestion_control),
            link.mb_per_sec
        ));
    }
    if let Some(tls) = rows.iter().find_map(|row| row.tls.as_ref()) {
        notes.push(format!(
            "In tls every system reads with {} and {}, and MirrorMaker writes in plaintext. \
             This kernel {} TLS of its own.",
            printable(&tls.protocol),
            printable(&tls.cipher),
            if tls.kernel_offers_tls {
                "offers"
            } else {
                "has no"
            }
        ));
    }
    [figures(rows), notes.join("\n"), verdicts(rows)].join("\n\n")
}

fn figures(rows: &[Row]) -> String {
    let mut table = Table::new();
    let headings = COLUMNS.iter().map(|column| column.0);
    let headings = ["SCENARIO", "SYSTEM"].into_iter().chain(headings);
    table.set_header(Vec::from_iter(headings.chain(["LIMIT"])));
    for row in rows {
        let mut cells = vec![row.scenario.to_string(), row.system.to_string()];
        for &(_, figure, shows_range) in COLUMNS {
            cells.push(match range(&row.rounds, figure) {
                Some(range) if shows_range => with_range(range),
                Some(range) => rounded(range.median),
                None => "-".to_owned(),
            });
        }
        cells.push(row.limit.to_string());
        table.add_row(cells);
    }
    table.load_preset(NOTHING).trim_fmt()
}

fn verdicts(rows: &[Row]) -> String {
    let mut table = Table::new();
    table.set_header(["DOPPEL OVER", "SCENARIO", "FIGURE", "RATIO", "TARGET", ""]);
    for target in targets::all() {
        let ratio = target.ratio(rows);
        table.add_row([
            target.peer.to_string(),
            target.scenario.to_string(),
            target.name.to_owned(),
            ratio.map_or("-".to_owned(), with_range),
            target.bound.to_string(),
            target.verdict(ratio).to_owned(),
        ]);
    }
    table.load_preset(NOTHING).trim_fmt()
}
