//! The partitions that `reassign` and `elect` are about.

use std::collections::HashSet;

use anyhow::{Context, Result, bail};
use clap::Args;
use doppel_cluster::NameList;
use doppel_net::admin::{ClusterState, PartitionReplicas, TopicPartition};

use crate::output;
use crate::placement::topic_partition;

#[derive(Debug, Args)]
#[group(id = "selection", multiple = false)]
pub struct SelectionArgs {
    /// Single partitions, each as its topic, a dash and its number
    #[arg(value_name = "TOPIC-PARTITION", value_parser = topic_partition)]
    partitions: Vec<TopicPartition>,
    /// Names and patterns [default: all topics]
    #[arg(long, value_name = "LIST")]
    topics: Option<String>,
}

pub struct Selection {
    partitions: HashSet<(String, i32)>,
    topics: Option<NameList>,
}

impl SelectionArgs {
    pub fn parse(&self) -> Result<Selection> {
        let topics = self.topics.as_deref().map(NameList::parse).transpose();
        let partitions = self.partitions.iter().cloned();
        Ok(Selection {
            partitions: partitions.map(|it| (it.topic, it.partition)).collect(),
            topics: topics.context("--topics")?,
        })
    }
}

impl Selection {
    pub fn covers(&self, partition: &PartitionReplicas) -> bool {
        match &self.topics {
            Some(topics) => topics.matches(&partition.topic),
            None => self.partitions.is_empty() || self.names(partition),
        }
    }

    /// Whether it is named in so many words, and not by a pattern or by default.
    pub fn names(&self, partition: &PartitionReplicas) -> bool {
        match &self.topics {
            Some(topics) => topics.has_name(&partition.topic),
            None => (self.partitions).contains(&(partition.topic.clone(), partition.partition)),
        }
    }

    /// `state` must list all partitions.
    pub fn of<'a>(&self, state: &'a ClusterState) -> Result<Vec<&'a PartitionReplicas>> {
        let covered = Vec::from_iter(state.partitions.iter().filter(|it| self.covers(it)));
        let found = HashSet::<_>::from_iter(covered.iter().map(|it| (&it.topic, it.partition)));
        let is_missing = |(topic, index): &&(String, i32)| !found.contains(&(topic, *index));
        if let Some((topic, index)) = self.partitions.iter().filter(is_missing).min() {
            bail!("there is no partition {topic}-{index}; `doppel topic describe` shows a topic's");
        }
        if let Some(topics) = &self.topics {
            let unmatched = topics.unmatched(HashSet::<_>::from_iter(found.iter().map(|it| it.0)));
            if let Some(name) = unmatched.names.first() {
                bail!("topic {name} does not exist; `doppel topic list` shows those that do");
            }
            for pattern in unmatched.patterns {
                output::warn(format_args!("the pattern '{pattern}' matches no topic"));
            }
        }
        Ok(covered)
    }
}
