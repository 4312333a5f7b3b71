//! Creates a coordinator's topic when it is first needed.

use doppel_cluster::{CreateTopic, Image, NodeSettings, OFFSETS_TOPIC, Record, Refusal};
use doppel_replica::Refused;
use kafka_protocol::ResponseError;

use super::Shard;
use crate::new_partitions::{for_new_topic, topic_on};

impl Shard {
    /// For `__consumer_offsets` and `__transaction_state`. On return every shard has the topic.
    pub(crate) async fn ensure_internal_topic(&self, name: &'static str) -> Result<(), Refused> {
        if self.image.borrow().topic(name).is_some() {
            return Ok(());
        }
        let created = self.node.control.call(async move |control| {
            let (controller, settings) = (&control.controller, &control.node().settings);
            if controller.active_controller().is_none() {
                return Err("the cluster has no controller".to_owned());
            }
            let topic = plan(&controller.image(), settings, name)?;
            let mut outcomes = controller.propose(vec![Record::CreateTopic(topic)]).await?;
            match outcomes.remove(0) {
                Ok(_) | Err(Refusal::TopicExists { .. }) => Ok(()),
                Err(refusal) => Err(refusal.to_string()),
            }
        });
        let created = created.await.map_err(|gone| gone.to_string()).flatten();
        created.map_err(|cause| {
            Refused::new(
                ResponseError::CoordinatorNotAvailable,
                format!("cannot create {name}: {cause}"),
            )
        })
    }
}

fn plan(image: &Image, settings: &NodeSettings, name: &str) -> Result<CreateTopic, String> {
    let (groups, transactions) = (&settings.groups, &settings.transactions);
    let (partitions, segment_bytes) = match name {
        OFFSETS_TOPIC => (groups.topic_partitions, groups.topic_segment_bytes),
        _ => (
            transactions.topic_partitions,
            transactions.topic_segment_bytes,
        ),
    };
    // The controller adds the other replicas as nodes join.
    let factor = image.capped_factor(settings.internal_replication_factor(name));
    let replicas = for_new_topic(image, partitions, factor).map_err(|it| it.to_string())?;
    let mut topic = topic_on(name, replicas);
    let mut set = |key: &str, value: String| topic.configs.insert(key.to_owned(), value);
    set("cleanup.policy", "compact".to_owned());
    set("segment.bytes", segment_bytes.to_string());
    if name != OFFSETS_TOPIC && factor > 1 {
        let min_isr = settings.controller.transactions_min_isr;
        set("min.insync.replicas", min_isr.to_string());
    }
    Ok(topic)
}
