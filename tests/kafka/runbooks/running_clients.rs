//! Clients that are left running while Kafka dies and their address is pointed at doppel.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;

use anyhow::ensure;
use doppel_harness::kafka::{Kafka, Release};
use rdkafka::producer::{BaseRecord, DeliveryResult, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Message};
use serde_json::json;

use super::page::{APPLICATIONS, DISASTER_RECOVERY, Page, text_of};
use super::site::{Site, node};
use super::switch::Switch;
use crate::applications::app::{App, Client};
use crate::applications::messages::{Command, Membership, Protocol};
use crate::peer::{Isolation, Java, Producer, Record, shared};
use crate::rig::PATIENCE;

const TOPIC: &str = "orders";
const PROTOCOLS: [Protocol; 2] = [Protocol::Eager, Protocol::Consumer];

/// Each acknowledged value, by its offset.
type Acknowledged = BTreeMap<i64, String>;

/// Passes on the offset or the error of each record that librdkafka has sent.
struct Reporter(Sender<Result<i64, String>>);

impl ClientContext for Reporter {}

impl ProducerContext for Reporter {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        let offset = result.as_ref().map(Message::offset);
        // It fails only once the test is over.
        let _ = self.0.send(offset.map_err(|(error, _)| error.to_string()));
    }
}

/// An idempotent producer of each client.
struct Producers<'a> {
    java: Producer<'a>,
    librdkafka: ThreadedProducer<Reporter>,
    deliveries: Receiver<Result<i64, String>>,
}

impl<'a> Producers<'a> {
    fn open(java: &'a Java, cluster: &str) -> Self {
        let (sender, deliveries) = channel();
        let librdkafka = ClientConfig::new()
            .set("bootstrap.servers", cluster)
            .set("enable.idempotence", "true")
            .set("reconnect.backoff.max.ms", "200")
            .set("message.timeout.ms", PATIENCE.as_millis().to_string())
            .create_with_context(Reporter(sender))
            .unwrap();
        let java = java.producer(cluster, json!({}));
        Self {
            java,
            librdkafka,
            deliveries,
        }
    }

    /// Has both send at once, and gives each one's value and offset, or else its error.
    fn try_send(&self, word: &str) -> [Result<(i64, String), String>; 2] {
        let [java, librdkafka] = ["java", "librdkafka"].map(|client| format!("{word}-{client}"));
        let record = BaseRecord::<(), _>::to(TOPIC).payload(&librdkafka);
        assert!(self.librdkafka.send(record).is_ok());
        let sent = self.java.try_send(TOPIC, &[Record::new(0, &java)]);
        let sent = sent.map_err(|error| error.to_string());
        let delivered = self.deliveries.recv().unwrap();
        [
            sent.map(|offsets| (offsets[0], java)),
            delivered.map(|offset| (offset, librdkafka)),
        ]
    }

    #[track_caller]
    fn send(&self, word: &str) -> Acknowledged {
        self.try_send(word).map(Result::unwrap).into()
    }
}

/// A consumer of each client and protocol, each in a group of its own.
struct Consumers([App; 2]);

impl Consumers {
    fn start(cluster: &str) -> Self {
        Self([Client::Java, Client::Librdkafka].map(|client| {
            let mut app = App::start(client);
            app.exclusive = false;
            for protocol in PROTOCOLS {
                let group = format!("{client:?}-{protocol:?}");
                let member = Membership {
                    group: group.clone(),
                    ..Membership::new(cluster, TOPIC, protocol)
                };
                app.spawn(&group, Command::Consume(member));
            }
            app
        }))
    }

    #[track_caller]
    fn wait_for(&mut self, written: &Acknowledged) {
        for app in &mut self.0 {
            app.until(&format!("all have read {written:?}"), |app| {
                for (group, worker) in &app.workers {
                    let has = |value: &String| worker.read.iter().any(|it| it.value == *value);
                    ensure!(written.values().all(has), "{group}: {worker:?}");
                }
                Ok(())
            });
        }
    }
}

