//! Consumer groups, share groups and transactional IDs.

use anyhow::ensure;
use doppel_net::share::AcknowledgementBatch;
use doppel_runtime::limits::*;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;

use super::*;
use crate::groups::calls::*;
use crate::rig::calls::text;
use crate::rig::share::{ACCEPT, Sharer, configure};
use crate::rig::{batch, eventually};

/// What a group and a member count beside their strings is less than this together.
const OVERHEAD: usize = 4096;

#[test]
fn a_member_subscribes_with_as_much_as_the_limits_say() {
    let node = Capped::at(256);
    node.wire().create_topic("t", 1);
    let join = |group: &str, protocols| {
        let mut member = Classic::new(node.wire(), group, "t");
        (member.request.protocols, member.join_version) = (protocols, 3);
        member.send_join();
        code(member.joined().error_code)
    };
    assert_edge(MEMBER_PROTOCOLS, [None, Some(InvalidRequest)], |count| {
        join(
            "many",
            (0..count).map(|it| protocol(&it.to_string(), "")).collect(),
        )
    });
    assert_edge(MEMBER_BYTES, [None, Some(InvalidRequest)], |bytes| {
        join("large", vec![protocol("range", vec![0; bytes])])
    });

    let subscribe = |pattern: String| {
        let mut member = Consumer::new(node.wire(), "g", &pattern.len().to_string(), &[]);
        member.request.subscribed_topic_regex = Some(text(&pattern));
        member.send_epoch(0)
    };
    let refused = Some(InvalidRegularExpression);
    assert_edge(GROUP_REGEX_BYTES, [None, refused], |bytes| {
        subscribe("a".repeat(bytes))
    });
    let patterns = super::mirrors::around_a_compiled_mebibyte();
    assert_eq!(patterns.map(subscribe), [None, refused]);

    assert_edge(
        SHARE_MEMBER_ID_LENGTH,
        [[0; 2], [InvalidRequest.code(); 2]],
        |length| {
            let mut member = Sharer::new(node.wire(), "s", "t");
            member.heartbeat.member_id = text(&"é".repeat(length));
            let joined = member.beat(&mut node.wire()).error_code;
            [
                joined,
                member.send_fetch(&member.fetch_request(1)).error_code,
            ]
        },
    );
}

#[test]
#[ignore = "moves hundreds of megabytes"]
fn a_group_a_commit_and_a_response_may_have_their_full_sizes() {
    const PARTITIONS: i32 = 1024;
    let mut node = Capped::with(1024, |node| {
        node.set("offset.metadata.max.bytes", STRING_BYTES)
    });
    node.wire().create_topic("t", PARTITIONS);
    let assign = |group, bytes| {
        let mut leader = Classic::new(node.wire(), group, "t");
        leader.join();
        let request = leader.sync_request(&[(leader.id(), vec![0; bytes].into())]);
        code(leader.wire.call(4, &request).error_code)
    };
    assert_eq!(assign("full", GROUP_BYTES - OVERHEAD), None);
    assert_eq!(assign("overfull", GROUP_BYTES), Some(UnknownServerError));

    assert_edge(
        GROUP_RESPONSE_BYTES / GROUP_BYTES,
        [None, Some(InvalidRequest)],
        |times| {
            let request =
                DescribeGroupsRequest::default().with_groups(vec![group_id("full"); times]);
            code(node.wire().call(5, &request).groups[times - 1].error_code)
        },
    );

    let offsets = Vec::from_iter((0..PARTITIONS).map(|index| (index, 1)));
    assert_edge(GROUP_BYTES, [0, InvalidCommitOffsetSize.code()], |bytes| {
        let mut request = commit_request("g", "t", &offsets);
        for (place, it) in request.topics[0].partitions.iter_mut().enumerate() {
            let share = (bytes + place) / offsets.len();
            it.committed_metadata = Some(text(&"m".repeat(share - 256 - "gt".len())));
        }
        let answers = node.wire().call(9, &request).topics.remove(0).partitions;
        sole_code(offsets.len(), answers.iter().map(|it| it.error_code))
    });
    node.crash_and_restart();
    let mut wire = coordinating(node.wire());
    assert_eq!(committed(&mut wire, "g"), offsets);
    await_standing(&mut wire, "full", "classic Stable");
}

