//! A backlog beside a topic that is live.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::ensure;

use crate::mirroring::assert_same_topic;
use crate::proxy::{ProxiedSource, Verdict};
use crate::rig::{Doppel, batch, eventually};

const BACKLOG_BATCHES: i64 = 100;
const LIVE: &[u8] = b"a live record";

#[test]
fn a_backlog_gets_a_connection_of_its_own() {
    let source = ProxiedSource::start();
    let mut wire = source.node.wire();
    wire.create_topic("live", 1);
    wire.create_topic("old", 1);
    for _ in 0..BACKLOG_BATCHES {
        wire.append("old", 0, &batch::plain(&[[0; 100_000]]));
    }
    // The proxy has a thread for each connection.
    let carriers = Arc::new(Mutex::new((HashSet::new(), Vec::new())));
    let noted = carriers.clone();
    source.tamper(move |frame| {
        let (live, backlog) = &mut *noted.lock().unwrap();
        if frame.bytes.len() > 100_000 {
            backlog.push(thread::current().id());
        } else if frame.bytes.windows(LIVE.len()).any(|it| it == LIVE) {
            live.insert(thread::current().id());
        }
        Verdict::Untouched
    });
    let doppel = Doppel::start_with(|node| node.set("shards", 1));
    let config = "--config fetch.response.max.bytes=110000";
    doppel
        .cli(&format!(
            "mirror create dr --source {} {config}",
            source.address
        ))
        .succeeds();
    doppel.cli("mirror start dr --topics live").succeeds();
    let mut add_live = || wire.append("live", 0, &batch::plain(&[LIVE])) + 1;
    doppel.wait_for_end("dr", add_live());

    doppel
        .cli("mirror start dr --topics old --no-wait")
        .succeeds();
    eventually("the backlog is copied", || {
        add_live();
        ensure!(doppel.describe("dr")[1].destination_offset == Some(BACKLOG_BATCHES));
        Ok(())
    });
    let end = add_live();
    doppel.wait_for("dr", "the live topic is copied", |it| {
        it.topic == "old" || it.destination_offset == Some(end)
    });

    let (live, backlog) = carriers.lock().unwrap().clone();
    assert_eq!(live.len(), 1, "the live topic keeps its connection");
    assert!(!live.contains(backlog.last().unwrap()));
    assert_eq!(
        HashSet::<_>::from_iter(backlog).len(),
        2,
        "the backlog moves once"
    );
    for topic in ["live", "old"] {
        assert_same_topic(&source.node, &doppel, topic);
    }
}
