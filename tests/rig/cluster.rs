//! Several nodes that form one cluster.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};

use anyhow::{Context, ensure};
use doppel_harness::{NodeBuilder, Voters};
use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::{
    BrokerId, FindCoordinatorRequest, MetadataRequest, MetadataResponse,
};

use super::calls::{create_request, describe_quorum_request, text};
use super::{Doppel, eventually};

/// Index it by node ID, which counts from 1.
pub struct Cluster {
    pub nodes: Vec<Doppel>,
    pub voters: Voters,
}

impl Cluster {
    /// Three voters of two shards each.
    pub fn start() -> Self {
        Self::start_with(3, |_, node| node)
    }

    pub fn start_with(count: usize, adjust: impl Fn(i32, NodeBuilder) -> NodeBuilder) -> Self {
        Self::with_voters(count, count, adjust)
    }

    /// The nodes past the first `voters` only follow the metadata.
    pub fn with_voters(
        voters: usize,
        count: usize,
        adjust: impl Fn(i32, NodeBuilder) -> NodeBuilder,
    ) -> Self {
        let mut cluster = Self {
            nodes: Vec::new(),
            voters: Voters::reserve(voters).unwrap(),
        };
        for id in 1..=count as i32 {
            cluster.launch_next(|node| adjust(id, node));
        }
        cluster.await_start();
        cluster
    }

    /// Waits until every node is ready, and lists all the others.
    pub fn await_start(&mut self) {
        for node in &mut self.nodes {
            node.wait_until_ready().unwrap();
        }
        self.await_nodes(1..=self.nodes.len() as i32);
    }

    /// Launches a node with the next ID, and does not wait for it.
    pub fn launch_next(&mut self, adjust: impl FnOnce(NodeBuilder) -> NodeBuilder) -> i32 {
        let id = self.nodes.len() as i32 + 1;
        let node = Doppel::launch_with(|node| {
            let node = (self.voters.enrol(id, node))
                .set("shards", 2)
                .set("offsets.topic.num.partitions", 3)
                .set("transaction.state.log.num.partitions", 3)
                .set("mirror.state.topic.num.partitions", 3);
            adjust(node)
        });
        self.nodes.push(node);
        id
    }

    pub fn bootstrap(&self) -> String {
        Vec::from_iter(self.nodes.iter().map(|node| node.address())).join(",")
    }

    /// All of it, as one node has it.
    pub fn metadata(&self, id: i32) -> MetadataResponse {
        let request = MetadataRequest::default().with_topics(None);
        self[id].wire().call(12, &request)
    }

    /// A topic with one partition for each list of replicas, whose first leads it.
    #[track_caller]
    pub fn create_on(&self, topic: &str, partitions: &[&[i32]], config: &[(&str, &str)]) {
        let mut request = create_request(topic, -1, config);
        let assignments = (0..).zip(partitions).map(|(index, replicas)| {
            CreatableReplicaAssignment::default()
                .with_partition_index(index)
                .with_broker_ids(replicas.iter().copied().map(BrokerId).collect())
        });
        request.topics[0].replication_factor = -1;
        request.topics[0].assignments = assignments.collect();
        let response = self[partitions[0][0]].wire().call(7, &request);
        assert_eq!(response.topics[0].error_code, 0, "{response:?}");
    }

    /// The active controller, as node `asked` has it.
    #[track_caller]
    pub fn controller(&self, asked: i32) -> i32 {
        eventually("there is a controller", || {
            let response = self[asked].wire().call(2, &describe_quorum_request());
            let log = response.topics.first().map(|it| &it.partitions[0]);
            let leader = log.filter(|it| it.error_code == 0).map(|it| it.leader_id.0);
            leader
                .filter(|&it| it > 0)
                .with_context(|| format!("{response:?}"))
        })
    }

    /// As node `asked` has it. `kind` is 0 for a group, and 1 for a transactional ID.
    #[track_caller]
    pub fn coordinator(&self, asked: i32, kind: i8, key: &str) -> i32 {
        let request = FindCoordinatorRequest::default().with_key(text(key));
        let request = request.with_key_type(kind);
        eventually("there is a coordinator", || {
            let response = self[asked].wire().call(3, &request);
            ensure!(response.error_code == 0, "{response:?}");
            Ok(response.node_id.0)
        })
    }

    /// Waits until each of these nodes lists just these.
    #[track_caller]
    pub fn await_nodes(&self, ids: impl IntoIterator<Item = i32>) {
        let ids = BTreeSet::from_iter(ids);
        eventually(&format!("the live nodes are {ids:?}"), || {
            for &id in &ids {
                let brokers = self.metadata(id).brokers;
                let listed = BTreeSet::from_iter(brokers.iter().map(|it| it.node_id.0));
                ensure!(listed == ids, "node {id} lists {listed:?}");
            }
            Ok(())
        });
    }

    /// Waits until every partition of a topic passes `test`, as node `id` has them.
    #[track_caller]
    pub fn await_partitions(
        &self,
        id: i32,
        topic: &str,
        test: impl Fn(&MetadataResponsePartition) -> bool,
    ) -> Vec<MetadataResponsePartition> {
        eventually(
            &format!("the partitions of {topic} are as expected"),
            || {
                let topics = self.metadata(id).topics.into_iter();
                let named =
                    topics.filter(|it| it.name.as_ref().is_some_and(|it| it.as_str() == topic));
                let all = Vec::from_iter(named.flat_map(|it| it.partitions));
                ensure!(!all.is_empty() && all.iter().all(&test), "{all:#?}");
                Ok(all)
            },
        )
    }
}

impl Index<i32> for Cluster {
    type Output = Doppel;

    fn index(&self, id: i32) -> &Doppel {
        &self.nodes[id as usize - 1]
    }
}

impl IndexMut<i32> for Cluster {
    fn index_mut(&mut self, id: i32) -> &mut Doppel {
        &mut self.nodes[id as usize - 1]
    }
}
