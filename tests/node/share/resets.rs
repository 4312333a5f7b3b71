//! What an operator changes while the leader still has the group's progress in memory.

use super::*;
use crate::groups::calls::delete_topic;

/// The group `g` has accepted 0 to 3 and 6, and its member has left.
fn half_done() -> Doppel {
    let doppel = with_records();
    configure(&mut doppel.wire(), "g", FROM_EARLIEST);
    work(&doppel, "g", &fresh(0..10), &[(0, 3), (6, 6)]);
    doppel
}

#[test]
fn after_a_reset_a_new_member_gets_every_record_from_there_on_as_new() {
    let doppel = half_done();
    // Back, to the start offset that it has, and forward.
    for offset in [2, 2, 8] {
        doppel
            .cli(&format!("group reset g --to {offset}"))
            .succeeds();
        work(&doppel, "g", &fresh(offset..10), &[(9, 9)]);
        assert_eq!(start(&doppel, "g"), Some(offset));
    }
}

#[test]
fn after_its_offsets_or_the_group_are_deleted_the_offset_reset_decides_again() {
    let doppel = half_done();
    for line in ["group delete g --topic t", "group delete g"] {
        doppel.cli(line).succeeds();
        assert_eq!(start(&doppel, "g"), None);
        work(&doppel, "g", &fresh(0..10), &[(0, 3), (6, 6)]);
    }

    doppel.cli("group delete g").succeeds();
    doppel
        .cli("config unset --group g share.auto.offset.reset")
        .succeeds();
    let mut member = join(&doppel, "g");
    eventually("the group has begun at the end", || {
        assert_eq!(member.poll(10), []);
        ensure!(start(&doppel, "g") == Some(10));
        Ok(())
    });
    append(&doppel, 2);
    assert_eq!(member.take(2), fresh(10..12));
}

#[test]
fn a_session_that_outlives_its_member_cannot_undo_a_reset() {
    let doppel = with_records();
    set_start(&doppel, "g", 0);
    let mut gone = join(&doppel, "g");
    assert_eq!(gone.take(10), fresh(0..10));
    gone.heartbeat.member_epoch = -1;
    assert_eq!(gone.beat(&mut doppel.wire()).error_code, 0);

    doppel.cli("group reset g --to 3").succeeds();
    assert!(gone.acknowledge(0, &[(0, 9, ACCEPT)]).is_some());
    assert_eq!(start(&doppel, "g"), Some(3));
    assert_eq!(join(&doppel, "g").take(7), fresh(3..10));
}

#[test]
fn a_topic_that_is_created_again_is_read_from_its_own_start() {
    let doppel = half_done();
    delete_topic(&mut doppel.wire(), "t");
    doppel.wire().create_topic("t", 1);
    append(&doppel, 8);
    assert_eq!(start(&doppel, "g"), None);
    work(&doppel, "g", &fresh(0..8), &[(0, 1)]);
    assert_eq!(start(&doppel, "g"), Some(2));
}
