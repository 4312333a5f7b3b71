//! Creates the topics that clients ask for in Metadata.

use std::sync::Arc;
use std::time::{Duration, Instant};

use doppel_cluster::{
    Image, KAFKA_METADATA_TOPIC, Mirror, Record, Refusal, Selector, is_internal_topic,
};
use doppel_runtime::limits::AUTO_CREATED_TOPICS;
use tokio::time::timeout;

use super::Control;
use crate::new_partitions::{for_new_topic, topic_on};

/// Clients ask again several times a second.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Without a quorum a proposal is slow to fail, and clients need Metadata's answer all the same.
const TURN_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct AutoCreation {
    /// The mirrors that are not stopped, each with its compiled selection.
    selectors: Vec<(Arc<Mirror>, Option<Selector>)>,
    warned_at: Option<Instant>,
}

impl Control {
    /// The names must be valid. Gives the number of new partitions. Metadata cannot tell a client why
    /// a topic was not created, so the log does.
    pub(crate) async fn auto_create(&self, names: Vec<String>) -> usize {
        // One request at a time, so that many clients that ask for one topic make one record.
        let turn = self.auto_creation.lock();
        let turn = match self.node().peer_address {
            Some(_) => timeout(TURN_WAIT, turn).await.ok(),
            None => Some(turn.await),
        };
        let Some(mut state) = turn else { return 0 };
        let (settings, image) = (&self.controller.node.settings, self.controller.image());
        let count = settings.num_partitions as usize;
        let factor = settings.default_replication_factor as usize;
        state.follow(&image);
        let (mut trial, mut wanted) = (image.without_deleted_topics(), Vec::new());
        for name in names {
            tokio::task::coop::consume_budget().await;
            if trial.topic(&name).is_some() {
                continue;
            }
            let planned = state.check(&name).and_then(|()| {
                let record = for_new_topic(&trial, count, factor).and_then(|replicas| {
                    let record = Record::CreateTopic(topic_on(&name, replicas));
                    trial.apply(&record).map(|_| record)
                });
                record.map_err(|refusal| match refusal {
                    Refusal::TooFewNodes { .. } => {
                        format!("default.replication.factor is {factor}, but {refusal}")
                    }
                    _ => refusal.to_string(),
                })
            });
            match planned {
                Ok(record) => wanted.push((name, record)),
                Err(cause) => state.warn(&name, &cause),
            }
            if wanted.len() == AUTO_CREATED_TOPICS {
                break;
            }
        }
        let (names, records): (Vec<_>, _) = wanted.into_iter().unzip();
        if !names.is_empty() && self.controller.active_controller().is_none() {
            state.warn(&names[0], "the cluster has no controller");
            return 0;
        }
        let outcomes = self.controller.propose(records).await;
        let outcomes = outcomes.inspect_err(|cause| state.warn(&names[0], cause));
        let mut partitions = 0;
        for (name, outcome) in names.iter().zip(outcomes.unwrap_or_default()) {
            match outcome {
                Ok(_) => {
                    tracing::info!("created topic '{name}', since a client asked for it");
                    partitions += count;
                }
                // Another node was asked too.
                Err(Refusal::TopicExists { .. }) => {}
                Err(refusal) => state.warn(name, &refusal.to_string()),
            }
        }
        partitions
    }
}

impl AutoCreation {
    fn follow(&mut self, image: &Image) {
        let before = std::mem::take(&mut self.selectors);
        for mirror in image.mirrors().filter(|mirror| !mirror.stopped) {
            let selector = match before.iter().find(|(known, _)| Arc::ptr_eq(known, mirror)) {
                Some((_, selector)) => selector.clone(),
                None => mirror.selector().ok(),
            };
            self.selectors.push((mirror.clone(), selector));
        }
    }

    /// A local topic with records would keep a mirror from ever copying the source's.
    fn check(&self, name: &str) -> Result<(), String> {
        // A selection that does not compile might take any name.
        let selects =
            |selector: &Option<Selector>| selector.as_ref().is_none_or(|it| it.matches(name));
        if is_internal_topic(name) || name == KAFKA_METADATA_TOPIC {
            Err("it is internal".to_owned())
        } else if let Some((mirror, _)) = self.selectors.iter().find(|(_, it)| selects(it)) {
            Err(format!(
                "mirror '{}' selects that name. If the topic belongs here, use `doppel topic create`",
                mirror.name
            ))
        } else {
            Ok(())
        }
    }

    fn warn(&mut self, name: &str, cause: &str) {
        if self
            .warned_at
            .is_none_or(|at| at.elapsed() >= WARNING_INTERVAL)
        {
            self.warned_at = Some(Instant::now());
            tracing::warn!("a client asked for topic '{name}', which was not created: {cause}");
        }
    }
}
