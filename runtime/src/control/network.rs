//! Streams and timers on any Tokio runtime.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpSocket, TcpStream};
use tokio_util::compat::{Compat, TokioAsyncReadCompatExt};

use crate::{Network, socket};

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
        let socket = socket::outgoing(address, receive_buffer_bytes)?;
        let socket = TcpSocket::from_std_stream(socket.into());
        let stream = socket.connect(address).await?;
        Ok(stream.compat())
    }

    async fn sleep(duration: Duration) {
        tokio::time::sleep(duration).await;
    }
}
