//! Real quorums in one thread: simulated disks, and loopback connections through relays that can fail.

mod faults;
mod forged;
mod limits;
mod members;

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use doppel_runtime::{NodeId, SimDisk, random_cluster_id, run_control};
use futures::future::{join_all, try_join};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::{Joining, Phase, Quorum};
use crate::log::{LogError, MetadataLog};
use crate::metadata::tests::topic;
use crate::{Applied, Endpoint, NodeSettings, QuorumSettings, Record};

fn run(test: impl Future<Output = ()>) {
    let bounded = async { timeout(Duration::from_secs(300), test).await };
    run_control(bounded).unwrap().expect("the test ends");
}

async fn until(mut holds: impl FnMut() -> bool) {
    while !holds() {
        sleep(Duration::from_millis(2)).await;
    }
}

fn numbered(number: u128) -> Vec<Record> {
    vec![topic(&format!("t{number}"), number, 1)]
}

/// Makes a topic, however long the quorum takes.
async fn create(log: &MetadataLog, number: u128) {
    let outcomes = loop {
        match log.propose(numbered(number)).await {
            Err(error) if error.is_passing() => {}
            outcomes => break outcomes.unwrap(),
        }
    };
    assert!(
        log.image().topic(&format!("t{number}")).is_some(),
        "{outcomes:?}"
    );
}

struct Machine {
    id: NodeId,
    /// Of its relay.
    address: Endpoint,
    relay: Rc<Relay>,
    disk: RefCell<SimDisk>,
    cluster: RefCell<String>,
    log: RefCell<Option<MetadataLog>>,
}

/// Stands before a peer port. While a direction is held, its bytes wait.
#[derive(Default)]
struct Relay {
    target: Cell<Option<SocketAddr>>,
    holds_calls: Cell<bool>,
    holds_answers: Cell<bool>,
}

impl Relay {
    async fn serve(self: Rc<Self>, listener: TcpListener) {
        while let Ok((mut caller, _)) = listener.accept().await {
            let relay = self.clone();
            spawn_local(async move {
                let mut node = TcpStream::connect(relay.target.get()?).await.ok()?;
                node.set_nodelay(true).and(caller.set_nodelay(true)).ok()?;
                let ((calls, to_caller), (answers, to_node)) = (caller.split(), node.split());
                let onward = pump(calls, to_node, &relay.holds_calls);
                try_join(onward, pump(answers, to_caller, &relay.holds_answers))
                    .await
                    .ok()
            });
        }
    }
}

async fn pump(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    is_held: &Cell<bool>,
) -> std::io::Result<()> {
    let mut bytes = vec![0; 16 * 1024];
    loop {
        let count = from.read(&mut bytes).await?;
        if count == 0 {
            return Err(std::io::ErrorKind::UnexpectedEof.into());
        }
        until(|| !is_held.get()).await;
        to.write_all(&bytes[..count]).await?;
    }
}

impl Machine {
    async fn new(id: i32) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = Endpoint::parse(&listener.local_addr().unwrap().to_string()).unwrap();
        let relay = Rc::new(Relay::default());
        spawn_local(relay.clone().serve(listener));
        Self {
            id: NodeId(id),
            address,
            relay,
            disk: RefCell::new(SimDisk::new(id as u64)),
            cluster: RefCell::new(random_cluster_id()),
            log: RefCell::default(),
        }
    }

    async fn start(&self, settings: &QuorumSettings) -> Result<(), LogError> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        self.relay.target.set(listener.local_addr().ok());
        let (disk, cluster) = (
            Rc::new(self.disk.borrow().clone()),
            self.cluster.borrow().clone(),
        );
        let (own, port) = ((self.id, &*cluster), (listener, self.address.clone()));
        let mut joining = Joining::open(disk, "/metadata".as_ref(), own, settings, port).await?;
        let cluster = joining.find_cluster(true).await?;
        self.cluster.replace(cluster.to_owned());
        let log = joining.join().await?;
        self.log.replace(Some(log));
        Ok(())
    }

    async fn start_alone(&self) -> Result<MetadataLog, LogError> {
        let disk = Rc::new(self.disk.borrow().clone());
        MetadataLog::open(disk, "/metadata".as_ref(), self.id, 1 << 20).await
    }

    fn log(&self) -> MetadataLog {
        self.log.borrow().clone().expect("it runs")
    }

    fn quorum(&self) -> Rc<Quorum> {
        self.log().quorum.unwrap()
    }

    async fn stop(&self) {
        self.log.take().expect("it runs").shutdown().await;
        self.relay.target.set(None);
    }

    /// It loses its power, and tells nobody.
    async fn crash(&self) {
        let quorum = self.quorum();
        self.disk.replace_with(|disk| disk.lose_power());
        quorum.phase.set(Phase::Closed);
        quorum.changed.raise();
        quorum.peers.close();
        quorum.tasks.take().shutdown().await;
        self.stop().await;
    }

    fn wipe(&self) {
        self.disk.replace(SimDisk::new(0));
        self.cluster.replace(random_cluster_id());
    }
}

