use std::path::Path;
use std::time::Duration;

use doppel_runtime::NodeId;

use super::*;

fn error(text: &str) -> String {
    load(text, &[]).unwrap_err()
}

#[test]
fn with_no_settings_a_node_listens_on_localhost() {
    let (node, warnings) = NodeSettings::load(None, &[]).unwrap();
    assert_eq!((node.node_id, warnings), (NodeId(1), vec![]));
    assert_eq!(
        node.listeners[0].advertised_at(9092).to_string(),
        "localhost:9092"
    );
    assert_eq!(node.log_dirs, [Path::new("./doppel-data")]);
    assert_eq!(
        (node.shard_memory_bytes, node.shards, node.max_connections),
        (64 << 20, None, None)
    );
    assert_eq!(
        node.mirror_failed_retry_max_backoff,
        Duration::from_secs(300)
    );
}

#[test]
fn a_kafka_server_file_starts_a_node_with_one_warning() {
    let text = "process.roles=broker,controller
        node.id=3
        controller.quorum.voters=3@localhost:9093
        listeners=PLAINTEXT://:9092,CONTROLLER://:9093
        advertised.listeners=PLAINTEXT://kafka3:9092,CONTROLLER://kafka3:9093
        controller.listener.names=CONTROLLER
        inter.broker.listener.name=PLAINTEXT
        listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL
        num.network.threads=3
        log.dirs=/var/kafka
        log.retention.hours=168
        log.preallocate=true
        log.segment.bytes=1073741824
        zookeeper.connect=localhost:2181
        http.listener=localhost:8080";
    let (node, warnings) = load(text, &[]).unwrap();
    assert_eq!(
        (
            node.listeners[0].bind.bind_host(),
            node.listeners[0].bind.port
        ),
        ("0.0.0.0", 9092)
    );
    assert_eq!(
        node.listeners[0].advertised_at(9092).to_string(),
        "kafka3:9092"
    );
    let [warning] = &warnings[..] else {
        panic!("{warnings:?}")
    };
    for key in [
        "process.roles",
        "num.network.threads",
        "log.preallocate",
        "zookeeper.connect",
    ] {
        assert!(warning.contains(key), "{key} is not in: {warning}");
    }
    assert!(!warning.contains("log.segment.bytes") && !warning.contains("http.listener"));
    assert_eq!(node.http.unwrap().listener.to_string(), "localhost:8080");
}

#[test]
fn an_override_beats_the_file_and_a_later_line_an_earlier_one() {
    let text = "shards=many\nnum.partitions=2\nnum.partitions=4\nshards.cpus=4-6, 1";
    let (node, warnings) = load(text, &["shards=2", " shards = 3 "]).unwrap();
    assert_eq!(
        (node.shards, node.num_partitions, node.shards_cpus),
        (Some(3), 4, Some(vec![4, 5, 6, 1]))
    );
    assert_eq!(
        warnings,
        ["FILE, line 2: num.partitions is set again on line 3, which wins"]
    );
}

#[test]
fn a_bad_value_names_its_place_key_and_range() {
    let range = "but must be a whole number from 1 to 256";
    assert_eq!(
        error("\n\nshards=0"),
        format!("FILE, line 3: shards is '0', {range}")
    );
    assert_eq!(
        load("shards=1", &["shards=x"]).unwrap_err(),
        format!("--override: shards is 'x', {range}")
    );
    assert_eq!(
        load("", &["shards"]).unwrap_err(),
        "--override: write KEY=VALUE"
    );
    assert!(error("shards=2 # two").ends_with("a comment needs a line of its own"));
    assert!(error("log.dirs=\"/data\"").ends_with("without quotes"));
    assert!(error("shard.memory.bytes=1024").contains("from 8388608"));
    for cpus in ["3-1", "0,0", "0-99999999999", "a"] {
        assert!(error(&format!("shards.cpus={cpus}")).contains("such as 0-3,8"));
    }
}

#[test]
fn a_misspelt_key_gets_the_nearest_real_one() {
    assert_eq!(
        error("listners=x"),
        "FILE, line 1: unknown setting 'listners'; did you mean listeners?"
    );
    for (typed, real) in [
        ("LOG_DIRS", "log.dirs"),
        ("num.io.thread", "num.io.threads"),
        ("retention.ms", "log.retention.ms"),
        ("max.message.bytes", "message.max.bytes"),
    ] {
        assert!(
            error(&format!("{typed}=1")).ends_with(&format!("did you mean {real}?")),
            "{typed}"
        );
    }
    assert!(error("zzzzzzzz=1").ends_with("lists the settings"));
}

