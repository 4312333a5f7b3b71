//! What the two clusters have, as far as a `check` covers it.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use doppel_cluster::{Mirror, MirrorSettings, NameList, Selector, Topic};
use doppel_net::admin::{AdminError, HandOverAction, PartitionStatus, Role};
use doppel_net::{Cluster, ClusterMetadata, TopicMetadata};
use doppel_runtime::limits::STATUS_WAIT_MS;
use doppel_runtime::{TokioNetwork, TopicId};
use kafka_protocol::ResponseError::InvalidRequest;

use crate::control::adopt::is_never_mirrored;
use crate::control::notes::MirrorNotes;
use crate::control::permissions::hidden_topics;
use crate::control::{ControlHost, MirrorControl, check_matches, from_source, refuse, settings_of};

pub(super) struct Local {
    pub(super) mirror: Arc<Mirror>,
    pub(super) topics: Vec<Arc<Topic>>,
    /// Sorted by topic and partition.
    pub(super) statuses: Vec<PartitionStatus>,
    pub(super) notes: MirrorNotes,
    pub(super) settings: MirrorSettings,
    list: Option<NameList>,
    selector: Selector,
}

pub(super) struct Remote {
    /// Without the topics that are never mirrored, or that the check does not cover.
    pub(super) metadata: ClusterMetadata,
    /// Names that the source will not describe. It leaves such topics out of its listing.
    pub(super) denied: Vec<String>,
    /// Of the topics that both clusters have, if the source is doppel.
    pub(super) roles: HashMap<TopicId, Role>,
    /// Of all its topics.
    names: Vec<String>,
}

impl Local {
    pub(super) fn running(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.topics
            .iter()
            .filter(|it| it.running_mirror().is_some())
    }

    pub(super) fn stopped(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.topics
            .iter()
            .filter(|it| it.running_mirror().is_none())
    }

    pub(super) fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        let place = self.topics.binary_search_by(|it| (*it.name).cmp(name));
        place.ok().map(|place| &self.topics[place])
    }

    /// Whether discovery should have started it.
    pub(super) fn selects(&self, name: &str) -> bool {
        !self.mirror.stopped && self.selector.matches(name) && !self.excludes(name)
    }

    /// Whether the first `start` is still to come, and would select it without `--topics`.
    pub(super) fn awaits_start(&self, name: &str) -> bool {
        let is_included = self.settings.topics_include.matches(name) && !self.excludes(name);
        self.mirror.selection.is_empty() && is_included
    }

    fn excludes(&self, name: &str) -> bool {
        self.settings.topics_exclude.matches(name)
    }

    fn covers(&self, name: &str) -> bool {
        self.list.as_ref().is_none_or(|list| list.matches(name))
    }

    /// Whether it is mirrored, or would be by a `start` with the same `--topics`.
    fn wants(&self, name: &str) -> bool {
        match self.topic(name) {
            Some(topic) => topic.running_mirror().is_some(),
            None if self.list.is_some() => !self.excludes(name),
            None => self.awaits_start(name) || self.selects(name),
        }
    }

    /// The plain names that the mirror or the command has been given.
    fn named(&self) -> BTreeSet<String> {
        let mut lists = Vec::from_iter(self.list.clone());
        if self.mirror.selection.is_empty() {
            lists.push(self.settings.topics_include.clone());
        }
        let names = lists.iter().flat_map(NameList::names);
        let names = names.chain(self.selector.names());
        let names = names.chain(self.topics.iter().map(|topic| &*topic.name));
        let wanted = names.filter(|name| self.covers(name) && self.wants(name));
        wanted.map(str::to_owned).collect()
    }
}

impl Remote {
    pub(super) fn wanted(&self, local: &Local) -> Vec<&TopicMetadata> {
        let topics = self.metadata.topics.iter();
        Vec::from_iter(topics.filter(|topic| local.wants(&topic.name) && !self.is_copy(topic.id)))
    }

    /// Whether the source is mirroring the topic from this cluster.
    pub(super) fn is_copy(&self, id: TopicId) -> bool {
        matches!(self.roles.get(&id), Some(Role::Mirrored { .. }))
    }

    pub(super) fn check_names(&self, local: &Local) -> Result<Vec<String>, AdminError> {
        let Some(list) = &local.list else {
            return Ok(Vec::new());
        };
        let theirs = self.names.iter().chain(&self.denied).map(String::as_str);
        let ours = local.topics.iter().map(|topic| &*topic.name);
        check_matches(list, theirs.chain(ours), "the source")
    }
}

impl<H: ControlHost> MirrorControl<H> {
    pub(super) async fn local_side(
        self: &Rc<Self>,
        mirror: Arc<Mirror>,
        list: Option<NameList>,
    ) -> Result<Local, AdminError> {
        let statuses = self.host.read_statuses(&mirror.name, list.clone()).await;
        let notes = self.notes(&mirror.name, true, STATUS_WAIT_MS).await;
        let mut topics = Vec::from_iter(self.host.image().topics_of(&mirror.name).cloned());
        topics.retain(|topic| list.as_ref().is_none_or(|list| list.matches(&topic.name)));
        topics.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(Local {
            settings: settings_of(&mirror)?,
            selector: (mirror.selector()).map_err(|error| refuse(InvalidRequest, error))?,
            mirror,
            topics,
            statuses,
            notes,
            list,
        })
    }

    pub(super) async fn visit_source(
        &self,
        local: &Local,
    ) -> Result<(Cluster<TokioNetwork>, Remote), AdminError> {
        let mut source = self.connect(&local.mirror).await?;
        let mut metadata = source.metadata(None).await.map_err(from_source)?;
        let named = local.named();
        let denied = hidden_topics(&mut source, &metadata, named.iter().map(String::as_str)).await;
        let denied = denied.map_err(from_source)?.into_iter();

        let names = Vec::from_iter(metadata.topics.iter().map(|topic| topic.name.clone()));
        metadata
            .topics
            .retain(|topic| local.covers(&topic.name) && !is_never_mirrored(topic));
        let image = self.host.image();
        let shared = metadata.topics.iter();
        let shared = Vec::from_iter(shared.filter_map(|it| image.topic_by_id(it.id).cloned()));
        // Any other source refuses, and has no roles.
        let mut connection = None;
        let seen = self.ask_source(
            &local.mirror,
            &mut connection,
            &shared,
            HandOverAction::Look,
        );
        let roles = seen.await.map(|seen| seen.roles).unwrap_or_default();
        let remote = Remote {
            metadata,
            denied: denied.map(|topic| topic.name).collect(),
            roles: shared.iter().map(|topic| topic.id).zip(roles).collect(),
            names,
        };
        Ok((source, remote))
    }
}
