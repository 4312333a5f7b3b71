//! The form of the file `snapshot`: `DPS`, a format version byte, the CRC-32C of the rest
//! (big-endian), then JSON.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::LogError;
use super::raft_types::SnapshotMeta;
use crate::Image;

const MAGIC: [u8; 3] = *b"DPS";
/// Version 2 adds the nodes' run-time settings.
/// Version 3 adds deleted topics, added partitions, client quotas and groups' settings.
/// Version 4 adds pauses, runs, cuts, hand-overs and deleted mirrors.
/// Version 5 adds nodes, in-sync replicas and reassignments.
const VERSION: u8 = 5;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct SnapshotFile {
    pub meta: SnapshotMeta,
    pub image: Image,
}

impl SnapshotFile {
    pub(super) fn encode(&self) -> Vec<u8> {
        let json = serde_json::to_vec(self).expect("an image serializes");
        [
            &MAGIC[..],
            &[VERSION],
            &crc32c::crc32c(&json).to_be_bytes(),
            &json,
        ]
        .concat()
    }

    pub(super) fn decode(path: &Path, bytes: &[u8]) -> Result<Self, LogError> {
        let json = Self::checked(path, bytes)?;
        serde_json::from_slice(json).map_err(|error| LogError::damaged(path, error))
    }

    /// The file's JSON.
    pub(super) fn checked<'a>(path: &Path, bytes: &'a [u8]) -> Result<&'a [u8], LogError> {
        let Some((&version, rest)) = bytes.strip_prefix(&MAGIC).and_then(<[u8]>::split_first)
        else {
            return Err(LogError::damaged(path, "it is not a metadata snapshot"));
        };
        if version > VERSION {
            return Err(LogError::Newer {
                path: path.to_owned(),
                version,
            });
        }
        match rest.split_first_chunk() {
            Some((&crc, json)) if u32::from_be_bytes(crc) == crc32c::crc32c(json) => Ok(json),
            _ => Err(LogError::damaged(path, "its checksum is wrong")),
        }
    }
}
