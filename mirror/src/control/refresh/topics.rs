//! Discovery of new topics and partitions. It never cuts a log, and never undoes a failover.

use std::rc::Rc;

use doppel_cluster::{Image, Mirror, Record};
use doppel_net::TopicMetadata;
use doppel_net::admin::{Refusal, TopicsChanged};

use super::syncs::Notes;
use super::{Round, SyncKind, discovers, first_of};
use crate::control::adopt::{
    Admitted, Wanted, admit, grown_partitions, is_never_mirrored, lists_all_partitions, refusal,
};
use crate::control::align::MIRRORED_BACK;
use crate::control::permissions::hidden_topics;
use crate::source_view::is_same_topic;
use crate::{ControlHost, MirrorControl};

impl<H: ControlHost> MirrorControl<H> {
    /// Adds the partitions that the mirror's topics have gained at the source.
    pub(super) async fn grow_topics(self: &Rc<Self>, round: &Round<'_>) -> Result<(), String> {
        let name = &round.mirror.name;
        let (mut trial, mut records, mut problems) = (self.host.image(), Vec::new(), Vec::new());
        for local in self.topics_to_sync(name) {
            let found = round.metadata.topic(&local.name);
            let Some(found) = found.filter(|found| {
                found.partitions.len() > local.partitions.len() && is_same_topic(found, &local)
            }) else {
                continue;
            };
            let record = Record::GrowMirroredTopic {
                topic: local.id,
                partitions: grown_partitions(&trial, &local, found),
            };
            // A refused record is stored too, so one that would be refused at each refresh is never sent.
            let tried = match lists_all_partitions(found) {
                true => trial.apply(&record).map_err(|refusal| refusal.to_string()),
                false => Err("the source does not list them all".to_owned()),
            };
            match tried {
                Ok(_) => records.push(record),
                Err(cause) => problems.push(format!(
                    "the new partitions of topic '{}' are not mirrored: {cause}",
                    local.name
                )),
            }
        }
        if !records.is_empty() {
            let outcomes = self.host.propose(records).await?;
            problems.extend(
                outcomes
                    .iter()
                    .filter_map(|it| Some(it.as_ref().err()?.to_string())),
            );
            self.look_up_source(name);
            self.sync_positions_soon(name);
        }
        first_of(problems)
    }

    pub(super) async fn discover(self: &Rc<Self>, round: &mut Round<'_>) -> Result<(), String> {
        let (image, name) = (self.host.image(), &round.mirror.name);
        let Some(mirror) = image.mirror(name).filter(|mirror| discovers(mirror)) else {
            self.replace_notes(name, SyncKind::Topics, Notes::default());
            return Ok(());
        };
        let selector = mirror.selector().map_err(|error| error.to_string())?;
        let (mut wanted, mut changed) = (Vec::new(), TopicsChanged::default());
        let named = selector.names().filter(|&it| {
            selector.matches(it) && image.topic(it).is_none() && !mirror.dropped.contains_key(it)
        });
        let hidden = hidden_topics(round.source, round.metadata, named).await;
        let hidden = hidden.map_err(|error| self.cause_at_source(name, &error))?;
        for topic in round.metadata.topics.iter().chain(&hidden) {
            tokio::task::coop::consume_budget().await;
            if is_accounted_for(&image, mirror, topic) || !selector.matches(&topic.name) {
                continue;
            }
            let reason = match admit(&image, mirror, topic) {
                Ok(Admitted::New { replaces }) => {
                    wanted.push(Wanted::new(topic, replaces));
                    continue;
                }
                Ok(Admitted::Running(_) | Admitted::Again(_)) => {
                    "it was failed over here, so only `doppel mirror start` mirrors it".to_owned()
                }
                Err(reason) => reason,
            };
            changed.refused.push(refusal(&topic.name, reason));
        }

        let adopted = self.adopt(
            mirror,
            round.settings,
            round.source,
            wanted,
            false,
            &mut changed,
        );
        let adopted = adopted.await;
        for topic in &changed.topics {
            tracing::info!("mirror {name} has discovered topic '{topic}'");
        }
        if !changed.topics.is_empty() {
            self.sync_positions_soon(name);
        }
        adopted.map_err(|error| error.message)?;
        let mut notes = Notes::default();
        changed
            .refused
            .retain(|refused| refused.reason != MIRRORED_BACK);
        for Refusal { topic, reason } in &changed.refused {
            notes.add(
                topic,
                &format!("topic '{topic}' is selected, and not mirrored: {reason}"),
            );
        }
        self.replace_notes(name, SyncKind::Topics, notes);
        Ok(())
    }
}

/// Whether discovery has nothing to do or to say about a topic: it is here in some state, was here until
/// someone deleted it, or never comes here.
fn is_accounted_for(image: &Image, mirror: &Mirror, topic: &TopicMetadata) -> bool {
    let is_here = image.topic(&topic.name).is_some_and(|local| {
        local.id == topic.id || (local.mirror.as_ref()).is_some_and(|tie| tie.name == mirror.name)
    });
    let dropped = mirror.dropped.get(&topic.name);
    is_here
        || dropped.is_some_and(|id| id.is_none_or(|id| id == topic.id))
        || is_never_mirrored(topic)
}
