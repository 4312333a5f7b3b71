//! `kafka-cluster-mirrors.sh`, with KIP-1279's spelling of `doppel mirror`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use crate::rig::doppel::Status;
use crate::rig::{DOPPEL, Doppel, run, scratch_dir};

const SCRIPT: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../bin/kafka-cluster-mirrors.sh"
);

#[test]
fn the_script_takes_a_mirror_through_its_whole_life() {
    let (source, standby, dir) = (Doppel::start(), Doppel::start(), scratch_dir());
    source.create_topic("orders", 1);
    let file = dir.path().join("a mirror.properties");
    fs::write(&file, format!("bootstrap.servers={}", source.address())).unwrap();
    let folder = Path::new(DOPPEL).parent().unwrap().display();
    let path = format!("{folder}:{}", std::env::var("PATH").unwrap());
    let script = |line: &str| {
        let mut command = Command::new(SCRIPT);
        command.env("PATH", &path);
        command.args(["--bootstrap-server", standby.address()]);
        command.args(line.split(' '));
        command
    };
    let succeeds = |line: &str| run(&mut script(line), "").succeeds();

    let mut create = script("--create --mirror dr --mirror-config");
    run(create.arg(&file), "").succeeds();
    for (action, state) in [
        ("start", "MIRRORING"),
        ("pause", "PAUSED"),
        ("resume", "MIRRORING"),
        ("recover", "MIRRORING"),
        ("stop", "STOPPED"),
    ] {
        succeeds(&format!("--{action} --topics ord.* --mirror dr"));
        let described: Vec<Status> = succeeds("--describe --json").json();
        assert_eq!(described[0].state, state, "after --{action}");
    }
    assert!(succeeds("--list").stdout.contains("STOPPED"));
    succeeds("--delete --mirror dr");
    assert_eq!(succeeds("--list --json").stdout.trim(), "[]");
    run(&mut script("--start --mirror dr"), "").exits(1);
    run(&mut script("--start"), "").exits(2);
}

#[test]
fn the_script_finds_a_doppel_beside_it_and_says_so_if_there_is_none() {
    let (beside, path) = (scratch_dir(), scratch_dir());
    symlink("/usr/bin/dirname", path.path().join("dirname")).unwrap();
    let script = beside.path().join("kafka-cluster-mirrors.sh");
    symlink(SCRIPT, &script).unwrap();
    let help = || {
        run(
            Command::new(&script).arg("--help").env("PATH", path.path()),
            "",
        )
    };
    help().exits(1).refuses(&["doppel", "PATH"]);
    symlink(DOPPEL, beside.path().join("doppel")).unwrap();
    assert!(help().succeeds().stdout.contains("--mirror-config"));
}
