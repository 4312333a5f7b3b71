//! One node: a crash, moves between shards, and partitions on several of them.

use doppel_net::share::ShareFetchRequest;
use kafka_protocol::ResponseError::InvalidRecordState;

use super::*;

#[track_caller]
fn move_to(doppel: &Doppel, partition: &str, shard: i64) {
    let line = format!("placement move {partition} --shard {shard}");
    doppel.cli(&line).succeeds();
}

#[test]
fn after_kill_9_what_was_accepted_stays_so_and_the_rest_comes_again() {
    let mut doppel = with_records();
    set_start(&doppel, "g", 5);
    let mut member = join(&doppel, "g");
    assert_eq!(member.take(5), fresh(5..10));
    let verdicts = [
        (5, 5, ACCEPT),
        (6, 6, RELEASE),
        (8, 8, ACCEPT),
        (9, 9, REJECT),
    ];
    assert_eq!(member.acknowledge(0, &verdicts), None);

    doppel.kill().unwrap();
    doppel.restart().unwrap();
    reconnect(&mut member, doppel.wire());
    assert_eq!(member.take(2), [(0, 6, 2), (0, 7, 1)]);
    assert_eq!(
        member.acknowledge(0, &[(8, 8, ACCEPT)]),
        Some(InvalidRecordState)
    );
    assert_eq!(member.acknowledge(0, &[(6, 7, ACCEPT)]), None);
    assert_eq!(start(&doppel, "g"), Some(10));
}

#[test]
fn after_the_partition_moves_its_session_goes_on_with_all_that_was_not_accepted() {
    let doppel = with_records();
    move_to(&doppel, "t-0", 0);
    set_start(&doppel, "g", 0);
    let mut member = join(&doppel, "g");
    let mut left = Vec::from_iter(0..10);
    for (accepted, shard) in [(4, 1), (0, 2), (9, 0)] {
        assert_eq!(offsets_of(member.take(left.len())), left);
        assert_eq!(member.acknowledge(0, &[(accepted, accepted, ACCEPT)]), None);
        left.retain(|&it| it != accepted);
        move_to(&doppel, "t-0", shard);
    }
    // The locks have stayed behind, and the member is told.
    assert!(member.acknowledge(0, &[(1, 1, ACCEPT)]).is_some());
    assert_eq!(offsets_of(member.take(left.len())), left);
    assert_eq!(
        member.acknowledge(0, &[(1, 3, ACCEPT), (5, 8, ACCEPT)]),
        None
    );
    assert_eq!(start(&doppel, "g"), Some(10));

    let mut waiting = member.fetch_request(10);
    waiting.max_wait_ms = i32::MAX;
    member.wire.send(member.version, &waiting);
    assert!(member.wire.is_waiting());
    move_to(&doppel, "t-0", 1);
    append(&doppel, 2);
    let response = member.wire.receive::<ShareFetchRequest>(member.version);
    assert_eq!(deliveries(&response.unwrap()), fresh(10..12));
}

#[test]
fn when_the_coordinator_moves_members_keep_their_places_and_their_locks() {
    let doppel = with_records();
    move_to(&doppel, "__consumer_offsets-0", 0);
    set_start(&doppel, "g", 0);
    let [mut holder, mut other] = [(); 2].map(|()| join(&doppel, "g"));
    assert_eq!(holder.take(10), fresh(0..10));
    for (offset, shard) in [(0, 1), (1, 2), (2, 0)] {
        move_to(&doppel, "__consumer_offsets-0", shard);
        assert_eq!(holder.acknowledge(0, &[(offset, offset, ACCEPT)]), None);
        assert_eq!(start(&doppel, "g"), Some(offset + 1));
        assert_eq!(holder.beat(&mut doppel.wire()).error_code, 0);
        assert_eq!(other.poll(10), []);
    }
    assert_eq!(holder.acknowledge(0, &[(7, 7, RELEASE)]), None);
    assert_eq!(other.take(1), [(0, 7, 2)]);
}

#[test]
fn partitions_on_several_shards_share_one_limit_on_records() {
    let doppel = Doppel::start_with(patient);
    let mut wire = doppel.wire();
    wire.create_topic("t", 6);
    for index in 0..6 {
        move_to(&doppel, &format!("t-{index}"), index % 3);
    }
    configure(&mut wire, "g", FROM_EARLIEST);
    let mut member = join(&doppel, "g");
    // After this the leader has each partition's progress.
    wire.append_to_all("t", 6, &batch::plain(&["first"]));
    let mut all = member.take(6);

    for _ in 0..2 {
        wire.append_to_all("t", 6, &batch::plain(&["value"]));
    }
    let mut sizes = Vec::new();
    for _ in 0..4 {
        let mut request = member.fetch_request(5);
        // A fetch takes what is there before it would wait.
        request.max_wait_ms = 0;
        let taken = deliveries(&member.send_fetch(&request));
        sizes.push(taken.len());
        all.extend(taken);
    }
    assert_eq!(sizes, [5, 5, 2, 0]);
    all.sort_unstable();
    let each = (0..6).flat_map(|index| (0..3).map(move |offset| (index, offset, 1)));
    assert_eq!(all, Vec::from_iter(each));
    for index in 0..6 {
        assert_eq!(member.acknowledge(index, &[(0, 2, ACCEPT)]), None);
    }
    assert_eq!(
        Vec::from_iter(start_offsets(&mut wire, "g").into_values()),
        [3; 6]
    );
}
