//! Opens the metadata log at the start: alone, or in the cluster that `controller.quorum.voters` leads to.

use std::io;
use std::rc::Rc;

use doppel_cluster::{Endpoint, Joining, MetadataLog, NodeSettings};
use doppel_runtime::ControlDisk;
use doppel_storage::DataFolders;
use tokio::net::TcpListener;

use crate::ServeError;
use crate::control::listener;

/// Also gives the address at which other nodes reach this one. In a cluster it waits for a quorum for as
/// long as it takes, and may be dropped.
pub(crate) async fn open_metadata(
    settings: &NodeSettings,
    folders: &mut DataFolders,
) -> Result<(MetadataLog, Option<Endpoint>), ServeError> {
    let (disk, folder) = (Rc::new(ControlDisk), folders.main.join("metadata"));
    let (node, quorum) = (settings.node_id, &settings.quorum);
    let Some((listener, address)) = bind_peer_port(settings).await? else {
        let log = MetadataLog::open(disk, &folder, node, quorum.snapshot_after_bytes).await?;
        return Ok((log, None));
    };
    let (own, port) = ((node, &*folders.cluster_id), (listener, address.clone()));
    let mut joining = Joining::open(disk, &folder, own, quorum, port).await?;
    let cluster_id = joining.find_cluster(folders.hold_no_logs()).await?;
    (folders.adopt_cluster_id(&ControlDisk, node, cluster_id)).await?;
    Ok((joining.join().await?, Some(address)))
}

pub(crate) async fn bind_peer_port(
    settings: &NodeSettings,
) -> Result<Option<(TcpListener, Endpoint)>, ServeError> {
    let Some(wanted) = &settings.quorum.peer_listener else {
        return Ok(None);
    };
    let cause = match listener::bind(&wanted.bind, "listeners").await {
        Ok((listener, bound)) => {
            listener::warn_if_open("the peer port", bound, &settings.quorum.security.server);
            let mut address = wanted.advertised.clone();
            if address.port == 0 {
                address.port = bound.port();
            }
            if wanted.bind.port == 0 {
                tracing::info!(
                    "the other nodes reach this one at {address}, a free port; behind a firewall, add \
                     CONTROLLER://HOST:PORT to listeners"
                );
            }
            return Ok(Some((listener, address)));
        }
        Err(ServeError::Listen(_, _, cause)) => cause,
        Err(_) => io::Error::other(
            "the port is already in use, perhaps as this node's client port, which must be another, or by \
             another process with this node.id",
        ),
    };
    let error = ServeError::PeerPort(wanted.bind.clone(), cause);
    // A file that names only this node is also what a lone Kafka broker has.
    if settings.quorum.voters.keys().eq([&settings.node_id]) {
        tracing::warn!("no other node can join this one: {error}");
        return Ok(None);
    }
    Err(error)
}
