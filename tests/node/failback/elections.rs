//! A source that loses or replaces records under a running mirror. tests/kafka has a real election.

use std::sync::mpsc::channel;

use kafka_protocol::messages::{ApiKey, DeleteTopicsRequest};

use super::*;
use crate::mirroring::{back_up, restore};
use crate::proxy::{ProxiedSource, Verdict};
use crate::rig::PATIENCE;

const SETTING: &str = "mirror.unclean.leader.election.enable";

fn proxied_pair(is_old_kafka: bool) -> (ProxiedSource, Doppel) {
    let (source, doppel) = (ProxiedSource::start_with(brisk), node());
    if is_old_kafka {
        source.pose_as_old_kafka();
    }
    source.node.wire().create_topic(TOPIC, 1);
    write(&source.node, "a b c");
    doppel.mirror("dr", &source.address, TOPIC);
    await_same_log(&source.node, &doppel);
    let ids = [&source.node, &doppel].map(|node| node.wire().topic(TOPIC).topic_id);
    assert_eq!(ids[0] != ids[1], is_old_kafka);
    (source, doppel)
}

/// The source takes `lost`, which is mirrored, goes back to a backup, and takes `instead`.
fn lose(source: &mut Doppel, doppel: &Doppel, lost: &str, instead: &str) {
    let backup = back_up(source);
    write(source, lost);
    await_same_log(source, doppel);
    restore(source, &backup);
    write(source, instead);
}

#[test]
fn what_the_source_has_lost_is_cut_on_old_and_new_fetch_versions() {
    for is_old_kafka in [false, true] {
        let (mut source, doppel) = proxied_pair(is_old_kafka);
        // The source's new log is shorter than the mirror's, as long, and longer.
        for (lost, instead) in [("d e f", "D"), ("g", "G"), ("h", "H I J")] {
            lose(&mut source.node, &doppel, lost, instead);
            await_same_log(&source.node, &doppel);
        }
        let cuts = [vec!["d", "e", "f"], vec!["g"], vec!["h"]];
        assert_eq!(doppel.diverged(TOPIC, 0), cuts);
        doppel.wait_for("dr", "all is well", |it| {
            it.state == "MIRRORING" && it.error_message.is_none()
        });
        assert_names(&doppel.log().unwrap(), &["t-0", "from offset 3"]);
    }
}

#[test]
fn a_new_epoch_sets_off_a_comparison_where_no_request_is_fenced() {
    let source = ProxiedSource::start_with(brisk);
    let old = &source.node;
    old.wire().create_topic(TOPIC, 1);
    write(old, "a b c");
    let new = mirror_of(old);
    new.cli("mirror stop dr").succeeds();
    write(&new, "p q r");
    write(old, "lost too");
    source.pose_as_old_kafka();
    // Its next refresh is a minute away, so only the fetcher can notice.
    let doppel = Doppel::start();
    doppel.mirror("dr", &source.address, TOPIC);
    await_same_log(old, &doppel);

    // The log is replaced between two requests on one connection.
    let ((held, is_held), (release, released)) = (channel(), channel::<()>());
    source.tamper(move |frame| {
        if !frame.is_response && frame.api_key == ApiKey::Fetch as i16 && held.send(()).is_ok() {
            let _ = released.recv();
        }
        Verdict::Untouched
    });
    is_held.recv_timeout(PATIENCE).unwrap();
    old.mirror("back", new.address(), TOPIC);
    await_same_log(&new, old);
    drop((is_held, release));
    await_same_log(old, &doppel);
    assert_eq!(doppel.diverged(TOPIC, 0), [["lost", "too"]]);
}

#[test]
fn with_the_setting_off_nothing_is_cut_and_the_topics_setting_beats_the_mirrors() {
    let mut source = origin();
    let doppel = mirror_of(&source);
    doppel
        .cli(&format!("mirror alter dr --config {SETTING}=false"))
        .succeeds();
    lose(&mut source, &doppel, "lost", "another history");
    await_failure(&doppel, "dr", &[SETTING, "offset 3"]);
    doppel.assert_nothing_cut();
    assert_eq!(doppel.consume(TOPIC, 0), ["a", "b", "c", "lost"]);

    doppel
        .cli(&format!("config set --topic t {SETTING}=true"))
        .succeeds();
    doppel.cli("mirror recover dr").succeeds();
    await_same_log(&source, &doppel);
    assert_eq!(doppel.diverged(TOPIC, 0), [["lost"]]);
}

#[test]
fn a_topic_that_is_created_again_fails_and_keeps_its_data_with_and_without_ids() {
    for (is_old_kafka, words) in [(false, "v w x y"), (true, "v w x y"), (true, "v")] {
        let (source, mut doppel) = proxied_pair(is_old_kafka);
        // The mirror must not see the topic missing.
        doppel.kill().unwrap();
        let mut wire = source.node.wire();
        let delete = DeleteTopicsRequest::default().with_topic_names(vec![name(TOPIC)]);
        assert_eq!(
            wire.call(5, &delete.with_timeout_ms(120_000)).responses[0].error_code,
            0
        );
        wire.create_topic(TOPIC, 1);
        write(&source.node, words);
        doppel.restart().unwrap();
        await_failure(&doppel, "dr", &["created again"]);
        doppel.assert_nothing_cut();
        assert_eq!(doppel.consume(TOPIC, 0), ["a", "b", "c"]);

        if words == "v" {
            doppel.cli("mirror resync dr").succeeds();
            await_same_log(&source.node, &doppel);
            assert_eq!(doppel.diverged(TOPIC, 0), [["a", "b", "c"]]);
        } else {
            doppel.cli("mirror stop dr").succeeds();
            doppel.cli("mirror start dr --truncate").exits(1);
            doppel.assert_nothing_cut();
        }
    }
}

#[test]
fn a_stopped_topic_is_mirrored_again_from_a_source_without_ids() {
    let (source, doppel) = proxied_pair(true);
    doppel.cli("mirror stop dr").succeeds();
    write(&source.node, "d e");
    doppel.cli("mirror start dr").succeeds();
    await_same_log(&source.node, &doppel);
    assert_eq!(doppel.diverged(TOPIC, 0), [[RESET]]);
}
