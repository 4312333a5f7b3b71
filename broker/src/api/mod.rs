//! The APIs that the node serves, one file each, and the table that leads to them.

mod admin;
mod alter_configs;
mod api_versions;
mod create_topics;
mod describe_cluster;
mod describe_configs;
mod fetch;
mod find_coordinator;
mod init_producer_id;
mod list_offsets;
pub(crate) mod lookup;
mod metadata;
mod offset_for_leader_epoch;
mod produce;

use std::ops::RangeInclusive;
use std::rc::Rc;

use bytes::Bytes;
use doppel_net::{FrameError, Guarded, RequestHead, WireError, api_name, decode, encode_response};
use doppel_runtime::limits::STRING_BYTES;
use futures::future::LocalBoxFuture;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{Request, StrBytes};

use self::fetch::Session;
use crate::shard::Shard;

/// What ApiVersions advertises, apart from the admin calls.
const APIS: [(ApiKey, RangeInclusive<i16>); 13] = [
    (ApiKey::Produce, 0..=13),
    (ApiKey::Fetch, 4..=18),
    (ApiKey::ListOffsets, 1..=10),
    (ApiKey::Metadata, 0..=13),
    (ApiKey::FindCoordinator, 0..=6),
    (ApiKey::ApiVersions, 0..=4),
    (ApiKey::CreateTopics, 2..=7),
    (ApiKey::InitProducerId, 0..=5),
    (ApiKey::OffsetForLeaderEpoch, 2..=4),
    (ApiKey::DescribeConfigs, 1..=4),
    (ApiKey::AlterConfigs, 0..=2),
    (ApiKey::IncrementalAlterConfigs, 0..=1),
    (ApiKey::DescribeCluster, 0..=2),
];

/// Why a connection is closed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Closing {
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error("a request or its response is malformed: {0}")]
    Wire(#[from] WireError),
    #[error("it sent version {version} of {}, which this node does not serve", api_name(*api_key))]
    Unsupported { api_key: i16, version: i16 },
    #[error("a Produce with acks=0 failed, and closing is the only way to say so: {0}")]
    Unacknowledged(String),
    #[error("it was idle for connections.max.idle.ms")]
    Idle,
}

/// What the node keeps for one connection.
pub(crate) struct Client {
    pub(crate) shard: Rc<Shard>,
    /// A session lives with its connection, which bounds their number. A client that reconnects
    /// is told that its session is gone, and starts another.
    session: Option<Session>,
}

impl Client {
    pub(crate) fn new(shard: Rc<Shard>) -> Self {
        Self {
            shard,
            session: None,
        }
    }
}

/// A response's frame, in pieces. There are none for a request that gets no response.
pub(crate) enum Reply {
    Now(Vec<Bytes>),
    /// The request has taken effect, and its response waits for the disk.
    Later {
        frame: LocalBoxFuture<'static, Result<Vec<Bytes>, Closing>>,
        /// The topics and partitions that it keeps in memory meanwhile.
        entries: usize,
    },
}

/// Whether a request may be served while the responses to earlier ones wait for the disk.
pub(crate) fn overlaps(head: &RequestHead) -> bool {
    head.api_key == ApiKey::Produce as i16
}

pub(crate) async fn answer(
    client: &mut Client,
    head: &RequestHead,
    body: Bytes,
) -> Result<Reply, Closing> {
    let (api_key, version) = (head.api_key, head.version);
    let unsupported = Closing::Unsupported { api_key, version };
    let shard = &*client.shard;
    let Some((api, versions)) = APIS.iter().find(|(api, _)| *api as i16 == api_key) else {
        let response = admin::answer(shard, head, body).await;
        return response
            .map(|frame| Reply::Now(vec![frame]))
            .ok_or(unsupported);
    };
    let frame = match api {
        ApiKey::ApiVersions if !versions.contains(&version) => {
            Ok(vec![api_versions::too_new(head)?])
        }
        _ if !versions.contains(&version) => Err(unsupported),
        ApiKey::Produce => return produce::answer(shard, head, body).await,
        ApiKey::Fetch => {
            Ok(fetch::answer(shard, &mut client.session, head, decode(body, version)?).await)
        }
        ApiKey::ListOffsets => exchange(shard, head, body, list_offsets::answer).await,
        ApiKey::Metadata => exchange(shard, head, body, metadata::answer).await,
        ApiKey::FindCoordinator => exchange(shard, head, body, find_coordinator::answer).await,
        ApiKey::ApiVersions => exchange(shard, head, body, api_versions::answer).await,
        ApiKey::CreateTopics => exchange(shard, head, body, create_topics::answer).await,
        ApiKey::InitProducerId => exchange(shard, head, body, init_producer_id::answer).await,
        ApiKey::OffsetForLeaderEpoch => {
            exchange(shard, head, body, offset_for_leader_epoch::answer).await
        }
        ApiKey::DescribeConfigs => exchange(shard, head, body, describe_configs::answer).await,
        ApiKey::AlterConfigs => exchange(shard, head, body, alter_configs::replace).await,
        ApiKey::IncrementalAlterConfigs => exchange(shard, head, body, alter_configs::edit).await,
        ApiKey::DescribeCluster => exchange(shard, head, body, describe_cluster::answer).await,
        _ => Err(unsupported),
    };
    frame.map(Reply::Now)
}

async fn exchange<R: Request + Guarded>(
    shard: &Shard,
    head: &RequestHead,
    body: Bytes,
    answer: impl AsyncFnOnce(&Shard, R, i16) -> R::Response,
) -> Result<Vec<Bytes>, Closing> {
    let response = answer(shard, decode(body, head.version)?, head.version).await;
    Ok(vec![encode_response(
        head.correlation_id,
        head.version,
        &response,
    )?])
}

fn text(text: impl ToString) -> StrBytes {
    StrBytes::from_string(text.to_string())
}

/// An error message, cut to what the oldest versions can carry. It may quote a client's own text.
fn message(cause: impl ToString) -> Option<StrBytes> {
    let mut cause = cause.to_string();
    cause.truncate(cause.floor_char_boundary(STRING_BYTES));
    Some(StrBytes::from_string(cause))
}
