//! ACLs, users, stores and identity providers.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::ops::Range;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::ensure;
use doppel_harness::security::{Authority, Listener, Subject, TokenEndpoint};
use doppel_net::admin::CreateMirror;
use doppel_runtime::limits::*;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::*;
use serde_json::json;

use super::*;
use crate::authorization::site::{can_log_in, guarded};
use crate::rig::calls::text;
use crate::rig::{DOPPEL, eventually, run, scratch_dir};

/// Kafka's codes for a topic, a literal name, reading and allowing.
const BINDING: [i8; 4] = [2, 3, 3, 3];

fn binding(topic: &str) -> AclCreation {
    (AclCreation::default().with_resource_type(BINDING[0]))
        .with_resource_name(text(topic))
        .with_resource_pattern_type(BINDING[1])
        .with_principal(text("User:a"))
        .with_host(text("*"))
        .with_operation(BINDING[2])
        .with_permission_type(BINDING[3])
}

pub(super) fn allow(wire: &mut Wire, topics: impl IntoIterator<Item = impl ToString>) -> i16 {
    let creations = Vec::from_iter(topics.into_iter().map(|it| binding(&it.to_string())));
    let count = creations.len();
    let results = wire
        .call(3, &CreateAclsRequest::default().with_creations(creations))
        .results;
    sole_code(count, results.iter().map(|it| it.error_code))
}

/// With one filter for each topic, or else one for all.
fn revoke(wire: &mut Wire, topics: impl IntoIterator<Item = Option<usize>>) -> i16 {
    let filters = Vec::from_iter(topics.into_iter().map(|topic| {
        (DeleteAclsFilter::default().with_resource_type_filter(BINDING[0]))
            .with_resource_name_filter(topic.map(|it| text(&it.to_string())))
            .with_pattern_type_filter(BINDING[1])
            .with_principal_filter(None)
            .with_host_filter(None)
            .with_operation(BINDING[2])
            .with_permission_type(BINDING[3])
    }));
    let count = filters.len();
    let results = wire
        .call(3, &DeleteAclsRequest::default().with_filters(filters))
        .filter_results;
    sole_code(count, results.iter().map(|it| it.error_code))
}

fn add_users(wire: &mut Wire, numbers: Range<usize>, salt_bytes: usize) -> i16 {
    let users = numbers.clone().map(|number| {
        (ScramCredentialUpsertion::default().with_name(text(&number.to_string())))
            .with_mechanism(1)
            .with_iterations(4096)
            .with_salt(vec![1; salt_bytes].into())
            .with_salted_password(vec![7; 32].into())
    });
    let request = AlterUserScramCredentialsRequest::default().with_upsertions(users.collect());
    sole_code(
        numbers.len(),
        wire.call(0, &request)
            .results
            .iter()
            .map(|it| it.error_code),
    )
}

/// Lists the topics, with these lines as the client's settings.
fn connect_with(address: &str, folder: &Path, lines: &[&str]) -> Outcome {
    let (file, mut command) = (folder.join("client.properties"), Command::new(DOPPEL));
    std::fs::write(&file, lines.join("\n")).unwrap();
    command.args(["topic", "list", "--bootstrap-server", address]);
    run(command.arg("--command-config").arg(file), "")
}

#[test]
fn bindings_salts_passwords_and_rules_are_taken_up_to_their_sizes() {
    let node = Capped::with(128, guarded);
    let mut wire = node.wire();
    assert_edge(ACL_BYTES, [0, InvalidRequest.code()], |bytes| {
        allow(&mut wire, ["t".repeat(bytes - "User:a*".len())])
    });
    assert_edge(SALT_BYTES, [0, UnacceptableCredential.code()], |bytes| {
        add_users(&mut wire, 0..1, bytes)
    });
    // As `echo` and editors give it.
    assert_command_edge(PASSWORD_BYTES, |bytes| {
        node.cli_with(&["user", "set", "ann"], &("p".repeat(bytes) + "\n"))
    });
    assert!(can_log_in(&node, ("ann", 256, &"p".repeat(PASSWORD_BYTES))));

    let source = Capped::at(128);
    for key in ["acls.include", "acls.exclude"] {
        assert_admin_edge(ACL_RULES, |count| {
            let rules = vec!["TOPIC"; count].join("||");
            let config = json!({ "bootstrap.servers": source.address(), key: rules });
            wire.admin::<CreateMirror>(json!({ "name": format!("{key}{count}"), "config": config }))
        });
    }
}

