//! Three doppel nodes, with Kafka's clients, tools and brokers around them.

mod faults;
mod mirroring;
mod quorum_tool;
mod tools;
mod workload;

use doppel_harness::NodeBuilder;

const ALL: [i32; 3] = [1, 2, 3];

/// The set-up that docs/cluster.md advises.
fn replicated(node: NodeBuilder) -> NodeBuilder {
    node.set("default.replication.factor", 3)
        .set("min.insync.replicas", 2)
        .set("group.initial.rebalance.delay.ms", 0)
}
