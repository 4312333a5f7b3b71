//! The addresses at which a cluster's first nodes find each other.

use anyhow::Result;

use crate::{NodeBuilder, Port};

/// The voters have the IDs from 1 on.
#[derive(Debug)]
pub struct Voters(Vec<Port>);

impl Voters {
    pub fn reserve(count: usize) -> Result<Self> {
        let ports = (0..count).map(|_| Port::reserve());
        Ok(Self(ports.collect::<Result<_>>()?))
    }

    /// The value of `controller.quorum.voters`.
    pub fn setting(&self) -> String {
        let entry = |(id, port): (i32, &Port)| format!("{id}@{}", port.address());
        Vec::from_iter((1..).zip(&self.0).map(entry)).join(",")
    }

    pub fn address(&self, id: i32) -> String {
        self.0[id as usize - 1].address()
    }

    /// Makes `node` one of this cluster. With an ID past the voters', it only follows the metadata.
    pub fn enrol(&self, id: i32, node: NodeBuilder) -> NodeBuilder {
        node.set("node.id", id)
            .set("controller.quorum.voters", self.setting())
    }
}
