//! The control core's part: the commands, and the watch on each source.
//!
//! No command holds a lock while it asks a source, so a `start` that waits for a dead source never holds up a `stop`.
//!
//! A command runs on any node. One node does each mirror's refresh and syncs (`duties`), and the others
//! reach it with `errands`. For a moment there may be two, so what must not be decided twice is a record
//! with conditions.

mod adopt;
mod align;
mod alter;
mod check;
mod closure;
mod covered;
mod create;
mod credentials;
mod delete;
mod duties;
mod errands;
mod news;
mod notes;
mod original;
mod pause;
mod permissions;
mod positions;
mod refresh;
mod report;
mod resync;
mod start;
mod stop;
mod swap;
mod watch;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use doppel_cluster::{
    Applied, Image, Mirror, MirrorSettings, NameList, NodeSettings, Record, Refusal, Unmatched,
};
use doppel_net::admin::{AdminError, PartitionState, PartitionStatus};
use doppel_net::{ClientError, ClientOptions, Cluster, printable};
use doppel_runtime::{NodeId, PartitionId, TokioNetwork};
use doppel_security::ClientSecurity;
use kafka_protocol::ResponseError;
use tokio::sync::Mutex;

pub use self::align::*;
pub use self::check::*;
pub use self::errands::{Errand, Report};
pub use self::notes::Contact;
pub use self::positions::*;
use self::refresh::SyncKind;
pub use self::report::MirrorOverview;
pub use self::swap::*;
use self::watch::Watch;
use crate::{BatchSource, SourceView};

/// How many other mirrors the error for a wrong name lists.
const MIRRORS_NAMED: usize = 5;

/// What mirror control needs from the rest of the node.
#[expect(async_fn_in_trait, reason = "no future here needs to be Send")]
pub trait ControlHost: AlignHost + CheckHost + PositionsHost + SwapHost + 'static {
    fn settings(&self) -> &NodeSettings;

    fn cluster_id(&self) -> &str;

    fn image(&self) -> Image;

    /// Waits until this node's shards have an image past `version`. `None` once the node shuts down.
    async fn image_after(&self, version: u64) -> Option<Image>;

    /// On return every shard of this node has applied the records. After a failure they may apply later.
    async fn propose(&self, records: Vec<Record>) -> Result<Vec<Result<Applied, Refusal>>, String>;

    /// To this node's shards.
    async fn show_source(&self, mirror: &str, view: Arc<SourceView>);

    async fn ask_node(&self, node: NodeId, mirror: &str, errand: Errand) -> Result<Report, String>;

    /// Every partition of a mirror, or of those of its topics that are in `topics`, sorted. One whose leader
    /// does not answer soon is unread, in a state that is no goal, and has the reason as its error.
    async fn statuses(&self, mirror: &str, topics: Option<NameList>) -> Vec<PartitionStatus>;

    /// The same, but it waits out an election, and the new leader's reading of the state.
    async fn read_statuses(&self, mirror: &str, topics: Option<NameList>) -> Vec<PartitionStatus>;

    /// Only those that this node leads.
    async fn statuses_here(&self, mirror: &str) -> Vec<PartitionStatus>;

    /// Like [`Self::read_statuses`]. `None` if the partition is not this mirror's.
    async fn status(&self, mirror: &str, partition: PartitionId) -> Option<PartitionStatus>;

    /// Has those of `partitions` try again that have failed. Says for each whether its leader was told.
    async fn recover(&self, mirror: &str, partitions: &[PartitionId]) -> Vec<Result<(), String>>;

    /// As the partition's leader has it, on whichever node.
    fn local_log(&self, partition: PartitionId) -> impl BatchSource;
}

pub struct MirrorControl<H> {
    host: H,
    watches: RefCell<HashMap<String, Rc<Watch>>>,
    refreshes: refresh::Refreshes,
    positions: positions::Positions,
    closures: closure::Closures,
    unsent: news::Unsent,
    swaps: swap::Swaps,
    /// Changes of settings and closures take turns, so that one node's do not void each other.
    altering: Mutex<()>,
}

impl<H: ControlHost> MirrorControl<H> {
    /// Starts watching the sources of the mirrors that are running.
    pub fn start(host: H) -> Rc<Self> {
        let control = Rc::new(Self {
            host,
            watches: RefCell::default(),
            refreshes: Default::default(),
            positions: Default::default(),
            closures: Default::default(),
            unsent: Default::default(),
            swaps: Default::default(),
            altering: Mutex::default(),
        });
        for mirror in control.host.image().mirrors() {
            if let Some(refusal) = MirrorSettings::drop_refused_rate(&mut mirror.config.clone()) {
                tracing::warn!(
                    "mirror {} runs without one of its stored settings, which `doppel mirror alter` can \
                     replace or delete: {refusal}",
                    mirror.name
                );
            }
            control.warn_of_stale_credentials(mirror);
            control.rouse(&mirror.name);
        }
        tokio::task::spawn_local(control.clone().keep_duties());
        tokio::task::spawn_local(control.clone().keep_reopening());
        control
    }

    fn node(&self) -> NodeId {
        self.host.settings().node_id
    }

    /// For a mirror whose topics or settings have changed, or that is gone. Each of its tasks ends once it
    /// finds it gone, or no longer this node's.
    fn rouse(self: &Rc<Self>, mirror: &str) {
        self.look_up_source(mirror);
        self.refresh_soon(mirror);
        self.sync_positions_soon(mirror);
    }

