//! The exact error for each fault of a batch, and what a topic's settings do to a sound one.

use bytes::Buf;
use doppel_storage::batch::Codec;
use kafka_protocol::ResponseError::*;

use super::client::answer;
use crate::Broker;
use crate::rig::batch::{self, TIMESTAMP, edited};
use crate::rig::calls::produce_request;
use crate::rig::segment::flip_value_byte;

const HEADER_BYTES: usize = 61;
const KEPT: (&str, &str) = ("retention.ms", "-1");

fn two() -> Vec<u8> {
    batch::plain(&["first", "second"])
}

fn compressed(batch: Vec<u8>, codec: Codec) -> Vec<u8> {
    edited(batch, |batch| {
        let plain = batch.split_off(HEADER_BYTES);
        batch.extend(codec.compress_at(plain, None));
        batch[22] |= codec as u8;
    })
}

fn records_of(batch: &[u8]) -> bytes::Bytes {
    let codec = Codec::ALL[usize::from(batch[22] & 7)];
    codec
        .decompress(batch[HEADER_BYTES..].to_vec().into(), Default::default())
        .unwrap()
}

#[test]
fn each_fault_of_a_batch_has_its_error() {
    let (broker, topic) = (Broker::start(), "faults");
    let mut wire = broker.wire();
    wire.create_topic(topic, 1);
    let unsealed = |edit: fn(&mut Vec<u8>)| {
        let mut batch = two();
        edit(&mut batch);
        batch
    };
    let overcounted = edited(two(), |b| (b[26], b[60]) = (2, 3));
    // Only some errors tell where the log starts.
    let cases = [
        ("nothing", vec![], InvalidRecord, -1),
        ("half a batch", two()[..70].to_vec(), InvalidRecord, -1),
        ("two batches", [two(), two()].concat(), InvalidRecord, -1),
        ("an old format", unsealed(|b| b[16] = 1), InvalidRecord, -1),
        (
            "an unknown format",
            unsealed(|b| b[16] = 3),
            CorruptMessage,
            -1,
        ),
        (
            "a negative length",
            unsealed(|b| b[8] = 0xff),
            CorruptMessage,
            -1,
        ),
        (
            "a changed value",
            unsealed(|b| flip_value_byte(b)),
            CorruptMessage,
            -1,
        ),
        (
            "half a header",
            edited(two(), |b| b.truncate(40)),
            UnknownServerError,
            -1,
        ),
        (
            "most of a header",
            edited(two(), |b| b.truncate(55)),
            CorruptMessage,
            -1,
        ),
        ("a base offset", unsealed(|b| b[7] = 1), InvalidRecord, 0),
        (
            "a negative count",
            edited(two(), |b| b[57] = 0xff),
            InvalidRecord,
            0,
        ),
        ("too few records", overcounted, InvalidRecord, 0),
        (
            "too many records",
            edited(two(), |b| (b[26], b[60]) = (0, 1)),
            InvalidRecord,
            0,
        ),
        (
            "a control flag",
            edited(two(), |b| b[22] |= 0x20),
            InvalidRecord,
            0,
        ),
        (
            "no sequence",
            edited(two(), |b| b[43] = 0),
            InvalidRecord,
            0,
        ),
        (
            "an unknown codec",
            edited(two(), |b| b[22] |= 6),
            UnknownServerError,
            0,
        ),
        (
            "false gzip",
            edited(two(), |b| b[22] |= 1),
            UnknownServerError,
            0,
        ),
        (
            "a far future",
            edited(two(), |b| b[27] = 1),
            InvalidTimestamp,
            0,
        ),
    ];
    let found = cases.each_ref().map(|(what, batch, ..)| {
        let refused = wire.offer(topic, 0, batch);
        (*what, answer(refused.error_code), refused.log_start_offset)
    });
    assert_eq!(
        found,
        cases.map(|(what, _, error, start)| (what, Err(error), start))
    );

    let zstd = produce_request(topic, [(0, compressed(two(), Codec::Zstd))]);
    for (version, result) in [(6, Err(UnsupportedCompressionType)), (7, Ok(()))] {
        assert_eq!(
            answer(wire.call(version, &zstd).responses[0].partition_responses[0].error_code),
            result
        );
    }
    assert_eq!(
        wire.append(topic, 0, &[&two()[..], &two()[..30]].concat()),
        2
    );
    assert!(wire.log(topic, 0)[1].is(&two()));
}

#[test]
fn the_records_at_fault_are_named() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    for (topic, setting, error) in [
        ("faults-keys", ("cleanup.policy", "compact"), InvalidRecord),
        (
            "faults-age",
            ("message.timestamp.before.max.ms", "60000"),
            InvalidTimestamp,
        ),
    ] {
        wire.create_configured(topic, 1, &[setting]);
        for codec in Codec::ALL {
            let refused = wire.offer(topic, 0, &compressed(two(), codec));
            let named = Vec::from_iter(refused.record_errors.iter().map(|it| it.batch_index));
            assert_eq!(
                (answer(refused.error_code), named),
                (Err(error), vec![0, 1])
            );
        }
    }
}

