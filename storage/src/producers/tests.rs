use doppel_runtime::LeaderEpoch;
use doppel_runtime::limits::VERIFICATIONS;

use super::*;
use crate::batch::{Builder, Codec, check};

fn data(producer: i64, epoch: i16, sequence: i32, offset: i64, in_txn: bool) -> Checked {
    let mut builder = Builder::new(Codec::None)
        .at(Offset(offset), LeaderEpoch(0))
        .producer(ProducerId(producer), epoch, sequence);
    if in_txn {
        builder = builder.transactional();
    }
    (0..2).for_each(|_| builder.push(77, None, None));
    check(&builder.finish()).unwrap()
}

fn control(control: Control, producer: i64, offset: i64) -> Checked {
    let mut batch = check(&control.batch(ProducerId(producer), 0, 0)).unwrap();
    batch.header.base_offset = Offset(offset);
    batch
}

#[test]
fn the_last_five_batches_are_duplicates_and_gaps_are_refused() {
    let mut producers = Producers::default();
    for batch in 0..6 {
        producers.apply(&data(1, 3, batch * 2, 100 + i64::from(batch) * 2, false));
    }
    let admit =
        |epoch, sequence| producers.admit(&data(1, epoch, sequence, 0, false).header, Guard::NONE);
    let duplicate = Admission::Duplicate {
        base_offset: Offset(102),
        max_timestamp: 77,
    };
    let expecting = |expected_sequence| Admission::OutOfOrder { expected_sequence };
    assert_eq!(admit(3, 12), Admission::Append);
    assert_eq!(admit(3, 2), duplicate);
    assert_eq!(admit(3, 0), expecting(12));
    assert_eq!(admit(3, 14), expecting(12));
    assert_eq!(admit(2, 12), Admission::Fenced { current_epoch: 3 });
    assert_eq!(admit(4, 0), Admission::Append);
    assert_eq!(admit(4, 2), expecting(0));
}

#[test]
fn the_oldest_open_transaction_holds_the_last_stable_offset() {
    let mut producers = Producers::default();
    producers.apply(&data(1, 0, 0, 0, true));
    producers.apply(&data(2, 0, 0, 2, true));
    producers.apply(&data(1, 0, 2, 4, true));
    assert_eq!(producers.last_stable(Offset(6)), Offset(0));
    let aborted = producers.apply(&control(Control::Abort, 1, 6)).unwrap();
    let offsets = [
        aborted.first_offset,
        aborted.marker_offset,
        aborted.last_stable,
    ];
    assert_eq!(offsets, [0, 6, 2].map(Offset));
    assert_eq!(producers.apply(&control(Control::Commit, 2, 7)), None);
    assert_eq!(producers.apply(&control(Control::Abort, 2, 8)), None);
    assert_eq!(producers.last_stable(Offset(9)), Offset(9));
}

#[test]
fn after_a_reset_an_old_sequence_is_no_duplicate() {
    let mut producers = Producers::default();
    let batch = data(1, 0, 0, 0, false);
    producers.apply(&batch);
    producers.apply(&control(Control::ProducerReset, -1, 2));
    assert_eq!(
        producers.admit(&batch.header, Guard::NONE),
        Admission::Append
    );
    assert_eq!(producers.last_reset(), Some(Offset(2)));
}

#[test]
fn silent_producers_are_forgotten_at_the_limit_but_open_transactions_are_not() {
    let mut producers = Producers::default();
    producers.apply(&data(0, 0, 0, 0, true));
    let mut batch = data(0, 0, 0, 0, false);
    for id in 1..=PRODUCERS as i64 {
        (batch.header.producer_id, batch.header.base_offset) = (ProducerId(id), Offset(id * 2));
        producers.apply(&batch);
    }
    assert!(producers.known.len() < PRODUCERS);
    assert_eq!(producers.open_transactions().count(), 1);
    assert_ne!(
        producers.admit(&batch.header, Guard::NONE),
        Admission::Append
    );
}

