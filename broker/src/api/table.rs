//! What ApiVersions advertises and docs/compatibility.md lists, apart from the private calls.

use std::ops::RangeInclusive;

use bytes::Bytes;
use doppel_net::{RequestHead, decode};
use futures::future::LocalBoxFuture;
use kafka_protocol::messages::ApiKey;

use super::{
    Access, Client, Closing, Reply, admin, api_versions, delete_records, describe_cluster, fetch,
    find_coordinator, groups, list_offsets, metadata, offset_for_leader_epoch, produce,
    transactions, unregister_broker, update_features,
};
use crate::quotas::Metered;

pub(super) type Served<'a> = LocalBoxFuture<'a, Result<Reply, Closing>>;

pub(super) struct Api {
    pub(super) key: ApiKey,
    pub(super) versions: RangeInclusive<i16>,
    /// For the manual.
    #[cfg(test)]
    pub(super) note: &'static str,
    pub(super) serve: for<'a> fn(&'a mut Client, &'a RequestHead, Bytes) -> Served<'a>,
}

/// An API whose `answer` takes the [`super::Caller`] and the request, and gives the response. Its request
/// must have a [`super::Rule`].
macro_rules! api {
    ($key:ident, $versions:expr, $answer:path, $note:literal) => {
        api! {
            $key, $versions,
            ruled |client, head, body| Box::pin($crate::api::exchange(client, head, body, $answer)),
            $note
        }
    };
    ($key:ident, $versions:expr, serve $serve:expr, $note:literal) => {{
        let key = kafka_protocol::messages::ApiKey::$key;
        assert!($crate::api::rules::is_exempt(key), "the API needs a rule");
        api!($key, $versions, ruled $serve, $note)
    }};
    ($key:ident, $versions:expr, ruled $serve:expr, $note:literal) => {
        $crate::api::table::Api {
            key: kafka_protocol::messages::ApiKey::$key,
            versions: $versions,
            #[cfg(test)]
            note: $note,
            serve: $serve,
        }
    };
}
pub(super) use api;

#[rustfmt::skip]
const APIS: &[Api] = &[
    api!(Produce, 0..=13, serve serve_produce,
        "As on Kafka 4, v0 to v2 are advertised for librdkafka's sake, and close the connection."),
    api!(Fetch, 4..=18, serve serve_fetch, ""),
    api!(ListOffsets, 1..=10, list_offsets::answer, ""),
    api!(Metadata, 0..=13, metadata::answer, ""),
    api!(FindCoordinator, 0..=6, find_coordinator::answer, ""),
    api!(ApiVersions, 0..=4, api_versions::answer,
        "It also lists the [admin calls](admin-protocol.md)."),
    api!(SaslHandshake, 0..=1, serve |client, head, body| Box::pin(super::sasl::handshake(client, head, body)), ""),
    api!(SaslAuthenticate, 0..=2, serve |client, head, body| Box::pin(super::sasl::authenticate(client, head, body)), ""),
    api!(OffsetForLeaderEpoch, 2..=4, offset_for_leader_epoch::answer, ""),
    api!(UpdateFeatures, 0..=2, update_features::answer, "A level can only be raised."),
    api!(UnregisterBroker, 0..=0, unregister_broker::answer,
        "The node must be down, hold no replica, and not be a voter."),
    api!(DescribeCluster, 0..=2, describe_cluster::answer, ""),
    api!(DescribeQuorum, 0..=2, super::describe_quorum::answer,
        "Any node answers. Offsets count the entries of the [metadata log](quorum.md)."),
];

pub(super) fn apis() -> impl Iterator<Item = &'static Api> {
    let tables = [
        APIS,
        groups::APIS,
        super::share::APIS,
        transactions::APIS,
        delete_records::APIS,
        admin::APIS,
    ];
    tables.into_iter().flatten()
}

fn serve_produce<'a>(client: &'a mut Client, head: &'a RequestHead, body: Bytes) -> Served<'a> {
    client.quotas.spend(Metered::ProducedBytes, body.len());
    let throttle_time_ms = client.quotas.throttle_time_ms();
    Box::pin(async move {
        let access = Access::of(client, head);
        produce::answer(&client.shard, &access, head, body, throttle_time_ms).await
    })
}

fn serve_fetch<'a>(client: &'a mut Client, head: &'a RequestHead, body: Bytes) -> Served<'a> {
    Box::pin(async move {
        let request = decode(body, head.version)?;
        Ok(fetch::answer(client, head, request).await)
    })
}
