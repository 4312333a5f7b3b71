//! What `promote` waits for.

use std::thread;

use kafka_protocol::ResponseError::PolicyViolation;
use kafka_protocol::messages::FindCoordinatorRequest;
use serde_json::{Value, json};

use crate::groups::calls::{Classic, assignment, committed, coordinating};
use crate::peer::{Isolation, Java, Record, shared};
use crate::rig::calls::text;
use crate::rig::{Doppel, Wire, assert_names, batch, eventually, run};

const TOPIC: &str = "promote";
const GROUP: &str = "promote-readers";

fn coordinator(cluster: &str) -> Wire {
    let mut any = Wire::connect(cluster.split(',').next().unwrap());
    let find = FindCoordinatorRequest::default().with_key(text(GROUP));
    eventually("the group has a coordinator", || {
        let found = any.call(3, &find);
        anyhow::ensure!(found.error_code == 0, "{found:?}");
        Ok(Wire::connect(&format!("{}:{}", found.host, found.port)))
    })
}

#[test]
fn promote_refuses_a_source_that_grows_has_an_open_transaction_or_has_consumers() {
    let kafka = shared::cluster();
    let (java, source, doppel) = (Java::start(), kafka.bootstrap(), Doppel::start());
    java.create_topic(&source, TOPIC, 3, json!({}));
    doppel.mirror("dr", &source, TOPIC);
    let assert_unchanged = || {
        let answer = doppel.wire().offer(TOPIC, 0, &batch::plain(&["local"]));
        assert_eq!(answer.error_code, PolicyViolation.code());
    };
    doppel
        .cli("mirror reverse dr")
        .refuses(&["doppel", "promote"]);

    let producer = java.producer(&source, json!({}));
    producer.send(TOPIC, &[Record::new(0, "first"), Record::new(2, "first")]);
    let line = "mirror promote dr --quiet-period 3 --timeout 4 --force";
    let mut command = doppel.command(&Vec::from_iter(line.split(' ')));
    let promoting = thread::spawn(move || run(&mut command, ""));
    while !promoting.is_finished() {
        producer.send(TOPIC, &[Record::new(2, "more")]);
    }
    promoting
        .join()
        .unwrap()
        .refuses(&["still growing", "promote-2", "nothing has changed"]);
    assert_unchanged();

    let transactional = java.producer(&source, json!({"transactional.id": TOPIC}));
    transactional.step("begin").unwrap();
    transactional.send(TOPIC, &[Record::new(1, "open")]);
    doppel
        .cli("mirror promote dr --quiet-period 0 --timeout 1 --force")
        .refuses(&["transaction is open", "promote-1"]);
    assert_unchanged();
    transactional.step("commit").unwrap();

    let mut member = Classic::new(coordinator(&source), GROUP, TOPIC);
    member.settle(assignment(TOPIC, &[0, 1, 2]));
    doppel
        .cli("mirror promote dr --quiet-period 0 --timeout 1")
        .refuses(&["still consuming", GROUP, "--force"]);
    let rehearsal = doppel
        .cli("mirror promote dr --quiet-period 0 --dry-run --json")
        .exits(1);
    assert_eq!(rehearsal.json::<Value>()["obstacles"][0]["kind"], "groups");
    let found = doppel.check(&format!("dr --topics {TOPIC}"));
    assert_eq!(found.the("groups", "ok", "consuming").subjects, [GROUP]);
    for question in ["source", "versions", "permissions", "disk", "protection"] {
        assert_eq!(found.verdicts(question), ["ok"], "{found:#?}");
    }
    assert_unchanged();

    assert_eq!(member.commit(TOPIC, 1), None);
    let done = doppel
        .cli("mirror promote dr --quiet-period 1 --force")
        .succeeds();
    assert_names(&done.stdout, &["promoted 1 topic (3 partitions)"]);
    assert_eq!(committed(&mut coordinating(doppel.wire()), GROUP), [(0, 1)]);
    let stopped = doppel.describe("dr").into_iter();
    let offsets = Vec::from_iter(stopped.map(|status| status.failover_offset.unwrap()));
    assert_eq!(offsets, java.logs(&source, TOPIC).ends());
    let [there, here] =
        [&source, doppel.address()].map(|it| java.consume(it, TOPIC, Isolation::Committed));
    assert_eq!(here, there);
    doppel.produce(TOPIC, 0, &["local"]);
    assert_eq!(member.leave(), None);

    assert_eq!(doppel.check("dr").verdicts("growth"), ["ok"]);
    producer.send(TOPIC, &[Record::new(0, "too late")]);
    assert_eq!(
        doppel.check("dr").the("growth", "problem", "past").amount,
        Some(1)
    );
}
