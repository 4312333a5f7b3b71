//! `user import`.

use std::io::{IsTerminal, stdin};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use clap::Args;
use doppel_cluster::{Credentials, NameList};
use doppel_net::admin::{ImportOutcome, ImportUsers, ImportedCredential, ImportedUser};
use doppel_runtime::limits::{ALTERED_USERS, USER_DUMP_BYTES};
use serde_json::json;

use super::{dump, password};
use crate::client::Client;
use crate::output::{self, table};
use crate::units::count;

/// Take over users' salted credentials, as Kafka's tools print them, so that their passwords stay
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  kafka-dump-log.sh --cluster-metadata-decoder --files \"$(ls -m __cluster_metadata-0/*.{checkpoint,log} | tr -d ' \\n')\" > dump.txt
  doppel user import dump.txt --dry-run
  kafka-configs.sh --zookeeper zk:2181 --describe --entity-type users | doppel user import
  zookeeper-shell.sh zk:2181 get /config/users/alice | doppel user import --name alice")]
pub struct ImportArgs {
    /// The tool's output [default: standard input]
    file: Option<PathBuf>,
    /// Only these users: names or regular expressions, split at commas
    #[arg(long, value_name = "LIST", value_parser = NameList::parse)]
    users: Option<NameList>,
    /// Whose the credentials are, where the output does not say
    #[arg(long, value_name = "USER")]
    name: Option<String>,
    /// Overwrite the users that have other credentials here
    #[arg(long)]
    replace: bool,
    /// Only show what would be done
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(client: &mut Client, args: ImportArgs, json: bool) -> Result<()> {
    ensure!(
        args.file.is_some() || !stdin().is_terminal(),
        "name a file, or pipe a tool's output in"
    );
    let remedy = "pass it through grep -E 'SCRAM|^Dumping|^Snapshot' first";
    let text = password::text_of(args.file.as_deref(), USER_DUMP_BYTES, remedy)?;
    let mut users = dump::read(&text, args.name.as_deref())?;
    if let Some(list) = &args.users {
        for name in list.names() {
            ensure!(users.contains_key(name), "the input has no user {name}");
        }
        users.retain(|name, _| list.matches(name));
        ensure!(!users.is_empty(), "--users matches no user of the input");
    }
    let (users, mut outcomes) = (Vec::from_iter(users.into_iter().map(user)), Vec::new());
    for some in users.chunks(ALTERED_USERS) {
        let request = ImportUsers {
            users: some.to_vec(),
            replace: args.replace,
            dry_run: args.dry_run,
        };
        let answer = client.admin(&request).await;
        let done = outcomes.len();
        outcomes.extend(
            answer.with_context(|| format!("the import stopped after {}", count(done, "user")))?,
        );
    }
    let kept = outcomes
        .iter()
        .filter(|&&it| it == ImportOutcome::Kept)
        .count();
    if kept > 0 {
        output::warn(format_args!(
            "kept the credentials of {}, which differ here; --replace overwrites them",
            count(kept, "user")
        ));
    }
    if args.dry_run {
        output::note("This is a dry run, and nothing has changed.");
    }
    let results = (users.iter().zip(outcomes)).map(|(user, outcome)| {
        (
            &user.name,
            Vec::from_iter(user.credentials.keys().cloned()),
            outcome,
        )
    });
    if json {
        let objects =
            results.map(|it| json!({ "name": it.0, "mechanisms": it.1, "outcome": it.2 }));
        return output::print_json(&Vec::from_iter(objects));
    }
    let rows = results.map(|it| {
        vec![
            it.0.clone(),
            it.1.join(","),
            format!("{:?}", it.2).to_lowercase(),
        ]
    });
    output::print(table(&["USER", "MECHANISMS", "OUTCOME"], rows))
}

fn user((name, credentials): (String, Credentials)) -> ImportedUser {
    let credentials = credentials.into_iter().map(|(hash, it)| {
        let credential = ImportedCredential {
            salt: BASE64_STANDARD.encode(it.salt),
            stored_key: BASE64_STANDARD.encode(it.stored_key),
            server_key: BASE64_STANDARD.encode(it.server_key),
            iterations: it.iterations,
        };
        (hash.name().to_owned(), credential)
    });
    ImportedUser {
        name,
        credentials: credentials.collect(),
    }
}
