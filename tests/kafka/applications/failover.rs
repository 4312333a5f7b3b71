//! After `mirror stop`, applications change `bootstrap.servers` and nothing else.

use anyhow::ensure;
use serde_json::json;

use super::app::{App, Client};
use super::messages::{Command, Copying, Membership, Protocol, Stage};
use super::server::{Kind, PARTITIONS, Server};
use crate::peer::{Isolation, Java, Record, assert_mirrored};

const ORDERS: &str = "orders";
const INVOICES: &str = "invoices";

#[test]
fn a_transactional_producer_a_group_and_a_copier_carry_on_after_a_failover() {
    let mut kafka = Server::start(Kind::Kafka);
    let (java, mut app) = (Java::start(), App::start(Client::Java));
    let source = kafka.address();
    kafka.wire().create_topic(ORDERS, PARTITIONS);
    kafka.wire().create_topic(INVOICES, PARTITIONS);
    let till = json!({"transactional.id": "till", "transaction.timeout.ms": 900_000});
    let everywhere = |value: &str| {
        Vec::from_iter((0..PARTITIONS as usize).map(|partition| Record::new(partition, value)))
    };
    let copier = |cluster: &str| {
        Command::Copy(Copying {
            member: Membership {
                group: "billing".to_owned(),
                ..Membership::new(cluster, ORDERS, Protocol::Cooperative)
            },
            target: INVOICES.to_owned(),
            partitions: PARTITIONS,
            transactional_id: "billing".to_owned(),
        })
    };

    // The disaster finds a transaction open in each topic.
    let producer = java.producer(&source, till.clone());
    for (value, end) in [("before", "commit"), ("aborted", "abort")] {
        producer.transact(ORDERS, &everywhere(value), end).unwrap();
    }
    producer.step("begin").unwrap();
    producer.send(ORDERS, &everywhere("open"));
    let mut doomed = App::start(Client::Java);
    doomed.spawn("copier", copier(&source));
    doomed.until("the copier has written", |app| {
        ensure!(app.workers["copier"].waiting == Some(Stage::Records));
        Ok(())
    });
    let mut server = Server::start(Kind::Doppel);
    let Server::Doppel(doppel) = &server else {
        unreachable!()
    };
    doppel.mirror("dr", &source, "orders,invoices");
    for topic in [ORDERS, INVOICES] {
        assert_mirrored(&java, &source, doppel, topic);
        assert!(server.has_open_transaction(topic));
    }
    kafka.kill();
    drop(doomed);
    doppel.cli("mirror stop dr").succeeds();

    let cluster = server.address();
    let producer = java.producer(&cluster, till);
    let mut values = vec!["before"];
    for (value, protocol) in [("after", Protocol::Eager), ("later", Protocol::Consumer)] {
        for (value, end) in [(value, "commit"), ("aborted", "abort")] {
            producer.transact(ORDERS, &everywhere(value), end).unwrap();
        }
        // The group has no offsets at first. Its second member starts where the first ended.
        values.push(value);
        let member = Membership::new(&cluster, ORDERS, protocol);
        app.spawn("member", Command::Consume(member));
        app.until("the group has read the orders", |app| {
            let read = &app.workers["member"].read;
            ensure!(read.len() >= values.len() * PARTITIONS as usize, "{read:?}");
            Ok(())
        });
        app.close("member");
        let mut read = app.workers.remove("member").unwrap().read;
        read.sort();
        let read = Vec::from_iter(read.iter().map(|record| &record.value));
        assert_eq!(read, values.repeat(PARTITIONS as usize));
        values.clear();
        server.kill();
        server.restart();
    }

    app.spawn("copier", copier(&cluster));
    let orders = ["after", "before", "later"].map(|value| [value; PARTITIONS as usize]);
    let invoices = || java.values(&cluster, INVOICES, Isolation::Committed);
    app.until("every order has its invoice", |app| {
        app.proceed();
        ensure!(invoices().len() >= orders.concat().len());
        Ok(())
    });
    app.close("copier");
    let mut invoices = invoices();
    invoices.sort();
    assert_eq!(invoices, orders.concat());
}
