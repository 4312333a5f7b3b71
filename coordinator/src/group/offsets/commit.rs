//! OffsetCommit and TxnOffsetCommit.

use doppel_runtime::ProducerId;
use doppel_runtime::limits::GROUP_BYTES;
use kafka_protocol::ResponseError::{
    self, GroupIdNotFound, IllegalGeneration, InvalidCommitOffsetSize, InvalidGroupId,
    OffsetMetadataTooLarge, StaleMemberEpoch,
};
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, TopicName, TxnOffsetCommitRequest,
    TxnOffsetCommitResponse,
};

use super::outcomes::{Known, Outcomes};
use super::{Committed, Offsets, weight};
use crate::Producer;
use crate::group::classic::ClassicGroup;
use crate::group::context::{Context, Id, text};
use crate::group::key::Key;
use crate::group::membership::Membership;
use crate::group::{Group, GroupCoordinator};

/// What the two requests have in common, beside their offsets.
struct Commit<'a> {
    group: &'a str,
    member: &'a str,
    instance_id: Option<&'a str>,
    /// Or the member's epoch.
    generation: i32,
    /// Whether the request's version has the codes for a consumer group.
    knows_epochs: bool,
    expire_ms: Option<i64>,
    transaction: Option<Producer>,
}

struct Offered<'a> {
    offset: i64,
    leader_epoch: i32,
    metadata: &'a str,
}

impl GroupCoordinator {
    pub fn commit(
        &mut self,
        request: &OffsetCommitRequest,
        version: i16,
        now_ms: i64,
    ) -> OffsetCommitResponse {
        let retention_ms = Some(request.retention_time_ms).filter(|&it| it != -1);
        let commit = Commit {
            group: &request.group_id,
            member: &request.member_id,
            instance_id: request.group_instance_id.as_deref(),
            generation: request.generation_id_or_member_epoch,
            knows_epochs: version >= 9,
            expire_ms: retention_ms.map(|it| now_ms.saturating_add(it)),
            transaction: None,
        };
        let topics = request.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|it| {
                let offered = Offered {
                    offset: it.committed_offset,
                    leader_epoch: it.committed_leader_epoch,
                    metadata: it.committed_metadata.as_deref().unwrap_or_default(),
                };
                (it.partition_index, offered)
            });
            (&topic.name, partitions)
        });
        let outcomes = self.commit_offsets(&commit, topics, now_ms);
        let topics = outcomes.topics.into_iter().map(|(name, codes)| {
            let partitions = codes.into_iter().map(|(index, code)| {
                OffsetCommitResponsePartition::default()
                    .with_partition_index(index)
                    .with_error_code(code)
            });
            OffsetCommitResponseTopic::default()
                .with_name(name)
                .with_partitions(partitions.collect())
        });
        OffsetCommitResponse::default().with_topics(topics.collect())
    }

    /// The offsets stay pending until the producer's marker is replayed. The caller has checked the
    /// producer's epoch, and that this partition is in its transaction.
    pub fn commit_in_transaction(
        &mut self,
        request: &TxnOffsetCommitRequest,
        now_ms: i64,
    ) -> TxnOffsetCommitResponse {
        let commit = Commit {
            group: &request.group_id,
            member: &request.member_id,
            instance_id: request.group_instance_id.as_deref(),
            generation: request.generation_id,
            knows_epochs: false,
            expire_ms: None,
            transaction: Some(Producer {
                id: ProducerId(request.producer_id.0),
                epoch: request.producer_epoch,
            }),
        };
        let topics = request.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|it| {
                let offered = Offered {
                    offset: it.committed_offset,
                    leader_epoch: it.committed_leader_epoch,
                    metadata: it.committed_metadata.as_deref().unwrap_or_default(),
                };
                (it.partition_index, offered)
            });
            (&topic.name, partitions)
        });
        let outcomes = self.commit_offsets(&commit, topics, now_ms);
        let topics = outcomes.topics.into_iter().map(|(name, codes)| {
            let partitions = codes.into_iter().map(|(index, code)| {
                TxnOffsetCommitResponsePartition::default()
                    .with_partition_index(index)
                    .with_error_code(code)
            });
            TxnOffsetCommitResponseTopic::default()
                .with_name(name)
                .with_partitions(partitions.collect())
        });
        TxnOffsetCommitResponse::default().with_topics(topics.collect())
    }

    fn commit_offsets<'a>(
        &mut self,
        commit: &Commit,
        topics: impl Iterator<Item = (&'a TopicName, impl Iterator<Item = (i32, Offered<'a>)>)>,
        now_ms: i64,
    ) -> Outcomes {
        self.cx.now_ms = now_ms;
        self.drop_offsets_of_deleted_topics();
        let (mut outcomes, known) = Outcomes::sort_out(&self.cx.image, topics);
        if known.is_empty() {
            return outcomes;
        }
        self.visit(commit.group, |group, cx| {
            let accepted = group.accept(commit, &known, cx);
            // A transaction's records have a batch to themselves.
            cx.end_batch(None);
            for topic in &known {
                let name = Id::from(topic.name.as_str());
                let codes = topic.partitions.iter().map(|(index, offered)| {
                    let code = match accepted {
                        Err(code) => code.code(),
                        Ok(()) if offered.is_too_large(cx) => OffsetMetadataTooLarge.code(),
                        Ok(()) => {
                            let committed = offered.stamped(commit, topic.run, cx);
                            let key = Key::Offset(name.clone(), *index);
                            cx.write(key, committed.encode(topic.incarnation));
                            cx.offsets.topics.insert(name.clone(), topic.incarnation);
                            let producer = commit.transaction.map(|it| it.id);
                            group.offsets.put(&name, *index, committed, producer, cx);
                            0
                        }
                    };
                    (*index, code)
                });
                outcomes.add(topic.name, codes);
            }
            cx.end_batch(commit.transaction);
        });
        outcomes
    }
}

