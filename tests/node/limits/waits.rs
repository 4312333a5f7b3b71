//! Limits on time. Each wait must end, and not before its limit. A slow machine can fail neither.

use std::io::Read;
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use doppel_harness::Voters;
use doppel_harness::security::{Authority, Listener, Subject};
use doppel_runtime::limits::*;
use kafka_protocol::ResponseError::RequestTimedOut;

use super::*;
use crate::rig::PATIENCE;
use crate::rig::calls::create_request;
use crate::rig::cluster::Cluster;

#[track_caller]
pub(super) fn lasting<T>(limit_ms: u64, wait: impl FnOnce() -> T) -> T {
    let (began, outcome) = (Instant::now(), wait());
    let took = began.elapsed();
    println!("{took:?} for a limit of {limit_ms} ms");
    assert!(took >= Duration::from_millis(limit_ms), "{took:?}");
    outcome
}

#[test]
#[ignore = "outwaits time-outs"]
fn silent_clients_peers_and_identity_providers_are_given_up_on() {
    let (authority, voters) = (Authority::new().unwrap(), Voters::reserve(1).unwrap());
    let identity = authority.issue(&Subject::server()).unwrap();
    let node = Capped::with(128, |node| {
        (voters.enrol(1, node).http())
            .listener(Listener::new("TLS", "SSL").presenting(&identity))
            .listener(Listener::new("SASL", "SASL_PLAINTEXT").scram())
    });
    thread::scope(|scope| {
        for (address, limit_ms) in [
            (node.address_of("TLS"), LOGIN_MS),
            (node.address_of("SASL"), LOGIN_MS),
            (node.http_address().unwrap(), HTTP_CONNECTION_MS),
            (voters.address(1), PEER_SILENCE_MS),
        ] {
            let hang_up = move || {
                let mut stream = TcpStream::connect(&address).unwrap();
                stream.set_read_timeout(Some(PATIENCE)).unwrap();
                stream.read_to_end(&mut Vec::new()).expect(&address)
            };
            scope.spawn(move || lasting(limit_ms, hang_up));
        }
        let outcome = lasting(IDENTITY_PROVIDER_MS, || {
            super::security::log_in_through(|_| None)
        });
        outcome.refuses(&["timeout"]);
    });
}

#[test]
#[ignore = "outwaits time-outs"]
fn calls_wait_so_long_for_a_leader_and_for_the_controller() {
    let source = Capped::at(128);
    source.wire().create_topic("t", 3);
    let mut cluster = Cluster::start_with(3, |_, node| {
        small(node).set("broker.session.timeout.ms", 600_000)
    });
    cluster.nodes.iter().for_each(|node| cap(node, 256));
    let line = format!(
        "mirror create dr --source {} --config replication.factor=1",
        source.address()
    );
    cluster[1].cli(&line).succeeds();
    cluster[1].cli("mirror start dr --topics t").succeeds();
    // It stays its partition's leader, and another node stays the controller.
    let asked = cluster.controller(1);
    let [frozen, third] = [asked % 3 + 1, (asked + 1) % 3 + 1];
    cluster[frozen].freeze().unwrap();
    let describe = || cluster[asked].cli("mirror describe dr --json");
    let described: Vec<Value> = lasting(STATUS_WAIT_MS, describe).json();
    assert_eq!(
        described.iter().filter(|it| it["leader"].is_null()).count(),
        1
    );
    lasting(LEADER_WAIT_MS, || cluster[asked].cli("mirror verify dr")).exits(1);

    cluster[third].kill().unwrap();
    // The controller may still take this one, before it finds that it has lost its majority.
    cluster[asked].wire().call(7, &create_request("u", 1, &[]));
    let ended_at = |asked_ms, limit_ms| {
        let request = create_request("u", 1, &[]).with_timeout_ms(asked_ms);
        let response = lasting(limit_ms, || cluster[asked].wire().call(7, &request));
        assert_eq!(response.topics[0].error_code, RequestTimedOut.code());
        Instant::now()
    };
    thread::scope(|scope| {
        let capped = scope.spawn(|| ended_at(i32::MAX, CONTROLLER_WAIT_MS));
        assert!(ended_at(2000, 2000) + Duration::from_secs(1) < capped.join().unwrap());
    });
}
