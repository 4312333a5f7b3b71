//! What can go wrong for a client, each with its cause and remedy on one line.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use doppel_runtime::NodeId;
use doppel_security::sasl::Mechanism;
use doppel_security::tls::TlsError;

use crate::admin::AdminError;
use crate::{WireError, api_name, error_name, printable};

/// Why a call failed. An `address` has passed the syntax check, so it is safe to print, except in
/// `BadAddress`.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ClientError {
    #[error(
        "{address:?} is not a broker address: {problem}; write HOST:PORT, such as localhost:9092"
    )]
    BadAddress {
        address: String,
        problem: &'static str,
    },
    #[error(
        "cannot find the host of {address} ({cause}); check its spelling and this machine's DNS"
    )]
    UnknownHost { address: String, cause: String },
    #[error(
        "{address} refused the connection; check that the broker is running and listens on that port"
    )]
    ConnectionRefused { address: String },
    #[error(
        "connecting to {address} timed out after {after:?}; check the address and any firewall on the way"
    )]
    ConnectTimedOut { address: String, after: Duration },
    #[error("cannot connect to {address}: {cause}; check the address and the network")]
    ConnectFailed { address: String, cause: String },
    #[error(
        "{address} does not speak Kafka: it answered with {protocol}; use the port of a broker's listener"
    )]
    NotKafka {
        address: String,
        protocol: &'static str,
    },
    #[error(
        "{address} accepted the connection but was silent for {after:?}, so it is overloaded or does not speak Kafka; check that this is a broker's listener, and security.protocol"
    )]
    Silent { address: String, after: Duration },
    #[error(
        "{address} closed the connection at once, so it is restarting, waits for its cluster's other voters, or does not speak Kafka; check that this is a broker's listener, and security.protocol"
    )]
    ClosedAtOnce { address: String },
    #[error(
        "{address} speaks TLS, and this connection is plain text; set security.protocol to SSL or SASL_SSL, with a trust store"
    )]
    WantsTls { address: String },
    #[error(
        "{address} speaks Kafka in plain text, and this connection is TLS; use the port of a TLS listener, or change security.protocol"
    )]
    NoTls { address: String },
    #[error("TLS with {address} failed: {cause}")]
    Tls { address: String, cause: TlsError },
    #[error(
        "{address} closed the connection right after the TLS handshake, so it wants a client certificate, has refused ours or is restarting; check ssl.keystore.location, and see its log"
    )]
    ClosedAfterTls { address: String },
    #[error("{address} needs a login, with one of {}; set security.protocol to SASL_SSL or SASL_PLAINTEXT, with sasl.mechanism and credentials", printable(.theirs))]
    WantsSasl { address: String, theirs: String },
    #[error(
        "{address} is not a SASL listener; use the port of one, or change security.protocol to SSL or PLAINTEXT"
    )]
    NoSasl { address: String },
    #[error("{address} has not enabled the mechanism {mechanism}; set sasl.mechanism to one of {}", printable(.theirs))]
    NoMechanism {
        address: String,
        mechanism: Mechanism,
        theirs: String,
    },
    #[error("{address} refused the {mechanism} login ({}); check {}", printable(.message), credentials(*.mechanism))]
    LoginRefused {
        address: String,
        mechanism: Mechanism,
        message: String,
    },
    #[error("cannot log in to {address} with {mechanism}: {}", printable(.cause))]
    LoginFailed {
        address: String,
        mechanism: Mechanism,
        cause: String,
    },
    #[error("{0}")]
    Credentials(Arc<str>),
    #[error("{} to {address} timed out after {after:?}; check the broker's load and the network", api_name(*.api_key))]
    TimedOut {
        address: String,
        api_key: i16,
        after: Duration,
    },
    #[error(
        "lost the connection to {address}: {cause}; check that the broker is running, and see its log"
    )]
    Disconnected { address: String, cause: String },
    #[error("{address} sent a malformed {} response: {cause}; check the broker and any proxy before it", api_name(*.api_key))]
    Malformed {
        address: String,
        api_key: i16,
        cause: WireError,
    },
    #[error(
        "{address} sent a response of {size} bytes, and the limit is {limit}; ask for fewer topics at once"
    )]
    Oversized {
        address: String,
        size: usize,
        limit: usize,
    },
    #[error("cannot send {} to {address}: {cause}", api_name(*.api_key))]
    BadRequest {
        address: String,
        api_key: i16,
        cause: WireError,
    },
    #[error(
        "{address} supports {} of {}, and doppel needs one of {}; use a broker that is compatible with Kafka 2.1 or later, or a newer doppel",
        versions(.theirs.as_ref()), api_name(*.api_key), versions(Some(.ours))
    )]
    Unsupported {
        address: String,
        api_key: i16,
        ours: RangeInclusive<i16>,
        theirs: Option<RangeInclusive<i16>>,
    },
    #[error(
        "{address} is a Kafka broker but not doppel, so it has no mirrors; point --bootstrap-server at a doppel node"
    )]
    NotDoppel { address: String },
    #[error("{}", printable(&.0.message))]
    Admin(AdminError),
    #[error("{address} answered {} with {}; see that broker's log", api_name(*.api_key), error_name(*.code))]
    Broker {
        address: String,
        api_key: i16,
        code: i16,
    },
    #[error(
        "{address} reports no cluster ID; wait until it has started, or use a broker that has one"
    )]
    NoClusterId { address: String },
    #[error(
        "{address} belongs to cluster {}, not to the expected cluster {}; check the address, and whether the cluster was rebuilt",
        printable(.found), printable(.expected)
    )]
    WrongCluster {
        address: String,
        expected: String,
        found: String,
    },
    #[error("broker {0} is not among the cluster's live brokers; check that it is running")]
    UnknownBroker(NodeId),
}

impl ClientError {
    /// Whether the broker could not be reached or went away, so that waiting may be all it takes.
    pub fn is_unreachable(&self) -> bool {
        matches!(
            self,
            Self::UnknownHost { .. }
                | Self::ConnectionRefused { .. }
                | Self::ConnectTimedOut { .. }
                | Self::ConnectFailed { .. }
                | Self::Silent { .. }
                | Self::ClosedAtOnce { .. }
                | Self::ClosedAfterTls { .. }
                | Self::TimedOut { .. }
                | Self::Disconnected { .. }
                | Self::UnknownBroker(_)
        )
    }
}

fn credentials(mechanism: Mechanism) -> &'static str {
    match mechanism {
        Mechanism::Plain | Mechanism::Scram(_) => "the user name and the password",
        Mechanism::OAuthBearer => "the token's issuer, audience and scope",
        Mechanism::Gssapi => "the principal, the service name and the clocks",
    }
}

fn versions(range: Option<&RangeInclusive<i16>>) -> String {
    match range {
        Some(range) => format!("versions {} to {}", range.start(), range.end()),
        None => "no version".to_owned(),
    }
}