    fn mirror(&self, name: &str) -> Result<Arc<Mirror>, AdminError> {
        let image = self.host.image();
        image.mirror(name).cloned().ok_or_else(|| {
            let others = Vec::from_iter(image.mirrors().map(|it| it.name.as_str()));
            let others = match others.len() {
                0 => "none".to_owned(),
                1..=MIRRORS_NAMED => format!("'{}'", others.join("', '")),
                all => format!("{all} that `doppel mirror list` shows"),
            };
            let message = format!(
                "there is no mirror named '{}' on {}, which has {others}; check the name, and that \
                 --bootstrap-server is the cluster that mirrors, not its source",
                printable(name),
                self.host.advertised_address()
            );
            refuse(ResponseError::ResourceNotFound, message)
        })
    }

    async fn propose(
        &self,
        records: Vec<Record>,
    ) -> Result<Vec<Result<Applied, Refusal>>, AdminError> {
        let proposed = self.host.propose(records).await;
        proposed.map_err(|cause| refuse(ResponseError::KafkaStorageError, cause))
    }

    async fn propose_one(&self, record: Record) -> Result<Applied, AdminError> {
        let outcome = self.propose(vec![record]).await?.remove(0);
        outcome.map_err(|refusal| refuse(ResponseError::InvalidRequest, refusal))
    }

    async fn connect(&self, mirror: &Mirror) -> Result<Cluster<TokioNetwork>, AdminError> {
        let expected = Some(mirror.source_cluster_id.clone());
        let connected = self
            .connect_to(
                &mirror.name,
                &settings_of(mirror)?,
                self.security_of(mirror),
                expected,
            )
            .await;
        connected.map_err(from_source)
    }

    async fn connect_to(
        &self,
        name: &str,
        settings: &MirrorSettings,
        security: ClientSecurity,
        cluster_id: Option<String>,
    ) -> Result<Cluster<TokioNetwork>, ClientError> {
        let options = client_options(name, settings, security, self.node(), "control");
        Cluster::connect(&settings.bootstrap_servers.join(","), &options, cluster_id).await
    }
}

pub(crate) fn settings_of(mirror: &Mirror) -> Result<MirrorSettings, AdminError> {
    MirrorSettings::stored(&mirror.config)
        .map_err(|error| refuse(ResponseError::InvalidConfig, error))
}

/// The client ID is the same after each restart, so that a quota at the source can name it.
pub(crate) fn client_options(
    mirror: &str,
    settings: &MirrorSettings,
    security: ClientSecurity,
    node: NodeId,
    role: &str,
) -> ClientOptions {
    let client_id = settings.client_id.clone();
    ClientOptions {
        client_id: client_id.unwrap_or_else(|| format!("mirror-{mirror}-broker-{node}-{role}")),
        request_timeout: settings.request_timeout,
        receive_buffer_bytes: settings.socket_receive_buffer_bytes,
        security,
        ..ClientOptions::default()
    }
}

fn refuse(code: ResponseError, message: impl ToString) -> AdminError {
    AdminError {
        code: code.code(),
        message: message.to_string(),
    }
}

/// Why a status says nothing of how its partition really stands.
fn unknown_state(status: &PartitionStatus) -> Option<String> {
    let (topic, index) = (&status.topic, status.partition);
    let cause = status.error_message.as_deref().unwrap_or_default();
    (status.is_unread && status.state != PartitionState::Failed)
        .then(|| format!("the state of {topic}-{index} is not known: {cause}"))
}

fn from_source(error: ClientError) -> AdminError {
    let place = match error {
        ClientError::WantsTls { .. } | ClientError::WantsSasl { .. } => {
            ", in the mirror's --config-file"
        }
        _ => "",
    };
    refuse(
        ResponseError::BrokerNotAvailable,
        format!("cannot use the source: {error}{place}"),
    )
}

fn parse_list(text: &str) -> Result<NameList, AdminError> {
    NameList::parse(text).map_err(|error| refuse(ResponseError::InvalidRequest, error))
}

/// A list of topics to act on, which must name at least one.
pub fn parse_topics(text: Option<&str>) -> Result<Option<NameList>, AdminError> {
    match text.map(parse_list).transpose()? {
        Some(list) if list.is_empty() => {
            let message =
                "the list of topics is empty; name some, or leave it out to cover them all";
            Err(refuse(ResponseError::InvalidRequest, message))
        }
        list => Ok(list),
    }
}

/// A plain name that matches nothing is an error, and a pattern that matches nothing is a warning.
pub fn check_matches<'a>(
    list: &NameList,
    existing: impl IntoIterator<Item = &'a str>,
    place: &str,
) -> Result<Vec<String>, AdminError> {
    let Unmatched { names, patterns } = list.unmatched(existing);
    if !names.is_empty() {
        let message = format!(
            "{place} has no topic named '{}'; check the spelling",
            names.join("', '")
        );
        return Err(refuse(ResponseError::UnknownTopicOrPartition, message));
    }
    let warning = |pattern: &String| {
        // In a shell's pattern, `*` follows a letter or a dash.
        let mut pairs = pattern.as_bytes().windows(2);
        let hint = match pairs.any(|it| it[1] == b'*' && !b".])".contains(&it[0])) {
            true => "; it is a regular expression, so write .* for any text",
            false => "",
        };
        let pattern = printable(pattern);
        format!("the pattern '{pattern}' matches no topic of {place}{hint}")
    };
    Ok(patterns.iter().map(warning).collect())
}
