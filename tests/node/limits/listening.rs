//! The queue of connections that a node has yet to accept.

use std::fs;
use std::io::ErrorKind;
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::ensure;
use doppel_runtime::limits::UNACCEPTED_CONNECTIONS;
use kafka_protocol::messages::ApiVersionsRequest;
use rustix::net::sockopt::set_socket_linger;

use super::Capped;
use crate::rig::eventually;

/// Resets the connection, so that it holds no port here. It keeps its place in the queue.
fn knock(address: SocketAddr) -> std::io::Result<()> {
    let stream = TcpStream::connect_timeout(&address, Duration::from_secs(3))?;
    Ok(set_socket_linger(&stream, Some(Duration::ZERO))?)
}

#[test]
fn a_burst_of_connections_waits_for_a_frozen_node_until_the_queue_is_full() {
    let allowed = fs::read_to_string("/proc/sys/net/core/somaxconn").unwrap();
    let limit = UNACCEPTED_CONNECTIONS.min(allowed.trim().parse().unwrap());
    let mut node = Capped::at(512);
    let mut addresses = node.address().to_socket_addrs().unwrap();
    let address = addresses.find(SocketAddr::is_ipv4).unwrap();
    // Once this has its answer, no earlier connection is in the queue.
    node.wire().call(0, &ApiVersionsRequest::default());
    node.freeze().unwrap();
    eventually("the thread that accepts has stopped", || {
        let status = fs::read_to_string(format!("/proc/{}/status", node.pid()))?;
        ensure!(status.contains("(stopped)"));
        Ok(())
    });

    // Linux takes one more than it is told.
    for number in 0..=limit {
        knock(address).unwrap_or_else(|error| panic!("connection {number}: {error}"));
    }
    assert_eq!(knock(address).unwrap_err().kind(), ErrorKind::TimedOut);

    node.thaw().unwrap();
    eventually("the node serves again", || {
        Ok(node.wire().try_call(0, &ApiVersionsRequest::default())?)
    });
}
