//! Kafka's command-line tools. Each script runs on Kafka and on doppel. It checks the tools' output
//! and effects, and then what they printed must be the same for both.

mod groups;
mod records;
mod share_groups;
mod topics;
mod transactions;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::RwLock;

use anyhow::ensure;
use doppel_harness::kafka::ToolOutcome;
use serde_json::Value;
use tempfile::TempDir;

use super::server::{Kind, Server};
use crate::peer::{Isolation, Java};
use crate::rig::{assert_names, eventually, scratch_dir};

/// The main classes that Kafka's scripts run.
const SCRIPTS: &[(&str, &str)] = &[
    ("broker-api-versions", "BrokerApiVersionsCommand"),
    ("cluster", "ClusterTool"),
    ("console-consumer", "consumer.ConsoleConsumer"),
    ("console-producer", "ConsoleProducer"),
    ("console-share-consumer", "consumer.ConsoleShareConsumer"),
    ("consumer-groups", "consumer.group.ConsumerGroupCommand"),
    ("consumer-perf-test", "ConsumerPerformance"),
    ("delete-records", "DeleteRecordsCommand"),
    ("get-offsets", "GetOffsetShell"),
    ("groups", "GroupsCommand"),
    ("log-dirs", "LogDirsCommand"),
    ("producer-perf-test", "ProducerPerformance"),
    ("share-groups", "consumer.group.ShareGroupCommand"),
    ("topics", "TopicCommand"),
    ("transactions", "TransactionsCommand"),
];

/// Written while the shared Kafka may have other defaults, which would show in every topic's settings.
static DEFAULTS: RwLock<()> = RwLock::new(());

fn on_both(script: fn(&Shell)) {
    let _unchanged = DEFAULTS.read();
    compare(script);
}

/// For a script that changes a broker's settings.
fn on_both_alone(script: fn(&Shell)) {
    let _alone = DEFAULTS.write();
    compare(script);
}

fn compare(script: fn(&Shell)) {
    compare_with(&Java::start_for_tools(), Server::shared_kafka(), script);
}

fn compare_with(java: &Java, kafka: &Server, script: fn(&Shell)) {
    // As on Kafka, a console consumer's own records must follow those that it is to print.
    let doppel = Server::start_with(Kind::Doppel, &[("offsets.topic.num.partitions", 1)]);
    let [expected, found] = [kafka, &doppel].map(|server| {
        let shell = Shell {
            java,
            server,
            cluster: server.address(),
            folder: scratch_dir(),
            transcript: RefCell::default(),
        };
        script(&shell);
        shell.transcript.take()
    });
    assert_eq!(found.len(), expected.len());
    let pairs = expected.iter().zip(&found).filter(|(a, b)| a != b);
    let differences = pairs.map(|(kafka, doppel)| format!("Kafka: {kafka}\ndoppel: {doppel}\n\n"));
    let differences = String::from_iter(differences);
    assert!(differences.is_empty(), "{differences}");
}

/// Runs command lines such as `topics --list` against one broker.
struct Shell<'a> {
    java: &'a Java,
    server: &'a Server,
    cluster: String,
    folder: TempDir,
    transcript: RefCell<Vec<String>>,
}

type Row = BTreeMap<String, String>;

