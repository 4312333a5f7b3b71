//! Start-up and shutdown. The calling thread becomes the control core.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use doppel_cluster::{Dismissal, Endpoint, LogError, NodeSettings, Placement, Refusal};
use doppel_coordinator::Memory;
use doppel_runtime::{
    ControlDisk, CpuError, CpuLayout, CpuWishes, Gone, Inbox, Network, ShardId, StartError,
    TokioNetwork, keep_ring_workers_here, mailbox, pin_thread, run_control,
};
use doppel_storage::{DataFolders, FolderError, LiveWrites, StorageError};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};

use crate::control::Control;
use crate::control::listener::{self, Listeners};
use crate::control::membership::Membership;
use crate::descriptors::Descriptors;
use crate::doctor::{memory_warning, volatility_warning};
use crate::http::{Phase, Site};
use crate::joining::open_metadata;
use crate::node::Node;
use crate::quotas::Quotas;
use crate::reloading;
use crate::shard::{self, Shard, ShardPlan};

/// A shutdown that takes longer is given up. The next start then recovers, as after a crash.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(120);
const DISK_CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error(transparent)]
    Cpus(#[from] CpuError),
    #[error(transparent)]
    Start(#[from] StartError),
    #[error(transparent)]
    Folder(#[from] FolderError),
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error(transparent)]
    Metadata(#[from] LogError),
    #[error("this node cannot register: {0}")]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Dismissed(#[from] Dismissal),
    #[error(transparent)]
    Gone(#[from] Gone),
    #[error(
        "cannot listen on {0}: the port is already in use. Stop the program that has it, or set `{1}` to another port"
    )]
    PortTaken(Endpoint, &'static str),
    #[error("cannot listen on {0}: {2}. Set `{1}` to an address of this machine")]
    Listen(Endpoint, &'static str, io::Error),
    #[error(
        "cannot listen for other nodes on {0}: {1}. Check node.id, its entry in controller.quorum.voters, and any controller listener in `listeners`"
    )]
    PeerPort(Endpoint, io::Error),
    #[error(
        "the limit of {limit} open files is too low for {shards} shards, which need {needed}. Raise it with `ulimit -n` or systemd's LimitNOFILE, or lower `shards`"
    )]
    Descriptors {
        limit: usize,
        shards: usize,
        needed: usize,
    },
    #[error(
        "cannot start a thread or catch a signal: {0}. Check the limits on processes and memory"
    )]
    System(io::Error),
    #[error("the shutdown was cut short, and the next start will recover as after a crash: {0}")]
    Unclean(String),
}

/// Runs a node until SIGTERM or SIGINT. The process must end on return, since the shards' threads
/// are not joined.
pub fn serve(settings: NodeSettings) -> Result<(), ServeError> {
    // A node with one dead core would look alive and stall. Recovery is tested; that is not.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    let layout = cpu_layout(&settings)?;
    let descriptors = Descriptors::share(&settings, layout.shards.len())?;
    if let Some(warning) = memory_warning(&settings, layout.shards.len()) {
        tracing::warn!("{warning}");
    }
    run_control(run(Arc::new(settings), layout, descriptors))?
}

pub(crate) fn cpu_layout(settings: &NodeSettings) -> Result<CpuLayout, CpuError> {
    CpuLayout::for_this_process(&CpuWishes {
        shards: settings.shards,
        shard_cpus: settings.shards_cpus.clone(),
        control_cpu: settings.control_cpu,
        pin: settings.shards_pin,
    })
}

/// Tells whoever watches from outside: systemd, and `/readyz`.
fn announce(site: Option<&Site>, phase: Phase, state: NotifyState<'_>) {
    site.inspect(|site| site.enter(phase));
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot tell systemd how the node fares: {error}; check NOTIFY_SOCKET");
    }
}

