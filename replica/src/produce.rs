//! Appends by this node's own clients, and by the node itself.

use std::sync::Weak;
use std::time::Instant;

use bytes::Bytes;
use doppel_runtime::{Offset, now_ms};
use doppel_storage::batch::{Checked, HEADER_BYTES, Header, Marker};
use doppel_storage::{Admission, Guard, Stamp, StorageError};
use kafka_protocol::ResponseError;

use crate::{Partition, Refused, Term};

/// What an answer waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    Written,
    Synced,
}

#[derive(Clone, Copy, Debug)]
pub struct Produced {
    pub base_offset: Offset,
    /// Set where the broker gave the records their time, and as in Kafka for any duplicate.
    pub append_time_ms: Option<i64>,
    pub log_start_offset: Offset,
    /// Where the log ended once it had the batch.
    pub log_end_offset: Offset,
    pub term: Term,
}

/// Who asks for a marker.
#[derive(Clone, Debug)]
pub enum MarkerSource {
    /// It holds the other end for as long as it is the coordinator. A marker of its that came after
    /// its successor's could end the producer's next transaction.
    Coordinator(Weak<()>),
    Client,
}

/// The code of a batch whose [`Guard`] is void. It must be verified again.
pub const UNVERIFIED: ResponseError = ResponseError::NotEnoughReplicas;

impl Refused {
    /// Tells [`UNVERIFIED`] from a shortage of replicas, which has the same code.
    pub fn is_unverified(&self) -> bool {
        self.code == UNVERIFIED && *self == unverified()
    }
}

impl Partition {
    /// Appends a client's validated batch, unless the log has it already. Either way the
    /// answer must wait for [`Self::stored`] and, if it `needs_all` replicas, for [`Self::replicated`],
    /// since a duplicate's first copy may not have come that far yet.
    pub async fn produce(
        &self,
        header: Header,
        body: &[u8],
        guard: Guard,
        needs_all: bool,
    ) -> Result<Produced, Refused> {
        let _turn = self.append_turn().await;
        self.check_writable()?;
        if needs_all {
            self.check_enough_replicas()?;
        }
        let (log, stamp, term) = (self.log()?, Stamp::of(&header), self.term());
        let admission = match log.producers().admit(&header, guard) {
            Admission::Duplicate { .. } if doppel_runtime::Planted::NoDeduplication.is_on() => {
                Admission::Append
            }
            admission => admission,
        };
        let (base_offset, append_time_ms) = match admission {
            Admission::Append => {
                let header = self.place(header, log.end_offset());
                let opening = header.encode();
                log.append(&[&opening, body], &[Checked::trusted(header, &opening)])
                    .await?;
                log.expect_sync();
                log.store().note_live(header.size);
                self.traffic.count(header.size, Instant::now());
                (
                    header.base_offset,
                    header.has_append_time().then_some(header.max_timestamp),
                )
            }
            Admission::Duplicate {
                base_offset,
                max_timestamp,
            } => (base_offset, Some(max_timestamp)),
            Admission::Fenced { current_epoch } => return Err(fenced(stamp, current_epoch)),
            Admission::Unverified => return Err(unverified()),
            Admission::OutOfOrder { expected_sequence } => {
                let Stamp { id, sequence, .. } = stamp;
                let cause = format!(
                    "producer {id} sent sequence {sequence}, but {expected_sequence} is next"
                );
                return Err(Refused::new(ResponseError::OutOfOrderSequenceNumber, cause));
            }
            Admission::InTransaction => {
                let cause = format!(
                    "producer {} must end its transaction before it writes outside one",
                    stamp.id
                );
                return Err(Refused::new(ResponseError::InvalidTxnState, cause));
            }
        };
        Ok(Produced {
            base_offset,
            append_time_ms,
            log_start_offset: log.start_offset(),
            log_end_offset: log.end_offset(),
            term,
        })
    }

