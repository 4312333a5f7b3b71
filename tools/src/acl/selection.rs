//! The flags that name bindings, and the bindings or filters that they stand for.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::{Result, ensure};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use doppel_cluster::Operation::{self, *};
use doppel_cluster::{
    Acl, AclFilter, CLUSTER_NAME, PatternFilter, PatternType, Permission, ResourceType, WILDCARD,
    acl_host,
};

use crate::output;

/// Each flag that takes a value may be repeated.
#[derive(Debug, Args)]
pub struct Selection {
    /// A principal who is allowed: `alice`, `User:alice`, or `User:*` for all
    #[arg(long, value_name = "PRINCIPAL", value_parser = principal)]
    allow: Vec<String>,
    /// A principal who is denied, whatever else allows it
    #[arg(long, value_name = "PRINCIPAL", value_parser = principal)]
    deny: Vec<String>,
    /// A principal, whether allowed or denied
    #[arg(long, value_name = "PRINCIPAL", value_parser = principal)]
    principal: Vec<String>,
    /// A topic, or `*` for all
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    topic: Vec<String>,
    /// A consumer or share group, or `*` for all
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    group: Vec<String>,
    /// A transactional ID, or `*` for all
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    transactional_id: Vec<String>,
    /// The cluster itself
    #[arg(long)]
    cluster: bool,
    /// Take the names as prefixes
    #[arg(long)]
    prefixed: bool,
    /// all, read, write, create, delete, alter, describe, cluster-action, describe-configs,
    /// alter-configs or idempotent-write
    #[arg(long, value_name = "OPERATION[,...]", value_delimiter = ',', value_parser = operation)]
    operation: Vec<Operation>,
    /// Write, describe and create on the topics; write and describe on the transactional IDs
    #[arg(long, requires = "topic")]
    producer: bool,
    /// Read and describe on the topics; read on the groups. Share consumers need the same
    #[arg(long, requires_all = ["topic", "group"])]
    consumer: bool,
    /// The IP address that a client comes from. A binding without one is for all
    #[arg(long, value_name = "ADDRESS")]
    host: Vec<String>,
}

/// A certificate's name may have a colon, but not before its first equals sign.
fn principal(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let typed = text.split_once(':');
    match typed.filter(|(kind, _)| kind.chars().all(|it| it.is_ascii_alphabetic())) {
        None if !text.is_empty() => Ok(format!("User:{text}")),
        Some((kind, name)) if !kind.is_empty() && !name.is_empty() => Ok(text.to_owned()),
        _ => Err("write NAME or User:NAME"),
    }
}

fn operation(text: &str) -> Result<Operation, String> {
    let names = || Vec::from_iter(Operation::VALUES.iter().map(|it| it.name())).join(", ");
    Operation::named(text).ok_or_else(|| format!("the operations are {}", names()))
}

/// Those that some request needs of such a resource.
fn operations_of(resource: ResourceType) -> &'static [Operation] {
    match resource {
        ResourceType::Topic => &[
            All,
            Read,
            Write,
            Create,
            Delete,
            Alter,
            Describe,
            DescribeConfigs,
            AlterConfigs,
        ],
        ResourceType::Group => &[All, Read, Delete, Describe, DescribeConfigs, AlterConfigs],
        ResourceType::TransactionalId => &[All, Write, Describe, TwoPhaseCommit],
        _ => &[
            All,
            Create,
            Delete,
            Alter,
            Describe,
            ClusterAction,
            DescribeConfigs,
            AlterConfigs,
            IdempotentWrite,
        ],
    }
}

/// Each of some values, or else one `None`.
fn or_any<T>(values: impl IntoIterator<Item = T>) -> Vec<Option<T>> {
    let mut all = Vec::from_iter(values.into_iter().map(Some));
    all.resize_with(all.len().max(1), || None);
    all
}

