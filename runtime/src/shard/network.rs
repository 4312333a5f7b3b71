//! Streams and timers on a shard.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use futures::channel::oneshot;

use super::{os_error, timers};
use crate::{Network, across_threads};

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
        // A thread of its own, because the shard's one blocking thread also serves the disk.
        let (reply, answer) = oneshot::channel();
        let address = address.to_owned();
        let look_up = move || drop(reply.send(address.to_socket_addrs().map(Vec::from_iter)));
        let thread = std::thread::Builder::new().name("resolver".into());
        thread.spawn(look_up)?;
        across_threads(answer).await.map_err(io::Error::other)?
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
