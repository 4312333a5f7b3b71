//! A task's own connections to a mirror's source.

use doppel_cluster::{Mirror, MirrorSettings};
use doppel_net::{ClientError, Cluster};
use doppel_runtime::TokioNetwork;

use crate::{ControlHost, MirrorControl};

#[derive(Default)]
pub(in crate::control) struct Link {
    source: Option<Cluster<TokioNetwork>>,
    opened_with: Option<Mirror>,
}

impl Link {
    /// Connects, unless it has with the mirror's present settings.
    pub(in crate::control) async fn open(
        &mut self,
        control: &MirrorControl<impl ControlHost>,
        mirror: &Mirror,
        settings: &MirrorSettings,
    ) -> Result<&mut Cluster<TokioNetwork>, ClientError> {
        let pinned = &mirror.source_cluster_id;
        let is_same = (self.opened_with.as_ref()).is_some_and(|it| it.is_configured_as(mirror));
        let mut source = match self.source.take() {
            Some(source) if is_same && source.cluster_id() == pinned => source,
            _ => {
                control
                    .connect_to(
                        &mirror.name,
                        settings,
                        control.security_of(mirror),
                        Some(pinned.clone()),
                    )
                    .await?
            }
        };
        // A broker that is cut off from its controller still lists itself, and the others do not.
        if let Some(watched) = &control.source_view(&mirror.name).metadata
            && !watched.brokers.is_empty()
            && (source.broker_ids()).any(|id| !watched.brokers.contains_key(&id))
        {
            source.ask_elsewhere();
        }
        if !is_same {
            self.opened_with = Some(mirror.clone());
        }
        Ok(self.source.insert(source))
    }

    pub(in crate::control) fn close(&mut self) {
        self.source = None;
    }

    pub(in crate::control) fn ask_elsewhere(&mut self) {
        self.source.iter_mut().for_each(Cluster::ask_elsewhere);
    }
}