impl Offered<'_> {
    /// Kafka counts as Java does, whatever its setting is called.
    fn is_too_large(&self, cx: &Context) -> bool {
        self.metadata.encode_utf16().count() > cx.settings.offset_metadata_bytes
    }

    fn stamped(&self, commit: &Commit, run: u32, cx: &Context) -> Committed {
        Committed {
            offset: self.offset,
            leader_epoch: self.leader_epoch,
            metadata: text(self.metadata),
            commit_ms: cx.now_ms,
            expire_ms: commit.expire_ms,
            run,
            synced: None,
            deliveries: None,
        }
    }
}

impl Group {
    fn accept(
        &mut self,
        commit: &Commit,
        topics: &[Known<Offered>],
        cx: &mut Context,
    ) -> Result<(), ResponseError> {
        let (member, generation) = ((commit.member, commit.instance_id), commit.generation);
        let is_transactional = commit.transaction.is_some();
        match &self.membership {
            _ if is_transactional && commit.group.is_empty() => return Err(InvalidGroupId),
            Membership::Absent if generation >= 0 && commit.knows_epochs => {
                return Err(GroupIdNotFound);
            }
            Membership::Absent if generation >= 0 => return Err(IllegalGeneration),
            Membership::Absent => {}
            Membership::Share(_) => return Err(GroupIdNotFound),
            Membership::Classic(group) => {
                group.accept_commit(member, generation, is_transactional, cx)?;
            }
            // Producers from before KIP-447 do not say which member they commit for.
            Membership::Consumer(_)
                if is_transactional && (member, generation) == (("", None), -1) => {}
            Membership::Consumer(group) if generation < 0 && group.members.is_empty() => {}
            Membership::Consumer(group) => {
                let is_too_old = !commit.knows_epochs && !is_transactional;
                match group.check_epoch(commit.member, generation, is_too_old) {
                    Err(StaleMemberEpoch) if is_transactional => return Err(IllegalGeneration),
                    checked => checked?,
                }
            }
        }
        if !self.offsets.has_room_for(commit, topics, cx) {
            return Err(InvalidCommitOffsetSize);
        }
        if let Membership::Absent = self.membership {
            self.membership = ClassicGroup::new(cx).into();
        }
        Ok(())
    }
}

impl Offsets {
    /// A full coordinator still takes offsets that replace others of their size.
    fn has_room_for(&self, commit: &Commit, topics: &[Known<Offered>], cx: &Context) -> bool {
        let (mut written, mut growth) = (0, 0);
        for topic in topics {
            let weigh = |metadata: &str| weight(commit.group, topic.name, metadata);
            for (index, offered) in topic.partitions.iter().filter(|it| !it.1.is_too_large(cx)) {
                let old = self.slot(topic.name, *index);
                let old = old.and_then(|slot| slot.committed.as_ref());
                let old = old.filter(|_| commit.transaction.is_none());
                let bytes = weigh(offered.metadata);
                written += bytes;
                growth += bytes.saturating_sub(old.map_or(0, |old| weigh(&old.metadata)));
            }
        }
        written <= GROUP_BYTES && cx.fits(growth)
    }
}
