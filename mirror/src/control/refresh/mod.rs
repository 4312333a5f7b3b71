//! The refresh: one task for each mirror, on its node, which follows the source's topics, their settings, its
//! ACLs and its quotas.
//!
//! It has connections of its own, so that a slow answer never keeps the watch from finding a leader.

mod access;
mod configs;
mod deletions;
mod link;
mod syncs;
mod topics;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use doppel_cluster::{Mirror, MirrorSettings, Topic};
use doppel_net::{ClientError, Cluster, ClusterMetadata};
use doppel_replica::fetcher::backoff;
use doppel_runtime::{Network, Signal, TokioNetwork};

pub(super) use self::access::{Bindings, Selection, shown};
use self::access::{follows_access, is_on};
use self::configs::Holds;
use self::deletions::Absences;
pub(super) use self::link::Link;
pub(super) use self::syncs::{Notes, SyncKind, Syncs};
use super::{ControlHost, MirrorControl, settings_of};

/// The wait after a refresh has failed. It doubles, up to the interval.
const FIRST_RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Refreshes {
    tasks: RefCell<HashMap<String, Rc<Task>>>,
    syncs: RefCell<HashMap<String, Syncs>>,
}

#[derive(Default)]
struct Task {
    /// How often a refresh has been asked for, and how many of those have had one.
    asked: Cell<u64>,
    served: Cell<u64>,
    failure: RefCell<Option<String>>,
    changed: Signal,
}

/// What a task carries from one refresh to the next. After a restart, or on another node,
/// each wait begins again.
#[derive(Default)]
struct Memory {
    link: Link,
    absences: Absences,
    holds: Holds,
}

/// What the syncs of one refresh work from.
struct Round<'a> {
    mirror: &'a Mirror,
    settings: &'a MirrorSettings,
    /// Of all the source's topics.
    metadata: &'a ClusterMetadata,
    source: &'a mut Cluster<TokioNetwork>,
}

impl<H: ControlHost> MirrorControl<H> {
    /// On the mirror's node, has its topics and configs refreshed soon, and from then on at their interval.
    pub(super) fn refresh_soon(self: &Rc<Self>, mirror: &str) {
        self.ask_refresh(mirror);
    }

    pub(super) fn is_refreshing(&self, mirror: &str) -> bool {
        self.refreshes.tasks.borrow().contains_key(mirror)
    }

    pub(super) async fn refresh_here(self: &Rc<Self>, mirror: &str) -> Result<(), String> {
        let task = self.ask_refresh(mirror);
        let ticket = task.asked.get();
        task.changed.until(|| task.served.get() >= ticket).await;
        task.failure.borrow().clone().map_or(Ok(()), Err)
    }

    /// A mirror's topics that are neither paused nor stopped.
    pub(super) fn topics_to_sync(&self, mirror: &str) -> Vec<Arc<Topic>> {
        let image = self.host.image();
        let syncing = image.topics_of(mirror).filter(|topic| topic.is_syncing());
        syncing.cloned().collect()
    }

    fn ask_refresh(self: &Rc<Self>, mirror: &str) -> Rc<Task> {
        let mut tasks = self.refreshes.tasks.borrow_mut();
        let task = tasks.entry(mirror.to_owned()).or_insert_with(|| {
            let task = Rc::<Task>::default();
            tokio::task::spawn_local(
                self.clone()
                    .keep_refreshing(mirror.to_owned(), task.clone()),
            );
            task
        });
        task.asked.update(|asked| asked + 1);
        task.changed.raise();
        task.clone()
    }

