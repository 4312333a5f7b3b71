use doppel_cluster::CutCause::{Failback, OwnMarkers, Resync};

use super::*;
use crate::control::align::start_rules::Doubt::{
    FailedOverHere, NeverCopied, NoFailoverThere, PastUnknown,
};
use crate::control::align::start_rules::Verdict::{self, Cut, Keep, NeedsTruncate, Unproven};
use crate::control::align::start_rules::{examine, is_copy_of_ours, judge};

fn start_from(kind: Kind, ours: &Log, theirs: &Log) -> Verdict {
    let (mut logs, ours, theirs) = Both::of(ours, theirs, kind);
    let found = finished(examine(&mut logs, &ours, &theirs));
    judge(&ours, &theirs, &found)
}

fn start(ours: &Log, theirs: &Log) -> Verdict {
    start_from(Kind::Doppel, ours, theirs)
}

fn old_source() -> Log {
    shared().writes("tail", 20)
}

fn new_source() -> Log {
    shared().stops(2, 1).writes("new", 50)
}

#[test]
fn a_failback_cuts_the_tail_that_the_other_side_never_got() {
    assert_eq!(start(&old_source(), &new_source()), Cut(at(100), Failback));
    assert_eq!(start(&shared(), &new_source()), Keep);
    let nothing_copied = Log::default().stops(0, 1);
    assert_eq!(start(&old_source(), &nothing_copied), Cut(None, Failback));
}

#[test]
fn a_failback_is_one_though_the_tail_has_reached_the_other_sides_epoch() {
    let elected = (0..1000).fold(shared(), |log, _| log.elects());
    let ours = elected.writes("tail", 20);
    assert_eq!(ours.epochs, new_source().epochs);
    assert_eq!(start(&ours, &new_source()), Cut(at(100), Failback));
}

#[test]
fn a_longer_route_is_a_failback_by_the_markers_in_the_log() {
    let third = new_source().stops(0, 2).writes("newer", 5);
    assert_eq!(start(&old_source(), &third), Cut(at(100), Failback));
    let compacted = third.without(|offset| (90..100).contains(&offset));
    assert_eq!(start(&old_source(), &compacted), Cut(at(90), Failback));
    assert_eq!(start(&shared(), &compacted), Keep);
}

#[test]
fn a_source_that_names_no_failover_must_still_have_its_markers() {
    let start = |theirs: &Log| start_from(Kind::OldDoppel, &old_source(), theirs);
    assert_eq!(start(&new_source()), Cut(at(100), Failback));
    assert_eq!(start(&Log::default().stops(0, 1)), Cut(None, Failback));
    assert_eq!(start(&shared()), NeedsTruncate(at(100), NoFailoverThere));
    for first in [110, 140] {
        let trimmed = new_source().starting_at(first);
        assert_eq!(start(&trimmed), NeedsTruncate(None, NoFailoverThere));
    }
}

#[test]
fn the_way_back_is_a_failback_again_but_the_old_direction_is_not() {
    let (newest, overtaken) = (new_source().stops(0, 2), new_source().writes("tail", 3));
    assert_eq!(start(&overtaken, &newest), Cut(at(153), Failback));
    let verdict = start(&newest.writes("live", 1), &overtaken);
    assert_eq!(verdict, NeedsTruncate(at(153), FailedOverHere));
}

#[test]
fn a_failover_before_this_side_became_writable_allows_no_cut() {
    let ours = new_source().stops(0, 2).writes("live", 10);
    let lagging = new_source().stops(0, 2).writes("live", 4);
    assert_eq!(
        start(&ours, &lagging),
        NeedsTruncate(at(158), NoFailoverThere)
    );
}

#[test]
fn when_both_sides_failed_over_neither_is_the_failback_of_the_other() {
    let sibling = shared().stops(2, 2).writes("own", 50);
    assert_eq!(sibling.epochs, new_source().epochs);
    for (ours, theirs) in [(&sibling, &new_source()), (&new_source(), &sibling)] {
        assert_eq!(start(ours, theirs), NeedsTruncate(at(100), FailedOverHere));
    }
    // The other began further on, and failed over before it had copied a batch.
    let late = Log {
        start: Offset(120),
        end: Offset(120),
        ..Log::default()
    };
    let verdict = start(&sibling, &late.stops(0, 3));
    assert!(matches!(verdict, NeedsTruncate(_, FailedOverHere)));
    // It has mirrored further than the other, so more than its markers would go.
    let ahead = old_source().stops(0, 2);
    assert_eq!(
        start(&ahead, &new_source()),
        NeedsTruncate(at(100), FailedOverHere)
    );
}

