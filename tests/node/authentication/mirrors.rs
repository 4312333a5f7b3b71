//! A mirror's credentials, between two nodes.

use std::path::Path;

use doppel_harness::NodeBuilder;
use doppel_harness::security::Listener;
use doppel_net::admin::CreateMirror;
use doppel_net::{ClientOptions, Connection};
use doppel_runtime::TokioNetwork;

use super::{Site, await_log};
use crate::rig::{Doppel, Outcome};

const KEY: &str = "password.encoder.secret";

fn secured(site: &Site, adjust: impl FnOnce(NodeBuilder) -> NodeBuilder) -> Doppel {
    let listener = Listener::new("LOGIN", "SASL_SSL")
        .presenting(&site.server)
        .plain(&[("ann", "hunter2")]);
    let mut node = Doppel::start_with(|it| adjust(it.first_listener(listener)));
    node.command_config = Some(site.plain_login("ann", "hunter2"));
    node
}

fn with_file(node: &Doppel, line: &str, file: &Path) -> Outcome {
    node.cli(&format!("{line} --config-file {}", file.display()))
}

/// A source with one record in `t`, and a mirror of it.
fn pair(site: &Site, adjust: impl FnOnce(NodeBuilder) -> NodeBuilder) -> (Doppel, Doppel) {
    let (source, mirror) = (secured(site, |it| it), secured(site, adjust));
    source.cli("topic create t").succeeds();
    source.produce("t", 0, &["one"]);
    let create = format!("mirror create dr --source {}", source.address());
    with_file(&mirror, &create, &site.plain_login("ann", "hunter2")).succeeds();
    mirror.cli("mirror start dr").succeeds();
    mirror.wait_for_end("dr", 1);
    (source, mirror)
}

#[test]
fn credentials_are_never_sent_anywhere_new_unless_they_are_given_again() {
    let (site, other) = (Site::new(), Site::new());
    let (source, mirror) = pair(&site, |it| it);
    let (file, create) = (
        site.plain_login("ann", "hunter2"),
        format!("mirror create dr --source {}", source.address()),
    );
    with_file(&mirror, &create, &file).succeeds();
    with_file(&mirror, &create, &site.plain_login("ann", "other")).refuses(&["exists already"]);

    let bare = super::through(mirror.address(), "/dev/null".as_ref(), "topic list");
    bare.refuses(&["speaks TLS", "--command-config"]);
    let bare = mirror.cli(&format!(
        "mirror create other --source {}",
        source.address()
    ));
    bare.refuses(&["speaks TLS", "--config-file"]);

    let moved = format!(
        "--config bootstrap.servers={}",
        source.address().replace("127.0.0.1", "localhost")
    );
    for change in [
        &moved,
        "--config ssl.endpoint.identification.algorithm=",
        "--config sasl.mechanism=SCRAM-SHA-256",
        "--delete-config ssl.truststore.location",
        &format!(
            "--config ssl.ca.location={}",
            other.authority.certificate().display()
        ),
    ] {
        mirror
            .cli(&format!("mirror alter dr {change}"))
            .refuses(&["credentials again", "sasl.password"]);
    }
    mirror
        .cli("mirror alter dr --config sasl.password=wrong")
        .refuses(&["refused the PLAIN login"]);
    let downgrade =
        "mirror alter dr --config security.protocol=SASL_PLAINTEXT --config sasl.mechanism=PLAIN";
    mirror
        .cli(downgrade)
        .refuses(&["PLAIN needs sasl.username"]);
    let shown = mirror
        .cli("mirror alter dr --config throttled.rate=1000000")
        .succeeds()
        .stdout;
    assert!(
        shown.contains("SASL_SSL") && shown.contains("[hidden]") && !shown.contains("hunter2"),
        "{shown}"
    );
    with_file(&mirror, &format!("mirror alter dr {moved}"), &file).succeeds();
    source.produce("t", 0, &["two"]);
    mirror.wait_for_end("dr", 2);
}

#[test]
fn credentials_for_a_new_address_never_reach_the_brokers_of_the_old_one() {
    let site = Site::new();
    let listener = |name, user| {
        Listener::new(name, "SASL_SSL")
            .presenting(&site.server)
            .plain(&[(user, "hunter2")])
    };
    let source = Doppel::start_with(|it| {
        it.listener(listener("OLD", "ann"))
            .listener(listener("NEW", "bob"))
    });
    let mirror = Doppel::start();
    source.create_topic("t", 3);
    let create = format!("mirror create dr --source {}", source.address_of("OLD"));
    with_file(&mirror, &create, &site.plain_login("ann", "hunter2")).succeeds();
    mirror.cli("mirror start dr").succeeds();
    for (end, (name, user)) in (1..).zip([("NEW", "bob"), ("OLD", "ann"), ("NEW", "bob")]) {
        let alter = format!(
            "mirror alter dr --config bootstrap.servers={}",
            source.address_of(name)
        );
        with_file(&mirror, &alter, &site.plain_login(user, "hunter2")).succeeds();
        (0..3).for_each(|partition| source.produce("t", partition, &["x"]));
        mirror.wait_for_end("dr", end);
    }
    assert!(!source.log().unwrap().contains("is refused"));
}