#[test]
#[ignore = "makes a million bindings"]
fn a_cluster_holds_its_bindings_and_a_request_changes_so_many() {
    let (mut node, refused) = (Capped::with(3072, guarded), InvalidRequest.code());
    let mut wire = node.wire();
    assert_edge(ALTERED_ACLS, [0, refused], |count| {
        allow(&mut wire, 0..count)
    });
    assert_edge(ALTERED_ACLS, [0, refused], |count| {
        revoke(&mut wire, (0..count).map(Some))
    });
    assert_edge(ALTERED_ACLS, [0, refused], |count| {
        assert_eq!([allow(&mut wire, 1..count), allow(&mut wire, [0])], [0; 2]);
        revoke(&mut wire, [None])
    });
    for first in (0..ACLS).step_by(ALTERED_ACLS) {
        assert_eq!(allow(&mut wire, first..first + ALTERED_ACLS), 0);
    }
    node.crash_and_restart();
    let mut wire = node.wire();
    assert_eq!(allow(&mut wire, [ACLS]), PolicyViolation.code());
    assert_eq!(
        [revoke(&mut wire, [Some(0)]), allow(&mut wire, [ACLS])],
        [0; 2]
    );
}

#[test]
#[ignore = "makes 100,000 users"]
fn a_cluster_holds_its_users_and_a_request_or_an_import_takes_so_many() {
    let (mut node, refused) = (Capped::with(768, guarded), PolicyViolation.code());
    let entry = ["salt", "stored_key", "server_key"].map(|it| format!("{it}={}=", "A".repeat(43)));
    let dump = format!(
        "Configs for user-principal '0' are SCRAM-SHA-256={},iterations=4096\n",
        entry.join(",")
    );
    assert_command_edge(USER_DUMP_BYTES, |bytes| {
        node.cli_with(
            &["user", "import"],
            &(dump.clone() + &" ".repeat(bytes - dump.len())),
        )
    });
    let mut wire = node.wire();
    assert_edge(ALTERED_USERS, [0, refused], |count| {
        add_users(&mut wire, 0..count, 24)
    });
    for first in (0..USERS).step_by(ALTERED_USERS) {
        assert_eq!(add_users(&mut wire, first..first + ALTERED_USERS, 24), 0);
    }
    node.crash_and_restart();
    assert_eq!(add_users(&mut node.wire(), USERS..USERS + 1, 24), refused);
}

#[test]
#[ignore = "parses thousands of certificates"]
fn stores_and_a_providers_files_are_read_up_to_their_sizes() {
    let (authority, dir) = (Authority::new().unwrap(), scratch_dir());
    let identity = authority.issue(&Subject::server()).unwrap();
    let tls = Listener::new("TLS", "SSL").presenting(&identity);
    let source = Capped::with(128, |node| node.listener(tls));
    let (address, file) = (source.address_of("TLS"), dir.path().join("file"));
    let pem = std::fs::read_to_string(authority.certificate()).unwrap();
    let padded = |text: &str, bytes: usize| text.to_owned() + &"#".repeat(bytes - text.len());
    let tls = ["security.protocol=SSL", "ssl.truststore.type=PEM"];

    assert_command_edge(STORE_BYTES, |bytes| {
        std::fs::write(&file, padded(&pem, bytes)).unwrap();
        let store = format!("ssl.truststore.location={}", file.display());
        connect_with(&address, dir.path(), &[tls[0], tls[1], &store])
    });
    assert_command_edge(STORE_BYTES, |bytes| {
        std::fs::write(&file, padded("protocol=PLAINTEXT\n", bytes)).unwrap();
        let lines = [
            "config.providers=file",
            "config.providers.file.class=org.apache.kafka.common.config.provider.FileConfigProvider",
            &format!("security.protocol=${{file:{}:protocol}}", file.display()),
        ];
        connect_with(source.address(), dir.path(), &lines)
    });

    // As many whole certificates as fit, and one more.
    let (node, mut counts) = (
        Capped::at(256),
        (2 * STORE_BYTES - "SSL".len()) / pem.len()..,
    );
    assert_admin_edge(2 * STORE_BYTES, |bytes| {
        let config = json!({
            "bootstrap.servers": address,
            "security.protocol": "SSL",
            "ssl.truststore.certificates": pem.repeat(counts.next().unwrap()),
        });
        (node.wire())
            .admin::<CreateMirror>(json!({ "name": format!("m{bytes}"), "config": config }))
    });
}

