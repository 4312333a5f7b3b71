//! The APIs that the node serves, one file each, and the table that leads to them.

mod access;
pub(crate) mod admin;
mod api_versions;
mod audit;
#[cfg(test)]
mod compatibility;
mod delete_records;
mod describe_cluster;
mod describe_quorum;
mod fetch;
mod find_coordinator;
mod groups;
mod leader_hints;
mod list_offsets;
pub(crate) mod lookup;
mod metadata;
mod nodes;
mod offset_for_leader_epoch;
mod private;
mod produce;
mod rules;
mod sasl;
mod share;
mod table;
mod throttled;
mod traffic;
mod transactions;
mod unregister_broker;
mod update_features;

use std::net::SocketAddr;
use std::rc::Rc;

use bytes::Bytes;
use doppel_cluster::Operation::ClusterAction;
use doppel_net::{FrameError, Guarded, RequestHead, WireError, api_name, decode, encode_response};
use doppel_runtime::limits::STRING_BYTES;
use doppel_security::Principal;
use futures::future::LocalBoxFuture;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{Request, StrBytes};

use self::access::{Access, Resource};
pub(crate) use self::fetch::Unsent;
use self::fetch::{Held, Session};
use self::rules::Rule;
pub(crate) use self::sasl::answer_bare_token;
pub(crate) use self::share::ReadHighWatermarks;
use self::throttled::Throttled;
pub(crate) use self::traffic::{RequestKind, Traffic, TrafficFigures};
use crate::quotas::ClientQuotas;
use crate::shard::Shard;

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
    #[error("TLS failed: {0}")]
    Tls(#[from] doppel_security::tls::TlsError),
    #[error("it speaks TLS, and this listener does not; check its security.protocol and the port")]
    NotTls,
    #[error("it speaks HTTP; the metrics and the status page are on the port of http.listener")]
    Http,
    #[error("{0}")]
    Unauthenticated(String),
}

/// What the node keeps for one connection.
pub(crate) struct Client {
    pub(crate) shard: Rc<Shard>,
    pub(crate) quotas: ClientQuotas,
    peer: SocketAddr,
    /// Its index in the settings.
    listener: usize,
    stage: sasl::Stage,
    principal: Principal,
    /// A session lives with its connection, which bounds their number. A client that reconnects
    /// is told that its session is gone, and starts another.
    session: Option<Session>,
    share_sessions: share::Sessions,
    /// Whether its last Fetch was that of one of the cluster's nodes.
    is_member: bool,
}

impl Client {
    fn listener(&self) -> &doppel_cluster::Listener {
        &self.shard.node.settings.listeners[self.listener]
    }

    /// For a request that it has just been served.
    pub(crate) fn kind_of(&self, head: &RequestHead) -> RequestKind {
        RequestKind::of(head.api_key, self.is_member)
    }

    /// `principal` is the one that TLS has given it.
    pub(crate) fn new(
        shard: Rc<Shard>,
        peer: SocketAddr,
        listener: usize,
        principal: Principal,
    ) -> Self {
        Self {
            stage: sasl::Stage::first(
                shard.node.settings.listeners[listener]
                    .security
                    .sasl
                    .is_some(),
            ),
            listener,
            quotas: ClientQuotas::new(shard.node.quotas.clone()),
            shard,
            peer,
            principal,
            session: None,
            share_sessions: share::Sessions::default(),
            is_member: false,
        }
    }
}

/// Where a request came from.
#[derive(Clone, Copy)]
struct Caller<'a> {
    /// The connection's.
    shard: &'a Rc<Shard>,
    version: i16,
    client_id: &'a str,
    /// It has the principal and its host.
    access: &'a Access<'a>,
    quotas: &'a ClientQuotas,
}

/// A response's frame, in pieces. There are none for a request that gets no response.
pub(crate) enum Reply {
    Now(Vec<Bytes>),
    /// It counts as unsent until it has been written.
    Records(Vec<Bytes>, Held),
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

/// Whether it is a request for nodes and operators, and comes from one, so that no quota covers it.
fn is_between_nodes(client: &Client, head: &RequestHead) -> bool {
    let is_for_nodes = head.api_key == ApiKey::WriteTxnMarkers as i16
        || (head.api_key == ApiKey::AddPartitionsToTxn as i16 && head.version >= 4);
    is_for_nodes && Access::of(client, head).allows(ClusterAction, Resource::Cluster)
}

pub(crate) async fn answer(
    client: &mut Client,
    head: &RequestHead,
    body: Bytes,
) -> Result<Reply, Closing> {
    client.stage.admit(head.api_key)?;
    // Another node's time is no client's.
    if (head.api_key == ApiKey::Fetch as i16 && client.is_member) || is_between_nodes(client, head)
    {
        return dispatch(client, head, body).await;
    }
    let follow =
        |image: &_| (client.quotas).follow(image, client.principal.name(), &head.client_id);
    client.shard.with_image(follow);
    client.quotas.timed()(dispatch(client, head, body)).await
}

async fn dispatch(client: &mut Client, head: &RequestHead, body: Bytes) -> Result<Reply, Closing> {
    let (api_key, version) = (head.api_key, head.version);
    let unsupported = Closing::Unsupported { api_key, version };
    match table::apis().find(|api| api.key as i16 == api_key) {
        Some(api) if api.versions.contains(&version) => (api.serve)(client, head, body).await,
        Some(api) if api.key == ApiKey::ApiVersions => {
            Ok(Reply::Now(vec![api_versions::too_new(head)?]))
        }
        Some(_) => Err(unsupported),
        None => {
            let access = Access::of(client, head);
            let frame = private::answer(&access, head, body).await;
            Ok(Reply::Now(vec![frame.ok_or(unsupported)?]))
        }
    }
}

async fn exchange<R: Request<Response: Throttled> + Guarded + Rule>(
    client: &Client,
    head: &RequestHead,
    body: Bytes,
    answer: impl AsyncFnOnce(Caller<'_>, R) -> R::Response,
) -> Result<Reply, Closing> {
    let access = Access::of(client, head);
    let caller = Caller {
        shard: &client.shard,
        version: head.version,
        client_id: &head.client_id,
        access: &access,
        quotas: &client.quotas,
    };
    let request = decode(body, head.version)?;
    let answer = async move |request| answer(caller, request).await;
    let mut response = match access.rights.are_restricted() {
        true => Box::pin(R::apply(&access, request, answer)).await,
        false => answer(request).await,
    };
    response.set_throttle_time_ms(client.quotas.throttle_time_ms());
    let frame = encode_response(head.correlation_id, head.version, &response)?;
    Ok(Reply::Now(vec![frame]))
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