#[test]
fn security_that_cannot_be_given_is_an_error_that_shows_no_value() {
    for text in [
        "listeners=SSL://hunter2:9093",
        "listeners=PLAINTEXT://:9092,SASL_PLAINTEXT://:9093",
        "listeners=PLAINTEXT://:9092\nlistener.security.protocol.map=PLAINTEXT:SASL_SSL",
        "ssl.keystore.password=hunter2",
        "listener.name.a.plain.sasl.jaas.config=Module required\nhunter2",
        "create.topic.policy.class.name=hunter2",
        "security.inter.broker.protocol=SSL",
    ] {
        let message = error(text);
        assert!(message.starts_with("FILE, line "), "{message}");
        assert!(!message.contains("hunter2"));
    }
    assert!(
        load(
            "authorizer.class.name=\nsecurity.inter.broker.protocol=PLAINTEXT",
            &[]
        )
        .is_ok()
    );
}

#[test]
fn a_listener_may_have_a_free_port_any_name_or_an_ipv6_address() {
    let free = node("listeners=plaintext://[::1]:0");
    assert_eq!(
        (
            free.listeners[0].bind.bind_host(),
            free.listeners[0].advertised_at(4711).to_string()
        ),
        ("::1", "[::1]:4711".to_owned())
    );
    let named = node("listeners=APP://0.0.0.0:1\nlistener.security.protocol.map=APP:PLAINTEXT");
    assert!(!named.listeners[0].advertised.is_wildcard());
}

#[test]
fn settings_that_one_node_cannot_follow_say_what_to_do() {
    for (text, remedy) in [
        (
            "listeners=localhost:9092",
            "such as PLAINTEXT://localhost:9092",
        ),
        ("listeners=PLAINTEXT://a:65536", "NAME://host:port"),
        (
            "listeners=PLAINTEXT://a:1,PLAINTEXT://b:2",
            "give each its own",
        ),
        ("listeners=CONTROLLER://a:1", "from 1 to 32 listeners"),
        ("listeners=APP://a:1", "add APP:PLAINTEXT"),
        (
            "advertised.listeners=PLAINTEXT://0.0.0.0:1",
            "give this host's name",
        ),
        (
            &format!("log.dirs={}", "/a,".repeat(65))[..],
            "names 65 folders",
        ),
        ("controller.quorum.voters=1@a:1,1@b:1", "node 1 twice"),
        ("controller.quorum.voters=1@a:1,2@a:1", "the address a:1"),
        ("controller.quorum.voters=1@a:1,2@0.0.0.0:1", "can connect"),
        ("controller.quorum.voters=1@a:1,2@b:0", "can connect"),
        ("controller.quorum.voters=-2@b:1", "id@host:port"),
        ("broker.id=2\nnode.id=1", "set only node.id"),
    ] {
        let message = error(text);
        assert!(
            message.starts_with("FILE, line 1: ") && message.contains(remedy),
            "{message}"
        );
    }
}

#[test]
fn kafkas_older_names_work() {
    let old = node("broker.id=0\nlog.dir=/a\nconnections.max.idle.ms=-1");
    assert_eq!(
        (
            old.node_id,
            old.log_dirs[0].to_str(),
            old.connections_max_idle
        ),
        (NodeId(0), Some("/a"), None)
    );
    assert_eq!(node("broker.id=-1").node_id, NodeId(1));
    assert_eq!(
        node("log.dir=/a\nlog.dirs=/b, /c,").log_dirs,
        ["/b", "/c"].map(Path::new)
    );
}

#[test]
fn describing_a_node_gives_each_value_with_its_source() {
    let all = node("shards=3\nlog.retention.minutes=5").describe();
    let find = |name| all.iter().find(|described| described.name == name).unwrap();
    let value = |name| (find(name).value.as_deref(), find(name).source);
    assert_eq!(value("shards"), (Some("3"), ValueSource::Node));
    assert_eq!(
        value("log.retention.hours"),
        (Some("168"), ValueSource::Default)
    );
    assert_eq!(value("log.retention.ms"), (None, ValueSource::Default));
    assert_eq!(
        find("log.retention.ms").synonyms[0].name,
        "log.retention.minutes"
    );
}