#[test]
fn settings_that_a_node_is_sent_cannot_make_it_read_a_file() {
    let (site, node) = (Site::new(), Doppel::start());
    let path = site.authority.certificate().to_str().unwrap();
    let (keytab, url) = (
        format!("a.Krb5LoginModule required useKeyTab=true keyTab={path};"),
        format!("FILE://{path}"),
    );
    let stores = format!("a.OAuthBearerLoginModule required ssl.truststore.location={path};");
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    for (mechanism, key, value, refusal) in [
        ("PLAIN", "ssl.truststore.location", path, "read a file"),
        ("PLAIN", "ssl.ca.location", path, "read a file"),
        ("PLAIN", "ssl.keystore.location", path, "read a file"),
        ("PLAIN", "ssl.key.location", path, "read a file"),
        ("PLAIN", "ssl.certificate.location", path, "read a file"),
        ("PLAIN", "config.providers", "file", "read a file"),
        ("GSSAPI", "sasl.kerberos.keytab", path, "read a file"),
        ("GSSAPI", "sasl.jaas.config", &keytab, "read a file"),
        (
            "GSSAPI",
            "sasl.kerberos.ticket.cache",
            path,
            "needs a keytab",
        ),
        (
            "GSSAPI",
            "sasl.jaas.config",
            "a.Krb5LoginModule required useTicketCache=true;",
            "needs a keytab",
        ),
        ("OAUTHBEARER", "https.ca.location", path, "read a file"),
        ("OAUTHBEARER", "sasl.jaas.config", &stores, "read a file"),
        (
            "OAUTHBEARER",
            "sasl.oauthbearer.token.endpoint.url",
            &url,
            "from a file",
        ),
    ] {
        let pairs = [
            ("bootstrap.servers", node.address()),
            ("security.protocol", "SASL_SSL"),
            ("sasl.mechanism", mechanism),
            (key, value),
        ];
        let config = pairs
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .into();
        let error = runtime.block_on(async {
            let mut connection =
                Connection::<TokioNetwork>::connect(node.address(), &ClientOptions::default())
                    .await
                    .unwrap();
            connection
                .admin(
                    &CreateMirror {
                        name: "dr".into(),
                        config,
                    },
                    None,
                )
                .await
                .unwrap_err()
        });
        assert!(error.to_string().contains(refusal), "{key}: {error}");
    }
}

#[test]
fn the_node_key_can_be_changed_and_its_loss_stops_no_failover() {
    let site = Site::new();
    let (source, mut mirror) = pair(&site, |it| it.set(KEY, "first"));
    let mut end = 1;
    let mut follows = |mirror: &Doppel| {
        source.produce("t", 0, &["more"]);
        end += 1;
        mirror.wait_for_end("dr", end);
    };
    let restart = |mirror: &mut Doppel, key: &str, old: &str| {
        mirror.kill().unwrap();
        mirror.set(KEY, key);
        mirror.set("password.encoder.old.secret", old);
        mirror.restart().unwrap();
    };
    restart(&mut mirror, "second", "first");
    follows(&mirror);
    await_log(&mirror, "run `doppel mirror alter dr`");
    mirror.cli("mirror alter dr").succeeds();
    restart(&mut mirror, "second", "");
    follows(&mirror);

    let is_locked_out = |it: &crate::rig::doppel::Status| {
        it.error_message.as_ref().is_some_and(|it| it.contains(KEY))
    };
    restart(&mut mirror, "third", "");
    mirror.wait_for("dr", "the key is named", is_locked_out);
    with_file(
        &mirror,
        "mirror alter dr",
        &site.plain_login("ann", "hunter2"),
    )
    .succeeds();
    follows(&mirror);

    restart(&mut mirror, "", "");
    mirror.wait_for("dr", "the key is named", is_locked_out);
    mirror.cli("mirror stop dr").succeeds();
    mirror.produce("t", 0, &["after"]);
}

#[test]
fn bench_reads_a_secured_source() {
    let site = Site::new();
    let source = secured(&site, |it| it);
    source.cli("topic create t").succeeds();
    source.produce("t", 0, &["one"]);
    let mut bench = std::process::Command::new(crate::rig::DOPPEL);
    bench.args([
        "bench",
        "--source",
        source.address(),
        "--topics",
        "t",
        "--duration",
        "2",
        "--size",
        "10",
    ]);
    bench
        .arg("--dir")
        .arg(site.folder.path())
        .arg("--config-file")
        .arg(site.plain_login("ann", "hunter2"));
    let outcome = crate::rig::run(bench.arg("--json"), "").succeeds();
    assert!(outcome.json::<serde_json::Value>().is_object() && !outcome.stdout.contains("hunter2"));
}

#[test]
fn reverse_between_secured_clusters_takes_the_mirror_that_has_the_credentials() {
    let site = Site::new();
    let (source, mirror) = pair(&site, |it| it);
    mirror
        .cli("mirror reverse dr")
        .refuses(&["speaks TLS", "doppel mirror create"]);
    let create = format!("mirror create back --source {}", mirror.address());
    with_file(&source, &create, &site.plain_login("ann", "hunter2")).succeeds();
    mirror.cli("mirror reverse dr").succeeds();
    mirror.produce("t", 0, &["two"]);
    crate::rig::eventually("the old source follows", || {
        anyhow::ensure!(source.consume("t", 0) == ["one", "two"]);
        Ok(())
    });
}
