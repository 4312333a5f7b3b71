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
