//! The Kafka clients over blocking sockets, for threads that must see an answer the moment it comes.

use std::io;
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use doppel_net::{ClientError, ClientOptions, Connection};
use doppel_runtime::Network;
use futures::FutureExt;
use futures::io::AllowStdIo;

const CONNECT_LIMIT: Duration = Duration::from_secs(5);
/// Stands in for every call's own time-out, which cannot interrupt a blocked thread.
const SILENCE_LIMIT: Duration = Duration::from_secs(120);

/// A [`Network`] whose futures are never pending. [`wait`] runs them.
pub struct Blocking;

impl Network for Blocking {
    type Stream = AllowStdIo<TcpStream>;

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
        Ok(AllowStdIo::new(stream))
    }

    async fn sleep(duration: Duration) {
        std::thread::sleep(duration);
    }
}

/// The outcome of blocking I/O that is written as a future.
pub fn wait<F: Future>(io: F) -> F::Output {
    io.now_or_never().expect("blocking I/O is never pending")
}

pub fn connect(address: &str) -> Result<Connection<Blocking>, ClientError> {
    wait(Connection::connect(address, &ClientOptions::default()))
}
