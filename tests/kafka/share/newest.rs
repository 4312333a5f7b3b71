//! The share consumer of the newest Kafka, with what it has gained since the main release.

use anyhow::ensure;
use doppel_harness::kafka::Release;
use serde_json::json;

use super::doppel;
use super::draining::drain_by_plan;
use super::plan::outcomes;
use super::queue::{LONG_LOCKS, Queue, await_starts};
use crate::applications::server::Server;
use crate::peer::{Java, planned, records};
use crate::rig::eventually;

#[test]
#[ignore = "it needs another Kafka release; .ci/full runs it"]
fn the_newest_client_drains_renews_and_limits_its_records_as_on_the_newest_kafka() {
    let java = Java::start_for_tools_of(Release::NEWEST);
    for server in [doppel(), Server::kafka(Release::NEWEST, &[])] {
        let site = (&java, &*server.address());
        drain_by_plan(site);
        a_renewal_is_no_new_delivery(site);
        a_record_limit_splits_a_batch_and_the_lag_counts_what_is_left(site);
    }
}

fn a_renewal_is_no_new_delivery(site: (&Java, &str)) {
    let queue = Queue::create(site, "renewed", 1, &[LONG_LOCKS]);
    let member = queue.join(1, json!({}));
    queue.send(&[planned(0, "long", "renew renew release renew accept")]);
    assert_eq!(outcomes(&member.close_after(5))["long"], [1, 1, 1, 2, 2]);
    queue.assert_drained();
}

fn a_record_limit_splits_a_batch_and_the_lag_counts_what_is_left(site: (&Java, &str)) {
    let queue = Queue::create(site, "limited", 1, &[LONG_LOCKS]);
    let limited = json!({"share.acquire.mode": "record_limit", "max.poll.records": 3});
    let first = queue.join(1, limited.clone());
    queue.send(&[vec![planned(0, "held", "hold")], records(0, "job", 9, 0)].concat());
    let done = first
        .until("a record is held", |it| it.held == 1)
        .deliveries;
    assert_eq!(Vec::from_iter(done.iter().map(|it| it.offset)), [1, 2]);
    await_lag(&queue, 8);

    // The rest of the batch is free for another member. The first one's client may have sent one more
    // fetch before it stopped, and then has the next three too.
    let second = (queue.java).sharers(queue.broker, (queue.name, queue.name), 1, limited);
    second.until("the last record is done", |it| {
        it.deliveries.iter().any(|it| it.offset == 9)
    });
    let rest = Vec::from_iter(second.close().iter().map(|it| (it.offset, it.count)));
    let from = if rest.len() > 4 { 3 } else { 6 };
    assert_eq!(rest, Vec::from_iter((from..10).map(|offset| (offset, 1))));
    await_lag(&queue, 8 - rest.len());
    await_starts(queue.broker, (queue.name, queue.name), &[(0, 0)]);
    first.close();
}

/// As kafka-share-groups shows it, in its last column.
#[track_caller]
fn await_lag(queue: &Queue, lag: usize) {
    let class = "org.apache.kafka.tools.consumer.group.ShareGroupCommand";
    let (broker, group) = (queue.broker, queue.name);
    let args = ["--bootstrap-server", broker, "--describe", "--group", group];
    eventually(&format!("the lag is {lag}"), || {
        let shown = queue.java.run_tool(class, &args, "");
        let cells = shown
            .stdout
            .lines()
            .filter_map(|it| it.split_whitespace().last());
        ensure!(cells.eq(["LAG", &lag.to_string()]), "{shown:#?}");
        Ok(())
    });
}
