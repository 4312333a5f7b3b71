//! The security settings of a client and of a node.

use std::sync::LazyLock;

use doppel_runtime::limits::UNAUTHENTICATED_REQUEST_BYTES;
use doppel_security::Protocol;
use doppel_security::sasl::Mechanism;

use crate::settings::ValueType;
use crate::settings::declaration::Kind::{self, AnyOf, Boolean, Form, Int, Long, OneOf};
use crate::settings::declaration::{INT_MAX, LONG_MAX, Setting, TEXT};

const SECRET: Kind = Form(ValueType::Password, "a secret", |_| true);
const PEM: Kind = Form(ValueType::Password, "PEM text", |_| true);
const PATH: Kind = Form(ValueType::String, "a path", |text| {
    !text.contains(char::is_control)
});
/// Its query may hold a secret.
const URL: Kind = Form(ValueType::Password, "a URL", |_| true);
const LIST: Kind = Form(ValueType::List, "a list", |_| true);
const RULES: Kind = Form(ValueType::String, "Kafka's rules", |_| true);
const STORE_TYPE: Kind = OneOf(&["JKS", "PKCS12", "PEM"]);
const TLS_VERSIONS: &[&str] = &["TLSv1.3", "TLSv1.2", "TLSv1.1", "TLSv1"];

/// Each of librdkafka's names, with the setting that it stands for.
pub(in crate::settings) const RDKAFKA_SPELLINGS: &[(&str, &str)] = &[
    (
        "https.ca.location",
        "sasl.oauthbearer.ssl.truststore.location",
    ),
    (
        "https.ca.pem",
        "sasl.oauthbearer.ssl.truststore.certificates",
    ),
    ("sasl.mechanisms", "sasl.mechanism"),
    (
        "sasl.oauthbearer.client.id",
        "sasl.oauthbearer.client.credentials.client.id",
    ),
    (
        "sasl.oauthbearer.client.secret",
        "sasl.oauthbearer.client.credentials.client.secret",
    ),
    ("ssl.ca.location", "ssl.truststore.location"),
    ("ssl.ca.pem", "ssl.truststore.certificates"),
    ("ssl.certificate.pem", "ssl.keystore.certificate.chain"),
    ("ssl.key.pem", "ssl.keystore.key"),
];

/// They tune what doppel does by itself, and weaken nothing if they are left out.
pub(super) const IDLE: &[&str] = &[
    "sasl.kerberos.kinit.cmd",
    "sasl.kerberos.min.time.before.relogin",
    "sasl.kerberos.ticket.renew.jitter",
    "sasl.kerberos.ticket.renew.window.factor",
    "sasl.login.connect.timeout.ms",
    "sasl.login.read.timeout.ms",
    "sasl.login.refresh.buffer.seconds",
    "sasl.login.refresh.min.period.seconds",
    "sasl.login.refresh.window.factor",
    "sasl.login.refresh.window.jitter",
    "sasl.login.retry.backoff.max.ms",
    "sasl.login.retry.backoff.ms",
    "sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms",
    "sasl.oauthbearer.jwks.endpoint.retry.backoff.ms",
    "sasl.oauthbearer.scope.claim.name",
    "ssl.allow.san.changes",
    "ssl.keymanager.algorithm",
    "ssl.secure.random.implementation",
    "ssl.trustmanager.algorithm",
];

/// They have values that say what doppel does anyway. Any other is refused. A class is known by the end of
/// its name.
pub(super) const FIXED: &[(&str, &[&str])] = &[
    ("enable.ssl.certificate.verification", &["true"]),
    ("sasl.client.callback.handler.class", &[]),
    (
        "sasl.login.callback.handler.class",
        &[
            ".OAuthBearerLoginCallbackHandler",
            ".JaasClientOauthLoginCallbackHandler",
        ],
    ),
    ("sasl.login.class", &[]),
    ("sasl.oauthbearer.config", &[]),
    ("sasl.oauthbearer.grant.type", &["client_credentials"]),
    (
        "sasl.oauthbearer.jwt.retriever.class",
        &[
            ".DefaultJwtRetriever",
            ".ClientCredentialsJwtRetriever",
            ".FileJwtRetriever",
        ],
    ),
    (
        "sasl.oauthbearer.jwt.validator.class",
        &[
            ".DefaultJwtValidator",
            ".BrokerJwtValidator",
            ".ClientJwtValidator",
        ],
    ),
    ("sasl.oauthbearer.method", &["oidc"]),
    (
        "sasl.server.callback.handler.class",
        &[
            ".OAuthBearerValidatorCallbackHandler",
            ".PlainServerCallbackHandler",
        ],
    ),
    ("security.providers", &[]),
    ("ssl.crl.location", &[]),
    ("ssl.engine.factory.class", &[".DefaultSslEngineFactory"]),
    ("ssl.provider", &["SunJSSE"]),
];

