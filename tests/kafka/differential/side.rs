//! One of the two brokers: calls to it, and waiting until it has applied what it has answered.

use std::collections::HashMap;
use std::io::{ErrorKind, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::ensure;
use serde_json::{Value, json};

use super::codec::{Codec, trim};
use super::schema::Schema;
use super::symbols::Symbols;
use crate::rig::wire::{framed, header, read_frame};
use crate::rig::{PATIENCE, eventually};

/// The topic whose setting tells how far the broker has applied its metadata.
const BARRIER: &str = "barrier";
pub const SILENT: &str = "no answer";
pub const CLOSED: &str = "the connection was closed";

/// Which connection carries a request.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Link {
    Main,
    /// Holds the fetch session and the share sessions, so nothing else may close it.
    Fetch,
    /// One request that may wait for others, by its step.
    Own(usize),
    /// To another listener, and never opened again by itself.
    Guest,
}

pub struct Side<'a> {
    schema: &'a Schema,
    address: &'a str,
    /// What the names of this sequence's topics, groups and so on begin with.
    prefix: String,
    links: HashMap<Link, TcpStream>,
    pub symbols: Symbols,
}

pub fn entries(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn connect(address: &str) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_nodelay(true).unwrap();
    stream.set_read_timeout(Some(PATIENCE / 4)).unwrap();
    stream
}

impl<'a> Side<'a> {
    pub fn new(schema: &'a Schema, address: &'a str, prefix: &str) -> Self {
        let (_, port) = address.rsplit_once(':').unwrap();
        Self {
            schema,
            address,
            prefix: prefix.to_owned(),
            links: HashMap::new(),
            symbols: Symbols::new(port.parse().unwrap()),
        }
    }

    pub fn open_guest(&mut self, address: &str) {
        self.links.insert(Link::Guest, connect(address));
    }

    pub fn send(&mut self, link: Link, api: &str, version: i16, request: &Value) {
        let message = self.schema.request(api);
        let codec = Codec::new(message, version);
        let mut bytes = header(message.api_key, version, 1 + i16::from(codec.flexible));
        codec.write(&mut bytes, &message.fields, request);
        let stream = self.links.entry(link).or_insert_with(|| {
            assert!(link != Link::Guest, "the guest's connection is closed");
            connect(self.address)
        });
        // If the broker has hung up, the read that follows finds out.
        let _ = stream.write_all(&framed(&bytes));
    }

    /// The answer, or a string that says why there is none.
    pub fn receive(&mut self, link: Link, api: &str, version: i16) -> Value {
        let mut stream = self.links.remove(&link).unwrap();
        let frame = match read_frame(&mut stream) {
            Ok(frame) => frame,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return json!(SILENT),
            Err(_) => return json!(CLOSED),
        };
        if !matches!(link, Link::Own(_)) {
            self.links.insert(link, stream);
        }
        let message = self.schema.response(api);
        let codec = Codec::new(message, version);
        let mut body = &frame[8 + usize::from(codec.flexible && api != "ApiVersions")..];
        match codec.read(&mut body, &message.fields) {
            Ok(mut answer) if body.is_empty() => {
                self.keep_own(&mut answer);
                answer
            }
            Ok(_) => json!("malformed: bytes follow its end"),
            Err(error) => json!(format!("malformed: {error:#}")),
        }
    }

    /// What follows a request that gets no answer: the connection either lives or is closed.
    pub fn outlive(&mut self) -> Value {
        match self.ask("ApiVersions", 0, json!({})) {
            Value::Object(_) => json!({}),
            other => other,
        }
    }

    /// A call outside the comparison.
    pub fn ask(&mut self, api: &str, version: i16, mut request: Value) -> Value {
        trim(&self.schema.request(api).fields, version, &mut request);
        self.send(Link::Main, api, version, &request);
        self.receive(Link::Main, api, version)
    }

    /// Drops what earlier sequences have left behind from an answer's lists.
    fn keep_own(&self, answer: &mut Value) {
        let is_foreign = |name: &Value| {
            let name = name.as_str().unwrap_or_default();
            name.starts_with("seed") && !name.starts_with(&self.prefix)
        };
        let lists = answer.as_object_mut().unwrap().values_mut();
        for list in lists.filter_map(Value::as_array_mut) {
            list.retain(|entry| {
                let own = entry.as_object().into_iter().flat_map(|it| it.values());
                let of_quota = entries(&entry["Entity"]).map(|it| &it["EntityName"]);
                !own.chain(of_quota).any(is_foreign)
            });
        }
    }

