//! What each partition's answer in a response means for its slot.

use std::rc::Rc;
use std::time::Instant;

use doppel_net::{ClientError, Connection, EARLIEST, Isolation};
use doppel_runtime::{Offset, PartitionId, ShardNetwork, ShardStream, yield_if_needed};
use doppel_security::tls::Stream;
use kafka_protocol::ResponseError as Code;

use super::receive::{Receiver, Stop};
use super::{Fetcher, Halt, PartitionHead, Response, ResponseError, Slot, TopicKey};

/// What a response leaves to be done once it has been read.
#[derive(Default)]
pub(super) struct Leftovers {
    out_of_range: Vec<Rc<Slot>>,
    pub(super) had_records: bool,
    pub(super) bytes: usize,
}

impl Fetcher {
    pub(super) async fn read_partitions(
        &self,
        response: &mut Response<'_, Stream<ShardStream>>,
    ) -> Result<Leftovers, ResponseError> {
        let (mut leftovers, now) = (Leftovers::default(), Instant::now());
        while let Some(head) = response.next_partition().await? {
            let bytes = response.records_left();
            self.with_allowance(|allowance| allowance.spend(bytes));
            match self.asked_slot(response.topic(), head.index) {
                Some(slot) => {
                    self.read_partition(response, slot.clone(), head, &mut leftovers)
                        .await?;
                    self.note_served(&slot, bytes);
                    self.note_pace(&slot, bytes, now);
                }
                None => drop(response.end_partition().await?),
            }
            leftovers.had_records |= bytes > 0;
            leftovers.bytes += bytes;
            yield_if_needed().await;
        }
        Ok(leftovers)
    }

    fn asked_slot(&self, topic: &TopicKey, index: i32) -> Option<Rc<Slot>> {
        let slots = self.slots.borrow();
        let topic = match topic {
            TopicKey::Id(id) => *id,
            TopicKey::Name(name) => slots.topics.get(name.as_str())?.0,
        };
        let slot = slots.by_id.get(&PartitionId { topic, index })?;
        slot.asked.get().then(|| slot.clone())
    }

    async fn read_partition(
        &self,
        response: &mut Response<'_, Stream<ShardStream>>,
        slot: Rc<Slot>,
        head: PartitionHead,
        leftovers: &mut Leftovers,
    ) -> Result<(), ResponseError> {
        if let Some(following) = &slot.following {
            let is_first = !leftovers.had_records;
            return (self.read_from_leader(response, (&slot, following), head, is_first)).await;
        }
        if head.error_code != 0 {
            response.end_partition().await?;
            match head.error_code == Code::OffsetOutOfRange.code() {
                true => leftovers.out_of_range.push(slot),
                false => self.halt(&slot, Halt::Refused(head.error_code)),
            }
            return Ok(());
        }
        let log = &slot.assignment.log;
        let (end_before, is_empty) = (log.end_offset(), response.records_left() == 0);
        slot.note_absence(head.high_watermark);
        let mut receiver = Receiver {
            slot: &slot,
            response,
            high_watermark: head.high_watermark,
            is_first: !leftovers.had_records,
        };
        let halt = match receiver.receive().await {
            Ok(()) | Err(Stop::Removed) => None,
            Err(Stop::Halt(halt)) => Some(halt),
            Err(Stop::Response(error)) => return Err(error),
        };
        let diverging = response.end_partition().await?;
        let (end, high_watermark) = (log.end_offset(), head.high_watermark);
        // Other records in the place of ours prove a divergence. Anything else may be a source that
        // is behind, or has compacted an epoch away, and the batches decide.
        let batches_end = log.lowest_base_offset();
        let replaced = diverging.filter(|at| at.end_offset < batches_end.min(high_watermark));
        let is_shorter = slot.comparing.get() && high_watermark < end;
        let halt = halt
            .or(replaced.map(|at| Halt::Diverged(at.end_offset)))
            .or(is_shorter.then_some(Halt::Shorter));
        if let Some(halt) = halt {
            self.halt(&slot, halt);
        } else if slot.active.get() {
            if diverging.is_some() {
                slot.unplaced_at.set(Some(end));
                slot.compare_again();
            }
            self.go_on(
                &slot,
                if end > end_before {
                    high_watermark.max(end)
                } else {
                    high_watermark
                },
            );
            self.note_hole(&slot, is_empty && diverging.is_none(), high_watermark);
            if !slot.comparing.get() {
                slot.hear_start(head.log_start);
            }
        }
        Ok(())
    }

    pub(super) fn go_on(&self, slot: &Slot, high_watermark: Offset) {
        let id = slot.assignment.partition.id;
        self.slots.borrow_mut().plan.set(id, slot.position());
        slot.hear(high_watermark);
    }

    pub(super) async fn halt_out_of_range(
        &self,
        connection: &mut Connection<ShardNetwork>,
        leftovers: Leftovers,
    ) -> Result<(), ClientError> {
        if leftovers.out_of_range.is_empty() {
            return Ok(());
        }
        let partitions = leftovers
            .out_of_range
            .iter()
            .map(|slot| &slot.assignment.partition);
        let partitions = Vec::from_iter(
            partitions.map(|partition| (partition.topic.clone(), partition.id.index)),
        );
        let starts = connection
            .list_offsets(&partitions, EARLIEST, Isolation::ReadUncommitted)
            .await?;
        for (slot, start) in leftovers.out_of_range.iter().zip(starts) {
            let halt = match start.error_code {
                0 => Halt::OutOfRange {
                    offset: slot.position().offset,
                    source_start: start.offset,
                },
                code => Halt::Refused(code),
            };
            self.halt(slot, halt);
        }
        Ok(())
    }
}
