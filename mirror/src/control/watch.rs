//! Keeps this node's shards told where each source's partitions are to be fetched.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use doppel_cluster::{Mirror, Topic};
use doppel_net::{ClientError, ClusterMetadata};
use doppel_replica::fetcher::reconnect_backoff;
use doppel_runtime::{Network, NodeId, Signal, TokioNetwork, now_ms};

use super::duties::holds;
use super::news::News;
use super::refresh::Link;
use super::{ControlHost, MirrorControl, settings_of};
use crate::SourceView;
use crate::source_view::{Deleted, Spell, Whereabouts};

/// However many partitions ask, the source is not asked more often than this.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// The failed attempts after which a partition leaves a follower. One may only be a moment behind.
const ATTEMPTS_AT_A_FOLLOWER: u32 = 2;

#[derive(Default)]
pub(super) struct Watch {
    asked: Cell<bool>,
    /// Whether the next look begins at the bootstrap servers again.
    doubted: Cell<bool>,
    changed: Signal,
    view: RefCell<Arc<SourceView>>,
    answered_at_ms: Cell<Option<i64>>,
    /// Set from when another cluster answers until the source does.
    foreign: RefCell<Option<String>>,
    /// For the next view.
    deleted: RefCell<Deleted>,
}

/// What a source has answered, and its brokers in the mirror's rack.
type Answer = (ClusterMetadata, BTreeSet<NodeId>);

impl<H: ControlHost> MirrorControl<H> {
    /// Has a mirror's source asked for its leaders soon.
    pub fn look_up_source(self: &Rc<Self>, mirror: &str) {
        self.ask_watch(mirror);
    }

    /// For whoever has met another cluster in the source's place. On each node whose watch does too, all
    /// fetching ends.
    pub(super) fn doubt_source(self: &Rc<Self>, mirror: &str) {
        self.doubt_here(mirror);
        self.tell_others(mirror, News::doubt());
    }

    pub(super) fn doubt_here(self: &Rc<Self>, mirror: &str) {
        self.ask_watch(mirror).doubted.set(true);
    }

    /// Why nothing may be synced: another cluster has answered in the source's place.
    pub(super) fn foreign_source(&self, mirror: &str) -> Option<String> {
        self.watch_of(mirror)?.foreign.borrow().clone()
    }

    /// Takes all of a mirror's topics that are deleted at the source, each with its count of partitions.
    pub(super) fn show_deleted(self: &Rc<Self>, mirror: &str, deleted: Deleted) {
        if self
            .watch_of(mirror)
            .is_some_and(|watch| *watch.deleted.borrow() != deleted)
        {
            self.ask_watch(mirror).deleted.replace(deleted);
        }
    }

    pub(super) fn forget_source(&self, mirror: &str) {
        if let Some(watch) = self.watch_of(mirror) {
            watch.view.take();
            watch.answered_at_ms.take();
        }
    }

    pub(super) fn source_view(&self, mirror: &str) -> Arc<SourceView> {
        let watch = self.watch_of(mirror);
        watch.map_or_else(Arc::default, |watch| watch.view.borrow().clone())
    }

    /// When the source last answered, and why it has not since, if it is being asked.
    pub(super) fn source_health(&self, mirror: &str) -> (Option<i64>, Option<String>) {
        let answered_at_ms = self.watch_of(mirror).and_then(|it| it.answered_at_ms.get());
        let trouble = self.source_view(mirror).trouble.clone();
        let trouble = trouble.filter(|_| !self.topics_to_sync(mirror).is_empty());
        (answered_at_ms, trouble.map(|(cause, _)| cause))
    }

    /// Those that this node asks the source about.
    pub(super) fn topics_to_watch(&self, mirror: &str) -> Vec<Arc<Topic>> {
        let mut topics = self.topics_to_sync(mirror);
        if !self.is_node_of(mirror) {
            topics.retain(|topic| holds(topic, self.node()));
        }
        topics
    }

