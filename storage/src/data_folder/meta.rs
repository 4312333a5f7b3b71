//! `meta.properties`, which says whose a data folder is, and in which format.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use doppel_runtime::{Disk, NodeId};

use super::FolderError;
use crate::whole_file::sync_parent;
use crate::{read_file, replace_file};

/// Covers every file in the folder. A release that writes anything that the one before cannot read
/// raises it.
pub(super) const FORMAT_VERSION: u32 = 6;
pub(super) const META: &str = "meta.properties";
const FORMER: &str = "former.cluster.id";
const OTHER: &str = "other.folder.";
const CHECKSUM: &str = "ids.crc";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Meta {
    pub(super) version: u32,
    pub(super) cluster_id: String,
    /// In the main folder, while the others may still have the ID from before the node joined a cluster.
    pub(super) former_cluster_id: Option<String>,
    pub(super) node: NodeId,
    /// The main folder, which holds the metadata log, has none.
    pub(super) folder_id: Option<String>,
    /// In the main folder: the node's other folders by their IDs, and where each was last seen.
    pub(super) others: BTreeMap<String, String>,
    /// One that an older release has written has none.
    pub(super) has_checksum: bool,
}

impl Meta {
    /// `None` if the folder is new.
    pub(super) async fn read(
        disk: &dyn Disk,
        path: &Path,
        node: NodeId,
    ) -> Result<Option<Self>, FolderError> {
        let path = path.to_owned();
        let text = match read_file(disk, &path.join(META)).await {
            Ok(Some(text)) => String::from_utf8_lossy(&text).into_owned(),
            Ok(None) => return Ok(None),
            Err(error) => return Err(FolderError::Io(path, error)),
        };
        let lines = text.trim_start_matches('\u{feff}').lines();
        let pairs = lines.filter_map(|line| line.split_once('='));
        let pairs = BTreeMap::from_iter(pairs.map(|(key, value)| (key.trim(), value.trim())));
        let version = pairs.get("format.version").and_then(|it| it.parse().ok());
        let owner = pairs.get("node.id").and_then(|it| it.parse().ok());
        let other = |(key, seen_at): (&&str, &&str)| {
            Some((key.strip_prefix(OTHER)?.to_owned(), (*seen_at).to_owned()))
        };
        let meta = match (version, owner.map(NodeId), pairs.get("cluster.id")) {
            (Some(version), ..) if version > FORMAT_VERSION => {
                return Err(FolderError::Newer(path, version));
            }
            (Some(version), Some(owner), Some(&cluster_id)) if !cluster_id.is_empty() => Self {
                version,
                cluster_id: cluster_id.to_owned(),
                former_cluster_id: pairs.get(FORMER).map(|&id| id.to_owned()),
                node: owner,
                folder_id: pairs.get("folder.id").map(|&id| id.to_owned()),
                others: pairs.iter().filter_map(other).collect(),
                has_checksum: pairs.contains_key(CHECKSUM),
            },
            (None, ..) if pairs.contains_key("version") => return Err(FolderError::Kafkas(path)),
            _ => return Err(FolderError::Unreadable(path)),
        };
        match pairs.get(CHECKSUM) {
            Some(&stored) if stored != meta.checksum() => Err(FolderError::Changed(path)),
            _ if meta.node != node => Err(FolderError::OtherNode(path, meta.node, node)),
            _ => Ok(Some(meta)),
        }
    }

    /// It leaves out the lines that an operator may delete.
    fn checksum(&self) -> String {
        let ids = [&self.former_cluster_id, &self.folder_id];
        let [former, folder] = ids.map(|id| id.as_deref().unwrap_or_default());
        let ids = format!("{}\n{}\n{former}\n{folder}", self.cluster_id, self.node);
        format!("{:08x}", crc32c::crc32c(ids.as_bytes()))
    }

    pub(super) async fn write(&self, disk: &dyn Disk, path: &Path) -> Result<(), FolderError> {
        let Self {
            version,
            cluster_id,
            node,
            ..
        } = self;
        let mut text =
            format!("format.version={version}\ncluster.id={cluster_id}\nnode.id={node}\n");
        text.extend((self.former_cluster_id.iter()).map(|id| format!("{FORMER}={id}\n")));
        text.extend(self.folder_id.iter().map(|id| format!("folder.id={id}\n")));
        text += &format!("{CHECKSUM}={}\n", self.checksum());
        text.extend(
            self.others
                .iter()
                .map(|(id, seen_at)| format!("{OTHER}{id}={seen_at}\n")),
        );
        let written = async {
            // Any of the folders above may be new. One that this user cannot read is not.
            for folder in path.ancestors() {
                match sync_parent(disk, folder).await {
                    Err(error)
                        if folder == path && error.kind() != io::ErrorKind::PermissionDenied =>
                    {
                        return Err(error);
                    }
                    _ => {}
                }
            }
            replace_file(disk, &path.join(META), text.as_bytes()).await
        };
        written
            .await
            .map_err(|error| FolderError::Io(path.to_owned(), error))
    }
}
