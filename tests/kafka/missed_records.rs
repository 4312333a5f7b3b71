//! What the source has and the mirror does not is never passed over in silence.

use serde_json::json;

use crate::peer::{Java, assert_mirrored, records, shared};
use crate::rig::Doppel;

#[test]
fn records_that_expire_before_they_are_mirrored_are_reported() {
    let kafka = shared::cluster();
    let (java, source) = (Java::start(), kafka.bootstrap());
    java.create_topic(&source, "overtaken", 1, json!({}));
    let write = || {
        let batch = records(0, "event", 10, 50);
        java.producer(&source, json!({})).send("overtaken", &batch);
    };
    write();
    let mut doppel = Doppel::start();
    doppel.mirror("dr", &source, "overtaken");
    doppel.wait_for_end("dr", 10);

    doppel.terminate().unwrap();
    (0..2).for_each(|_| write());
    java.delete_records(&source, ("overtaken", 0), 25);
    for _ in 0..2 {
        doppel.restart().unwrap();
        assert_mirrored(&java, &source, &doppel, "overtaken");
        let status = doppel.describe("dr").remove(0);
        assert_eq!(status.missed_ranges, [json!({"from": 10, "to": 25})]);
        doppel.kill().unwrap();
    }
}

#[test]
fn a_quota_that_lets_no_batch_through_is_named() {
    let kafka = shared::cluster();
    let (java, source) = (Java::start(), kafka.bootstrap());
    let set_quota = |rate: u64| {
        let arguments = json!({"cluster": source, "client": "starved", "rate": rate});
        java.call::<()>("setFetchQuota", arguments).unwrap();
    };
    // Kafka's window is ten seconds, so the record below never fits.
    set_quota(85_000);
    java.create_topic(&source, "starved", 1, json!({}));
    let doppel = Doppel::start();
    let create = format!("mirror create dr --source {source} --config client.id=starved");
    doppel.cli(&create).succeeds();
    doppel.cli("mirror start dr --topics starved").succeeds();
    java.producer(&source, json!({}))
        .send("starved", &records(0, "large", 1, 1_000_000));

    let status = doppel.wait_for("dr", "the quota is named", |p| {
        p.error_message
            .as_ref()
            .is_some_and(|error| error.contains("quota"))
    });
    assert_eq!(
        (status[0].state.as_str(), status[0].lag),
        ("MIRRORING", None)
    );
    set_quota(1_000_000_000);
    assert_eq!(
        assert_mirrored(&java, &source, &doppel, "starved").ends(),
        [1]
    );
}
