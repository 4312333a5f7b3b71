//! What each API requires of its caller, with the codes and the order of checks of Kafka 4.1.
//!
//! A rule stands around its API's handler. It takes out of the request what is not allowed, answers
//! for that part, and takes out of the response what may not be seen. It runs only for a caller whom
//! ACLs restrict, and no API gets into the table without one.

mod cluster;
mod configs;
mod groups;
mod offsets;
mod partitions;
pub(super) mod private;
mod security;
mod share;
mod topics;
mod transactions;

use doppel_replica::Refused;
use doppel_runtime::yield_if_needed;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Request;

use super::access::Access;

pub(super) trait Rule: Request {
    async fn apply(
        access: &Access<'_>,
        request: Self,
        answer: impl AsyncFnOnce(Self) -> Self::Response,
    ) -> Self::Response;
}

/// Whether an API may have a handler that no [`Rule`] stands around. Those that move records check each topic
/// where they look it up, and the other two come before there is a principal.
pub(super) const fn is_exempt(key: ApiKey) -> bool {
    use ApiKey::{Fetch, Produce, SaslAuthenticate, SaslHandshake, ShareAcknowledge, ShareFetch};
    matches!(
        key,
        Produce | Fetch | ShareFetch | ShareAcknowledge | SaslHandshake | SaslAuthenticate
    )
}

macro_rules! rule {
    ($kind:ty, |$access:pat_param, $request:pat_param, $answer:pat_param| $body:expr) => {
        impl $crate::api::rules::Rule for $kind {
            async fn apply(
                $access: &$crate::api::access::Access<'_>,
                $request: Self,
                $answer: impl AsyncFnOnce(Self) -> Self::Response,
            ) -> Self::Response {
                $body
            }
        }
    };
}
use rule;

/// A rule that needs one right on the cluster, with the response to a request that lacks it.
macro_rules! on_cluster {
    ($kind:ty, $operation:ident, |$request:pat_param, $version:pat_param, $refused:ident| $refusal:expr) => {
        $crate::api::rules::rule!($kind, |access, request, answer| {
            let cluster = $crate::api::access::Resource::Cluster;
            match access.check(doppel_cluster::Operation::$operation, cluster) {
                Ok(()) => answer(request).await,
                Err($refused) => {
                    let ($request, $version) = (request, access.version);
                    $refusal
                }
            }
        });
    };
}
use on_cluster;

/// Takes the entries that fail a check out of a request.
async fn withhold<T>(
    entries: &mut Vec<T>,
    check: impl Fn(&T) -> Result<(), Refused>,
) -> Vec<(T, Refused)> {
    let mut withheld = Vec::new();
    for entry in std::mem::take(entries) {
        match check(&entry) {
            Ok(()) => entries.push(entry),
            Err(refused) => withheld.push((entry, refused)),
        }
        yield_if_needed().await;
    }
    withheld
}
