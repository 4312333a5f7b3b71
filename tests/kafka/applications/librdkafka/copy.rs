//! The exactly-once copy loop: each transaction holds some records and their offsets.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::{Inbox, Worker, config, next_offsets, poll};
use crate::applications::messages::{Answer, Command, Copying, Event, Read, Stage};

/// After this long in one call the copier starts again.
const TIMEOUT: Duration = Duration::from_secs(10);

pub fn copy(worker: &mut Worker, copying: &Copying) -> Result<()> {
    while !worker.is_closing() {
        let producer: BaseProducer = config(&copying.member.cluster)
            .set("transactional.id", &copying.transactional_id)
            // A new bootstrap leaves a retired connection in librdkafka's cache of coordinators, and
            // `send_offsets_to_transaction` then waits for it without end, on Kafka too.
            .set("metadata.recovery.strategy", "none")
            .create()?;
        if let Err(error) = copy_until_an_error(worker, copying, &producer) {
            worker.reporter.setback(error);
            // A producer in that state does not end either.
            std::thread::spawn(|| drop(producer));
        }
    }
    Ok(())
}

fn copy_until_an_error(
    worker: &mut Worker,
    copying: &Copying,
    producer: &BaseProducer,
) -> Result<()> {
    producer.init_transactions(TIMEOUT)?;
    let consumer = worker.subscribe(&copying.member)?;
    while !worker.is_closing() {
        let batch = poll(&consumer, 10)?;
        if batch.is_empty() {
            continue;
        }
        if transact(worker, copying, &batch, &consumer, producer)? {
            worker.reporter.emit(Event::Committed);
            continue;
        }
        producer.abort_transaction(TIMEOUT)?;
        let read = next_offsets(&copying.member.topic, &batch)?;
        for it in consumer.committed_offsets(read, TIMEOUT)?.elements() {
            it.error()?;
            let offset = match it.offset() {
                Offset::Invalid => Offset::Beginning,
                offset => offset,
            };
            consumer.seek(it.topic(), it.partition(), offset, TIMEOUT)?;
        }
        worker.reporter.emit(Event::Aborted);
    }
    Ok(())
}

/// Says whether the transaction has been committed. If not, it must be aborted.
fn transact(
    worker: &mut Worker,
    copying: &Copying,
    batch: &[Read],
    consumer: &BaseConsumer<Inbox>,
    producer: &BaseProducer,
) -> Result<bool> {
    producer.begin_transaction()?;
    for read in batch {
        let record = BaseRecord::<(), _>::to(&copying.target).payload(&read.value);
        let sent = producer.send(record.partition(read.offset as i32 % copying.partitions));
        sent.map_err(|(error, _)| error)?;
    }
    // The crate's `flush` would wait in steps of 100 ms.
    while producer.in_flight_count() > 0 {
        producer.poll(Duration::from_millis(2));
    }
    let offsets = next_offsets(&copying.member.topic, batch)?;
    let member = consumer.group_metadata().context("no group metadata")?;
    let send_offsets = || producer.send_offsets_to_transaction(&offsets, &member, TIMEOUT);
    Ok(proceeds(worker, Stage::Records)?
        && succeeded(worker, send_offsets())?
        && proceeds(worker, Stage::Offsets)?
        && succeeded(worker, producer.commit_transaction(TIMEOUT))?)
}

/// Reports how far a transaction has come, and waits for what to do with it.
fn proceeds(worker: &mut Worker, stage: Stage) -> Result<bool> {
    worker.reporter.emit(Event::Reached { stage });
    loop {
        match worker.commands.recv()? {
            Command::Answer {
                answer: Answer::Abandon,
            } => bail!("abandoned"),
            Command::Answer { answer } => return Ok(answer == Answer::Proceed),
            _ => worker.closing = true,
        }
    }
}

/// An error that an abort cannot mend ends the producer.
fn succeeded(worker: &Worker, result: KafkaResult<()>) -> Result<bool> {
    match result {
        Ok(()) => Ok(true),
        Err(KafkaError::Transaction(error)) if error.txn_requires_abort() => {
            worker.reporter.setback(error);
            Ok(false)
        }
        Err(error) => Err(error.into()),
    }
}
