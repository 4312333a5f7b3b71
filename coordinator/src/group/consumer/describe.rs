//! ConsumerGroupDescribe.

use kafka_protocol::messages::TopicName;
use kafka_protocol::messages::consumer_group_describe_response::{
    self as response, DescribedGroup, TopicPartitions,
};

use super::ConsumerGroup;
use crate::group::assignor::{Assignment, by_topic};
use crate::group::context::{Context, text};

impl ConsumerGroup {
    pub fn state(&self) -> &'static str {
        if self.members.is_empty() {
            "Empty"
        } else if self.epoch > self.target_epoch {
            "Assigning"
        } else if self.members.iter().all(|(_, it)| self.is_reconciled(it)) {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    pub fn describe(&self, cx: &Context) -> DescribedGroup {
        let members = self.members.iter().map(|(id, member)| {
            let subscription = &member.subscription;
            let topics = subscription.topics.iter().map(|it| TopicName(text(it)));
            let regex = subscription.regex.as_deref().unwrap_or_default();
            response::Member::default()
                .with_member_id(text(id))
                .with_instance_id(subscription.instance_id.as_deref().map(text))
                .with_rack_id(subscription.rack.as_deref().map(text))
                .with_member_epoch(member.current.epoch)
                .with_client_id(text(&subscription.client_id))
                .with_client_host(text(&subscription.client_host))
                .with_subscribed_topic_names(topics.collect())
                .with_subscribed_topic_regex(Some(text(regex)))
                .with_assignment(described(&member.current.assigned, cx))
                .with_target_assignment(described(&member.target, cx))
                .with_member_type(i8::from(!member.is_classic()))
        });
        DescribedGroup::default()
            .with_group_state(self.state().into())
            .with_group_epoch(self.epoch)
            .with_assignment_epoch(self.target_epoch)
            .with_assignor_name(self.assignor(cx).name().into())
            .with_members(members.collect())
    }
}

/// Without the topics that have been deleted.
fn described(assignment: &Assignment, cx: &Context) -> response::Assignment {
    let topics = by_topic(assignment)
        .into_iter()
        .filter_map(|(id, indexes)| {
            let topic = TopicPartitions::default()
                .with_topic_id(id.0)
                .with_topic_name(TopicName(text(&cx.image.topic_by_id(id)?.name)))
                .with_partitions(indexes);
            Some(topic)
        });
    response::Assignment::default().with_topic_partitions(topics.collect())
}
