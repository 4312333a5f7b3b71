//! `client.rack`.

use std::collections::BTreeSet;
use std::fs;

use anyhow::ensure;
use serde_json::json;

use crate::peer::{Java, assert_mirrored, records, shared};
use crate::rig::{Doppel, eventually};

/// The ports that a node has connections to.
fn peer_ports(doppel: &Doppel) -> BTreeSet<u16> {
    let files = fs::read_dir(format!("/proc/{}/fd", doppel.pid()))
        .unwrap()
        .flatten();
    let files = BTreeSet::from_iter(files.filter_map(|file| fs::read_link(file.path()).ok()));
    let sockets = fs::read_to_string(format!("/proc/{}/net/tcp", doppel.pid())).unwrap();
    let port = |line: &str| {
        let fields = Vec::from_iter(line.split_whitespace());
        let port = u16::from_str_radix(fields[2].split_once(':')?.1, 16).ok()?;
        files
            .contains(std::path::Path::new(&format!("socket:[{}]", fields[9])))
            .then_some(port)
    };
    sockets.lines().filter_map(port).collect()
}

#[test]
fn a_partition_is_fetched_from_its_replica_in_the_mirrors_rack() {
    let kafka = shared::cluster();
    let (java, source, topic) = (Java::start(), kafka.bootstrap(), "racked");
    let brokers = Vec::from_iter(source.split(','));
    let port = |broker: usize| {
        brokers[broker - 1]
            .rsplit_once(':')
            .unwrap()
            .1
            .parse::<u16>()
            .unwrap()
    };
    java.create_assigned(&source, topic, &[vec![1, 2]], json!({}));
    let write = || {
        java.producer(&source, json!({}))
            .send(topic, &records(0, "event", 10, 50))
    };
    write();
    java.delete_records(&source, (topic, 0), 5);
    let mut doppel = super::refreshing();
    // With only the third as a bootstrap server, and no groups, the others see nothing but fetchers.
    let create = format!(
        "mirror create dr --source {} --config groups.include=",
        brokers[2]
    );
    doppel
        .cli(&format!("{create} --config client.rack=rack-2"))
        .succeeds();
    doppel
        .cli(&format!("mirror start dr --topics {topic}"))
        .succeeds();
    assert_mirrored(&java, &source, &doppel, topic);

    for (rack, used, unused) in [("rack-2", 2, 1), ("rack-3", 1, 2)] {
        let alter = format!("mirror alter dr --config client.rack={rack}");
        doppel.cli(&alter).succeeds();
        eventually(&format!("only broker {used} is fetched from"), || {
            // The control core may have turned to the other brokers for Metadata.
            doppel.kill().unwrap();
            doppel.restart().unwrap();
            write();
            assert_mirrored(&java, &source, &doppel, topic);
            let ports = peer_ports(&doppel);
            ensure!(
                ports.contains(&port(used)) && !ports.contains(&port(unused)),
                "{ports:?}"
            );
            Ok(())
        });
    }
}
