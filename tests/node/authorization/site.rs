//! A node with an authorizer. Clients of its plain listener are super users, and guests log in on another.

use std::ops::{Deref, DerefMut};
use std::process::Command;

use doppel_harness::NodeBuilder;
use doppel_harness::security::Listener;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};

use crate::rig::calls::text;
use crate::rig::{DOPPEL, Doppel, Outcome, Wire, run};

const GUESTS: &str = "GUESTS";
/// They log in with PLAIN.
const USERS: [(&str, &str); 2] = [("alice", "alice-secret"), ("bob", "bob-secret")];

pub struct Site(Doppel);

pub fn guarded(node: NodeBuilder) -> NodeBuilder {
    node.listener(
        Listener::new(GUESTS, "SASL_PLAINTEXT")
            .plain(&USERS)
            .scram(),
    )
    .set(
        "authorizer.class.name",
        "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    )
    .set("super.users", "User:ANONYMOUS")
    .set("connection.failed.authentication.delay.ms", 0)
}

pub fn stranger(node: &Doppel) -> Wire {
    Wire::connect(&node.address_of(GUESTS))
}

#[track_caller]
pub fn guest(node: &Doppel, user: &str) -> Wire {
    let mut wire = stranger(node);
    wire.call(
        1,
        &SaslHandshakeRequest::default().with_mechanism(text("PLAIN")),
    );
    let login = SaslAuthenticateRequest::default()
        .with_auth_bytes(format!("\0{user}\0{user}-secret").into());
    assert_eq!(wire.call(1, &login).error_code, 0);
    wire
}

fn cli_with_login(
    node: &Doppel,
    [mechanism, user, password]: [&str; 3],
    line: &str,
    input: &str,
) -> Outcome {
    let file = tempfile::NamedTempFile::new().unwrap();
    let login =
        format!("sasl.mechanism={mechanism}\nsasl.username={user}\nsasl.password={password}");
    std::fs::write(&file, format!("security.protocol=SASL_PLAINTEXT\n{login}")).unwrap();
    let mut command = Command::new(DOPPEL);
    command
        .args(line.split(' '))
        .args(["--bootstrap-server", &node.address_of(GUESTS)]);
    run(command.arg("--command-config").arg(file.path()), input)
}

#[track_caller]
pub fn cli_as(node: &Doppel, user: &str, line: &str, input: &str) -> Outcome {
    cli_with_login(
        node,
        ["PLAIN", user, &format!("{user}-secret")],
        line,
        input,
    )
}

/// With the SCRAM of so many bits.
pub fn can_log_in(node: &Doppel, (user, bits, password): (&str, u16, &str)) -> bool {
    let login = [&format!("SCRAM-SHA-{bits}"), user, password];
    cli_with_login(node, login, "topic list", "").status == Some(0)
}

impl Site {
    pub fn start() -> Self {
        Self::start_with(|node| node)
    }

    pub fn start_with(adjust: impl FnOnce(NodeBuilder) -> NodeBuilder) -> Self {
        Self(Doppel::start_with(|node| {
            adjust(guarded(node).set("shards", 1))
        }))
    }

    pub fn can_log_in(&self, login: (&str, u16, &str)) -> bool {
        can_log_in(self, login)
    }
}

impl Deref for Site {
    type Target = Doppel;

    fn deref(&self) -> &Doppel {
        &self.0
    }
}

impl DerefMut for Site {
    fn deref_mut(&mut self) -> &mut Doppel {
        &mut self.0
    }
}
