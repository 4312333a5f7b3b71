//! The partitions that one shard follows, and their fetchers. None of those serves a mirror.

mod driver;
mod truncation;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::{Arc, Weak};

use doppel_cluster::{Image, NodeEpoch, NodeSettings, Topic, TopicSettings};
use doppel_net::ClientOptions;
use doppel_net::throttle::{Claim, Lease, Rates};
use doppel_runtime::limits::LOGS_AT_ONCE;
use doppel_runtime::{NodeId, PartitionId, ShardId};
use futures::future::LocalBoxFuture;
use tokio::sync::Semaphore;

use self::driver::{Driver, Wanted};
use self::truncation::Past;
pub use self::truncation::UNSEEN_ELECTIONS;
use crate::Partition;
use crate::fetcher::{
    AsFollower, FetchFigures, FetchTally, Fetcher, FetcherOptions, Leases, Lessee,
};

const THROTTLED_REPLICAS: &str = "follower.replication.throttled.replicas";

/// What a shard's followers need from the rest of the node.
pub trait FollowerHost {
    fn cluster_id(&self) -> String;

    fn node_epoch(&self) -> NodeEpoch;

    /// Takes the shard's claims, made under metadata `version`, to the bucket of the node's followers.
    fn renew_leases(&self, version: u64, claims: Vec<Claim>) -> LocalBoxFuture<'_, Vec<Lease>>;

    fn shard_count(&self) -> usize;
}

/// What a fetcher's partitions have in common. A connection carries one response at a time, so those that
/// producers wait for share none with a backlog, or with another disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Lane {
    leader: NodeId,
    folder: usize,
    number: usize,
    class: Class,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Class {
    InSync,
    CatchingUp,
    Throttled,
}

struct Context {
    host: Box<dyn FollowerHost>,
    shard: ShardId,
    settings: RefCell<Arc<NodeSettings>>,
    image: RefCell<Image>,
    fetchers: RefCell<HashMap<Lane, Rc<Fetcher>>>,
    tally: Rc<FetchTally>,
    leases: Leases,
    truncations: Semaphore,
}

pub struct Followers {
    context: Rc<Context>,
    drivers: RefCell<HashMap<PartitionId, Rc<Driver>>>,
    assigned: Cell<usize>,
    /// The throttled partitions of the last topic, whose list may be as long as the topic is wide.
    throttled: RefCell<(Weak<Topic>, Option<BTreeSet<i32>>)>,
}

impl Followers {
    pub fn new(
        host: impl FollowerHost + 'static,
        settings: Arc<NodeSettings>,
        shard: ShardId,
    ) -> Self {
        let context = Context {
            host: Box::new(host),
            shard,
            settings: RefCell::new(settings),
            image: RefCell::default(),
            fetchers: RefCell::default(),
            tally: Rc::default(),
            leases: Leases::default(),
            truncations: Semaphore::new(LOGS_AT_ONCE),
        };
        Self {
            context: Rc::new(context),
            drivers: RefCell::default(),
            assigned: Cell::new(0),
            throttled: RefCell::default(),
        }
    }

    pub fn figures(&self) -> FetchFigures {
        self.context.tally.figures()
    }

    /// Takes in the nodes' addresses, and the settings under this image.
    pub fn see(&self, image: &Image, settings: Arc<NodeSettings>) {
        let context = &self.context;
        context.image.replace(image.clone());
        context.settings.replace(settings);
        let mut fetchers = context.fetchers.borrow_mut();
        // One that has lost its partitions may still be waiting for a leader that has gone silent.
        fetchers.retain(|_, fetcher| !fetcher.is_idle());
        for (&lane, fetcher) in fetchers.iter() {
            fetcher.set_address(&context.address_of(lane.leader));
            fetcher.set_options(context.options(lane));
            fetcher.set_rates(context.rates(lane));
        }
    }

