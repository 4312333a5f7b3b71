//! A deleted binding stays deleted, whichever way the mirrors run.

use super::bindings::{
    assert_acls, await_acls, await_quotas, grant, let_sync_pass, revoke, set_quota,
};
use super::{alter, guarded, unhurried};
use crate::rig::{Doppel, assert_names};

#[test]
fn clusters_that_mirror_in_a_circle_do_not_keep_a_deleted_binding_or_quota_alive() {
    for size in [2, 3] {
        let nodes = Vec::from_iter((0..size).map(|_| Doppel::start_with(guarded)));
        let own = Vec::from_iter((0..size).map(|n| format!("Allow user-{n} Read Group g")));
        for (n, node) in nodes.iter().enumerate() {
            node.wire().create_topic(&format!("t{n}"), 1);
            grant(&mut node.wire(), &own[n..=n]);
            nodes[(n + 1) % size].mirror("dr", node.address(), &format!("t{n}"));
        }
        let quota = "user=ann producer_byte_rate 5";
        set_quota(&mut nodes[0].wire(), quota);
        nodes
            .iter()
            .for_each(|it| alter(it, "quotas.sync.enable=true"));
        for node in &nodes {
            await_acls(node, &own);
            await_quotas(node, &[quota]);
        }
        let_sync_pass(&nodes[0], "quotas");

        // The origin looks first, while all the others still have their copies.
        nodes[1].cli("mirror pause dr").succeeds();
        revoke(&mut nodes[0].wire(), &own[..1]);
        set_quota(&mut nodes[0].wire(), "user=ann producer_byte_rate");
        let_sync_pass(&nodes[0], "quotas");
        assert_acls(&nodes[0], &own[1..]);
        nodes[1].cli("mirror resume dr").succeeds();
        for node in &nodes {
            await_acls(node, &own[1..]);
            await_quotas(node, &[]);
        }
    }
}

#[test]
fn after_a_reverse_acls_follow_the_other_way() {
    let [old, late, new, private] =
        ["old", "late", "new", "private"].map(|it| format!("Allow {it} Write Topic orders"));
    let (a, b) = (Doppel::start_with(guarded), Doppel::start_with(unhurried));
    a.wire().create_topic("orders", 1);
    grant(&mut a.wire(), &[&old]);
    b.mirror("dr", a.address(), "orders");
    alter(&b, "acls.exclude=;;;;User:private");
    await_acls(&b, &[&old]);
    grant(&mut a.wire(), &[&late]);
    b.cli("mirror reverse dr").succeeds();
    assert_acls(&b, &[&old, &late]);

    grant(&mut b.wire(), &[&new, &private]);
    await_acls(&a, &[&old, &late, &new]);
    revoke(&mut b.wire(), &[&old, &new]);
    await_acls(&a, &[&old, &late]);
    let_sync_pass(&a, "acls");
    assert_acls(&b, &[&late, &private]);

    // No sync removes the original, so its owner is told of it.
    let found = a.check("dr");
    let lacking = &found
        .the("protection", "warning", "not at the source")
        .subjects;
    assert_eq!(lacking, &["Allow User:old from * to Write Topic 'orders'"]);
    let warned = a.cli("mirror reverse dr --dry-run").succeeds().stderr;
    assert_names(&warned, &["revoked there", "User:old"]);
    revoke(&mut a.wire(), &[&old]);
    a.cli("mirror reverse dr").succeeds();

    revoke(&mut a.wire(), &[&late]);
    b.cli("mirror start dr").succeeds();
    assert_acls(&b, &[&private]);
    assert_acls(&a, &[""; 0]);
}
