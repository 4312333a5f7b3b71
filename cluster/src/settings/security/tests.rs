use std::sync::LazyLock;

use rcgen::CertifiedKey;
use tempfile::TempDir;

use super::*;
use crate::settings::{NodeSettings, Properties, read_command_config};

/// `keys.pem` has a key and its certificate, `ca.pem` only that, and `other.pem` another key.
static FOLDER: LazyLock<TempDir> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let CertifiedKey { cert, signing_key } =
        rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let write = |name, text: String| std::fs::write(folder.path().join(name), text).unwrap();
    write("keys.pem", signing_key.serialize_pem() + &cert.pem());
    write("ca.pem", cert.pem());
    write(
        "other.pem",
        rcgen::KeyPair::generate().unwrap().serialize_pem(),
    );
    write("secrets", "password = hunter2".into());
    write("whole", "hunter2\n".into());
    folder
});

/// `DIR` stands for that folder, and `|` ends a line.
fn file(text: &str) -> Properties {
    let text = text
        .replace("DIR", FOLDER.path().to_str().unwrap())
        .replace('|', "\n");
    Properties::parse("FILE", text.as_bytes()).unwrap()
}

fn resolved(text: &str) -> Config {
    let mut config = file(text).values;
    SourceAccess::resolve_locally(&mut config).unwrap();
    config
}

const PROVIDERS: &str = "config.providers=file,dir,env|config.providers.file.class=a.FileConfigProvider|\
    config.providers.dir.class=a.DirectoryConfigProvider|config.providers.env.class=a.EnvVarConfigProvider";

#[test]
fn every_spelling_has_the_same_plain_form_which_a_node_takes_as_it_is() {
    let javas = resolved(
        "security.protocol=sasl_ssl|sasl.mechanism=PLAIN|ssl.truststore.type=PEM|ssl.truststore.location=DIR/ca.pem|\
         ssl.keystore.location=DIR/keys.pem|sasl.jaas.config=a.PlainLoginModule required username='ann' password='hunter2';",
    );
    let inline = std::fs::read_to_string(FOLDER.path().join("ca.pem"))
        .unwrap()
        .replace('\n', " \\\n  ");
    for rest in [
        "ssl.ca.location=DIR/ca.pem|sasl.password=hunter2".to_owned(),
        format!("ssl.ca.pem={inline}|\n{PROVIDERS}|sasl.password=${{file:DIR/secrets:password}}"),
        format!("ssl.ca.location=DIR/ca.pem|{PROVIDERS}|sasl.password=${{dir:DIR:whole}}"),
    ] {
        let theirs = "security.protocol=SASL_SSL|sasl.mechanisms=PLAIN|sasl.username=ann|\
                      ssl.key.location=DIR/keys.pem|ssl.certificate.location=DIR/keys.pem";
        assert_eq!(resolved(&format!("{theirs}|{rest}")), javas);
    }
    let (access, _) = SourceAccess::take(&mut javas.clone()).unwrap();
    assert_eq!(access.0, javas);
    assert!(access.security().is_ok());
    let shown = Vec::from_iter(access.shown().map(|it| it.1)).join(" ");
    assert_eq!(
        shown,
        "PLAIN [hidden] ann SASL_SSL [hidden] [hidden] [hidden]"
    );
    let from_environment = resolved(&format!(
        "{PROVIDERS}|client.id=${{env:CARGO_PKG_NAME}}-${{other:x}}"
    ));
    assert_eq!(from_environment["client.id"], "doppel-cluster-${other:x}");
}

