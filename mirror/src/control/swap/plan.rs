//! What `reverse` makes sure of before the source refuses a single record.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use doppel_cluster::{Feature, Mirror, MirrorSettings, Topic, check_mirror_name};
use doppel_net::admin::{
    AdminError, HandOver, HandOverAction, HandedOver, LogEnds, OppositeWish, ReverseMirror,
    ReverseStep, Reversed, Role,
};
use doppel_net::{ClientError, Cluster, parse_bootstrap, printable};
use doppel_runtime::{TokioNetwork, TopicId};
use kafka_protocol::ResponseError::{self, InvalidRequest};
use kafka_protocol::messages::ApiVersionsRequest;
use kafka_protocol::protocol::StrBytes;

use super::drain::names_of;
use super::inherited::selection;
use super::obstacles::some_of;
use super::reverse::closed_note;
use crate::control::{ControlHost, MirrorControl, from_source, refuse, settings_of};

/// What one `reverse` keeps between its steps.
pub(super) struct Plan {
    pub(super) mirror: String,
    pub(super) topics: Option<String>,
    pub(super) wish: OppositeWish,
    /// Topics that were failed over earlier, and that have no part in this.
    pub(super) left_out: HashSet<TopicId>,
    /// Each topic is closed once, so that a `reclaim` at the source is not undone.
    pub(super) closed: HashSet<TopicId>,
    /// That of the reversal in the metadata, if it is stored there.
    pub(super) ticket: Option<u64>,
    pub(super) source: Option<Cluster<TokioNetwork>>,
}

impl<H: ControlHost> MirrorControl<H> {
    pub(super) async fn plan_reverse(
        self: &Rc<Self>,
        request: &ReverseMirror,
        tries_syncs: bool,
    ) -> Result<(Plan, Reversed), AdminError> {
        let mirror = self.mirror(&request.name)?;
        let covered = self.covered(&request.name, request.topics.as_deref())?;
        if let Some(note) = closed_note(&covered.topics) {
            return Err(refuse(InvalidRequest, note));
        }
        let mut plan = Plan {
            mirror: mirror.name.clone(),
            topics: request.topics.clone(),
            wish: self.wish(request)?,
            left_out: HashSet::new(),
            closed: HashSet::new(),
            ticket: None,
            source: None,
        };
        let look = HandOverAction::Look;
        let seen = self.ask_source(&mirror, &mut plan.source, &covered.topics, look);
        let seen = seen.await.map_err(|mut error| {
            if error.code == ResponseError::BrokerNotAvailable.code() {
                error.message += ". Only `stop` works without the source";
            }
            error
        });
        let roles = seen?.roles;

        let (mut warnings, mut topics) = (covered.warnings, Vec::new());
        let (mut running, mut running_roles, mut pending) = (Vec::new(), Vec::new(), Vec::new());
        let (mut opposite, mut failed_over, mut is_fetching) = (None, Vec::new(), true);
        for (topic, role) in covered.topics.iter().zip(roles) {
            match (topic.running_mirror().is_some(), &role) {
                (true, Role::Writable(theirs) | Role::Closed(theirs)) => {
                    refuse_skipped(topic, theirs)?;
                    running.push(topic.clone());
                    running_roles.push(role);
                    pending.push(topic.clone());
                }
                (true, _) => return Err(cannot_hand_over(topic, &role)),
                (false, Role::Closed(_)) => pending.push(topic.clone()),
                (false, Role::Mirrored { by, pending, .. }) => {
                    is_fetching &= pending.is_none();
                    opposite = Some(by.clone());
                }
                (false, _) => {
                    plan.left_out.insert(topic.id);
                    failed_over.push(topic.name.to_string());
                    continue;
                }
            }
            topics.push(topic.name.to_string());
        }
        if !failed_over.is_empty() {
            let message = format!(
                "these topics were failed over, so there is no direction to swap: {}; to fail them \
                 back, run `doppel mirror start` on the old source",
                some_of(&failed_over)
            );
            if topics.is_empty() || covered.list.is_some() {
                return Err(refuse(InvalidRequest, message));
            }
            warnings.push(message);
        }
        self.refuse_held(&mirror.name, &running).await?;
        let mut left_out = covered.topics.clone();
        left_out.retain(|topic| plan.left_out.contains(&topic.id));
        selection(&mirror, covered.list.as_ref(), &left_out)?;
        if !pending.is_empty() {
            let action = HandOverAction::Plan(plan.wish.clone());
            let planned = self.ask_source(&mirror, &mut plan.source, &pending, action);
            opposite = planned.await?.opposite;
            self.refuse_newer_settings(&mirror).await?;
        }
        let opposite = opposite.ok_or_else(|| {
            let message = format!(
                "mirror '{}' has no topics to reverse; start some first",
                mirror.name
            );
            refuse(InvalidRequest, message)
        })?;

        let is_open = |role: &Role| matches!(role, Role::Writable(_));
        if tries_syncs && running_roles.iter().any(is_open) {
            self.try_syncs(&mirror.name).await?;
        }
        if !running.is_empty() {
            let groups = self.groups_consuming(&mirror, &running).await;
            let groups = groups.ok().filter(|groups| !groups.is_empty());
            warnings.extend(groups.map(|groups| {
                format!(
                    "move the members of these groups: what they commit at the source after the swap is \
                     not carried over, and ends the sync of those positions to it: {}",
                    some_of(&groups)
                )
            }));
            warnings.extend(self.acls_only_here(&mirror).await);
        }
        let found = self.undrained(&mirror.name, &running, &running_roles).await;
        let reversed = Reversed {
            topics,
            step: match running.is_empty() {
                true if pending.is_empty() && is_fetching => ReverseStep::Done,
                true => ReverseStep::Starting,
                false => ReverseStep::Closing,
            },
            obstacles: found.into_list(),
            source_cluster_id: mirror.source_cluster_id.clone(),
            opposite,
            warnings,
        };
        Ok((plan, reversed))
    }