impl Selection {
    /// One for each combination. A name that is no prefix is looked for by `unprefixed`.
    pub fn filters(&self, unprefixed: PatternFilter) -> Vec<AclFilter<'_>> {
        let (mut filters, principals) = (Vec::new(), or_any(self.principals()));
        for resource in or_any(self.resources()) {
            let pattern = match resource {
                Some((ResourceType::Cluster, _)) => unprefixed,
                _ if self.prefixed => PatternFilter::Only(PatternType::Prefixed),
                Some(_) => unprefixed,
                None => PatternFilter::Any,
            };
            for operation in self.operations(resource.map(|it| it.0)) {
                for principal in &principals {
                    let hosts = or_any(&self.host).into_iter();
                    filters.extend(hosts.map(|host| AclFilter {
                        resource: resource.map(|it| it.0),
                        pattern,
                        name: resource.map(|it| it.1),
                        principal: principal.map(|it| it.0),
                        host: host.map(String::as_str),
                        operation,
                        permission: principal.and_then(|it| it.1),
                    }));
                }
            }
        }
        filters
    }

    /// It refuses what could never match a request. The usage has made sure that no part is left out.
    pub fn bindings(&self) -> Result<BTreeSet<Acl>> {
        self.check_use()?;
        let filters = self.filters(PatternFilter::Only(PatternType::Literal));
        let binding = |it: AclFilter| {
            let host = it.host.and_then(|it| it.parse().ok()).map(acl_host);
            Some(Acl {
                resource: it.resource?,
                pattern: PatternType::from_code(it.pattern.code())?,
                name: it.name?.into(),
                principal: it.principal?.into(),
                host: host.as_deref().unwrap_or(WILDCARD).into(),
                operation: it.operation?,
                permission: it.permission?,
            })
        };
        Ok(filters.into_iter().filter_map(binding).collect())
    }

    fn check_use(&self) -> Result<()> {
        for host in self.host.iter().filter(|&it| it != WILDCARD) {
            ensure!(
                host.parse::<IpAddr>().is_ok(),
                "--host {host} is not one IP address; names and ranges match nobody"
            );
        }
        for (resource, name) in self.resources() {
            let (kind, operations) = (resource.name(), self.operations(Some(resource)));
            ensure!(
                !operations.is_empty(),
                "nothing is asked for {kind} {name}; add --operation, or leave it out"
            );
            for operation in operations.into_iter().flatten() {
                let fits = operations_of(resource).contains(&operation);
                ensure!(
                    fits,
                    "{} is no operation on a {kind}; add the bindings of each resource by themselves",
                    operation.name()
                );
            }
            let is_pattern = name.contains('*') && (self.prefixed || name != WILDCARD);
            let is_list = resource == ResourceType::Topic && name.contains(',');
            ensure!(
                !is_list,
                "no topic can be named {name}; give --topic once for each"
            );
            ensure!(
                !is_pattern || (resource != ResourceType::Topic && !name.ends_with('*')),
                "{name} would match only that very text; write '*' alone, or a prefix with --prefixed"
            );
        }
        for (principal, _) in self.principals().filter(|it| !it.0.starts_with("User:")) {
            output::warn(format_args!(
                "{principal} matches no client of doppel, whose type is always User"
            ));
        }
        Ok(())
    }

    fn resources(&self) -> impl Iterator<Item = (ResourceType, &str)> {
        let named = [
            (ResourceType::Topic, &self.topic),
            (ResourceType::Group, &self.group),
            (ResourceType::TransactionalId, &self.transactional_id),
        ];
        let named = (named.into_iter())
            .flat_map(|(kind, names)| names.iter().map(move |it| (kind, it.as_str())));
        named.chain(
            self.cluster
                .then_some((ResourceType::Cluster, CLUSTER_NAME)),
        )
    }

    fn principals(&self) -> impl Iterator<Item = (&str, Option<Permission>)> {
        let lists = [
            (&self.allow, Some(Permission::Allow)),
            (&self.deny, Some(Permission::Deny)),
            (&self.principal, None),
        ];
        (lists.into_iter())
            .flat_map(|(names, permission)| names.iter().map(move |it| (it.as_str(), permission)))
    }

    fn operations(&self, resource: Option<ResourceType>) -> Vec<Option<Operation>> {
        if !self.producer && !self.consumer {
            return or_any(self.operation.iter().copied());
        }
        let (producing, consuming): (&[_], &[_]) = match resource {
            Some(ResourceType::Topic) => (&[Write, Describe, Create], &[Read, Describe]),
            Some(ResourceType::Group) => (&[], &[Read]),
            Some(ResourceType::TransactionalId) => (&[Write, Describe], &[]),
            _ => (&[], &[]),
        };
        let roles = [(self.producer, producing), (self.consumer, consuming)];
        let of_roles = roles.into_iter().filter(|it| it.0).flat_map(|it| it.1);
        of_roles.chain(&self.operation).copied().map(Some).collect()
    }
}
