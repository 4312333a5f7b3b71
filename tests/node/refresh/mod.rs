//! What a mirror learns from its source while it runs, and what `start` covers.

mod configs;
mod discovery;
mod source;
mod start;

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use doppel_harness::NodeBuilder;
use serde_json::Value;

use crate::groups::calls::{commit, commit_request, committed, coordinating};
use crate::proxy::{Passing, Verdict};
use crate::rig::{Doppel, eventually};

fn refreshing(node: NodeBuilder) -> NodeBuilder {
    node.set("mirror.metadata.refresh.interval.ms", 50)
        .set("mirror.group.offset.sync.interval.ms", 50)
}

/// For the group `g`, in the topic `t`.
#[track_caller]
fn commit_offset(node: &Doppel, offset: i64) {
    let request = commit_request("g", "t", &[(0, offset)]);
    let codes = commit(&mut coordinating(node.wire()), 8, &request);
    assert_eq!(codes, [(0, None)]);
}

#[track_caller]
fn wait_for_offset(node: &Doppel, offset: i64) {
    let mut wire = coordinating(node.wire());
    eventually("the group is synced", || {
        let found = committed(&mut wire, "g");
        ensure!(found == [(0, offset)], "{found:?}");
        Ok(())
    });
}

/// Waits until a sync of the node's first mirror, as `list` shows it, passes `test`.
#[track_caller]
fn wait_for_sync(doppel: &Doppel, name: &str, test: impl Fn(&Value) -> bool) -> Value {
    eventually(&format!("the {name} sync is as expected"), || {
        let list: Value = doppel.cli("mirror list --json").succeeds().json();
        let mut syncs = list[0]["syncs"].as_array().unwrap().iter();
        let sync = syncs
            .find(|sync| sync["name"] == name)
            .context("it has not run")?;
        ensure!(test(sync), "{sync}");
        Ok(sync.clone())
    })
}

/// Waits until a whole refresh has begun and ended since the call.
#[track_caller]
fn let_refresh_pass(doppel: &Doppel) {
    let mut last = Value::Null;
    for _ in 0..3 {
        let sync = wait_for_sync(doppel, "configs", |sync| sync["lastSuccessAt"] != last);
        last = sync["lastSuccessAt"].clone();
    }
}

/// Waits until these are the topics of mirror `dr`.
#[track_caller]
fn wait_for_topics(doppel: &Doppel, topics: &[&str]) {
    eventually(&format!("dr has {topics:?}"), || {
        let found = BTreeSet::from_iter(doppel.describe("dr").into_iter().map(|it| it.topic));
        ensure!(found.iter().eq(topics), "{found:?}");
        Ok(())
    });
}

/// Replaces bytes in the responses to one API, with as many others.
fn replace(frame: &mut Passing, api_key: i16, from: &[u8], to: &[u8]) -> Verdict {
    let mut verdict = Verdict::Untouched;
    while frame.is_response
        && frame.api_key == api_key
        && let Some(at) = frame.bytes.windows(from.len()).position(|it| it == from)
    {
        frame.bytes[at..at + from.len()].copy_from_slice(to);
        verdict = Verdict::Changed;
    }
    verdict
}
