//! Kafka's own reading of `__consumer_offsets`, and the broker for `protocol::groups`.

#[path = "../rig/groups.rs"]
pub mod calls;

use doppel_harness::kafka::Driver;
use serde_json::{Value, json};

use self::calls::*;
use crate::rig::calls::text;
use crate::rig::{Doppel, PATIENCE};

pub fn broker() -> crate::Broker {
    crate::Broker::start()
}

/// A formatter decodes every record, and fails on a bad one, before it picks those that it prints.
#[test]
fn kafkas_formatters_decode_every_kind_of_record() {
    let doppel = Doppel::start_with(|node| {
        node.set("offsets.topic.num.partitions", 1)
            .set("group.initial.rebalance.delay.ms", 0)
    });
    let mut wire = doppel.wire();
    wire.create_topic("t", 2);
    let mut classic = Classic::new(doppel.wire(), "g", "t").as_instance("one");
    classic.settle(assignment("t", &[0]));
    let mut consumer = Consumer::new(doppel.wire(), "g", "m", &[]);
    consumer.request.subscribed_topic_regex = Some(text("t"));
    consumer.await_partitions(&[1]);
    for retention_ms in [-1, 1 << 40] {
        let request = commit_request("h", "t", &[(1, 7)]).with_retention_time_ms(retention_ms);
        commit(&mut wire, 4, &request);
    }

    let count = wire.fetch("__consumer_offsets", 0, 0).high_watermark;
    let mut java = Driver::start_for_tools().unwrap();
    let mut values = |formatter: &str| -> Vec<Value> {
        let tools = "org.apache.kafka.tools.consumer";
        let line = format!(
            "--bootstrap-server {} --topic __consumer_offsets --partition 0 --offset earliest \
             --max-messages {count} --formatter {tools}.{formatter}",
            doppel.address()
        );
        let (class, args) = (
            format!("{tools}.ConsoleConsumer"),
            Vec::from_iter(line.split(' ')),
        );
        let outcome = java.run_tool(&class, &args, "", PATIENCE).unwrap();
        assert_eq!(outcome.status, 0, "{outcome:#?}");
        let records = serde_json::Deserializer::from_str(&outcome.stdout).into_iter::<Value>();
        records
            .map(|record| record.unwrap()["value"].take())
            .collect()
    };

    let offsets = values("OffsetsMessageFormatter");
    let offsets = offsets
        .iter()
        .map(|it| json!([it["version"], it["data"]["offset"]]));
    assert_eq!(Vec::from_iter(offsets), [json!([4, 7]), json!([1, 7])]);
    let [created, stable, upgraded] = &values("GroupMetadataMessageFormatter")[..] else {
        panic!("the classic group has three records");
    };
    assert_eq!(
        (&created["data"]["generation"], upgraded),
        (&json!(0), &Value::Null)
    );
    assert_eq!(stable["data"]["leader"], *classic.id());
    assert_eq!(stable["data"]["members"][0]["groupInstanceId"], "one");
}
