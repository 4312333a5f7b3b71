//! What a refresh and a sync ask of the source, and what they write when nothing has changed.

use std::fs;

use kafka_protocol::messages::ListGroupsRequest;

use super::*;
use crate::groups::calls::committed;

/// The groups that one OffsetFetch names.
const ASKED_GROUPS: usize = 256;
/// The topics that one DescribeConfigs names.
const ASKED_TOPICS: usize = 500;

#[test]
fn many_groups_take_few_requests_and_an_unchanged_source_takes_no_write() {
    measure(10, 3, 300);
}

#[test]
#[ignore = "it takes a minute; .ci/full runs it, and --nocapture shows its counts"]
fn a_refresh_of_10_000_partitions_and_1_000_groups_is_batched_and_writes_nothing() {
    measure(1000, 10, 1000);
}

/// Each group has a position in every partition of one topic.
fn measure(topics: usize, partitions: i32, groups: usize) {
    let watched = Watched::start();
    let mut wire = coordinating(watched.proxy.node.wire());
    let topic = |number: usize| format!("wide-{}", number % topics);
    for number in 0..topics {
        wire.create_topic(&topic(number), partitions);
        wire.append_to_all(&topic(number), partitions, &batch::plain(&["a", "b"]));
    }
    let offsets = Vec::from_iter((0..partitions).map(|index| (index, 1)));
    for group in 0..groups {
        let request = commit_request(&format!("g{group}"), &topic(group), &offsets);
        commit(&mut wire, 9, &request);
    }
    let doppel = Doppel::start_with(|node| {
        node.set("mirror.group.offset.sync.interval.ms", 200)
            .set("mirror.metadata.refresh.interval.ms", 200)
    });
    doppel.mirror("dr", &watched.proxy.address, "wide-.*");
    doppel.wait_for_end("dr", 2);
    watched.await_sync();
    let mut here = coordinating(doppel.wire());
    let listed = here.call(5, &ListGroupsRequest::default()).groups;
    assert_eq!(listed.len(), groups);
    for group in listed {
        assert_eq!(committed(&mut here, &group.group_id), offsets);
    }

    let before = written(&doppel);
    watched.requests.lock().unwrap().clear();
    eventually("each sync has run several times", || {
        let runs = [ApiKey::ListGroups, ApiKey::DescribeConfigs].map(|api| watched.requests(api));
        let enough = runs[0] >= 4 && runs[1] >= 4 * topics.div_ceil(ASKED_TOPICS);
        ensure!(enough, "{runs:?}");
        Ok(())
    });
    let requests = watched.requests.lock().unwrap().clone();
    let after = written(&doppel);
    let count = |api: ApiKey| requests.get(&(api as i16)).copied().unwrap_or(0);
    for &key in requests.keys() {
        let api = ApiKey::try_from(key).unwrap();
        eprintln!("{api:?}: {} requests", count(api));
    }
    eprintln!("before: {before:?}\nafter:  {after:?}");
    assert_eq!(before, after);
    // One may have been under way when the count began.
    let syncs = count(ApiKey::ListGroups) + 1;
    assert!(count(ApiKey::OffsetFetch) <= syncs * groups.div_ceil(ASKED_GROUPS));
    assert_eq!(count(ApiKey::FindCoordinator), 0);
    // Each refresh asks for Metadata once, each sync twice, and the watch on the leaders now and then.
    let refreshes = count(ApiKey::Metadata).saturating_sub(2 * (syncs - 3)) + 1;
    assert!(count(ApiKey::DescribeConfigs) <= refreshes * topics.div_ceil(ASKED_TOPICS));
    let others = requests.iter().filter(|it| *it.0 != ApiKey::Fetch as i16);
    let others: usize = others.map(|it| it.1).sum();
    let rounds = syncs + count(ApiKey::DescribeConfigs);
    assert!(
        others <= 20 * rounds,
        "{others} requests in {rounds} rounds"
    );

    // One change is one record.
    commit(&mut wire, 9, &commit_request("g0", &topic(0), &[(0, 2)]));
    watched.await_sync();
    assert_eq!(written(&doppel).offset_records, before.offset_records + 1);
}

#[derive(Debug, PartialEq)]
struct Written {
    offset_records: i64,
    state_records: i64,
    /// Without the zeros, since the log is preallocated.
    metadata_bytes: usize,
}

fn written(doppel: &Doppel) -> Written {
    let metadata = fs::read(doppel.data_dir().join("metadata/log")).unwrap();
    Written {
        offset_records: records_in(doppel, "__consumer_offsets"),
        state_records: records_in(doppel, "__mirror_state"),
        metadata_bytes: metadata.iter().filter(|&&byte| byte != 0).count(),
    }
}
