//! Accepts clients, and deals them round the shards.

use std::cell::RefCell;
use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use doppel_cluster::{Endpoint, Listener};
use doppel_runtime::limits::UNACCEPTED_CONNECTIONS;
use doppel_runtime::{Network, TokioNetwork};
use doppel_security::ServerSecurity;
use futures::{Stream, StreamExt, stream};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use super::Control;
use crate::node::Node;
use crate::{ServeError, connection};

/// The pause after `accept` fails, which it would otherwise do again at once.
pub(crate) const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// Binds the host's first address, IPv4 before IPv6 as in Kafka. `key` is the setting that named it.
pub(crate) async fn bind(
    endpoint: &Endpoint,
    key: &'static str,
) -> Result<(TcpListener, SocketAddr), ServeError> {
    let failed = |error: io::Error| match error.kind() {
        io::ErrorKind::AddrInUse => ServeError::PortTaken(endpoint.clone(), key),
        _ => ServeError::Listen(endpoint.clone(), key, error),
    };
    let found = tokio::net::lookup_host((endpoint.bind_host(), endpoint.port)).await;
    let addresses = found.map_err(failed)?;
    let address = addresses.min_by_key(SocketAddr::is_ipv6);
    let address = address.ok_or_else(|| failed(io::ErrorKind::AddrNotAvailable.into()))?;
    let listen = || {
        let socket = if address.is_ipv6() {
            TcpSocket::new_v6()?
        } else {
            TcpSocket::new_v4()?
        };
        // Without SO_REUSEPORT, so that a port that is taken is an error.
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let listener = socket.listen(UNACCEPTED_CONNECTIONS)?;
        let bound = listener.local_addr()?;
        Ok((listener, bound))
    };
    listen().map_err(failed)
}

pub(crate) fn warn_if_open(what: &str, address: SocketAddr, security: &ServerSecurity) {
    if security.is_open() && !address.ip().to_canonical().is_loopback() {
        tracing::warn!(
            "{what} on {address} is open: whoever can reach it gets in without a login or a certificate; give it SASL or \
             ssl.client.auth=required, or keep it behind a firewall"
        );
    }
}

/// The sockets of a node's listeners, in the order of its settings.
pub(crate) struct Listeners(Vec<(TcpListener, SocketAddr)>);

impl Listeners {
    pub(crate) async fn bind(wanted: &[Listener]) -> Result<Self, ServeError> {
        let mut all = Vec::new();
        for listener in wanted {
            let (_, address) = all.push_mut(bind(&listener.bind, "listeners").await?);
            warn_if_open(
                &format!("listener {}", listener.name),
                *address,
                &listener.security,
            );
        }
        Ok(Self(all))
    }

    pub(crate) fn advertised(&self, wanted: &[Listener]) -> Vec<Endpoint> {
        let pairs = wanted.iter().zip(&self.0);
        pairs
            .map(|(it, (_, bound))| it.advertised_at(bound.port()))
            .collect()
    }

    /// For the log.
    pub(crate) fn addresses(&self, wanted: &[Listener]) -> String {
        let shown = wanted
            .iter()
            .zip(&self.0)
            .map(|(it, (_, bound))| match &*it.name {
                "PLAINTEXT" => bound.to_string(),
                name => format!("{bound} as {name}"),
            });
        Vec::from_iter(shown).join(", ")
    }

    /// Each new connection with its listener's index. The listeners take turns.
    fn incoming(&self) -> impl Stream<Item = (usize, io::Result<(TcpStream, SocketAddr)>)> {
        let each = self.0.iter().enumerate().map(|(index, (listener, _))| {
            stream::poll_fn(move |context| {
                listener.poll_accept(context).map(|it| Some((index, it)))
            })
        });
        stream::select_all(each)
    }

    /// Closes clients' connections, so that they turn to other nodes and do not wait for this one.
    pub(crate) async fn turn_clients_away(&self) -> Infallible {
        let mut incoming = self.incoming();
        while let Some((_, accepted)) = incoming.next().await {
            if accepted.is_err() {
                TokioNetwork::sleep(ACCEPT_RETRY).await;
            }
        }
        std::future::pending().await
    }
}

/// The open connections.
#[derive(Default)]
struct Clients {
    all: usize,
    by_address: HashMap<IpAddr, usize>,
}

impl Clients {
    fn enter(&mut self, address: IpAddr) {
        self.all += 1;
        *self.by_address.entry(address).or_default() += 1;
    }

    fn leave(&mut self, address: IpAddr) {
        self.all -= 1;
        let others = self.by_address.remove(&address).filter(|&count| count > 1);
        self.by_address
            .extend(others.map(|count| (address, count - 1)));
    }
}

/// Runs until it is dropped.
pub(crate) async fn accept(
    listeners: Listeners,
    node: &Arc<Node>,
    control: &Control,
    most_clients: usize,
) {
    let clients = Rc::new(RefCell::new(Clients::default()));
    let refusal = |address: IpAddr| {
        let (clients, most_for_it) = (
            clients.borrow(),
            node.settings.connections.most_for(address),
        );
        if clients.all >= most_clients {
            return Some(format!(
                "the node is at its limit of {most_clients}; raise max.connections or the limit on open files"
            ));
        }
        if clients.by_address.get(&address).copied().unwrap_or(0) >= most_for_it {
            return Some(format!(
                "it is at its limit of {most_for_it}; raise max.connections.per.ip"
            ));
        }
        let rate = control
            .controller
            .image()
            .connection_creation_rate(address)?;
        (!node.quotas.admits(address, rate)).then(|| {
            format!("it opens more than {rate} a second; raise its connection_creation_rate")
        })
    };
    let mut warned: Option<Instant> = None;
    let mut warn = |problem: String| {
        if warned.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            warned = Some(Instant::now());
            tracing::warn!("{problem}");
        }
    };
    let mut incoming = listeners
        .incoming()
        .zip(stream::iter(node.shards.iter().cycle()));
    while let Some(((listener, accepted), shard)) = incoming.next().await {
        let (stream, peer) =
            match accepted.and_then(|(stream, peer)| Ok((stream.into_std()?, peer))) {
                Ok(accepted) => accepted,
                Err(error) => {
                    warn(format!("cannot accept a connection: {error}"));
                    TokioNetwork::sleep(ACCEPT_RETRY).await;
                    continue;
                }
            };
        let address = peer.ip().to_canonical();
        if let Some(cause) = refusal(address) {
            warn(format!("refusing connections from {address}: {cause}"));
            continue;
        }
        clients.borrow_mut().enter(address);
        let (shard, clients) = (shard.clone(), clients.clone());
        let peer = SocketAddr::new(address, peer.port());
        tokio::task::spawn_local(async move {
            // If the shard has gone, so has the connection.
            let _ = shard
                .call(move |shard| connection::serve(shard, stream, peer, listener))
                .await;
            clients.borrow_mut().leave(address);
        });
    }
}
