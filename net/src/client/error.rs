//! What can go wrong for a client, each with its cause and remedy on one line.

use std::ops::RangeInclusive;
use std::time::Duration;

use doppel_runtime::NodeId;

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
        "{address} does not speak Kafka: it answered with {protocol}; use the port of a broker's PLAINTEXT listener"
    )]
    NotKafka {
        address: String,
        protocol: &'static str,
    },
    #[error(
        "{address} accepted the connection but was silent for {after:?}, so it is overloaded or does not speak Kafka; check that this is a broker's PLAINTEXT listener"
    )]
    Silent { address: String, after: Duration },
    #[error(
        "{address} closed the connection at once, so it is restarting, waits for its cluster's other voters, or does not speak Kafka; check that this is a broker's PLAINTEXT listener"
    )]
    ClosedAtOnce { address: String },
    #[error("{} to {address} timed out after {after:?}; check the broker's load and the network", api_name(*.api_key))]
    TimedOut {
        address: String,
        api_key: i16,
        after: Duration,
    },
    #[error(
        "lost the connection to {address}: {cause}; check that the broker is running and needs no authentication"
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
                | Self::TimedOut { .. }
                | Self::Disconnected { .. }
                | Self::UnknownBroker(_)
        )
    }
}

fn versions(range: Option<&RangeInclusive<i16>>) -> String {
    match range {
        Some(range) => format!("versions {} to {}", range.start(), range.end()),
        None => "no version".to_owned(),
    }
}
