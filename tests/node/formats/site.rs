//! The nodes of a sample: their settings, their addresses and their archives.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use doppel_harness::security::Listener;

use crate::rig::{Doppel, run};

pub const NODES: [&str; 5] = ["source", "standby", "node-1", "node-2", "node-3"];
/// The listener that the standby's mirror logs in to.
pub const SOURCE: &str = "127.100.112.1:19001";

/// A sample is opened at any later time, and nothing in it may expire.
const NEVER: [&str; 14] = [
    "offsets.retention.check.interval.ms",
    "producer.id.expiration.check.interval.ms",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms",
    "transaction.remove.expired.transaction.cleanup.interval.ms",
    "group.max.session.timeout.ms",
    "group.consumer.session.timeout.ms",
    "group.consumer.max.session.timeout.ms",
    "group.share.session.timeout.ms",
    "group.share.max.session.timeout.ms",
    "log.roll.ms",
    "log.retention.ms",
    "log.initial.task.delay.ms",
    "log.retention.check.interval.ms",
    "log.cleaner.backoff.ms",
];

/// The folders hold the addresses of the source and of the voters, so those are fixed, on a part of
/// loopback that nothing else uses. This keeps other test runs off them.
pub struct Addresses(#[allow(dead_code)] File);

impl Addresses {
    pub fn take() -> Self {
        let file = File::create(std::env::temp_dir().join("doppel-samples.lock")).unwrap();
        file.lock().unwrap();
        Self(file)
    }

    /// A node that is not running, with the archive's folders or with none.
    pub fn node(&self, name: &str, archive: Option<&Path>) -> Doppel {
        let mut node = Doppel::launch_with(|it| it);
        node.kill().unwrap();
        let root = root_of(&node);
        let _ = fs::remove_dir_all(&root);
        fs::create_dir_all(&root).unwrap();
        if let Some(archive) = archive {
            tar(&root, "--extract", archive, &[]);
        }
        NEVER.iter().for_each(|key| node.set(key, i32::MAX));
        let own = format!("PLAINTEXT://{}", node.address());
        let mut set = |key: &str, value: &str| node.set(key, value);
        set("shards", "2");
        // Whether it has stored its place by the end would be a matter of timing.
        set("log.scrub.enable", "false");
        set("offsets.topic.num.partitions", "1");
        set("transaction.state.log.num.partitions", "1");
        set("mirror.state.topic.num.partitions", "1");
        set("mirror.group.offset.sync.interval.ms", "50");
        set("group.initial.rebalance.delay.ms", "0");
        set("metadata.log.max.record.bytes.between.snapshots", "100000");
        set("password.encoder.secret", "the key of the sample");
        set("super.users", "User:ANONYMOUS;User:source-user");
        set(
            "authorizer.class.name",
            "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        );
        match (name, name.strip_prefix("node-")) {
            (_, Some(id)) => {
                let voters = [1, 2, 3].map(|id| format!("{id}@127.100.112.1{id}:19002"));
                set("node.id", id);
                set("controller.quorum.voters", &voters.join(","));
                set(
                    "listeners",
                    &format!("{own},INNER://127.100.112.1{id}:19001"),
                );
                set(
                    "listener.security.protocol.map",
                    "PLAINTEXT:PLAINTEXT,INNER:PLAINTEXT",
                );
                set("inter.broker.listener.name", "INNER");
            }
            ("source", _) => {
                set("log.dirs", &format!("{0}/data,{0}/second", root.display()));
                set("listeners", &format!("{own},LOGIN://{SOURCE}"));
                set(
                    "listener.security.protocol.map",
                    "PLAINTEXT:PLAINTEXT,LOGIN:SASL_PLAINTEXT",
                );
                let login = Listener::new("LOGIN", "SASL_PLAINTEXT").scram();
                login.settings().for_each(|(key, value)| set(&key, &value));
            }
            _ => {}
        }
        node
    }
}

/// A source is ready before its standby starts. A cluster's nodes need each other.
pub fn start(nodes: &mut [Doppel]) {
    let is_cluster = nodes.len() == 3;
    for node in nodes.iter_mut() {
        if is_cluster {
            node.launch()
        } else {
            node.restart()
        }
        .unwrap();
    }
    nodes
        .iter_mut()
        .for_each(|it| it.wait_until_ready().unwrap());
}

/// It holds the node's data folders.
pub fn root_of(node: &Doppel) -> PathBuf {
    node.data_dir().parent().unwrap().to_owned()
}

pub fn files_of(node: &Doppel) -> Vec<PathBuf> {
    doppel_harness::files_in(&root_of(node)).unwrap()
}

pub fn changed_at(path: &Path) -> Option<SystemTime> {
    path.metadata().ok()?.modified().ok()
}

/// Those that no start may touch: sealed segments, their indexes, and what has been cut.
pub fn sealed_files(node: &Doppel) -> BTreeMap<PathBuf, (Vec<u8>, SystemTime)> {
    let is_sealed = |path: &PathBuf| {
        let pair = ["log", "seek"].map(|it| path.with_extension(it));
        (pair.contains(path) && pair[1].exists()) || path.iter().any(|it| it == "diverged")
    };
    let files = files_of(node).into_iter().filter(is_sealed);
    let read = |path: PathBuf| {
        (
            path.clone(),
            (fs::read(&path).unwrap(), changed_at(&path).unwrap()),
        )
    };
    files.map(read).collect()
}

/// The main folder notes where the others were last seen. That path is the one thing that is changed.
pub fn pack(node: &Doppel, archive: &Path) {
    let (root, meta) = (root_of(node), node.data_dir().join("meta.properties"));
    let text = fs::read_to_string(&meta).unwrap();
    let real = root.canonicalize().unwrap();
    fs::write(&meta, text.replace(real.to_str().unwrap(), "/sample")).unwrap();
    let scratch = node.surroundings().file_name().unwrap().as_encoded_bytes();
    for path in files_of(node) {
        let text = String::from_utf8_lossy(&fs::read(&path).unwrap()).into_owned();
        assert!(
            !text.contains(str::from_utf8(scratch).unwrap()),
            "{path:?} names its own place"
        );
    }
    let plainly = [
        "--sort=name",
        "--mtime=@0",
        "--owner=0",
        "--group=0",
        "--numeric-owner",
        ".",
    ];
    tar(&root, "--create", archive, &plainly);
}

fn tar(folder: &Path, action: &str, archive: &Path, more: &[&str]) {
    let mut tar = Command::new("tar");
    tar.args([action, "--gzip", "--file"]).arg(archive);
    run(tar.args(more).current_dir(folder), "").succeeds();
}