    /// Begins to follow, or takes in a change of the topic. The partition has a leader on another node, and
    /// lacks no cut. `folder` is its data folder.
    pub fn follow(&self, partition: &Rc<Partition>, topic: &Arc<Topic>, folder: usize) {
        let (id, node) = (partition.id, self.context.settings.borrow().node_id);
        let metadata = topic.partition(id.index).expect("it is the topic's");
        partition.follow(metadata.leader, metadata.leader_epoch);
        let start = || {
            let number = self.assigned.replace(self.assigned.get().wrapping_add(1));
            Driver::new(self.context.clone(), partition.clone(), number)
        };
        let driver = (self.drivers.borrow_mut().entry(id).or_insert_with(start)).clone();
        let class = match metadata.is_in_sync(node) {
            true => Class::InSync,
            false if self.is_throttled(topic, id.index, node) => Class::Throttled,
            false => Class::CatchingUp,
        };
        let lane = Lane {
            leader: metadata.leader,
            folder,
            number: driver.number % self.context.settings.borrow().follower.fetchers,
            class,
        };
        driver.past.set(Past {
            unclean_in: metadata.unclean_in,
            mirror: topic.mirror.as_ref().map(|tie| tie.desired),
        });
        let epoch = metadata.leader_epoch;
        driver.want(Some(Wanted { lane, epoch }));
    }

    /// Once the partition's append turn has been taken after this, its log changes no more.
    pub fn pause(&self, partition: PartitionId) {
        let driver = self.drivers.borrow().get(&partition).cloned();
        if let Some(driver) = driver {
            driver.want(None);
        }
    }

    /// Like [`Self::pause`], for a partition that will not be followed here next.
    pub fn forget(&self, partition: PartitionId) {
        let driver = self.drivers.borrow_mut().remove(&partition);
        if let Some(driver) = driver {
            driver.want(None);
            driver.partition.forget_source();
        }
    }

    fn is_throttled(&self, topic: &Arc<Topic>, index: i32, node: NodeId) -> bool {
        let (of, listed) = &mut *self.throttled.borrow_mut();
        if of.as_ptr() != Arc::as_ptr(topic) {
            let list = topic.configs.get(THROTTLED_REPLICAS).map_or("", |it| it);
            (*of, *listed) = (
                Arc::downgrade(topic),
                TopicSettings::listed_partitions(list, node),
            );
        }
        listed.as_ref().is_none_or(|some| some.contains(&index))
    }
}

impl Context {
    fn fetcher(self: &Rc<Self>, lane: Lane) -> Rc<Fetcher> {
        let start = || {
            let (address, on_claim) = (self.address_of(lane.leader), self.leases.on_claim());
            let fetcher = Fetcher::new(
                self.options(lane),
                address,
                self.tally.clone(),
                on_claim,
                || {},
            );
            if lane.class == Class::Throttled {
                fetcher.set_rates(self.rates(lane));
                Leases::enrol(self, "", fetcher.clone());
            }
            fetcher
        };
        (self.fetchers.borrow_mut().entry(lane).or_insert_with(start)).clone()
    }

    /// Empty for a node that has been unregistered, and whose partitions are about to leave its fetchers.
    fn address_of(&self, node: NodeId) -> String {
        let image = self.image.borrow();
        (image.member(node)).map_or_else(String::new, |it| it.registration.address.to_string())
    }

    fn rates(&self, lane: Lane) -> Rates {
        let rate = self.settings.borrow().follower_throttled_rate();
        Rates {
            node: rate.filter(|_| lane.class == Class::Throttled),
            mirror: None,
        }
    }

    fn options(&self, lane: Lane) -> FetcherOptions {
        let settings = self.settings.borrow();
        let (node, own) = (settings.node_id, &settings.follower);
        let number = self.shard.0 * own.fetchers + lane.number;
        FetcherOptions {
            client: ClientOptions {
                client_id: format!("broker-{node}-fetcher-{number}"),
                request_timeout: own.socket_timeout,
                receive_buffer_bytes: own.receive_buffer_bytes,
                security: settings.quorum.security.replication.clone(),
                ..ClientOptions::default()
            },
            cluster_id: self.host.cluster_id(),
            max_wait_ms: own.max_wait_ms,
            min_bytes: own.min_bytes,
            partition_max_bytes: own.partition_max_bytes,
            response_max_bytes: own.response_max_bytes,
            follower: Some(AsFollower {
                node,
                epoch: self.host.node_epoch(),
                is_in_sync: lane.class == Class::InSync,
                longest_backoff: own.longest_backoff,
            }),
        }
    }
}

impl Lessee for Context {
    fn leases(&self) -> &Leases {
        &self.leases
    }

    fn renew(&self, claims: Vec<Claim>) -> LocalBoxFuture<'_, Vec<Lease>> {
        let version = self.image.borrow().version();
        self.host.renew_leases(version, claims)
    }

    fn shard_count(&self) -> usize {
        self.host.shard_count()
    }
}
