//! The other copies of a partition, from which a repair may take batches. Storage proves each batch, so a
//! replica need not be in sync, or even online.

use std::fmt;
use std::rc::Rc;

use bytes::Bytes;
use doppel_mirror::ReadError;
use doppel_runtime::limits::{READ_PIECE_BYTES, SCRUB_STEP_BYTES};
use doppel_runtime::{NodeId, Offset, PartitionId};
use doppel_storage::{Repair, Replacement};
use serde::{Deserialize, Serialize};

use crate::control::Control;
use crate::peers::PeerCall;
use crate::pieces::{Piece, join_pieces};
use crate::shard::Shard;

#[derive(Clone)]
pub(super) enum OtherCopy {
    Replica(NodeId),
    /// Of the mirror with this name.
    Source(String),
    /// What a node had before it gave its log up as damaged.
    SetAside(NodeId),
}

impl fmt::Display for OtherCopy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Replica(node) => write!(f, "the replica on node {node}"),
            Self::Source(mirror) => write!(f, "the source of mirror '{mirror}'"),
            Self::SetAside(node) => write!(f, "the copy that node {node} has set aside"),
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct ReadCopy {
    partition: PartitionId,
    offset: Offset,
    is_set_aside: bool,
    /// Where the answer begins in what is read.
    skip: usize,
}

impl PeerCall for ReadCopy {
    const NAME: &'static str = "ReadCopy";
    type Answer = Result<Piece, String>;

    async fn serve(self, control: Rc<Control>) -> Self::Answer {
        let node = &control.controller.node;
        let read = node.on_owner(self.partition, async move |shard| {
            shard.read_copy(self).await
        });
        let whole = read.await.map_err(|gone| gone.to_string())??;
        Ok(Piece::of(whole, self.skip, READ_PIECE_BYTES))
    }
}

impl Shard {
    async fn read_copy(&self, call: ReadCopy) -> Result<Bytes, String> {
        let (id, offset) = (call.partition, call.offset);
        let partition = self.replica(id).map_err(|refused| refused.message)?;
        let (store, topic) = (&self.stores[self.node.place(id).folder], &partition.topic);
        let read = match partition.log() {
            _ if call.is_set_aside => store.salvage_set_aside(topic, id.index, offset).await,
            Ok(log) if offset < log.start_offset() => log.salvage(offset).await,
            Ok(log) => {
                match (log.read(offset..log.readable_offset(), SCRUB_STEP_BYTES, true)).await {
                    Ok((pieces, _)) => Ok(pieces.concat().into()),
                    Err(_) => log.salvage(offset).await,
                }
            }
            Err(_) => store.salvage(topic, id.index, offset).await,
        };
        read.map_err(|error| error.to_string())
    }

    /// The first copy that has the right batches. Or else why none has.
    pub(super) async fn find_replacement<'a>(
        &self,
        id: PartitionId,
        repair: &'a Repair,
    ) -> Result<(Replacement<'a>, OtherCopy), String> {
        let mut refusals = Vec::new();
        for copy in self.other_copies(id) {
            match (repair.fetch(async |offset| self.read_from(&copy, id, offset).await)).await {
                Ok(replacement) => return Ok((replacement, copy)),
                // There is seldom one.
                Err(_) if matches!(copy, OtherCopy::SetAside(_)) => {}
                Err(cause) => refusals.push(format!("{copy}: {cause}")),
            }
        }
        Err(match refusals.is_empty() {
            true => "it has no other replica, and no source".to_owned(),
            false => refusals.join("; "),
        })
    }

    /// The nearest and likeliest first.
    fn other_copies(&self, id: PartitionId) -> Vec<OtherCopy> {
        let image = self.image();
        let Some((topic, metadata)) = image.topic_by_id(id.topic).zip(image.partition(id)) else {
            return Vec::new();
        };
        let mut nodes = metadata.replicas.clone();
        nodes.sort_by_key(|&node| !metadata.is_in_sync(node));
        let others = nodes.iter().filter(|&&node| node != self.node.id());
        let mut copies = Vec::from_iter(others.map(|&node| OtherCopy::Replica(node)));
        copies.extend((topic.mirror.iter()).map(|tie| OtherCopy::Source(tie.name.clone())));
        copies.extend(nodes.into_iter().map(OtherCopy::SetAside));
        copies
    }

    async fn read_from(
        &self,
        copy: &OtherCopy,
        partition: PartitionId,
        offset: Offset,
    ) -> Result<Bytes, String> {
        let &(OtherCopy::Replica(node) | OtherCopy::SetAside(node)) = copy else {
            let read = (self.node.control)
                .call(async move |control| control.mirrors.read_source(partition, offset).await);
            return read.await.map_err(|gone| gone.to_string())?;
        };
        let piece = async |skip| {
            let call = ReadCopy {
                partition,
                offset,
                is_set_aside: matches!(copy, OtherCopy::SetAside(_)),
                skip,
            };
            let answer = self.node.ask(node, call).await.map_err(|it| it.to_string());
            answer.flatten().map_err(ReadError::Failed)
        };
        join_pieces(piece).await.map_err(|error| error.to_string())
    }
}