pub(in crate::settings) fn is_security_key(key: &str) -> bool {
    ["ssl.", "sasl.", "security.", "https.", "enable.ssl."]
        .iter()
        .any(|it| key.starts_with(it))
}

/// All that a client's file may have.
pub(in crate::settings) fn client_keys() -> impl Iterator<Item = &'static str> {
    let others = RDKAFKA_SPELLINGS
        .iter()
        .map(|it| it.0)
        .chain(FIXED.iter().map(|it| it.0));
    CLIENT
        .iter()
        .map(|it| it.name)
        .chain(others)
        .chain(IDLE.iter().copied())
}

pub(in crate::settings) static CLIENT: LazyLock<Vec<Setting>> =
    LazyLock::new(|| [client_only(), of_both()].concat());

pub(in crate::settings) fn node_declarations() -> Vec<Setting> {
    [node_only(), of_both()].concat()
}

#[rustfmt::skip]
fn of_both() -> Vec<Setting> {
    vec![
        Setting::optional("ssl.truststore.location", PATH,
            "The CAs to trust, in a file or a folder of PEM files. Left out, a client trusts its machine's."),
        Setting::optional("ssl.truststore.password", SECRET,
            "That store's password. A JKS store also opens without it."),
        Setting::new("ssl.truststore.type", STORE_TYPE, "JKS",
            "Any will do, since the file's content says what it is."),
        Setting::optional("ssl.truststore.certificates", PEM,
            "The CAs themselves, in place of a file."),
        Setting::optional("ssl.keystore.location", PATH,
            "The own key and its certificate. Of several keys, the first is used."),
        Setting::optional("ssl.keystore.password", SECRET,
            "That store's password."),
        Setting::new("ssl.keystore.type", STORE_TYPE, "JKS",
            "Any will do, since the file's content says what it is."),
        Setting::optional("ssl.keystore.key", PEM,
            "The key itself, in place of a file."),
        Setting::optional("ssl.keystore.certificate.chain", PEM,
            "Its certificate, and then any intermediate CAs."),
        Setting::optional("ssl.key.password", SECRET,
            "The password of an encrypted PEM key, or of the key in a JKS store."),
        Setting::new("ssl.endpoint.identification.algorithm", OneOf(&["https", "none", ""]), "https",
            "Whether a broker's certificate must have its host name. Empty or `none` turns that check off."),
        Setting::new("ssl.enabled.protocols", AnyOf(TLS_VERSIONS), "TLSv1.2,TLSv1.3",
            "The versions to allow. Those before 1.2 are never used."),
        Setting::new("ssl.protocol", OneOf(&["TLSv1.3", "TLSv1.2", "TLS", "SSL"]), "TLSv1.3",
            "With `TLSv1.2`, a client does not offer 1.3."),
        Setting::optional("ssl.cipher.suites", LIST,
            "The suites to allow, by their IANA names. Left out, all with AES-GCM or ChaCha20."),
        Setting::optional("sasl.jaas.config", SECRET,
            "The credentials, as for Kafka's `PlainLoginModule`, `ScramLoginModule`, \
             `OAuthBearerLoginModule` or `Krb5LoginModule`."),
        Setting::optional("sasl.kerberos.service.name", TEXT,
            "The first part of the brokers' principal. Left out, it is `kafka`."),
        Setting::optional("sasl.oauthbearer.token.endpoint.url", URL,
            "Where tokens come from. Only a command or a node may name a `file:`."),
        Setting::optional("sasl.oauthbearer.client.credentials.client.id", TEXT,
            "The OAuth client, if not in `sasl.jaas.config`."),
        Setting::optional("sasl.oauthbearer.client.credentials.client.secret", SECRET,
            "Its secret."),
        Setting::optional("sasl.oauthbearer.scope", TEXT,
            "The scope to ask for."),
        Setting::new("sasl.oauthbearer.header.urlencode", Boolean, false,
            "Whether the client's ID and secret are form-encoded in the request for a token."),
    ]
}

