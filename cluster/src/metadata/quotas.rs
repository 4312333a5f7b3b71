//! Client quotas, as the image holds them, and which of them binds a client.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use doppel_runtime::limits::QUOTA_ENTITIES;
use serde::{Deserialize, Serialize};

use super::apply::Outcome;
use super::{Applied, Image, Refusal};

pub type Quotas = BTreeMap<QuotaKey, QuotaValue>;

/// Whom quotas are set for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum QuotaEntity {
    /// At least one part is there.
    Client {
        user: Option<QuotaName>,
        client_id: Option<QuotaName>,
    },
    /// An address, and how it was spelt, since it is described that way.
    Ip(IpAddr, String),
    DefaultIp,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum QuotaName {
    /// Stands for each name that has no quota of its own.
    Default,
    Named(Arc<str>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum QuotaKey {
    ProducerByteRate,
    ConsumerByteRate,
    RequestPercentage,
    ControllerMutationRate,
    ConnectionCreationRate,
}

impl QuotaKey {
    pub const ALL: [Self; 5] = [
        Self::ProducerByteRate,
        Self::ConsumerByteRate,
        Self::RequestPercentage,
        Self::ControllerMutationRate,
        Self::ConnectionCreationRate,
    ];

    /// Those that an entity can have.
    pub fn of(entity: &QuotaEntity) -> impl Iterator<Item = Self> + Clone + use<> {
        let is_ip = !matches!(entity, QuotaEntity::Client { .. });
        (Self::ALL.into_iter()).filter(move |&key| (key == Self::ConnectionCreationRate) == is_ip)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::ProducerByteRate => "producer_byte_rate",
            Self::ConsumerByteRate => "consumer_byte_rate",
            Self::RequestPercentage => "request_percentage",
            Self::ControllerMutationRate => "controller_mutation_rate",
            Self::ConnectionCreationRate => "connection_creation_rate",
        }
    }
}

/// A finite number above zero. It is stored as text, since a JSON number may come back rounded.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct QuotaValue(f64);

impl Eq for QuotaValue {}

impl QuotaValue {
    pub fn new(value: f64) -> Option<Self> {
        (value.is_finite() && value > 0.0).then_some(Self(value))
    }

    pub fn get(self) -> f64 {
        self.0
    }
}

impl From<QuotaValue> for String {
    fn from(value: QuotaValue) -> Self {
        format!("{:?}", value.0)
    }
}

impl TryFrom<String> for QuotaValue {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let value = text.parse().ok().and_then(Self::new);
        value.ok_or("a quota is not a number above zero")
    }
}

/// The quota that binds a client, and who shares it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ClientQuota {
    pub value: f64,
    /// Whether each user has this much, and not all users together.
    pub per_user: bool,
    /// Whether each client ID has this much, and not all client IDs together.
    pub per_client_id: bool,
}

impl Image {
    pub fn has_quotas(&self) -> bool {
        !self.quotas.is_empty()
    }

    pub fn quotas(&self) -> impl Iterator<Item = (&QuotaEntity, &Quotas)> {
        self.quotas.iter()
    }

    /// The most specific quota, where the user counts for more than the client ID.
    pub fn client_quota(&self, user: &str, client_id: &str, key: QuotaKey) -> Option<ClientQuota> {
        // An empty name matches no entity, not even the default.
        let choices = |name: &str| {
            let named = [QuotaName::Named(name.into()), QuotaName::Default];
            let named = named.map(Some).into_iter();
            named
                .take(if name.is_empty() { 0 } else { 2 })
                .chain([None])
        };
        let client_ids = choices(client_id);
        choices(user).find_map(|user| {
            client_ids.clone().find_map(|client_id| {
                let (per_user, per_client_id) = (user.is_some(), client_id.is_some());
                let user = user.clone();
                let quotas = self.quotas.get(&QuotaEntity::Client { user, client_id })?;
                Some(ClientQuota {
                    value: quotas.get(&key)?.get(),
                    per_user,
                    per_client_id,
                })
            })
        })
    }

    /// In connections a second, for this address alone.
    pub fn connection_creation_rate(&self, ip: IpAddr) -> Option<f64> {
        let ip = ip.to_canonical();
        let own = match self.quotas.get_next(&QuotaEntity::Ip(ip, String::new())) {
            Some((QuotaEntity::Ip(found, _), quotas)) if *found == ip => Some(quotas),
            _ => None,
        };
        let quotas = own.or_else(|| self.quotas.get(&QuotaEntity::DefaultIp))?;
        Some(quotas.get(&QuotaKey::ConnectionCreationRate)?.get())
    }

    pub(super) fn alter_quotas(
        &mut self,
        entity: &QuotaEntity,
        changes: &BTreeMap<QuotaKey, Option<QuotaValue>>,
    ) -> Outcome {
        let mut quotas = self.quotas.get(entity).cloned().unwrap_or_default();
        let is_new = quotas.is_empty();
        let mut changed = super::alter::edit(&mut quotas, changes);
        if quotas.is_empty() {
            self.quotas.remove(entity);
        } else if is_new && self.quotas.len() >= QUOTA_ENTITIES {
            return Err(Refusal::TooManyQuotas);
        } else {
            self.quotas.insert(entity.clone(), quotas);
        }
        // A quota that a client sets is local from then on, even at the value that a mirror gave it.
        for &key in changes.keys() {
            changed |= self.quota_claims.remove(&(entity.clone(), key)).is_some();
        }
        Ok(match changed {
            true => Applied::Changed,
            false => Applied::Unchanged,
        })
    }
}
