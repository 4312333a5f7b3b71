//! Reads a source's ACLs, and plans the steps from this cluster's to those.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use doppel_cluster::{
    Acl, Image, Operation, PatternType, Permission, ResourceType, Route, SyncAccess,
};
use doppel_net::{ClientError, Cluster};
use doppel_runtime::TokioNetwork;
use tokio::task::coop::consume_budget;

use super::{Notes, Selection, in_steps, route_bytes, route_in};

/// A source's bindings.
#[derive(Default)]
pub(in crate::control) struct Bindings {
    pub(in crate::control) routes: BTreeMap<Acl, Route>,
    /// Those that it has copied from this cluster.
    returning: BTreeSet<Acl>,
}

impl Bindings {
    /// `None` if the source has no authorizer.
    pub(in crate::control) async fn read(
        source: &mut Cluster<TokioNetwork>,
        own_cluster: &str,
        notes: &mut Notes,
    ) -> Result<Option<Self>, ClientError> {
        let Some(resources) = source.acls(None).await? else {
            return Ok(None);
        };
        let mut all = Self::default();
        for resource in resources {
            let name = Arc::<str>::from(resource.resource_name.as_str());
            for found in resource.acls {
                consume_budget().await;
                let decode = || {
                    Some(Acl {
                        resource: ResourceType::from_code(resource.resource_type)?,
                        pattern: PatternType::from_code(resource.pattern_type)?,
                        name: name.clone(),
                        principal: found.principal.as_str().into(),
                        host: found.host.as_str().into(),
                        operation: Operation::from_code(found.operation)?,
                        permission: Permission::from_code(found.permission_type)?,
                    })
                };
                let why = match (
                    decode(),
                    route_in(&found.unknown_tagged_fields, own_cluster),
                ) {
                    (Some(acl), Ok(route)) => {
                        all.routes.insert(acl, route);
                        continue;
                    }
                    (Some(acl), Err(None)) => {
                        all.returning.insert(acl);
                        continue;
                    }
                    (Some(_), Err(Some(why))) => why,
                    (None, _) => {
                        "doppel does not know its resource type or its operation".to_owned()
                    }
                };
                let principal = &found.principal;
                let text = format!("an ACL of {principal} on '{name}' is not synced: {why}");
                notes.add(&name, &text);
            }
        }
        Ok(Some(all))
    }

    /// The originals here that the mirror would copy, and that the source does not have.
    pub(in crate::control) async fn lacking<'a>(
        &self,
        image: &'a Image,
        selection: &Selection<'_>,
    ) -> Vec<&'a Acl> {
        let mut lacking = Vec::new();
        let route_of = image.acl_routes();
        for (acl, _) in image.acls() {
            consume_budget().await;
            let is_there = self.routes.contains_key(acl) || self.returning.contains(acl);
            if !is_there && selection.takes(acl) && route_of(acl).is_empty() {
                lacking.push(acl);
            }
        }
        lacking
    }
}

/// For a message, which makes it printable.
pub(in crate::control) fn shown(acl: &Acl) -> String {
    let Acl {
        name,
        principal,
        host,
        ..
    } = acl;
    let prefixed = match acl.pattern {
        PatternType::Prefixed => " prefix",
        PatternType::Literal => "",
    };
    format!(
        "{} {principal} from {host} to {} {}{prefixed} '{name}'",
        acl.permission.name(),
        acl.operation.name(),
        acl.resource.name()
    )
}

/// Between two steps, nobody may do what neither the old bindings nor the new ones allow. So denials come
/// first and go last. And all that is added comes before what is removed, since a resource without any
/// binding may be open to everyone.
pub(super) async fn plan(
    image: &Image,
    mirror: &str,
    selection: &Selection<'_>,
    theirs: &Bindings,
    notes: &mut Notes,
) -> Vec<SyncAccess> {
    let mut chosen = selection.choose(theirs.routes.keys()).await;
    for deny in chosen.lost_denials {
        let remedy = match selection.is_frozen(deny) {
            true => "its topic is paused or stopped, so create it here if it is to hold here too",
            false => "select it with acls.include and acls.exclude",
        };
        let text = format!(
            "the ACL `{}` is not synced, so one that is may allow more here than at the source; \
             {remedy}",
            shown(deny)
        );
        notes.add(&deny.name, &text);
    }
    let mut removed = Vec::new();
    for (acl, owners) in image.acls() {
        consume_budget().await;
        if !owners.mirrors.contains(mirror) {
            continue;
        }
        if !chosen.copied.contains(acl) {
            removed.extend((!selection.is_frozen(acl)).then_some(acl));
        } else if theirs.routes[acl] == owners.via(mirror) {
            chosen.copied.remove(acl);
        }
    }
    let mut changes = Vec::new();
    for (permission, is_added) in [
        (Permission::Deny, true),
        (Permission::Allow, true),
        (Permission::Allow, false),
        (Permission::Deny, false),
    ] {
        let added = chosen.copied.iter().filter(|_| is_added);
        for &acl in added.chain(removed.iter().filter(|_| !is_added)) {
            consume_budget().await;
            if acl.permission == permission {
                changes.push((acl.clone(), is_added.then(|| theirs.routes[acl].clone())));
            }
        }
    }
    let steps = in_steps(changes, |(acl, route)| {
        let route = route.as_deref().map_or(0, route_bytes);
        acl.name.len() + acl.principal.len() + acl.host.len() + route
    });
    Vec::from_iter(steps.into_iter().map(|acls| SyncAccess {
        acls,
        ..SyncAccess::default()
    }))
}
