//! The HTTP listener and the status page.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::ensure;
use doppel_harness::Port;
use doppel_runtime::limits::*;

use super::*;
use crate::rig::{DOPPEL, PATIENCE, eventually, scratch_dir};

fn send(address: &str, request: &str) -> std::io::Result<TcpStream> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(request.as_bytes()).map(|()| stream)
}

fn get(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\n\r\n")
}

fn status(stream: &mut TcpStream) -> Option<u16> {
    let mut start = [0; 12];
    stream.read_exact(&mut start).ok()?;
    str::from_utf8(&start[9..]).ok()?.parse().ok()
}

#[test]
fn heads_connections_rows_and_filters_count_up_to_their_limits() {
    let (source, node) = (Capped::at(128), Capped::with(128, NodeBuilder::http));
    let address = node.http_address().unwrap();
    assert_edge(HTTP_CONNECTIONS, [Some(200), None], |count| {
        let mut open = Vec::from_iter((1..count).map(|_| send(&address, "").unwrap()));
        let mut last = send(&address, &get("/readyz")).unwrap();
        assert_eq!(status(&mut last), Some(200));
        _ = open[0].write_all(get("/readyz").as_bytes());
        status(&mut open[0])
    });
    assert_edge(HTTP_HEAD_BYTES, [Some(200), Some(431)], |bytes| {
        let start = "GET /readyz HTTP/1.1\r\nX: ";
        let head = format!("{start}{}\r\n\r\n", "x".repeat(bytes - start.len() - 4));
        status(&mut send(&address, &head[..HTTP_HEAD_BYTES]).unwrap())
    });

    source.wire().create_topic("many", PAGE_ROWS as i32);
    source.wire().create_topic("one", 1);
    node.mirror("dr", source.address(), "many,one");
    let rows = |query: &str| {
        node.status(query)["partitions"]["rows"]
            .as_array()
            .unwrap()
            .len()
    };
    // The last page stands in for those after it.
    let pages = ["filter=many", "filter=many&page=1", "", "page=1"].map(rows);
    assert_eq!(pages, [PAGE_ROWS, PAGE_ROWS, PAGE_ROWS, 1]);
    assert_edge(FILTER_WORDS, [0, 1], |words| {
        rows(&format!("filter={}absent", "one+".repeat(words - 1)))
    });
}

#[test]
#[ignore = "makes 20,000 partitions"]
fn so_many_scrapes_are_sent_at_once_and_the_next_waits() {
    let node = Capped::with(768, NodeBuilder::http);
    let address = node.http_address().unwrap();
    // Their metrics are more than the sockets can hold.
    node.wire().create_topic(&"t".repeat(NAME_BYTES), 20_000);
    let mut unread =
        Vec::from_iter((0..SCRAPES).map(|_| send(&address, &get("/metrics")).unwrap()));
    unread
        .iter_mut()
        .for_each(|it| assert_eq!(status(it), Some(200)));
    let mut next = send(&address, &get("/metrics")).unwrap();
    next.set_read_timeout(Some(Duration::from_secs(3))).unwrap();
    assert_eq!(
        next.peek(&mut [0]).unwrap_err().kind(),
        ErrorKind::WouldBlock
    );
    assert_eq!(node.get("/healthz"), "ok\n");
    unread.pop();
    next.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(status(&mut next), Some(200));
}

struct Killed(Child);

impl Drop for Killed {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// A shard stands still once the pipe that it logs to is full.
#[test]
#[ignore = "outwaits a time-out"]
fn a_shard_that_does_not_answer_makes_the_node_unhealthy() {
    let (dir, [clients, http]) = (scratch_dir(), [(); 2].map(|()| Port::reserve().unwrap()));
    let mut command = Command::new(DOPPEL);
    command
        .arg("serve")
        .current_dir(&dir)
        .env_remove("RUST_LOG");
    for setting in [
        "shards=1",
        "shards.pin=false",
        &format!("listeners=PLAINTEXT://{}", clients.address()),
        &format!("http.listener={}", http.address()),
    ] {
        command.args(["--override", setting]);
    }
    let mut node = Killed(command.stderr(Stdio::piped()).spawn().unwrap());
    let ask = |path| {
        send(&http.address(), &get(path))
            .ok()
            .and_then(|mut it| status(&mut it))
    };
    let await_health = || {
        eventually("the node is healthy", || {
            ensure!([ask("/readyz"), ask("/healthz")] == [Some(200); 2]);
            Ok(())
        })
    };
    await_health();
    eventually("the shard stands still", || {
        for _ in 0..100 {
            // Each gets a line in the log.
            Wire::connect(&clients.address()).send_bytes(&[0xff; 4]);
        }
        let began = Instant::now();
        ensure!(ask("/healthz") == Some(503));
        assert!(began.elapsed() >= Duration::from_millis(SHARD_ANSWER_MS));
        Ok(())
    });
    assert_eq!(ask("/metrics"), Some(503));
    let mut log = node.0.stderr.take().unwrap();
    std::thread::spawn(move || std::io::copy(&mut log, &mut std::io::sink()));
    await_health();
}