/// Logs in with a token from an identity provider that gives this answer, or none.
pub(super) fn log_in_through(answer: impl FnOnce(&TokenEndpoint) -> Option<String>) -> Outcome {
    let (issuer, dir) = (TokenEndpoint::start().unwrap(), scratch_dir());
    let listener = Listener::new("OAUTH", "SASL_PLAINTEXT").oauth(&issuer);
    let node = Capped::with(128, |node| node.listener(listener));
    let (provider, answer) = (TcpListener::bind("127.0.0.1:0").unwrap(), answer(&issuer));
    let url = format!("http://{}/token", provider.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in provider.incoming().flatten() {
            let mut lines = BufReader::new(client.try_clone().unwrap())
                .lines()
                .map_while(Result::ok);
            lines.find(String::is_empty);
            if let Some(body) = &answer {
                _ = write!(
                    client,
                    "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}",
                    body.len()
                );
            }
            lines.for_each(drop);
        }
    });
    let lines = [
        "security.protocol=SASL_PLAINTEXT",
        "sasl.mechanism=OAUTHBEARER",
        "sasl.oauthbearer.client.id=ann",
        "sasl.oauthbearer.client.secret=secret",
        &format!("sasl.oauthbearer.token.endpoint.url={url}"),
    ];
    connect_with(&node.address_of("OAUTH"), dir.path(), &lines)
}

#[test]
fn an_identity_providers_answer_is_read_up_to_its_size() {
    assert_command_edge(IDENTITY_PROVIDER_BYTES, |bytes| {
        log_in_through(|issuer| {
            let token = issuer.mint("ann", Duration::from_secs(3600), None).unwrap();
            let body = json!({ "access_token": token }).to_string();
            Some(" ".repeat(bytes - body.len()) + &body)
        })
    });
}

#[test]
#[ignore = "starts 18 nodes"]
fn a_binding_passes_through_so_many_mirrors() {
    let start = || {
        Capped::with(128, |node| {
            guarded(node).set("mirror.metadata.refresh.interval.ms", 1000)
        })
    };
    let mut chain = vec![start()];
    chain[0].wire().create_topic("t", 1);
    assert_eq!(allow(&mut chain[0].wire(), ["t"]), 0);
    for mirrors in 1..=ROUTE_CLUSTERS + 1 {
        let node = start();
        node.mirror("dr", chain[mirrors - 1].address(), "t");
        let (line, expected) = match mirrors <= ROUTE_CLUSTERS {
            true => ("acl list", "User:a".to_owned()),
            false => ("mirror list --json", format!("{ROUTE_CLUSTERS} mirrors")),
        };
        eventually("the sync has come to the binding", || {
            let shown = node.cli(line).succeeds().stdout;
            ensure!(shown.contains(&expected), "{shown}");
            Ok(())
        });
        chain.push(node);
    }
    let last = chain[ROUTE_CLUSTERS + 1].cli("acl list").succeeds();
    assert!(!last.stdout.contains("User:a"));
}
