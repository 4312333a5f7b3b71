//! librdkafka's share consumer. The `rdkafka` crate has no safe wrapper for it, so a C program is
//! linked with the library that the crate has built.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use doppel_harness::run_to_end;

use super::doppel;
use super::plan::{deliveries_in, load, outcomes};
use super::queue::{COMMITTED, LONG_LOCKS, Queue};
use crate::peer::{Delivery, Java};
use crate::rig::{DOPPEL, run, scratch_dir};

/// Those that this build of librdkafka can read.
const CODECS: [&str; 3] = ["none", "snappy", "lz4"];

/// The folder with the header and the archive. Earlier builds may have left other versions.
fn library() -> PathBuf {
    let (version, name) = rdkafka::util::get_rdkafka_version();
    let definition = format!("#define RD_KAFKA_VERSION {version:#010x}");
    let builds = Path::new(DOPPEL).with_file_name("build");
    let entries = fs::read_dir(&builds).unwrap();
    let mut folders = entries.map(|entry| entry.unwrap().path().join("out/src"));
    let found = folders.find(|it| {
        let header = fs::read_to_string(it.join("rdkafka.h")).unwrap_or_default();
        header.contains(&definition) && it.join("librdkafka.a").exists()
    });
    found.unwrap_or_else(|| panic!("rdkafka-sys has left no librdkafka {name} in {builds:?}"))
}

fn build_sharer(program: &Path) {
    let (source, library) = (program.with_extension("c"), library());
    fs::write(&source, include_str!("sharer.c")).unwrap();
    let mut cc = Command::new("cc");
    cc.args(["-Wall", "-Werror", "-o"]).arg(program).arg(source);
    cc.arg("-isystem").arg(&library);
    cc.arg(library.join("librdkafka.a"));
    run_to_end(cc.args(["-pthread", "-lm", "-ldl", "-lrt"])).unwrap();
}

#[test]
fn librdkafka_accepts_releases_and_rejects_with_the_same_outcomes_as_java() {
    let (java, doppel, folder) = (Java::start(), doppel(), scratch_dir());
    let (broker, program) = (doppel.address(), folder.path().join("sharer"));
    build_sharer(&program);
    let queue = Queue::create((&java, &broker), "jobs", 3, &[COMMITTED, LONG_LOCKS]);
    let expected = load(&queue, &CODECS);

    let count = deliveries_in(&expected).to_string();
    let args = [&broker, queue.name, queue.name, &count];
    let lines = run(Command::new(program).args(args), "").succeeds().lines();
    let deliveries = lines.iter().map(|it| serde_json::from_str(it).unwrap());
    assert_eq!(outcomes(&Vec::<Delivery>::from_iter(deliveries)), expected);
    queue.assert_drained();
}
