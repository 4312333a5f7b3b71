//! `create`: reach the source, pin its cluster ID, and store the mirror.

use std::collections::BTreeMap;

use doppel_cluster::{CreateTopic, MirrorSettings, Partition, Record, Refusal, check_mirror_name};
use doppel_net::admin::{AdminError, CreateMirror, MirrorCreated};
use doppel_runtime::{LeaderEpoch, TopicId};
use kafka_protocol::ResponseError;

use super::{ControlHost, MirrorControl, from_source, refuse};
use crate::STATE_TOPIC;

impl<H: ControlHost> MirrorControl<H> {
    pub async fn create(&self, request: CreateMirror) -> Result<MirrorCreated, AdminError> {
        let CreateMirror { name, config } = request;
        check_mirror_name(&name).map_err(|error| refuse(ResponseError::InvalidRequest, error))?;
        let parsed = MirrorSettings::parse(&config);
        let (settings, warnings) =
            parsed.map_err(|error| refuse(ResponseError::InvalidConfig, error))?;

        let created = self.host.image().mirror(&name).is_none();
        if created {
            let source = self.connect_to(&name, &settings, settings.source_cluster_id.clone());
            let source_cluster_id = source.await.map_err(from_source)?.cluster_id().to_owned();
            if source_cluster_id == self.host.cluster_id() {
                let message = "the source is this very cluster, which cannot mirror itself; \
                               give the other cluster's address as the source";
                return Err(refuse(ResponseError::InvalidRequest, message));
            }
            self.create_state_topic().await?;
            let record = Record::CreateMirror {
                name: name.clone(),
                config: config.clone(),
                source_cluster_id,
            };
            match self.propose(vec![record]).await?.remove(0) {
                // A deleted mirror may have had the name.
                Ok(_) => {
                    self.forget_source(&name);
                    self.forget_syncs(&name);
                }
                Err(Refusal::MirrorExists(_)) => {}
                Err(refusal) => return Err(refuse(ResponseError::PolicyViolation, refusal)),
            }
        }
        let mirror = self.mirror(&name)?;
        if mirror.config != config {
            let message = format!(
                "mirror '{name}' exists already, with other settings; change them with `doppel mirror alter`, or choose another name"
            );
            return Err(refuse(ResponseError::InvalidRequest, message));
        }
        Ok(MirrorCreated {
            source_cluster_id: mirror.source_cluster_id.clone(),
            created,
            warnings,
        })
    }

    async fn create_state_topic(&self) -> Result<(), AdminError> {
        if self.host.image().topic(STATE_TOPIC).is_some() {
            return Ok(());
        }
        let settings = self.host.settings();
        let partition = Partition::on(settings.node_id, LeaderEpoch(0));
        let topic = CreateTopic {
            name: STATE_TOPIC.to_owned(),
            id: TopicId::random(),
            configs: BTreeMap::from([("cleanup.policy".to_owned(), "compact".to_owned())]),
            partitions: vec![partition; settings.mirror_state_topic_num_partitions as usize],
            mirror: None,
            replaces: None,
        };
        match self
            .propose(vec![Record::CreateTopic(topic)])
            .await?
            .remove(0)
        {
            Ok(_) | Err(Refusal::TopicExists { .. }) => Ok(()),
            Err(refusal) => Err(refuse(
                ResponseError::PolicyViolation,
                format!("cannot create {STATE_TOPIC}: {refusal}"),
            )),
        }
    }
}