#[rustfmt::skip]
fn client_only() -> Vec<Setting> {
    vec![
        Setting::new("security.protocol", OneOf(&Protocol::NAMES), "PLAINTEXT",
            "How to connect. It must be given if any other of these settings is."),
        Setting::new("sasl.mechanism", OneOf(&Mechanism::NAMES), "GSSAPI",
            "How to log in."),
        Setting::optional("sasl.username", TEXT,
            "The user for PLAIN and SCRAM, if not in `sasl.jaas.config`."),
        Setting::optional("sasl.password", SECRET,
            "Its password."),
        Setting::optional("sasl.kerberos.principal", TEXT,
            "The principal for GSSAPI, if not in `sasl.jaas.config`."),
        Setting::optional("sasl.kerberos.keytab", PATH,
            "Its keytab. Without one, a command uses the tickets of `kinit`; a mirror cannot."),
        Setting::optional("sasl.kerberos.keytab.base64", SECRET,
            "The keytab itself, in place of a file."),
        Setting::optional("sasl.kerberos.ticket.cache", PATH,
            "Where a command finds those tickets, if not in the usual place."),
        Setting::optional("sasl.oauthbearer.extensions", SECRET,
            "SASL extensions, as `NAME=VALUE,...`."),
        Setting::optional("sasl.oauthbearer.ssl.truststore.location", PATH,
            "The CAs of the token endpoint. Left out, they are the machine's. The `ssl.*` options of \
             `sasl.jaas.config` set these four."),
        Setting::optional("sasl.oauthbearer.ssl.truststore.certificates", PEM,
            "Those CAs themselves."),
        Setting::optional("sasl.oauthbearer.ssl.keystore.key", PEM,
            "A key for the token endpoint."),
        Setting::optional("sasl.oauthbearer.ssl.keystore.certificate.chain", PEM,
            "Its certificate."),
        Setting::optional("ssl.key.location", PATH,
            "A PEM file with the own key, in place of a key store."),
        Setting::optional("ssl.certificate.location", PATH,
            "A PEM file with its certificate."),
    ]
}

#[rustfmt::skip]
fn node_only() -> Vec<Setting> {
    vec![
        Setting::optional("inter.broker.listener.name", TEXT,
            "The listener through which nodes replicate. Left out, it is the one that \
             `security.inter.broker.protocol` names, or else PLAINTEXT, or else the first."),
        Setting::optional("security.inter.broker.protocol", OneOf(&Protocol::NAMES),
            "The same, for a listener that is named after its protocol."),
        Setting::new("sasl.mechanism.inter.broker.protocol", OneOf(&Mechanism::NAMES), "GSSAPI",
            "How nodes log in to that listener."),
        Setting::new("sasl.mechanism.controller.protocol", OneOf(&Mechanism::NAMES), "GSSAPI",
            "How they log in to a peer port that has a protocol of its own."),
        Setting::new("sasl.enabled.mechanisms", AnyOf(&Mechanism::NAMES), "GSSAPI",
            "The mechanisms of a SASL listener."),
        Setting::new("connections.max.reauth.ms", Long(0, LONG_MAX), 0,
            "How long a login lasts before its client must repeat it. With 0, only a token's expiry ends one."),
        Setting::new("connection.failed.authentication.delay.ms", Int(0, INT_MAX), 100,
            "How long a refusal of a login is held back."),
        Setting::new("sasl.server.max.receive.size", Int(1024, INT_MAX), UNAUTHENTICATED_REQUEST_BYTES,
            "The largest request of a client that has not logged in."),
        Setting::new("ssl.client.auth", OneOf(&["none", "requested", "required"]), "none",
            "Whether clients must have a certificate. On a SASL_SSL listener, only its own key counts."),
        Setting::new("ssl.allow.dn.changes", Boolean, false,
            "Whether a certificate that replaces one of the running node's may have another subject."),
        Setting::new("ssl.principal.mapping.rules", RULES, "DEFAULT",
            "How a certificate's subject becomes a user."),
        Setting::new("sasl.kerberos.principal.to.local.rules", RULES, "DEFAULT",
            "How a Kerberos principal becomes a user."),
        Setting::optional("sasl.oauthbearer.jwks.endpoint.url", URL,
            "The keys that sign tokens. OAUTHBEARER needs it: unsigned tokens are never accepted."),
        Setting::new("sasl.oauthbearer.jwks.endpoint.refresh.ms", Long(1000, LONG_MAX), 3_600_000,
            "How often they are read again. A token with an unknown key has them read within seconds."),
        Setting::optional("sasl.oauthbearer.expected.audience", LIST,
            "A token's `aud` must have one of these. Left out, it must have no `aud`."),
        Setting::optional("sasl.oauthbearer.expected.issuer", TEXT,
            "What a token's `iss` must be."),
        Setting::new("sasl.oauthbearer.sub.claim.name", TEXT, "sub",
            "The claim that names the user."),
        Setting::new("sasl.oauthbearer.clock.skew.seconds", Int(0, INT_MAX), 30,
            "How long before its `nbf` a token is accepted."),
        Setting::optional("password.encoder.secret", SECRET,
            "The node key, which encrypts mirrors' credentials in the metadata. It must be the same on all nodes."),
        Setting::optional("password.encoder.old.secret", SECRET,
            "A second key, which only decrypts."),
    ]
}