#[test]
fn a_clients_mistake_is_named_with_its_line_and_without_its_secret() {
    let restricted = format!(
        "sasl.password=${{file:DIR/secrets:password}}|{PROVIDERS}|config.providers.file.param.allowed.paths=/etc"
    );
    for (text, problem) in [
        (
            "ssl.truststore.location=DIR/ca.pem",
            "needs security.protocol",
        ),
        (
            "ssl.ca.location=DIR/none|security.protocol=SSL",
            "ssl.ca.location: cannot read",
        ),
        (
            "ssl.truststore.location=DIR/secrets",
            "neither PEM, JKS nor PKCS12",
        ),
        (
            "ssl.truststore.location=DIR/other.pem",
            "holds no certificate",
        ),
        ("ssl.keystore.location=DIR/ca.pem", "holds no private key"),
        ("ssl.key.location=DIR/keys.pem", "given together"),
        (
            "security.protocol=SSL|ssl.key.location=DIR/other.pem|ssl.certificate.location=DIR/ca.pem",
            "are a pair",
        ),
        (
            "ssl.keystore.key=-----BEGIN PRIVATE KEY-----|hunter2|ssl.certificate.location=DIR/ca.pem",
            "backslash",
        ),
        (
            "sasl.jaas.config=a.PlainLoginModule required|password=hunter2;",
            "semicolon",
        ),
        (
            "sasl.jaas.config=a.IAMLoginModule required a=hunter2;",
            "login module must be",
        ),
        (
            "sasl.mechanism=PLAIN|security.protocol=SASL_SSL|sasl.password=hunter2",
            "needs sasl.username",
        ),
        (
            "security.protocol=SASL_SSL|sasl.username=a|sasl.password=hunter2",
            "need sasl.mechanism",
        ),
        (
            "sasl.mechanism=OAUTHBEARER|security.protocol=SASL_SSL",
            "no unsigned tokens",
        ),
        (
            "sasl.oauthbearer.token.endpoint.url=https://a:hunter2@b|sasl.mechanism=OAUTHBEARER|security.protocol=SASL_SSL",
            "without a user",
        ),
        (
            "ssl.enabled.protocols=TLSv1.1|security.protocol=SSL",
            "TLSv1.2 or TLSv1.3",
        ),
        (
            "security.protocol=SSL|ssl.cipher.suites=TLS_RSA_WITH_RC4_128_SHA",
            "names none",
        ),
        ("enable.ssl.certificate.verification=false", "cannot honour"),
        (
            "sasl.jaas.config=a.OAuthBearerLoginModule required oauth.refresh.token=hunter2;",
            "oauth.refresh.token",
        ),
        ("ssl.crl.location=DIR/ca.pem", "cannot honour"),
        (
            "ssl.truststor.password=hunter2",
            "did you mean ssl.truststore.password",
        ),
        (
            "sasl.password=${file:DIR/secrets:password}",
            "add that to config.providers",
        ),
        (
            &format!("sasl.password=${{file:DIR/secrets:other}}|{PROVIDERS}"),
            "has no key 'other'",
        ),
        (
            &format!("sasl.password=${{env:DOPPEL_NONE}}|{PROVIDERS}"),
            "is not set",
        ),
        (&restricted, "allowed.paths"),
    ] {
        let error = read_command_config(&file(text)).unwrap_err().to_string();
        assert!(
            error.starts_with("FILE, line 1: ")
                && error.contains(problem)
                && !error.contains("hunter2"),
            "{text}: {error}"
        );
    }
}

#[test]
fn what_kafkas_client_ignores_is_ignored_and_a_quoted_space_is_kept() {
    let mut config = resolved(
        "security.protocol=SASL_PLAINTEXT|sasl.mechanism=PLAIN|ssl.truststore.location=DIR/none|sasl.enabled.mechanisms=PLAIN|\
         sasl.jaas.config=a.PlainLoginModule required username=a password='b ';",
    );
    let (access, _) = SourceAccess::take(&mut config).unwrap();
    assert_eq!(
        Vec::from_iter(access.0.values()),
        ["PLAIN", "b ", "a", "SASL_PLAINTEXT"]
    );
}

#[test]
fn a_change_with_a_protocol_replaces_all_and_one_without_only_what_it_names() {
    let access = |text| SourceAccess::take(&mut resolved(text)).unwrap().0;
    let lax = access("security.protocol=SSL|ssl.endpoint.identification.algorithm=");
    let after = |text| {
        lax.changed(&access(text), &Default::default(), false)
            .unwrap()
            .0
            .0
            .len()
    };
    assert_eq!(
        (
            after("security.protocol=SSL"),
            after("ssl.protocol=TLSv1.2")
        ),
        (1, 3)
    );
}

