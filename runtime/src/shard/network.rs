//! Streams and timers on a shard.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use super::{os_error, timers};
use crate::{Network, on_own_thread};

/// A TCP stream that reads straight into the caller's buffer.
pub type ShardStream = glommio::net::TcpStream;

/// The [`Network`] of a shard.
pub struct ShardNetwork;

impl ShardNetwork {
    /// Takes over a connection that another thread accepted.
    pub fn adopt(stream: std::net::TcpStream) -> io::Result<ShardStream> {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        Ok(socket2::Socket::from(stream).into())
    }
}

impl Network for ShardNetwork {
    type Stream = ShardStream;

    async fn resolve(address: &str) -> io::Result<Vec<SocketAddr>> {
        if let Ok(literal) = address.parse() {
            return Ok(vec![literal]);
        }
        let address = address.to_owned();
        let look_up = move || address.to_socket_addrs().map(Vec::from_iter);
        on_own_thread("resolver", look_up).await?
    }

    async fn open(
        address: SocketAddr,
        receive_buffer_bytes: Option<usize>,
    ) -> io::Result<ShardStream> {
        let stream = ShardStream::connect(address).await.map_err(os_error)?;
        stream.set_nodelay(true).map_err(os_error)?;
        if let Some(bytes) = receive_buffer_bytes {
            // SAFETY: `stream` keeps the descriptor open for longer than this borrow lives.
            let descriptor = unsafe { BorrowedFd::borrow_raw(stream.as_raw_fd()) };
            socket2::SockRef::from(&descriptor).set_recv_buffer_size(bytes)?;
        }
        Ok(stream)
    }

    async fn sleep(duration: Duration) {
        timers::sleep(duration).await;
    }
}
