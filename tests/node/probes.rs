//! The probes of `doppel-perf`, at toy sizes. Each fails by itself if a record is lost, a partition
//! does not start or a span has no samples, which is all that is checked here.

use std::path::Path;

use clap::{Args, Command, FromArgMatches};
use doppel_perf::probes::{catch_up, growth, scale, scrape, soak, stop};

use crate::rig::{DOPPEL, scratch_dir};

/// The throttle makes a few megabytes last long enough to be sampled.
const SMALL: &str = "--idle 1 --size 20 --config throttled.rate=10000000";

fn completes<A: Args + FromArgMatches>(line: &str, run: fn(A, &Path, bool) -> anyhow::Result<()>) {
    let dir = scratch_dir();
    let command = A::augment_args(Command::new("probe"));
    let mut words = vec!["probe", "--dir", dir.path().to_str().unwrap()];
    if command.get_arguments().any(|it| it.get_id() == "runs") {
        words.extend(["--runs", "1"]);
    }
    let matches = command.try_get_matches_from(words.into_iter().chain(line.split(' ')));
    let args = A::from_arg_matches(&matches.unwrap()).unwrap();

    run(args, Path::new(DOPPEL), true).unwrap();

    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
}

#[test]
#[ignore = "it takes ten seconds; .ci/full runs it"]
fn the_scale_probe_starts_mirrors_and_restarts_both_nodes() {
    completes(&format!("{SMALL} --partitions 3"), scale::run);
}

#[test]
#[ignore = "it takes ten seconds; .ci/full runs it"]
fn the_catch_up_probe_sees_every_record_of_every_tail() {
    completes(&format!("{SMALL} --partitions 2"), catch_up::run);
}

#[test]
fn the_stop_probe_sees_every_partition_stop() {
    completes("--partitions 3", stop::run);
}

#[test]
#[ignore = "it takes ten seconds; .ci/full runs it"]
fn the_scrape_probe_gets_every_scrape_answered() {
    completes(
        "--idle 1 --size 8 --config throttled.rate=10000000 --partitions 3",
        scrape::run,
    );
}

#[test]
fn the_growth_probe_finds_everything_again_after_each_kill() {
    completes(
        "--partitions 2 --groups 2 --connections 2 --size 1",
        growth::run,
    );
}

#[test]
fn the_soak_sees_retention_and_compaction_at_work_and_ends_with_equal_logs() {
    completes("--minutes 0.03 --keep 1 --rate 500", soak::run);
}
