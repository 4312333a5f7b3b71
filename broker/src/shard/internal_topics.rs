//! Creates a coordinator's topic when it is first needed.

use doppel_cluster::{CreateTopic, OFFSETS_TOPIC, Partition, Record, Refusal};
use doppel_replica::Refused;
use doppel_runtime::{LeaderEpoch, TopicId};
use kafka_protocol::ResponseError;

use super::Shard;

impl Shard {
    /// For `__consumer_offsets` and `__transaction_state`. On return every shard has the topic.
    pub(crate) async fn ensure_internal_topic(&self, name: &'static str) -> Result<(), Refused> {
        if self.image.borrow().topic(name).is_some() {
            return Ok(());
        }
        let settings = &self.node.settings;
        let (groups, transactions) = (&settings.groups, &settings.transactions);
        let (partitions, segment_bytes) = match name {
            OFFSETS_TOPIC => (groups.topic_partitions, groups.topic_segment_bytes),
            _ => (
                transactions.topic_partitions,
                transactions.topic_segment_bytes,
            ),
        };
        let configs = [
            ("cleanup.policy".to_owned(), "compact".to_owned()),
            ("segment.bytes".to_owned(), segment_bytes.to_string()),
        ];
        let record = Record::CreateTopic(CreateTopic {
            name: name.to_owned(),
            id: TopicId::random(),
            configs: configs.into(),
            partitions: vec![Partition::on(settings.node_id, LeaderEpoch(0)); partitions],
            mirror: None,
            replaces: None,
        });
        let control = &self.node.control;
        let proposed = control.call(async |control| control.controller.propose(vec![record]).await);
        let cause = match proposed.await.map_err(|gone| gone.to_string()).flatten() {
            Ok(mut outcomes) => match outcomes.remove(0) {
                Ok(_) | Err(Refusal::TopicExists { .. }) => return Ok(()),
                Err(refusal) => refusal.to_string(),
            },
            Err(cause) => cause,
        };
        Err(Refused::new(
            ResponseError::CoordinatorNotAvailable,
            format!("cannot create {name}: {cause}"),
        ))
    }
}
