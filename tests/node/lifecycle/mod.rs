//! The commands that change a partition's state, and the rules that hold in each state.

// The node's crash points are compiled out otherwise.
#[cfg(debug_assertions)]
mod crashes;
mod deleting;
mod pausing;
mod resyncing;
mod stopping;

use kafka_protocol::ResponseError;
use serde_json::Value;

use crate::groups::calls::{commit, commit_request, committed, coordinating};
use crate::rig::{Doppel, batch};

/// Has group `g` commit an offset for partition 0.
#[track_caller]
fn set_position(doppel: &Doppel, topic: &str, offset: i64) {
    let request = commit_request("g", topic, &[(0, offset)]);
    let answers = commit(&mut coordinating(doppel.wire()), 8, &request);
    assert_eq!(answers, [(0, None)]);
}

#[track_caller]
fn position(doppel: &Doppel) -> i64 {
    committed(&mut coordinating(doppel.wire()), "g")[0].1
}

#[track_caller]
fn assert_read_only(doppel: &Doppel, topic: &str) {
    let answer = doppel.wire().offer(topic, 0, &batch::plain(&["local"]));
    assert_eq!(answer.error_code, ResponseError::PolicyViolation.code());
}

fn leader_epoch(doppel: &Doppel, topic: &str) -> i32 {
    doppel.wire().topic(topic).partitions[0].leader_epoch
}

/// All that `describe` says of the first partition.
#[track_caller]
fn described(doppel: &Doppel, mirror: &str) -> Value {
    let line = format!("mirror describe {mirror} --json");
    doppel.cli(&line).succeeds().json::<Value>()[0].take()
}
