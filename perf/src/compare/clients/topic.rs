//! The topic of one turn, with a replica of each partition on every server.

use anyhow::Result;
use doppel_harness::kafka::Driver;
use doppel_net::TopicMetadata;
use serde_json::json;

use super::servers::Servers;
use crate::blocking::{connect, wait};
use crate::compare::patience::until;
use crate::compare::systems::wait_until_deleted;

/// The servers lead the partitions in turn: server 1 has partition 0.
pub fn create(jvm: &mut Driver, servers: &dyn Servers, name: &str, partitions: u16) -> Result<()> {
    let count = servers.all().len();
    let replicas = |first| Vec::from_iter((first..first + count).map(|place| place % count + 1));
    let call = json!({
        "cluster": servers.bootstrap(),
        "topic": name,
        "assignment": Vec::from_iter((0..partitions.into()).map(replicas)),
        "config": {"min.insync.replicas": (count / 2 + 1).to_string()},
    });
    jvm.call::<()>("createTopic", call)?;
    wait_until_in_sync(servers, name)
}

pub fn delete(jvm: &mut Driver, servers: &dyn Servers, name: &str) -> Result<()> {
    let call = json!({"cluster": servers.bootstrap(), "topic": name});
    jvm.call::<()>("deleteTopic", call)?;
    (servers.all().iter()).try_for_each(|server| wait_until_deleted(&server.log_dir, name))
}

pub fn wait_until_in_sync(servers: &dyn Servers, name: &str) -> Result<()> {
    let what = format!("{} has every replica of {name} in sync", servers.name());
    until(&what, || is_in_sync(servers, name))
}

/// Whether every server says that every replica is.
pub fn is_in_sync(servers: &dyn Servers, name: &str) -> Result<bool> {
    let all = servers.all();
    let whole = |topic: &TopicMetadata| {
        let mut partitions = topic.partitions.iter();
        topic.error_code == 0
            && partitions.all(|it| it.leader.is_some() && it.in_sync_replicas.len() == all.len())
    };
    for server in &all {
        let metadata = wait(connect(&server.address)?.metadata(Some(&[name.into()])))?;
        if !metadata.topic(name).is_some_and(whole) {
            return Ok(false);
        }
    }
    Ok(true)
}
