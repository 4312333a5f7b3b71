//! `create`: reach the source, pin its cluster ID, and store the mirror.

use std::collections::BTreeMap;

use doppel_cluster::{
    CreateTopic, MirrorSettings, Partition, Record, Refusal, SourceAccess, check_mirror_name,
};
use doppel_net::admin::{AdminError, CreateMirror, MirrorCreated};
use doppel_runtime::{LeaderEpoch, TopicId};
use kafka_protocol::ResponseError;

use super::adopt::check_factor;
use super::credentials::{invalid, plain_text_setting, stored};
use super::permissions::warnings_at_create;
use super::{ControlHost, MirrorControl, from_source, refuse};
use crate::STATE_TOPIC;

impl<H: ControlHost> MirrorControl<H> {
    pub async fn create(&self, request: CreateMirror) -> Result<MirrorCreated, AdminError> {
        let CreateMirror { name, mut config } = request;
        check_mirror_name(&name).map_err(|error| refuse(ResponseError::InvalidRequest, error))?;
        let (given, mut warnings) = SourceAccess::take(&mut config).map_err(invalid)?;
        let changed = SourceAccess::default().changed(&given, &Default::default(), false);
        let (access, unused) = changed.map_err(invalid)?;
        let security = access.security().map_err(invalid)?;
        config.extend(plain_text_setting(&access));
        let (settings, ignored) = MirrorSettings::parse(&config).map_err(invalid)?;
        access.check_servers(&config).map_err(invalid)?;
        warnings.extend(unused.into_iter().chain(ignored));

        let created = self.host.image().mirror(&name).is_none();
        if created {
            check_factor(&self.host.image(), &settings)
                .map_err(|cause| refuse(ResponseError::InvalidConfig, cause))?;
            let source = self.connect_to(
                &name,
                &settings,
                security,
                settings.source_cluster_id.clone(),
            );
            let mut source = source.await.map_err(from_source)?;
            let source_cluster_id = source.cluster_id().to_owned();
            if source_cluster_id == self.host.cluster_id() {
                let message = "the source is this very cluster, which cannot mirror itself; \
                               give the other cluster's address as the source";
                return Err(refuse(ResponseError::InvalidRequest, message));
            }
            warnings.extend(warnings_at_create(&mut source, &settings).await);
            self.create_state_topic().await?;
            let record = Record::CreateMirror {
                name: name.clone(),
                config: config.clone(),
                source_cluster_id,
            };
            let record = match stored(&access) {
                Some(access) => self.with_access(record, &name, access),
                None => record,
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
        if mirror.config != config || !self.has_access(&mirror, &access) {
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
        let cannot = |refusal| {
            let message = format!("cannot create {STATE_TOPIC}: {refusal}");
            refuse(ResponseError::PolicyViolation, message)
        };
        let (image, count) = (
            self.host.image(),
            settings.mirror_state_topic_num_partitions,
        );
        // The controller adds the other replicas as nodes join.
        let factor = image.capped_factor(settings.internal_replication_factor(STATE_TOPIC));
        let replicas = image.assign(count as usize, factor, image.partition_count());
        let partitions = replicas.map_err(cannot)?.into_iter();
        let partitions = partitions.map(|it| Partition::with_replicas(it, LeaderEpoch(0)));
        // Whatever the node's default, an election must not bring an older state back.
        let configs = [
            ("cleanup.policy", "compact"),
            ("unclean.leader.election.enable", "false"),
        ];
        let topic = CreateTopic {
            name: STATE_TOPIC.to_owned(),
            id: TopicId::random(),
            configs: BTreeMap::from(configs.map(|(key, value)| (key.into(), value.into()))),
            partitions: partitions.collect(),
            mirror: None,
            replaces: None,
        };
        match self
            .propose(vec![Record::CreateTopic(topic)])
            .await?
            .remove(0)
        {
            Ok(_) | Err(Refusal::TopicExists { .. }) => Ok(()),
            Err(refusal) => Err(cannot(refusal)),
        }
    }
}
