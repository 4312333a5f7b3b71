use super::*;

fn batches() -> [Bytes; 4] {
    [
        keyed(0, "abc"),
        in_transaction(3, "de"),
        marker(5, Control::Commit),
        keyed(8, "fg"),
    ]
}

#[test]
fn equal_logs_are_counted_and_do_not_differ() {
    let log = Log::of(&batches());
    let result = verify(log.clone(), log, false, None);
    assert_eq!(
        (differing(&result), result.compared),
        (None, Some(range(0, 10)))
    );
    assert_eq!(
        (result.batches, result.bytes),
        (4, batches().concat().len() as u64)
    );
}

#[test]
fn ranges_that_one_side_has_are_listed_and_are_no_difference() {
    let log = Log::of(&batches());
    let result = verify(
        log.clone().within(4, 10),
        log.clone().within(0, 6),
        false,
        None,
    );
    assert_eq!(
        (differing(&result), result.compared),
        (None, Some(range(4, 6)))
    );
    assert_eq!(
        (result.only_here, result.only_at_source),
        (vec![range(0, 4)], vec![range(6, 10)])
    );

    let apart = verify(log.clone().within(8, 10), log.within(0, 3), false, None);
    assert_eq!((apart.compared, apart.only_here), (None, vec![range(0, 3)]));
}

#[test]
fn nothing_past_the_failover_offset_is_compared() {
    let source = Log::of(&[keyed(0, "ab"), keyed(2, "cd")]);
    let local = Log::of(&[keyed(0, "ab"), keyed(2, "x")]);
    assert_eq!(
        differing(&verify(source.clone(), local.clone(), false, None)),
        Some(2)
    );
    let result = verify(source, local, false, Some(2));
    assert_eq!(differing(&result), None);
    assert_eq!(
        (result.only_here, result.only_at_source),
        (vec![range(2, 3)], vec![range(2, 4)])
    );
}

#[test]
fn any_damaged_bit_is_a_difference_within_its_batch() {
    let source = Log::of(&batches());
    for compacted in [false, true] {
        for (index, batch) in batches().iter().enumerate() {
            let header = Header::parse(batch).unwrap();
            // By key, a batch whose place cannot be read is reported where the one before it ends.
            let earliest = if compacted && index == 3 {
                6
            } else {
                header.base_offset.0
            };
            for bit in 0..batch.len() * 8 {
                let mut local = source.clone();
                local.batches[index].1[bit / 8] ^= 1 << (bit % 8);
                let result = verify(source.clone(), local, compacted, None);
                let within = differing(&result)
                    .is_some_and(|offset| (earliest..=header.last_offset().0).contains(&offset));
                assert!(within, "batch {index}, bit {bit}: {result:?}");
            }
        }
    }
}

#[test]
fn a_damaged_byte_of_an_uncompressed_batch_names_its_record() {
    let source = Log::of(&[keyed(0, "a"), keyed(1, "bcd")]);
    let record_bytes = (source.batches[1].1.len() - 61) / 3;
    for compacted in [false, true] {
        for position in 0..3 * record_bytes {
            let mut local = source.clone();
            local.batches[1].1[61 + position] ^= 0xff;
            let result = verify(source.clone(), local, compacted, None);
            assert_eq!(
                differing(&result),
                Some(1 + (position / record_bytes) as i64)
            );
            assert!(
                result
                    .difference
                    .unwrap()
                    .detail
                    .ends_with("the copy here is corrupt")
            );
        }
    }
}

#[test]
fn another_record_under_a_sound_crc_is_named_too() {
    let result = verify(
        Log::of(&[keyed(0, "abc")]),
        Log::of(&[keyed(0, "abx")]),
        false,
        None,
    );
    assert_eq!(differing(&result), Some(2));
}

#[test]
fn a_batch_that_one_side_lacks_is_a_difference() {
    let whole = Log::of(&batches());
    for (index, offset) in [0, 3, 5, 8].into_iter().enumerate() {
        let mut holed = whole.clone();
        holed.batches.remove(index);
        assert_eq!(
            differing(&verify(whole.clone(), holed.clone(), false, None)),
            Some(offset)
        );
        assert_eq!(
            differing(&verify(holed, whole.clone(), false, None)),
            Some(offset)
        );
    }
}

#[test]
fn the_comparison_starts_again_when_retention_overtakes_it() {
    let local = Log::of(&batches());
    let source = Log {
        next_start: Some(Offset(5)),
        ..local.clone()
    };
    let result = verify(source, local, false, None);
    assert_eq!(
        (differing(&result), result.compared),
        (None, Some(range(5, 10)))
    );
}

#[test]
fn a_failed_read_is_an_error_but_local_damage_is_a_difference() {
    let log = Log::of(&batches());
    let failing = |error| Log {
        failure: Some(error),
        ..log.clone()
    };
    let damaged = || ReadError::Damaged("bad".into());
    for (source, local, message) in [
        (
            failing(damaged()),
            log.clone(),
            "cannot read the source: bad",
        ),
        (
            failing(ReadError::OutOfRange),
            log.clone(),
            "records were deleted",
        ),
        (
            log.clone(),
            failing(ReadError::Failed("EIO".into())),
            "cannot read the log here: EIO",
        ),
    ] {
        let result = verify(source, local, false, None);
        assert!(result.error_message.unwrap().starts_with(message) && result.difference.is_none());
    }
    assert_eq!(
        differing(&verify(log.clone(), failing(damaged()), false, None)),
        Some(0)
    );
}