    fn watch_of(&self, mirror: &str) -> Option<Rc<Watch>> {
        self.watches.borrow().get(mirror).cloned()
    }

    fn ask_watch(self: &Rc<Self>, mirror: &str) -> Rc<Watch> {
        let mut watches = self.watches.borrow_mut();
        let watch = watches.entry(mirror.to_owned()).or_insert_with(|| {
            let watch = Rc::<Watch>::default();
            tokio::task::spawn_local(self.clone().watch(mirror.to_owned(), watch.clone()));
            watch
        });
        watch.asked.set(true);
        watch.changed.raise();
        watch.clone()
    }

    async fn show(&self, mirror: &str, watch: &Watch, view: Arc<SourceView>) {
        watch.view.replace(view.clone());
        self.host.show_source(mirror, view).await;
    }

    async fn watch(self: Rc<Self>, name: String, watch: Rc<Watch>) {
        let (mut link, mut troubled, mut unsettled_rounds) = (Link::default(), HashMap::new(), 0);
        while let Ok(mirror) = self.mirror(&name) {
            let was_asked = watch.asked.replace(false);
            let topics = self.topics_to_watch(&name);
            if watch.doubted.replace(false) || topics.is_empty() {
                link.close();
            }
            if topics.is_empty() {
                watch.foreign.take();
                watch.changed.until(|| watch.asked.get()).await;
                continue;
            }
            let was_foreign = watch.foreign.borrow().is_some();
            let mut answer = self.look(&mirror, &topics, &mut link, &watch).await;
            if !was_foreign && watch.foreign.borrow().is_some() {
                self.tell_others(&name, News::doubt());
            }
            let from_leader = match &answer {
                Ok((_, nearby)) if !nearby.is_empty() => {
                    self.in_trouble(&name, &mut troubled).await
                }
                _ => BTreeMap::new(),
            };
            let before = watch.view.borrow().clone();
            let is_quiet = !was_asked && unsettled_rounds == 0;
            // While the known leaders serve, older ones are no news. If they fail, the source itself may
            // have gone back.
            if let (Ok((found, _)), Some(known)) = (&mut answer, &before.metadata)
                && is_quiet
                && found.is_behind(known)
            {
                found.clone_from(known);
            }
            let found_through = match answer {
                Ok(_) => mirror.config.get("bootstrap.servers").cloned(),
                Err(_) => before.found_through.clone(),
            };
            let view = watch.next_view(&topics, answer, from_leader);
            let view = Arc::new(SourceView {
                found_through,
                ..view
            });
            if view != before {
                self.note_changes(&name, &topics, &before, &view);
                self.show(&name, &watch, view.clone()).await;
            } else if !is_quiet || (view.metadata.as_ref()).is_some_and(|it| it.brokers.len() > 1) {
                // This broker has nothing new to say. If it is cut off from its controller, it never will,
                // and its own partitions only look idle.
                link.ask_elsewhere();
            }

            unsettled_rounds = if is_settled(&view, &topics) {
                0
            } else {
                unsettled_rounds + 1
            };
            let interval = match unsettled_rounds {
                0 => self.host.settings().mirror_metadata_refresh_interval,
                rounds => reconnect_backoff(rounds),
            };
            TokioNetwork::sleep(SHORTEST_INTERVAL).await;
            let asked = watch.changed.until(|| watch.asked.get());
            TokioNetwork::timeout(interval.saturating_sub(SHORTEST_INTERVAL), asked).await;
        }
        self.watches.borrow_mut().remove(&name);
    }

