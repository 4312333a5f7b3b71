//! The starts that are no failback.

use super::*;

#[test]
fn a_live_cluster_that_is_pointed_at_its_own_lagging_mirror_cuts_nothing() {
    let live = origin();
    let near = mirror_of(&live);
    let far = mirror_of(&near);
    near.cli("mirror pause dr").succeeds();
    write(&live, "only here");
    for source in [&near, &far] {
        for flags in ["", "--truncate"] {
            assert_refused(&live, source.address(), flags, &["mirrored back"]);
        }
        live.cli("mirror stop back").succeeds();
        live.cli("mirror delete back").succeeds();
    }
    write(&live, "still");
    assert_eq!(
        live.consume(TOPIC, 0),
        ["a", "b", "c", "only", "here", "still"]
    );
}

#[test]
fn a_stopped_topic_that_holds_only_its_stops_markers_goes_on() {
    let source = origin();
    let doppel = mirror_of(&source);
    let mut open = source.wire().transactional("open");
    open.write(12, TOPIC, 0, 0).unwrap();
    await_same_log(&source, &doppel);
    doppel.cli("mirror stop dr").succeeds();
    open.end(5, true).unwrap();

    doppel.cli("mirror start dr").succeeds();
    await_same_log(&source, &doppel);
    assert_eq!(doppel.diverged(TOPIC, 0), [["ABORT", RESET]]);
    assert_eq!(doppel.wire().stable(TOPIC, 0), (5, vec![]));
}

#[test]
fn local_writes_are_cut_only_with_truncate_and_never_by_discovery() {
    let (source, doppel) = (origin(), node());
    doppel.mirror("dr", source.address(), ".*");
    await_same_log(&source, &doppel);
    doppel.cli("mirror stop dr --topics t").succeeds();
    write(&doppel, "local");
    write(&source, "d");
    for topic in ["found", "found-later"] {
        source.wire().create_topic(topic, 1);
        eventually("discovery has run", || {
            ensure!(doppel.wire().topic_names().contains(&topic.to_owned()));
            Ok(())
        });
    }
    let refused = doppel.cli("mirror start dr --topics t").exits(1);
    assert_names(
        &refused.stderr,
        &["offsets 3 to 4", "--topics t --truncate"],
    );
    let line = "mirror start dr --topics t --truncate";
    doppel.cli(&format!("{line} --dry-run")).succeeds();
    doppel.assert_nothing_cut();
    write(&doppel, "writable");

    doppel.cli(line).succeeds();
    await_same_log(&source, &doppel);
    assert_eq!(doppel.diverged(TOPIC, 0), [[RESET, "local", "writable"]]);
}

#[test]
fn two_sides_that_reached_the_same_epoch_with_other_records_are_told_apart() {
    let source = origin();
    let (one, other) = (mirror_of(&source), mirror_of(&source));
    for (doppel, words) in [(&one, "one-1 one-2"), (&other, "other-1 other-2 other-3")] {
        doppel.cli("mirror stop dr").succeeds();
        write(doppel, words);
    }
    let epochs = |doppel: &Doppel| {
        let log = doppel.wire().log(TOPIC, 0);
        Vec::from_iter(log[..6].iter().map(|batch| batch.leader_epoch()))
    };
    assert_eq!(epochs(&one), epochs(&other));

    commit(&one, "readers", 6);
    commit(&other, "readers", 5);
    assert_refused(&one, other.address(), "", &["no failback", "--truncate"]);
    one.cli("mirror start back --topics t --truncate")
        .succeeds();
    await_same_log(&other, &one);
    assert_eq!(one.diverged(TOPIC, 0), [[RESET, "one-1", "one-2"]]);
    await_position(&one, "readers", 5);

    // From here on it is one history again, with an ordinary failback.
    one.cli("mirror stop back").succeeds();
    write(&other, "lost");
    other.mirror("back", one.address(), TOPIC);
    await_same_log(&one, &other);
    assert_eq!(other.diverged(TOPIC, 0), [["lost"]]);
}

#[test]
fn a_local_topic_with_another_id_is_refused_even_with_the_same_batches() {
    let (source, doppel) = (origin(), origin());
    write(&doppel, "local");
    assert_refused(
        &doppel,
        source.address(),
        "--truncate",
        &["records of its own"],
    );
    assert_eq!(doppel.consume(TOPIC, 0), ["a", "b", "c", "local"]);
}

#[test]
fn a_topic_with_more_partitions_than_the_sources_is_refused() {
    let (old, new) = failed_over();
    old.cli("topic alter t --partitions 2").succeeds();
    assert_refused(&old, new.address(), "--truncate", &["2 partitions here"]);
}

#[test]
fn records_that_the_other_side_was_told_to_leave_out_are_not_dropped_by_a_failback() {
    let (old, new) = (origin(), node());
    new.cli(&format!("mirror create dr --source {}", old.address()))
        .succeeds();
    new.cli("mirror start dr --from 2").succeeds();
    new.wait_for_end("dr", 3);
    new.cli("mirror stop dr").succeeds();
    assert_refused(&old, new.address(), "", &["from offset 2", "--truncate"]);
    old.cli("mirror start back --truncate").succeeds();
    await_same_log(&new, &old);
    assert_eq!(old.diverged(TOPIC, 0), [["a", "b", "c"]]);
}