impl Shell<'_> {
    /// Keeps nothing for the comparison. In `line`, `$DIR` is a folder for files.
    #[track_caller]
    fn run(&self, line: &str, input: &str) -> ToolOutcome {
        let line = line.replace("$DIR", self.folder.path().to_str().unwrap());
        let mut words = Vec::from_iter(line.split_whitespace());
        let script = words.remove(0);
        let class = match SCRIPTS.iter().find(|(name, _)| *name == script) {
            Some((_, class)) => format!("org.apache.kafka.tools.{class}"),
            None if script == "configs" => "kafka.admin.ConfigCommand".to_owned(),
            None => panic!("no such script: {script}"),
        };
        let address = ["--bootstrap-server", &self.cluster];
        let property = format!("bootstrap.servers={}", self.cluster);
        let args = match script {
            "producer-perf-test" => [&words[..], &[&property]].concat(),
            "cluster" => [&words[..], &address].concat(),
            _ => [&address, &words[..]].concat(),
        };
        let outcome = self.java.run_tool(&class, &args, input);
        println!("$ {line}\n{}", outcome.stdout);
        outcome
    }

    #[track_caller]
    fn output(&self, line: &str) -> String {
        let outcome = self.run(line, "");
        assert_eq!(outcome.status, 0, "{line}: {outcome:#?}");
        outcome.stdout
    }

    /// Runs a command once. Its output must name `parts`, and is kept for the comparison.
    #[track_caller]
    fn does(&self, line: &str, parts: &[&str]) {
        let output = self.plain(&self.output(line));
        assert_names(&output, parts);
        self.keep(line, &output);
    }

    /// Like [`Shell::does`], but repeats the command until then: Kafka shows a change a moment late.
    #[track_caller]
    fn shows(&self, line: &str, parts: &[&str]) {
        let output = eventually(&format!("`{line}` shows {parts:?}"), || {
            let outcome = self.run(line, "");
            let output = self.plain(&outcome.stdout);
            let shown = parts.iter().all(|part| output.contains(part));
            ensure!(outcome.status == 0 && shown, "{outcome:#?}");
            Ok(output)
        });
        self.keep(line, &output);
    }

    /// The words of an error are each broker's own, so only the exit status is kept.
    #[track_caller]
    fn refuses(&self, line: &str, part: &str) {
        let outcome = self.run(line, "");
        assert_names(&(outcome.stdout + &outcome.stderr), &[part]);
        self.keep(line, &format!("status {}", outcome.status));
    }

    /// The rows of a table with tabs between its cells.
    #[track_caller]
    fn table(&self, line: &str) -> Vec<Row> {
        let output = self.output(line);
        let cells = |line: &str| Vec::from_iter(line.split('\t').map(|it| it.trim().to_owned()));
        let mut lines = output.lines().map(cells);
        let header = lines.next().unwrap();
        let row = |cells| header.iter().cloned().zip(cells).collect();
        lines.map(row).collect()
    }

    /// An internal topic as the console consumer prints it with one of Kafka's formatters.
    #[track_caller]
    fn formatted(&self, topic: &str, formatter: &str) -> Vec<Value> {
        // Knowing the count, the consumer need not wait for a time-out.
        let records = (self.java).consume(&self.cluster, topic, Isolation::Uncommitted);
        let output = self.output(&format!(
            "console-consumer --topic {topic} --from-beginning --max-messages {} \
            --consumer-property enable.auto.commit=false \
            --formatter org.apache.kafka.tools.consumer.{formatter}",
            records.len()
        ));
        let objects = serde_json::Deserializer::from_str(&output).into_iter();
        objects.map(Result::unwrap).collect()
    }

    fn write(&self, file: &str, text: &str) {
        std::fs::write(self.folder.path().join(file), text).unwrap();
    }

    fn keep(&self, what: &str, output: &str) {
        let entry = format!("$ {what}\n{output}");
        self.transcript.borrow_mut().push(entry);
    }

    /// Output without its padding, its order, and the addresses and IDs that differ by nature.
    fn plain(&self, output: &str) -> String {
        // A new Kafka cluster gives itself this setting as a dynamic default.
        const OWN_DEFAULT: &str = "min.insync.replicas=1";
        let mut lines = Vec::new();
        for line in output.lines().map(str::trim) {
            if line.is_empty() || line.starts_with(OWN_DEFAULT) {
                continue;
            }
            let line = line.replace(&self.cluster, "BROKER");
            let line = (line.replace(&format!("{OWN_DEFAULT},"), "")).replace(OWN_DEFAULT, "");
            let mut words = Vec::new();
            for word in line.split_whitespace() {
                // In a table, a member's ID is followed by its host.
                if word == "/127.0.0.1" {
                    words.pop();
                    words.push("ID");
                }
                let is_id = words.last() == Some(&"TopicId:");
                words.push(if is_id { "ID" } else { word });
            }
            lines.push(words.join(" "));
        }
        lines.sort();
        lines.join("\n") + "\n"
    }
}
