//! The fault run of `faults/`: it finds nothing in doppel, and finds each bug that is planted there.

use doppel_faults::{FaultKind, Kind, Options, Report, Source, Step, run};

use crate::rig::{DOPPEL, count};

/// Whether a fault meets a planted bug at the right moment is a matter of chance.
const TRIES: u64 = 6;

fn options() -> Options {
    Options::new(DOPPEL, env!("CARGO_TARGET_TMPDIR"))
}

#[track_caller]
fn assert_clean(report: &Report) {
    let first = &report.findings[..report.findings.len().min(20)];
    assert!(
        first.is_empty(),
        "seed {}, in {:?}: {first:#?}",
        report.seed,
        report.kept_in
    );
    let did_work =
        report.faults > 0 && report.switches > 0 && report.acknowledged > 0 && report.polled > 0;
    assert!(did_work, "{report:?}");
}

#[test]
fn nothing_is_lost_through_a_reverse_a_failover_and_a_failback_under_faults() {
    let mut options = options();
    if count(0, 1) == 0 {
        options.steps = vec![Step::Reverse, Step::Failover];
    }
    for seed in 1..=count(1, 3) as u64 {
        assert_clean(&run(seed, &options).unwrap());
    }
}

#[test]
#[ignore = "it starts three more JVMs"]
fn nothing_is_lost_through_a_failover_from_kafka_under_faults() {
    let source = Source::Kafka;
    assert_clean(
        &run(
            1,
            &Options {
                source,
                ..options()
            },
        )
        .unwrap(),
    );
}

#[track_caller]
fn assert_caught(bug: &str, step: Step, faults: &[FaultKind], expected: &[Kind]) {
    let options = Options {
        plant: Some(bug.to_owned()),
        steps: vec![step],
        faults: faults.to_vec(),
        rounds: if step == Step::Pause { 4 } else { 1 },
        patience: 45,
        ..options()
    };
    for seed in 1..=TRIES {
        let report = run(seed, &options).unwrap();
        if let Some(folder) = report.kept_in {
            std::fs::remove_dir_all(folder).unwrap();
        }
        if let Some(finding) = report
            .findings
            .iter()
            .find(|it| expected.contains(&it.kind))
        {
            return println!("{bug} is caught at seed {seed}: {finding:?}");
        }
    }
    panic!("{bug} is not caught as {expected:?} in {TRIES} runs");
}

macro_rules! planted {
    ($($test:ident: $bug:literal, $step:ident, [$($fault:ident),+], [$($kind:ident),+];)+) => {$(
        #[test]
        #[ignore = "each takes a minute or more"]
        fn $test() {
            assert_caught($bug, Step::$step, &[$(FaultKind::$fault),+], &[$(Kind::$kind),+]);
        }
    )+};
}

planted! {
    answering_before_the_sync_is_caught: "no-sync", Pause, [PowerCut], [Lost];
    answering_before_the_followers_is_caught: "early-answer", Pause, [Cut], [Lost];
    showing_uncommitted_records_is_caught: "dirty-read", Pause, [Cut], [TwoValues];
    appending_a_repeated_batch_is_caught: "no-deduplication", Pause, [ClientCut, HalfOpen], [Duplicate];
    showing_aborted_records_is_caught: "no-abort-list", Pause, [Move], [AbortedRead];
    skipping_the_epoch_bump_is_caught: "no-epoch-bump", Failover, [Move], [StaleEpoch];
    a_position_past_the_failover_is_caught: "no-pull-back", Failover, [Cut], [PastUnread, OutOfRange];
    a_source_that_stays_open_is_caught: "open-mirror", Reverse, [Move], [BothWritable];
}