    /// Has the broker make its internal topics and load its coordinators.
    pub fn warm_up(&mut self, serves: impl Fn(&str) -> bool) {
        let topic = json!({ "Name": BARRIER, "NumPartitions": 1, "ReplicationFactor": 1 });
        self.ask("CreateTopics", 7, json!({ "Topics": [topic] }));
        let mut until = |api: &str, version, request: Value| {
            eventually(&format!("{api} succeeds"), || {
                let answer = self.ask(api, version, request.clone());
                ensure!(answer["ErrorCode"] == 0, "{answer}");
                Ok(())
            });
        };
        until("InitProducerId", 0, json!({ "TransactionalId": null }));
        // Each internal topic has three partitions, and these keys hash to one each.
        for key in ["seed-a", "seed-b", "seed-c"] {
            if serves("OffsetFetch") {
                until("FindCoordinator", 1, json!({ "Key": key, "KeyType": 0 }));
                until("OffsetFetch", 2, json!({ "GroupId": key }));
            }
            if serves("EndTxn") {
                until("FindCoordinator", 1, json!({ "Key": key, "KeyType": 1 }));
                let request = json!({ "TransactionalId": key, "TransactionTimeoutMs": 1000 });
                until("InitProducerId", 0, request);
            }
        }
        self.settle_metadata();
    }

    /// Kafka applies one batch of metadata after another, and shows a batch's settings before it
    /// tells its partitions and coordinators. So all is applied once a later batch shows, and the
    /// second change from here cannot share a batch with anything before the first.
    pub fn settle_metadata(&mut self) {
        static COUNT: AtomicU64 = AtomicU64::new(1 << 30);
        for _ in 0..2 {
            let value = COUNT.fetch_add(1, Ordering::Relaxed).to_string();
            let change = json!({ "Resources": [{ "ResourceType": 2, "ResourceName": BARRIER,
                "Configs": [{ "Name": "max.message.bytes", "Value": value }] }] });
            self.ask("IncrementalAlterConfigs", 1, change);
            let request = json!({ "Resources": [{ "ResourceType": 2, "ResourceName": BARRIER,
                "ConfigurationKeys": ["max.message.bytes"] }] });
            eventually("the metadata is applied", || {
                let answer = self.ask("DescribeConfigs", 1, request.clone());
                let shown = &answer["Results"][0]["Configs"][0]["Value"];
                ensure!(*shown == value, "{answer}");
                Ok(())
            });
        }
    }

    pub fn settle_transactions(&mut self) {
        let request = json!({ "StateFilters": ["PrepareCommit", "PrepareAbort"] });
        eventually(&format!("{} has its markers", self.prefix), || {
            let answer = self.ask("ListTransactions", 0, request.clone());
            ensure!(answer["TransactionStates"] == json!([]), "{answer}");
            Ok(())
        });
    }

    /// Whether the JoinGroup on `link` has begun a rebalance of a stable group, or is answered.
    pub fn begins_rebalance(&mut self, link: Link, group: &Value) -> bool {
        eventually("a join is answered or begins a rebalance", || {
            let stream = &self.links[&link];
            stream.set_read_timeout(Some(Duration::from_millis(1)))?;
            let answered = stream.peek(&mut [0]).is_ok();
            stream.set_read_timeout(Some(PATIENCE / 4))?;
            let answer = self.ask("DescribeGroups", 0, json!({ "Groups": [group] }));
            let rebalances = answer["Groups"][0]["GroupState"] == "PreparingRebalance";
            ensure!(answered || rebalances, "{answer}");
            Ok(rebalances)
        })
    }

    /// Deletes what would show in a later sequence's answers.
    pub fn clean_up(&mut self) {
        let topics = self.ask("Metadata", 4, json!({ "Topics": null }));
        let names = entries(&topics["Topics"]).filter_map(|topic| topic["Name"].as_str());
        let names = Vec::from_iter(names.filter(|name| name.starts_with(&self.prefix)));
        let request = json!({ "TopicNames": names, "TimeoutMs": 60_000 });
        self.ask("DeleteTopics", 1, request);
        self.settle_metadata();
        self.ask("DeleteGroups", 0, json!({ "GroupsNames": [""] }));
    }
}
