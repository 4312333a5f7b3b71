//! The sync of group offsets, from a source that is doppel. `coordinator` has the finer cases.

mod cost;
mod failover;
mod following;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use anyhow::ensure;
use doppel_harness::NodeBuilder;
use kafka_protocol::messages::{ApiKey, FindCoordinatorRequest, OffsetFetchRequest};

use crate::groups::calls::{commit, commit_request, coordinating, group_id};
use crate::proxy::{ProxiedSource, Verdict};
use crate::rig::calls::{list_offsets_request, text};
use crate::rig::{Doppel, batch, eventually};

/// An offset and its leader epoch.
type At = (i64, i32);

fn quick(node: NodeBuilder) -> NodeBuilder {
    node.set("mirror.group.offset.sync.interval.ms", 20)
        .set("group.initial.rebalance.delay.ms", 0)
        .set("offsets.topic.num.partitions", 4)
        .set("transaction.state.log.num.partitions", 1)
}

/// Appends records to partition 0, in one batch.
fn append(node: &Doppel, topic: &str, records: usize) {
    let batch = batch::plain(&vec!["value"; records]);
    node.wire().append(topic, 0, &batch);
}

/// Commits for partition 0, from outside the group.
#[track_caller]
fn commit_at(node: &Doppel, group: &str, topic: &str, (offset, epoch): At, metadata: &str) {
    let mut request = commit_request(group, topic, &[(0, offset)]);
    let partition = &mut request.topics[0].partitions[0];
    (
        partition.committed_leader_epoch,
        partition.committed_metadata,
    ) = (epoch, Some(text(metadata)));
    let codes = commit(&mut coordinating(node.wire()), 9, &request);
    assert_eq!(codes, [(0, None)]);
}

/// A group's position in partition 0 of each topic, with its metadata.
#[track_caller]
fn positions(node: &Doppel, group: &str) -> BTreeMap<String, (At, String)> {
    let request = OffsetFetchRequest::default()
        .with_group_id(group_id(group))
        .with_topics(None);
    let mut wire = node.wire();
    wire.call(3, &FindCoordinatorRequest::default().with_key(text(group)));
    let response = wire.call(7, &request);
    assert_eq!(response.error_code, 0, "{response:?}");
    let topics = response.topics.into_iter().map(|topic| {
        let it = &topic.partitions[0];
        let at = (it.committed_offset, it.committed_leader_epoch);
        let metadata = it.metadata.as_deref().unwrap_or_default().to_owned();
        (topic.name.to_string(), (at, metadata))
    });
    topics.collect()
}

/// In topic `t`.
#[track_caller]
fn position(node: &Doppel, group: &str) -> Option<At> {
    Some(positions(node, group).remove("t")?.0)
}

#[track_caller]
fn await_position(node: &Doppel, group: &str, expected: At) {
    eventually(&format!("{group} is at {expected:?}"), || {
        let found = position(node, group);
        ensure!(found == Some(expected), "{found:?}");
        Ok(())
    });
}

/// All that have been written to a topic.
fn records_in(node: &Doppel, topic: &str) -> i64 {
    let mut wire = node.wire();
    let all = Vec::from_iter(0..wire.topic(topic).partitions.len() as i32);
    let mut response = wire.call(6, &list_offsets_request(topic, &all, -1));
    let ends = response.topics.remove(0).partitions;
    assert!(ends.iter().all(|it| it.error_code == 0), "{ends:?}");
    ends.iter().map(|it| it.offset).sum()
}

/// A source whose requests are counted, and which can hang up on one kind of them.
struct Watched {
    proxy: ProxiedSource,
    requests: Arc<Mutex<BTreeMap<i16, usize>>>,
    dropped: Arc<Mutex<Option<ApiKey>>>,
}

impl Watched {
    /// It has the topic `t`, with ten records.
    fn start() -> Self {
        let watched = Self {
            proxy: ProxiedSource::start(),
            requests: Arc::default(),
            dropped: Arc::default(),
        };
        let (requests, dropped) = (watched.requests.clone(), watched.dropped.clone());
        watched.proxy.tamper(move |frame| {
            if frame.is_response {
                return Verdict::Untouched;
            }
            *requests.lock().unwrap().entry(frame.api_key).or_default() += 1;
            match dropped.lock().unwrap().map(|api| api as i16) == Some(frame.api_key) {
                true => Verdict::Last,
                false => Verdict::Untouched,
            }
        });
        watched.proxy.node.wire().create_topic("t", 1);
        append(&watched.proxy.node, "t", 10);
        watched
    }

    fn hang_up_on(&self, api: Option<ApiKey>) {
        *self.dropped.lock().unwrap() = api;
    }

    fn requests(&self, api: ApiKey) -> usize {
        let requests = self.requests.lock().unwrap();
        requests.get(&(api as i16)).copied().unwrap_or(0)
    }

    /// Waits until a sync that began after this call has ended.
    #[track_caller]
    fn await_sync(&self) {
        let before = self.requests(ApiKey::ListGroups);
        eventually("two more syncs have begun", || {
            ensure!(self.requests(ApiKey::ListGroups) >= before + 2);
            Ok(())
        });
    }

    /// A node whose mirror `dr` has started on the topics.
    fn mirrored(&self, topics: &str) -> Doppel {
        let doppel = Doppel::start_with(quick);
        doppel.mirror("dr", &self.proxy.address, topics);
        doppel
    }
}
