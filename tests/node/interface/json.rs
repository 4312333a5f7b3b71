//! The keys of what commands print with `--json`, and of the HTTP routes. What a node's answers hold
//! only in rare cases is covered by `messages.rs`.

use std::process::Command;

use anyhow::ensure;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use doppel_harness::NodeBuilder;

use crate::groups::calls::{Classic, assignment};
use crate::rig::cluster::Cluster;
use crate::rig::doppel::lean;
use crate::rig::snapshot::{Lines, assert_kept, keys_of};
use crate::rig::{DOPPEL, Doppel, Outcome, batch, eventually, run, scratch_dir};

#[derive(Default)]
struct Tour(Lines);

impl Tour {
    #[track_caller]
    fn ask(&mut self, node: &Doppel, line: &str) {
        self.give(node, line, "");
    }

    #[track_caller]
    fn give(&mut self, node: &Doppel, line: &str, input: &str) {
        let words = Vec::from_iter(line.split(' ').chain(["--json"]));
        let flags = (words.iter()).filter(|it| ["--dry-run", "--cancel"].contains(it));
        let label = Vec::from_iter(words[..2].iter().chain(flags).copied()).join(" ");
        self.note(&label, node.cli_with(&words, input).succeeds());
    }

    #[track_caller]
    fn note(&mut self, label: &str, outcome: Outcome) {
        assert!(!outcome.stdout.is_empty(), "{outcome:#?}");
        for value in serde_json::Deserializer::from_str(&outcome.stdout).into_iter() {
            self.0.extend(keys_of(label, &value.unwrap()));
        }
    }
}

fn brisk(node: NodeBuilder) -> NodeBuilder {
    (lean(node).set("shards", 2)).set("mirror.metadata.refresh.interval.ms", 200)
}

#[test]
fn of_topics_groups_settings_and_users() {
    let authorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
    let mut node = Doppel::start_with(|it| {
        (brisk(it).set("authorizer.class.name", authorizer)).set("super.users", "User:ANONYMOUS")
    });
    let mut tour = Tour::default();
    for line in [
        "topic create idle --partitions 4",
        "placement move idle-0 idle-1 idle-2 idle-3 --shard 0",
        "placement rebalance",
        "topic delete idle",
    ] {
        tour.ask(&node, line);
    }
    tour.ask(&node, "topic create t --config retention.ms=-1");
    // One record with a header, whose value is no text.
    let with_header = batch::edited(batch::plain(&[b"\xff"]), |batch| {
        batch[61] += 2 * 4;
        batch.splice(batch.len() - 1.., *b"\x02\x02h\x02v");
    });
    node.wire().append("t", 0, &with_header);
    tour.give(&node, "topic produce t", "a\nb\n");
    tour.give(&node, "user set ann", "secret");
    let key = BASE64_STANDARD.encode([1; 32]);
    let user = format!("salt={key},stored_key={key},server_key={key},iterations=4096");
    let dump = format!("Configs for user-principal 'bea' are SCRAM-SHA-256={user}\n");
    tour.give(&node, "user import", &dump);
    let mut member = Classic::new(node.wire(), "g", "t");
    member.settle(assignment("t", &[0]));
    assert_eq!(member.commit("t", 1), None);
    for line in [
        "topic list",
        "topic describe t",
        "topic consume t",
        "topic alter t --partitions 2",
        "group list",
        "group describe g",
        "group reset idle --to 1 --topics t",
        "group delete idle",
        "config set --topic t segment.ms=1000000",
        "config describe --topic t",
        "config unset --topic t segment.ms",
        "config set --client c producer_byte_rate=1000",
        "config quotas",
        "acl add --allow ann --topic t --operation read",
        "acl list",
        "acl remove --topic t",
        "user list",
        "user delete ann",
        "placement show",
        "topic delete-records t --before 0",
    ] {
        tour.ask(&node, line);
    }
    node.terminate().unwrap();
    let mut dump = Command::new(DOPPEL);
    dump.args(["log", "dump", "--records", "--json"]);
    tour.note(
        "log dump",
        run(dump.arg(node.data_dir().join("t-0")), "").succeeds(),
    );

    let (folder, mut doctor) = (scratch_dir(), Command::new(DOPPEL));
    doctor.args([
        "doctor",
        "--json",
        "--override",
        "listeners=PLAINTEXT://127.0.0.1:0",
    ]);
    tour.note("doctor", run(doctor.current_dir(&folder), ""));
    assert_kept("json-node", &tour.0);
}