#[test]
fn the_largest_timestamp_is_set_by_the_records_or_by_the_broker() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let largest = |batch: &[u8]| (&batch[35..]).get_i64();
    wire.create_topic("times-created", 1);
    wire.append("times-created", 0, &edited(two(), |b| b[35..43].fill(0xff)));
    assert!(wire.log("times-created", 0)[0].is(&two()));

    let topic = "times-appended";
    wire.create_configured(topic, 1, &[("message.timestamp.type", "LogAppendTime")]);
    let time = wire.offer(topic, 0, &two()).log_append_time_ms;
    let stored = wire.log(topic, 0).remove(0).0;
    assert!(time > TIMESTAMP + 1);
    assert_eq!((largest(&stored), stored[22]), (time, 0x08));
    assert_eq!(stored, edited(stored.to_vec(), |_| {}));
    let presumptuous = wire.offer(topic, 0, &edited(two(), |b| b[22] |= 0x08));
    assert_eq!(answer(presumptuous.error_code), Err(InvalidTimestamp));

    let mut client = wire.transactional(topic);
    assert_eq!(client.add(3, topic, &[0]), [Ok(())]);
    client.end(3, true).unwrap();
    let marker = client.wire.log(topic, 0).remove(1).0;
    assert_eq!(marker[22], 0x38);
    assert_eq!(marker, edited(marker.to_vec(), |_| {}));
}

#[test]
fn a_batch_is_stored_in_its_topics_codec_and_must_fit_in_that() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    for (target, name) in
        Codec::ALL
            .into_iter()
            .zip(["uncompressed", "gzip", "snappy", "lz4", "zstd"])
    {
        let topic = format!("recompressed-{name}");
        wire.create_configured(&topic, 1, &[("compression.type", name), KEPT]);
        let stamp = wire.new_producer();
        for (sequence, codec) in (0..).step_by(2).zip(Codec::ALL) {
            let plain = batch::stamped(batch::Stamp { sequence, ..stamp }, &["first", "second"]);
            let sent = compressed(plain.clone(), codec);
            let offset = wire.append(&topic, 0, &sent);
            assert_eq!(wire.append(&topic, 0, &sent), offset);
            let stored = wire.log(&topic, 0).pop().unwrap();
            assert_eq!(
                (stored.codec(), &stored.0[23..HEADER_BYTES]),
                (target as u8, &sent[23..HEADER_BYTES])
            );
            assert_eq!(records_of(&stored.0), plain[HEADER_BYTES..]);
            assert_eq!(stored.0, edited(stored.0.to_vec(), |_| {}));
            assert_eq!(stored.is(&sent), codec == target);
        }
    }
    let large = compressed(batch::plain(&[vec![0; 5 << 20]]), Codec::Zstd);
    assert_eq!(
        answer(
            wire.offer("recompressed-uncompressed", 0, &large)
                .error_code
        ),
        Err(MessageTooLarge)
    );
    for topic in ["recompressed-gzip", "recompressed-zstd"] {
        assert_eq!(wire.append(topic, 0, &large), 10);
    }
}

#[test]
fn a_higher_level_stores_fewer_bytes() {
    let broker = Broker::start();
    let mut wire = broker.wire();
    let batch = batch::plain(&Vec::from_iter(
        (0..3000).map(|n| format!("order {} of {}", n * n, n % 97)),
    ));
    for (codec, levels) in [("gzip", ["1", "9"]), ("zstd", ["-50", "9"])] {
        let [fast, small] = levels.map(|level| {
            let (topic, key) = (
                format!("level-{codec}{level}"),
                format!("compression.{codec}.level"),
            );
            wire.create_configured(
                &topic,
                1,
                &[("compression.type", codec), (&key, level), KEPT],
            );
            wire.append(&topic, 0, &batch);
            wire.log(&topic, 0)[0].0.len()
        });
        assert!(small < fast, "{codec}: {small} and {fast}");
    }
}

#[test]
fn wrong_offsets_inside_a_compressed_batch_are_mended_only_by_recompression() {
    let (broker, topic) = (Broker::start(), "renumbered");
    let mut wire = broker.wire();
    wire.create_configured(topic, 1, &[("compression.type", "lz4"), KEPT]);
    let misnumbered = edited(two(), |b| b[HEADER_BYTES + 3] = 14);
    let refused = wire.offer(topic, 0, &compressed(misnumbered.clone(), Codec::Lz4));
    assert_eq!(answer(refused.error_code), Err(UnknownServerError));
    wire.append(topic, 0, &compressed(misnumbered, Codec::Gzip));
    assert_eq!(records_of(&wire.log(topic, 0)[0].0), two()[HEADER_BYTES..]);
}
