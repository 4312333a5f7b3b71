//! What follows, and when.

use kafka_protocol::ResponseError::{ClusterAuthorizationFailed, SecurityDisabled};
use kafka_protocol::messages::{ApiKey, DescribeAclsResponse};

use super::bindings::{
    AUTHORIZER, assert_acls, await_acls, await_sync, grant, let_sync_pass, revoke, sync_of,
};
use super::{alter, guarded, unhurried};
use crate::check::edit;
use crate::proxy::{ProxiedSource, Verdict};
use crate::rig::calls::describe_quorum_request;
use crate::rig::cluster::Cluster;
use crate::rig::{Doppel, assert_names};

const ORDERS: &str = "Allow ann Write Topic orders";
const REFUNDS: &str = "Allow ann Write Topic refunds";
const GROUP: &str = "Allow ann Read Group billing";
const FENCE: &str = "Deny * Write Topic orders";

fn source_with(bindings: &[&str]) -> Doppel {
    let source = Doppel::start_with(guarded);
    source.wire().create_topic("orders", 1);
    source.wire().create_topic("refunds", 1);
    grant(&mut source.wire(), bindings);
    source
}

fn metadata_end(node: &Doppel) -> i64 {
    node.wire().call(0, &describe_quorum_request()).topics[0].partitions[0].high_watermark
}

#[test]
fn acls_follow_at_once_on_start_and_a_last_time_on_promote() {
    let (source, doppel) = (
        source_with(&[ORDERS, REFUNDS, GROUP]),
        Doppel::start_with(unhurried),
    );
    doppel.mirror("dr", source.address(), "orders");
    await_acls(&doppel, &[ORDERS, GROUP]);
    doppel.cli("mirror start dr --topics refunds").succeeds();
    await_acls(&doppel, &[ORDERS, REFUNDS, GROUP]);

    revoke(&mut source.wire(), &[GROUP]);
    grant(&mut source.wire(), &[FENCE]);
    doppel.cli("mirror promote dr --quiet-period 0").succeeds();
    assert_acls(&doppel, &[ORDERS, REFUNDS, FENCE]);
}

#[test]
fn rules_choose_the_acls_and_a_bad_one_is_named() {
    let (source, mut doppel) = (
        source_with(&[ORDERS, REFUNDS, GROUP, FENCE]),
        Doppel::start_with(guarded),
    );
    doppel.mirror("dr", source.address(), "orders");
    await_acls(&doppel, &[ORDERS, GROUP, FENCE]);
    let before = metadata_end(&doppel);
    let_sync_pass(&doppel, "acls");
    assert!(
        before > 0 && metadata_end(&doppel) == before,
        "an idle refresh has written"
    );

    // The node must still know which bindings are the mirror's.
    doppel.kill().unwrap();
    doppel.restart().unwrap();
    doppel
        .cli("mirror alter dr --config acls.include=GROUP||TOPIC;orders;REED")
        .refuses(&["acls.include", "'TOPIC;orders;REED'", "no operation"]);
    alter(&doppel, "acls.include=TOPIC;ref.*;WRITE||;orders;;ALLOW");
    await_acls(&doppel, &[ORDERS, REFUNDS]);
    let_sync_pass(&doppel, "acls");
    let warned = doppel.cli("mirror describe dr").succeeds().stderr;
    assert_names(&warned, &["Deny User:*", "may allow more here"]);
    assert_eq!(
        doppel
            .check("dr")
            .the("protection", "warning", "denials")
            .subjects
            .len(),
        1
    );

    alter(&doppel, "acls.sync.enable=false");
    let_sync_pass(&doppel, "configs");
    revoke(&mut source.wire(), &[ORDERS]);
    let_sync_pass(&doppel, "configs");
    assert_eq!(sync_of(&doppel, "acls"), None);
    assert_acls(&doppel, &[ORDERS, REFUNDS]);
    doppel
        .check("dr")
        .the("protection", "warning", "acls.sync.enable=false");
    alter(&doppel, "acls.sync.enable=true --config acls.exclude=.*");
    await_acls(&doppel, &[""; 0]);
}

