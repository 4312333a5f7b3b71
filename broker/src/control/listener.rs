//! Accepts clients, and deals them round the shards.

use std::cell::Cell;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use doppel_cluster::Endpoint;
use doppel_runtime::{Network, TokioNetwork};
use tokio::net::{TcpListener, TcpSocket};

use crate::node::Node;
use crate::{ServeError, connection};

const BACKLOG: u32 = 1024;
/// The pause after `accept` fails, which it would otherwise do again at once.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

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

/// Runs until it is dropped.
pub(crate) async fn accept(listener: TcpListener, node: &Arc<Node>, most_clients: usize) {
    let clients = Rc::new(Cell::new(0));
    let mut refusing = false;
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
        let was_refusing = std::mem::replace(&mut refusing, clients.get() >= most_clients);
        if refusing {
            if !was_refusing {
                tracing::warn!(
                    "refusing connections at the limit of {most_clients}; raise max.connections or the limit on open files"
                );
            }
            continue;
        }
        clients.update(|count| count + 1);
        let (shard, clients) = (shard.clone(), clients.clone());
        tokio::task::spawn_local(async move {
            // If the shard has gone, so has the connection.
            let _ = shard
                .call(move |shard| connection::serve(shard, stream, peer))
                .await;
            clients.update(|count| count - 1);
        });
    }
}
