use doppel_runtime::{LeaderEpoch, ProducerId};
use fastrand::Rng;

use super::*;

fn three_records(codec: Codec, base_offset: i64) -> Bytes {
    let mut builder = Builder::new(codec).at(Offset(base_offset), LeaderEpoch(4));
    builder.push(1000, Some(b"key"), Some(&[b'v'; 70_000]));
    builder.skip(5);
    builder.push(900, None, Some(b""));
    builder.push(1100, Some(b""), None);
    builder.finish()
}

#[test]
fn records_survive_every_codec() {
    for codec in Codec::ALL {
        let batch = three_records(codec, 10);
        let header = check(&batch).unwrap().header;
        assert_eq!(header.codec(), Some(codec));
        assert_eq!(
            (header.next_offset(), header.max_timestamp),
            (Offset(18), 1100)
        );
        let length = |field: Option<Bytes>| field.map(|bytes| bytes.len());
        let found: Vec<_> = records(&batch)
            .unwrap()
            .map(Result::unwrap)
            .map(|r| (r.offset.0, r.timestamp, length(r.key), length(r.value)))
            .collect();
        let expected = [
            (10, 1000, Some(3), Some(70_000)),
            (16, 900, None, Some(0)),
            (17, 1100, Some(0), None),
        ];
        assert_eq!(found, expected, "{codec}");
    }
}

#[test]
fn the_checker_finds_the_same_batches_however_they_are_split() {
    let marker = |control: Control, offset: i64| {
        let mut batch = control.batch(ProducerId(9), 1, 5).to_vec();
        batch[..8].copy_from_slice(&offset.to_be_bytes());
        Bytes::from(batch)
    };
    let emptied = Builder::new(Codec::None).at(Offset(30), LeaderEpoch(4));
    let batches = [
        three_records(Codec::Lz4, 0),
        marker(Control::Abort, 8),
        marker(Control::Commit, 9),
        emptied.finish(),
        marker(Control::ProducerReset, 31),
    ];
    let expected: Vec<_> = batches.iter().map(|batch| check(batch).unwrap()).collect();
    let controls: Vec<_> = expected.iter().filter_map(|batch| batch.control).collect();
    assert_eq!(
        controls,
        [Control::Abort, Control::Commit, Control::ProducerReset]
    );

    let bytes = batches.concat();
    for piece_bytes in 1..200 {
        let (mut checker, mut found) = (Checker::new(Offset(0)), Vec::new());
        for piece in bytes.chunks(piece_bytes) {
            checker.feed(piece, &mut found).unwrap();
        }
        assert_eq!((&found, checker.missing()), (&expected, 0));
    }
}

#[test]
fn any_changed_byte_under_the_crc_is_caught() {
    let batch = three_records(Codec::Zstd, 0);
    for position in 16..batch.len() {
        let mut damaged = batch.to_vec();
        damaged[position] ^= 0x10;
        let mut found = Vec::new();
        assert!(Checker::new(Offset(0)).feed(&damaged, &mut found).is_err());
        assert!(found.is_empty() && check(&damaged).is_err());
    }
}

#[test]
fn a_batch_that_goes_backwards_is_refused() {
    let bytes = [three_records(Codec::Lz4, 0), three_records(Codec::Lz4, 7)].concat();
    let mut found = Vec::new();
    let error = Checker::new(Offset(0))
        .feed(&bytes, &mut found)
        .unwrap_err();
    let (offset, expected) = (Offset(7), Offset(8));
    assert_eq!(error, BatchError::OutOfOrder { offset, expected });
    assert_eq!(found.len(), 1);
}

#[test]
fn an_old_message_is_named_even_when_it_is_shorter_than_a_header() {
    let mut message = [0; 34];
    (message[7], message[11], message[16]) = (5, 22, 1);
    let error = Checker::new(Offset(0)).feed(&message, &mut Vec::new());
    let offset = Offset(5);
    assert_eq!(error, Err(BatchError::Magic { offset, magic: 1 }));
}

#[test]
fn mutated_batches_give_errors_and_never_panic() {
    let mut rng = Rng::with_seed(1);
    let originals = Codec::ALL.map(|codec| three_records(codec, 0));
    let mut refused = 0;
    for _ in 0..2000 {
        let mut batch = rng.choice(&originals).unwrap().to_vec();
        for _ in 0..rng.usize(1..4) {
            let position = rng.usize(..batch.len().min(120));
            batch[position] = rng.choice([0, 0x7f, 0x80, 0xff]).unwrap();
        }
        let decoded = records(&batch.into()).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        refused += usize::from(decoded.is_err());
    }
    assert!(refused > 1000, "only {refused} were refused");
}

#[test]
fn sequence_numbers_wrap() {
    let mut builder = Builder::new(Codec::None).producer(ProducerId(1), 0, i32::MAX - 1);
    (0..4).for_each(|_| builder.push(0, None, None));
    assert_eq!(Header::parse(&builder.finish()).unwrap().last_sequence(), 1);
}

#[test]
fn a_marker_with_more_fields_than_todays_reads_the_same_whole_and_in_pieces() {
    for (more_key, more_value, epoch) in [(0, 0, 9), (0, 100, 9), (3, 100, 9), (100, 0, -1)] {
        let key = [vec![0, 1, 0, 1], vec![7; more_key]].concat();
        let value = [vec![0, 1, 0, 0, 0, 9], vec![7; more_value]].concat();
        let mut builder = Builder::new(Codec::None);
        builder.header.attributes |= header::CONTROL;
        builder.push(0, Some(&key), Some(&value));
        let (batch, mut in_pieces) = (builder.finish(), Vec::new());
        let mut checker = Checker::new(Offset(0));
        (batch.chunks(7)).for_each(|piece| checker.feed(piece, &mut in_pieces).unwrap());
        let whole = check(&batch).unwrap();
        assert_eq!(in_pieces, [whole]);
        assert_eq!(
            (whole.control, whole.coordinator_epoch),
            (Some(Control::Commit), epoch)
        );
    }
}