#[test]
fn a_stops_own_markers_go_and_nothing_before_them() {
    let stopped = shared().stops(3, 1);
    let behind = Log::default().writes("old", 10);
    let compacted = old_source().without(|offset| offset > 50);
    for theirs in [old_source(), shared(), behind, compacted] {
        for kind in [Kind::Kafka, Kind::OldKafka] {
            assert_eq!(
                start_from(kind, &stopped, &theirs),
                Cut(at(100), OwnMarkers)
            );
            let verdict = start_from(kind, &stopped.clone().writes("own", 1), &theirs);
            assert_eq!(verdict, NeedsTruncate(at(100), FailedOverHere));
        }
    }
}

#[test]
fn with_no_batch_left_to_compare_the_named_failover_places_the_cut() {
    for first in [100, 110, 140] {
        let trimmed = new_source().starting_at(first);
        assert_eq!(start(&old_source(), &trimmed), Cut(at(100), Failback));
    }
    // Its last failover left another history.
    let third = new_source().stops(0, 2).starting_at(140);
    assert_eq!(
        start(&old_source(), &third),
        NeedsTruncate(None, NoFailoverThere)
    );
    let of_a_twin = shared().writes("twin", 40).stops(0, 2).starting_at(130);
    assert_eq!(
        start(&old_source(), &of_a_twin),
        NeedsTruncate(None, NoFailoverThere)
    );
}

#[test]
fn without_a_common_batch_or_a_topic_id_nothing_is_cut() {
    let stranger = Log::default().writes("other", 200);
    for theirs in [stranger.clone(), stranger.starting_at(150), Log::default()] {
        for ours in [shared().stops(0, 1), new_source()] {
            assert_eq!(start_from(Kind::OldKafka, &ours, &theirs), Unproven);
        }
    }
}

#[test]
fn an_empty_log_needs_no_proof() {
    let stranger = Log::default().writes("other", 200);
    assert_eq!(start_from(Kind::OldKafka, &Log::default(), &stranger), Keep);
    let expired = new_source().starting_at(153);
    assert_eq!(
        start_from(Kind::OldKafka, &expired, &stranger),
        Cut(None, Resync)
    );
    assert_eq!(start(&shared().starting_at(100), &new_source()), Keep);
}

#[test]
fn records_that_the_source_never_copied_do_not_follow_its_log_start() {
    let (ours, theirs) = (shared(), new_source().starting_at(80));
    let (mut logs, ours, mut theirs) = Both::of(&ours, &theirs, Kind::Doppel);
    let found = finished(examine(&mut logs, &ours, &theirs));
    assert_eq!(judge(&ours, &theirs, &found), Keep);
    theirs.mirror_from = at(80);
    let verdict = judge(&ours, &theirs, &found);
    assert_eq!(verdict, NeedsTruncate(None, NeverCopied(Offset(80))));
}

#[test]
fn a_mirror_that_holds_this_sides_own_writes_is_a_copy_of_it() {
    let is_copy = |ours: &Log, theirs: &Log| {
        let (mut logs, ours, theirs) = Both::of(ours, theirs, Kind::Doppel);
        is_copy_of_ours(&[(&ours, &finished(examine(&mut logs, &ours, &theirs)))])
    };
    assert!(is_copy(&old_source(), &shared()));
    assert!(is_copy(&shared(), &shared()));
    assert!(is_copy(&shared(), &Log::default()));
    assert!(is_copy(&new_source().writes("live", 3), &new_source()));
    assert!(!is_copy(&old_source(), &new_source()));
    assert!(!is_copy(&shared().stops(0, 1), &old_source()));
}

#[test]
fn an_election_between_a_stops_markers_and_its_reset_record_does_not_move_the_failover() {
    let mut aborted = shared();
    aborted.leader_epoch = aborted.leader_epoch.raised_by(1000);
    let stopped = (aborted
        .append(&Control::Abort.batch(ProducerId(1), 0, 1))
        .elects())
    .append(&Control::ProducerReset.batch(ProducerId::NONE, -1, 2));
    for theirs in [old_source(), shared()] {
        assert_eq!(
            start_from(Kind::Kafka, &stopped, &theirs),
            Cut(at(100), OwnMarkers)
        );
    }
}

#[test]
fn a_replica_that_was_copied_after_its_failover_had_expired_is_not_taken_for_the_old_side() {
    let theirs = Log::default().stops(0, 1).writes("stale", 5);
    let live = theirs
        .clone()
        .stops(0, 2)
        .writes("live", 50)
        .starting_at(20);
    let copied = Log {
        epochs: vec![(live.leader_epoch, live.start)],
        last_reset: None,
        ..live
    };
    assert_eq!(start(&copied, &theirs), NeedsTruncate(None, PastUnknown));
}
