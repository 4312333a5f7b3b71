//! Which of a source's ACLs a mirror copies. Nothing here does I/O.

use std::collections::BTreeSet;
use std::ops::Bound::{Included, Unbounded};

use doppel_cluster::{
    Acl, Image, MirrorSettings, Operation, PatternType, Permission, ResourceType, WILDCARD,
};
use tokio::task::coop::consume_budget;

const ALL_USERS: &str = "User:*";

pub(in crate::control) struct Selection<'a> {
    settings: &'a MirrorSettings,
    syncing: BTreeSet<&'a str>,
    /// The mirror's topics that are paused or stopped.
    resting: BTreeSet<&'a str>,
    stopped: BTreeSet<&'a str>,
    image: &'a Image,
}

#[derive(Default)]
pub(in crate::control) struct Chosen<'a> {
    pub(in crate::control) copied: BTreeSet<&'a Acl>,
    /// The denials that are left out, though they limit something that is copied.
    pub(in crate::control) lost_denials: Vec<&'a Acl>,
}

impl<'a> Selection<'a> {
    pub(in crate::control) fn new(
        image: &'a Image,
        mirror: &'a str,
        settings: &'a MirrorSettings,
    ) -> Self {
        let names = |is_syncing| {
            let topics = image.topics_of(mirror);
            let topics = topics.filter(|topic| topic.is_syncing() == is_syncing);
            topics.map(|topic| &*topic.name).collect()
        };
        let stopped = image.topics_of(mirror);
        let stopped = stopped.filter(|topic| topic.running_mirror().is_none());
        Self {
            image,
            stopped: stopped.map(|topic| &*topic.name).collect(),
            settings,
            syncing: names(true),
            resting: names(false),
        }
    }

    /// Whether it is neither added nor removed. After a failover the source's rights to a topic are
    /// commonly revoked, and that must not reach the topic's new home.
    pub(super) fn is_frozen(&self, acl: &Acl) -> bool {
        covers(acl, &self.resting) && !covers(acl, &self.syncing)
    }

    pub(super) fn takes(&self, acl: &Acl) -> bool {
        let is_included = match (&self.settings.acls_include, acl.resource) {
            (Some(rules), _) => rules.matches(acl),
            (None, ResourceType::Topic) => covers(acl, &self.syncing),
            (None, ResourceType::Group | ResourceType::TransactionalId) => true,
            (None, ResourceType::Cluster) => acl.operation == Operation::IdempotentWrite,
            (None, ResourceType::DelegationToken | ResourceType::User) => false,
        };
        is_included && !self.is_frozen(acl) && !self.settings.acls_exclude.matches(acl)
    }

    /// `theirs` is sorted.
    pub(in crate::control) async fn choose<'b>(
        &self,
        theirs: impl Iterator<Item = &'b Acl>,
    ) -> Chosen<'b> {
        let (mut chosen, mut allows, mut denials) = (Chosen::default(), Vec::new(), Vec::new());
        for acl in theirs {
            consume_budget().await;
            if self.takes(acl) {
                chosen.copied.insert(acl);
                allows.extend(Some(acl).filter(|it| it.permission == Permission::Allow));
            } else if acl.permission == Permission::Deny {
                denials.push(acl);
            }
        }
        for deny in denials {
            consume_budget().await;
            if !overlapping(&allows, deny).any(|allow| limits(deny, allow)) {
                continue;
            }
            // A topic that is mirrored later would be open to the wide ALLOW until the next sync.
            // So would a paused one. On a stopped one, the denial may be the old source's fence.
            let is_included = match &self.settings.acls_include {
                Some(rules) => rules.matches(deny),
                None => deny.resource == ResourceType::Topic,
            };
            let comes_along = is_included
                && !covers(deny, &self.stopped)
                && !self.settings.acls_exclude.matches(deny);
            match comes_along {
                true => _ = chosen.copied.insert(deny),
                false if self.is_frozen(deny) && self.image.has_acl(deny) => {}
                false => chosen.lost_denials.push(deny),
            }
        }
        chosen
    }
}

/// What all names that a binding covers begin with, unless it covers only one.
fn prefix(acl: &Acl) -> Option<&str> {
    match acl.pattern {
        PatternType::Prefixed => Some(&acl.name),
        PatternType::Literal => (&*acl.name == WILDCARD).then_some(""),
    }
}

fn covers(acl: &Acl, topics: &BTreeSet<&str>) -> bool {
    acl.resource == ResourceType::Topic
        && prefix(acl).map_or_else(
            || topics.contains(&*acl.name),
            |prefix| {
                let mut from = topics.range::<str, _>((Included(prefix), Unbounded));
                from.next().is_some_and(|name| name.starts_with(prefix))
            },
        )
}

/// Those of the sorted `acls` that share a resource with `other`. Some may come twice.
fn overlapping<'a>(acls: &'a [&Acl], other: &'a Acl) -> impl Iterator<Item = &'a Acl> {
    use PatternType::{Literal, Prefixed};
    let run = move |pattern, name: &'a str, is_prefix: bool| {
        let first = (other.resource, pattern, name);
        let from = acls.partition_point(|it| (it.resource, it.pattern, &*it.name) < first);
        acls[from..].iter().copied().take_while(move |it| {
            (it.resource, it.pattern) == (other.resource, pattern)
                && it.name.starts_with(name)
                && (is_prefix || it.name.len() == name.len())
        })
    };
    let (name, is_prefix) = prefix(other).map_or((&*other.name, false), |it| (it, true));
    let shorter = name.char_indices().map(|(at, _)| &name[..at]);
    run(Literal, WILDCARD, false)
        .chain(run(Literal, name, is_prefix))
        .chain(run(Prefixed, name, is_prefix))
        .chain(shorter.flat_map(move |it| run(Prefixed, it, false)))
}

/// Whether, on a resource that they share, `deny` takes something from `allow`.
fn limits(deny: &Acl, allow: &Acl) -> bool {
    use Operation::{All, Alter, AlterConfigs, Delete, Describe, DescribeConfigs, Read, Write};
    let meet = |a: &str, b: &str, any: &str| a == b || a == any || b == any;
    let shares_operation = match (deny.operation, allow.operation) {
        (All, _) | (_, All) => true,
        (Describe, Read | Write | Delete | Alter) | (DescribeConfigs, AlterConfigs) => true,
        (denied, allowed) => denied == allowed,
    };
    shares_operation
        && meet(&deny.principal, &allow.principal, ALL_USERS)
        && meet(&deny.host, &allow.host, WILDCARD)
}
