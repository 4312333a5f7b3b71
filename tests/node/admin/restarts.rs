//! What the admin calls have acknowledged is there after kill -9.

use std::fs;

use kafka_protocol::messages::{
    AlterClientQuotasRequest, DescribeClientQuotasRequest, DescribeLogDirsRequest,
};
use serde_json::Value;

use super::delete;
use crate::protocol::admin::calls::{delete_request, grow, look_up, quota_entry};
use crate::rig::{Doppel, batch, count, scratch_dir};

fn crash(doppel: &mut Doppel) {
    doppel.kill().unwrap();
    doppel.restart().unwrap();
}

#[test]
fn added_partitions_deletions_and_quotas_outlast_a_crash() {
    let mut doppel = Doppel::start();
    let mut wire = doppel.wire();
    for topic in ["grown", "gone", "again"] {
        wire.create_topic(topic, 2);
        wire.append_to_all(topic, 2, &batch::plain(&["old"]));
    }
    let codes = [
        grow(&mut wire, "grown", 3),
        delete(&mut wire, "gone"),
        delete(&mut wire, "again"),
    ];
    assert_eq!(codes, [0; 3]);
    wire.create_topic("again", 2);
    wire.append("again", 0, &batch::plain(&["new"]));
    wire.append("grown", 2, &batch::plain(&["new"]));
    let entry = quota_entry(
        &[("user", Some("u"))],
        &[("request_percentage", Some(0.1 + 0.2))],
    );
    wire.call(
        1,
        &AlterClientQuotasRequest::default().with_entries(vec![entry]),
    );

    crash(&mut doppel);
    let mut wire = doppel.wire();
    assert_eq!(wire.topic_names(), ["again", "grown"]);
    assert_eq!(
        [0, 2].map(|it| doppel.consume("grown", it)),
        [["old"], ["new"]]
    );
    assert_eq!(
        [0, 1].map(|it| doppel.consume("again", it)).concat(),
        ["new"]
    );
    assert!(!doppel.data_dir().join("gone-0").exists());
    let quotas = wire
        .call(1, &DescribeClientQuotasRequest::default())
        .entries;
    assert_eq!(quotas.unwrap()[0].values[0].value, 0.1 + 0.2);
}

#[test]
fn a_crash_during_a_deletion_leaves_the_topic_whole_or_its_name_free() {
    const PARTITIONS: i32 = 20;
    let mut doppel = Doppel::start();
    for round in 0..count(4, 60) {
        let (mut wire, mut watcher) = (doppel.wire(), doppel.wire());
        wire.create_topic("t", PARTITIONS);
        assert!(
            (0..PARTITIONS).all(|index| wire.log("t", index).is_empty()),
            "round {round}"
        );
        wire.append_to_all("t", PARTITIONS, &batch::plain(&["a"]));
        wire.send(6, &delete_request(6, &["t"]));
        // Each round lets the deletion get a little further.
        (0..round * round).for_each(|_| drop(look_up(&mut watcher, "t")));

        crash(&mut doppel);
        let mut wire = doppel.wire();
        if look_up(&mut wire, "t").error_code == 0 {
            assert!(
                (0..PARTITIONS).all(|index| wire.log("t", index).len() == 1),
                "round {round}"
            );
            assert_eq!(delete(&mut wire, "t"), 0);
        }
    }
}

#[test]
fn deleted_partitions_leave_their_places_to_new_ones() {
    let folders = [(); 2].map(|()| scratch_dir());
    let paths = folders
        .each_ref()
        .map(|it| fs::canonicalize(it.path()).unwrap());
    let named = format!("{},{}", paths[0].display(), paths[1].display());
    let mut doppel = Doppel::start_with(|builder| builder.set("log.dirs", named));
    let mut wire = doppel.wire();
    wire.create_topic("a", 1);
    wire.create_topic("b", 1);
    assert_eq!(delete(&mut wire, "b"), 0);
    wire.create_topic("c", 1);

    let results = wire
        .call(4, &DescribeLogDirsRequest::default().with_topics(None))
        .results;
    for ((result, path), topic) in results.iter().zip(&paths).zip(["a", "c"]) {
        let topics = Vec::from_iter(result.topics.iter().map(|it| it.name.as_str()));
        assert_eq!(
            (result.log_dir.as_str(), topics),
            (path.to_str().unwrap(), vec![topic])
        );
    }
    assert_eq!(delete(&mut wire, "c"), 0);
    doppel.terminate().unwrap();
    let saved: Value =
        serde_json::from_slice(&fs::read(paths[0].join("placement.json")).unwrap()).unwrap();
    assert_eq!(saved["topics"].as_object().unwrap().len(), 1, "{saved}");
}
