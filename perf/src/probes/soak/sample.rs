//! What a node holds at one moment, and the rule by which that is flat.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fmt, fs};

use anyhow::Result;
use doppel_harness::Node;

use crate::figure::Figure;
use crate::usage::{anonymous_bytes, descriptors, mappings, resident_bytes, threads};

/// Each measure, and how many times its mean in the second quarter of a run its mean in the last
/// may be. The first quarter is for filling up. Means, since all but memory rise and fall with the
/// segments.
const MEASURES: [(&str, f64); 7] = [
    ("MB resident", 1.05),
    ("MB anonymous", 1.05),
    ("descriptors", 1.1),
    ("mappings", 1.1),
    ("threads", 1.1),
    ("MB on disk", 1.1),
    ("files", 1.1),
];

/// In the order of [`MEASURES`].
pub struct Sample([f64; MEASURES.len()]);

impl Sample {
    pub fn of(node: &Node) -> Result<Self> {
        let (pid, (bytes, files)) = (node.pid(), disk_use(node.data_dir()));
        Ok(Self([
            resident_bytes(pid)? as f64 / 1e6,
            anonymous_bytes(pid)? as f64 / 1e6,
            descriptors(pid)? as f64,
            mappings(pid)? as f64,
            threads(pid)? as f64,
            bytes as f64 / 1e6,
            files as f64,
        ]))
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |(value, (name, _)): (&f64, &(&str, f64))| match name.starts_with("MB") {
            true => format!("{value:.1} {name}"),
            false => format!("{value} {name}"),
        };
        f.write_str(&Vec::from_iter(self.0.iter().zip(&MEASURES).map(part)).join(", "))
    }
}

/// Allocated bytes, and files. Any of them may go while they are counted.
fn disk_use(folder: &Path) -> (u64, u64) {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let uses = entries.map(|entry| match entry.metadata() {
        Ok(found) if found.is_dir() => disk_use(&entry.path()),
        Ok(found) => (found.blocks() * 512, 1),
        Err(_) => (0, 0),
    });
    uses.fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1))
}

/// The second and the last. Neither is empty, unless `all` is.
pub fn quarters<T>(all: &[T]) -> [&[T]; 2] {
    [1, 3].map(|it| &all[all.len() * it / 4..(all.len() * (it + 1)).div_ceil(4)])
}

/// For at least one pair of samples, of the source and of the mirror, evenly spread over a run.
pub fn figures(samples: &[[Sample; 2]], is_judged: bool) -> Vec<Figure> {
    let quarters = quarters(samples);
    let mut figures = Vec::new();
    for (side, node) in ["source", "mirror"].into_iter().enumerate() {
        for (place, (name, most)) in MEASURES.into_iter().enumerate() {
            let mean = |some: &[[Sample; 2]]| {
                some.iter().map(|it| it[side].0[place]).sum::<f64>() / some.len() as f64
            };
            let figure = Figure::ratio(&format!("{node}: {name}"), &[()], |()| quarters.map(mean));
            figures.push(if is_judged {
                figure.at_most(most)
            } else {
                figure
            });
        }
    }
    figures
}

#[test]
fn a_leak_is_told_from_filling_up_and_from_segments_that_come_and_go() {
    let missed = |descriptors: fn(u32) -> u32| {
        let samples = Vec::from_iter((0..400).map(|at| {
            let mut mirror = Sample([50.0; 7]);
            mirror.0[2] = descriptors(at).into();
            [Sample([50.0; 7]), mirror]
        }));
        let figures = figures(&samples, true);
        Vec::from_iter(
            figures
                .iter()
                .filter_map(|it| it.missed())
                .map(String::from),
        )
    };
    assert_eq!(missed(|at| 50 + at / 25), ["mirror: descriptors"]);
    assert!(missed(|at| at.min(100)).is_empty());
    assert!(missed(|at| 50 + at % 30).is_empty());
}
