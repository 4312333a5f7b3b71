//! `doppel acl`. All of it is plain Kafka protocol.

mod calls;
mod selection;

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use clap::{ArgGroup, Subcommand};
use doppel_cluster::{Acl, PatternFilter, PatternType};
use serde_json::json;

use self::selection::Selection;
use crate::client::Client;
use crate::output::{self, table};
use crate::units::count;

pub const EXAMPLES: &str = "\
Examples:
  doppel acl list
  doppel acl add --allow alice --producer --topic orders
  doppel acl add --allow bob --consumer --topic orders --group billing
  doppel acl remove --allow bob --topic orders";

const RESOURCES: [&str; 4] = ["topic", "group", "transactional_id", "cluster"];
const PRINCIPALS: [&str; 3] = ["allow", "deny", "principal"];

fn one_of(name: &'static str, flags: &[&'static str]) -> ArgGroup {
    ArgGroup::new(name)
        .args(flags)
        .required(true)
        .multiple(true)
}

#[derive(Debug, Subcommand)]
pub enum AclCommand {
    /// Show the bindings. For a resource, it shows the wildcard and the prefixes that cover it too
    #[command(after_help = "\
Examples:
  doppel acl list
  doppel acl list --topic orders
  doppel acl list --principal alice --json")]
    List(Selection),
    /// Add a binding for each principal, resource, operation and host
    #[command(after_help = "\
Examples:
  doppel acl add --allow alice --producer --topic orders --transactional-id ledger
  doppel acl add --allow bob --consumer --topic logs- --group audit- --prefixed
  doppel acl add --deny 'User:*' --operation write --topic '*' --host 10.0.0.7
  doppel acl add --allow operator --operation cluster-action,describe --cluster")]
    #[command(group(one_of("resources", &RESOURCES)), group(one_of("principals", &["allow", "deny"])))]
    #[command(group(one_of("operations", &["operation", "producer", "consumer"])))]
    #[command(mut_arg("principal", |it| it.hide(true).conflicts_with("principals")))]
    Add(Selection),
    /// Remove the bindings that match. What is left out matches anything
    #[command(after_help = "\
Examples:
  doppel acl remove --allow bob --consumer --topic orders --group billing
  doppel acl remove --principal alice --dry-run
  doppel acl remove --topic logs- --prefixed")]
    #[command(group(one_of("anything", &[&RESOURCES[..], &PRINCIPALS].concat())))]
    Remove {
        #[command(flatten)]
        selection: Selection,
        /// Only show what would be removed
        #[arg(long)]
        dry_run: bool,
    },
}

pub async fn run(command: AclCommand, client: &mut Client, json: bool) -> Result<()> {
    let literal = PatternFilter::Only(PatternType::Literal);
    let (acls, done) = match command {
        AclCommand::List(selection) => {
            let found = calls::describe(client, &selection.filters(PatternFilter::Match)).await;
            (found.context("cannot read the ACLs")?, None)
        }
        AclCommand::Add(selection) => {
            let acls = selection.bindings()?;
            calls::create(client, &acls)
                .await
                .context("cannot add the ACLs")?;
            (acls, Some("Added"))
        }
        AclCommand::Remove {
            selection,
            dry_run: true,
        } => {
            let found = calls::describe(client, &selection.filters(literal)).await;
            (found.context("cannot read the ACLs")?, Some("Would remove"))
        }
        AclCommand::Remove { selection, .. } => {
            let removed = calls::delete(client, &selection.filters(literal)).await;
            (removed.context("cannot remove the ACLs")?, Some("Removed"))
        }
    };
    print(&acls, done, json)
}

fn print(acls: &BTreeSet<Acl>, done: Option<&str>, json: bool) -> Result<()> {
    const FIELDS: [&str; 7] = [
        "resourceType",
        "patternType",
        "name",
        "principal",
        "host",
        "operation",
        "permission",
    ];
    const COLUMNS: [&str; 7] = [
        "RESOURCE",
        "PATTERN",
        "NAME",
        "PRINCIPAL",
        "HOST",
        "OPERATION",
        "PERMISSION",
    ];
    let rows = acls.iter().map(|it| {
        [
            it.resource.name(),
            it.pattern.name(),
            &it.name,
            &it.principal,
            &it.host,
            it.operation.name(),
            it.permission.name(),
        ]
    });
    if json {
        let object = |row: [&str; 7]| {
            let fields = FIELDS.into_iter().zip(row);
            serde_json::Map::from_iter(fields.map(|(key, value)| (key.to_owned(), json!(value))))
        };
        return output::print_json(&Vec::from_iter(rows.map(object)));
    }
    if done.is_none() || !acls.is_empty() {
        output::print(table(
            &COLUMNS,
            rows.map(|row| row.map(str::to_owned).to_vec()),
        ))?;
    }
    done.map_or(Ok(()), |done| {
        output::print(format!("{done} {}.", count(acls.len(), "binding")))
    })
}
