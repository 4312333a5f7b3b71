//! `doppel user`, and the seed.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use doppel_security::scram::{Credential, Hash};
use kafka_protocol::messages::DescribeConfigsRequest;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use serde_json::{Value, json};

use super::site::{Site, cli_as};
use crate::rig::calls::text;
use crate::rig::{assert_names, scratch_dir};

const SEED: &str = "sasl.scram.seed.users";

#[test]
fn a_password_comes_from_standard_input_or_a_file_and_is_never_shown() {
    let (site, dir) = (Site::start(), scratch_dir());
    let set = site
        .cli_with(&["user", "set", "ann"], "hunter 2\n")
        .succeeds();
    assert!(site.can_log_in(("ann", 256, "hunter 2")) && site.can_log_in(("ann", 512, "hunter 2")));

    let file = dir.path().join("password");
    std::fs::write(&file, "\u{feff}hunter3\r\n").unwrap();
    let line = format!(
        "user set ann --mechanism scram-sha-512 --iterations 8192 --password-file {}",
        file.display()
    );
    let changed = site.cli(&line).succeeds();
    assert_names(&changed.stderr, &["old password for SCRAM-SHA-256"]);
    assert!(site.can_log_in(("ann", 512, "hunter3")) && !site.can_log_in(("ann", 512, "hunter 2")));
    site.cli("user delete ann --mechanism SCRAM-SHA-256")
        .succeeds();
    let left = json!([{ "name": "ann", "mechanism": "SCRAM-SHA-512", "iterations": 8192 }]);
    assert_eq!(site.cli("user list --json").json::<Value>(), left);

    site.cli_with(&["user", "set", "ann"], "\n")
        .refuses(&["empty"]);
    let lines = site
        .cli_with(&["user", "set", "ann"], "hunter\n4\n")
        .refuses(&["several lines"]);
    cli_as(&site, "alice", "user set ann", "hunter5").refuses(&["lacks Alter"]);
    let shown = [
        set.stdout,
        set.stderr,
        changed.stdout,
        changed.stderr,
        lines.stderr,
        site.log().unwrap(),
    ];
    assert!(!shown.concat().contains("hunter"));
    for _ in 0..2 {
        site.cli("user delete ann").succeeds();
    }
    assert!(!site.can_log_in(("ann", 512, "hunter3")));
}

#[test]
fn an_import_leaves_existing_users_alone_unless_it_is_to_replace_them() {
    let site = Site::start();
    site.cli_with(&["user", "set", "admin"], "here").succeeds();
    let dump = String::from_iter(["admin", "ann", "bea"].map(|name| {
        let it = Credential::from_password(Hash::Sha256, "there", 4096);
        let [salt, stored, server] =
            [it.salt, it.stored_key, it.server_key].map(|it| BASE64_STANDARD.encode(it));
        let list = format!("salt={salt},stored_key={stored},server_key={server},iterations=4096");
        format!("Configs for user-principal '{name}' are SCRAM-SHA-256={list}\n")
    }));
    let import = |flags: &[&str]| {
        let found: Vec<Value> = site
            .cli_with(&[&["user", "import", "--json"], flags].concat(), &dump)
            .succeeds()
            .json();
        Vec::from_iter(found.iter().map(|it| it["outcome"].clone()))
    };
    assert_eq!(
        import(&["--replace", "--dry-run"]),
        ["replaced", "added", "added"]
    );
    assert_eq!(import(&["--users", "a.*"]), ["kept", "added"]);
    assert!(site.can_log_in(("admin", 256, "here")) && site.can_log_in(("ann", 256, "there")));
    assert_eq!(import(&["--replace"]), ["replaced", "unchanged", "added"]);
    assert!(site.can_log_in(("admin", 256, "there")) && !site.can_log_in(("admin", 512, "here")));
    site.cli_with(&["user", "import", "--users", "cid"], &dump)
        .refuses(&["no user cid"]);
    site.cli_with(&["user", "import"], "hello")
        .refuses(&["no SCRAM credentials"]);
}

#[test]
fn a_seed_counts_only_until_the_cluster_has_had_a_user() {
    let seed =
        "SCRAM-SHA-256=[name=admin,password=hunter2];SCRAM-SHA-512=[name=node,password=hunter3]";
    let mut site = Site::start_with(|node| node.set(SEED, seed));
    assert!(
        site.can_log_in(("admin", 256, "hunter2")) && site.can_log_in(("node", 512, "hunter3"))
    );
    let resource = DescribeConfigsResource::default()
        .with_resource_type(4)
        .with_resource_name(text("1"))
        .with_configuration_keys(Some(vec![text(SEED)]));
    let request = DescribeConfigsRequest::default()
        .with_resources(vec![resource])
        .with_include_synonyms(true);
    let described = site
        .wire()
        .call(4, &request)
        .results
        .remove(0)
        .configs
        .remove(0);
    assert!(described.is_sensitive && described.value.is_none() && described.synonyms.is_empty());

    site.cli("user delete admin").succeeds();
    site.cli("user delete node").succeeds();
    site.restart().unwrap();
    assert!(!site.can_log_in(("admin", 256, "hunter2")));
    assert!(!site.log().unwrap().contains("hunter"));
}