#[test]
fn open_transactions_past_the_limit_are_kept_and_a_few_others_beside_them() {
    let (mut producers, open) = (Producers::default(), PRODUCERS + 100);
    let mut batches = [true, false].map(|in_txn| data(0, 0, 0, 0, in_txn));
    for id in 0..open + PRODUCERS / 4 + 1 {
        let batch = &mut batches[usize::from(id >= open)];
        let header = &mut batch.header;
        (header.producer_id, header.base_offset) = (ProducerId(id as i64), Offset(id as i64 * 2));
        assert_eq!(producers.known.len(), id);
        producers.apply(batch);
    }
    assert_eq!(producers.open_transactions().count(), open);
    assert_eq!(producers.known.len(), open + PRODUCERS / 16 * 3 + 1);
}

#[test]
fn verifications_start_over_only_for_a_producer_past_the_limit() {
    let (mut producers, first) = (Producers::default(), data(0, 0, 0, 0, true));
    let held = guard(&mut producers, &first, false);
    for id in (1..VERIFICATIONS as i64).chain([1]) {
        guard(&mut producers, &data(id, 0, 0, 0, true), false);
    }
    assert_eq!(producers.admit(&first.header, held), Admission::Append);
    guard(
        &mut producers,
        &data(VERIFICATIONS as i64, 0, 0, 0, true),
        false,
    );
    assert_eq!(producers.admit(&first.header, held), Admission::Unverified);
    let again = guard(&mut producers, &first, false);
    assert_eq!(producers.admit(&first.header, again), Admission::Append);
}

fn guard(producers: &mut Producers, batch: &Checked, bumps_epoch: bool) -> Guard {
    producers
        .begin_verification(Stamp::of(&batch.header), bumps_epoch)
        .unwrap()
}

#[test]
fn a_marker_between_the_verification_and_the_append_voids_the_guard() {
    let (mut producers, batch) = (Producers::default(), data(1, 0, 0, 1, true));
    assert_eq!(
        producers.admit(&batch.header, Guard::NONE),
        Admission::Unverified
    );
    let stale = guard(&mut producers, &batch, false);
    producers.apply(&control(Control::Abort, 1, 0));
    let fresh = guard(&mut producers, &batch, false);
    assert_eq!(producers.admit(&batch.header, stale), Admission::Unverified);
    assert_eq!(producers.admit(&batch.header, fresh), Admission::Append);

    producers.apply(&batch);
    let next = data(1, 0, 2, 3, true);
    assert_eq!(guard(&mut producers, &next, false), Guard::NONE);
    assert_eq!(
        producers.admit(&next.header, Guard::NONE),
        Admission::Append
    );
    let outside = data(1, 0, 2, 3, false);
    assert_eq!(
        producers.admit(&outside.header, Guard::NONE),
        Admission::InTransaction
    );
}

#[test]
fn a_batch_does_not_overtake_one_that_waits_for_verification() {
    let mut producers = Producers::default();
    let (first, second) = (data(1, 0, 4, 0, true), data(1, 0, 6, 0, true));
    guard(&mut producers, &first, false);
    let guard = guard(&mut producers, &second, false);
    let expected_sequence = 4;
    assert_eq!(
        producers.admit(&second.header, guard),
        Admission::OutOfOrder { expected_sequence }
    );
    assert_eq!(producers.admit(&first.header, guard), Admission::Append);
}

#[test]
fn a_producer_expires_by_its_last_timestamp_unless_its_transaction_is_open() {
    let mut producers = Producers::default();
    producers.apply(&data(1, 0, 0, 0, true));
    producers.apply(&data(2, 0, 0, 2, false));
    let known = |producers: &Producers| Vec::from_iter(producers.describe().map(|it| it.id.0));
    producers.expire(76);
    assert_eq!(known(&producers), [1, 2]);
    producers.expire(77);
    assert_eq!(known(&producers), [1]);
}

#[test]
fn the_first_snapshot_layout_is_still_read() {
    // One producer, 7, at epoch 3, with sequences 0 and 1 at offset 5 and time 77, in a transaction.
    let stored = [1, 14, 6, 1, 0, 2, 10, 154, 1, 10, 1, 10, 1, 10, 14, 0];
    let read: ProducersV1 = postcard::from_bytes(&stored).unwrap();
    let mut expected = Producers::default();
    expected.apply(&data(7, 3, 0, 5, true));
    assert_eq!(Producers::from(read), expected);
}
