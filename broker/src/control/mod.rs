//! The control core: metadata changes, mirror control, placement, token buckets, and the listener.

mod auto_create;
mod catch_up;
mod cluster_state;
mod controller;
pub(crate) mod listener;
pub(crate) mod membership;
mod mirror_host;
mod moves;
mod peer_calls;
mod placement;
mod placer;
mod removal;
mod seed;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use doppel_cluster::MetadataLog;
use doppel_mirror::MirrorControl;
use doppel_net::throttle::Buckets;
use doppel_runtime::Inbox;
use doppel_runtime::limits::SHARD_ANSWER_MS;
use tokio::sync::Mutex;
use tokio::task::spawn_local;
use tokio::time::timeout;

use self::auto_create::AutoCreation;
use self::controller::Controller;
use self::mirror_host::MirrorHost;
use crate::ServeError;
use crate::node::Node;
use crate::shard::Shard;

const MOVE_PATIENCE: Duration = Duration::from_secs(1);

/// What shards reach through the control core's mailbox.
pub(crate) struct Control {
    pub(crate) controller: Rc<Controller>,
    pub(crate) mirrors: Rc<MirrorControl<MirrorHost>>,
    /// Held from reading settings to storing their change, so that two appends to a list both count.
    pub(crate) altering: Mutex<()>,
    auto_creation: Mutex<AutoCreation>,
    pub(crate) buckets: RefCell<Buckets>,
    pub(crate) follower_buckets: RefCell<Buckets>,
}

impl Control {
    /// For a look at every shard, which fails if one is stuck. A partition that is changing shards is
    /// waited for briefly, so that it is not seen twice.
    pub(crate) async fn ask_shards<R, F>(
        &self,
        look: impl FnOnce(Rc<Shard>) -> F + Clone + Send + 'static,
    ) -> Result<Vec<R>, String>
    where
        R: Send + 'static,
        F: Future<Output = R> + 'static,
    {
        let _settled = timeout(MOVE_PATIENCE, self.controller.placer.settled.read()).await;
        let limit = Duration::from_millis(SHARD_ANSWER_MS);
        match timeout(limit, self.controller.node.on_shards(look)).await {
            Ok(answers) => answers.map_err(|gone| gone.to_string()),
            Err(_) => Err(format!(
                "a shard has not answered in {limit:?}; check the host's load, and restart the node if this lasts"
            )),
        }
    }

    /// Returns once the shards have opened all that the metadata holds.
    pub(crate) async fn start(
        node: Arc<Node>,
        metadata: MetadataLog,
        inbox: Inbox<Self>,
    ) -> Result<Rc<Self>, ServeError> {
        seed::check_level(&node.settings, &metadata.image())?;
        let controller = Controller::start(node, metadata).await?;
        let mirrors = MirrorControl::start(MirrorHost(controller.clone()));
        let control = Rc::new(Self {
            controller,
            mirrors,
            altering: Mutex::default(),
            auto_creation: Mutex::default(),
            buckets: RefCell::new(Buckets::new(Instant::now())),
            follower_buckets: RefCell::new(Buckets::new(Instant::now())),
        });
        control.serve_peers();
        let served = control.clone();
        spawn_local(async move { inbox.serve(&served, |call| drop(spawn_local(call))).await });
        Ok(control)
    }
}
