//! The ACLs and client quotas that mirrors have copied, and the clusters that each came through.
//!
//! Where clusters mirror each other, a copy could return to its origin and outlive the original. So
//! each copy keeps its route, and a mirror leaves out what has been through its own cluster.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::apply::Outcome;
use crate::{
    Acl, AlterAcls, Applied, Image, Mirror, Owners, PatternType, QuotaEntity, QuotaKey, QuotaValue,
    Refusal, ResourceType, Topic, WILDCARD,
};

/// Cluster IDs, the origin's first.
pub type Route = Vec<String>;

/// One step of a mirror's sync. Each route ends before the mirror's source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SyncAccess {
    pub mirror: String,
    /// As [`Image::sync_basis`] was when the step was planned.
    pub basis: u32,
    /// With `None`, the mirror gives up its claim.
    pub acls: Vec<(Acl, Option<Route>)>,
    pub quotas: Vec<(QuotaId, Option<(QuotaValue, Route)>)>,
}

pub type QuotaId = (QuotaEntity, QuotaKey);

/// The mirror that has set a quota.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuotaClaim {
    pub mirror: String,
    pub via: Route,
}

impl Image {
    /// The quotas that mirrors have set, sorted.
    pub fn quota_claims(&self) -> impl Iterator<Item = (&QuotaId, &QuotaClaim)> {
        self.quota_claims.iter()
    }

    pub fn quota(&self, (entity, key): &QuotaId) -> Option<QuotaValue> {
        self.quotas.get(entity)?.get(key).copied()
    }

    /// Gives the shortest way by which a binding came here, which is empty if this cluster is an origin.
    pub fn acl_routes(&self) -> impl Fn(&Acl) -> Route {
        let running = self.mirrors.values().filter(|it| !self.has_failed_over(it));
        let running = BTreeSet::from_iter(running.map(|it| it.name.as_str()));
        move |acl: &Acl| {
            let Some(owners) = self.acls.get(acl).filter(|it| !it.local) else {
                return Route::new();
            };
            let routes = owners.mirrors.iter().map(|mirror| {
                match running.contains(mirror.as_str()) && !self.covers_only_stopped(acl, mirror) {
                    true => self.route(mirror, owners.via(mirror)),
                    false => Route::new(),
                }
            });
            routes.min_by_key(Vec::len).unwrap_or_default()
        }
    }

    pub fn has_acl(&self, acl: &Acl) -> bool {
        self.acls.contains_key(acl)
    }

    pub fn route_of_quota(&self, id: &QuotaId) -> Route {
        let claim = self.quota_claims.get(id);
        let runs = |name: &str| {
            self.mirror(name)
                .is_some_and(|it| !self.has_failed_over(it))
        };
        let claim = claim.filter(|it| runs(&it.mirror));
        claim.map_or_else(Route::new, |it| self.route(&it.mirror, &it.via))
    }

    /// After a failover nothing removes a copy any more, so it counts as an original.
    fn has_failed_over(&self, mirror: &Mirror) -> bool {
        mirror.stopped || are_all_stopped(self.topics_of(&mirror.name))
    }

    fn covers_only_stopped(&self, acl: &Acl, mirror: &str) -> bool {
        if acl.resource != ResourceType::Topic {
            return false;
        }
        let is_its =
            |topic: &&Arc<Topic>| topic.mirror.as_ref().is_some_and(|it| it.name == mirror);
        let prefix: &str = match acl.pattern {
            PatternType::Prefixed => &acl.name,
            PatternType::Literal if &*acl.name == WILDCARD => "",
            PatternType::Literal => {
                return are_all_stopped(self.topic(&acl.name).into_iter().filter(is_its));
            }
        };
        let from = self.topics_from(prefix);
        let covered = from.take_while(|topic| topic.name.starts_with(prefix));
        are_all_stopped(covered.filter(is_its))
    }

    fn route(&self, mirror: &str, via: &[String]) -> Route {
        self.mirror(mirror).map_or_else(Route::new, |it| {
            [via, std::slice::from_ref(&it.source_cluster_id)].concat()
        })
    }

