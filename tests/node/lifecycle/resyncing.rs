//! `resync`, and a source that could not fill the log again.

use serde_json::{Value, json};

use super::{assert_read_only, position, set_position};
use crate::groups::calls::delete_topic;
use crate::mirroring::{assert_same_topic, mirrored_pair, source_with};
use crate::rig::{Doppel, assert_names, segment};

#[test]
fn resync_mends_a_copy_and_keeps_the_old_one_readable() {
    let (source, mut doppel) = mirrored_pair(&["other", "t"]);
    source.produce("t", 0, &["d"]);
    doppel.wait_for("dr", "it has arrived", |p| {
        (&*p.topic, p.partition) != ("t", 0) || p.destination_offset == Some(4)
    });
    set_position(&doppel, "t", 4);
    doppel.terminate().unwrap();
    segment::edit_batch(doppel.data_dir(), "t", 0, |batch| {
        segment::flip_value_byte(batch);
        segment::seal(batch);
    });
    doppel.restart().unwrap();
    doppel.cli("mirror verify dr").exits(1);

    let line = "mirror resync dr --topics t --dry-run --json";
    let planned: Value = doppel.cli(line).succeeds().json();
    let offsets = [0, 1].map(|at| planned["cuts"][at]["offsets"].clone());
    assert_eq!(offsets, [4, 3].map(|to| json!({"from": 0, "to": to})));
    assert_eq!(doppel.consume("t", 0), ["a", "b", "b", "d"]);
    assert_eq!((doppel.diverged("t", 0).len(), position(&doppel)), (0, 4));

    let done = doppel.cli("mirror resync dr --topics t").succeeds();
    assert_names(&done.stdout, &["diverged/", "0-3"]);
    doppel.wait_for("dr", "it has caught up", |p| p.lag == Some(0));
    assert_same_topic(&source, &doppel, "t");
    assert_read_only(&doppel, "t");
    assert_eq!(
        (doppel.diverged("other", 0).len(), position(&doppel)),
        (0, 0)
    );
    assert_eq!(doppel.diverged("t", 0), [["a", "b", "b", "d"]]);
    assert_names(
        &doppel.log().unwrap(),
        &["offsets 0 to 3 of t-0 to diverged/"],
    );

    // The topic comes back with the same ID, and its cuts count from 1 again.
    doppel.cli("mirror stop dr --topics t").succeeds();
    delete_topic(&mut doppel.wire(), "t");
    doppel.cli("mirror start dr --topics t").succeeds();
    doppel.wait_for("dr", "it has caught up", |p| p.lag == Some(0));
    doppel.cli("mirror resync dr --topics t").succeeds();
    let mut cuts = doppel.diverged("t", 0);
    cuts.sort();
    assert_eq!(cuts, [["a", "b", "b", "d"], ["a", "b", "c", "d"]]);
}

#[test]
fn a_copy_that_is_offline_is_replaced_by_deleting_it() {
    let (source, mut doppel) = mirrored_pair(&["t"]);
    doppel.terminate().unwrap();
    std::fs::write(&segment::list(doppel.data_dir(), "t", 0)[0], "").unwrap();
    doppel.restart().unwrap();
    let refused = doppel.cli("mirror resync dr").exits(1);
    assert_names(
        &refused.stderr,
        &["partition 0 is offline", "delete it here"],
    );

    doppel.cli("mirror stop dr --topics t --no-wait").succeeds();
    doppel.wait_for("dr", "the others have stopped", |it| {
        it.state == ["FAILED", "STOPPED"][it.partition as usize]
    });
    doppel.cli("topic delete t").succeeds();
    doppel.cli("mirror start dr --topics t").succeeds();
    doppel.wait_for_end("dr", 3);
    assert_same_topic(&source, &doppel, "t");
}

#[test]
fn the_copy_of_a_deleted_topic_fails_and_no_command_gives_it_up() {
    let mut source = source_with(&["gone", "kept"]);
    let mut doppel = Doppel::start_with(|it| it.set("mirror.metadata.refresh.interval.ms", 200));
    doppel.mirror("dr", source.address(), "gone,kept");
    doppel.wait_for_end("dr", 3);
    delete_topic(&mut source.wire(), "gone");
    let statuses = doppel.wait_for("dr", "only the deleted topic fails", |p| {
        p.state
            == if p.topic == "gone" {
                "FAILED"
            } else {
                "MIRRORING"
            }
    });
    let cause = statuses[0].error_message.as_ref().unwrap();
    assert_names(cause, &["deleted at the source", "mirror stop"]);
    let refused = doppel.cli("mirror resync dr --topics gone").exits(1);
    assert_names(&refused.stderr, &["gone", "it is kept"]);
    source.wire().create_topic("gone", 2);
    let refused = doppel.cli("mirror resync dr --topics gone").exits(1);
    assert_names(&refused.stderr, &["another ID"]);
    doppel.cli("mirror recover dr").exits(1);

    // A start that ends on the failed topic still tells what it has cut from the other.
    let cut = ["FAILED", "go to diverged/", "kept ", "markers"];
    doppel.cli("mirror stop dr --topics kept").succeeds();
    let failed = doppel.cli("mirror start dr").exits(1);
    assert_names(&failed.stderr, &cut[..1]);
    assert_names(&failed.stdout, &cut[1..]);
    doppel.cli("mirror stop dr --topics kept").succeeds();
    assert_names(&doppel.cli("mirror start dr --json").exits(1).stderr, &cut);

    source.kill().unwrap();
    doppel.cli("mirror resync dr").refuses(&["source"]);
    assert_names(
        &doppel.cli("mirror pause dr").succeeds().stderr,
        &["FAILED"],
    );
    doppel.kill().unwrap();
    doppel.restart().unwrap();
    let status = doppel.describe("dr").remove(0);
    assert_eq!(
        (&*status.state, status.error_message.is_some()),
        ("FAILED", true)
    );
    doppel.cli("mirror stop dr").succeeds();
    for topic in ["gone", "kept"] {
        doppel.produce(topic, 0, &["d"]);
        assert_eq!(doppel.consume(topic, 0), ["a", "b", "c", "d"]);
    }
}
