//! Streams and timers on a shard.

use std::io::{self, IoSlice};
use std::net::{SocketAddr, ToSocketAddrs};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::{AsyncRead, AsyncWrite, AsyncWriteExt};
use glommio::net::TcpStream;
use socket2::Socket;

use super::{cancel, timers};
use crate::{Network, on_own_thread, socket};

/// A TCP stream that reads straight into the caller's buffer.
pub struct ShardStream(Option<TcpStream>);

/// The [`Network`] of a shard.
pub struct ShardNetwork;

impl ShardNetwork {
    /// Takes over a connection that another thread accepted.
    pub fn adopt(stream: std::net::TcpStream) -> io::Result<ShardStream> {
        let stream = Socket::from(stream);
        socket::prepare(&stream)?;
        Ok(ShardStream(Some(stream.into())))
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

    /// glommio's own `connect` takes no options.
    async fn open(
        address: SocketAddr,
        receive_buffer_bytes: Option<usize>,
    ) -> io::Result<ShardStream> {
        let socket = socket::outgoing(address, receive_buffer_bytes)?;
        match socket.connect(&address.into()) {
            Err(error) if error.raw_os_error() == Some(libc::EINPROGRESS) => {}
            begun => begun?,
        }
        let mut stream = ShardStream(Some(socket.into()));
        // A write of nothing waits for the handshake, and gives its error.
        let _nothing = stream.write(&[]).await?;
        Ok(stream)
    }

    async fn sleep(duration: Duration) {
        timers::sleep(duration).await;
    }
}

impl ShardStream {
    fn inner(self: Pin<&mut Self>) -> Pin<&mut TcpStream> {
        Pin::new(self.get_mut().0.as_mut().expect("only the drop takes it"))
    }
}

impl Drop for ShardStream {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(cancel::close);
    }
}

impl AsyncRead for ShardStream {
    fn poll_read(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        space: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.inner().poll_read(task, space)
    }
}

impl AsyncWrite for ShardStream {
    fn poll_write(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.inner().poll_write(task, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.inner().poll_write_vectored(task, slices)
    }

    fn poll_flush(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.inner().poll_flush(task)
    }

    fn poll_close(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.inner().poll_close(task)
    }
}

#[cfg(test)]
impl std::os::fd::AsRawFd for ShardStream {
    fn as_raw_fd(&self) -> std::os::fd::RawFd {
        self.0.as_ref().unwrap().as_raw_fd()
    }
}
