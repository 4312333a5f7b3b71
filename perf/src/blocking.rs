//! The Kafka clients over blocking sockets, for threads that must see an answer the moment it comes.

use std::io;
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use doppel_net::{ClientError, ClientOptions, Connection, error_name};
use doppel_runtime::Network;
use futures::io::{AllowStdIo, AsyncRead, AsyncWrite};
use kafka_protocol::messages::IncrementalAlterConfigsRequest;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};

const CONNECT_LIMIT: Duration = Duration::from_secs(5);
/// Stands in for every call's own time-out, which cannot interrupt a blocked thread.
const SILENCE_LIMIT: Duration = Duration::from_secs(120);

/// A [`Network`] whose futures block their thread. [`wait`] runs them.
pub struct Blocking;

impl Network for Blocking {
    type Stream = BlockingStream;

    async fn resolve(address: &str) -> io::Result<Vec<SocketAddr>> {
        Ok(address.to_socket_addrs()?.collect())
    }

    async fn open(address: SocketAddr, receive_buffer: Option<usize>) -> io::Result<Self::Stream> {
        let stream = TcpStream::connect_timeout(&address, CONNECT_LIMIT)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(SILENCE_LIMIT))?;
        stream.set_write_timeout(Some(SILENCE_LIMIT))?;
        if let Some(bytes) = receive_buffer {
            socket2::SockRef::from(&stream).set_recv_buffer_size(bytes)?;
        }
        Ok(BlockingStream {
            socket: AllowStdIo::new(stream),
            has_read: false,
        })
    }

    async fn sleep(duration: Duration) {
        std::thread::sleep(duration);
    }

    /// The sockets have their own limits, and a sleep could not be cut short.
    async fn timeout<F: Future>(_: Duration, future: F) -> Option<F::Output> {
        Some(future.await)
    }
}

/// It is pending once after each read. A TLS handshake writes its answer only when it can read no more.
pub struct BlockingStream {
    pub socket: AllowStdIo<TcpStream>,
    has_read: bool,
}

impl AsyncRead for BlockingStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        space: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.has_read = !self.has_read;
        if !self.has_read {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        Pin::new(&mut self.socket).poll_read(context, space)
    }
}

impl AsyncWrite for BlockingStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_close(context)
    }
}

/// The outcome of blocking I/O that is written as a future.
pub fn wait<F: Future>(io: F) -> F::Output {
    futures::executor::block_on(io)
}

pub fn connect(address: &str) -> Result<Connection<Blocking>, ClientError> {
    wait(Connection::connect(address, &ClientOptions::default()))
}

/// `resource` is a type, as DescribeConfigs numbers them, and a name.
pub fn set_config(
    address: &str,
    resource: (i8, &str),
    key: &str,
    value: &str,
) -> anyhow::Result<()> {
    let config = AlterableConfig::default()
        .with_name(key.to_owned().into())
        .with_value(Some(value.to_owned().into()));
    let resource = AlterConfigsResource::default()
        .with_resource_type(resource.0)
        .with_resource_name(resource.1.to_owned().into())
        .with_configs(vec![config]);
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    for answer in wait(connect(address)?.call(&request))?.responses {
        let code = answer.error_code;
        anyhow::ensure!(code == 0, "cannot set {key}: {}", error_name(code));
    }
    Ok(())
}
