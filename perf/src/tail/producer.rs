//! Sends Produce requests by the clock, while a second thread notes when each is acknowledged.

use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Buf;
use doppel_net::{Connection, decode, error_name, read_frame};
use doppel_runtime::limits::RESPONSE_BYTES;
use doppel_runtime::now_ms;
use doppel_storage::batch::{Builder, Codec};
use futures::io::AllowStdIo;
use kafka_protocol::messages::ProduceResponse;

use super::{RECORDS, TailOptions};
use crate::blocking::{Blocking, connect, wait};
use crate::produce::{self, VERSION};

/// A value opens with the probe's ID and the record's sequence number.
const STAMP_BYTES: usize = 16;

/// One request.
#[derive(Clone, Copy)]
pub(super) struct Sent {
    pub due: Instant,
    pub acknowledged: Instant,
}

pub(super) struct Producer {
    /// Tells this probe's records from any others in the topic.
    pub id: u64,
    pub partitions: i32,
    options: TailOptions,
    connection: Connection<Blocking>,
}

/// The sequence number in a value, if the probe `id` wrote it.
pub(super) fn sequence_in(mut value: &[u8], id: u64) -> Option<usize> {
    let (writer, sequence) = (value.try_get_u64().ok()?, value.try_get_u64().ok()?);
    (writer == id).then_some(sequence as usize)
}

impl Producer {
    pub fn connect(options: &TailOptions) -> Result<Self> {
        ensure!(
            options.requests_per_sec > 0
                && options.records_per_request > 0
                && options.value_bytes >= STAMP_BYTES
                && options.acks != 0,
            "a lag probe needs a rate, acknowledgements, and values of {STAMP_BYTES} bytes or more"
        );
        let (source, topic) = (&options.source, &options.topic);
        let mut connection = connect(source)?;
        let metadata = wait(connection.metadata(Some(std::slice::from_ref(topic))))?;
        let partitions = metadata.topic(topic).map_or(0, |it| it.partitions.len());
        ensure!(partitions > 0, "{source} has no topic {topic:?}");
        Ok(Self {
            id: fastrand::u64(..),
            partitions: partitions as i32,
            options: options.clone(),
            connection,
        })
    }

    /// Sends every request that is due from `began` until `stopping` is seen.
    pub fn run(mut self, began: Instant, stopping: &AtomicBool) -> Result<Vec<Sent>> {
        let stream = self
            .connection
            .stream_mut()
            .socket()
            .socket
            .get_ref()
            .try_clone()?;
        // Holds at most one instant for each of `RECORDS`.
        let (sent, awaited) = mpsc::channel();
        thread::scope(|scope| {
            let listening = scope.spawn(|| {
                let acknowledged = awaited.into_iter().map(|due| listen(&stream, due));
                // This also frees a sender that is blocked.
                let failed = |_: &_| drop(stream.shutdown(Shutdown::Both));
                acknowledged.collect::<Result<Vec<_>>>().inspect_err(failed)
            });
            let sending = self.send(began, stopping, sent);
            let acknowledged = listening.join().expect("listening does not panic")?;
            sending.map(|()| acknowledged)
        })
    }

    fn send(
        &mut self,
        began: Instant,
        stopping: &AtomicBool,
        sent: mpsc::Sender<Instant>,
    ) -> Result<()> {
        let (options, mut stopped_at) = (&self.options, None);
        let (mut rng, mut value) = (fastrand::Rng::new(), vec![0; options.value_bytes]);
        value[..8].copy_from_slice(&self.id.to_be_bytes());
        for number in 0..RECORDS / options.records_per_request {
            let due = began + Duration::from_secs(number as u64) / options.requests_per_sec;
            if stopping.load(Ordering::SeqCst) && due > *stopped_at.get_or_insert_with(Instant::now)
            {
                return Ok(());
            }
            let mut batch = Builder::new(Codec::None);
            for place in 0..options.records_per_request {
                let sequence = (number * options.records_per_request + place) as u64;
                value[8..STAMP_BYTES].copy_from_slice(&sequence.to_be_bytes());
                rng.fill(&mut value[STAMP_BYTES..]);
                batch.push(now_ms(), None, Some(&value));
            }
            let partition = number as i32 % self.partitions;
            let request = produce::request(&options.topic, partition, options.acks, batch.finish());
            // First, so that the listener is already reading when the answer comes.
            sent.send(due)?;
            thread::sleep(due - Instant::now());
            wait(self.connection.send(&request, VERSION))?;
        }
        anyhow::bail!("a lag probe sends at most {RECORDS} records; lower its rate or its length")
    }
}

fn listen(stream: &TcpStream, due: Instant) -> Result<Sent> {
    let frame = wait(read_frame(&mut AllowStdIo::new(stream), RESPONSE_BYTES))?;
    let acknowledged = Instant::now();
    let mut body = frame.context("the source closed the producer's connection")?;
    let _correlation_id = body.try_get_i32()?;
    let response: ProduceResponse = decode(body, VERSION)?;
    let code = produce::answer(&response)?.error_code;
    ensure!(
        code == 0,
        "the source refused a record: {}",
        error_name(code)
    );
    Ok(Sent { due, acknowledged })
}
