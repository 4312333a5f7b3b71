//! kafka-topics and kafka-configs, and the tools that describe a cluster.

use anyhow::ensure;
use serde_json::{Value, json};

use super::{on_both, on_both_alone};
use crate::peer::records;
use crate::rig::{assert_names, eventually};

#[test]
fn topics_creates_describes_grows_and_deletes() {
    on_both(|sh| {
        let create = "topics --create --topic pets --partitions 2 --config retention.ms=600000";
        sh.does(create, &["Created topic pets."]);
        sh.shows("topics --list --topic pet.*", &["pets"]);
        let describe = "topics --describe --topic pets";
        let partition = "Partition: 1 Leader: 1 Replicas: 1 Isr: 1";
        sh.shows(describe, &["Count: 2", "retention.ms=600000", partition]);
        let id = sh.java.describe_topic(&sh.cluster, "pets").unwrap().id;
        assert_names(&sh.output(describe), &[&id]);
        let by_id = sh.output(&format!("topics --describe --topic-id={id}"));
        assert_names(&sh.plain(&by_id), &["Topic: pets", partition]);
        for filter in ["under-replicated", "unavailable", "under-min-isr"] {
            let line = format!("{describe} --{filter}-partitions");
            assert_eq!(sh.output(&line), "");
        }

        sh.refuses(create, "TopicExistsException");
        sh.does(&format!("{create} --if-not-exists"), &[]);
        let other = "topics --create --topic pets2";
        let replicas = format!("{other} --replication-factor 3");
        sh.refuses(&replicas, "InvalidReplicationFactorException");
        let policy = format!("{other} --config cleanup.policy=never");
        sh.refuses(&policy, "cleanup.policy");
        sh.does(&format!("{other} --replica-assignment 1,1,1"), &["Created"]);
        sh.shows("topics --describe --topic pets2", &["Count: 3"]);

        sh.does("topics --alter --topic pets --partitions 5", &[]);
        // The answer comes in pages of two partitions.
        let paged = format!("{describe} --partition-size-limit-per-response 2");
        sh.shows(&paged, &["Count: 5", "Partition: 4 Leader: 1"]);
        let shrink = "topics --alter --topic pets --partitions 3";
        sh.refuses(shrink, "InvalidPartitionsException");
        let producer = sh.java.producer(&sh.cluster, json!({}));
        assert_eq!(producer.send("pets", &records(4, "cat", 1, 0)), [0]);

        let dirs = sh.output("log-dirs --describe --topic-list pets");
        let dirs: Value = serde_json::from_str(dirs.lines().last().unwrap()).unwrap();
        let logs = dirs["brokers"][0]["logDirs"][0]["partitions"].as_array();
        let sizes =
            (logs.unwrap().iter()).map(|it| format!("{} {}\n", it["partition"], it["size"]));
        let sizes = sh.plain(&String::from_iter(sizes));
        assert_names(&sizes, &["pets-0\" 0", "pets-4"]);
        sh.keep("log-dirs", &sizes);

        sh.does("topics --delete --topic pet.*", &[]);
        eventually("the topics are gone", || {
            ensure!(sh.output("topics --list --topic pet.*").trim().is_empty());
            Ok(())
        });
        sh.refuses(describe, "does not exist");
        sh.does("topics --create --topic pets", &["Created"]);
        sh.shows("get-offsets --topic pets", &["pets:0:0"]);

        let id = sh.java.describe_cluster(&sh.cluster).id;
        assert_names(&sh.output("cluster cluster-id"), &[&id]);
        let versions = sh.output("broker-api-versions");
        assert_names(&versions, &[&sh.cluster, "JoinGroup(11): 0 to 9"]);
    });
}

#[test]
fn configs_sets_describes_and_deletes() {
    on_both_alone(|sh| {
        sh.does("topics --create --topic tuned", &["Created"]);
        sh.java.logs(&sh.cluster, "tuned");
        let set = "max.message.bytes=1000,cleanup.policy=[compact,delete]";
        let alter = "configs --alter --topic tuned";
        sh.does(&format!("{alter} --add-config {set}"), &["Completed"]);
        let describe = "configs --describe --topic tuned";
        sh.shows(describe, &["bytes=1000", "policy=compact,delete"]);
        let mut large = records(0, "large", 1, 2000);
        large[0].key = Some("key".to_owned());
        let send = || (sh.java.producer(&sh.cluster, json!({}))).try_send("tuned", &large);
        assert_names(&send().unwrap_err().to_string(), &["RecordTooLarge"]);

        let delete = format!("{alter} --delete-config max.message.bytes");
        sh.does(&delete, &["Completed"]);
        eventually("the limit is gone", send);
        sh.shows(describe, &["policy=compact,delete"]);
        let all = sh.output(&format!("{describe} --all"));
        assert_names(&all, &["max.message.bytes=1048588", "retention.bytes=-1"]);
        for bad in ["retention.ms=soon", "no.such.key=1"] {
            let line = format!("{alter} --add-config {bad}");
            sh.refuses(&line, "InvalidConfigurationException");
        }
        let missing = "configs --alter --topic untuned --add-config retention.ms=1";
        sh.refuses(missing, "UnknownTopicOrPartitionException");

        for (entity, setting) in [
            ("--broker 1", "log.retention.bytes=9000000000"),
            ("--broker-defaults", "log.roll.jitter.ms=7"),
            ("--client tuned", "producer_byte_rate=1000000"),
            ("--client-defaults", "consumer_byte_rate=900000000"),
            ("--user ann --client tuned", "consumer_byte_rate=5000"),
            ("--group tuned", "consumer.session.timeout.ms=50000"),
        ] {
            let (alter, describe) = ["--alter", "--describe"]
                .map(|action| format!("configs {action} {entity}"))
                .into();
            sh.does(&format!("{alter} --add-config {setting}"), &["Completed"]);
            let key = setting.split('=').next().unwrap();
            sh.shows(&describe, &[key]);
            sh.does(&format!("{alter} --delete-config {key}"), &["Completed"]);
            eventually(&format!("{key} is gone"), || {
                ensure!(!sh.output(&describe).contains(key));
                Ok(())
            });
        }
        let all = sh.output("configs --describe --broker 1 --all");
        assert_names(&all, &["node.id=1", "num.partitions=1"]);
    });
}
