//! One round of the soak's load. Its clients come and go under new names, and some vanish without a
//! word, so that whatever a node keeps for each of them adds up unless it is let go.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use doppel_harness::Node;
use doppel_runtime::{ProducerId, now_ms};
use doppel_storage::batch::{self, Builder, Codec};
use kafka_protocol::messages::{EndTxnRequest, FetchRequest, InitProducerIdRequest};

use crate::probes::client::{Client, FETCH_VERSION, PRODUCE_VERSION};
use crate::probes::client::{accepted, fetch_request, fetched_bytes, text, until};
use crate::produce;

pub const TRIMMED: &str = "events";
pub const COMPACTED: &str = "states";
/// Compacted too, and written in transactions.
const TRANSACTIONAL: &str = "orders";
pub const TOPICS: [&str; 3] = [TRIMMED, COMPACTED, TRANSACTIONAL];
pub const ROUNDS_A_SECOND: u32 = 10;
const PARTITIONS: usize = 4;
/// The keys of a compacted partition that stay. Others are written once and then deleted.
const KEYS: u64 = 50;
/// The groups that commit all the time.
const GROUPS: u64 = 5;

pub struct Load {
    /// Of the source and of the mirror.
    addresses: [String; 2],
    http_addresses: Vec<String>,
    producer: Client,
    keep: Duration,
    round_bytes: usize,
    random: fastrand::Rng,
    pub rounds: u64,
    /// What has been written to [`COMPACTED`].
    pub compacted_bytes: usize,
    /// Of the newest batch in each partition of [`TRIMMED`].
    offsets: [i64; PARTITIONS],
    committed: [Option<[i64; PARTITIONS]>; GROUPS as usize],
}

impl Load {
    pub fn prepare(source: &Node, mirror: &Node, keep: Duration, rate: usize) -> Result<Self> {
        let mut producer = Client::connect(source.address())?;
        producer.find_coordinators()?;
        let [keep_ms, roll_ms] = [keep, keep / 6].map(|it| it.as_millis().to_string());
        let trimmed = [("retention.ms", &*keep_ms), ("segment.ms", &roll_ms)];
        let compacted = [
            ("cleanup.policy", "compact"),
            ("min.cleanable.dirty.ratio", "0.1"),
            ("segment.ms", &roll_ms),
        ];
        for (topic, settings) in TOPICS.iter().zip([&trimmed[..], &compacted, &compacted]) {
            producer.create_topic(topic, PARTITIONS as i32, settings)?;
        }
        Ok(Self {
            addresses: [source, mirror].map(|it| it.address().to_owned()),
            http_addresses: Vec::from_iter(
                [source, mirror].iter().flat_map(|it| it.http_address()),
            ),
            producer,
            keep,
            round_bytes: rate / ROUNDS_A_SECOND as usize,
            random: fastrand::Rng::with_seed(1),
            rounds: 0,
            compacted_bytes: 0,
            offsets: [0; PARTITIONS],
            committed: Default::default(),
        })
    }

    pub fn round(&mut self) -> Result<()> {
        let (round, partition) = (self.rounds, self.rounds as usize % PARTITIONS);
        self.write_events(partition).context("a write failed")?;
        self.write_states(partition).context("a write failed")?;
        self.transact(partition).context("a transaction failed")?;
        self.commit().context("a group failed")?;
        self.consume(partition).context("a consumer failed")?;
        if round.is_multiple_of(50) {
            self.scrape().context("a scrape failed")?;
            self.use_a_topic().context("a short-lived topic failed")?;
        }
        self.rounds += 1;
        Ok(())
    }

    /// Fails unless the node has what the lasting groups have committed last.
    pub fn check_offsets(&self, client: &mut Client) -> Result<()> {
        for (number, offsets) in self.committed.iter().enumerate() {
            let found = client.committed(&format!("lasting-{number}"))?;
            let is_same = offsets.is_none_or(|it| found == it);
            ensure!(is_same, "group {number} has {found:?}, not {offsets:?}");
        }
        Ok(())
    }

    fn value(&mut self, bytes: usize) -> Vec<u8> {
        let mut value = vec![0; bytes];
        self.random.fill(&mut value);
        value
    }

    /// Batches of all sizes, so that some go through the journal and some do not.
    fn write_events(&mut self, partition: usize) -> Result<()> {
        let (mut batch, value) = (Builder::new(Codec::None), self.value(1000));
        for _ in 0..self.random.usize(1..2 * self.round_bytes / value.len()) {
            batch.push(now_ms(), None, Some(&value));
        }
        self.offsets[partition] =
            (self.producer).produce(TRIMMED, partition as i32, batch.finish())?;
        Ok(())
    }

    fn write_states(&mut self, partition: usize) -> Result<()> {
        let (mut batch, value) = (Builder::new(Codec::None), self.value(100));
        let mut push = |key: String, value| batch.push(now_ms(), Some(key.as_bytes()), value);
        for _ in 0..20 {
            push(format!("key-{}", self.random.u64(..KEYS)), Some(&value[..]));
        }
        push(
            format!("once-{}", self.rounds + PARTITIONS as u64),
            Some(&value),
        );
        push(format!("once-{}", self.rounds), None);
        self.compacted_bytes += batch.size();
        let batch = batch.finish();
        (self.producer.produce(COMPACTED, partition as i32, batch)).map(drop)
    }

