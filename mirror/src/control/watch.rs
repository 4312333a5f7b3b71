//! Keeps the shards told where each source's partitions are led.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use doppel_cluster::{Mirror, Topic};
use doppel_net::{ClientError, Cluster, ClusterMetadata};
use doppel_replica::fetcher::reconnect_backoff;
use doppel_runtime::{Network, Signal, TokioNetwork, now_ms};

use super::{ControlHost, MirrorControl, settings_of};
use crate::SourceView;
use crate::source_view::Whereabouts;

/// However many partitions ask, the source is not asked more often than this.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Watch {
    asked: Cell<bool>,
    changed: Signal,
    view: RefCell<Arc<SourceView>>,
    answered_at_ms: Cell<Option<i64>>,
}

impl<H: ControlHost> MirrorControl<H> {
    /// Has a mirror's source asked for its leaders soon.
    pub fn look_up_source(self: &Rc<Self>, mirror: &str) {
        let mut watches = self.watches.borrow_mut();
        let watch = watches.entry(mirror.to_owned()).or_insert_with(|| {
            let watch = Rc::<Watch>::default();
            tokio::task::spawn_local(self.clone().watch(mirror.to_owned(), watch.clone()));
            watch
        });
        watch.asked.set(true);
        watch.changed.raise();
    }

    /// When the source last answered, and why it has not since.
    pub(super) fn source_health(&self, mirror: &str) -> (Option<i64>, Option<String>) {
        let Some(watch) = self.watches.borrow().get(mirror).cloned() else {
            return (None, None);
        };
        let trouble = watch.view.borrow().trouble.clone();
        (watch.answered_at_ms.get(), trouble.map(|(cause, _)| cause))
    }

    /// What the source has said that leaves records of these topics unprotected.
    pub(super) fn gaps<'a>(
        &self,
        mirror: &str,
        topics: impl IntoIterator<Item = &'a Arc<Topic>>,
    ) -> Vec<String> {
        let Some(watch) = self.watches.borrow().get(mirror).cloned() else {
            return Vec::new();
        };
        let view = watch.view.borrow();
        topics
            .into_iter()
            .filter_map(|topic| view.gap(topic))
            .collect()
    }

    fn running_topics(&self, mirror: &str) -> Vec<Arc<Topic>> {
        let image = self.host.image();
        let running = image
            .topics_of(mirror)
            .filter(|topic| topic.running_mirror().is_some());
        running.cloned().collect()
    }

    async fn watch(self: Rc<Self>, name: String, watch: Rc<Watch>) {
        let (mut source, mut unsettled_rounds) = (None, 0);
        let mut connected_with = BTreeMap::new();
        loop {
            let was_asked = watch.asked.replace(false);
            let topics = self.running_topics(&name);
            let Some(mirror) = self.mirror(&name).ok().filter(|_| !topics.is_empty()) else {
                source = None;
                watch.changed.until(|| watch.asked.get()).await;
                continue;
            };
            if connected_with != mirror.config {
                (source, connected_with) = (None, mirror.config.clone());
            }
            let before = watch.view.borrow().clone();
            let view = Arc::new(self.look(&mirror, &topics, &mut source, &before).await);
            match &view.trouble {
                None => watch.answered_at_ms.set(Some(now_ms())),
                Some((cause, _)) if before.trouble.as_ref().is_none_or(|(old, _)| old != cause) => {
                    tracing::warn!(
                        "mirror {name} cannot use its source, and keeps trying: {cause}"
                    );
                }
                Some(_) => {}
            }
            if view != before {
                for topic in &topics {
                    if let Some(gap) = view
                        .gap(topic)
                        .filter(|gap| Some(gap) != before.gap(topic).as_ref())
                    {
                        tracing::warn!("mirror {name}: {gap}");
                    }
                }
                watch.view.replace(view.clone());
                self.host.show_source(&name, view.clone()).await;
            } else if let Some(source) = source
                .as_mut()
                .filter(|_| was_asked || unsettled_rounds > 0)
            {
                // Something is wrong, and this broker has nothing new to say about it.
                source.ask_elsewhere();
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
    }

    async fn look(
        &self,
        mirror: &Mirror,
        topics: &[Arc<Topic>],
        source: &mut Option<Cluster<TokioNetwork>>,
        before: &SourceView,
    ) -> SourceView {
        let answer = match settings_of(mirror) {
            Ok(settings) => {
                let asked = async {
                    let cluster_id = Some(mirror.source_cluster_id.clone());
                    let source = match source {
                        Some(source) => source,
                        None => source
                            .insert(self.connect_to(&mirror.name, &settings, cluster_id).await?),
                    };
                    let names = Vec::from_iter(topics.iter().map(|topic| topic.name.to_string()));
                    source.metadata(Some(&names)).await
                };
                let answer: Result<ClusterMetadata, ClientError> = asked.await;
                answer.map_err(|error| {
                    (
                        error.to_string(),
                        matches!(error, ClientError::WrongCluster { .. }),
                    )
                })
            }
            Err(error) => Err((error.message, true)),
        };
        match answer {
            Ok(metadata) => SourceView {
                metadata: Some(metadata),
                trouble: None,
            },
            // Fetchers go on with the leaders that they know, unless the cluster is another one.
            Err((cause, ends_fetching)) => {
                let failures = before.trouble.as_ref().map_or(0, |(_, failures)| *failures);
                SourceView {
                    metadata: before.metadata.clone().filter(|_| !ends_fetching),
                    trouble: Some((cause, failures.saturating_add(1))),
                }
            }
        }
    }
}

/// Whether there is nothing to wait for at the source.
fn is_settled(view: &SourceView, topics: &[Arc<Topic>]) -> bool {
    let is_known = |topic: &Arc<Topic>| {
        let id = topic.mirror.as_ref().and_then(|tie| tie.source_topic_id);
        let mut partitions =
            (0..topic.partitions.len() as i32).map(|index| view.find(&topic.name, id, index));
        partitions.all(|found| !matches!(found, Whereabouts::Unknown(_)))
    };
    view.trouble.is_none() && topics.iter().all(is_known)
}
