//! The options of every TCP connection that speaks Kafka's protocol.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use socket2::{Domain, Socket, TcpKeepalive, Type};

use crate::limits::DEAD_PEER_MS;

const PROBES: u32 = 6;

/// A peer whose machine has died never closes its connection. Only keep-alive probes end a wait that has
/// no time-out, and they keep a firewall from forgetting a connection that is idle.
pub(crate) fn prepare(socket: &Socket) -> io::Result<()> {
    let half = Duration::from_millis(DEAD_PEER_MS / 2);
    let probes = TcpKeepalive::new().with_time(half);
    socket.set_tcp_keepalive(&probes.with_interval(half / PROBES).with_retries(PROBES))?;
    socket.set_tcp_nodelay(true)?;
    socket.set_nonblocking(true)
}

/// One that has yet to connect. The handshake bounds the window by the buffer that the socket has then.
pub(crate) fn outgoing(to: SocketAddr, receive_buffer_bytes: Option<usize>) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(to), Type::STREAM, None)?;
    prepare(&socket)?;
    if let Some(bytes) = receive_buffer_bytes {
        socket.set_recv_buffer_size(bytes.min(i32::MAX as usize))?;
    }
    Ok(socket)
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::os::fd::{AsRawFd, RawFd};

    use super::*;
    use crate::{Network, ShardNetwork, ShardOptions, TokioNetwork, run_control, run_shard};

    fn option(socket: RawFd, level: i32, name: i32) -> i32 {
        let (mut value, mut size) = (0_i32, size_of::<i32>() as libc::socklen_t);
        let place = (&raw mut value).cast();
        // SAFETY: the kernel writes no more than `size` bytes.
        let status = unsafe { libc::getsockopt(socket, level, name, place, &mut size) };
        assert_eq!(status, 0);
        value
    }

    /// How long the kernel waits for a silent peer, and the largest window that it may offer.
    fn patience_and_window(socket: RawFd) -> (u64, i32) {
        let tcp = |name| option(socket, libc::IPPROTO_TCP, name);
        assert_eq!(option(socket, libc::SOL_SOCKET, libc::SO_KEEPALIVE), 1);
        let seconds = tcp(libc::TCP_KEEPIDLE) + tcp(libc::TCP_KEEPINTVL) * tcp(libc::TCP_KEEPCNT);
        (seconds as u64 * 1000, tcp(libc::TCP_WINDOW_CLAMP))
    }

    #[test]
    fn every_stream_probes_its_peer_and_a_larger_buffer_widens_the_window() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let on_shard = async {
            let mut found = Vec::new();
            for bytes in [None, Some(4 << 20)] {
                let stream = ShardNetwork::open(address, bytes).await.unwrap();
                found.push(patience_and_window(stream.as_raw_fd()));
            }
            let accepted = ShardNetwork::adopt(listener.accept().unwrap().0).unwrap();
            assert_eq!(patience_and_window(accepted.as_raw_fd()).0, DEAD_PEER_MS);
            found
        };
        let found = run_shard(ShardOptions::default(), on_shard).unwrap();
        let on_tokio = async {
            let stream = TokioNetwork::open(address, Some(4 << 20)).await.unwrap();
            patience_and_window(stream.get_ref().as_raw_fd())
        };
        assert_eq!(found[1], run_control(on_tokio).unwrap());
        assert_eq!(found[0].0, DEAD_PEER_MS);
        assert!(found[1].1 > found[0].1, "{found:?}");
    }

    #[test]
    fn a_shard_learns_that_a_port_is_closed() {
        // Bound, so that nobody else can listen there.
        let closed = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        let any = SocketAddr::from(([127, 0, 0, 1], 0));
        closed.bind(&any.into()).unwrap();
        let address = closed.local_addr().unwrap().as_socket().unwrap();
        let open = async { ShardNetwork::open(address, None).await.map(drop) };
        let refused = run_shard(ShardOptions::default(), open).unwrap();
        assert_eq!(
            refused.unwrap_err().kind(),
            io::ErrorKind::ConnectionRefused
        );
    }
}
