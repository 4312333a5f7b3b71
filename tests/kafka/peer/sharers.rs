//! Kafka's Java share consumers. Each record's key says what they do with it, as
//! `harness/java/doppel/Sharers.java` describes.

use anyhow::ensure;
use kafka_protocol::messages::{GroupId, ShareGroupDescribeRequest};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Java, Record};
use crate::rig::calls::text;
use crate::rig::{Wire, eventually};

/// One time that a member got a record, and what came of it.
#[derive(Clone, Debug, Deserialize)]
pub struct Delivery {
    pub member: usize,
    pub partition: i32,
    pub offset: i64,
    /// The broker's delivery count.
    pub count: usize,
    pub value: String,
    /// The word of the plan that the member followed.
    pub step: String,
    /// What `commitSync` gave for the acknowledgement.
    pub error: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Progress {
    /// Those that have been acknowledged, with or without success.
    pub deliveries: Vec<Delivery>,
    /// How many records have been held so far.
    pub held: usize,
    failures: Vec<String>,
}

/// A record with a plan such as `release accept`.
pub fn planned(partition: usize, value: impl Into<String>, plan: &str) -> Record {
    Record {
        key: Some(plan.to_owned()),
        ..Record::new(partition, value)
    }
}

/// Members of one group. They acknowledge explicitly, unless their settings say otherwise.
pub struct Sharers<'a> {
    java: &'a Java,
    id: u32,
    group: String,
    members: usize,
}

impl Java {
    #[track_caller]
    pub fn sharers(
        &self,
        cluster: &str,
        (group, topic): (&str, &str),
        members: usize,
        mut config: Value,
    ) -> Sharers<'_> {
        config["group.id"] = group.into();
        let arguments =
            json!({"cluster": cluster, "topic": topic, "members": members, "config": config});
        Sharers {
            java: self,
            id: self.call("startSharers", arguments).unwrap(),
            group: group.to_owned(),
            members,
        }
    }
}

impl Sharers<'_> {
    /// Waits until all have joined, and share so many partitions. The client drops its
    /// acknowledgements for a partition that it loses, so only then is each outcome certain.
    #[track_caller]
    pub fn await_assignment(&self, coordinator: &mut Wire, partitions: usize) {
        let request =
            ShareGroupDescribeRequest::default().with_group_ids(vec![GroupId(text(&self.group))]);
        eventually("the members have their final partitions", || {
            let group = coordinator.call(1, &request).groups.remove(0);
            let settled = (group.members.iter()).filter(|it| it.member_epoch == group.group_epoch);
            let topics = settled.flat_map(|it| &it.assignment.topic_partitions);
            let shares = Vec::from_iter(topics.map(|it| it.partitions.len()));
            ensure!(shares.len() == self.members, "{group:?}");
            ensure!(shares.iter().sum::<usize>() >= partitions, "{group:?}");
            Ok(())
        });
    }

    #[track_caller]
    pub fn until(&self, what: &str, test: impl Fn(&Progress) -> bool) -> Progress {
        eventually(what, || {
            let progress = self.step("look");
            let (all, held) = (&progress.deliveries, progress.held);
            let (count, last) = (all.len(), &all[all.len().saturating_sub(20)..]);
            ensure!(test(&progress), "{held} held, {count} done, last {last:?}");
            Ok(progress)
        })
    }

    #[track_caller]
    pub fn await_deliveries(&self, count: usize) {
        self.until(&format!("there have been {count} deliveries"), |it| {
            it.deliveries.len() >= count
        });
    }

    /// Has the members release the records that they hold, now and from now on.
    #[track_caller]
    pub fn go_on(&self) {
        self.step("goOn");
    }

    /// Has them leave the group. Gives all deliveries.
    #[track_caller]
    pub fn close(self) -> Vec<Delivery> {
        self.step("close").deliveries
    }

    #[track_caller]
    pub fn close_after(self, deliveries: usize) -> Vec<Delivery> {
        self.await_deliveries(deliveries);
        self.close()
    }

    #[track_caller]
    fn step(&self, step: &str) -> Progress {
        let arguments = json!({"sharers": self.id, "step": step});
        let progress: Progress = self.java.call("sharersStep", arguments).unwrap();
        assert!(progress.failures.is_empty(), "{:?}", progress.failures);
        progress
    }
}
