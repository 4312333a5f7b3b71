use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixDatagram;

use anyhow::ensure;
use doppel_harness::Voters;
use doppel_runtime::limits::{HTTP_CONNECTIONS, HTTP_HEAD_BYTES};

use crate::rig::http::{agent, read};
use crate::rig::{Doppel, PATIENCE, assert_names, eventually};

#[test]
fn a_node_that_waits_for_its_quorum_is_healthy_but_not_ready() {
    let voters = Voters::reserve(2).unwrap();
    let mut first = Doppel::launch_with(|it| voters.enrol(1, it).http());
    eventually("it is healthy", || {
        ensure!(first.try_get("/healthz")?.0 == 200);
        Ok(())
    });
    for path in ["/readyz", "/metrics", "/status.json"] {
        let (status, cause) = first.try_get(path).unwrap();
        assert_eq!(status, 503);
        assert_names(&cause, &["starting", "voters"]);
    }
    let _second = Doppel::start_with(|it| voters.enrol(2, it));
    first.wait_until_ready().unwrap();
    assert_eq!(first.get("/readyz"), "ok\n");
}

#[test]
fn systemd_is_told_when_the_node_is_ready_and_when_it_stops() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let heard = || {
        let mut message = [0; 100];
        let length = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).into_owned()
    };
    let mut doppel = Doppel::launch_with(|it| it.env("NOTIFY_SOCKET", path.display()));
    assert_eq!(heard(), "READY=1\n");
    doppel.create_topic("served", 1);
    doppel.terminate().unwrap();
    assert_eq!(heard(), "STOPPING=1\n");
}

#[test]
fn the_listener_only_reads_and_outlasts_bad_and_idle_connections() {
    let doppel = Doppel::start_with(|it| it.http());
    let posted = agent().post(doppel.url("/metrics")).send("x").unwrap();
    assert_eq!(read(posted).unwrap().0, 405);
    assert_eq!(doppel.try_get("/../meta.properties").unwrap().0, 404);
    assert_eq!(
        doppel.status("page=99999999999999999999&filter=%ff%00")["partitions"]["page"],
        0
    );

    let connect = || {
        let stream = TcpStream::connect(doppel.http_address().unwrap()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    };
    let status_of = |request: &[u8]| {
        let (mut stream, mut answer) = (connect(), [0; 12]);
        stream.write_all(request).unwrap();
        stream.read_exact(&mut answer).unwrap();
        String::from_utf8_lossy(&answer[9..]).into_owned()
    };
    let padded = |bytes| format!("GET /readyz HTTP/1.1\r\nX: {}", "x".repeat(bytes));
    assert_eq!(status_of(b"\0\0\0\x08kafka\xff\r\n\r\n"), "400");
    assert_eq!(
        status_of((padded(HTTP_HEAD_BYTES - 40) + "\r\n\r\n").as_bytes()),
        "200"
    );
    assert_eq!(
        status_of(&padded(HTTP_HEAD_BYTES).as_bytes()[..HTTP_HEAD_BYTES]),
        "431"
    );

    let mut idle = Vec::from_iter((0..2 * HTTP_CONNECTIONS).map(|_| connect()));
    assert_eq!(doppel.get("/healthz"), "ok\n");
    assert_eq!(idle[0].read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_scrape_of_the_client_port_is_named_in_the_log() {
    let doppel = Doppel::start();
    assert!(
        agent()
            .get(format!("http://{}/metrics", doppel.address()))
            .call()
            .is_err()
    );
    eventually("the log names the remedy", || {
        ensure!(doppel.log()?.contains("on the port of http.listener"));
        Ok(())
    });
}
