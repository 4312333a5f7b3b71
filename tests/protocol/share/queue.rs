//! A topic and a share group of the same name, and more ways for a member to read.

use std::ops::Range;

use anyhow::ensure;
use doppel_net::share::{ShareFetchRequest, ShareFetchResponse};
use kafka_protocol::records::RecordBatchDecoder;

use crate::groups::calls::{Code, code, coordinating};
use crate::rig::share::{ACCEPT, Delivery, GAP, Sharer, configure, deliveries, start_offsets};
use crate::rig::{Wire, batch, eventually};

type Settings<'a> = &'a [(&'a str, &'a str)];

pub const EARLIEST: (&str, &str) = ("share.auto.offset.reset", "earliest");
pub const LOCK_DURATION: &str = "share.record.lock.duration.ms";
const FOR_EVER: (&str, &str) = ("retention.ms", "-1");
/// No time-out ends before a test gives up, so none can stand in for what it waits for.
const USUAL: Settings = &[
    EARLIEST,
    (LOCK_DURATION, "900000"),
    ("share.session.timeout.ms", "900000"),
];

pub struct Queue {
    pub name: String,
    pub wire: Wire,
    address: String,
}

impl Queue {
    pub fn new(address: &str, name: &str, partitions: i32) -> Self {
        Self::configured(address, name, partitions, USUAL, &[FOR_EVER])
    }

    /// With one partition, and some of the group's settings other than usual.
    pub fn with(address: &str, name: &str, own: Settings) -> Self {
        let is_kept = |usual: &&(&str, &str)| own.iter().all(|it| it.0 != usual.0);
        let settings = Vec::from_iter(USUAL.iter().filter(is_kept).chain(own).copied());
        Self::configured(address, name, 1, &settings, &[FOR_EVER])
    }

    pub fn configured(
        address: &str,
        name: &str,
        partitions: i32,
        of_group: Settings,
        of_topic: Settings,
    ) -> Self {
        let mut wire = coordinating(Wire::connect(address));
        // First, so that Kafka has applied them once it assigns the topic.
        configure(&mut wire, name, of_group);
        wire.create_configured(name, partitions, of_topic);
        Self {
            name: name.to_owned(),
            wire,
            address: address.to_owned(),
        }
    }

    /// One that has not joined.
    pub fn stranger(&self) -> Sharer {
        Sharer::new(Wire::connect(&self.address), &self.name, &self.name)
    }

    #[track_caller]
    pub fn member(&mut self) -> Sharer {
        let mut member = self.stranger();
        member.join(&mut self.wire);
        member
    }

    /// One batch, to partition 0. Gives its size.
    #[track_caller]
    pub fn append(&mut self, records: usize) -> i32 {
        let batch = batch::plain(&vec!["job"; records]);
        self.wire.append(&self.name, 0, &batch);
        batch.len() as i32
    }

    /// Shows that no older record is left to deliver: a new one comes first.
    #[track_caller]
    pub fn assert_drained(&mut self, member: &mut Sharer) {
        let offset = self.wire.append(&self.name, 0, &batch::plain(&["last"]));
        assert_eq!(member.take(1), [(0, offset, 1)]);
    }

    /// By partition, without those that the group has none in.
    #[track_caller]
    pub fn start_offsets(&mut self) -> Vec<(i32, i64)> {
        let all = start_offsets(&mut self.wire, &self.name).into_iter();
        all.map(|((_, index), start)| (index, start)).collect()
    }
}

/// Those offsets of partition 0, each delivered for the `count`th time.
pub fn delivered(offsets: Range<i64>, count: i16) -> Vec<Delivery> {
    offsets.map(|offset| (0, offset, count)).collect()
}

/// The acquired records, each as its offset and its value. Kafka acquires markers and holes too.
pub fn records(response: &ShareFetchResponse) -> Vec<(i64, String)> {
    let (acquired, mut found) = (deliveries(response), Vec::new());
    for partition in response.topics.iter().flat_map(|it| &it.partitions) {
        let mut bytes = bytes::Bytes::from(partition.records.0.concat());
        let batches = RecordBatchDecoder::decode_all(&mut bytes).unwrap();
        for record in batches.into_iter().flat_map(|it| it.records) {
            let is_it = |it: &Delivery| (it.0, it.1) == (partition.index, record.offset);
            if !record.control && acquired.iter().any(is_it) {
                let value = String::from_utf8(record.value.unwrap().to_vec());
                found.push((record.offset, value.unwrap()));
            }
        }
    }
    found
}

impl Sharer {
    /// The first response that acquires anything.
    #[track_caller]
    pub fn fetch_some(&mut self, edit: impl Fn(&mut ShareFetchRequest)) -> ShareFetchResponse {
        eventually("records are delivered", || {
            let mut request = self.fetch_request(500);
            edit(&mut request);
            let response = self.send_fetch(&request);
            assert_eq!(response.error_code, 0, "{response:?}");
            ensure!(!deliveries(&response).is_empty(), "{response:?}");
            Ok(response)
        })
    }

    /// Accepts at least so many records of partition 0, as a client would. Gives each as `offset:value`.
    #[track_caller]
    pub fn consume(&mut self, count: usize) -> String {
        let mut words = Vec::new();
        while words.len() < count {
            let response = self.fetch_some(|_| {});
            let records = records(&response);
            let verdicts = deliveries(&response).into_iter().map(|(_, offset, _)| {
                let is_record = records.iter().any(|it| it.0 == offset);
                (offset, offset, if is_record { ACCEPT } else { GAP })
            });
            assert_eq!(self.acknowledge(0, &Vec::from_iter(verdicts)), None);
            words.extend(records.iter().map(|(at, value)| format!("{at}:{value}")));
        }
        words.join(" ")
    }

    /// A ShareFetch of partition 0 that carries acknowledgements.
    pub fn acknowledging_fetch(&self, ranges: &[(i64, i64, i8)]) -> ShareFetchRequest {
        ShareFetchRequest {
            topics: self.acknowledge_request(0, ranges).topics,
            ..self.fetch_request(500)
        }
    }

    /// Sends a fetch that outwaits any test, and sees that it is not answered at once.
    #[track_caller]
    pub fn begin_waiting(&mut self, min_bytes: i32) {
        let request = ShareFetchRequest {
            max_wait_ms: 900_000,
            min_bytes,
            ..self.fetch_request(500)
        };
        self.wire.send(self.version, &request);
        self.session_epoch += 1;
        assert!(self.wire.is_waiting());
    }

    #[track_caller]
    pub fn end_waiting(&mut self) -> Vec<Delivery> {
        let response = self.wire.receive::<ShareFetchRequest>(self.version);
        deliveries(&response.unwrap())
    }
}

/// What a ShareFetch says of the acknowledgements for its only partition.
#[track_caller]
pub fn acknowledged(response: &ShareFetchResponse) -> Code {
    assert_eq!(response.error_code, 0, "{response:?}");
    code(response.topics[0].partitions[0].acknowledge_error_code)
}