    /// A checksum of a mirror's topics and of which of them sync. Those decide which ACLs follow.
    pub fn sync_basis(&self, mirror: &str) -> u32 {
        self.topics_of(mirror).fold(0, |sum, topic| {
            let sum = crc32c::crc32c_append(sum, topic.name.as_bytes());
            crc32c::crc32c_append(sum, &[topic.is_syncing().into()])
        })
    }

    pub(super) fn sync_access(&mut self, sync: &SyncAccess) -> Outcome {
        let mirror = self.known_mirror(&sync.mirror)?;
        let rests = mirror.paused && !self.topics_of(&sync.mirror).any(|it| it.is_syncing());
        if mirror.stopped || rests || self.sync_basis(&sync.mirror) != sync.basis {
            return Err(Refusal::MirrorChanged(sync.mirror.clone()));
        }
        let mut next = self.clone();
        next.sync_acls(sync)?;
        next.sync_quotas(sync)?;
        let is_same = next.acls == self.acls
            && next.quotas == self.quotas
            && next.quota_claims == self.quota_claims;
        *self = next;
        Ok(match is_same {
            true => Applied::Unchanged,
            false => Applied::Changed,
        })
    }

    fn sync_acls(&mut self, sync: &SyncAccess) -> Result<(), Refusal> {
        let those = |wanted: bool| {
            let found = sync.acls.iter().filter(|it| it.1.is_some() == wanted);
            found.map(|it| it.0.clone()).collect()
        };
        for (acl, _) in &sync.acls {
            if let Some(owners) = self.acls.get_mut(acl) {
                owners.via.remove(&sync.mirror);
            }
        }
        self.alter_acls(&AlterAcls {
            mirror: Some(sync.mirror.clone()),
            add: those(true),
            remove: those(false),
        })?;
        for (acl, via) in &sync.acls {
            let via = via.as_ref().filter(|it| !it.is_empty());
            if let Some((via, owners)) = via.zip(self.acls.get_mut(acl)) {
                owners.via.insert(sync.mirror.clone(), via.clone());
            }
        }
        Ok(())
    }

    /// A quota that a client or another mirror has set stays as it is.
    fn sync_quotas(&mut self, sync: &SyncAccess) -> Result<(), Refusal> {
        for (id, wanted) in &sync.quotas {
            let claim = self.quota_claims.get(id);
            if self.quota(id).is_some() && claim.is_none_or(|it| it.mirror != sync.mirror) {
                continue;
            }
            self.alter_quotas(&id.0, &[(id.1, wanted.as_ref().map(|it| it.0))].into())?;
            if let Some((_, via)) = wanted {
                let (mirror, via) = (sync.mirror.clone(), via.clone());
                (self.quota_claims).insert(id.clone(), QuotaClaim { mirror, via });
            }
        }
        Ok(())
    }

    /// What a deleted mirror has copied becomes local, so a new one of its name cannot remove it.
    pub(super) fn release_claims(&mut self, mirror: &str) {
        for (acl, held) in &self.acls.clone() {
            if held.mirrors.contains(mirror) {
                let mut owners = held.clone();
                owners.mirrors.remove(mirror);
                owners.via.remove(mirror);
                owners.local = true;
                self.acls.insert(acl.clone(), owners);
            }
        }
        let claims = std::mem::take(&mut self.quota_claims).into_iter();
        self.quota_claims = claims.filter(|it| it.1.mirror != mirror).collect();
    }
}

/// False if there are none.
fn are_all_stopped<'a>(topics: impl Iterator<Item = &'a Arc<Topic>>) -> bool {
    let mut topics = topics.peekable();
    topics.peek().is_some() && topics.all(|topic| topic.running_mirror().is_none())
}

impl Owners {
    /// The clusters that the binding came through before it reached this mirror's source.
    pub fn via(&self, mirror: &str) -> &[String] {
        self.via.get(mirror).map_or(&[], Vec::as_slice)
    }
}