    /// One in five aborts, and one in a hundred is left to time out.
    fn transact(&mut self, partition: usize) -> Result<()> {
        let mut client = Client::connect(&self.addresses[0])?;
        let id = text(&format!("writer-{}", self.rounds));
        let is_abandoned = self.rounds % 101 == 100;
        let timeout_ms = match is_abandoned {
            true => (self.keep.as_millis() as i32 / 6).clamp(5000, 600_000),
            false => 600_000,
        };
        let init = InitProducerIdRequest::default()
            .with_transactional_id(Some(id.clone().into()))
            .with_transaction_timeout_ms(timeout_ms);
        let producer = until("the producer has its ID", || {
            let response = client.call(5, &init)?;
            accepted(response.error_code).map(|()| response)
        })?;
        let (producer_id, epoch) = (producer.producer_id, producer.producer_epoch);
        let batch = Builder::new(Codec::None).producer(ProducerId(producer_id.0), epoch, 0);
        let (mut batch, key) = (batch.transactional(), self.random.u64(..KEYS).to_string());
        batch.push(now_ms(), Some(key.as_bytes()), Some(&self.value(100)));
        let write = produce::request(TRANSACTIONAL, partition as i32, -1, batch.finish())
            .with_transactional_id(Some(id.clone().into()));
        until("the transaction's write is taken", || {
            accepted(produce::answer(&client.call(PRODUCE_VERSION, &write)?)?.error_code)
        })?;
        if is_abandoned {
            return Ok(());
        }
        let end = EndTxnRequest::default()
            .with_transactional_id(id.into())
            .with_producer_id(producer_id)
            .with_producer_epoch(epoch)
            .with_committed(self.rounds % 5 != 4);
        accepted(client.call(5, &end)?.error_code)
    }

    fn commit(&mut self) -> Result<()> {
        let (number, offsets) = (self.rounds % GROUPS, self.offsets);
        until("a lasting group commits", || {
            (self.producer).commit(&format!("lasting-{number}"), None, TRIMMED, &offsets)
        })?;
        self.committed[number as usize] = Some(offsets);
        if number == 0 {
            let mut client = Client::connect(&self.addresses[0])?;
            let group = format!("passing-{}", self.rounds);
            let epoch = until("a member joins", || client.join(&group, TRIMMED))?;
            client.commit(&group, Some(epoch), TRIMMED, &offsets)?;
        }
        Ok(())
    }

    /// At each node a consumer opens a fetch session, and hangs up while its next fetch waits.
    fn consume(&mut self, partition: usize) -> Result<()> {
        for address in &self.addresses {
            let mut client = Client::connect(address)?;
            let from = self.offsets[(partition + 1) % PARTITIONS];
            let first = fetch_request(TRIMMED, [(((partition + 1) % PARTITIONS) as i32, from)]);
            // The mirror may not have that offset yet, which is no fault.
            let response = client.call(FETCH_VERSION, &first.with_session_epoch(0))?;
            accepted(response.error_code)?;
            let next = FetchRequest::default()
                .with_session_id(response.session_id)
                .with_session_epoch(1)
                .with_min_bytes(i32::MAX)
                .with_max_wait_ms(500);
            client.send(FETCH_VERSION, &next)?;
        }
        Ok(())
    }

    fn scrape(&self) -> Result<()> {
        for address in &self.http_addresses {
            let (mut stream, mut response) = (TcpStream::connect(address)?, Vec::new());
            write!(stream, "GET /metrics HTTP/1.1\r\nHost: {address}\r\n\r\n")?;
            stream.read_to_end(&mut response)?;
            ensure!(response.starts_with(b"HTTP/1.1 200"), "it was refused");
        }
        Ok(())
    }

    /// On each node by itself: a mirror keeps a topic that its source deletes.
    fn use_a_topic(&self) -> Result<()> {
        for address in &self.addresses {
            let (mut client, name) = (Client::connect(address)?, format!("brief-{}", self.rounds));
            let mut batch = Builder::new(Codec::None);
            batch.push(now_ms(), None, Some(b"value"));
            client.create_topic(&name, 2, &[])?;
            client.produce(&name, 0, batch.finish())?;
            client.delete_topic(&name)?;
        }
        Ok(())
    }
}

/// The bytes of the batches in a topic whose partitions start at offset 0.
pub fn stored_bytes(client: &mut Client, topic: &str) -> Result<usize> {
    let mut total = 0;
    for partition in 0..PARTITIONS as i32 {
        let mut next = Some(0);
        while let Some(offset) = next.take() {
            let response =
                client.call(FETCH_VERSION, &fetch_request(topic, [(partition, offset)]))?;
            fetched_bytes(&response)?;
            let answers = response.responses.into_iter().flat_map(|it| it.partitions);
            for (header, _) in answers
                .flat_map(|it| it.records)
                .flat_map(batch::split)
                .flatten()
            {
                total += header.size;
                next = Some(header.next_offset().0);
            }
        }
    }
    Ok(total)
}
