//! Sessions, tokens and passwords that end while a mirror runs. Kafka's own metrics are the judge.

use anyhow::ensure;

use super::clients::Client;
use super::site::{
    BRIEF_SESSION, PLAIN_USER, SCRAM_512_USER, SITE, cli, create_topic_for, destination, java,
    kafka,
};
use super::sources::{append, create_mirror, start_mirror};
use crate::peer::assert_mirrored;
use crate::rig::{Doppel, Wire, eventually};

const SCRAM: &str = "SCRAM-SHA-256";

fn count(listener: &str, what: &str) -> f64 {
    let beans =
        format!("kafka.server:type=socket-server-metrics,listener={listener},networkProcessor=*");
    kafka().metric(1, &beans, what).unwrap()
}

/// Keeps records coming until the listener has seen that many more re-authentications. The mirror
/// may show no trouble meanwhile, and the listener none at all.
fn assert_smooth(doppel: &Doppel, clients: &[Client], renewals: f64) {
    let renewed = |client: &Client| count(client.listener, "successful-reauthentication-total");
    let goals = Vec::from_iter(clients.iter().map(|it| renewed(it) + renewals));
    eventually("the sessions have been renewed", || {
        for client in clients {
            append(client.name);
            let status = &doppel.describe(client.name)[0];
            let is_well = status.state == "MIRRORING" && status.error_message.is_none();
            assert!(is_well && status.retry_attempt == 0, "{status:#?}");
        }
        for (client, goal) in clients.iter().zip(&goals) {
            ensure!(renewed(client) >= *goal, "{} has too few", client.name);
        }
        Ok(())
    });
    for Client { name, listener, .. } in clients {
        assert_mirrored(&java(), &kafka().bootstrap(), doppel, name);
        for trouble in [
            "expired-connections-killed-count",
            "failed-authentication-total",
            "failed-reauthentication-total",
        ] {
            assert_eq!(count(listener, trouble), 0.0, "{trouble} of {name}");
        }
    }
}

#[test]
fn a_mirror_authenticates_again_before_its_session_or_its_token_ends() {
    let (source, doppel) = (kafka().bootstrap(), destination());
    let hasty = ("hasty", "secret");
    // A token's times are whole seconds, so its first may be nearly over.
    (SITE.tokens).admit(hasty.0, hasty.1, BRIEF_SESSION * 3 / 2, None);
    let client = |name, listener| Client::over("SASL_SSL", name, listener);
    let clients = [
        client("brief-plain", "BRIEFPLAIN").password("PLAIN", PLAIN_USER),
        client("brief-scram", "BRIEFSCRAM").password("SCRAM-SHA-512", SCRAM_512_USER),
        client("brief-gssapi", "BRIEFGSSAPI").kerberos("kim", &SITE.kerberos_users[0]),
        client("brief-oauth", "BRIEFOAUTH").oauth(hasty),
    ];
    for client in &clients {
        create_topic_for(&source, client.name, client.user);
        create_mirror(&doppel, client).succeeds();
        start_mirror(&doppel, client.name);
    }
    let tokens_before = SITE.tokens.issued_to(hasty.0).len();

    assert_smooth(&doppel, &clients, 3.0);

    assert!(SITE.tokens.issued_to(hasty.0).len() > tokens_before);
}

/// Returns once the broker takes the password.
fn set_password(user: &'static str, password: &str) {
    java().set_scram_user(&kafka().bootstrap(), SCRAM, user, password);
    let client = Client::over("SASL_SSL", "probe", "SASL").password(SCRAM, (user, password));
    let line = format!("topic list --command-config {}", client.file());
    eventually("the broker has the password", || {
        let outcome = cli(&kafka().bootstrap_of(client.listener), &line);
        ensure!(outcome.status == Some(0), "{outcome:?}");
        Ok(())
    });
}

#[test]
fn alter_rotates_credentials_without_a_gap() {
    let (source, mut doppel) = (kafka().bootstrap(), destination());
    let client = |login| Client::over("SASL_SSL", "rotated", "ROTATING").password(SCRAM, login);
    let alter = |doppel: &Doppel, client: &Client| {
        let line = format!("mirror alter rotated --config-file {}", client.file());
        doppel.cli(&line).succeeds();
    };
    Wire::connect(&source).create_topic("rotated", 1);
    set_password("outgoing", "first");
    set_password("incoming", "second");
    create_mirror(&doppel, &client(("outgoing", "first"))).succeeds();
    start_mirror(&doppel, "rotated");

    // Kafka lets no session change its user, so this takes new connections.
    let incoming = [client(("incoming", "second"))];
    alter(&doppel, &incoming[0]);
    set_password("outgoing", "revoked");
    assert_smooth(&doppel, &incoming, 2.0);

    // The same user's new password is stored, and works after a restart.
    set_password("incoming", "third");
    alter(&doppel, &client(("incoming", "third")));
    doppel.restart().unwrap();
    append("rotated");
    assert_mirrored(&java(), &source, &doppel, "rotated");
}
