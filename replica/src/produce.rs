//! Appends by this node's own clients, and by the node itself.

use std::time::Instant;

use bytes::Bytes;
use doppel_runtime::Offset;
use doppel_storage::batch::{Checked, HEADER_BYTES, Header};
use doppel_storage::{Admission, StorageError};
use kafka_protocol::ResponseError;

use crate::{Gate, Partition, Refused};

/// What an answer waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    Written,
    Synced,
}

#[derive(Clone, Copy, Debug)]
pub struct Produced {
    pub base_offset: Offset,
    /// Set where the broker gave the records their time.
    pub append_time_ms: Option<i64>,
    pub log_start_offset: Offset,
    /// Where the log ended once it had the batch.
    pub log_end_offset: Offset,
}

impl Partition {
    /// Appends a client's validated batch, unless the log has it already. Either way the
    /// answer must wait for [`Self::stored`], since a duplicate's first copy may not be durable yet.
    pub async fn produce(&self, header: Header, body: &[u8]) -> Result<Produced, Refused> {
        let _turn = self.append_turn().await;
        self.check_gate()?;
        let log = self.log()?;
        let admission = log.producers().admit(&header);
        let (base_offset, max_timestamp) = match admission {
            Admission::Append => {
                let base_offset = log.end_offset();
                let header = self.place(header, base_offset);
                let (batch, opening) = (
                    Checked {
                        header,
                        control: None,
                    },
                    header.encode(),
                );
                log.append(&[&opening, body], &[batch]).await?;
                log.store().note_live(header.size);
                self.traffic.count(header.size, Instant::now());
                (base_offset, header.max_timestamp)
            }
            Admission::Duplicate {
                base_offset,
                max_timestamp,
            } => (base_offset, max_timestamp),
            Admission::Fenced { current_epoch } => {
                let (producer, epoch) = (header.producer_id, header.producer_epoch);
                let message = format!(
                    "producer {producer} has epoch {current_epoch}, so epoch {epoch} is fenced"
                );
                return Err(Refused::new(ResponseError::InvalidProducerEpoch, message));
            }
            Admission::OutOfOrder { expected_sequence } => {
                let (producer, sequence) = (header.producer_id, header.base_sequence);
                let message = format!(
                    "producer {producer} sent sequence {sequence}, but {expected_sequence} is next"
                );
                return Err(Refused::new(
                    ResponseError::OutOfOrderSequenceNumber,
                    message,
                ));
            }
        };
        Ok(Produced {
            base_offset,
            append_time_ms: header.has_append_time().then_some(max_timestamp),
            log_start_offset: log.start_offset(),
            log_end_offset: log.end_offset(),
        })
    }

    /// Waits for the appends up to `end`, and for no later one.
    pub async fn stored(&self, end: Offset, durability: Durability) -> Result<(), StorageError> {
        let log = self.log()?;
        match durability {
            Durability::Written => log.written_to(end).await,
            Durability::Synced => log.sync_to(end).await,
        }
    }

    /// Appends batches that this node built, whatever the gate says.
    pub async fn append_own(&self, batches: &[Bytes]) -> Result<(), StorageError> {
        let _turn = self.append_turn().await;
        self.append_built(batches).await
    }

    /// Like [`Self::append_own`], if clients may write.
    pub async fn append_own_if_open(&self, batches: &[Bytes]) -> Result<(), Refused> {
        let _turn = self.append_turn().await;
        self.check_gate()?;
        Ok(self.append_built(batches).await?)
    }

    async fn append_built(&self, batches: &[Bytes]) -> Result<(), StorageError> {
        let log = self.log()?;
        let (mut bytes, mut checked, mut offset) = (Vec::new(), Vec::new(), log.end_offset());
        for batch in batches {
            let header = Header::parse(batch).expect("this node built it");
            let header = self.place(header, offset);
            bytes.extend_from_slice(&header.encode());
            bytes.extend_from_slice(&batch[HEADER_BYTES..]);
            checked.push(Checked::trusted(header, batch));
            offset = header.next_offset();
        }
        log.append(&[&bytes], &checked).await
    }

    /// Sets the two fields that are the broker's. The CRC covers neither.
    fn place(&self, header: Header, base_offset: Offset) -> Header {
        Header {
            base_offset,
            leader_epoch: self.leader_epoch(),
            ..header
        }
    }

    /// Fails unless clients may write.
    fn check_gate(&self) -> Result<(), Refused> {
        let topic = &self.topic;
        match &*self.gate.borrow() {
            Gate::Open => Ok(()),
            Gate::Mirrored(mirror) => Err(Refused::read_only(topic, mirror)),
            // This code also makes the client fetch the new leader epoch.
            Gate::Changing => Err(Refused::new(
                ResponseError::NotLeaderOrFollower,
                format!("topic '{topic}' is being failed over or handed to a mirror; try again"),
            )),
        }
    }
}
