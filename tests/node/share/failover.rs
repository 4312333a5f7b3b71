//! What `stop`, a cut, `promote` and `reverse` make of a share group's progress.

use super::syncing::{await_sync, mirror_of};
use super::*;
use crate::mirroring::{back_up, restore};

/// The records among these offsets. A failover at 10 puts a control record there.
fn around_failover(offsets: Range<i64>) -> Vec<Delivery> {
    fresh(offsets).into_iter().filter(|it| it.1 != 10).collect()
}

#[test]
fn after_stop_a_group_goes_on_from_the_sources_start_offset_or_at_most_the_failover_offset() {
    let mut source = with_records();
    set_start(&source, "half", 0);
    work(&source, "half", &fresh(0..10), &[(0, 4), (7, 7)]);
    set_start(&source, "held", 50);
    let doppel = mirror_of(&source);
    set_start(&doppel, "ahead", 50);
    await_sync(&source, &doppel);
    // The leader learns of the start offset that `stop` is about to pull back.
    let mut early = join(&doppel, "ahead");
    assert_eq!(early.poll(10), []);

    source.kill().unwrap();
    doppel.cli("mirror stop dr").succeeds();
    let starts = ["half", "held", "ahead"].map(|it| start(&doppel, it));
    assert_eq!(starts, [5, 10, 10].map(Some));
    append(&doppel, 2);
    // Only the start offset is synced, so 7 comes again.
    assert_eq!(join(&doppel, "half").take(7), around_failover(5..13));
    assert_eq!(join(&doppel, "held").take(2), fresh(11..13));
    assert_eq!(early.take(2), fresh(11..13));
}

#[test]
fn a_group_without_a_start_offset_misses_nothing_that_is_written_for_it_around_the_failover() {
    let mut source = with_records();
    configure(&mut source.wire(), "from-the-start", FROM_EARLIEST);
    let _idle = ["from-the-end", "from-the-start"].map(|it| join(&source, it));
    let doppel = mirror_of(&source);
    await_start(&doppel, "from-the-end", 10);
    append(&source, 2);
    doppel.wait_for_end("dr", 12);
    await_sync(&source, &doppel);

    source.kill().unwrap();
    doppel.cli("mirror stop dr").succeeds();
    append(&doppel, 1);
    let later = [10, 11, 13];
    assert_eq!(offsets_of(join(&doppel, "from-the-end").take(3)), later);
    assert_eq!(
        offsets_of(join(&doppel, "from-the-start").take(13))[10..],
        later
    );
}

#[test]
fn records_that_take_the_offsets_of_a_cut_are_delivered_whatever_became_of_the_lost_ones() {
    let mut source = with_records();
    let doppel = mirror_of(&source);
    let backup = back_up(&mut source);
    append(&source, 10);
    doppel.wait_for_end("dr", 20);
    let [mut across, mut past] = [("across", 8), ("past", 10)].map(|(group, offset)| {
        set_start(&doppel, group, offset);
        let mut member = join(&doppel, group);
        assert_eq!(member.take(20 - offset as usize), fresh(offset..20));
        member
    });
    let verdicts = [(9, 12, ACCEPT), (13, 13, RELEASE), (15, 15, REJECT)];
    assert_eq!(across.acknowledge(0, &verdicts), None);
    assert_eq!(
        past.acknowledge(0, &[(10, 14, ACCEPT), (17, 17, ACCEPT)]),
        None
    );

    restore(&mut source, &backup);
    append(&source, 20);
    doppel.wait_for_end("dr", 30);
    assert_eq!(
        ["across", "past"].map(|it| start(&doppel, it)),
        [8, 10].map(Some)
    );
    // Its lock was on a record that is gone.
    assert!(past.acknowledge(0, &[(18, 18, ACCEPT)]).is_some());
    assert_eq!(across.take(21), [fresh(8..9), fresh(10..30)].concat());
    assert_eq!(past.take(20), fresh(10..30));
}

#[test]
fn promote_waits_for_the_sources_share_consumers_and_takes_their_last_start_offset() {
    let source = with_records();
    source.wire().create_topic("other", 1);
    let _elsewhere = Sharer::joined(|| source.wire(), "elsewhere", "other");
    set_start(&source, "workers", 0);
    let mut member = join(&source, "workers");
    assert_eq!(member.take(10), fresh(0..10));
    let doppel = Doppel::start_with(|node| {
        patient(node).set("mirror.group.offset.sync.interval.ms", i32::MAX)
    });
    doppel.mirror("dr", source.address(), "t");
    let waited_for = doppel.check("dr");
    let waited_for = waited_for.the("groups", "ok", "`promote` would wait");
    assert_eq!(waited_for.subjects, ["workers"]);
    let promote = doppel.cli("mirror promote dr --quiet-period 0 --timeout 2");
    promote.refuses(&["workers"]);

    assert_eq!(member.acknowledge(0, &[(0, 5, ACCEPT)]), None);
    member.leave(&mut source.wire());
    doppel.cli("mirror promote dr --quiet-period 0").succeeds();
    assert_eq!(join(&doppel, "workers").take(4), fresh(6..10));
}

#[test]
fn a_group_follows_a_reverse_and_its_way_back_and_the_old_sources_progress_gives_way() {
    let a = with_records();
    set_start(&a, "g", 0);
    work(&a, "g", &fresh(0..10), &[(0, 2), (8, 8)]);
    let b = mirror_of(&a);

    b.cli("mirror reverse dr").succeeds();
    append(&b, 5);
    work(&b, "g", &around_failover(3..16), &[(3, 6)]);
    await_start(&a, "g", 7);

    a.cli("mirror reverse dr").succeeds();
    work(&a, "g", &around_failover(7..16), &[(7, 9), (11, 11)]);
    await_start(&b, "g", 12);
}
