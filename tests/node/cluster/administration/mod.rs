//! The admin calls and the command line, through any node of a cluster.

mod calls;
mod commands;

use doppel_harness::NodeBuilder;

/// Leaders stay where a test has put them.
fn steady(node: NodeBuilder) -> NodeBuilder {
    node.set("shards", 1)
        .set("auto.leader.rebalance.enable", false)
}
