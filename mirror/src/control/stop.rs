//! `stop` and `recover`. Neither needs the source.

use std::sync::Arc;

use doppel_cluster::{NameList, Record, Topic};
use doppel_net::admin::{AdminError, RecoverMirror, StopMirror, TopicsChanged};

use super::{ControlHost, MirrorControl, check_matches, parse_topics};

/// The topics of a mirror that a command covers.
struct Covered {
    list: Option<NameList>,
    topics: Vec<Arc<Topic>>,
    warnings: Vec<String>,
}

impl From<Covered> for TopicsChanged {
    fn from(covered: Covered) -> Self {
        Self {
            topics: covered
                .topics
                .iter()
                .map(|topic| topic.name.to_string())
                .collect(),
            refused: Vec::new(),
            cuts: Vec::new(),
            warnings: covered.warnings,
        }
    }
}

impl<H: ControlHost> MirrorControl<H> {
    pub async fn stop(&self, request: StopMirror) -> Result<TopicsChanged, AdminError> {
        let mut covered = self.covered(&request.name, request.topics.as_deref())?;
        covered
            .warnings
            .extend(self.gaps(&request.name, &covered.topics));
        let record = Record::StopTopics {
            mirror: request.name.clone(),
            topics: covered.topics.iter().map(|topic| topic.id).collect(),
            whole_mirror: covered.list.is_none(),
        };
        self.propose_one(record).await?;
        tracing::info!(
            "mirror {} is failing over; topics: {}",
            request.name,
            covered.topics.len()
        );
        Ok(covered.into())
    }

    pub async fn recover(&self, request: RecoverMirror) -> Result<TopicsChanged, AdminError> {
        let mut covered = self.covered(&request.name, request.topics.as_deref())?;
        covered
            .topics
            .retain(|topic| topic.running_mirror().is_some());
        self.host.recover(&request.name, covered.list.clone()).await;
        Ok(covered.into())
    }

    fn covered(&self, name: &str, topics: Option<&str>) -> Result<Covered, AdminError> {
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
        })
    }
}

use doppel_net::admin;
use std::rc::Rc;
impl<H: ControlHost> MirrorControl<H> {
    pub async fn pause(
        self: &Rc<Self>,
        _request: admin::PauseMirror,
    ) -> Result<admin::TopicsChanged, AdminError> {
        Err(super::refuse(
            kafka_protocol::ResponseError::UnsupportedVersion,
            "UNBUILT",
        ))
    }

    pub async fn resume(
        self: &Rc<Self>,
        _request: admin::ResumeMirror,
    ) -> Result<admin::TopicsChanged, AdminError> {
        Err(super::refuse(
            kafka_protocol::ResponseError::UnsupportedVersion,
            "UNBUILT",
        ))
    }

    pub async fn resync(
        self: &Rc<Self>,
        _request: admin::ResyncMirror,
    ) -> Result<admin::TopicsChanged, AdminError> {
        Err(super::refuse(
            kafka_protocol::ResponseError::UnsupportedVersion,
            "UNBUILT",
        ))
    }

    pub async fn delete(
        self: &Rc<Self>,
        _request: admin::DeleteMirror,
    ) -> Result<admin::MirrorDeleted, AdminError> {
        Err(super::refuse(
            kafka_protocol::ResponseError::UnsupportedVersion,
            "UNBUILT",
        ))
    }
}
