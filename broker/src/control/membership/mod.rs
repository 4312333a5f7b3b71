//! This node's place in the cluster: its registration, its heartbeats, its turns as the controller, and
//! its leave.
//!
//! All but the leave need only the metadata log. So a node that is still opening its logs, or whose shards
//! are busy, is heard, and hears the others.

mod duties;
mod heartbeats;
mod leave;
mod register;

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use doppel_cluster::{ControllerSettings, Dismissal, Duties, MetadataLog};
use doppel_runtime::Signal;

pub(super) use self::leave::TakeMetadata;
use super::Control;
use super::controller::Controller;
use crate::node::Node;

pub(crate) struct Membership {
    node: Arc<Node>,
    log: MetadataLog,
    duties: RefCell<Duties>,
    /// Raised when the duties should not wait for their next tick.
    on_news: Signal,
    /// It is there once the shards have opened their logs.
    controller: OnceCell<Rc<Controller>>,
    is_leaving: Cell<bool>,
    dismissal: RefCell<Option<Dismissal>>,
    on_dismissal: Signal,
}

impl Membership {
    /// From now on the node acts as the controller whenever it leads the log.
    pub(crate) fn start(node: Arc<Node>, log: MetadataLog) -> Rc<Self> {
        let membership = Rc::new(Self {
            duties: RefCell::new(Duties::new(node.settings.clone())),
            node,
            log,
            on_news: Signal::default(),
            controller: OnceCell::new(),
            is_leaving: Cell::new(false),
            dismissal: RefCell::default(),
            on_dismissal: Signal::default(),
        });
        if membership.has_peers() {
            membership.start_duties();
        }
        membership
    }

    /// Says that the logs are open, and returns once this node's shards know it to be active.
    pub(crate) async fn join(&self, control: &Control) {
        let controller = self.controller.get_or_init(|| control.controller.clone());
        let is_fenced =
            || (self.log.image().member(self.node.id())).is_some_and(|it| it.is_fenced());
        while is_fenced() {
            self.log.next_image().await;
        }
        // It fails only in a shutdown.
        controller.seed_users().await;
        _ = controller.published(self.log.image().version()).await;
    }

    /// Waits until the node has lost its place, which must end it.
    pub(crate) async fn dismissal(&self) -> Dismissal {
        let given = || self.dismissal.borrow().clone();
        self.on_dismissal.until_some(given).await
    }

    /// A node that nobody can join needs no timers.
    fn has_peers(&self) -> bool {
        self.node.peer_address.is_some()
    }

    fn settings(&self) -> &ControllerSettings {
        &self.node.settings.controller
    }
}