#[test]
#[ignore = "makes thousands of IDs"]
fn a_partition_takes_new_transactional_ids_up_to_seven_eighths_of_its_memory() {
    const EACH: usize = 16 * 1024;
    let mut node = Capped::at(384);
    // An ID counts 256 bytes and its name.
    let id = |number: usize| format!("{number:0width$}", width = EACH - 256);
    let mut client = node.wire().transactional(&id(0));
    for number in 1..TRANSACTION_STATE_BYTES / 8 * 7 / EACH {
        client.id = text(&id(number)).into();
        client.init(2).unwrap();
    }
    node.crash_and_restart();
    let mut client = node.wire().transactional(&id(0));
    client.id = text("one more").into();
    assert_eq!(client.init(2), Err(PolicyViolation));
}

#[test]
#[ignore = "takes a million elements"]
fn a_share_session_and_its_acknowledgements_may_be_as_large_as_the_limits_say() {
    let node = Capped::at(768);
    coordinating(node.wire()).create_topic("t", 1);
    assert_edge(
        FETCH_SESSION_PARTITIONS,
        [0, InvalidRequest.code()],
        |count| {
            let mut member = Sharer::joined(|| node.wire(), "g", "t");
            member.partitions = (0..count as i32).collect();
            member.send_fetch(&member.fetch_request(1)).error_code
        },
    );

    let mut member = Sharer::joined(|| node.wire(), "g", "t");
    member.poll(1);
    // The member holds none of these records, which is another refusal.
    assert_edge(MESSAGE_ELEMENTS, [false, true], |count| {
        let mut request = member.acknowledge_request(0, &[]);
        request.topics[0].partitions[0].acknowledgements = vec![AcknowledgementBatch {
            first_offset: 0,
            last_offset: count as i64 - 1,
            types: vec![ACCEPT; count],
        }];
        member.session_epoch += 1;
        let response = member.wire.call(1, &request);
        response.topics[0].partitions[0].error_code == InvalidRequest.code()
    });
}

#[test]
#[ignore = "makes 100,000 share partitions"]
fn a_shard_serves_its_pairs_of_a_share_group_and_a_partition() {
    const PARTITIONS: usize = 2000;
    let node = Capped::with(1536, |node| {
        let timeouts = ["session.timeout.ms", "max.session.timeout.ms"].iter();
        timeouts.fold(node, |node, key| {
            node.set(&format!("group.share.{key}"), 3_600_000)
        })
    });
    let mut wire = coordinating(node.wire());
    wire.create_topic("t", PARTITIONS as i32);
    wire.append_to_all("t", PARTITIONS as i32, &batch::plain(&["v"]));
    let mut join = |group: usize| {
        let group = group.to_string();
        configure(
            &mut wire,
            &group,
            &[("share.auto.offset.reset", "earliest")],
        );
        Sharer::joined(|| node.wire(), &group, "t")
    };
    let mut members = Vec::from_iter((0..SHARE_PARTITIONS / PARTITIONS).map(&mut join));
    for member in &mut members {
        member.take(PARTITIONS);
    }
    let mut last = join(members.len());
    last.partitions.truncate(1);
    eventually("the pair past the limit is refused", || {
        let response = last.send_fetch(&last.fetch_request(1));
        let mut answers = response.topics.iter().flat_map(|it| &it.partitions);
        ensure!(
            answers.any(|it| it.error_code == UnknownServerError.code()),
            "{response:?}"
        );
        Ok(())
    });
}
