//! The connections to the other members.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Instant;

use doppel_net::peer::{CallError, Link};
use serde::de::DeserializeOwned;

use super::messages::{Addressee, Request, decode, encode};
use crate::QuorumSettings;
use crate::log::raft_types::{RaftId, Roster, Seat, node_of};

/// Each has a connection of its own, so that a large call never delays a heartbeat.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lane {
    Raft,
    Early,
    Calls,
}

type Links = BTreeMap<(RaftId, Lane), Rc<Link>>;

pub(in crate::log) struct Peers {
    pub(super) own: RaftId,
    pub(super) cluster: String,
    pub(super) settings: QuorumSettings,
    /// The term in which the leader has asked this node to campaign.
    pub(super) invited_in: Cell<Option<u64>>,
    /// `None` once closed.
    links: RefCell<Option<Links>>,
    /// Since when a member has taken nothing, and whether that has been logged.
    troubles: RefCell<BTreeMap<RaftId, (Instant, bool)>>,
}

impl Peers {
    pub(super) fn new(own: RaftId, cluster: String, settings: QuorumSettings) -> Self {
        Self {
            own,
            cluster,
            settings,
            invited_in: Cell::default(),
            links: RefCell::new(Some(BTreeMap::new())),
            troubles: RefCell::default(),
        }
    }

    pub(super) async fn connect(
        &self,
        id: RaftId,
        seat: Option<&Seat>,
        lane: Lane,
    ) -> Result<Rc<Link>, CallError> {
        let open = || {
            let cluster = self.cluster.clone();
            let greeting = encode(&Addressee { cluster, id }, &[]);
            Rc::new(Link::new(
                greeting,
                self.settings.security.client.clone(),
                self.settings.request_timeout,
            ))
        };
        let link = match &mut *self.links.borrow_mut() {
            Some(links) => links.entry((id, lane)).or_insert_with(open).clone(),
            None => return Err(CallError::Unreached("this node is shutting down".into())),
        };
        link.connect(|| addresses(&self.settings, id, seat)).await?;
        Ok(link)
    }

    pub(super) fn raft_link(&self, id: RaftId) -> Option<Rc<Link>> {
        self.links
            .borrow()
            .as_ref()?
            .get(&(id, Lane::Raft))
            .cloned()
    }

    pub(super) fn is_connected(&self, id: RaftId) -> bool {
        id == self.own || self.raft_link(id).is_some_and(|link| link.is_connected())
    }

    pub(super) fn last_heard(&self, id: RaftId) -> Option<Instant> {
        self.raft_link(id)?.last_heard()
    }

    /// Logs when a member has taken nothing for a while, and when it does again.
    pub(super) fn note(&self, id: RaftId, failure: Option<&CallError>) {
        let (mut troubles, node) = (self.troubles.borrow_mut(), node_of(id));
        let Some(cause) = failure else {
            if troubles.remove(&id).is_some_and(|(_, is_logged)| is_logged) {
                tracing::info!("node {node} follows the metadata log again");
            }
            return;
        };
        let (since, is_logged) = troubles.entry(id).or_insert((Instant::now(), false));
        if !*is_logged && since.elapsed() > self.settings.fetch_timeout {
            *is_logged = true;
            tracing::warn!("node {node} does not follow the metadata log: {cause}");
        }
    }

    /// Forgets those who are no members. A call under way keeps its connection.
    pub(super) fn keep(&self, roster: &Roster) {
        let is_member = |id: &RaftId| roster.get_node(id).is_some();
        self.troubles.borrow_mut().retain(|id, _| is_member(id));
        if let Some(links) = &mut *self.links.borrow_mut() {
            links.retain(|(id, _), _| is_member(id));
        }
    }

    pub(super) fn close(&self) {
        self.links.take();
    }
}

/// Where a member may be. The log's address is out of date if all voters have moved at once, and the
/// setting's if only that one has.
pub(super) fn addresses(settings: &QuorumSettings, id: RaftId, seat: Option<&Seat>) -> Vec<String> {
    let listed = settings.voters.get(&node_of(id)).map(ToString::to_string);
    let seated = seat.map(|seat| seat.addr.clone());
    let mut all = Vec::from_iter(listed.into_iter().chain(seated));
    all.retain(|address| !address.is_empty());
    all.dedup();
    all
}

pub(super) async fn exchange<T: DeserializeOwned>(
    link: &Link,
    request: &Request,
    rest: &[u8],
) -> Result<T, CallError> {
    let answer = link.call(encode(request, rest)).await?;
    Ok(decode(&answer).map_err(CallError::Unanswered)?.0)
}
