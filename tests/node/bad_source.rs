//! A source that sends what no broker should.

use std::process::Command;

use anyhow::ensure;
use kafka_protocol::messages::ApiKey;

use crate::bad_commands::assert_nothing_escaped;
use crate::mirroring::assert_same_topic;
use crate::proxy::{ProxiedSource, Verdict};
use crate::rig::{Doppel, assert_names, batch, eventually, run};

/// Changes a Fetch response, given where its batch begins.
type Damage = fn(&mut Vec<u8>, usize) -> Verdict;

/// From the start of a batch to its CRC's end: the part that the broker fills in, and the CRC.
const BATCH_PREFIX: usize = 21;

fn position(bytes: &[u8], part: &[u8]) -> Option<usize> {
    bytes.windows(part.len()).position(|window| window == part)
}

fn overwrite(frame: &mut [u8], at: usize, bytes: &[u8]) -> Verdict {
    frame[at..at + bytes.len()].copy_from_slice(bytes);
    Verdict::Changed
}

/// A source whose topic `orders` has one record in each of two partitions, and its mirror.
fn mirror_through_proxy(doppel: &Doppel) -> ProxiedSource {
    let source = ProxiedSource::start();
    let mut wire = source.node.wire();
    wire.create_topic("orders", 2);
    wire.append_to_all("orders", 2, &batch::plain(&["sound"]));
    doppel.mirror("dr", &source.address, "orders");
    doppel.wait_for_end("dr", 1);
    source
}

/// Appends a batch to partition 0, and damages the first response that carries it. The mirror must
/// end up exact all the same.
fn damage_once(source: &ProxiedSource, doppel: &Doppel, what: &str, size: usize, damage: Damage) {
    let batch = batch::plain(&[format!("{what} {}", "x".repeat(size))]);
    let fingerprint = batch[BATCH_PREFIX - 5..BATCH_PREFIX + 20].to_vec();
    let mut pending = true;
    source.tamper(move |frame| {
        let is_fetched = frame.is_response && frame.api_key == ApiKey::Fetch as i16;
        match position(frame.bytes, &fingerprint).filter(|_| pending && is_fetched) {
            Some(at) => {
                pending = false;
                damage(frame.bytes, at + 5 - BATCH_PREFIX)
            }
            None => Verdict::Untouched,
        }
    });
    let changed_before = source.changed_frames();
    let offset = source.node.wire().append("orders", 0, &batch);
    doppel.wait_for("dr", &format!("the mirror has got over {what}"), |p| {
        p.partition != 0 || p.destination_offset > Some(offset)
    });
    assert_eq!(source.changed_frames(), changed_before + 1, "{what}");
    assert_same_topic(&source.node, doppel, "orders");
}

#[test]
fn a_malformed_or_oversized_response_closes_only_its_own_connection() {
    let cases: [(&str, Damage); 6] = [
        ("a negative size", |f, _| {
            overwrite(f, 0, &(-1_i32).to_be_bytes())
        }),
        ("the largest size", |f, _| {
            overwrite(f, 0, &i32::MAX.to_be_bytes())
        }),
        ("a size that is too small", |f, _| {
            overwrite(f, 0, &30_i32.to_be_bytes())
        }),
        ("another request's ID", |f, _| {
            overwrite(f, 4, &(-7_i32).to_be_bytes())
        }),
        // After the header, throttle time, error code and session ID comes the number of topics.
        ("a huge array", |f, _| {
            overwrite(f, 19, &[0xff, 0xff, 0xff, 0xff, 0x07])
        }),
        ("an end inside the batch", |f, batch| {
            f.truncate(batch + 70);
            Verdict::Last
        }),
    ];
    let doppel = Doppel::start();
    let source = mirror_through_proxy(&doppel);
    let mut bystander = doppel.wire();
    for size in [10, 300_000] {
        for (what, damage) in cases {
            damage_once(&source, &doppel, what, size, damage);
            eventually(&format!("the connection is closed after {what}"), || {
                ensure!(source.spoilt_connections_ended() == source.changed_frames());
                Ok(())
            });
            assert_eq!(bystander.topic("orders").error_code, 0);
        }
    }
}

#[test]
fn a_batch_that_is_damaged_once_on_the_way_is_fetched_again() {
    let cases: [(&str, Damage); 5] = [
        ("a changed value", |f, batch| overwrite(f, batch + 75, b"?")),
        ("a changed CRC", |f, batch| {
            overwrite(f, batch + 17, &[0; 4])
        }),
        // The CRC does not cover these three.
        ("a negative length", |f, batch| {
            overwrite(f, batch + 8, &[0xff])
        }),
        ("a huge length", |f, batch| overwrite(f, batch + 8, &[0x7f])),
        ("an offset past the high watermark", |f, batch| {
            overwrite(f, batch + 3, &[1])
        }),
    ];
    let doppel = Doppel::start();
    let source = mirror_through_proxy(&doppel);
    for size in [10, 300_000] {
        for (what, damage) in cases {
            damage_once(&source, &doppel, what, size, damage);
        }
    }
}

