//! The syncs of ACLs and quotas, from doppel to doppel.

mod bindings;
mod directions;
mod following;
mod permissions;
mod quotas;

use doppel_harness::NodeBuilder;

use self::bindings::AUTHORIZER;
use crate::rig::Doppel;

/// The tests' connections may do anything.
fn guarded(node: NodeBuilder) -> NodeBuilder {
    node.set("authorizer.class.name", AUTHORIZER)
        .set("super.users", "User:ANONYMOUS")
        .set("shards", 1)
        .set("mirror.metadata.refresh.interval.ms", 50)
}

/// It refreshes only when a command asks.
fn unhurried(node: NodeBuilder) -> NodeBuilder {
    guarded(node).set("mirror.metadata.refresh.interval.ms", 3_600_000)
}

#[track_caller]
fn alter(node: &Doppel, setting: &str) {
    node.cli(&format!("mirror alter dr --config {setting}"))
        .succeeds();
}
