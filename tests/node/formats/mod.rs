//! Data folders that earlier builds wrote, in tests/samples/. Every later build must open them.
//!
//! A sample has five nodes: `source`, which was shut down cleanly; `standby`, which mirrors it and was
//! killed; and a cluster of three that was killed. Beside each is what it told clients at the end.

mod contents;
mod observe;
mod site;
mod versions;

use std::fs;
use std::path::{Path, PathBuf};

use self::site::{Addresses, NODES};
use crate::protocol::retention::keyed::{keyed, now_ms, range};
use crate::rig::share::Sharer;
use crate::rig::snapshot::{Lines, listed};
use crate::rig::{Doppel, eventually, scratch_dir};

const NEW_SAMPLE: &str = "DOPPEL_NEW_SAMPLE";
const VERSIONS: &str = "versions.txt";

fn samples() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/samples")
}

fn stored_samples() -> Vec<PathBuf> {
    let entries = fs::read_dir(samples()).unwrap();
    let found = Vec::from_iter(entries.map(|it| it.unwrap().path()));
    assert!(!found.is_empty());
    found
}

fn read_lines(path: &Path) -> Lines {
    let text = fs::read_to_string(path).unwrap();
    text.lines().map(str::to_owned).collect()
}

/// Makes a sample with this build. With `DOPPEL_NEW_SAMPLE` it is kept, under that name.
#[test]
fn every_format_that_this_build_writes_has_a_sample() {
    let (addresses, scratch) = (Addresses::take(), scratch_dir());
    let name = std::env::var(NEW_SAMPLE).ok();
    let folder = name
        .as_ref()
        .map_or(scratch.path().join("sample"), |it| samples().join(it));
    let mut written = Lines::new();
    let nodes = contents::write(&addresses);
    fs::create_dir(&folder).expect("a stored sample is never replaced; give a new name");
    for (name, (node, seen)) in NODES.iter().zip(nodes) {
        written.extend(versions::of(&node, &seen));
        site::pack(&node, &folder.join(format!("{name}.tar.gz")));
        fs::write(folder.join(format!("{name}.txt")), listed(&seen, "")).unwrap();
    }
    fs::write(folder.join(VERSIONS), listed(&written, "")).unwrap();

    let stored = stored_samples().into_iter();
    let stored = Lines::from_iter(stored.flat_map(|it| read_lines(&it.join(VERSIONS))));
    assert!(
        written.is_subset(&stored),
        "This build writes what no sample in tests/samples/ has:\n{}If the last release cannot read it, \
         raise format.version. Then add a sample:\n{NEW_SAMPLE}=NAME cargo test -p doppel --test node \
         has_a_sample",
        listed(&(&written - &stored), "  "),
    );
}

#[test]
fn every_sample_opens_whole_and_goes_on_working() {
    let addresses = Addresses::take();
    for sample in stored_samples() {
        let (pair, cluster) = NODES.split_at(2);
        let [source, standby] = &open(&sample, pair, &addresses)[..] else {
            unreachable!()
        };
        // The source takes the standby's login only if the one has its user, and the other has unsealed
        // the password.
        let end = source.wire().append("live", 0, &keyed(now_ms(), "new=1")) + 1;
        eventually("the new record is mirrored", || {
            anyhow::ensure!(range(&mut standby.wire(), "live").1 == end);
            Ok(())
        });
        for (node, name) in [(source, "source"), (standby, "standby")] {
            let (group, topic) = (format!("{name}-share"), format!("{name}-jobs"));
            let mut member = Sharer::joined(|| node.wire(), &group, &topic);
            assert_eq!(member.take(2), contents::UNFINISHED_JOBS);
        }
        let nodes = open(&sample, cluster, &addresses);
        nodes[0].produce("replicated", 0, &["new"]);
    }
}

/// Starts nodes on copies of their folders, and requires all that they held.
fn open(sample: &Path, names: &[&str], addresses: &Addresses) -> Vec<Doppel> {
    let archive = |name| sample.join(format!("{name}.tar.gz"));
    let mut nodes = Vec::from_iter(
        names
            .iter()
            .map(|it| addresses.node(it, Some(&archive(it)))),
    );
    let sealed = Vec::from_iter(nodes.iter().map(site::sealed_files));
    site::start(&mut nodes);
    for ((node, name), sealed) in nodes.iter().zip(names).zip(sealed) {
        let expected = read_lines(&sample.join(format!("{name}.txt")));
        eventually(&format!("{name} of {sample:?} has all that it had"), || {
            let lost = &expected - &observe::everything(node)?;
            anyhow::ensure!(lost.is_empty(), "it lacks:\n{}", listed(&lost, "  "));
            Ok(())
        });
        for (path, (bytes, changed_at)) in sealed {
            let now = fs::read(&path).ok().zip(site::changed_at(&path));
            assert!(
                now == Some((bytes, changed_at)),
                "{path:?} was removed or written again"
            );
        }
        let log = node.log().unwrap();
        let signs = [
            "ERROR",
            "damaged",
            "rebuil",
            "erasing",
            "afresh",
            "cannot be read",
        ];
        let bad = log
            .lines()
            .find(|line| signs.iter().any(|it| line.contains(it)));
        assert_eq!(bad, None, "{name} of {sample:?}");
    }
    nodes
}
