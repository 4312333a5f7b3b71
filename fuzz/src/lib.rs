//! The fuzz targets, which `fuzz/run` runs. docs/fuzzing.md says what each requires.
//!
//! A target has parts, of which an input's first byte picks one. A part panics on a finding.

mod batches;
mod coordinators;
mod fetch;
mod frames;
mod input;
mod messages;
mod recovery;
mod security;
mod settings;

use std::path::Path;

/// No input, which has at most a few kilobytes, may hold more of the heap at once. It is what a
/// batch may decompress to, in a buffer that doubles.
const HEAP_BYTES: usize = 3 * doppel_runtime::limits::DECOMPRESSED_BYTES;

pub const TARGETS: &[Target] = &[
    Target::new("frames", frames::PARTS),
    Target::new("messages", messages::PARTS),
    Target::new("fetch", fetch::PARTS),
    Target::new("batches", batches::PARTS),
    Target::new("recovery", recovery::PARTS),
    Target::new("coordinators", coordinators::PARTS),
    Target::new("security", security::PARTS),
    Target::new("settings", settings::PARTS),
];

pub struct Target {
    pub name: &'static str,
    parts: &'static [Part],
}

struct Part {
    /// Inputs that it accepts.
    seeds: fn() -> Vec<Vec<u8>>,
    /// Says whether doppel accepted the input.
    check: fn(&[u8]) -> bool,
}

impl Part {
    const fn new(seeds: fn() -> Vec<Vec<u8>>, check: fn(&[u8]) -> bool) -> Self {
        Self { seeds, check }
    }
}

impl Target {
    const fn new(name: &'static str, parts: &'static [Part]) -> Self {
        Self { name, parts }
    }

    pub fn check(&self, input: &[u8]) -> bool {
        input.split_first().is_some_and(|(&part, rest)| {
            let part = &self.parts[usize::from(part) % self.parts.len()];
            holding_at_most(HEAP_BYTES, || (part.check)(rest))
        })
    }

    /// A seed that is refused shows that its part no longer gets to the code that it is for.
    pub fn write_seeds(&self, folder: &Path) {
        for (part, number) in self.parts.iter().zip(0u8..) {
            for (index, seed) in (part.seeds)().into_iter().enumerate() {
                let path = folder.join(format!("seed-{number}-{index}"));
                let input = [&[number], &seed[..]].concat();
                std::fs::write(&path, &input).expect("the corpus can be written");
                assert!(self.check(&input), "{path:?} is refused");
            }
        }
    }
}

/// Counts what this thread allocates in Rust, used or not.
#[track_caller]
fn holding_at_most<T>(limit: usize, work: impl FnOnce() -> T) -> T {
    let mut outcome = None;
    let held = allocation_counter::measure(|| outcome = Some(work())).bytes_max;
    assert!(held <= limit as u64, "it held {held} bytes, over {limit}");
    outcome.expect("it has run")
}
