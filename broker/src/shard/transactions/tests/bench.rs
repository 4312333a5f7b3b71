//! One real shard on a simulated disk, without a control core, a listener or a tick.

use std::path::PathBuf;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use bytes::Bytes;
use doppel_cluster::{
    CreateTopic, Delta, Image, NodeSettings, OFFSETS_TOPIC, Partition, Placement, Record,
    ShardRates, TRANSACTIONS_TOPIC,
};
use doppel_coordinator::Memory;
use doppel_net::RequestHead;
use doppel_runtime::{
    Disk, Inbox, LeaderEpoch, Network, NodeId, ShardId, ShardNetwork, ShardOptions, SimDisk,
    TopicId, mailbox, raise_open_file_limit, run_shard, spawn,
};
use doppel_storage::DataFolders;
use futures::future::{Either, select};
use kafka_protocol::messages::ResponseHeader;
use kafka_protocol::protocol::{Decodable, HeaderVersion, Request};
use tempfile::TempDir;

use crate::api::{self, Client, Reply};
use crate::node::Node;
use crate::quotas::Quotas;
use crate::shard::{Shard, ShardPlan};

const TOPICS: [(&str, usize); 3] = [(TRANSACTIONS_TOPIC, 1), (OFFSETS_TOPIC, 1), ("t", 2)];
const PATIENCE: Duration = Duration::from_secs(120);

/// Each partition has a data folder to itself, so that the sync of one covers no other.
pub struct Machine {
    pub disk: SimDisk,
    folders: Vec<PathBuf>,
    image: Image,
    /// The folders' locks are real files.
    _real: TempDir,
}

impl Machine {
    pub fn new(seed: u64) -> Self {
        raise_open_file_limit();
        let (disk, real) = (SimDisk::new(seed), tempfile::tempdir().unwrap());
        let root = real.path().canonicalize().unwrap();
        let folders = Vec::from_iter((0..4).map(|number| root.join(number.to_string())));
        futures::executor::block_on(async {
            for folder in &folders {
                for pair in Vec::from_iter(folder.ancestors()).windows(2).rev() {
                    disk.create_folder(pair[0]).await.unwrap();
                    disk.sync_folder(pair[1]).await.unwrap();
                }
            }
        });
        let mut image = Image::default();
        for (name, partitions) in TOPICS {
            let record = Record::CreateTopic(CreateTopic {
                name: name.to_owned(),
                id: TopicId::random(),
                configs: Default::default(),
                partitions: vec![Partition::on(NodeId(1), LeaderEpoch(0)); partitions],
                mirror: None,
                replaces: None,
            });
            image.apply(&record).unwrap();
        }
        Self {
            disk,
            folders,
            image,
            _real: real,
        }
    }

    /// Starts the shard, and cuts the power once `work` has ended or the disk has halted.
    pub fn run(&mut self, work: impl AsyncFnOnce(&Rc<Shard>, &SimDisk)) {
        let life = async {
            let (shard, inbox) = self.boot().await;
            let (work, halt) = (work(&shard, &self.disk), until(|| self.disk.is_halted()));
            let (work, halt) = (pin!(work), pin!(halt));
            let serve = pin!(inbox.serve(&shard, spawn));
            let ended = select(select(work, halt), serve).await;
            assert!(matches!(ended, Either::Left(_)));
        };
        run_shard(ShardOptions::default(), life).unwrap();
        self.disk = self.disk.lose_power();
        // The tasks that were left over may still have it open.
        for folder in &self.folders {
            std::fs::remove_file(folder.join(".lock")).unwrap();
        }
    }

    async fn boot(&self) -> (Rc<Shard>, Inbox<Shard>) {
        let given = ["log.dirs=/unused", "group.initial.rebalance.delay.ms=5"].map(String::from);
        let settings = Arc::new(NodeSettings::load(None, &given).unwrap().0);
        let folders = DataFolders::open(&self.disk, &self.folders, settings.node_id).await;
        let mut placement = Placement::new(1, self.folders.len());
        let topics = TOPICS.map(|(name, count)| {
            let topic = &**self.image.topic(name).unwrap();
            (topic, Vec::from_iter(0..count as i32))
        });
        placement.extend(&topics, &mut ShardRates::new(1, &[]), |_, _| (None, None));
        let (address, inbox) = mailbox();
        let node = Node {
            folders: Arc::new(folders.unwrap()),
            advertised: vec![settings.listeners[0].advertised_at(1)],
            peer_address: None,
            storage_id: String::new(),
            epoch: Default::default(),
            shards: vec![address],
            control: mailbox().0,
            quotas: Arc::new(Quotas::new(&settings.connections)),
            mandates: Default::default(),
            group_memory: Memory::default(),
            transaction_memory: Memory::default(),
            share_sessions: Default::default(),
            placement: ArcSwap::from_pointee(placement),
            settings,
        };
        let plan = ShardPlan {
            id: ShardId(0),
            cpu: None,
            node: Arc::new(node),
            live_writes: self.folders.iter().map(|_| Default::default()).collect(),
            descriptors: 16,
        };
        let shard = Shard::new(plan, Rc::new(self.disk.clone()));
        let delta = Arc::new(Delta::whole(self.image.clone()));
        shard.clone().apply(delta).await;
        (shard, inbox)
    }
}

pub async fn until(holds: impl Fn() -> bool) {
    let wait = async {
        while !holds() {
            ShardNetwork::sleep(Duration::from_millis(1)).await;
        }
    };
    let held = ShardNetwork::timeout(PATIENCE, wait).await;
    held.expect("the wait ends");
}

pub async fn call<R: Request>(shard: &Rc<Shard>, version: i16, request: R) -> R::Response {
    let head = RequestHead {
        api_key: R::KEY,
        version,
        correlation_id: 0,
        client_id: String::new(),
    };
    let (mut client, mut body) = (
        Client::new(
            shard.clone(),
            ([127, 0, 0, 1], 1).into(),
            0,
            doppel_security::Principal::anonymous(),
        ),
        Vec::new(),
    );
    request.encode(&mut body, version).unwrap();
    let frame = match api::answer(&mut client, &head, body.into()).await.unwrap() {
        Reply::Now(frame) | Reply::Records(frame, _) => frame,
        Reply::Later { frame, .. } => frame.await.unwrap(),
    };
    let mut frame = Bytes::from(frame.concat()).slice(4..);
    ResponseHeader::decode(&mut frame, R::Response::header_version(version)).unwrap();
    R::Response::decode(&mut frame, version).unwrap()
}