#[test]
fn a_certificate_is_not_taken_for_settings() {
    let error = crate::read_properties(FOLDER.path().join("keys.pem"))
        .err()
        .unwrap();
    assert!(error.to_string().contains("not settings"), "{error}");
}

#[test]
fn an_applications_own_keys_are_dropped_with_a_warning_that_shows_no_stray_secret() {
    let file = file("schema.registry.url=a|basic.auth.user.info=a:hunter2|hunter2|topic.name=t");
    let mut config = file.values.clone();
    let warning = crate::drop_foreign_keys(&mut config, &file).unwrap();
    assert!(
        config.is_empty() && warning.contains("basic.auth.user.info, line 3, schema"),
        "{warning}"
    );
}

#[test]
fn a_node_refuses_security_that_would_not_hold() {
    const TLS: &str = "listeners=SSL://:1|ssl.keystore.location=DIR/keys.pem";
    const LOGIN: &str = "listeners=SASL_PLAINTEXT://:1";
    const PEERS: &str = "controller.quorum.voters=1@a:1,2@b:2";
    let load = |text: &str| NodeSettings::of(&file(text).values);
    for (text, problem) in [
        ("listeners=SSL://:1".to_owned(), "needs a key"),
        (
            format!("{TLS}|ssl.client.auth=required"),
            "CAs of the clients",
        ),
        (
            format!("{TLS}|listener.name.tls.ssl.client.auth=required"),
            "no listener of that name",
        ),
        (
            format!("{TLS}|listener.name.ssl.ssl.client.auth=yes"),
            "listener.name.ssl.ssl.client.auth: ",
        ),
        (
            format!("{TLS}|listener.name.ssl.ssl.client.aut=required"),
            "did you mean ssl.client.auth",
        ),
        (
            format!("{TLS}|listener.name.ssl.principal.builder.class=a.B"),
            "cannot honour",
        ),
        (
            format!("{TLS}|ssl.principal.mapping.rules=RULE:a"),
            "does not begin with a rule",
        ),
        (LOGIN.to_owned(), "GSSAPI needs useKeyTab"),
        (
            format!("{LOGIN}|sasl.enabled.mechanisms=PLAIN"),
            "listener.name.sasl_plaintext.plain.sasl.jaas.config",
        ),
        (
            format!("{LOGIN}|sasl.enabled.mechanisms=OAUTHBEARER"),
            "no unsigned tokens",
        ),
        (
            format!(
                "{LOGIN}|listener.name.sasl_plaintext.plain.sasl.server.callback.handler.class=a.Ldap"
            ),
            "cannot honour",
        ),
        (
            format!("{LOGIN}|sasl.enabled.mechanisms=SCRAM-SHA-256|{PEERS}"),
            "sasl.mechanism.inter.broker.protocol",
        ),
        (
            format!("{TLS}|{PEERS}|authorizer.class.name=kafka.security.authorizer.AclAuthorizer"),
            "do not authenticate to each other",
        ),
    ] {
        let error = load(&text).unwrap_err().to_string();
        assert!(error.contains(problem), "{text}: {error}");
    }

    let protocol = |more: &str| {
        load(&format!("{TLS}|{PEERS}|{more}"))
            .unwrap()
            .quorum
            .security
            .server
            .protocol()
            .name()
    };
    assert_eq!(protocol(""), "SSL");
    assert_eq!(
        protocol("listener.security.protocol.map=CONTROLLER:PLAINTEXT"),
        "PLAINTEXT"
    );
    let node = load(&format!(
        "{TLS}|ssl.keystore.password=hunter2|password.encoder.secret=hunter2"
    ))
    .unwrap();
    assert!(!format!("{node:?} {:?}", node.describe()).contains("hunter2"));
}
