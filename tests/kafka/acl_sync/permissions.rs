//! The table of docs/source-permissions.md: it is enough, and each row is needed.

use anyhow::ensure;
use doppel_harness::kafka::Kafka;
use serde_json::Value;

use super::bindings::{acls, await_sync, grant, quotas, revoke, set_quota};
use super::{create, destination};
use crate::groups::calls::{commit, commit_request, committed, coordinating};
use crate::rig::{DOPPEL, Doppel, Wire, assert_names, batch, eventually, run};

const PAGE: &str = include_str!("../../../docs/source-permissions.md");
/// Rights are taken from the second of each.
const TOPICS: [&str; 2] = ["shop-kept", "shop-lost"];
const GROUPS: [&str; 2] = ["readers-kept", "readers-lost"];
const SETTINGS: [&str; 2] = [
    "topics.include=shop-kept,shop-lost",
    "quotas.sync.enable=true",
];

/// What shows when a row's right is missing.
struct Symptoms {
    /// What no longer follows.
    stuck: &'static [&'static str],
    create: &'static str,
    start: &'static str,
    refuses_topic: bool,
    describe: &'static str,
    check: &'static str,
}

fn symptoms(operation: &str, resource: &str) -> Symptoms {
    let everywhere = |stuck, words| Symptoms {
        stuck,
        create: words,
        start: words,
        refuses_topic: false,
        describe: words,
        check: words,
    };
    match (operation, resource) {
        ("Read", "Topic") => Symptoms {
            create: "allow Describe and Read on these topics, or check that they exist: shop-lost",
            refuses_topic: true,
            check: "allow Describe on these topics",
            ..everywhere(
                &["records", "settings"],
                "allow Describe and Read on the topic",
            )
        },
        ("DescribeConfigs", "Topic") => Symptoms {
            refuses_topic: true,
            ..everywhere(&["settings"], "allow DescribeConfigs on")
        },
        ("Describe", "Group") => Symptoms {
            describe: "'readers-lost': allow Describe on the group",
            ..everywhere(&["offsets"], "allow Describe on these groups")
        },
        ("Describe", "Cluster") => everywhere(&["acls"], "allow Describe on the cluster"),
        ("DescribeConfigs", "Cluster") => {
            everywhere(&["quotas"], "allow DescribeConfigs on the cluster")
        }
        row => panic!("the page has a row without a case here: {row:?}"),
    }
}

/// Each row's operation and resource.
fn table() -> Vec<(&'static str, &'static str)> {
    let rows = PAGE.lines().map(|line| Vec::from_iter(line.split('`')));
    let rows = rows.filter(|it| it.len() > 4 && (it[0], it[2]) == ("| ", " | "));
    rows.map(|it| (it[1], it[3])).collect()
}

fn bindings(operation: &str, resource: &str) -> Vec<String> {
    let names = match resource {
        "Topic" => &TOPICS[..],
        "Group" => &GROUPS,
        _ => &["kafka-cluster"],
    };
    Vec::from_iter(
        names
            .iter()
            .map(|name| format!("Allow mirror {operation} {resource} {name}")),
    )
}

struct Scene<'a> {
    kafka: &'a Kafka,
    source: Wire,
    doppel: Doppel,
    /// How often everything has been changed at the source.
    round: i64,
}

pub fn take_each_away(kafka: &Kafka) {
    let (mut source, mut rows) = (coordinating(Wire::connect(&kafka.bootstrap())), table());
    // `share_groups` tries that one.
    let of_shares = rows.extract_if(.., |it| *it == ("DescribeConfigs", "Group"));
    assert_eq!((of_shares.count(), rows.len()), (1, 5), "{rows:?}");
    TOPICS.iter().for_each(|it| source.create_topic(it, 1));
    for &(operation, resource) in &rows {
        grant(&mut source, &bindings(operation, resource));
    }
    let doppel = destination();
    assert!(!create(&doppel, kafka, &SETTINGS).stderr.contains("warning"));
    assert_eq!(doppel.cli("mirror start dr").succeeds().stderr, "");
    let mut scene = Scene {
        kafka,
        source,
        doppel,
        round: 0,
    };
    scene.change_all();
    scene.await_all_but(&[]);
    scene.await_clean_check();

    for (operation, resource) in rows {
        let binding = bindings(operation, resource).pop().unwrap();
        scene.do_without(&binding, &symptoms(operation, resource));
    }
    // A topic that the mirror sees and may not read.
    grant(
        &mut scene.source,
        &["Allow mirror Describe Topic shop-lost"],
    );
    let unreadable = Symptoms {
        stuck: &["records"],
        create: "allow Read on these topics: shop-lost",
        start: "allow Read on these topics: shop-lost",
        refuses_topic: false,
        describe: "allow Read on the topic there. Mend that and run `doppel mirror recover`",
        check: "allow Read on these topics",
    };
    scene.do_without("Allow mirror Read Topic shop-lost", &unreadable);
    revoke(
        &mut scene.source,
        &["Allow mirror Describe Topic shop-lost"],
    );

    scene.await_clean_check();
    scene.doppel.cli("mirror verify dr").succeeds();
    scene
        .doppel
        .cli("mirror promote dr --quiet-period 0")
        .succeeds();
    let all = Vec::from_iter(acls(&mut scene.source));
    let of_users = all.iter().filter(|it| !it.contains(" Cluster "));
    revoke(&mut scene.source, &Vec::from_iter(of_users));
}

