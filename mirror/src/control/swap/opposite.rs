//! `reverse`, on the source: its mirror of the cluster that it hands topics to.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use doppel_cluster::{Mirror, MirrorSettings, Record, Refusal, Selection, Topic};
use doppel_net::admin::{AdminError, CreateMirror, Opposite, OppositeWish, TopicsChanged};
use doppel_net::{ClientError, parse_bootstrap, printable};
use doppel_runtime::limits::MIRRORS;
use kafka_protocol::ResponseError::{BrokerNotAvailable, InvalidConfig, InvalidRequest};

use super::drain::names_of;
use crate::control::align::Again;
use crate::control::{ControlHost, MirrorControl, from_source, parse_list, refuse, settings_of};

const SERVERS: &str = "bootstrap.servers";

pub(super) fn described(mirror: &Mirror) -> Opposite {
    Opposite {
        name: mirror.name.clone(),
        bootstrap_servers: mirror.config.get(SERVERS).cloned().unwrap_or_default(),
        existed: true,
    }
}

impl<H: ControlHost> MirrorControl<H> {
    /// Chooses the mirror, and reaches each node of cluster `to` as that mirror will.
    pub(super) async fn plan_opposite(
        &self,
        to: &str,
        wish: &OppositeWish,
        topics: &[Arc<Topic>],
    ) -> Result<Opposite, AdminError> {
        let (opposite, settings, security, remedy) = match self
            .existing_opposite(to, wish, topics)?
        {
            Some(mirror) => {
                let remedy = format!(
                    "change bootstrap.servers there with `doppel mirror alter {}`",
                    mirror.name
                );
                (
                    described(&mirror),
                    settings_of(&mirror)?,
                    self.security_of(&mirror),
                    remedy,
                )
            }
            None => {
                let config = BTreeMap::from([(SERVERS.to_owned(), wish.address.clone())]);
                let parsed = MirrorSettings::parse(&config);
                let (settings, _) = parsed.map_err(|error| refuse(InvalidConfig, error))?;
                let opposite = Opposite {
                    name: wish.name.clone(),
                    bootstrap_servers: wish.address.clone(),
                    existed: false,
                };
                let remedy = "give another --address; if that cluster needs TLS or SASL, first run `doppel mirror \
                              create` here with its address and credentials";
                (opposite, settings, Default::default(), remedy.to_owned())
            }
        };
        let unreachable = |error: ClientError, remedy: &str| {
            let message = format!("the other cluster cannot be reached: {error}. Or {remedy}");
            refuse(BrokerNotAvailable, message)
        };
        let connected = self.connect_to(&opposite.name, &settings, security, Some(to.to_owned()));
        let mut other = connected.await.map_err(|it| unreachable(it, &remedy))?;
        let metadata = other.metadata(Some(&[])).await;
        for &node in metadata
            .map_err(|it| unreachable(it, &remedy))?
            .brokers
            .keys()
        {
            let remedy = "correct its advertised.listeners, which a mirror fetches from";
            other
                .broker(node)
                .await
                .map_err(|it| unreachable(it, remedy))?;
        }
        Ok(opposite)
    }

