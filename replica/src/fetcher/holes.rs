//! A hole at the end of the source's log, which compaction can leave: answers below the high watermark
//! that hold no records.
//!
//! Such an answer may also mean that other partitions took the response's bytes, or that the broker
//! wants another replica to serve. To pass over records for that would lose them, so a hole counts only
//! in a compacted topic, and once the leader has been asked about that partition alone.

use std::rc::Rc;
use std::time::{Duration, Instant};

use doppel_net::{ClientError, Connection};
use doppel_runtime::{Offset, PartitionId, ShardNetwork};
use hashlink::LinkedHashSet;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{FetchRequest, TopicName};
use kafka_protocol::protocol::StrBytes;

use super::receive::{Stop, under_turn};
use super::{Fetcher, Halt, Report, Slot};

/// After this version a follower may answer a consumer.
const LAST_FOR_LEADERS_ONLY: i16 = 10;
const FIRST_WITH_LEADER_EPOCH: i16 = 9;
/// While records flow, most suspects are only waiting for their turn, so few are looked into.
const BUSY_INTERVAL: Duration = Duration::from_secs(1);

/// A session does not repeat an answer, so the suspects are remembered.
#[derive(Default)]
pub(super) struct Holes {
    suspects: LinkedHashSet<PartitionId>,
    looked_at: Option<Instant>,
}

impl Holes {
    pub(super) fn forget(&mut self, id: PartitionId) {
        if !self.suspects.is_empty() {
            self.suspects.remove(&id);
        }
    }
}

enum Answer {
    /// The leader has no batch from the asked offset up to this high watermark.
    Nothing(Offset),
    Throttled,
    Refused(i16),
    /// Records, or an offset error, which the session will bring too.
    Other,
}

fn is_compacted(slot: &Slot) -> bool {
    slot.assignment.log.config().compaction.is_some()
}

impl Fetcher {
    /// Notes an answer without an error.
    pub(super) fn note_hole(&self, slot: &Slot, is_empty: bool, high_watermark: Offset) {
        let id = slot.assignment.partition.id;
        let holes = &mut self.slots.borrow_mut().holes;
        let matters = || is_compacted(slot) || slot.comparing.get();
        if !(is_empty && matters() && slot.position().offset < high_watermark) {
            holes.forget(id);
        } else if !holes.suspects.contains(&id) {
            holes.suspects.insert(id);
        }
    }

    /// Comes after a response that no quota has held back.
    pub(super) async fn look_into_holes(
        &self,
        connection: &mut Connection<ShardNetwork>,
        had_records: bool,
    ) -> Result<(), ClientError> {
        for slot in self.due_suspects(had_records) {
            let answer = match slot.comparing.get() && !had_records {
                // Nothing is passed over on the strength of this, so it needs no confirmation.
                true => Answer::Nothing(Offset(0)),
                false => self.ask_leader(connection, &slot).await?,
            };
            if let Answer::Throttled = answer {
                break;
            }
            if !slot.active.get() {
                continue;
            }
            let id = slot.assignment.partition.id;
            self.slots.borrow_mut().holes.forget(id);
            match answer {
                Answer::Nothing(_) if slot.comparing.get() => self.halt(&slot, Halt::Unmatched),
                Answer::Nothing(end) => self.pass_hole(&slot, end).await,
                Answer::Refused(code) => self.halt(&slot, Halt::Refused(code)),
                Answer::Throttled | Answer::Other => {}
            }
        }
        Ok(())
    }

    fn due_suspects(&self, had_records: bool) -> Vec<Rc<Slot>> {
        let slots = &mut *self.slots.borrow_mut();
        let Holes {
            suspects,
            looked_at,
        } = &mut slots.holes;
        if suspects.is_empty() {
            return Vec::new();
        }
        let by_id = &slots.by_id;
        let asked = suspects.iter().map(|id| &by_id[id]);
        let asked = asked.filter(|slot| !slot.parked.get());
        if !had_records {
            return asked.cloned().collect();
        }
        let now = Instant::now();
        if now - *looked_at.get_or_insert(now) < BUSY_INTERVAL {
            return Vec::new();
        }
        *looked_at = Some(now);
        let compacted = asked.filter(|slot| is_compacted(slot));
        compacted.take(1).cloned().collect()
    }

    async fn ask_leader(
        &self,
        connection: &mut Connection<ShardNetwork>,
        slot: &Slot,
    ) -> Result<Answer, ClientError> {
        let Ok(version) = connection.version_within::<FetchRequest>(0..=LAST_FOR_LEADERS_ONLY)
        else {
            return Ok(Answer::Other);
        };
        let (position, index) = (slot.position(), slot.assignment.partition.id.index);
        // The first batch comes whole, however little is asked for.
        let mut partition = FetchPartition::default()
            .with_partition(index)
            .with_fetch_offset(position.offset.0)
            .with_partition_max_bytes(1);
        if version >= FIRST_WITH_LEADER_EPOCH {
            partition.current_leader_epoch = position.leader_epoch.0;
        }
        let topic = FetchTopic::default()
            .with_topic(TopicName(StrBytes::from_string(position.topic.to_string())))
            .with_partitions(vec![partition]);
        let request = FetchRequest::default()
            .with_max_bytes(1)
            .with_topics(vec![topic]);
        let response = connection.call_at(&request, version).await?;

        let mut answers = response.responses.iter().flat_map(|it| &it.partitions);
        let answer = answers.find(|answer| answer.partition_index == index);
        let bytes = answer.and_then(|it| it.records.as_ref());
        let bytes = bytes.map_or(0, |records| records.len());
        self.with_allowance(|allowance| allowance.spend(bytes));
        Ok(match answer {
            _ if response.throttle_time_ms > 0 => Answer::Throttled,
            Some(answer) if (response.error_code, answer.error_code, bytes) == (0, 0, 0) => {
                Answer::Nothing(Offset(answer.high_watermark))
            }
            Some(answer) if ![0, Code::OffsetOutOfRange.code()].contains(&answer.error_code) => {
                Answer::Refused(answer.error_code)
            }
            _ => Answer::Other,
        })
    }

    async fn pass_hole(&self, slot: &Slot, confirmed_end: Offset) {
        let (partition, log) = (&slot.assignment.partition, &slot.assignment.log);
        let Some(heard) = slot.heard.get() else {
            return;
        };
        // No further than two answers agree.
        let end = confirmed_end.min(heard.high_watermark);
        if end <= log.end_offset() || !is_compacted(slot) {
            return;
        }
        // A follower passes a hole only while it is in sync, and then it has missed nothing.
        let unseen = partition.absence.get().unseen_from(log.end_offset());
        if let Some(to) = unseen.filter(|_| slot.following.is_none()) {
            return self.halt(slot, Halt::Compacted { to });
        }
        match under_turn(slot, Box::pin(log.advance_to(end))).await {
            Ok(()) if slot.active.get() => {
                slot.report(Report::Appended(0));
                self.go_on(slot, heard.high_watermark);
            }
            Err(Stop::Halt(halt)) => self.halt(slot, halt),
            Ok(()) | Err(Stop::Removed | Stop::Response(_)) => {}
        }
    }
}