    /// Unless the guard is [`Guard::NONE`], the coordinator must be asked before the append.
    pub fn begin_verification(&self, stamp: Stamp, bumps_epoch: bool) -> Result<Guard, Refused> {
        self.check_writable()?;
        let begun = self
            .log()?
            .producers_mut()
            .begin_verification(stamp, bumps_epoch);
        begun.map_err(|current_epoch| fenced(stamp, current_epoch))
    }

    /// For a transactional batch that this node builds. No marker may come between this and it.
    pub fn check_verified(&self, stamp: Stamp, guard: Guard) -> Result<(), Refused> {
        let producers = self.log()?.producers();
        match producers.get(stamp.id) {
            Some(known) if stamp.epoch < known.epoch => Err(fenced(stamp, known.epoch)),
            _ if producers.is_verified(stamp, guard) => Ok(()),
            _ => Err(unverified()),
        }
    }

    /// Gives where the log ends after the marker, which is not durable yet.
    pub async fn append_marker(
        &self,
        marker: Marker,
        source: &MarkerSource,
        has_append_time: bool,
    ) -> Result<Offset, Refused> {
        let _turn = self.append_turn().await;
        self.check_gate()?;
        let (log, id, epoch) = (self.log()?, marker.producer_id, marker.producer_epoch);
        let known = log.producers().get(id);
        let (current_epoch, coordinator_epoch) =
            known.map_or((-1, -1), |it| (it.epoch, it.coordinator_epoch));
        if epoch < current_epoch {
            return Err(fenced(
                Stamp {
                    id,
                    epoch,
                    sequence: -1,
                },
                current_epoch,
            ));
        }
        let is_superseded = match source {
            MarkerSource::Coordinator(term) => term.strong_count() == 0,
            MarkerSource::Client => marker.coordinator_epoch < coordinator_epoch,
        };
        if is_superseded {
            let cause = format!("producer {id} has a newer coordinator");
            return Err(Refused::new(
                ResponseError::TransactionCoordinatorFenced,
                cause,
            ));
        }
        // A log that is being drained must come to an end, however often a producer aborts.
        if self.is_handed_over() && known.is_none_or(|it| it.open_since.is_none()) {
            return Ok(log.end_offset());
        }
        let mut batch = marker.batch(now_ms());
        if has_append_time {
            let (mut header, body) = (
                Header::parse(&batch).expect("it was built here"),
                &batch[HEADER_BYTES..],
            );
            header.stamp_append_time(header.max_timestamp);
            header.seal(body);
            batch = [&header.encode()[..], body].concat().into();
        }
        self.append_built(&[batch]).await?;
        Ok(log.end_offset())
    }

    /// Waits for the appends up to `end`, and for no later one.
    pub async fn stored(&self, end: Offset, durability: Durability) -> Result<(), StorageError> {
        let log = self.log()?;
        match durability {
            Durability::Written => log.written_to(end).await,
            Durability::Synced => log.sync_to(end).await,
        }
    }

    /// Appends batches that this node built, whatever the gate says, if it leads.
    pub async fn append_own(&self, batches: &[Bytes]) -> Result<(), Refused> {
        let _turn = self.append_turn().await;
        self.check_leads()?;
        Ok(self.append_built(batches).await?)
    }

    /// Like [`Self::append_own`], if clients may write.
    pub async fn append_own_if_open(&self, batches: &[Bytes]) -> Result<(), Refused> {
        let _turn = self.append_turn().await;
        self.check_writable()?;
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
}

fn fenced(Stamp { id, epoch, .. }: Stamp, current_epoch: i16) -> Refused {
    let cause = format!("producer {id} has epoch {current_epoch}, so epoch {epoch} is fenced");
    Refused::new(ResponseError::InvalidProducerEpoch, cause)
}

fn unverified() -> Refused {
    Refused::new(
        UNVERIFIED,
        "the transaction changed while the batch was being verified; try again",
    )
}