    async fn keep_refreshing(self: Rc<Self>, name: String, task: Rc<Task>) {
        let interval = self.host.settings().mirror_metadata_refresh_interval;
        let (mut memory, mut failures) = (Memory::default(), 0_u32);
        while let Ok(mirror) = self.mirror(&name)
            && self.is_node_of(&name)
        {
            let ticket = task.asked.get();
            let is_idle = !discovers(&mirror) && self.topics_to_sync(&name).is_empty();
            let outcome = if is_idle {
                memory = Memory::default();
                self.replace_notes(&name, SyncKind::Topics, Default::default());
                Ok(())
            } else {
                self.refresh(&mirror, &mut memory).await
            };
            failures = outcome.as_ref().map_or(failures.saturating_add(1), |()| 0);
            task.serve(ticket, outcome);

            let asked = task.changed.until(|| task.asked.get() > ticket);
            match failures {
                _ if is_idle => asked.await,
                0 => _ = TokioNetwork::timeout(interval, asked).await,
                _ => {
                    _ = TokioNetwork::timeout(backoff(FIRST_RETRY, interval, failures), asked).await
                }
            }
        }
        self.refreshes.tasks.borrow_mut().remove(&name);
        self.forget_syncs(&name);
        task.serve(
            u64::MAX,
            Err(format!("mirror '{name}' has been deleted or has moved")),
        );
    }

    async fn refresh(self: &Rc<Self>, mirror: &Mirror, memory: &mut Memory) -> Result<(), String> {
        let name = &mirror.name;
        let both = self.sync_both(mirror, memory).await;
        let shared = both.clone().map(drop);
        let (topics, configs) = both.unwrap_or_else(|cause| (Err(cause.clone()), Err(cause)));
        self.note_sync(name, SyncKind::Topics, topics.clone());
        self.note_sync(name, SyncKind::Configs, configs.clone());
        let mut outcome = topics.and(configs);
        // After discovery, whose topics need their ACLs.
        for kind in [SyncKind::Acls, SyncKind::Quotas] {
            if !is_on(mirror, kind) {
                self.forget_sync(name, kind);
                continue;
            } else if !follows_access(&self.host.image(), mirror) {
                continue;
            }
            let synced = match &shared {
                Ok(()) => self.sync_access(mirror, &mut memory.link, kind).await,
                Err(cause) => Err(cause.clone()),
            };
            self.note_sync(name, kind, synced.clone());
            // ACLs that would have no effect here are no reason to hold up a `promote`.
            if kind == SyncKind::Quotas || self.enforces_acls() {
                outcome = outcome.and(synced);
            }
        }
        outcome
    }

    /// An error is one that both syncs share. Otherwise each has its own outcome.
    async fn sync_both(
        self: &Rc<Self>,
        mirror: &Mirror,
        Memory {
            link,
            absences,
            holds,
        }: &mut Memory,
    ) -> Result<(Result<(), String>, Result<(), String>), String> {
        let name = &mirror.name;
        self.foreign_source(name).map_or(Ok(()), Err)?;
        let settings = settings_of(mirror).map_err(|error| error.message)?;
        let cause = |error| self.cause_at_source(name, &error);
        let source = link.open(self, mirror, &settings).await.map_err(cause)?;
        let metadata = source.metadata(None).await.map_err(cause)?;
        if metadata.brokers.is_empty() {
            source.ask_elsewhere();
            return Err("a broker of the source is still starting, and knows no topics".to_owned());
        }
        let mut round = Round {
            mirror,
            settings: &settings,
            metadata: &metadata,
            source,
        };
        let grown = self.grow_topics(&round).await;
        let discovered = self.discover(&mut round).await;
        let configs = self.sync_configs(&mut round, holds).await;
        let deletions = self.find_deletions(&mut round, absences).await;
        Ok((grown.and(discovered).and(deletions), configs))
    }

    fn cause_at_source(self: &Rc<Self>, mirror: &str, error: &ClientError) -> String {
        if matches!(error, ClientError::WrongCluster { .. }) {
            self.doubt_source(mirror);
        }
        error.to_string()
    }
}

impl Task {
    fn serve(&self, ticket: u64, outcome: Result<(), String>) {
        self.failure.replace(outcome.err());
        self.served.set(ticket);
        self.changed.raise();
    }
}

fn discovers(mirror: &Mirror) -> bool {
    !mirror.stopped && !mirror.paused && !mirror.selection.is_empty()
}

/// A sync's outcome, from what went wrong with single topics.
fn first_of(problems: Vec<String>) -> Result<(), String> {
    match &problems[..] {
        [] => Ok(()),
        [only] => Err(only.clone()),
        [first, others @ ..] => Err(format!("{first} (and {} more)", others.len())),
    }
}