    async fn look(
        &self,
        mirror: &Mirror,
        topics: &[Arc<Topic>],
        link: &mut Link,
        watch: &Watch,
    ) -> Result<Answer, String> {
        let settings = settings_of(mirror).map_err(|error| error.message)?;
        let names = Vec::from_iter(topics.iter().map(|topic| topic.name.to_string()));
        let asked = async {
            let source = link.open(self, mirror, &settings).await?;
            source.metadata(Some(&names)).await
        };
        let metadata = asked.await.map_err(|error: ClientError| {
            if matches!(error, ClientError::WrongCluster { .. }) {
                watch.foreign.replace(Some(error.to_string()));
            }
            error.to_string()
        })?;
        watch.foreign.take();
        watch.answered_at_ms.set(Some(now_ms()));
        // Followers serve consumers from Kafka 2.4 on, which also made the epochs current.
        let rack = settings.client_rack.filter(|_| metadata.has_current_epochs);
        let racks = metadata.racks.iter();
        let nearby = racks.filter_map(|(&id, its)| (Some(its) == rack.as_ref()).then_some(id));
        let nearby = nearby.collect();
        Ok((metadata, nearby))
    }

    /// The partitions whose fetches have kept failing within the last interval. Only a leader can say
    /// where a log begins and ends.
    async fn in_trouble(
        &self,
        mirror: &str,
        troubled: &mut HashMap<(String, i32), Instant>,
    ) -> BTreeMap<String, BTreeSet<i32>> {
        let interval = self.host.settings().mirror_metadata_refresh_interval;
        troubled.retain(|_, seen_at| seen_at.elapsed() < interval);
        for status in self.host.statuses_here(mirror).await {
            if status.retry_attempt >= ATTEMPTS_AT_A_FOLLOWER {
                troubled.insert((status.topic, status.partition), Instant::now());
            }
        }
        let mut by_topic = BTreeMap::<_, BTreeSet<_>>::new();
        for (topic, index) in troubled.keys() {
            by_topic.entry(topic.clone()).or_default().insert(*index);
        }
        by_topic
    }

    fn note_changes(
        self: &Rc<Self>,
        mirror: &str,
        topics: &[Arc<Topic>],
        before: &SourceView,
        view: &SourceView,
    ) {
        match (&before.trouble, &view.trouble) {
            (Some((old, _)), Some((cause, _))) if old == cause => {}
            (_, Some((cause, _))) => {
                tracing::warn!("mirror {mirror} cannot use its source, and keeps trying: {cause}");
            }
            // The refresh may have backed off much further.
            (Some(_), None) => self.refresh_soon(mirror),
            (None, None) => {}
        }
        for topic in topics {
            let gap = view.gap(topic);
            if let Some(gap) = gap.filter(|gap| Some(gap) != before.gap(topic).as_ref()) {
                tracing::warn!("mirror {mirror}: {gap}");
                self.refresh_soon(mirror);
            }
        }
    }
}

impl Watch {
    fn next_view(
        &self,
        topics: &[Arc<Topic>],
        answer: Result<Answer, String>,
        from_leader: BTreeMap<String, BTreeSet<i32>>,
    ) -> SourceView {
        match answer {
            Ok((metadata, nearby)) => SourceView {
                metadata: Some(metadata),
                found_through: None,
                trouble: None,
                spells: (topics.iter().map(|it| (it.name.to_string(), Spell::of(it)))).collect(),
                deleted: self.deleted.borrow().clone(),
                nearby,
                from_leader,
            },
            // Fetchers go on with the leaders that they know, unless the cluster is another one.
            Err(cause) => {
                let mut view = SourceView::clone(&self.view.borrow());
                let failures = view.trouble.as_ref().map_or(0, |(_, failures)| *failures);
                view.trouble = Some((cause, failures.saturating_add(1)));
                view.metadata.take_if(|_| self.foreign.borrow().is_some());
                view
            }
        }
    }
}

/// Whether there is nothing to wait for at the source.
fn is_settled(view: &SourceView, topics: &[Arc<Topic>]) -> bool {
    let is_known = |topic: &Arc<Topic>| {
        let id = topic.mirror.as_ref().and_then(|tie| tie.source_topic_id);
        let find = |index| view.find(&topic.name, Spell::of(topic), id, index);
        let mut partitions = (0..topic.partitions.len() as i32).map(find);
        partitions.all(|found| !matches!(found, Whereabouts::Unknown(_)))
    };
    view.trouble.is_none() && topics.iter().all(is_known)
}
