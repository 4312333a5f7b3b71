//! What `mirror create` says to each mistake in reaching a secured Kafka.

use doppel_harness::security::{Authority, Flaw};

use super::clients::Client;
use super::site::{HOUR, OAUTH_CLIENT, PLAIN_USER, SCRAM_256_USER, SITE, destination, kafka};
use super::sources::create_mirror;

#[test]
fn each_mistake_has_a_message_of_its_own() {
    let (_, doppel) = (kafka(), destination());
    let stranger = Authority::new().unwrap();
    let stale = SITE.kdc.add("stale").unwrap();
    SITE.kdc.change_keys("stale").unwrap();
    let misdirected = ("misdirected", "secret");
    (SITE.tokens).admit(
        misdirected.0,
        misdirected.1,
        HOUR,
        Some(Flaw::WrongAudience),
    );
    let tls = |listener| Client::over("SSL", "dr", listener);
    let sasl = || Client::over("SASL_SSL", "dr", "SASL");
    let only_plain = Client::over("SASL_PLAINTEXT", "dr", "ONLYPLAIN");
    // The phrase that tells each from all the others comes first.
    let mistakes: [(Client, &[&str]); _] = [
        (
            sasl().password("PLAIN", (PLAIN_USER.0, "wrong")),
            &["PLAIN login", "password"],
        ),
        (
            sasl().password("SCRAM-SHA-256", (SCRAM_256_USER.0, "wrong")),
            &["SCRAM-SHA-256 login", "password"],
        ),
        (
            sasl().oauth((OAUTH_CLIENT.0, "wrong")),
            &["no token came", "secret"],
        ),
        (
            sasl().oauth(misdirected),
            &["refused the token", "audience"],
        ),
        (sasl().kerberos("stale", &stale), &["no ticket", "keytab"]),
        (
            tls("TLS").trusting(stranger.certificate()),
            &["unknown CA", "ssl.truststore"],
        ),
        (tls("EXPIRED"), &["expired"]),
        (tls("ELSEWHERE"), &["another host name", "elsewhere.test"]),
        (tls("MUTUAL"), &["client certificate", "ssl.keystore"]),
        (
            Client::new("dr", "TLS"),
            &["speaks TLS", "security.protocol"],
        ),
        (
            tls("PLAINTEXT"),
            &["speaks Kafka in plain text", "security.protocol"],
        ),
        (
            Client::new("dr", "CLEAR"),
            &["needs a login", "security.protocol"],
        ),
        (
            only_plain.password("SCRAM-SHA-256", SCRAM_256_USER),
            &["not enabled", "PLAIN"],
        ),
        (
            Client::over("SASL_SSL", "dr", "TLS").password("PLAIN", PLAIN_USER),
            &["not a SASL listener"],
        ),
    ];

    let messages = mistakes
        .each_ref()
        .map(|(client, _)| create_mirror(&doppel, client).exits(1).stderr);

    for (index, (message, (_, words))) in messages.iter().zip(&mistakes).enumerate() {
        assert!(
            words.iter().all(|it| message.contains(it)),
            "{words:?} of {index} in {messages:#?}"
        );
        let alike = messages.iter().filter(|it| it.contains(words[0]));
        assert_eq!(alike.count(), 1, "{:?} in {messages:#?}", words[0]);
    }
    assert_eq!(
        doppel
            .cli("mirror list --json")
            .succeeds()
            .json::<Vec<()>>(),
        []
    );
}
