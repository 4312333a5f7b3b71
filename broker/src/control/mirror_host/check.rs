//! What `check` asks about the nodes' disks.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use doppel_mirror::{CheckHost, Room};
use doppel_runtime::limits::LEADER_WAIT_MS;
use doppel_runtime::{FileSystem, NodeId, PartitionId};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::MirrorHost;
use crate::control::Control;
use crate::peers::PeerCall;

/// With the replicas whose sizes are wanted.
#[derive(Serialize, Deserialize)]
pub(in crate::control) struct MeasureRoom(Vec<PartitionId>);

impl PeerCall for MeasureRoom {
    const NAME: &'static str = "MeasureRoom";
    type Answer = Room;

    async fn serve(self, control: Rc<Control>) -> Room {
        let node = &control.controller.node;
        let items = self.0.into_iter().map(|id| Ok((id, ()))).collect();
        let sizes = node.scatter(items, async |shard, items| {
            let size = |(id, ())| Ok(shard.replica(id)?.log()?.size_bytes());
            items.into_iter().map(size).collect()
        });
        let log_bytes = Vec::from_iter(sizes.await.into_iter().map(|size| size.unwrap_or(0)));
        let folders = node.folders.clone();
        let free = tokio::task::spawn_blocking(move || free_bytes(&folders.paths)).await;
        let free = free.unwrap_or_else(|error| Err(io::Error::other(error)));
        Room {
            free_bytes: free.map_err(|error| error.to_string()),
            log_bytes,
        }
    }
}

impl CheckHost for MirrorHost {
    async fn room(&self, node: NodeId, replicas: Vec<PartitionId>) -> Result<Room, String> {
        if self.0.image().member(node).is_none_or(|it| it.is_fenced()) && node != self.0.node.id() {
            return Err("the node is down".to_owned());
        }
        let asked = self.0.node.ask(node, MeasureRoom(replicas));
        let answer = timeout(Duration::from_millis(LEADER_WAIT_MS), asked).await;
        let answer = answer.map_err(|_| "the node does not answer".to_owned())?;
        answer.map_err(|error| error.to_string())
    }
}

/// Folders on one disk share its room.
fn free_bytes(folders: &[PathBuf]) -> io::Result<u64> {
    let mut disks = BTreeMap::new();
    for folder in folders {
        let free = FileSystem::under(folder)?.free_bytes;
        disks.insert(std::fs::metadata(folder)?.dev(), free);
    }
    Ok(disks.into_values().fold(0, u64::saturating_add))
}
