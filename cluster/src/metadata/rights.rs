//! What a principal may do, as Kafka's StandardAuthorizer decides it.

use std::net::IpAddr;
use std::sync::{Arc, Weak};

use doppel_security::Principal;

use super::acl_index::{AclIndex, Entry};
use super::{Acl, Image, Operation, PatternType, Permission, ResourceType, WILDCARD, acl_host};
use crate::AuthorizerSettings;

const ANY_USER: &str = "User:*";
/// Kafka first asks about a topic of this name, when the question is about any topic.
const SOME_TOPIC: &str = "hardcode";

/// Those of one connection. The default may do everything.
#[derive(Clone, Debug, Default)]
pub struct Rights(Option<Restricted>);

#[derive(Clone, Debug)]
struct Restricted {
    principal: Principal,
    host: IpAddr,
    allows_uncovered: bool,
}

/// Tells whether the bindings have changed, and does not keep them alive.
#[derive(Default)]
pub struct AclsSeen(Weak<AclIndex>);

impl AclsSeen {
    /// Says whether this image's are others than the last one's.
    pub fn follow(&mut self, image: &Image) -> bool {
        let is_new = !std::ptr::eq(self.0.as_ptr(), Arc::as_ptr(&image.acl_index));
        if is_new {
            self.0 = Arc::downgrade(&image.acl_index);
        }
        is_new
    }
}

impl Rights {
    pub fn of(
        authorizer: Option<&AuthorizerSettings>,
        principal: &Principal,
        host: IpAddr,
    ) -> Self {
        let binding = authorizer.filter(|it| !it.is_super_user(principal));
        Self(binding.map(|authorizer| Restricted {
            principal: principal.clone(),
            host: host.to_canonical(),
            allows_uncovered: authorizer.allows_uncovered,
        }))
    }

    pub fn are_restricted(&self) -> bool {
        self.0.is_some()
    }

    pub fn allow(
        &self,
        image: &Image,
        operation: Operation,
        resource: ResourceType,
        name: &str,
    ) -> bool {
        let (Some(who), index) = (&self.0, &image.acl_index) else {
            return true;
        };
        let literal = [name, WILDCARD].map(|name| index.literal(resource, name));
        let covering = literal.into_iter().flatten();
        let (mut is_covered, mut is_allowed) = (false, false);
        for entries in covering.chain(index.prefixed(resource, name)) {
            is_covered = true;
            for permission in who.permissions(entries, operation) {
                if permission == Permission::Deny {
                    return false;
                }
                is_allowed = true;
            }
        }
        is_allowed || (!is_covered && who.allows_uncovered)
    }

    /// Whether there is a topic, or could be one, that it may write to.
    pub fn allow_some_write(&self, image: &Image) -> bool {
        use {Operation::Write, ResourceType::Topic};
        let (Some(who), index) = (&self.0, &image.acl_index) else {
            return true;
        };
        let denies = |entries: &[Entry]| {
            who.permissions(entries, Write)
                .any(|it| it == Permission::Deny)
        };
        let is_overruled = |acl: &Acl| match acl.pattern {
            PatternType::Literal if &*acl.name == WILDCARD => false,
            PatternType::Literal if index.literal(Topic, &acl.name).is_some_and(denies) => true,
            _ => index.prefixed(Topic, &acl.name).any(denies),
        };
        let mut grants = who.names().into_iter().flat_map(|it| index.writes_of(it));
        self.allow(image, Write, Topic, SOME_TOPIC)
            || (!index.literal(Topic, WILDCARD).is_some_and(denies)
                && grants.any(|acl| who.is_at(&acl.host) && !is_overruled(acl)))
    }
}

impl Restricted {
    fn names(&self) -> [&str; 2] {
        [self.principal.as_str(), ANY_USER]
    }

    /// Kafka compares the texts, so another spelling of an address matches nobody.
    fn is_at(&self, host: &str) -> bool {
        host == WILDCARD
            || (host.parse() == Ok(self.host)
                && (self.host.is_ipv4() || host == acl_host(self.host)))
    }

    /// What one resource's entries say of this principal and operation.
    fn permissions(&self, entries: &[Entry], asked: Operation) -> impl Iterator<Item = Permission> {
        let own = self.names().into_iter().flat_map(move |name| {
            let from = &entries[entries.partition_point(|it| *it.principal < *name)..];
            from.iter().take_while(move |it| *it.principal == *name)
        });
        let applying = own.filter(move |it| concerns(it, asked) && self.is_at(&it.host));
        applying.map(|it| it.permission)
    }
}

/// A right to use or change something lets one see it. A denial implies nothing.
fn concerns(entry: &Entry, asked: Operation) -> bool {
    use Operation::*;
    let implies = matches!(
        (entry.operation, asked),
        (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
    );
    [All, asked].contains(&entry.operation) || (implies && entry.permission == Permission::Allow)
}
