//! What a failback and `reverse` need on a source that is doppel. tests/kafka takes each right away.

use doppel_harness::security::Listener;

use super::bindings::{await_acls, grant};
use super::guarded;
use crate::rig::Doppel;

const ON_DATA: [&str; 3] = [
    "Allow mirror Read Topic orders",
    "Allow mirror DescribeConfigs Topic orders",
    "Allow mirror Describe Group *",
];
const ON_CLUSTER: &str = "Allow mirror Describe Cluster kafka-cluster";

#[test]
fn a_failback_needs_no_more_than_a_mirror_and_reverse_needs_cluster_action() {
    let listener = Listener::new("LOGIN", "SASL_PLAINTEXT").plain(&[("mirror", "mirror-secret")]);
    let production = Doppel::start_with(guarded);
    let standby = Doppel::start_with(|node| guarded(node).listener(listener));
    production.create_topic("orders", 1);
    production.produce("orders", 0, &["shared"]);
    standby.mirror("dr", production.address(), "orders");
    standby.wait_for_end("dr", 1);
    standby.cli("mirror stop dr").succeeds();
    production.produce("orders", 0, &["lost"]);
    standby.produce("orders", 0, &["new"]);

    grant(&mut standby.wire(), &[&ON_DATA[..], &[ON_CLUSTER]].concat());
    let create = format!(
        "mirror create back --source {} --config security.protocol=SASL_PLAINTEXT --config \
         sasl.mechanism=PLAIN --config sasl.username=mirror --config sasl.password=mirror-secret",
        standby.address_of("LOGIN")
    );
    assert!(!production.cli(&create).succeeds().stderr.contains("allow"));
    production
        .cli("mirror start back --topics orders")
        .succeeds();
    production.wait_for("back", "it has caught up", |it| it.lag == Some(0));
    assert_eq!(production.consume("orders", 0), ["shared", "new"]);
    await_acls(&production, &ON_DATA);
    assert_eq!(production.check("back").verdicts("permissions"), ["ok"]);

    production
        .cli("mirror reverse back")
        .refuses(&["at the source", "ClusterAction"]);
    grant(
        &mut standby.wire(),
        &["Allow mirror ClusterAction Cluster kafka-cluster"],
    );
    production.cli("mirror reverse back").succeeds();
    production.produce("orders", 0, &["home"]);
}
