//! What protocol code needs from a runtime: byte streams and timers.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use futures::future::{Either, select};
use futures::io::{AsyncRead, AsyncWrite};

/// Streams and timers. [`crate::ShardNetwork`] serves shards, and [`crate::TokioNetwork`] the
/// control core and the command line.
pub trait Network: 'static {
    type Stream: AsyncRead + AsyncWrite + Unpin + 'static;

    /// Looks up `host:port`, afresh on every call.
    fn resolve(address: &str) -> impl Future<Output = io::Result<Vec<SocketAddr>>>;

    /// Opens a stream with Nagle's algorithm off and keep-alive on. Without a `receive_buffer_bytes` the kernel
    /// sizes the buffer as the link needs.
    fn open(
        address: SocketAddr,
        receive_buffer_bytes: Option<usize>,
    ) -> impl Future<Output = io::Result<Self::Stream>>;

    fn sleep(duration: Duration) -> impl Future<Output = ()>;

    /// Opens a stream to the first of a name's addresses that answers.
    fn connect(
        address: &str,
        receive_buffer_bytes: Option<usize>,
    ) -> impl Future<Output = io::Result<Self::Stream>> {
        async move {
            let mut failure = io::Error::new(io::ErrorKind::NotFound, "the name has no address");
            for candidate in Self::resolve(address).await? {
                match Self::open(candidate, receive_buffer_bytes).await {
                    Ok(stream) => return Ok(stream),
                    Err(error) => failure = error,
                }
            }
            Err(failure)
        }
    }

    /// The future's output, or `None` if `limit` passes first.
    fn timeout<F: Future>(limit: Duration, future: F) -> impl Future<Output = Option<F::Output>> {
        async move {
            // The timer is an async block so that it is armed only if the future has to wait.
            match select(pin!(future), pin!(async { Self::sleep(limit).await })).await {
                Either::Left((output, _)) => Some(output),
                Either::Right(_) => None,
            }
        }
    }
}
