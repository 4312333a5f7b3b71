use std::fs;

use anyhow::ensure;
use doppel_harness::security::{Authority, Listener, Subject};

use super::{Site, await_log, through};
use crate::rig::{Doppel, eventually};

#[test]
fn a_replaced_certificate_is_used_without_a_restart_and_a_broken_one_is_not() {
    let (old, new) = (Site::new(), Site::new());
    let (keys, trust) = (
        old.server.key_store.clone(),
        old.folder.path().join("clients.pem"),
    );
    fs::copy(old.authority.certificate(), &trust).unwrap();
    let node = Doppel::start_with(|it| {
        it.listener(
            Listener::new("TLS", "SSL")
                .presenting(&old.server)
                .mutual(&trust),
        )
    });
    let client = |trusted: &Site, issuer: &Authority| {
        let identity = issuer.issue(&Subject::named("CN=app")).unwrap();
        let keys = format!("ssl.keystore.location={}", identity.key_store.display());
        through(
            &node.address_of("TLS"),
            &trusted.file(&["security.protocol=SSL", &keys]),
            "topic list",
        )
    };
    client(&old, &old.authority).succeeds();
    client(&new, &old.authority).refuses(&["unknown CA"]);

    fs::write(&keys, &fs::read(&new.server.key_store).unwrap()[..200]).unwrap();
    await_log(&node, "the old certificates stay in use");
    for (subject, cause) in [
        (Subject::server().expired(), "has expired"),
        (Subject::named("CN=other"), "ssl.allow.dn.changes"),
    ] {
        fs::copy(new.authority.issue(&subject).unwrap().key_store, &keys).unwrap();
        await_log(&node, cause);
    }
    client(&old, &old.authority).succeeds();

    fs::copy(&new.server.key_store, &keys).unwrap();
    fs::copy(new.authority.certificate(), &trust).unwrap();
    eventually("the new key and the new CA are in use", || {
        let outcome = client(&new, &new.authority);
        ensure!(outcome.status == Some(0), outcome.stderr);
        Ok(())
    });
    client(&old, &new.authority).refuses(&["unknown CA"]);
    client(&new, &old.authority).refuses(&["client certificate"]);
}

#[test]
fn only_a_listener_that_lets_anyone_in_from_elsewhere_gets_a_warning() {
    let site = Site::new();
    let listeners = "LOCAL://127.0.0.1:0,OPEN://:0,TLS://:0,MUTUAL://:0,LOGIN://:0";
    let node = Doppel::launch_with(|node| {
        node.set("listeners", listeners)
            .set(
                "listener.security.protocol.map",
                "LOCAL:PLAINTEXT,OPEN:PLAINTEXT,TLS:SSL,MUTUAL:SSL,LOGIN:SASL_PLAINTEXT",
            )
            .set("ssl.keystore.location", site.server.key_store.display())
            .set(
                "ssl.truststore.location",
                site.authority.certificate().display(),
            )
            .set("listener.name.mutual.ssl.client.auth", "required")
            .set("sasl.enabled.mechanisms", "SCRAM-SHA-256")
    });
    await_log(&node, "as LOGIN (cluster");
    let log = node.log().unwrap();
    let warned = log
        .lines()
        .filter(|line| line.contains("is open"))
        .filter_map(|line| line.split("listener ").nth(1)?.split(' ').next());
    assert_eq!(Vec::from_iter(warned), ["OPEN", "TLS"]);
}
