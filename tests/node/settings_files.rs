//! The three kinds of settings file, saved as people and their editors save them.

use std::process::Command;

use doppel_harness::security::Listener;
use serde_json::Value;

use crate::rig::{DOPPEL, Doppel, run, scratch_dir};

const LOGIN: &str = "security.protocol=SASL_PLAINTEXT
sasl.mechanism=PLAIN
sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \\
  username=\"ann\" \\
  password=\"grün#=:1\";
";

/// The clean file comes first.
fn ways_of_saving(text: &str) -> Vec<Vec<u8>> {
    let each_line =
        |change: fn(&str) -> String| String::from_iter(text.lines().map(change)).into_bytes();
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    vec![
        text.into(),
        text.trim_end().into(),
        windows.clone().into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        text.chars().map(|it| it as u8).collect(),
        text.replace('ü', "\\u00fc").into(),
        format!("# C:\\users\n! é\n\n{text}\n\n").into(),
        each_line(|line| format!("\t{line}  \n")),
        each_line(|line| match line.starts_with(' ') {
            true => format!("{line}\n"),
            false => format!("{}\n", line.replacen('=', " : ", 1)),
        }),
    ]
}

#[test]
fn a_nodes_file_reads_the_same_however_it_is_saved() {
    let folder = scratch_dir();
    let (file, data) = (
        folder.path().join("node.properties"),
        folder.path().join("zürich"),
    );
    let text = format!(
        "node.id=7\nlisteners=\\\n  PLAINTEXT://127.0.0.1:0\nlog.dirs={}\n",
        data.display()
    );
    for saved in ways_of_saving(&text) {
        std::fs::write(&file, &saved).unwrap();
        let found = run(Command::new(DOPPEL).arg("doctor").arg(&file), "")
            .succeeds()
            .stdout;
        for part in [
            "node 7,",
            "PLAINTEXT on 127.0.0.1:0\n",
            &format!("{data:?}"),
        ] {
            assert!(found.contains(part), "{}: {found}", saved.escape_ascii());
        }
    }
}

#[test]
fn a_commands_and_a_mirrors_file_log_in_however_they_are_saved() {
    let login = Listener::new("LOGIN", "SASL_PLAINTEXT").plain(&[("ann", "grün#=:1")]);
    let (source, doppel) = (Doppel::start_with(|it| it.listener(login)), Doppel::start());
    let (address, folder) = (source.address_of("LOGIN"), scratch_dir());
    let path = folder.path().join("client.properties");
    let file = path.display();
    source.create_topic("orders", 1);
    let list = format!("topic list --bootstrap-server {address} --command-config {file}");
    for (number, saved) in ways_of_saving(&format!("{LOGIN}client.rack=Zürich\n"))
        .iter()
        .enumerate()
    {
        std::fs::write(&path, saved).unwrap();
        assert_eq!(
            run(Command::new(DOPPEL).args(list.split(' ')), "")
                .succeeds()
                .stdout
                .matches("orders")
                .count(),
            1
        );
        (doppel.cli(&format!(
            "mirror create m{number} --source {address} --config-file {file}"
        )))
        .succeeds();
        let stored: Value = doppel
            .cli(&format!("mirror alter m{number} --json"))
            .succeeds()
            .json();
        assert_eq!(
            stored["config"]["client.rack"],
            "Zürich",
            "{}",
            saved.escape_ascii()
        );
    }
    std::fs::write(&path, LOGIN.replace('ü', "u")).unwrap();
    run(Command::new(DOPPEL).args(list.split(' ')), "").refuses(&["password"]);
}

/// The settings of a KRaft node in the files that Kafka ships, but for the folder and the ports.
#[test]
fn the_settings_that_kafka_ships_start_a_node_with_one_warning() {
    let (folder, peers) = (scratch_dir(), doppel_harness::Port::reserve().unwrap());
    let file = folder.path().join("server.properties");
    let settings = "process.roles=broker,controller node.id=1 controller.quorum.bootstrap.servers=localhost:9093
        inter.broker.listener.name=PLAINTEXT controller.listener.names=CONTROLLER
        listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL
        num.network.threads=3 num.io.threads=8 socket.send.buffer.bytes=102400 socket.receive.buffer.bytes=102400
        socket.request.max.bytes=104857600 num.partitions=1 num.recovery.threads.per.data.dir=1
        offsets.topic.replication.factor=1 share.coordinator.state.topic.replication.factor=1
        share.coordinator.state.topic.min.isr=1 transaction.state.log.replication.factor=1
        transaction.state.log.min.isr=1 log.retention.hours=168 log.segment.bytes=1073741824
        log.retention.check.interval.ms=300000";
    std::fs::write(
        &file,
        Vec::from_iter(settings.split_whitespace()).join("\n"),
    )
    .unwrap();
    let node = Doppel::start_with(|it| it.file(&file).peer_listener(peers.address()));
    node.create_topic("t", 1);
    node.produce("t", 0, &["value"]);
    assert_eq!(node.consume("t", 0), ["value"]);
    let log = node.log().unwrap();
    let warnings = Vec::from_iter(log.lines().filter(|it| it.contains("no effect")));
    assert!(
        matches!(warnings[..], [only] if only.contains("num.io.threads")),
        "{log}"
    );
}
