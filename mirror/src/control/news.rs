//! Tells the other nodes what this one has found out about a source.
//!
//! Nothing is sent again after a failure. Each refresh repeats what still holds, and each node's own watch
//! finds the rest within an interval.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use doppel_runtime::NodeId;
use serde::{Deserialize, Serialize};

use super::{ControlHost, Errand, MirrorControl};
use crate::source_view::Deleted;

/// Whoever hears any asks the source for its leaders.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct News {
    /// All that there are, if a refresh has looked.
    pub(super) deleted: Option<Deleted>,
    /// Another cluster has answered in the source's place.
    pub(super) is_doubted: bool,
    /// The refresh and the syncs should not wait for their interval.
    pub(super) is_urgent: bool,
}

/// By node and mirror. While a call is under way there is an entry, in which the next one gathers.
#[derive(Default)]
pub(super) struct Unsent(RefCell<HashMap<(NodeId, String), Option<News>>>);

impl News {
    pub(super) fn urgent() -> Self {
        Self {
            is_urgent: true,
            ..Self::default()
        }
    }

    pub(super) fn doubt() -> Self {
        Self {
            is_doubted: true,
            ..Self::default()
        }
    }

    fn add(&mut self, later: Self) {
        self.deleted = later.deleted.or(self.deleted.take());
        self.is_doubted |= later.is_doubted;
        self.is_urgent |= later.is_urgent;
    }
}

impl<H: ControlHost> MirrorControl<H> {
    pub(super) fn hear(self: &Rc<Self>, mirror: &str, news: News) {
        if let Some(deleted) = news.deleted {
            self.show_deleted(mirror, deleted);
        }
        match news.is_doubted {
            true => self.doubt_here(mirror),
            false => self.look_up_source(mirror),
        }
        if news.is_urgent {
            self.rouse(mirror);
        }
    }

    /// It waits for nobody.
    pub(super) fn tell_others(self: &Rc<Self>, mirror: &str, news: News) {
        let (image, mut unsent) = (self.host.image(), self.unsent.0.borrow_mut());
        let others = image
            .members()
            .filter(|it| !it.is_fenced() && it.id() != self.node());
        for key in others.map(|it| (it.id(), mirror.to_owned())) {
            let next = unsent.entry(key.clone()).or_insert_with(|| {
                tokio::task::spawn_local(self.clone().deliver(key));
                None
            });
            next.get_or_insert_default().add(news.clone());
        }
    }

    async fn deliver(self: Rc<Self>, key: (NodeId, String)) {
        let next = || self.unsent.0.borrow_mut().get_mut(&key)?.take();
        while let Some(news) = next() {
            if let Err(cause) = self.host.ask_node(key.0, &key.1, Errand::Hear(news)).await {
                tracing::debug!("news of mirror {} was not delivered: {cause}", key.1);
            }
        }
        self.unsent.0.borrow_mut().remove(&key);
    }
}
