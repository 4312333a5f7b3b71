use super::*;

/// Both logs start at 0, and the source's ends no earlier than the local one.
fn first_difference(source: &[Bytes], local: &[Bytes]) -> Option<i64> {
    let (mut source, local) = (Log::of(source), Log::of(local));
    source.range.to = source.range.to.max(local.range.to);
    differing(&verify(source, local, true, None))
}

#[test]
fn records_that_later_ones_replaced_may_be_gone_from_the_source() {
    let local = [keyed(0, "ab"), keyed(2, "abc"), keyed(5, "b")];
    assert_eq!(
        first_difference(&[keyed(2, "a_c"), keyed(5, "b")], &local),
        None
    );
    assert_eq!(
        first_difference(&[keyed(0, "__"), keyed(2, "a_c"), keyed(5, "b")], &local),
        None
    );
}

#[test]
fn the_last_record_of_a_key_may_not_be_gone() {
    let local = [keyed(0, "ab"), keyed(2, "abc")];
    assert_eq!(first_difference(&[keyed(2, "a_c")], &local), Some(3));
    assert_eq!(first_difference(&[keyed(0, "ab")], &local), Some(2));
}

#[test]
fn the_replacement_may_lie_past_the_compared_range() {
    let source = [keyed(0, "_b"), keyed(2, "c"), keyed(3, "d"), keyed(4, "a")];
    assert_eq!(first_difference(&source, &[keyed(0, "ab")]), None);
    assert_eq!(first_difference(&source[..3], &[keyed(0, "ab")]), Some(0));
}

#[test]
fn a_tombstone_may_be_gone_with_what_it_deleted() {
    assert_eq!(
        first_difference(&[keyed(0, "_b")], &[keyed(0, "ab"), keyed(2, "A")]),
        None
    );
}

#[test]
fn the_sources_last_records_must_be_here_and_equal() {
    let source = [keyed(0, "a_c")];
    assert_eq!(first_difference(&source, &[keyed(0, "ac_")]), Some(2));
    assert_eq!(first_difference(&source, &[keyed(0, "_ac")]), Some(1));
    assert_eq!(first_difference(&source, &[keyed(0, "acx")]), Some(2));
    assert_eq!(first_difference(&source, &[keyed(3, "ac")]), Some(3));
    assert_eq!(
        first_difference(&source, &[in_transaction(0, "a_c")]),
        Some(0)
    );
}

#[test]
fn this_side_may_have_compacted_further_than_the_source() {
    let source = [keyed(0, "ab"), keyed(2, "abC"), keyed(5, "b")];
    let local = [keyed(2, "a__"), keyed(5, "b")];
    assert_eq!(first_difference(&source, &local), None);
    assert_eq!(first_difference(&source, &local[1..]), Some(2));
    for (end, difference) in [(Control::Abort, None), (Control::Commit, Some(0))] {
        let source = [in_transaction(0, "a"), marker(1, end), keyed(2, "c")];
        assert_eq!(first_difference(&source, &source[2..]), difference);
    }
}

#[test]
fn a_write_after_the_failover_may_have_replaced_a_mirrored_record() {
    let source = Log::of(&[keyed(0, "ab")]);
    for (written, difference) in [("a", None), ("c", Some(0))] {
        let local = Log::of(&[keyed(0, "_b"), keyed(2, written)]);
        let result = verify(source.clone(), local, true, Some(2));
        assert_eq!(differing(&result), difference);
    }
}

#[test]
fn a_value_whose_tombstone_only_the_source_has_is_a_difference() {
    let source = [keyed(1, "Ab")];
    assert_eq!(
        first_difference(&source, &[keyed(0, "a"), keyed(1, "_b")]),
        Some(0)
    );
}

