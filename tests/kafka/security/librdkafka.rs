//! librdkafka, through kcat, on doppel's listeners; and its spellings in a mirror's file.

use std::path::Path;
use std::process::Command;

use doppel_harness::run_to_end;
use doppel_harness::security::{Flaw, Identity, Subject};

use super::clients::{Client, KEY_PASSWORD};
use super::site::{
    HOUR, PLAIN_USER, SCRAM_256_USER, SCRAM_512_USER, SITE, create_topic_for, destination, java,
    kafka, secured_node,
};
use super::sources::{append, create_mirror, start_mirror};
use crate::peer::assert_mirrored;
use crate::rig::{Outcome, assert_names, run, scratch_dir};

fn over(protocol: &str, name: &'static str, listener: &'static str) -> Client {
    (Client::new(name, listener).set("security.protocol", protocol))
        .set_copy("ssl.ca.location", &SITE.trust())
}

fn with_key(name: &'static str, identity: &Identity) -> Client {
    over("ssl", name, "MUTUAL")
        .set_copy("ssl.certificate.location", &identity.certificate)
        .set_copy("ssl.key.location", &identity.key)
}

fn sasl(name: &'static str, mechanism: &str) -> Client {
    over("sasl_ssl", name, "SASL").set("sasl.mechanisms", mechanism)
}

fn password(name: &'static str, mechanism: &str, (user, word): (&'static str, &str)) -> Client {
    (sasl(name, mechanism).known_as(user))
        .set("sasl.username", user)
        .set("sasl.password", word)
}

fn kerberos(name: &'static str, service: &str) -> Client {
    let kim = &SITE.kerberos_users[0];
    (sasl(name, "GSSAPI").known_as("kim"))
        .set("sasl.kerberos.service.name", service)
        .set("sasl.kerberos.principal", &kim.principal)
        .set_copy("sasl.kerberos.keytab", &kim.file)
}

/// All but OAUTHBEARER, which takes a plugin.
fn clients() -> Vec<Client> {
    let identity = SITE.issue(Subject::named("CN=carl"));
    let encrypted = identity.encrypted(["-v2", "aes-256-cbc"], KEY_PASSWORD);
    vec![
        over("ssl", "kcat-tls", "TLS"),
        with_key("kcat-mutual", &encrypted.unwrap())
            .set("ssl.key.password", KEY_PASSWORD)
            .known_as("CN=carl"),
        password("kcat-plain", "PLAIN", PLAIN_USER),
        password("kcat-scram-256", "SCRAM-SHA-256", SCRAM_256_USER),
        password("kcat-scram-512", "SCRAM-SHA-512", SCRAM_512_USER),
        kerberos("kcat-gssapi", "kafka"),
    ]
}

fn kcat(client: &Client, listener: &str, token: &str, args: &[&str], input: &str) -> Outcome {
    let mut kcat = SITE.command("kcat");
    kcat.env("TOKEN", token);
    kcat.env("KRB5CCNAME", client.path("tickets"));
    kcat.args(["-F", &client.file(), "-b", listener]);
    run(kcat.args(args), input)
}

fn assert_kcat_works(client: &Client, cluster: &str, listener: &str, token: &str) {
    let topic = client.name;
    create_topic_for(cluster, topic, client.user);
    let values = ["short".to_owned(), "long".repeat(50_000)];
    let produce = ["-P", "-t", topic, "-p", "0", "-m", "120"];
    kcat(
        client,
        listener,
        token,
        &produce,
        &(values.join("\n") + "\n"),
    )
    .succeeds();
    let consume = ["-C", "-t", topic, "-o", "beginning", "-c", "2", "-m", "120"];
    let read = kcat(client, listener, token, &consume, "").succeeds();
    assert!(read.lines() == values, "{topic}: {}", read.stderr);
}

fn build_token_plugin(file: &Path) {
    let source = file.with_extension("c");
    std::fs::write(&source, include_str!("token_plugin.c")).unwrap();
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-Wall", "-Werror", "-o"]);
    run_to_end(cc.arg(file).arg(source)).unwrap();
}

#[test]
fn librdkafka_logs_in_over_each_mechanism_and_only_with_good_credentials() {
    let (doppel, folder) = (secured_node(), scratch_dir());
    let plugin = folder.path().join("token.so");
    build_token_plugin(&plugin);
    let oauth = || sasl("kcat-oauth", "OAUTHBEARER").set("plugin.library.paths", plugin.display());
    let token = |flaw| SITE.tokens.mint("olga", HOUR, flaw).unwrap();

    for client in clients().into_iter().chain([oauth().known_as("olga")]) {
        let listener = doppel.address_of(client.listener);
        assert_kcat_works(&client, doppel.address(), &listener, &token(None));
    }

    let (expired, refused) = (
        Subject::named("CN=carl").expired(),
        "SASL authentication error",
    );
    let wrong = |mechanism, (user, _)| password("wrong", mechanism, (user, "wrong"));
    for (client, flaw, complaint) in [
        (wrong("PLAIN", PLAIN_USER), None, refused),
        (wrong("SCRAM-SHA-256", SCRAM_256_USER), None, refused),
        (wrong("SCRAM-SHA-512", SCRAM_512_USER), None, refused),
        (kerberos("another service", "other"), None, refused),
        (oauth(), Some(Flaw::Expired), refused),
        (oauth(), Some(Flaw::WrongSignature), refused),
        (oauth(), Some(Flaw::WrongAudience), refused),
        (oauth(), Some(Flaw::Unsigned), refused),
        (over("ssl", "no certificate", "MUTUAL"), None, "alert"),
        (with_key("expired", &SITE.issue(expired)), None, "alert"),
    ] {
        // A producer gives up once its only broker has refused it.
        let produce = ["-P", "-t", "users-added", "-p", "0"];
        let listener = doppel.address_of(client.listener);
        let outcome = kcat(&client, &listener, &token(flaw), &produce, "value\n").exits(1);
        assert_names(&outcome.stderr, &[complaint]);
    }
    assert_eq!(doppel.consume("users-added", 0), [""; 0]);
}

#[test]
fn a_mirror_takes_the_files_that_kcat_takes() {
    let (source, doppel) = (kafka().bootstrap(), destination());
    for client in clients() {
        let name = client.name;
        if name.contains("scram") {
            // Kafka 4 refuses the SCRAM of librdkafka before 2.6.1, which repeats its nonce.
            create_topic_for(&source, name, client.user);
            (0..2).for_each(|_| append(name));
        } else {
            assert_kcat_works(&client, &source, &kafka().bootstrap_of(client.listener), "");
        }

        create_mirror(&doppel, &client).succeeds();
        drop(client);
        start_mirror(&doppel, name);

        assert_eq!(assert_mirrored(&java(), &source, &doppel, name).ends(), [2]);
    }
}
