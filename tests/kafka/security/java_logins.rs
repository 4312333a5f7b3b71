//! Kafka's Java clients on doppel's listeners. `sources.rs` has the same files work on Kafka.

use anyhow::{Result, ensure};
use doppel_harness::security::{Authority, Flaw, Subject, TokenEndpoint};

use super::clients::{self, Client, SECURITY, assert_java_works};
use super::site::{
    HOUR, OAUTH_CLIENT, PLAIN_USER, SCRAM_256_USER, SCRAM_512_USER, SITE, create_topic_for, java,
    kafka, secured_node,
};
use crate::peer::records;
use crate::rig::eventually;

fn send(client: &Client, listener: &str, topic: &str) -> Result<Vec<i64>> {
    let java = java();
    let producer = java.producer_from(listener, &client.file())?;
    producer.try_send(topic, &records(0, "value", 1, 0))
}

#[test]
fn the_java_client_logs_in_with_every_file_as_the_principal_that_kafka_derives() {
    let doppel = secured_node();
    create_topic_for(doppel.address(), "private", "nobody");
    for client in clients::all() {
        let listener = doppel.address_of(client.listener);

        assert_java_works(&client, doppel.address(), &listener);

        if client.user != "ANONYMOUS" {
            let error = send(&client, &listener, "private")
                .expect_err(client.name)
                .to_string();
            assert!(
                error.starts_with("TopicAuthorizationException"),
                "{}: {error}",
                client.name
            );
        }
    }
}

fn impostors() -> Vec<Client> {
    let sasl = |name| Client::over("SASL_SSL", name, "SASL");
    let mutual = |name| Client::over("SSL", name, "MUTUAL");
    let (stranger, carl) = (Authority::new().unwrap(), Subject::named("CN=carl"));
    // Without a handler, Kafka's module makes up a token and does not sign it.
    let unsigned = format!(
        "{SECURITY}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub=\"olga\" \
         unsecuredLoginStringClaim_aud=\"{}\" unsecuredLoginStringClaim_iss=\"{}\";",
        TokenEndpoint::AUDIENCE,
        TokenEndpoint::ISSUER
    );
    let mut impostors = vec![
        sasl("wrong PLAIN").password("PLAIN", (PLAIN_USER.0, "wrong")),
        sasl("unknown to PLAIN").password("PLAIN", ("unknown", PLAIN_USER.1)),
        sasl("wrong SCRAM-256").password("SCRAM-SHA-256", (SCRAM_256_USER.0, "wrong")),
        sasl("wrong SCRAM-512").password("SCRAM-SHA-512", (SCRAM_512_USER.0, "wrong")),
        sasl("the other SCRAM's user").password("SCRAM-SHA-512", SCRAM_256_USER),
        sasl("unsigned").login("OAUTHBEARER", OAUTH_CLIENT.0, &unsigned),
        sasl("a ticket for another service")
            .kerberos("kim", &SITE.kerberos_users[0])
            .set("sasl.kerberos.service.name", "other"),
        mutual("no certificate"),
        mutual("another authority").presenting(&stranger.issue(&carl).unwrap()),
        mutual("expired certificate").presenting(&SITE.issue(carl.expired())),
    ];
    for (name, flaw) in [
        ("expired", Flaw::Expired),
        ("forged", Flaw::WrongSignature),
        ("wrong-audience", Flaw::WrongAudience),
        ("wrong-issuer", Flaw::WrongIssuer),
    ] {
        SITE.tokens.admit(name, "secret", HOUR, Some(flaw));
        impostors.push(sasl(name).oauth((name, "secret")));
    }
    impostors
}

#[test]
fn wrong_expired_and_unsigned_credentials_are_refused_as_kafka_refuses_them() {
    let (kafka, doppel) = (kafka(), secured_node());
    for client in impostors() {
        let expected = match client.listener {
            "SASL" => "SaslAuthenticationException",
            _ => "SslAuthenticationException",
        };
        for (broker, listener) in [
            ("Kafka", kafka.bootstrap_of(client.listener)),
            ("doppel", doppel.address_of(client.listener)),
        ] {
            let error = send(&client, &listener, "users-added")
                .expect_err(client.name)
                .to_string();
            assert!(
                error.starts_with(expected),
                "{} on {broker}: {error}",
                client.name
            );
        }
    }
}

#[test]
fn the_java_client_authenticates_again_on_the_same_connection() {
    let doppel = secured_node();
    doppel.create_topic("renewed", 1);
    let client = |name| Client::over("SASL_SSL", name, "BRIEF");
    let clients = [
        client("PLAIN").password("PLAIN", PLAIN_USER),
        client("SCRAM").password("SCRAM-SHA-256", SCRAM_256_USER),
        client("OAUTHBEARER").oauth(OAUTH_CLIENT),
        client("GSSAPI").kerberos("kim", &SITE.kerberos_users[0]),
    ];
    let (java, listener) = (java(), doppel.address_of("BRIEF"));
    let producers = clients
        .each_ref()
        .map(|it| java.producer_from(&listener, &it.file()).unwrap());

    let mut sent = 0;
    eventually("every session has been renewed twice", || {
        for producer in &producers {
            sent += producer.send("renewed", &records(0, "value", 1, 0)).len();
        }
        for (client, producer) in clients.iter().zip(&producers) {
            assert_eq!(
                producer.metric("failed-reauthentication-total"),
                0.0,
                "{}",
                client.name
            );
            let renewals = producer.metric("successful-reauthentication-total");
            ensure!(renewals >= 2.0, "{} has {renewals}", client.name);
        }
        Ok(())
    });

    assert_eq!(doppel.consume("renewed", 0).len(), sent);
}
