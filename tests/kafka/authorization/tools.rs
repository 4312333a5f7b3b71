//! Kafka's tools: those for ACLs and users against doppel, and those whose output `user import` reads.

use std::process::Command;

use doppel_harness::kafka::{Kafka, Release};
use serde_json::Value;

use super::site::Site;
use crate::peer::Java;
use crate::rig::{Wire, assert_names, run, scratch_dir};

const CONFIGS: &str = "kafka.admin.ConfigCommand";
/// It prints a znode as `zookeeper-shell get` does, which needs a jar that a broker lacks.
const ZNODE_READER: &str = "class Get {
  public static void main(String[] args) throws Exception {
    var zookeeper = new org.apache.zookeeper.ZooKeeper(args[0], 60_000, event -> {});
    System.out.println(new String(zookeeper.getData(args[1], false, null)));
    zookeeper.close();
  }
}";

#[track_caller]
fn tool(java: &Java, class: &str, line: &str) -> String {
    let outcome = java.run_tool(class, &Vec::from_iter(line.split(' ')), "");
    assert_eq!(outcome.status, 0, "{line}: {outcome:#?}");
    outcome.stdout
}

#[test]
fn kafkas_tools_manage_acls_and_users_and_its_dump_brings_its_users_over() {
    let (java, site) = (Java::start_for_tools(), Site::start());
    manage(&java, &site);

    let kafka = Kafka::builder(Release::MAIN).authorizer().start().unwrap();
    let alter = |change: &str| {
        let line = format!(
            "--bootstrap-server {} --alter --entity-type users --entity-name {change}",
            kafka.bootstrap()
        );
        tool(&java, CONFIGS, &line);
    };
    alter("ann --add-config SCRAM-SHA-256=[password=first]");
    alter("ann --add-config SCRAM-SHA-256=[password=second]");
    alter("ann --add-config SCRAM-SHA-512=[iterations=8192,password=third]");
    alter("gone --add-config SCRAM-SHA-256=[password=first]");
    alter("gone --delete-config SCRAM-SHA-256");
    Wire::connect(&kafka.bootstrap()).create_topic("after-the-users", 1);
    let log = kafka
        .log_dir(1)
        .join("__cluster_metadata-0/00000000000000000000.log");
    let line = format!("--cluster-metadata-decoder --files {}", log.display());
    let dump = tool(&java, "kafka.tools.DumpLogSegments", &line);

    let imported: Vec<Value> = site
        .cli_with(&["user", "import", "--json"], &dump)
        .succeeds()
        .json();
    assert_eq!(
        Vec::from_iter(imported.iter().map(|it| &it["name"])),
        ["ann"]
    );
    let logins = [
        ("ann", 256, "second"),
        ("ann", 512, "third"),
        ("ann", 256, "first"),
        ("gone", 256, "first"),
    ];
    assert_eq!(
        logins.map(|it| site.can_log_in(it)),
        [true, true, false, false]
    );

    // The same commands of doppel work on Kafka.
    let on_kafka = |line: &str| {
        let mut command = Command::new(crate::rig::DOPPEL);
        command
            .args(line.split(' '))
            .args(["--json", "--bootstrap-server", &kafka.bootstrap()]);
        run(&mut command, "").succeeds().json::<Value>()
    };
    assert_eq!(
        on_kafka("user list").as_array().unwrap()[..],
        site.cli("user list --json").json::<Vec<Value>>()[..2]
    );
    let added = on_kafka("acl add --allow ann --consumer --topic t --group g");
    assert_eq!(on_kafka("acl remove --principal ann"), added);
}

fn manage(java: &Java, site: &Site) {
    let on_doppel = |class, line: &str| {
        tool(
            java,
            class,
            &format!("--bootstrap-server {} {line}", site.address()),
        )
    };
    let acls = |line| on_doppel("org.apache.kafka.tools.AclCommand", line);
    let listed = |line| site.cli(line).succeeds().json::<Value>();
    acls("--add --allow-principal User:a --producer --topic t --transactional-id x");
    acls("--add --allow-principal User:a --consumer --topic t --group g");
    site.cli("acl add --allow b --producer --consumer --topic t --group g --transactional-id x")
        .succeeds();
    let of_b = listed("acl list --principal b --json").to_string();
    assert_eq!(
        listed("acl list --principal a --json").to_string(),
        of_b.replace("User:b", "User:a")
    );
    acls(
        "--add --deny-principal User:c --operation Read --topic t --resource-pattern-type prefixed",
    );
    let covering = acls("--list --topic t1 --resource-pattern-type match");
    assert!(
        covering.contains("User:c") && !covering.contains("User:a"),
        "{covering}"
    );
    acls("--remove --force --topic t --resource-pattern-type any");
    assert_eq!(
        listed("acl list --topic t --json"),
        Value::Array(Vec::new())
    );

    let users = |line: &str| {
        on_doppel(
            CONFIGS,
            &format!("--entity-type users --entity-name zoe {line}"),
        )
    };
    users("--alter --add-config SCRAM-SHA-512=[iterations=8192,password=first]");
    assert_names(
        &users("--describe"),
        &["'zoe'", "SCRAM-SHA-512=iterations=8192"],
    );
    assert!(site.can_log_in(("zoe", 512, "first")));
    users("--alter --delete-config SCRAM-SHA-512");
    assert!(!site.can_log_in(("zoe", 512, "first")));
}

#[test]
#[ignore = "it needs another Kafka release; .ci/full runs it"]
fn users_are_imported_from_zookeeper() {
    let (kafka, site) = (
        Kafka::builder(Release::OLDEST).start().unwrap(),
        Site::start(),
    );
    // The broker's own command line has the jars of its release, and ends in its settings.
    let started = std::fs::read_to_string(format!("/proc/{}/cmdline", kafka.pid(1))).unwrap();
    let words = Vec::from_iter(started.split_terminator('\0'));
    let settings = std::fs::read_to_string(words[words.len() - 1]).unwrap();
    let zookeeper = settings
        .lines()
        .find_map(|it| it.strip_prefix("zookeeper.connect="))
        .unwrap();
    let old_tool = |line: String| {
        let jvm = words[1..].iter().take_while(|&&it| it != "doppel.Tether");
        run(Command::new(words[0]).args(jvm).args(line.split(' ')), "")
            .succeeds()
            .stdout
    };
    let configs = |line: &str| {
        old_tool(format!(
            "{CONFIGS} --zookeeper {zookeeper} --entity-type users {line}"
        ))
    };
    let both = "SCRAM-SHA-256=[password=first],SCRAM-SHA-512=[iterations=8192,password=second]";
    configs(&format!(
        "--alter --entity-name ann@a/b --add-config {both},producer_byte_rate=9"
    ));
    let described = configs("--describe");
    let (dir, path) = (scratch_dir(), "/config/users/ann%40a%2Fb");
    let reader = dir.path().join("Get.java");
    std::fs::write(&reader, ZNODE_READER).unwrap();
    let znode = old_tool(format!("{} {zookeeper} {path}", reader.display()));

    site.cli_with(&["user", "import"], &described).succeeds();
    site.cli_with(&["user", "import", "--name", "bea"], &znode)
        .succeeds();
    for user in ["ann@a/b", "bea"] {
        let logins = [
            (user, 256, "first"),
            (user, 512, "second"),
            (user, 512, "first"),
        ];
        assert_eq!(logins.map(|it| site.can_log_in(it)), [true, true, false]);
    }
}
