//! Share groups on doppel: across crashes, moves and failovers.

use kafka_protocol::ResponseError::InvalidRecordState;

use crate::groups::broker;
use crate::rig::batch;
use crate::rig::share::*;

#[test]
fn after_kill_9_what_was_accepted_stays_so_and_the_rest_comes_again() {
    let mut doppel = broker();
    let mut wire = doppel.wire();
    wire.create_topic("jobs", 1);
    wire.append("jobs", 0, &batch::plain(&["a", "b", "c", "d", "e"]));
    configure(&mut wire, "g", &[("share.auto.offset.reset", "earliest")]);
    let mut member = Sharer::joined(|| doppel.wire(), "g", "jobs");
    assert_eq!(member.take(5).len(), 5);
    let verdicts = [
        (0, 0, ACCEPT),
        (1, 1, RELEASE),
        (3, 3, ACCEPT),
        (4, 4, REJECT),
    ];
    assert_eq!(member.acknowledge(0, &verdicts), None);

    doppel.kill().unwrap();
    doppel.restart().unwrap();
    (member.wire, member.session_epoch) = (doppel.wire(), 0);
    assert_eq!(member.take(2), [(0, 1, 2), (0, 2, 1)]);
    assert_eq!(
        member.acknowledge(0, &[(3, 3, ACCEPT)]),
        Some(InvalidRecordState)
    );
    assert_eq!(member.acknowledge(0, &[(1, 2, ACCEPT)]), None);
    let starts = start_offsets(&mut doppel.wire(), "g");
    assert_eq!(Vec::from_iter(starts.into_values()), [5]);
}