#[test]
fn nothing_follows_for_what_is_paused_or_stopped() {
    let (source, doppel) = (
        source_with(&[ORDERS, REFUNDS, GROUP]),
        Doppel::start_with(guarded),
    );
    let mut wire = source.wire();
    // Its syncs show that there has been time for one.
    let witness = Doppel::start_with(guarded);
    witness.mirror("dr", source.address(), ".*");
    doppel.mirror("dr", source.address(), ".*");
    await_acls(&doppel, &[ORDERS, REFUNDS, GROUP]);

    doppel.cli("mirror pause dr").succeeds();
    revoke(&mut wire, &[GROUP]);
    let_sync_pass(&witness, "acls");
    assert_acls(&doppel, &[ORDERS, REFUNDS, GROUP]);
    doppel.cli("mirror resume dr --topics orders").succeeds();
    await_acls(&doppel, &[ORDERS, REFUNDS]);
    doppel.cli("mirror resume dr").succeeds();

    doppel.cli("mirror stop dr --topics orders").succeeds();
    grant(&mut wire, &[FENCE, GROUP]);
    revoke(&mut wire, &[ORDERS, REFUNDS]);
    await_acls(&doppel, &[ORDERS, GROUP]);

    for (stop, change) in [("dr --topics refunds", GROUP), ("dr", FENCE)] {
        doppel.cli(&format!("mirror stop {stop}")).succeeds();
        revoke(&mut wire, &[change]);
        let_sync_pass(&witness, "acls");
        assert_acls(&doppel, &[ORDERS, GROUP]);
    }
}

#[test]
fn a_source_that_refuses_or_has_no_authorizer_removes_nothing() {
    let (source, doppel) = (
        ProxiedSource::start_with(guarded),
        Doppel::start_with(guarded),
    );
    source.node.wire().create_topic("orders", 1);
    grant(&mut source.node.wire(), &[ORDERS]);
    doppel.mirror("dr", &source.address, ".*");
    await_acls(&doppel, &[ORDERS]);
    let answer_with = |how: fn(&mut DescribeAclsResponse)| {
        source.tamper(move |passing| {
            if passing.is_response && passing.api_key == ApiKey::DescribeAcls as i16 {
                edit(passing.bytes, 9, 3, how);
            }
            Verdict::Untouched
        });
    };

    answer_with(|it| (it.error_code, it.resources) = (ClusterAuthorizationFailed.code(), vec![]));
    let sync = await_sync(&doppel, "acls", |it| it["failures"].as_u64() > Some(2));
    assert_names(
        sync["lastError"].as_str().unwrap(),
        &["allow Describe on the cluster"],
    );
    source.node.wire().create_topic("refunds", 1);
    doppel.wait_for("dr", "discovery goes on", |_| {
        doppel.describe("dr").len() == 2
    });
    let refused = doppel
        .cli("mirror promote dr --quiet-period 0 --timeout 2")
        .exits(1);
    assert_names(&refused.stderr, &["acls.sync.enable=false"]);

    answer_with(|it| (it.error_code, it.resources) = (SecurityDisabled.code(), vec![]));
    let_sync_pass(&doppel, "acls");
    assert_acls(&doppel, &[ORDERS]);

    answer_with(|it| {
        let mut novel = it.resources[0].acls[0].clone();
        novel.operation = 99;
        it.resources[0].acls.push(novel);
    });
    let sync = await_sync(&doppel, "acls", |it| it["skipped"][0].is_string());
    assert_names(
        sync["skipped"][0].as_str().unwrap(),
        &["User:ann", "does not know"],
    );
    assert_acls(&doppel, &[ORDERS]);
}

#[test]
fn a_cluster_without_an_authorizer_is_warned_and_keeps_the_acls_for_later() {
    let (source, mut doppel) = (source_with(&[ORDERS]), Doppel::start());
    doppel.mirror("dr", source.address(), "orders");
    doppel
        .check("dr")
        .the("protection", "warning", "set authorizer.class.name");
    doppel.cli("mirror promote dr --quiet-period 0").succeeds();
    doppel.terminate().unwrap();
    doppel.set("authorizer.class.name", AUTHORIZER);
    doppel.set("super.users", "User:ANONYMOUS");
    doppel.restart().unwrap();
    assert_acls(&doppel, &[ORDERS]);
}

#[test]
fn many_acls_reach_every_node_and_another_takes_over_the_sync() {
    let (source, mut cluster) = (
        source_with(&[ORDERS]),
        Cluster::start_with(3, |_, it| guarded(it)),
    );
    let many = (0..3000).map(|n| format!("Allow ann Read Group {n:0>240}"));
    let mut many = Vec::from_iter(many);
    grant(&mut source.wire(), &many);
    many.push(ORDERS.to_owned());
    cluster[2].mirror("dr", source.address(), "orders");
    cluster
        .nodes
        .iter()
        .for_each(|node| await_acls(node, &many));
    let log = cluster[1].log().unwrap();
    assert!(
        log.matches("follows the source's acls").count() > 1,
        "{log}"
    );

    cluster[1].kill().unwrap();
    revoke(&mut source.wire(), &[many.pop().unwrap()]);
    await_acls(&cluster[3], &many);
}
