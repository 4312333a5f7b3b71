//! The sync of client quotas.

use super::bindings::{await_quotas, await_sync, let_sync_pass, set_quota, sync_of};
use super::{alter, guarded};
use crate::rig::{Doppel, assert_names};

#[test]
fn quotas_follow_only_if_asked_and_never_replace_a_local_one() {
    let (source, mut doppel) = (Doppel::start_with(guarded), Doppel::start_with(guarded));
    let mut wire = source.wire();
    wire.create_topic("orders", 1);
    let [ann, default, pair, address] = [
        "user=ann consumer_byte_rate 7",
        "user= request_percentage 12.5",
        "client-id=app,user=bob producer_byte_rate 9",
        "ip=10.0.0.1 connection_creation_rate 3",
    ];
    for quota in [ann, default, pair, address, "user=ann producer_byte_rate 5"] {
        set_quota(&mut wire, quota);
    }
    let local = "user=ann producer_byte_rate 6";
    set_quota(&mut doppel.wire(), local);
    doppel.mirror("dr", source.address(), "orders");
    let_sync_pass(&doppel, "acls");
    await_quotas(&doppel, &[local]);
    assert_eq!(sync_of(&doppel, "quotas"), None);

    alter(&doppel, "quotas.sync.enable=true");
    await_quotas(&doppel, &[local, ann, default, pair, address]);
    let sync = await_sync(&doppel, "quotas", |it| it["skipped"][0].is_string());
    let skipped = sync["skipped"][0].as_str().unwrap();
    assert_names(skipped, &["producer_byte_rate of user 'ann'", "set here"]);

    // Setting a copy makes it local, even at the same value.
    set_quota(&mut doppel.wire(), pair);
    doppel.kill().unwrap();
    doppel.restart().unwrap();
    let raised = "user=ann consumer_byte_rate 8";
    for quota in [
        "user=ann producer_byte_rate",
        "client-id=app,user=bob producer_byte_rate",
        "user= request_percentage",
        raised,
    ] {
        set_quota(&mut wire, quota);
    }
    await_quotas(&doppel, &[local, raised, pair, address]);
}
