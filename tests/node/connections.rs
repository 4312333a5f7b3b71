//! What one client can take from the others: connections, and memory for what it does not read.

use anyhow::ensure;
use kafka_protocol::messages::ApiVersionsRequest;

use crate::protocol::quotas::set_quota;
use crate::rig::calls::{FETCH_VERSION, fetch_request};
use crate::rig::{Doppel, Wire, batch, eventually};

fn served(doppel: &Doppel) -> anyhow::Result<Wire> {
    let mut wire = doppel.wire();
    wire.try_call(0, &ApiVersionsRequest::default())?;
    Ok(wire)
}

#[test]
fn a_connection_past_a_limit_is_closed_until_another_has_left() {
    for (settings, named) in [
        (&[("max.connections", "3")][..], "max.connections or"),
        (&[("max.connections.per.ip", "3")], "max.connections.per.ip"),
        (
            &[
                ("max.connections.per.ip", "0"),
                ("max.connections.per.ip.overrides", "[::1]:9, 127.0.0.1:3"),
            ],
            "max.connections.per.ip",
        ),
    ] {
        let doppel = Doppel::start_with(|node| {
            let settings = settings.iter();
            settings.fold(node, |node, (key, value)| node.set(key, value))
        });
        let open = || eventually("there is room", || served(&doppel));
        let mut wires = vec![open(), open(), open()];
        assert!(doppel.wire().is_closed());
        assert!(doppel.log().unwrap().contains(named));
        wires.pop();
        open();
    }
}

#[test]
fn an_address_over_its_connection_rate_keeps_its_connections_and_gets_no_more() {
    let doppel = Doppel::start();
    let (mut admin, address) = (doppel.wire(), ("ip", "127.0.0.1"));
    set_quota(&mut admin, address, "connection_creation_rate", Some(1.0));
    let admitted = (0..10_000).take_while(|_| served(&doppel).is_ok()).count();
    assert!((10..10_000).contains(&admitted), "{admitted}");
    assert!(doppel.log().unwrap().contains("connection_creation_rate"));

    set_quota(&mut admin, address, "connection_creation_rate", None);
    (0..50).for_each(|_| drop(served(&doppel).unwrap()));
}

#[test]
fn a_silent_connection_is_closed_but_one_that_waits_for_records_is_not() {
    let doppel = Doppel::start_with(|node| node.set("connections.max.idle.ms", 1000));
    doppel.create_topic("t", 1);
    let mut polling = doppel.wire();
    let poll = fetch_request("t", [(0, 0)]).with_min_bytes(1);
    polling.send(FETCH_VERSION, &poll.with_max_wait_ms(600_000));
    let (mut silent, mut half_sent) = (doppel.wire(), doppel.wire());
    half_sent.send_bytes(&[0, 0, 0, 100, 0]);
    assert!(silent.is_closed() && half_sent.is_closed());
    assert!(polling.is_waiting());
}

#[test]
fn stalled_consumers_make_the_responses_to_others_smaller_and_do_not_hold_them_up() {
    const MIB: usize = 1 << 20;
    let doppel = Doppel::start_with(|node| node.set("shards", 1));
    let mut wire = doppel.wire();
    wire.create_topic("t", 1);
    let large = batch::plain(&[vec![7; 1_000_000]]);
    (0..60).for_each(|_| wire.append_to_all("t", 1, &large));
    let mut all = fetch_request("t", [(0, 0)]).with_max_bytes(i32::MAX);
    all.topics[0].partitions[0].partition_max_bytes = i32::MAX;
    let mut fetched = || {
        let answer = &wire.call(FETCH_VERSION, &all).responses[0].partitions[0];
        answer.records.as_ref().unwrap().len()
    };
    assert!(fetched() > 54 * MIB);

    let stall = |_| {
        let mut stalled = doppel.wire();
        stalled.send(FETCH_VERSION, &all);
        while stalled.is_waiting() {}
        stalled
    };
    let stalled = Vec::from_iter((0..3).map(stall));
    let bytes = fetched();
    assert!((large.len()..16 * MIB).contains(&bytes), "{bytes}");

    drop(stalled);
    eventually("their room is free again", || {
        ensure!(fetched() > 54 * MIB);
        Ok(())
    });
}
