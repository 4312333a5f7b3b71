//! Streams and timers on any Tokio runtime.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpSocket, TcpStream};
use tokio_util::compat::{Compat, TokioAsyncReadCompatExt};

use crate::Network;

/// The [`Network`] of the control core and of the command line.
pub struct TokioNetwork;

impl Network for TokioNetwork {
    type Stream = Compat<TcpStream>;

    async fn resolve(address: &str) -> io::Result<Vec<SocketAddr>> {
        Ok(tokio::net::lookup_host(address).await?.collect())
    }

    async fn open(
        address: SocketAddr,
        receive_buffer_bytes: Option<usize>,
    ) -> io::Result<Self::Stream> {
        let socket = match address {
            SocketAddr::V4(_) => TcpSocket::new_v4()?,
            SocketAddr::V6(_) => TcpSocket::new_v6()?,
        };
        if let Some(bytes) = receive_buffer_bytes {
            socket.set_recv_buffer_size(u32::try_from(bytes).unwrap_or(u32::MAX))?;
        }
        let stream = socket.connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(stream.compat())
    }

    async fn sleep(duration: Duration) {
        tokio::time::sleep(duration).await;
    }
}
