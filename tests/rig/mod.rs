//! What both test programs share: a node in a temporary folder, its command line, a raw
//! client, and waiting.

// Each program uses a different part of it.
#![allow(dead_code)]

pub mod batch;
pub mod calls;
pub mod cluster;
mod command;
pub mod diverged;
pub mod doppel;
pub mod findings;
pub mod http;
pub mod replicas;
pub mod seccomp;
pub mod segment;
pub mod share;
pub mod snapshot;
pub mod switchboard;
mod wait;
pub mod wire;

pub use command::{DOPPEL, Outcome, run};
pub use doppel::Doppel;
pub use wait::{PATIENCE, eventually};
pub use wire::Wire;

/// A count that `.ci/full` raises by setting `DOPPEL_FULL_TESTS`.
pub fn count(short: usize, full: usize) -> usize {
    match std::env::var_os("DOPPEL_FULL_TESTS") {
        Some(value) if !value.is_empty() => full,
        _ => short,
    }
}

/// A folder beside the build, since `/tmp` may be a file system without O_DIRECT.
pub fn scratch_dir() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// Fails unless `text` holds every one of `parts`, in any case.
#[track_caller]
pub fn assert_names(text: &str, parts: &[&str]) {
    for part in parts {
        let found = text.to_lowercase().contains(&part.to_lowercase());
        assert!(found, "{part:?} is not named in:\n{text}");
    }
}
