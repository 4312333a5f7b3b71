//! kafka-consumer-groups, kafka-groups, and the formatters for `__consumer_offsets`.

use anyhow::ensure;
use serde_json::{Value, json};

use super::{Shell, on_both};
use crate::applications::app::{App, Client};
use crate::applications::messages::{Command, Membership, Protocol};
use crate::applications::server::PARTITIONS;
use crate::peer::records;

#[test]
fn consumer_groups_lists_describes_resets_and_deletes() {
    on_both(|sh| {
        let mut app = App::start(Client::Java);
        for (group, protocol) in [("old", Protocol::Eager), ("new", Protocol::Consumer)] {
            sh.server.wire().create_topic(group, PARTITIONS);
            let producer = sh.java.producer(&sh.cluster, json!({}));
            for partition in 0..PARTITIONS as usize {
                producer.send(group, &records(partition, group, 10, 0));
            }
            let member = Membership::new(&sh.cluster, group, protocol);
            app.spawn(group, Command::Consume(member));
            app.until("all is committed", |_| {
                ensure!(sh.server.committed(group, group)? == [10; PARTITIONS as usize]);
                Ok(())
            });
            look_at_a_live_group(sh, group);
            app.close(group);
            app.workers.clear();
            change_an_empty_group(sh, group);
        }
        let describe = "consumer-groups --describe --group none";
        sh.refuses(describe, "GroupIdNotFoundException");
        let delete = "consumer-groups --delete --group none";
        sh.refuses(delete, "GroupIdNotFoundException");
        read_the_offsets_topic(sh);
    });
}

fn look_at_a_live_group(sh: &Shell, group: &str) {
    let describe = format!("consumer-groups --describe --group {group}");
    sh.shows(&format!("{describe} --state"), &["BROKER (1)", "Stable 1"]);
    let row = format!("{group} {group} 5 10 10 0 ID /127.0.0.1");
    sh.does(&describe, &[&row]);
    for view in ["--offsets", "--state", "--members"] {
        sh.does(&format!("{describe} {view} --verbose"), &[group]);
    }
    for list in [
        "consumer-groups --list",
        "consumer-groups --list --state stable --type",
        "groups --list",
    ] {
        let output = sh.plain(&sh.output(list));
        let mut lines = output.lines();
        let line = lines.find(|line| line.split(' ').next() == Some(group));
        sh.keep(list, line.expect(&output));
    }

    let reset = format!("consumer-groups --reset-offsets --group {group} --all-topics");
    sh.refuses(&format!("{reset} --to-earliest --execute"), "inactive");
    let delete = format!("consumer-groups --delete --group {group}");
    sh.refuses(&delete, "GroupNotEmptyException");
    let offsets = format!("consumer-groups --delete-offsets --group {group} --topic {group}");
    sh.refuses(&offsets, "subscribed");
    assert_eq!(sh.server.committed(group, group).unwrap(), [10; 6]);
}

fn change_an_empty_group(sh: &Shell, group: &str) {
    let describe = format!("consumer-groups --describe --group {group}");
    sh.shows(&format!("{describe} --state"), &["Empty 0"]);
    sh.write("plan.csv", &format!("{group},2,7\n"));
    let first = format!("--topic {group}:0 --to-offset 4 --execute");
    for (how, offsets) in [
        ("--all-topics --to-earliest --dry-run", [10; 6]),
        ("--all-topics --shift-by -2 --execute", [8; 6]),
        (&first, [4, 8, 8, 8, 8, 8]),
        ("--all-topics --by-duration P1D --execute", [0; 6]),
        ("--from-file $DIR/plan.csv --execute", [0, 0, 7, 0, 0, 0]),
    ] {
        let reset = format!("consumer-groups --reset-offsets --group {group} {how}");
        sh.does(&reset, &["NEW-OFFSET"]);
        assert_eq!(sh.server.committed(group, group).unwrap(), offsets);
    }
    sh.does(&describe, &[&format!("{group} 2 7 10 3 - - -")]);

    let offsets = format!("consumer-groups --delete-offsets --group {group} --topic {group}:2");
    sh.does(&offsets, &["Successful"]);
    let left = sh.server.committed(group, group).unwrap();
    assert_eq!(left, [0, 0, -1, 0, 0, 0]);
    let delete = format!("consumer-groups --delete --group {group}");
    sh.does(&delete, &["was successful"]);
    assert_eq!(sh.server.committed(group, group).unwrap(), [-1; 6]);
    let list = sh.output("consumer-groups --list");
    assert!(!list.lines().any(|line| line == group), "{list}");
}

fn read_the_offsets_topic(sh: &Shell) {
    let of_old = |formatter| {
        let records = sh.formatted("__consumer_offsets", formatter).into_iter();
        Vec::from_iter(records.filter(|it| it["key"]["data"]["group"] == "old"))
    };
    let mut commits = of_old("OffsetsMessageFormatter");
    commits.retain(|record| record["key"]["data"]["partition"] == 2);
    let offsets = commits
        .iter()
        .map(|it| it["value"]["data"]["offset"].clone());
    let mut offsets = Vec::from_iter(offsets);
    offsets.dedup();
    assert!(offsets.ends_with(&[json!(10), json!(8), json!(0), json!(7), Value::Null]));
    let mut commit = commits[commits.len() - 2].clone();
    assert!(commit["value"]["data"]["commitTimestamp"].take().as_i64() > Some(0));
    // doppel fills in this optional field, and Kafka 4.1 does not.
    let fields = commit["value"]["data"].as_object_mut().unwrap();
    fields.remove("topicId");
    sh.keep("a commit", &commit.to_string());

    let mut states = of_old("GroupMetadataMessageFormatter");
    assert!(states.last().unwrap()["value"].is_null());
    states.retain(|state| state["value"]["data"]["members"][0].is_object());
    let group = &mut states[0]["value"]["data"];
    assert_eq!(
        group["leader"].take(),
        group["members"][0]["memberId"].take()
    );
    assert!(group["currentStateTimestamp"].take().as_i64() > Some(0));
    assert_eq!(group["protocol"], "range");
    sh.keep("a group", &states[0].to_string());
}