#[test]
fn producers_and_consumers_carry_on_or_meet_an_error_that_the_runbook_covers() {
    let timers = shared::SHORT_TIMERS.iter();
    let builder = timers.fold(Kafka::builder(Release::MAIN), |it, (k, v)| it.set(k, v));
    let (mut kafka, java, node) = (builder.start().unwrap(), Java::start(), node());
    let (production, standby) = (Site(kafka.bootstrap()), Site::at(node.address()));
    let places = [
        ("production:9092", &*production.0),
        ("standby:9092", &standby.0),
    ];
    let mut page = Page::open(DISASTER_RECOVERY, &places);
    let switch = Switch::to(&production.0);
    production.create(TOPIC, 1);
    production.create("payments-eu", 1);
    page.run("1. Protect");

    let mut consumers = Consumers::start(&switch.address);
    let producers = Producers::open(&java, &switch.address);
    let mut kept = producers.send("before");
    let till = json!({"transactional.id": "till"});
    let transactional = java.producer(&switch.address, till.clone());
    let payment = |value| [Record::new(0, value)];
    transactional.step("begin").unwrap();
    transactional.send("payments-eu", &payment("open"));
    for group in consumers.0.iter().flat_map(|app| app.workers.keys()) {
        standby.wait_for_positions(group, &[2]);
    }
    node.wait_for("dr", "all is mirrored", |it| {
        it.destination_offset > Some(0)
    });
    page.run("2. Keep watch");
    let too_early = Producers::open(&java, &standby.0).try_send("too-early");
    let mut errors = Vec::from(too_early.map(Result::unwrap_err));

    // So the producers' sequences and the consumers' positions are ahead of what doppel has.
    node.cli("mirror pause dr").succeeds();
    for word in ["lost", "lost-too"] {
        consumers.wait_for(&producers.send(word));
    }
    kafka.kill(1).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            page.run("3. Fail over");
            switch.point_at(&standby.0);
        });
        kept.extend(producers.send("during"));
    });
    kept.extend(producers.send("after"));
    // Their sequences begin at 0, as those in the mirrored batches do.
    kept.extend(Producers::open(&java, &switch.address).send("new"));

    errors.push(transactional.step("commit").unwrap_err().to_string());
    drop(transactional);
    let transactional = java.producer(&switch.address, till);
    (transactional.transact("payments-eu", &payment("again"), "commit")).unwrap();
    assert_eq!(standby.read("payments-eu"), "again");

    let log = java.consume(&standby.0, TOPIC, Isolation::Committed);
    let log = log.into_iter().map(|it| (it.offset, it.value.unwrap()));
    assert_eq!(kept.len(), 8, "two writes got one offset: {kept:?}");
    assert_eq!(Acknowledged::from_iter(log), kept);
    consumers.wait_for(&kept);
    for (group, worker) in consumers.0.iter().flat_map(|app| &app.workers) {
        let from_before = worker.read.iter().filter(|it| it.offset < 2);
        assert_eq!(from_before.count(), 2, "{group} began anew: {worker:?}");
        errors.extend(worker.setbacks.iter().cloned());
    }
    println!("The clients met {errors:#?}");
    let covered = errors_in_the_runbook();
    errors.retain(|error| !covered.iter().any(|name| error.contains(name)));
    assert_eq!(errors, [""; 0], "{APPLICATIONS} does not cover these");
}

/// The names in the first column of the table of errors.
fn errors_in_the_runbook() -> Vec<String> {
    let text = text_of(APPLICATIONS);
    let rows = text.lines().skip_while(|it| !it.starts_with("| error |"));
    let rows = rows.take_while(|row| row.starts_with('|'));
    let cells = rows.filter_map(|row| row.split('|').nth(1));
    let names = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2));
    names.map(str::to_owned).collect()
}
