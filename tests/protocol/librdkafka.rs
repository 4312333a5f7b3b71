//! librdkafka, the client under most languages' Kafka libraries.

use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::Broker;
use crate::rig::PATIENCE;

/// The codecs that librdkafka has without a library of the system's, with their numbers.
const CODECS: [(&str, u8); 3] = [("none", 0), ("snappy", 2), ("lz4", 3)];
const RECORDS_EACH: usize = 600;

#[test]
fn librdkafka_reads_back_what_it_wrote_and_finds_it_by_time() {
    const TOPIC: &str = "librdkafka";
    let broker = Broker::start();
    let mut wire = broker.wire();
    wire.create_topic(TOPIC, CODECS.len() as i32);
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", broker.address());
    let record = |i: usize| {
        (
            i as i64,
            format!("key-{i}"),
            format!("{i:0>200}"),
            1000 + i as i64,
        )
    };

    for (partition, (codec, number)) in (0..).zip(CODECS) {
        let producer: BaseProducer = (config.clone())
            .set("enable.idempotence", "true")
            .set("compression.type", codec)
            .set("batch.num.messages", "50")
            .create()
            .unwrap();
        for (_, key, value, time) in (0..RECORDS_EACH).map(record) {
            let record = BaseRecord::to(TOPIC).partition(partition).timestamp(time);
            producer.send(record.key(&key).payload(&value)).unwrap();
        }
        producer.flush(PATIENCE).unwrap();
        let log = wire.log(TOPIC, partition);
        assert!(
            log.iter().any(|batch| batch.codec() == number),
            "no batch is in {codec}"
        );
    }

    // librdkafka wants a group's name even where it never joins or commits.
    let consumer: BaseConsumer = config
        .set("group.id", "unused")
        .set("enable.auto.commit", "false")
        .set("check.crcs", "true")
        .create()
        .unwrap();
    let all_at = |offset| {
        let mut list = TopicPartitionList::new();
        for partition in 0..CODECS.len() as i32 {
            list.add_partition_offset(TOPIC, partition, offset).unwrap();
        }
        list
    };
    consumer.assign(&all_at(Offset::Beginning)).unwrap();
    let mut read = [const { Vec::new() }; CODECS.len()];
    let deadline = Instant::now() + PATIENCE;
    while read.iter().any(|records| records.len() < RECORDS_EACH) {
        assert!(
            Instant::now() < deadline,
            "read only {:?}",
            read.map(|r| r.len())
        );
        if let Some(message) = consumer.poll(Duration::from_millis(100)) {
            let message = message.unwrap();
            let text = |bytes: Option<&[u8]>| String::from_utf8(bytes.unwrap().to_vec()).unwrap();
            let time = message.timestamp().to_millis().unwrap();
            let fields = (
                message.offset(),
                text(message.key()),
                text(message.payload()),
                time,
            );
            read[message.partition() as usize].push(fields);
        }
    }
    for records in read {
        assert_eq!(records, Vec::from_iter((0..RECORDS_EACH).map(record)));
    }

    let ends = consumer.fetch_watermarks(TOPIC, 0, PATIENCE).unwrap();
    assert_eq!(ends, (0, RECORDS_EACH as i64));
    // In this call librdkafka takes the time in the offset's place.
    let found = consumer
        .offsets_for_times(all_at(Offset::Offset(1123)), PATIENCE)
        .unwrap();
    let offsets: Vec<_> = found
        .elements()
        .iter()
        .map(|element| element.offset())
        .collect();
    assert_eq!(offsets, [Offset::Offset(123); CODECS.len()]);
}
