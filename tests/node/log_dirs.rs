//! A node with several data folders.

use std::fs;
use std::path::{Path, PathBuf};

use crate::placement::shown;
use crate::rig::{Doppel, assert_names, batch, segment};

fn restart_on(doppel: &mut Doppel, folders: &[&Path]) -> anyhow::Result<()> {
    let folders = Vec::from_iter(folders.iter().map(|it| it.to_str().unwrap()));
    doppel.set("log.dirs", folders.join(","));
    doppel.restart()
}

#[track_caller]
fn assert_refused(doppel: &mut Doppel, folders: &[&Path], parts: &[&str]) {
    let log = restart_on(doppel, folders).unwrap_err().to_string();
    assert_names(log.trim_end().lines().last().unwrap(), parts);
}

/// A node that began with one folder and topic `old`, and has had a second one for topic `new`.
fn grown() -> (Doppel, PathBuf, PathBuf) {
    let mut doppel = Doppel::start();
    let first = doppel.data_dir().canonicalize().unwrap();
    let second = first.with_file_name("second");
    doppel.create_topic("old", 2);
    doppel
        .wire()
        .append_to_all("old", 2, &batch::plain(&["old"]));
    restart_on(&mut doppel, &[&second, &first]).unwrap();
    doppel.create_topic("new", 4);
    doppel
        .wire()
        .append_to_all("new", 4, &batch::plain(&["new"]));
    (doppel, first, second)
}

#[track_caller]
fn assert_whole(doppel: &Doppel) {
    for (topic, partitions) in [("old", 2), ("new", 4)] {
        (0..partitions).for_each(|it| assert_eq!(doppel.consume(topic, it), [topic]));
    }
}

#[test]
fn partitions_are_spread_over_the_folders_and_found_in_any_order_of_them() {
    let (mut doppel, first, second) = grown();
    let [a, b] = [&first, &second].map(|it| it.to_str().unwrap());
    assert_eq!(shown(&doppel, "new,old", "logDir"), [b, b, b, a, a, a]);
    doppel
        .cli("placement move new-0 new-3 old-0 --shard 1")
        .succeeds();
    restart_on(&mut doppel, &[&first, &second]).unwrap();
    assert_eq!(shown(&doppel, "new,old", "logDir"), [b, b, b, a, a, a]);
    assert!(second.join("new-0").is_dir() && !second.join("metadata").exists());
    assert_whole(&doppel);
}

#[test]
fn a_disk_that_is_not_mounted_does_not_pass_for_an_empty_one() {
    let (mut doppel, first, second) = grown();
    doppel.kill().unwrap();
    assert_refused(
        &mut doppel,
        &[&first],
        &[second.to_str().unwrap(), "missing", "mount"],
    );
    for (folder, cause) in [
        (&first, "metadata is missing"),
        (&second, "delete the line"),
    ] {
        let away = folder.with_file_name("away");
        fs::rename(folder, &away).unwrap();
        assert_refused(&mut doppel, &[&first, &second], &[cause]);
        fs::remove_dir_all(folder).unwrap();
        fs::rename(&away, folder).unwrap();
    }
    restart_on(&mut doppel, &[&first, &second]).unwrap();
    assert_whole(&doppel);
}

#[test]
fn a_folder_is_retired_by_moving_its_partitions_after_a_clean_shutdown() {
    let (mut doppel, first, second) = grown();
    doppel.terminate().unwrap();
    fs::create_dir(first.join("new-0")).unwrap();
    assert_refused(&mut doppel, &[&first, &second], &["new-0", "both"]);
    for name in ["new-0", "new-1", "new-2"] {
        fs::rename(second.join(name), first.join(name)).unwrap();
    }
    let meta = fs::read_to_string(first.join("meta.properties")).unwrap();
    let kept = meta
        .lines()
        .filter(|line| !line.starts_with("other.folder."));
    fs::write(
        first.join("meta.properties"),
        Vec::from_iter(kept).join("\n"),
    )
    .unwrap();
    restart_on(&mut doppel, &[&first]).unwrap();
    assert_whole(&doppel);
}

/// The point also tells a hole in the offsets from a torn write, which recovery would erase.
#[test]
fn a_partition_taken_to_another_folder_keeps_its_synced_point() {
    let (mut doppel, first, second) = grown();
    doppel.terminate().unwrap();
    fs::rename(second.join("new-0"), first.join("new-0")).unwrap();
    fs::remove_dir_all(second.join("journal")).unwrap();
    fs::write(&segment::list(&first, "new", 0)[0], "").unwrap();
    doppel.restart().unwrap();
    assert_names(
        &doppel.log().unwrap(),
        &["new-0 is offline", "synced up to offset 1"],
    );

    // It stays where it is, and keeps no other from moving.
    let shard = shown(&doppel, "new", "shard")[0].as_u64().unwrap();
    doppel
        .cli(&format!("placement move new-0 --shard {}", (shard + 1) % 3))
        .refuses(&["new-0", "damaged"]);
    doppel
        .cli(&format!(
            "placement move new-1 new-2 new-3 old-0 old-1 --shard {shard}"
        ))
        .succeeds();
    assert!(
        doppel
            .cli("placement rebalance")
            .succeeds()
            .stdout
            .starts_with("Moved 3")
    );
}

#[test]
fn folders_that_do_not_belong_together_are_refused() {
    let (mut doppel, mut other) = (Doppel::start(), Doppel::start());
    other.terminate().unwrap();
    let own = doppel.data_dir().to_owned();
    assert_refused(
        &mut doppel,
        &[&own, other.data_dir()],
        &["not written by one node"],
    );
    assert_refused(&mut doppel, &[&own, &own.join(".")], &["separate folders"]);
    assert_refused(
        &mut doppel,
        &[&own, &own.join("inner")],
        &["separate folders"],
    );
    assert!(!own.join("inner").exists());
}