async fn run(
    settings: Arc<NodeSettings>,
    layout: CpuLayout,
    descriptors: Descriptors,
) -> Result<(), ServeError> {
    let mut terminate = signal(SignalKind::terminate()).map_err(ServeError::System)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(ServeError::System)?;
    let mut signalled = async || {
        tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        }
    };
    let id = settings.node_id;
    let mut folders = DataFolders::open(&ControlDisk, &settings.log_dirs, id).await?;
    for warning in folders
        .paths
        .iter()
        .filter_map(|it| volatility_warning(it, it))
    {
        tracing::warn!("{warning}");
    }
    let listeners = Listeners::bind(&settings.listeners).await?;
    let site = match &settings.http {
        Some(http) => Some(Site::start(http).await?),
        None => None,
    };
    reloading::start(&settings).map_err(ServeError::System)?;
    // A lone node's start waits for nobody, so a signal can wait for it.
    let has_peers = settings.quorum.peer_listener.is_some();
    let (metadata, peer_address) = tokio::select! {
        opened = open_metadata(&settings, &mut folders) => opened?,
        never = listeners.turn_clients_away(), if has_peers => match never {},
        () = signalled(), if has_peers => {
            tracing::info!("node {id} is shutting down");
            return Ok(());
        }
    };
    let folders = Arc::new(folders);

    let (shards, inboxes): (Vec<_>, Vec<Inbox<Shard>>) =
        layout.shards.iter().map(|_| mailbox()).unzip();
    let (control, control_inbox) = mailbox();
    let node = Arc::new(Node {
        folders: folders.clone(),
        placement: ArcSwap::from_pointee(Placement::new(shards.len(), folders.paths.len())),
        advertised: listeners.advertised(&settings.listeners),
        peer_address,
        storage_id: metadata.storage_id(),
        epoch: Default::default(),
        settings: settings.clone(),
        quotas: Arc::new(Quotas::new(&settings.connections)),
        mandates: Default::default(),
        group_memory: Memory::default(),
        transaction_memory: Memory::default(),
        share_sessions: Default::default(),
        shards,
        control,
    });
    let live_writes = Vec::from_iter(folders.paths.iter().map(|_| LiveWrites::default()));
    for (id, (inbox, &cpu)) in inboxes.into_iter().zip(&layout.shards).enumerate() {
        let plan = ShardPlan {
            id: ShardId(id),
            cpu,
            node: node.clone(),
            live_writes: live_writes.clone(),
            descriptors: descriptors.for_a_shards_logs / folders.paths.len(),
        };
        shard::start(plan, inbox).await?;
    }
    // Only now, because a thread hands its CPUs down to those that it starts.
    if let Some(cpu) = layout.control {
        pin_thread(cpu)?;
    }
    keep_ring_workers_here();
    let membership = Membership::start(node.clone(), metadata.clone());
    let registered = tokio::select! {
        epoch = membership.register() => epoch.map(Some),
        error = metadata.failure() => Err(error.into()),
        never = listeners.turn_clients_away(), if has_peers => match never {},
        () = signalled(), if has_peers => Ok(None),
    };
    let Ok(Some(epoch)) = registered else {
        tracing::info!("node {id} is shutting down");
        metadata.shutdown().await;
        std::mem::forget(folders);
        return registered.map(drop);
    };
    node.epoch.get_or_init(|| epoch);
    let control = Control::start(node.clone(), metadata, control_inbox).await?;
    site.iter().for_each(|site| site.show(&control));

    let most_clients = descriptors
        .for_clients
        .min(settings.max_connections.unwrap_or(usize::MAX));
    let mut serving = Box::pin(async {
        membership.join(&control).await;
        let (shards, cluster) = (node.shards.len(), &folders.cluster_id);
        let paths = Vec::from_iter(folders.paths.iter().map(|path| format!("{path:?}"))).join(", ");
        let address = listeners.addresses(&settings.listeners);
        announce(site.as_deref(), Phase::Serving, NotifyState::Ready);
        tracing::info!(
            "node {id} is ready on {address} (cluster {cluster}, shards: {shards}, data in {paths})"
        );
        listener::accept(listeners, &node, &control, most_clients).await;
    });
    let outcome = tokio::select! {
        () = &mut serving => Ok(()),
        () = signalled() => Ok(()),
        error = control.controller.failure() => Err(error.into()),
        dismissal = membership.dismissal() => Err(dismissal.into()),
    };

    announce(site.as_deref(), Phase::Stopping, NotifyState::Stopping);
    tracing::info!("node {id} is shutting down");
    let closed = tokio::select! {
        closed = shut_down(&node, &control, &membership, serving) => closed,
        error = disk_trouble(&node) => Err(ServeError::Unclean(error.to_string())),
        () = TokioNetwork::sleep(SHUTDOWN_LIMIT) => Err(ServeError::Unclean(format!("it took over {SHUTDOWN_LIMIT:?}; check the disk"))),
        () = signalled() => Err(ServeError::Unclean("a second signal came".to_owned())),
    };
    // The shards are still there, so the folders stay locked until the process ends.
    std::mem::forget(folders);
    outcome.and(closed)
}

/// Waits until a shard cannot write, which a shutdown would otherwise wait out.
async fn disk_trouble(node: &Node) -> StorageError {
    loop {
        TokioNetwork::sleep(DISK_CHECK_INTERVAL).await;
        let checks = node.on_shards(async |shard| shard.check_disk()).await;
        if let Some(error) = checks.into_iter().flatten().find_map(Result::err) {
            return error;
        }
    }
}

async fn shut_down(
    node: &Node,
    control: &Control,
    membership: &Membership,
    serving: impl Future<Output = ()>,
) -> Result<(), ServeError> {
    // It leads until the hand-over, so followers and clients must still be able to connect.
    tokio::select! {
        biased;
        () = Box::pin(membership.leave(control)) => {}
        () = serving => {}
    }
    // On all shards first, since a mirror's state may be stored on any of them.
    node.on_shards(async |shard| shard.mirrors.close().await)
        .await?;
    control.controller.close().await;
    let closed = node.on_shards(async |shard| shard.close().await).await?;
    closed.into_iter().collect::<Result<(), _>>()?;
    Ok(node.folders.share_synced_points(&ControlDisk).await?)
}