#[test]
fn aborted_records_and_markers_may_be_gone_but_committed_records_may_not() {
    let local = |end| [in_transaction(0, "ab"), keyed(2, "c"), marker(3, end)];
    assert_eq!(
        first_difference(&[keyed(2, "c")], &local(Control::Abort)),
        None
    );
    assert_eq!(
        first_difference(&[keyed(2, "c")], &local(Control::Commit)),
        Some(0)
    );
}

#[test]
fn the_marker_may_lie_past_the_compared_range() {
    let local = [in_transaction(0, "a")];
    assert_eq!(first_difference(&[marker(4, Control::Abort)], &local), None);
    assert_eq!(
        first_difference(&[marker(4, Control::Commit)], &local),
        Some(0)
    );
    assert_eq!(first_difference(&[], &local), Some(0));
}

#[test]
fn only_a_committed_record_replaces_another() {
    for (end, difference) in [(Control::Commit, None), (Control::Abort, Some(0))] {
        let local = [keyed(0, "a"), in_transaction(1, "a"), marker(2, end)];
        assert_eq!(first_difference(&local[1..], &local), difference);
    }
}

#[test]
fn offsets_decide_which_record_is_later_not_the_order_of_commits() {
    let local = [
        in_transaction(0, "a"),
        keyed(1, "a"),
        marker(2, Control::Commit),
    ];
    assert_eq!(first_difference(&local[1..], &local), None);
    assert_eq!(
        first_difference(&[local[0].clone(), local[2].clone()], &local),
        Some(1)
    );
}

#[test]
fn a_seeded_compaction_passes_until_it_drops_a_last_value() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let letters: String = (0..40).map(|_| rng.char('a'..='h')).collect();
        let is_last = |offset: usize| !letters[offset + 1..].contains(&letters[offset..=offset]);
        let log = |letters: &str| {
            Vec::from_iter(
                (0..40)
                    .step_by(4)
                    .map(|at| keyed(at as i64, &letters[at..at + 4])),
            )
        };
        let kept = letters
            .char_indices()
            .map(|(at, key)| if is_last(at) || rng.bool() { key } else { '_' });
        let mut compacted: String = kept.collect();
        assert_eq!(
            first_difference(&log(&compacted), &log(&letters)[..rng.usize(1..=10)]),
            None
        );

        let lost = letters.rfind(&letters[..1]).unwrap();
        compacted.replace_range(lost..=lost, "_");
        assert_eq!(
            first_difference(&log(&compacted), &log(&letters)),
            Some(lost as i64)
        );
    }
}

#[test]
fn too_many_keys_end_the_comparison_with_the_limit() {
    let (mut source, mut local) = (Log::of(&[keyed(3, "abc")]), Log::of(&[keyed(0, "abc")]));
    let (source, local) = (
        Cursor::new(&mut source, range(0, 3)),
        Cursor::new(&mut local, range(0, 3)),
    );
    let mut result = Verification::default();
    let outcome = crate::verify::by_key::compare(source, local, 2, &mut result).now_or_never();
    assert!(
        matches!(outcome, Some(Err(Stop::Failed(message))) if message.contains("limit of 2 keys"))
    );
}

#[test]
#[ignore = "compares millions of records"]
fn a_comparison_tracks_keys_up_to_the_limit() {
    // The source has only each key's second record, and this side only its first.
    let compare = |count: usize| {
        let written = |from: usize| {
            let batches = (0..count).step_by(100_000).map(|first| {
                let base = Offset((from + first) as i64);
                let mut builder = Builder::new(Codec::None).at(base, LeaderEpoch(3));
                for key in first..count.min(first + 100_000) {
                    builder.push(0, Some(&key.to_be_bytes()), Some(b""));
                }
                builder.finish()
            });
            Log::of(&Vec::from_iter(batches))
        };
        verify(written(count), written(0), true, None)
    };
    assert_eq!(differing(&compare(VERIFY_KEYS)), None);
    let refusal = compare(VERIFY_KEYS + 1).error_message.unwrap();
    assert!(refusal.contains("limit of 4000000 keys"), "{refusal}");
}
