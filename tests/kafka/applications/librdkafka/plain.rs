//! The workers that use no transactions.

use anyhow::Result;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::{Worker, config, next_offsets, poll};
use crate::applications::messages::{Event, Membership, Numbers};
use crate::rig::PATIENCE;

pub fn produce(numbers: &Numbers) -> Result<()> {
    let producer: BaseProducer = config(&numbers.cluster)
        .set("enable.idempotence", "true")
        .set("compression.type", "snappy")
        .create()?;
    // Without a connection, librdkafka looks for a producer ID only twice a second.
    (producer.client()).fetch_metadata(Some(&numbers.topic), PATIENCE)?;
    for n in numbers.start..numbers.end {
        let value = n.to_string();
        let record = BaseRecord::<(), _>::to(&numbers.topic).payload(&value);
        let sent = producer.send(record.partition(n % numbers.partitions));
        sent.map_err(|(error, _)| error)?;
    }
    Ok(producer.flush(PATIENCE)?)
}

pub fn consume(worker: &mut Worker, member: &Membership) -> Result<()> {
    let consumer = worker.subscribe(member)?;
    let mut uncommitted = Vec::new();
    while !worker.is_closing() {
        for record in poll(&consumer, 100)? {
            worker.reporter.emit(Event::Read(record.clone()));
            uncommitted.push(record);
        }
        let owned = consumer.assignment()?;
        uncommitted.retain(|it| owned.find_partition(&member.topic, it.partition).is_some());
        if !uncommitted.is_empty() {
            let offsets = next_offsets(&member.topic, &uncommitted)?;
            match consumer.commit(&offsets, CommitMode::Sync) {
                Ok(()) => uncommitted.clear(),
                Err(error) => worker.reporter.setback(error),
            }
        }
    }
    Ok(())
}