    /// `None` if one can be created as wished.
    fn existing_opposite(
        &self,
        to: &str,
        wish: &OppositeWish,
        topics: &[Arc<Topic>],
    ) -> Result<Option<Arc<Mirror>>, AdminError> {
        let image = self.host.image();
        let earlier = topics.iter().filter_map(|topic| topic.mirror.as_ref());
        let earlier = earlier.filter_map(|tie| image.mirror(&tie.name));
        let found = earlier
            .chain(image.mirror(&wish.name))
            .chain(image.mirrors())
            .filter(|mirror| mirror.source_cluster_id == to)
            .find(|mirror| !wish.insists_on_name || mirror.name == wish.name);
        let is_elsewhere = |mirror: &Mirror| {
            let stored = settings_of(mirror).map(|settings| settings.bootstrap_servers);
            wish.insists_on_address && stored.ok() != parse_bootstrap(&wish.address).ok()
        };
        let message = match found {
            Some(mirror) if mirror.paused => format!(
                "mirror '{0}' of the other cluster is paused; run `doppel mirror resume {0}` there, \
                 or name a new mirror with --opposite",
                mirror.name
            ),
            Some(mirror) if is_elsewhere(mirror) => format!(
                "mirror '{0}' reaches the other cluster at {1} already; leave --address out, change \
                 it there with `doppel mirror alter {0}`, or name a new mirror with --opposite",
                mirror.name,
                printable(&described(mirror).bootstrap_servers)
            ),
            None if image.mirror(&wish.name).is_some() => format!(
                "mirror '{}' copies a third cluster; choose another name with --opposite",
                wish.name
            ),
            None if image.mirrors().count() >= MIRRORS => Refusal::TooManyMirrors.to_string(),
            found => return Ok(found.cloned()),
        };
        Err(refuse(InvalidRequest, message))
    }

    /// Makes `closed` the mirror's topics. Their logs end where the other cluster's own writes begin, so
    /// nothing is cut.
    pub(super) async fn start_opposite(
        self: &Rc<Self>,
        to: &str,
        wish: &OppositeWish,
        mut config: BTreeMap<String, String>,
        selection: Vec<(String, String)>,
        closed: &[Arc<Topic>],
    ) -> Result<(), AdminError> {
        if closed.is_empty() {
            return Ok(());
        }
        for (include, exclude) in &selection {
            parse_list(include).and(parse_list(exclude))?;
        }
        let Opposite { name, existed, .. } = self.plan_opposite(to, wish, closed).await?;
        if !existed {
            config.insert(SERVERS.to_owned(), wish.address.clone());
            config.insert("source.cluster.id".to_owned(), to.to_owned());
            let name = name.clone();
            self.create(CreateMirror { name, config }).await?;
        }
        // One that it has already revives a mirror that an earlier `reverse` stopped.
        let earlier = self.mirror(&name)?.selection.first().cloned();
        let added = selection.into_iter();
        let added = added.map(|(include, exclude)| Selection { include, exclude });
        let select = |selection| Record::SelectTopics {
            mirror: name.clone(),
            selection,
        };
        let records = earlier.into_iter().chain(added).map(select);
        for outcome in self.propose(records.collect()).await? {
            match outcome {
                Ok(_) => {}
                // The other side is writable by now, so its topics come before the discovery of later ones.
                Err(refusal @ Refusal::SelectionFull(_)) => {
                    tracing::warn!("a `reverse` adds topics, but not to discovery: {refusal}");
                }
                Err(refusal) => return Err(refuse(InvalidRequest, refusal)),
            }
        }

        let mirror = self.mirror(&name)?;
        let mut other = self.connect(&mirror).await?;
        let metadata = other.metadata(Some(&names_of(closed))).await;
        let (metadata, mut pairs) = (metadata.map_err(from_source)?, Vec::new());
        for topic in closed {
            let there = metadata.topic(&topic.name);
            let there = there.filter(|there| there.error_code == 0 && there.id == topic.id);
            let there = there.ok_or_else(|| {
                let message = format!(
                    "the other cluster no longer has topic '{}'; `doppel mirror reclaim` makes it \
                     writable on the old source",
                    topic.name
                );
                refuse(InvalidRequest, message)
            })?;
            pairs.push((there, topic.clone()));
        }
        let mut changed = TopicsChanged::default();
        let started = self.mirror_again(&mirror, &pairs, Again::default(), &mut changed);
        let started = started.await;
        self.rouse(&name);
        // The caller tries again after the first.
        let code = if started? {
            BrokerNotAvailable
        } else {
            InvalidRequest
        };
        if let Some(refused) = changed.refused.first() {
            let (topic, reason) = (&refused.topic, &refused.reason);
            let message = format!("mirror '{name}' refuses topic '{topic}': {reason}");
            return Err(refuse(code, message));
        }
        Ok(())
    }
}