struct Cluster {
    machines: Vec<Machine>,
    settings: QuorumSettings,
}

impl Cluster {
    /// None runs yet. The first `voters` are listed.
    async fn of(count: i32, voters: usize) -> Self {
        let machines = join_all((1..=count).map(Machine::new)).await;
        let mut settings = NodeSettings::default().quorum;
        settings.voters = (machines[..voters].iter())
            .map(|it| (it.id, it.address.clone()))
            .collect();
        settings.fetch_timeout = Duration::from_millis(400);
        settings.election_timeout = Duration::from_millis(200);
        settings.snapshot_after_bytes = 100 * 1024;
        Self { machines, settings }
    }

    /// With timeouts that no test outlasts, so that whatever happens was not caused by one.
    fn patient(mut self) -> Self {
        self.settings.fetch_timeout = Duration::from_secs(3600);
        self.settings.request_timeout = Duration::from_secs(3600);
        self.settings.election_timeout = Duration::from_secs(2);
        self
    }

    async fn started(self) -> Self {
        let starts = self.machines.iter().map(|it| it.start(&self.settings));
        join_all(starts).await.into_iter().for_each(Result::unwrap);
        self
    }

    fn node(&self, id: i32) -> &Machine {
        &self.machines[id as usize - 1]
    }

    fn running(&self) -> impl Iterator<Item = &Machine> {
        self.machines.iter().filter(|it| it.log.borrow().is_some())
    }

    /// The leader, once all that run agree on it, and the others.
    async fn roles(&self) -> (&Machine, Vec<&Machine>) {
        let is_followed = |it: &&Machine| {
            self.running()
                .all(|other| other.log().leader() == Some(it.id))
        };
        until(|| self.running().any(|it| is_followed(&it))).await;
        let leader = self.running().find(is_followed).unwrap();
        (
            leader,
            self.running().filter(|it| it.id != leader.id).collect(),
        )
    }

    /// Waits until all that run have one image with this many topics.
    async fn converge(&self, topics: usize) {
        let first = || self.running().next().unwrap().log().image();
        until(|| {
            first().topic_count() == topics && self.running().all(|it| it.log().image() == first())
        })
        .await;
    }
}

#[test]
fn blank_nodes_form_one_cluster_and_any_of_them_takes_proposals_and_calls() {
    run(async {
        let cluster = Cluster::of(4, 3).await.started().await;
        let id = cluster.node(1).cluster.borrow().clone();
        for (number, machine) in (1..).zip(&cluster.machines) {
            assert_eq!(*machine.cluster.borrow(), id);
            create(&machine.log(), number).await;
            assert_eq!(machine.log().voters(), [1, 2, 3].map(NodeId));
        }
        cluster.converge(4).await;

        let (caller, callee) = (cluster.node(4).log(), cluster.node(2).log());
        assert!(caller.ask(NodeId(2), b"x").await.is_err());
        callee.serve_calls(Rc::new(|_| Box::pin(pending())));
        callee.serve_early(Rc::new(|body| [body, b"!"].concat()));
        assert_eq!(caller.ask_early(NodeId(2), b"7 ").await.unwrap(), "7 !");
        let stale = caller.propose_as_leader(numbered(9)).await;
        assert!(matches!(stale, Err(LogError::NotLeader)));
        let (leader, _) = cluster.roles().await;
        if let Ok(outcomes) = leader.log().propose_as_leader(numbered(9)).await {
            assert_eq!(outcomes, [Ok(Applied::Changed)]);
        }
    });
}