#[test]
fn of_mirrors_and_the_http_routes() {
    let (source, node) = (
        Doppel::start_with(brisk),
        Doppel::start_with(|it| brisk(it).http()),
    );
    for topic in ["t", "u", "v"] {
        source.create_topic(topic, 1);
        source.produce(topic, 0, &["a"]);
    }
    let mut tour = Tour::default();
    tour.ask(
        &node,
        &format!("mirror create dr --source {}", source.address()),
    );
    tour.ask(&node, "mirror start dr --dry-run");
    tour.ask(&node, "mirror start dr");
    let mut open = source.wire().transactional("open");
    assert_eq!(
        (open.add(3, "u", &[0]), open.write(11, "u", 0, 0)),
        (vec![Ok(())], Ok(()))
    );
    node.wait_for("dr", "all is mirrored", |it| {
        it.destination_offset == Some(1 + i64::from(it.topic == "u")) && it.lag == Some(0)
    });
    let status = eventually("the page has all its parts", || {
        let status = node.status("");
        let parts = [
            "/mirrors/0/history/0",
            "/mirrors/0/syncs/0",
            "/shards/0",
            "/partitions/rows/2",
        ];
        ensure!(
            parts.iter().all(|it| status.pointer(it).is_some()),
            "{status}"
        );
        Ok(status)
    });
    let mut routes = keys_of("GET /status.json", &status);
    routes.retain(|it| !it.contains(".states.") && !it.contains("openTransactions[]"));
    for path in ["/", "/healthz", "/readyz", "/metrics"] {
        node.get(path);
        routes.insert(format!("GET {path}"));
    }
    assert_kept("http", &routes);

    for line in [
        "mirror alter dr --config client.id=c",
        "mirror list",
        "mirror describe dr",
        "mirror verify dr",
        "mirror check dr",
        "mirror pause dr --topics t",
        "mirror resume dr --topics t",
        "mirror recover dr --topics t",
        "mirror resync dr --topics t --dry-run",
        "mirror resync dr --topics t",
        "mirror stop dr --topics u --dry-run",
        "mirror stop dr --topics u",
        "mirror promote dr --topics v --quiet-period 0",
        "mirror reverse dr --topics t --dry-run",
        "mirror reverse dr --topics t",
        "mirror reverse dr --cancel",
        "mirror reclaim --topics .*",
        "mirror delete dr",
    ] {
        tour.ask(&node, line);
    }
    assert_kept("json-mirror", &tour.0);
}

#[test]
fn of_a_cluster() {
    let mut cluster = Cluster::with_voters(1, 2, |_, node| node);
    cluster.create_on("t", &[&[1]], &[]);
    let mut tour = Tour::default();
    for line in [
        "cluster reassign t-0 --to 1,2",
        "cluster describe --all",
        "cluster unregister 9",
        "cluster add-voter 2",
        "cluster remove-voter 2",
    ] {
        tour.ask(&cluster[1], line);
    }
    cluster[2].terminate().unwrap();
    let words = ["cluster", "reassign", "t-0", "--to", "2,1", "--no-wait"];
    cluster[1].cli_with(&words, "").succeeds();
    tour.note(
        "cluster elect",
        cluster[1].cli("cluster elect t-0 --json").exits(1),
    );

    let mut node = Doppel::start_with(brisk);
    node.set("unstable.feature.versions.enable", true);
    node.restart().unwrap();
    tour.ask(&node, "cluster upgrade");
    assert_kept("json-cluster", &tour.0);
}

#[test]
fn every_command_that_prints_json_is_in_a_tour() {
    let read = |name: &str| {
        let path = format!(
            "{}/../tests/interface/{name}.txt",
            env!("CARGO_MANIFEST_DIR")
        );
        std::fs::read_to_string(path).unwrap()
    };
    let toured = ["json-node", "json-mirror", "json-cluster", "json-bench"]
        .map(read)
        .concat();
    let commands = read("commands");
    let with_json = commands.lines().filter_map(|it| it.strip_suffix(" --json"));
    let with_json = Vec::from_iter(with_json.filter_map(|it| it.strip_prefix("doppel ")));
    assert!(with_json.len() > 40);
    for command in &with_json {
        let is_toured = |line: &str| {
            (line.strip_prefix(command)).is_some_and(|rest| rest.starts_with([':', ' ']))
        };
        assert!(
            toured.lines().any(is_toured),
            "add `{command}` to a tour in {}",
            file!()
        );
    }
}
