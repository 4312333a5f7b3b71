//! `pause`, `resume` and `recover`. None needs the source.

use std::collections::HashMap;
use std::rc::Rc;

use doppel_cluster::Record;
use doppel_net::admin::{AdminError, PauseMirror, RecoverMirror, ResumeMirror, TopicsChanged};

use super::covered::{paused, stopped};
use super::news::News;
use super::{ControlHost, MirrorControl};

impl<H: ControlHost> MirrorControl<H> {
    pub async fn pause(self: &Rc<Self>, request: PauseMirror) -> Result<TopicsChanged, AdminError> {
        self.set_paused(&request.name, request.topics.as_deref(), true)
            .await
    }

    pub async fn resume(
        self: &Rc<Self>,
        request: ResumeMirror,
    ) -> Result<TopicsChanged, AdminError> {
        let name = &request.name;
        let mut changed = self
            .set_paused(name, request.topics.as_deref(), false)
            .await?;
        if self.mirror(name)?.paused {
            changed.warnings.push(format!(
                "the mirror as a whole is still paused, and looks for no new topics until \
                 `doppel mirror resume {name}`"
            ));
        }
        Ok(changed)
    }

    async fn set_paused(
        self: &Rc<Self>,
        name: &str,
        topics: Option<&str>,
        paused: bool,
    ) -> Result<TopicsChanged, AdminError> {
        let mut covered = self.covered(name, topics)?;
        covered.leave_out(stopped);
        let record = Record::PauseTopics {
            mirror: name.to_owned(),
            topics: covered.topics.iter().map(|topic| topic.id).collect(),
            whole_mirror: covered.list.is_none(),
            paused,
        };
        self.propose_one(record).await?;
        self.rouse(name);
        let verb = if paused { "pausing" } else { "resuming" };
        tracing::info!("mirror {name} is {verb}; topics: {}", covered.topics.len());
        Ok(covered.into())
    }

    pub async fn recover(
        self: &Rc<Self>,
        request: RecoverMirror,
    ) -> Result<TopicsChanged, AdminError> {
        let mut covered = self.covered(&request.name, request.topics.as_deref())?;
        covered.topics.retain(|topic| stopped(topic).is_none());
        covered.leave_out(paused);
        let ids = Vec::from_iter(covered.topics.iter().flat_map(|it| it.partition_ids()));
        let mut untold = HashMap::new();
        for (id, told) in ids.iter().zip(self.host.recover(&request.name, &ids).await) {
            if let Err(cause) = told {
                let reason = format!("its partition {} could not be told: {cause}", id.index);
                untold.entry(id.topic).or_insert(reason);
            }
        }
        covered.refuse(|topic| untold.get(&topic.id).cloned());
        self.rouse(&request.name);
        self.tell_others(&request.name, News::urgent());
        Ok(covered.into())
    }
}