    /// The source would refuse them only once it is closed and this side has stopped.
    async fn refuse_newer_settings(&self, mirror: &Mirror) -> Result<(), AdminError> {
        let mut keys = MirrorSettings::LEVEL_TWO_KEYS.into_iter();
        let Some(key) = keys.find(|key| mirror.config.contains_key(*key)) else {
            return Ok(());
        };
        let request = ApiVersionsRequest::default()
            .with_client_software_name(StrBytes::from_static_str("doppel"))
            .with_client_software_version(StrBytes::from_static_str(env!("CARGO_PKG_VERSION")));
        let mut source = self.connect(mirror).await?;
        let connection = source.any().await.map_err(from_source)?;
        let answer = connection.call(&request).await.map_err(from_source)?;
        let (feature, mut levels) = (Feature::Mirror.name(), answer.finalized_features.iter());
        if levels.any(|it| it.name.as_str() == feature && it.max_version_level >= 2) {
            return Ok(());
        }
        let message = format!(
            "the opposite mirror would take over {key}, which needs level 2 of {feature} at the \
             source; upgrade the source, or delete that setting with `doppel mirror alter`"
        );
        Err(refuse(InvalidRequest, message))
    }

    /// One that fails now would fail again with the source closed, and keep it so.
    async fn try_syncs(self: &Rc<Self>, mirror: &str) -> Result<(), AdminError> {
        let tried = async {
            self.refresh_now(mirror).await?;
            self.try_positions(mirror).await
        };
        tried.await.map_err(|cause| {
            let message = format!("a sync fails, so the swap has not begun: {cause}");
            refuse(ResponseError::BrokerNotAvailable, message)
        })
    }

