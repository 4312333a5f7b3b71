//! More than two clusters, and more than one direction.

use super::*;
use crate::mirroring::assert_same_topic;
use crate::protocol::retention::keyed::delete_before;

#[test]
fn a_failback_by_a_longer_route_is_found_by_comparing_batches() {
    let first = origin();
    let mut second = mirror_of(&first);
    first
        .wire()
        .transactional("open")
        .write(12, TOPIC, 0, 0)
        .unwrap();
    await_same_log(&first, &second);
    second.cli("mirror stop dr").succeeds();
    write(&first, "lost too");
    write(&second, "second");
    let third = mirror_of(&second);
    second.kill().unwrap();
    third.cli("mirror stop dr").succeeds();
    write(&third, "third");

    first.mirror("back", third.address(), TOPIC);
    await_same_log(&third, &first);
    assert_eq!(first.diverged(TOPIC, 0), [["lost", "too"]]);
}

#[test]
fn the_other_mirrors_of_a_fan_out_and_their_chains_follow_a_failback() {
    let old = origin();
    let (new, fanned) = (mirror_of(&old), mirror_of(&old));
    let (chained, away) = (mirror_of(&fanned), mirror_of(&old));
    new.cli("mirror stop dr").succeeds();
    write(&old, "lost too");
    await_same_log(&old, &chained);
    await_same_log(&old, &away);
    away.cli("mirror pause dr").succeeds();
    write(&new, "p q r s");

    old.mirror("back", new.address(), TOPIC);
    for doppel in [&old, &fanned, &chained] {
        await_same_log(&new, doppel);
        assert_eq!(doppel.diverged(TOPIC, 0), [["lost", "too"]]);
    }

    // This one finds that the log start has passed all that it holds.
    assert_eq!(delete_before(&mut new.wire(), TOPIC, 7), (0, 7));
    await_same_log(&new, &old);
    away.cli("mirror resume dr").succeeds();
    await_same_log(&new, &away);
    assert_eq!(away.diverged(TOPIC, 0), [["lost", "too"]]);
}

#[test]
fn two_clusters_mirror_all_their_topics_to_each_other_without_a_loop() {
    let (east, west) = (node(), node());
    for (doppel, other) in [(&east, &west), (&west, &east)] {
        doppel.mirror("other", other.address(), ".*");
    }
    for round in ["1", "2"] {
        for (doppel, side) in [(&east, "east"), (&west, "west")] {
            let (mut wire, topic) = (doppel.wire(), format!("{side}-{round}"));
            wire.create_topic(&topic, 1);
            wire.append(&topic, 0, &batch::plain(&[side]));
        }
        for (doppel, other, side) in [(&east, &west, "west"), (&west, &east, "east")] {
            let topic = format!("{side}-{round}");
            eventually("the new topic has arrived", || {
                let mut partitions = doppel.describe("other").into_iter();
                ensure!(partitions.any(|it| it.topic == topic && it.destination_offset == Some(1)));
                Ok(())
            });
            assert_same_topic(other, doppel, &topic);
        }
    }
    for (doppel, own) in [(&east, "east"), (&west, "west")] {
        let mirrored = doppel.describe("other");
        assert!(
            mirrored.iter().all(|it| !it.topic.starts_with(own)),
            "{mirrored:?}"
        );
        doppel.produce(&format!("{own}-1"), 0, &["still writable"]);
        doppel.assert_nothing_cut();
    }

    // Not even a topic that has been deleted comes back from its own mirror.
    east.cli("topic delete east-2").succeeds();
    let refused = east.cli("mirror start other --topics east-2").exits(1);
    assert_names(&refused.stderr, &["east-2", "mirrored back"]);
}