impl Scene<'_> {
    fn do_without(&mut self, binding: &str, symptoms: &Symptoms) {
        println!("without {binding}");
        revoke(&mut self.source, &[binding]);
        eventually("describe names the permission", || {
            let shown = self.doppel.cli("mirror describe dr --json").succeeds();
            ensure!(
                (shown.stdout.clone() + &shown.stderr).contains(symptoms.describe),
                "{shown:#?}"
            );
            Ok(())
        });
        if symptoms.stuck.contains(&"records") {
            // A fetch that was waiting at the source has been allowed already.
            self.doppel.wait_for("dr", "the fetch has ended", |it| {
                it.topic != TOPICS[1] || it.error_message.is_some()
            });
        }
        self.change_all();
        self.await_all_but(symptoms.stuck);
        let found = self.doppel.check("dr");
        found.the("permissions", "problem", symptoms.check);

        let fresh = destination();
        assert_names(
            &create(&fresh, self.kafka, &SETTINGS).stderr,
            &[symptoms.create],
        );
        let started = fresh.cli("mirror start dr --no-wait");
        assert_names(
            &started.exits(symptoms.refuses_topic.into()).stderr,
            &[symptoms.start],
        );
        eventually("the other topic is mirrored, and the lack is shown", || {
            let shown = fresh.cli("mirror describe dr --json").succeeds();
            ensure!(
                shown.json::<Value>()[0]["destinationOffset"] == self.round,
                "{shown:#?}"
            );
            ensure!(
                (shown.stdout.clone() + &shown.stderr).contains("allow "),
                "{shown:#?}"
            );
            Ok(())
        });

        assert_eq!(self.behind(), symptoms.stuck);
        grant(&mut self.source, &[binding]);
        eventually("all goes on", || {
            self.doppel.cli("mirror recover dr --no-wait").succeeds();
            fresh.cli("mirror recover dr --no-wait").succeeds();
            let ends = Vec::from_iter(fresh.describe("dr").iter().map(|it| it.destination_offset));
            let behind = self.behind();
            ensure!(
                behind.is_empty() && ends == [Some(self.round); 2],
                "{behind:?} {ends:?}"
            );
            Ok(())
        });
        for sync in ["topics", "configs", "groupOffsets", "acls", "quotas"] {
            await_sync(&self.doppel, sync, |it| it["failing"] == false);
        }
    }

    fn change_all(&mut self) {
        self.round += 1;
        let (round, source) = (self.round, &mut self.source);
        for topic in TOPICS {
            source.append(topic, 0, &batch::plain(&["record"]));
            let line = format!(
                "config set --topic {topic} max.message.bytes=99999{round} --bootstrap-server"
            );
            let mut command = std::process::Command::new(DOPPEL);
            run(
                command.args(line.split(' ')).arg(self.kafka.bootstrap()),
                "",
            )
            .succeeds();
        }
        for group in GROUPS {
            let request = commit_request(group, TOPICS[0], &[(0, round)]);
            assert_eq!(commit(source, 8, &request), [(0, None)]);
        }
        grant(
            source,
            &[format!("Allow user-{round} Read Topic shop-kept")],
        );
        set_quota(source, &format!("user=ann producer_byte_rate {round}"));
    }

    /// What lacks the last change. For the topic and the group that keep their rights it is `kept`.
    fn behind(&self) -> Vec<&'static str> {
        let (doppel, round) = (&self.doppel, self.round);
        let (mut wire, statuses) = (coordinating(doppel.wire()), doppel.describe("dr"));
        let records = [0, 1].map(|n| statuses[n].destination_offset == Some(round));
        let settings = TOPICS.map(|topic| {
            let shown = doppel.cli(&format!(
                "config describe --topic {topic} max.message.bytes --json"
            ));
            shown.succeeds().json::<Value>()[0]["value"] == format!("99999{round}")
        });
        let offsets = GROUPS.map(|group| committed(&mut wire, group) == [(0, round)]);
        let acl = format!("Allow user-{round} Read Topic shop-kept");
        let quota = format!("user=ann producer_byte_rate {round}");
        let all = [
            ("kept", records[0] && settings[0] && offsets[0]),
            ("records", records[1]),
            ("settings", settings[1]),
            ("offsets", offsets[1]),
            ("acls", acls(&mut wire).contains(&acl)),
            ("quotas", quotas(&mut wire).contains(&quota)),
        ];
        all.iter().filter(|it| !it.1).map(|it| it.0).collect()
    }

    fn await_all_but(&self, stuck: &[&str]) {
        eventually(&format!("all but {stuck:?} follows"), || {
            let behind = self.behind();
            ensure!(behind == stuck, "{behind:?}");
            Ok(())
        });
    }

    fn await_clean_check(&self) {
        eventually("the check is clean", || {
            let found = self.doppel.check("dr").findings;
            ensure!(found.iter().all(|it| it.verdict == "ok"), "{found:#?}");
            Ok(())
        });
    }
}