    fn wish(&self, request: &ReverseMirror) -> Result<OppositeWish, AdminError> {
        let name = request.opposite.as_ref().unwrap_or(&request.name);
        check_mirror_name(name).map_err(|error| refuse(InvalidRequest, error))?;
        let address = request.address.clone();
        let address = address.unwrap_or_else(|| self.advertised_addresses());
        let servers = parse_bootstrap(&address).map_err(|error| refuse(InvalidRequest, error))?;
        Ok(OppositeWish {
            name: name.clone(),
            insists_on_name: request.opposite.is_some(),
            address: servers.join(","),
            insists_on_address: request.address.is_some(),
        })
    }

    /// Of all nodes, those that are up first.
    fn advertised_addresses(&self) -> String {
        let image = self.host.image();
        let mut members = Vec::from_iter(image.members());
        members.sort_by_key(|it| it.is_fenced());
        Vec::from_iter(members.iter().map(|it| it.registration.address.to_string())).join(",")
    }

    /// The answer has a role for each of `topics`.
    pub(in crate::control) async fn ask_source(
        &self,
        mirror: &Mirror,
        source: &mut Option<Cluster<TokioNetwork>>,
        topics: &[Arc<Topic>],
        action: HandOverAction,
    ) -> Result<HandedOver, AdminError> {
        let request = HandOver {
            to: self.host.cluster_id().to_owned(),
            topics: topics.iter().map(|topic| topic.id).collect(),
            action,
        };
        let timeout = settings_of(mirror)?.request_timeout;
        // It is kept only while it works, so that a changed address takes effect.
        let mut cluster = match source.take() {
            Some(cluster) => cluster,
            None => self.connect(mirror).await?,
        };
        let answer = async { cluster.any().await?.admin(&request, Some(timeout)).await };
        let answer = answer.await.map_err(|error| match error {
            ClientError::NotDoppel { .. } | ClientError::Unsupported { .. } => refuse(
                ResponseError::UnsupportedVersion,
                "`reverse` needs a source that is doppel, and not an older release; move from any \
                 other with `doppel mirror promote`",
            ),
            ClientError::Admin(AdminError { code, message }) => AdminError {
                code,
                message: format!("at the source: {}", printable(&message)),
            },
            error => from_source(error),
        })?;
        if answer.roles.len() != topics.len() {
            let message = format!(
                "the source's answer leaves out some of {}; run the same release on both clusters",
                some_of(&names_of(topics))
            );
            return Err(refuse(ResponseError::UnknownServerError, message));
        }
        *source = Some(cluster);
        Ok(answer)
    }
}

/// The old source will follow this side's log start, and so delete what `start --from` left out.
fn refuse_skipped(topic: &Topic, theirs: &[LogEnds]) -> Result<(), AdminError> {
    for (index, (partition, theirs)) in topic.partitions.iter().zip(theirs).enumerate() {
        if let Some(from) = partition.mirror_from.filter(|&from| theirs.start < from) {
            if let Some(doubt) = &theirs.doubt {
                return Err(in_doubt(topic, index, doubt));
            }
            let message = format!(
                "{}-{index} was mirrored from offset {from} on, and the source would delete its \
                 earlier records as a mirror of this cluster; delete them there with `doppel \
                 topic delete-records`, or use `promote`",
                topic.name
            );
            return Err(refuse(InvalidRequest, message));
        }
    }
    Ok(())
}

/// It is tried again.
pub(super) fn in_doubt(topic: &Topic, index: usize, doubt: &str) -> AdminError {
    let message = format!(
        "the source does not know where {}-{index} ends: {}",
        topic.name,
        printable(doubt)
    );
    refuse(ResponseError::BrokerNotAvailable, message)
}

pub(super) fn cannot_hand_over(topic: &Topic, role: &Role) -> AdminError {
    let reason = match role {
        Role::Unavailable(reason) => printable(reason),
        Role::Mirrored { .. } => "it is mirrored there from this cluster".into(),
        Role::Writable(_) | Role::Closed(_) => "it takes records there again".into(),
    };
    let message = format!(
        "the source cannot hand over topic '{}': {reason}",
        topic.name
    );
    refuse(InvalidRequest, message)
}
