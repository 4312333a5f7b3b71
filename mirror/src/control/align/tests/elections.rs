use super::*;
use crate::control::align::election_rules::Diagnosis::{self, Agrees, Lost, Unproven};
use crate::control::align::election_rules::diagnose;

const ALL: [Kind; 5] = [
    Kind::Doppel,
    Kind::OldDoppel,
    Kind::Kafka,
    Kind::OldKafka,
    Kind::Silent,
];

fn realign(kind: Kind, ours: &Log, theirs: &Log) -> Diagnosis {
    let (mut logs, ours, theirs) = Both::of(ours, theirs, kind);
    finished(diagnose(&mut logs, &ours, &theirs))
}

fn copy() -> Log {
    shared().writes("lost", 20)
}

#[test]
fn a_matching_batch_before_the_cut_is_proof() {
    for kind in ALL {
        for theirs in [shared().elects(), shared()] {
            let theirs = theirs.writes("new", 5);
            assert_eq!(realign(kind, &copy(), &theirs), Lost(at(100)), "{kind:?}");
        }
    }
}

#[test]
fn a_shorter_source_causes_a_cut_only_if_its_leader_has_ended_the_epoch() {
    for kind in ALL {
        assert_eq!(realign(kind, &copy(), &shared()), Agrees);
        assert_eq!(realign(kind, &copy(), &Log::default().elects()), Agrees);
    }
    let elected = shared().elects();
    assert_eq!(realign(Kind::Kafka, &copy(), &elected), Lost(at(100)));
    assert_eq!(realign(Kind::OldKafka, &copy(), &elected), Lost(at(100)));
    assert_eq!(realign(Kind::Silent, &copy(), &elected), Agrees);
    // A mirror's leader epoch is above its batches' even when it is only behind.
    assert_eq!(realign(Kind::Doppel, &copy(), &elected), Agrees);
    assert_eq!(realign(Kind::OldDoppel, &copy(), &elected), Agrees);
}

#[test]
fn a_missing_batch_is_no_mismatch() {
    let grown = copy().elects().writes("new", 30);
    for kind in ALL {
        for theirs in [
            grown.clone().without(|offset| offset < 130),
            grown.clone().without(|offset| offset > 70),
            grown.clone().starting_at(120),
            grown.clone().starting_at(140),
        ] {
            assert_eq!(realign(kind, &copy(), &theirs), Agrees, "{kind:?}");
        }
    }
}

#[test]
fn the_epochs_show_a_loss_that_compaction_has_hidden() {
    let theirs = shared().elects().writes("new", 30);
    let theirs = theirs.without(|offset| (95..125).contains(&offset));
    for kind in [Kind::Doppel, Kind::Kafka, Kind::OldKafka] {
        assert_eq!(realign(kind, &copy(), &theirs), Lost(at(95)));
    }
}

#[test]
fn without_a_matching_batch_it_takes_the_topic_id_and_the_epochs() {
    let trimmed = shared().elects().writes("new", 30).starting_at(110);
    assert_eq!(realign(Kind::Kafka, &copy(), &trimmed), Lost(None));
    assert_eq!(realign(Kind::OldKafka, &copy(), &trimmed), Unproven);
    let same_epoch = shared().writes("new", 30).starting_at(110);
    assert_eq!(realign(Kind::Kafka, &copy(), &same_epoch), Unproven);
}

#[test]
fn a_tail_is_cut_before_the_sources_log_start_is_followed() {
    for first in [110, 140] {
        let theirs = shared().stops(0, 1).writes("new", 50).starting_at(first);
        assert_eq!(realign(Kind::Doppel, &copy(), &theirs), Lost(at(100)));
        assert_eq!(realign(Kind::Doppel, &shared(), &theirs), Agrees);
    }
}

#[test]
fn a_topic_that_was_created_again_without_an_id_is_never_followed() {
    let again = |count| Log::default().writes("again", count);
    for theirs in [again(0), again(5), again(200), again(200).starting_at(150)] {
        assert_eq!(realign(Kind::OldKafka, &copy(), &theirs), Unproven);
    }
}

#[test]
fn an_empty_log_needs_no_proof() {
    let (expired, again) = (copy().starting_at(120), Log::default().writes("again", 200));
    assert_eq!(realign(Kind::OldKafka, &expired, &again), Lost(None));
    assert_eq!(realign(Kind::OldKafka, &expired, &copy()), Agrees);
    assert_eq!(realign(Kind::OldKafka, &Log::default(), &again), Agrees);
}
