//! What a mirrored topic takes over from the source, and what it refuses.

use serde_json::json;

use crate::peer::{Java, assert_mirrored, records, shared};
use crate::rig::{Doppel, assert_names};

#[test]
fn effective_settings_are_copied_also_from_the_sources_broker_defaults() {
    let kafka = shared::cluster();
    let (java, source) = (Java::start(), kafka.bootstrap());
    let copied = [
        ("cleanup.policy", "compact,delete"),
        ("message.timestamp.type", "LogAppendTime"),
        ("min.compaction.lag.ms", "123456"),
        ("retention.bytes", "987654321"),
        ("segment.bytes", "2097152"),
    ];
    let left_out = [
        ("leader.replication.throttled.replicas", "*"),
        ("min.insync.replicas", "2"),
    ];
    let overrides = copied.into_iter().chain(left_out).collect();
    java.create_topic(&source, "settings", 1, overrides);
    let doppel = Doppel::start();
    doppel.mirror("dr", &source, "settings");

    let [there, here] = [&source, doppel.address()].map(|at| java.topic_config(at, "settings"));
    let inherited = shared::BROKER_DEFAULTS.map(|[_, topic_setting]| topic_setting);
    for (key, _) in inherited {
        assert_ne!(there[key].source, "DYNAMIC_TOPIC_CONFIG", "{key}");
    }
    for (key, value) in copied.into_iter().chain(inherited) {
        assert_eq!(
            there[key].value.as_deref(),
            Some(value),
            "{key} at the source"
        );
        assert_eq!(here[key].value.as_deref(), Some(value), "{key}");
    }
    for (key, value) in left_out {
        assert_ne!(
            here.get(key).and_then(|s| s.value.as_deref()),
            Some(value),
            "{key}"
        );
    }
}

#[test]
fn a_mirrored_topic_refuses_producers_and_names_its_mirror() {
    let kafka = shared::cluster();
    let (java, source) = (Java::start(), kafka.bootstrap());
    java.create_topic(&source, "read-only", 1, json!({}));
    java.producer(&source, json!({}))
        .send("read-only", &records(0, "original", 3, 0));
    let doppel = Doppel::start();
    doppel.mirror("from-frankfurt", &source, "read-only");

    for idempotent in [true, false] {
        let producer = java.producer(doppel.address(), json!({"enable.idempotence": idempotent}));
        let refusal = producer.try_send("read-only", &records(0, "intruder", 1, 0));
        let message = refusal.unwrap_err().to_string();
        assert_names(&message, &["PolicyViolationException", "from-frankfurt"]);
    }
    assert_eq!(
        assert_mirrored(&java, &source, &doppel, "read-only").ends(),
        [3]
    );
}
