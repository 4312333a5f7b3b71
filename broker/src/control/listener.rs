//! Accepts clients, and deals them round the shards.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use doppel_cluster::Endpoint;
use doppel_runtime::{Network, TokioNetwork};
use tokio::net::{TcpListener, TcpSocket};

use super::Control;
use crate::node::Node;
use crate::{ServeError, connection};

const BACKLOG: u32 = 1024;
/// The pause after `accept` fails, which it would otherwise do again at once.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// Binds the host's first address, IPv4 before IPv6 as in Kafka.
pub(crate) async fn bind(endpoint: &Endpoint) -> Result<(TcpListener, SocketAddr), ServeError> {
    let failed = |error: io::Error| match error.kind() {
        io::ErrorKind::AddrInUse => ServeError::PortTaken(endpoint.clone()),
        _ => ServeError::Listen(endpoint.clone(), error),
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
        let listener = socket.listen(BACKLOG)?;
        let bound = listener.local_addr()?;
        Ok((listener, bound))
    };
    listen().map_err(failed)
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
    listener: TcpListener,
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
    for shard in node.shards.iter().cycle() {
        let accepted = listener.accept().await;
        let (stream, peer) =
            match accepted.and_then(|(stream, peer)| Ok((stream.into_std()?, peer))) {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    TokioNetwork::sleep(ACCEPT_RETRY).await;
                    continue;
                }
            };
        let address = peer.ip().to_canonical();
        if let Some(cause) = refusal(address) {
            if warned.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
                warned = Some(Instant::now());
                tracing::warn!("refusing connections from {address}: {cause}");
            }
            continue;
        }
        clients.borrow_mut().enter(address);
        let (shard, clients) = (shard.clone(), clients.clone());
        let peer = SocketAddr::new(address, peer.port());
        tokio::task::spawn_local(async move {
            // If the shard has gone, so has the connection.
            let _ = shard
                .call(move |shard| connection::serve(shard, stream, peer))
                .await;
            clients.borrow_mut().leave(address);
        });
    }
}
