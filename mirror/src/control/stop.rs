//! `stop`. It never needs the source.

use std::rc::Rc;

use doppel_cluster::Record;
use doppel_net::admin::{AdminError, StopMirror, TopicsChanged};
use doppel_runtime::limits::STOP_NOTES_WAIT_MS;

use super::refresh::SyncKind;
use super::{ControlHost, MirrorControl};

impl<H: ControlHost> MirrorControl<H> {
    pub async fn stop(self: &Rc<Self>, request: StopMirror) -> Result<TopicsChanged, AdminError> {
        let mut covered = self.covered(&request.name, request.topics.as_deref())?;
        // Before the stop, which ends the syncs and their notes.
        let notes = self.notes(&request.name, false, STOP_NOTES_WAIT_MS).await;
        covered.warnings.extend(notes.gaps(&covered.topics));
        covered.warnings.extend(notes.unsynced_groups());
        covered.warnings.extend(notes.unsynced_access());
        covered.warnings.extend(notes.failure(SyncKind::Acls));
        let record = Record::StopTopics {
            mirror: request.name.clone(),
            topics: covered.topics.iter().map(|topic| topic.id).collect(),
            whole_mirror: covered.list.is_none(),
        };
        self.propose_one(record).await?;
        self.rouse(&request.name);
        tracing::info!(
            "mirror {} is failing over; topics: {}",
            request.name,
            covered.topics.len()
        );
        // One that discovery has added meanwhile has been stopped too.
        if covered.list.is_none() {
            covered.topics = Vec::from_iter(self.host.image().topics_of(&request.name).cloned());
        }
        Ok(covered.into())
    }
}
