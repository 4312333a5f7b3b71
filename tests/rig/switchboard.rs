//! A cluster whose every connection passes a relay, so that a node can be cut off from the others.
//!
//! Clients still reach that node, which is the harder case: it goes on believing that it leads.
//! Bytes across the cut are held, and arrive late once it is mended, as TCP would deliver them.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::thread;

use doppel_harness::{NodeBuilder, Port, Voters};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::cluster::Cluster;

#[derive(Default)]
struct Board {
    cut: Mutex<Option<Cut>>,
    mended: Condvar,
}

struct Cut {
    node: i32,
    /// Of the nodes, in the order of their IDs.
    pids: Vec<u32>,
}

pub struct Switchboard {
    board: Arc<Board>,
    _ports: Vec<Port>,
}

impl Switchboard {
    /// Starts three voters.
    pub fn start(adjust: impl Fn(NodeBuilder) -> NodeBuilder) -> (Self, Cluster) {
        let mut cluster = Cluster {
            nodes: Vec::new(),
            voters: Voters::reserve(3).unwrap(),
        };
        let (board, mut ports) = (Arc::<Board>::default(), Vec::new());
        for id in 1..=3 {
            let [advertised, peer] = [(); 2].map(|()| Port::reserve().unwrap());
            board.relay(id, &cluster.voters.address(id), peer.address());
            cluster.launch_next(|node| {
                let advertised = format!("PLAINTEXT://{}", advertised.address());
                adjust(node.peer_listener(peer.address())).set("advertised.listeners", advertised)
            });
            board.relay(id, &advertised.address(), cluster[id].address().to_owned());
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

    pub fn cut_off(&self, cluster: &Cluster, node: i32) {
        let pids = cluster.nodes.iter().map(|it| it.pid()).collect();
        *self.board.cut.lock().unwrap() = Some(Cut { node, pids });
    }

    pub fn mend(&self) {
        *self.board.cut.lock().unwrap() = None;
        self.board.mended.notify_all();
    }
}

/// A connection to a node.
struct Line {
    to: i32,
    caller: SocketAddr,
    /// The node that has opened it, if any. It is looked for at the first cut.
    from: OnceLock<Option<i32>>,
}

impl Board {
    fn relay(self: &Arc<Self>, to: i32, address: &str, target: String) {
        let (listener, board) = (TcpListener::bind(address).unwrap(), self.clone());
        thread::spawn(move || {
            for caller in listener.incoming().flatten() {
                let (board, target) = (board.clone(), target.clone());
                thread::spawn(move || board.connect(caller, to, &target));
            }
        });
    }

    fn connect(&self, caller: TcpStream, to: i32, target: &str) -> io::Result<()> {
        let line = Line {
            to,
            caller: caller.peer_addr()?,
            from: OnceLock::new(),
        };
        let callee = TcpStream::connect(target)?;
        thread::scope(|scope| {
            for (from, to) in [(&caller, &callee), (&callee, &caller)] {
                let line = &line;
                scope.spawn(move || {
                    // Either side's hanging up is the ordinary end.
                    let _ = self.pass(line, from, to);
                    let _ = to.shutdown(Shutdown::Both);
                });
            }
        });
        Ok(())
    }

    fn pass(&self, line: &Line, mut from: &TcpStream, mut to: &TcpStream) -> io::Result<()> {
        to.set_nodelay(true)?;
        let mut buffer = vec![0; 64 * 1024];
        loop {
            let read = from.read(&mut buffer);
            let is_cut = |cut: &mut Option<Cut>| cut.as_ref().is_some_and(|it| it.parts(line));
            drop(self.mended.wait_while(self.cut.lock().unwrap(), is_cut));
            match read? {
                0 => return Ok(()),
                length => to.write_all(&buffer[..length])?,
            }
        }
    }
}

impl Cut {
    fn parts(&self, line: &Line) -> bool {
        let find = || {
            (1..)
                .zip(&self.pids)
                .find(|(_, pid)| owns(**pid, line.caller))
        };
        let from = line.from.get_or_init(|| find().map(|(id, _)| id));
        from.is_some_and(|from| (from == self.node) != (line.to == self.node))
    }
}

/// Whether a child of this process has a socket with that local address.
fn owns(pid: u32, address: SocketAddr) -> bool {
    let process = pidfd_open(Pid::from_raw(pid as i32).unwrap(), PidfdFlags::empty()).unwrap();
    let entries = std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap();
    entries.flatten().any(|entry| {
        let number = entry.file_name().to_str().unwrap().parse().unwrap();
        match pidfd_getfd(&process, number, PidfdGetfdFlags::empty()) {
            Ok(copy) => TcpStream::from(copy).local_addr().ok() == Some(address),
            Err(rustix::io::Errno::BADF) => false,
            Err(error) => panic!("cannot look at a node's sockets: {error}"),
        }
    })
}
