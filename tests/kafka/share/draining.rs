//! Java share consumers work through a topic, with the same outcomes on Kafka and on doppel.

use std::collections::BTreeSet;

use serde_json::json;

use super::doppel;
use super::plan::{Outcomes, deliveries_in, load, outcomes};
use super::queue::{COMMITTED, LONG_LOCKS, Queue};
use crate::peer::shared::LoneBroker;
use crate::peer::{CODECS, Java, planned};
use crate::rig::Wire;
use crate::rig::share::configure;

/// Gives Kafka's result, and then doppel's.
fn on_both<T>(scenario: impl Fn((&Java, &str)) -> T) -> [T; 2] {
    let (java, kafka, doppel) = (Java::start(), LoneBroker::start(), doppel());
    [kafka.address(), &doppel.address()].map(|broker| scenario((&java, broker)))
}

/// Four members share three partitions.
pub fn drain_by_plan(site: (&Java, &str)) -> Outcomes {
    let queue = Queue::create(site, "share-planned", 3, &[COMMITTED, LONG_LOCKS]);
    let members = queue.join(4, json!({"max.poll.records": 10}));
    let expected = load(&queue, &CODECS);
    let deliveries = members.close_after(deliveries_in(&expected));
    let busy = BTreeSet::from_iter(deliveries.iter().map(|it| it.member));
    assert!(busy.len() > 1, "one member did all the work");
    let found = outcomes(&deliveries);
    assert_eq!(found, expected);
    queue.assert_drained();
    found
}

#[test]
fn released_records_come_again_up_to_the_limit_and_accepted_and_rejected_ones_do_not() {
    let [kafka, doppel] = on_both(drain_by_plan);
    assert_eq!(doppel, kafka);
}

#[test]
fn in_implicit_mode_each_committed_record_comes_once() {
    let [kafka, doppel] = on_both(|site| {
        let queue = Queue::create(site, "share-implicit", 3, &[COMMITTED, LONG_LOCKS]);
        let members = queue.join(2, json!({"share.acknowledgement.mode": "implicit"}));
        let mut expected = load(&queue, &["zstd"]);
        expected.values_mut().for_each(|counts| counts.truncate(1));
        let found = outcomes(&members.close_after(expected.len()));
        assert_eq!(found, expected);
        queue.assert_drained();
        found
    });
    assert_eq!(doppel, kafka);
}

#[test]
fn a_record_whose_lock_times_out_goes_to_another_member_and_a_late_release_changes_nothing() {
    let [kafka, doppel] = on_both(|site| {
        let brief = ("share.record.lock.duration.ms", "1000");
        let queue = Queue::create(site, "share-slow", 1, &[brief]);
        let members = queue.join(2, json!({}));
        queue.send(&[planned(0, "slow", "hold accept")]);
        members.until("the record is held", |it| it.held == 1);
        // On a busy machine the other member could be too slow as well, until the delivery limit.
        let longer = ("share.record.lock.duration.ms", "10000");
        configure(&mut Wire::connect(queue.broker), queue.name, &[longer]);
        members.until("the record is accepted", |it| {
            it.deliveries.iter().any(|it| it.error.is_none())
        });
        let deliveries = members.close();
        let [.., accepted, late] = &deliveries[..] else {
            panic!("{deliveries:#?}");
        };
        assert_eq!((&*late.step, &*accepted.step), ("hold", "accept"));
        assert!(accepted.count > late.count, "{deliveries:#?}");
        assert_ne!(accepted.member, late.member);
        queue.assert_drained();
        late.error.clone()
    });
    assert_eq!(doppel, kafka);
}
