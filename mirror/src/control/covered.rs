//! The topics of a mirror that a command covers.

use std::sync::Arc;

use doppel_cluster::{NameList, Topic};
use doppel_net::admin::{AdminError, Refusal, TopicsChanged};

use super::{ControlHost, MirrorControl, check_matches, parse_topics};

pub(super) struct Covered {
    /// `None` for the whole mirror.
    pub(super) list: Option<NameList>,
    pub(super) topics: Vec<Arc<Topic>>,
    pub(super) warnings: Vec<String>,
    refused: Vec<Refusal>,
}

impl Covered {
    /// Takes out the topics that the command has nothing to do with. That is a refusal for one that was
    /// asked for by name, and for all if no other is left.
    pub(super) fn leave_out(&mut self, reason: impl Fn(&Topic) -> Option<&'static str>) {
        let is_all = self.topics.iter().all(|topic| reason(topic).is_some());
        let is_named = |name| self.list.as_ref().is_some_and(|list| list.has_name(name));
        let refusals = self.topics.iter().filter_map(|topic| {
            let reason = reason(topic).filter(|_| is_all || is_named(&topic.name))?;
            Some(Refusal {
                topic: topic.name.to_string(),
                reason: reason.to_owned(),
            })
        });
        let refusals = Vec::from_iter(refusals);
        self.refused.extend(refusals);
        self.topics.retain(|topic| reason(topic).is_none());
    }

    /// Takes out and refuses each topic for which there is a reason.
    pub(super) fn refuse(&mut self, reason: impl Fn(&Topic) -> Option<String>) {
        self.topics.retain(|topic| {
            let refusal = reason(topic).map(|reason| Refusal {
                topic: topic.name.to_string(),
                reason,
            });
            refusal.map(|it| self.refused.push(it)).is_none()
        });
    }
}

/// A reason for [`Covered::leave_out`].
pub(super) fn stopped(topic: &Topic) -> Option<&'static str> {
    let reason = "it has been stopped; `doppel mirror start` mirrors it again";
    topic.running_mirror().is_none().then_some(reason)
}

/// A reason for [`Covered::leave_out`].
pub(super) fn paused(topic: &Topic) -> Option<&'static str> {
    let reason = "it is paused; run `doppel mirror resume` first";
    (topic.running_mirror().is_some() && !topic.is_syncing()).then_some(reason)
}

impl From<Covered> for TopicsChanged {
    fn from(covered: Covered) -> Self {
        let names = covered.topics.iter().map(|topic| topic.name.to_string());
        Self {
            topics: names.collect(),
            refused: covered.refused,
            warnings: covered.warnings,
            ..Self::default()
        }
    }
}

impl<H: ControlHost> MirrorControl<H> {
    pub(super) fn covered(&self, name: &str, topics: Option<&str>) -> Result<Covered, AdminError> {
        let mirror = self.mirror(name)?;
        let list = parse_topics(topics)?;
        let mut topics = Vec::from_iter(self.host.image().topics_of(&mirror.name).cloned());
        let mut warnings = Vec::new();
        if let Some(list) = &list {
            let names = topics.iter().map(|topic| &*topic.name);
            warnings = check_matches(list, names, &format!("mirror '{name}'"))?;
            topics.retain(|topic| list.matches(&topic.name));
        }
        Ok(Covered {
            list,
            topics,
            warnings,
            refused: Vec::new(),
        })
    }
}
