use super::*;
use crate::control::align::search::{Compared, search};

fn compare(ours: &Log, theirs: &Log, kind: Kind) -> (Compared, usize) {
    let (mut logs, ours, theirs) = Both::of(ours, theirs, kind);
    (finished(search(&mut logs, &ours, &theirs)), logs.fetched)
}

#[test]
fn a_fork_takes_a_few_batches_to_find_however_long_the_tails_are() {
    let ours = shared().writes("ours", 900);
    let failed_over = shared().stops(2, 1).writes("theirs", 1000);
    let elected = shared().elects().writes("theirs", 1000);
    let sibling = shared().writes("ours", 30).stops(0, 2).writes("own", 800);
    let cases = [
        (&ours, &failed_over, Kind::Doppel, 2),
        (&ours, &elected, Kind::Kafka, 3),
        (&sibling, &failed_over, Kind::Doppel, 3),
        (&ours, &elected, Kind::Silent, 13),
    ];
    for (ours, theirs, kind, most) in cases {
        let (compared, fetched) = compare(ours, theirs, kind);
        assert_eq!(compared.common, at(100), "{kind:?}");
        assert_eq!(compared.conflict.map(|it| it.offset), at(100));
        assert!(fetched <= most, "{kind:?} took {fetched}");
    }
}

#[test]
fn equal_epoch_numbers_prove_nothing() {
    let ours = shared().elects().writes("ours", 50);
    let theirs = shared().elects().writes("theirs", 70);
    assert_eq!(ours.epochs, theirs.epochs);
    assert_eq!(compare(&ours, &theirs, Kind::Kafka).0.common, at(100));
}

#[test]
fn the_search_finds_what_a_walk_through_both_logs_finds() {
    for seed in 0..1500 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut grow = |mut log: Log, name: &str, at_ms: i64| {
            for _ in 0..rng.usize(..25) {
                log = match rng.u8(..12) {
                    0 => log.elects(),
                    1 => log.stops(0, at_ms),
                    _ => log.batch_of(name, rng.i64(1..4)),
                };
            }
            log
        };
        let old = grow(Log::default(), "old", 1);
        let tails = [grow(old.clone(), "ours", 2), grow(old, "theirs", 3)];
        let [ours, theirs] = tails.map(|log| {
            let (start, share) = (rng.i64(0..=log.end.0), rng.u8(..4));
            let log = log.starting_at(if rng.u8(..3) == 0 { start } else { 0 });
            log.without(|_| rng.u8(..4) < share)
        });

        let floor = ours.start.max(theirs.start);
        let overlap = |a: &Header, b: &Header| {
            a.base_offset.max(b.base_offset).max(floor) < a.next_offset().min(b.next_offset())
        };
        let (mut common, mut conflict) = (None, None);
        for here in &ours.batches {
            let there = theirs.batches.iter();
            for there in there.filter(|it| overlap(here.header(), it.header())) {
                match here.bytes == there.bytes {
                    true => common = Some(here.header().next_offset()),
                    false => {
                        let offset = here.header().base_offset.min(there.header().base_offset);
                        conflict.get_or_insert(offset);
                    }
                }
            }
        }
        for kind in [Kind::Doppel, Kind::Kafka, Kind::Silent] {
            let (found, _) = compare(&ours, &theirs, kind);
            let found = (found.common, found.conflict.map(|it| it.offset));
            assert_eq!(found, (common, conflict), "seed {seed}, {kind:?}");
        }
    }
}