#[test]
fn a_batch_that_is_always_corrupt_fails_its_partition_alone_and_never_reaches_the_disk() {
    for size in [0, 900_000] {
        let mut doppel = Doppel::start_with(|node| {
            node.set("mirror.failed.retry.max.attempts", 3)
                .set("mirror.failed.retry.initial.backoff.ms", 10)
                .set("mirror.failed.retry.max.backoff.ms", 50)
        });
        let source = mirror_through_proxy(&doppel);
        source.tamper(|frame| match position(frame.bytes, b"as-produced") {
            Some(at) => overwrite(frame.bytes, at, b"as-tampered"),
            None => Verdict::Untouched,
        });
        let mut wire = source.node.wire();
        wire.append(
            "orders",
            0,
            &batch::plain(&["as-produced", &"x".repeat(size)]),
        );

        let failed = doppel.wait_for("dr", "it has failed", |p| {
            p.partition == 1 || p.state == "FAILED"
        });
        assert_names(
            failed[0].error_message.as_ref().unwrap(),
            &["CRC", "offset 1"],
        );
        assert!(source.changed_frames() >= 3, "it was not retried");
        wire.append("orders", 1, &batch::plain(&["unaffected"]));
        doppel.wait_for("dr", "the other partition goes on", |p| {
            p.destination_offset == Some(1 + i64::from(p.partition))
        });

        doppel.terminate().unwrap();
        let grep = |text| {
            run(
                Command::new("grep")
                    .args(["-rl", text])
                    .arg(doppel.data_dir()),
                "",
            )
        };
        grep("unaffected").succeeds();
        grep("as-tampered").exits(1);

        doppel.restart().unwrap();
        assert_eq!(doppel.describe("dr")[0].state, "FAILED");
        doppel.cli("mirror stop dr").succeeds();
        doppel.produce("orders", 0, &["local"]);
        assert_eq!(doppel.consume("orders", 0), ["sound", "local"]);
    }
}

#[test]
fn a_topic_name_from_the_source_cannot_reach_outside_the_data_folder() {
    let (source, mut doppel) = (ProxiedSource::start(), Doppel::start());
    let mut wire = source.node.wire();
    for topic in ["orders", "up-escape"] {
        wire.create_topic(topic, 1);
        wire.append(topic, 0, &batch::plain(&["value"]));
    }
    // Renamed both ways, so that the source seems to have a working topic of that name.
    source.tamper(|frame| {
        let (real, shown) = (b"up-escape", b"../escape");
        let (from, to) = if frame.is_response {
            (real, shown)
        } else {
            (shown, real)
        };
        let mut verdict = Verdict::Untouched;
        while let Some(at) = position(frame.bytes, from) {
            verdict = overwrite(frame.bytes, at, to);
        }
        verdict
    });

    doppel
        .cli(&format!("mirror create dr --source {}", source.address))
        .succeeds();
    assert_names(&doppel.cli("mirror start dr").stderr, &["../escape"]);
    doppel.wait_for_end("dr", 1);
    assert_eq!(doppel.wire().topic_names(), ["orders"]);
    doppel.terminate().unwrap();
    assert_nothing_escaped(&doppel);
}

#[test]
fn recover_goes_on_once_the_cause_is_mended() {
    let doppel = Doppel::start_with(|node| node.set("mirror.failed.retry.max.attempts", 1));
    let source = mirror_through_proxy(&doppel);
    source.tamper(|frame| match position(frame.bytes, b"as-produced") {
        Some(at) => overwrite(frame.bytes, at, b"as-tampered"),
        None => Verdict::Untouched,
    });
    source
        .node
        .wire()
        .append("orders", 0, &batch::plain(&["as-produced"]));
    doppel.wait_for("dr", "it has failed", |p| {
        p.partition == 1 || p.state == "FAILED"
    });

    source.tamper(|_| Verdict::Untouched);
    doppel.cli("mirror recover dr").succeeds();
    doppel.wait_for("dr", "it has caught up", |p| {
        p.destination_offset == Some(2 - i64::from(p.partition)) && p.error_message.is_none()
    });
    assert_eq!(doppel.consume("orders", 0), ["sound", "as-produced"]);
}
