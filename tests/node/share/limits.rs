//! The limits on sessions, members and a client's bytes.

use kafka_protocol::ResponseError::{GroupMaxSizeReached, ShareSessionLimitReached};

use super::*;
use crate::rig::assert_names;

#[test]
fn a_session_past_the_limit_is_refused_until_another_is_closed_or_loses_its_connection() {
    let doppel = with_records_and(|node| node.set("group.share.max.share.sessions", 2));
    // They are of different groups, and the limit is the node's.
    let [mut a, mut b, mut c, mut d] = ["a", "b", "c", "d"].map(|group| join(&doppel, group));
    let open = |member: &mut Sharer| member.send_fetch(&member.fetch_request(1));
    assert_eq!([&mut a, &mut b].map(|it| open(it).error_code), [0, 0]);
    let refused = open(&mut c);
    assert_eq!(refused.error_code, ShareSessionLimitReached.code());
    assert_names(
        &refused.error_message.unwrap(),
        &["group.share.max.share.sessions"],
    );
    b.session_epoch = 0;
    assert_eq!(
        open(&mut b).error_code,
        0,
        "a session that is opened again keeps its place"
    );

    a.leave(&mut doppel.wire());
    assert_eq!(open(&mut c).error_code, 0);
    assert_eq!(open(&mut d).error_code, ShareSessionLimitReached.code());
    drop(b);
    eventually("the session has ended with its connection", || {
        ensure!(open(&mut d).error_code == 0);
        Ok(())
    });
}

#[test]
fn a_member_past_the_limit_is_refused_until_another_leaves() {
    let doppel = with_records_and(|node| node.set("group.share.max.size", 2));
    let mut wire = doppel.wire();
    let [mut first, mut second] = [(); 2].map(|()| join(&doppel, "g"));
    let mut third = Sharer::new(doppel.wire(), "g", "t");
    let refused = third.beat(&mut wire);
    assert_eq!(refused.error_code, GroupMaxSizeReached.code());
    assert_names(&refused.error_message.unwrap(), &["group.share.max.size"]);
    second.heartbeat.member_epoch = 0;
    assert_eq!(
        second.beat(&mut wire).error_code,
        0,
        "a member that joins again keeps its place"
    );

    first.leave(&mut wire);
    assert_eq!(third.beat(&mut wire).error_code, 0);
}

#[test]
fn a_client_over_its_fetch_quota_is_throttled_and_locks_no_more_than_it_is_sent() {
    let doppel = with_records();
    for _ in 0..3 {
        (doppel.wire()).append("t", 0, &batch::plain(&["v".repeat(100_000)]));
    }
    set_start(&doppel, "g", 10);
    let [mut slow, mut other] = [(); 2].map(|()| join(&doppel, "g"));
    doppel
        .cli("config set --client tests consumer_byte_rate=1000")
        .succeeds();
    let response = eventually("a record is delivered", || {
        let response = slow.send_fetch(&slow.fetch_request(10));
        ensure!(!deliveries(&response).is_empty(), "{response:?}");
        Ok(response)
    });
    assert_eq!(deliveries(&response), fresh(10..11));
    assert!(response.throttle_time_ms > 0);

    doppel
        .cli("config unset --client tests consumer_byte_rate")
        .succeeds();
    assert_eq!(other.take(2), fresh(11..13));
}
