//! A cluster whose every connection passes a relay, so that a node can be cut off from the others.
//!
//! Clients still reach that node, which is the harder case: it goes on believing that it leads.

use doppel_faults::switchboard::{self, Cut, Mending, Party};
use doppel_harness::{NodeBuilder, Port, Voters};

use super::cluster::Cluster;

pub struct Switchboard {
    board: switchboard::Switchboard,
    _ports: Vec<Port>,
}

impl Switchboard {
    /// Starts three voters.
    pub fn start(adjust: impl Fn(NodeBuilder) -> NodeBuilder) -> (Self, Cluster) {
        let mut cluster = Cluster {
            nodes: Vec::new(),
            voters: Voters::reserve(3).unwrap(),
        };
        let (board, mut ports) = (switchboard::Switchboard::default(), Vec::new());
        for id in 1..=3 {
            let [advertised, peer] = [(); 2].map(|()| Port::reserve().unwrap());
            board
                .relay(party(id), &cluster.voters.address(id), &peer.address())
                .unwrap();
            cluster.launch_next(|node| {
                let advertised = format!("PLAINTEXT://{}", advertised.address());
                adjust(node.peer_listener(peer.address())).set("advertised.listeners", advertised)
            });
            board.register(party(id), cluster[id].pid());
            board
                .relay(party(id), &advertised.address(), cluster[id].address())
                .unwrap();
            ports.extend([advertised, peer]);
        }
        cluster.await_start();
        (
            Self {
                board,
                _ports: ports,
            },
            cluster,
        )
    }

    /// Restarts a node, and waits until it is ready.
    pub fn restart(&self, cluster: &mut Cluster, node: i32) {
        cluster[node].launch().unwrap();
        self.board.register(party(node), cluster[node].pid());
        cluster[node].wait_until_ready().unwrap();
    }

    pub fn cut_off(&self, node: i32) {
        self.board.cut(&around(node));
    }

    /// What was held arrives late.
    pub fn mend(&self, node: i32) {
        self.board.mend(&around(node), Mending::Deliver);
    }
}

fn party(node: i32) -> Party {
    Party::Node(node as usize)
}

fn around(node: i32) -> Cut {
    let others = (1..=3).filter(|&it| it != node).map(party);
    others
        .flat_map(|other| [(party(node), other), (other, party(node))])
        .collect()
}
