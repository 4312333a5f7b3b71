//! One mirror on one shard: its view of the source, and a fetcher for each source broker.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use doppel_cluster::{Mirror, MirrorSettings};
use doppel_net::throttle::Rates;
use doppel_replica::fetcher::{FetchTally, Fetcher, FetcherOptions, Leases};
use doppel_runtime::{NodeId, PartitionId, spawn};

use super::Context;
use super::driver::Mirrored;
use super::figures::Counts;
use crate::SourceView;
use crate::control::{client_options, settings_of};
use doppel_security::ClientSecurity;

const ANSWER_SLACK_MS: i64 = 2000;

/// What a fetcher's partitions have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Lane {
    broker: NodeId,
    number: usize,
    class: Class,
}

/// A connection carries one request at a time, so partitions that differ in these are kept on
/// different ones. Otherwise all would go at the pace of the slowest.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Class {
    /// Whether the node's throttle covers them.
    pub(super) is_listed: bool,
    /// Whether they had a backlog when they were last found beside live partitions.
    pub(super) is_catching_up: bool,
}

pub(super) struct Source {
    pub(super) context: Rc<Context>,
    pub(super) name: Rc<str>,
    /// As the image last had it.
    mirror: RefCell<Arc<Mirror>>,
    /// An error if a setting that was stored is refused by this release.
    settings: RefCell<Result<MirrorSettings, String>>,
    pub(super) view: RefCell<Arc<SourceView>>,
    pub(super) partitions: RefCell<BTreeMap<PartitionId, Rc<Mirrored>>>,
    /// One without partitions has no task and no connection.
    fetchers: RefCell<HashMap<Lane, Rc<Fetcher>>>,
    pub(super) fetch_tally: Rc<FetchTally>,
    pub(super) counts: Counts,
    assigned: Cell<usize>,
    looking_up: Cell<bool>,
}

impl Source {
    pub(super) fn new(context: Rc<Context>, mirror: &Arc<Mirror>) -> Rc<Self> {
        Rc::new(Self {
            context,
            name: mirror.name.as_str().into(),
            mirror: RefCell::new(mirror.clone()),
            settings: RefCell::new(settings_of(mirror).map_err(|error| error.message)),
            view: RefCell::default(),
            partitions: RefCell::default(),
            fetchers: RefCell::default(),
            fetch_tally: Rc::default(),
            counts: Counts::default(),
            assigned: Cell::new(0),
            looking_up: Cell::new(false),
        })
    }

    /// Hands any change of the mirror's settings, or of the node's rate, to the fetchers.
    pub(super) fn update(&self, mirror: &Arc<Mirror>) {
        let before = self.mirror.replace(mirror.clone());
        if !Arc::ptr_eq(&before, mirror) && before.config != mirror.config {
            *self.settings.borrow_mut() = settings_of(mirror).map_err(|error| error.message);
        }
        self.configure_fetchers();
    }

    fn configure_fetchers(&self) {
        if let Ok(settings) = &*self.settings.borrow() {
            for (lane, fetcher) in self.fetchers.borrow().iter() {
                fetcher.set_options(self.fetcher_options(settings, lane));
                fetcher.set_rates(self.rates(settings, lane));
            }
        }
    }

    pub(super) fn show(&self, view: Arc<SourceView>) {
        for (lane, fetcher) in self.fetchers.borrow().iter() {
            if let Some(address) = view.address_of(lane.broker) {
                fetcher.set_address(address);
            }
        }
        self.view.replace(view);
        self.configure_fetchers();
        self.wake_all();
    }

    /// How long a healthy source may go without an answer.
    pub(super) fn longest_silence_ms(&self) -> i64 {
        let wait_ms = self
            .settings
            .borrow()
            .as_ref()
            .map_or(0, |settings| settings.fetch_wait_max_ms);
        i64::from(wait_ms) + ANSWER_SLACK_MS
    }

    pub(super) fn release(&self, partition: PartitionId) {
        self.partitions.borrow_mut().remove(&partition);
    }

    pub(super) fn wake_all(&self) {
        self.partitions.borrow().values().for_each(Mirrored::wake);
    }

    /// Asks the control core for the source's leaders. Many partitions ask at once, and one call
    /// serves them all.
    pub(super) fn look_up(self: &Rc<Self>) {
        if !self.looking_up.replace(true) {
            let source = self.clone();
            spawn(async move {
                source.context.host.look_up_source(&source.name).await;
                source.looking_up.set(false);
            });
        }
    }

    /// The fetcher for one more partition that `broker` leads.
    pub(super) fn fetcher(
        self: &Rc<Self>,
        broker: NodeId,
        class: Class,
    ) -> Result<Rc<Fetcher>, String> {
        let settings = self.settings.borrow();
        let settings = settings.as_ref().map_err(Clone::clone)?;
        let view = self.view.borrow();
        let address = view.address_of(broker).expect("a leader is a known broker");
        let node = &self.context.settings;
        let number =
            self.assigned.replace(self.assigned.get() + 1) % node.mirror_num_replica_fetchers;
        let mut fetchers = self.fetchers.borrow_mut();
        let lane = Lane {
            broker,
            number,
            class,
        };
        let fetcher = fetchers.entry(lane).or_insert_with(|| {
            let options = self.fetcher_options(settings, &lane);
            let source = Rc::downgrade(self);
            let (tally, on_claim) = (self.fetch_tally.clone(), self.context.leases.on_claim());
            let fetcher = Fetcher::new(options, address.to_owned(), tally, on_claim, move || {
                if let Some(source) = source.upgrade() {
                    source.look_up();
                    source.wake_all();
                }
            });
            fetcher.set_rates(self.rates(settings, &lane));
            Leases::enrol(&self.context, &self.name, fetcher.clone());
            fetcher
        });
        Ok(fetcher.clone())
    }

    fn rates(&self, settings: &MirrorSettings, lane: &Lane) -> Rates {
        Rates {
            node: self
                .context
                .throttle
                .rate()
                .filter(|_| lane.class.is_listed),
            mirror: settings.throttled_rate,
        }
    }

    /// Credentials that came with a new address must not go to the brokers that the old one led to.
    fn security_for(&self, broker: NodeId) -> ClientSecurity {
        let (mirror, view) = (self.mirror.borrow(), self.view.borrow());
        let is_current = view.found_through.as_ref() == mirror.config.get("bootstrap.servers");
        if mirror.credentials.is_none() || (is_current && view.address_of(broker).is_some()) {
            return self.context.settings.vault.security(&mirror);
        }
        ClientSecurity::unusable("the mirror's bootstrap.servers have yet to name this broker")
    }

    fn fetcher_options(&self, settings: &MirrorSettings, lane: &Lane) -> FetcherOptions {
        let node = &self.context.settings;
        let across_shards = self.context.shard.0 * node.mirror_num_replica_fetchers + lane.number;
        let role = format!("fetcher-{across_shards}");
        FetcherOptions {
            client: client_options(
                &self.name,
                settings,
                self.security_for(lane.broker),
                node.node_id,
                &role,
            ),
            cluster_id: self.mirror.borrow().source_cluster_id.clone(),
            max_wait_ms: settings.fetch_wait_max_ms,
            min_bytes: settings.fetch_min_bytes,
            partition_max_bytes: settings.fetch_max_bytes,
            response_max_bytes: settings.fetch_response_max_bytes,
            follower: None,
        }
    }
}
