//! `doppel user`. All but `import` is plain Kafka protocol.

mod calls;
mod dump;
mod import;
mod password;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::NonEmptyStringValueParser;
use clap::{Subcommand, value_parser};
use doppel_net::printable;
use doppel_security::scram::{Hash, ITERATIONS};
use serde_json::json;

use crate::client::Client;
use crate::output::{self, table};

pub const EXAMPLES: &str = "\
Examples:
  doppel user list
  doppel user set alice
  doppel user delete alice
  doppel user import users.txt";

const ALLOWED_ITERATIONS: std::ops::RangeInclusive<i64> =
    *ITERATIONS.start() as i64..=*ITERATIONS.end() as i64;

#[derive(Debug, Subcommand)]
pub enum UserCommand {
    /// Show each user's mechanisms
    #[command(after_help = "Examples:\n  doppel user list\n  doppel user list --json")]
    List,
    /// Create a user, or change its password. It comes from a prompt, standard input or a file
    #[command(after_help = "\
Examples:
  doppel user set alice
  doppel user set alice --mechanism SCRAM-SHA-512 --password-file /run/secrets/alice
  pass show kafka/alice | doppel user set alice")]
    Set {
        /// The user, without `User:`
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        name: String,
        /// Only SCRAM-SHA-256 or SCRAM-SHA-512, and not both
        #[arg(long, value_parser = mechanism)]
        mechanism: Option<Hash>,
        /// How often the password is hashed, which a client does at each login
        #[arg(long, value_name = "N", default_value_t = *ITERATIONS.start())]
        #[arg(value_parser = value_parser!(u32).range(ALLOWED_ITERATIONS))]
        iterations: u32,
        /// A file that holds the password, on one line
        #[arg(long, value_name = "FILE")]
        password_file: Option<PathBuf>,
    },
    /// Delete a user's credentials. Its ACLs and its open connections stay
    #[command(after_help = "\
Examples:
  doppel user delete alice
  doppel user delete alice --mechanism SCRAM-SHA-256")]
    Delete {
        /// The user, without `User:`
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        name: String,
        /// Only SCRAM-SHA-256 or SCRAM-SHA-512, and not both
        #[arg(long, value_parser = mechanism)]
        mechanism: Option<Hash>,
    },
    Import(import::ImportArgs),
}

fn mechanism(text: &str) -> Result<Hash, &'static str> {
    Hash::named(text).ok_or("write SCRAM-SHA-256 or SCRAM-SHA-512")
}

pub async fn run(command: UserCommand, client: &mut Client, json: bool) -> Result<()> {
    match command {
        UserCommand::List => list(client, json).await,
        UserCommand::Set {
            name,
            mechanism,
            iterations,
            password_file,
        } => {
            if name.starts_with("User:") {
                output::warn(format_args!("an ACL must name this user as User:{name}"));
            }
            let password = password::read(password_file.as_deref(), &name)?;
            let hashes = mechanism.map_or(Hash::ALL.to_vec(), |it| vec![it]);
            for &hash in &hashes {
                let set = calls::set(client, &name, hash, &password, iterations).await;
                set.with_context(|| format!("cannot set {} of user {name}", hash.name()))?;
            }
            // It takes another right to ask, so a refusal is no failure.
            if mechanism.is_some()
                && let Ok(users) = calls::describe(client, Some(&name)).await
                && let Some(other) = users.values().flatten().find(|it| Some(*it.0) != mechanism)
            {
                output::warn(format_args!(
                    "user {name} keeps its old password for {}",
                    other.0.name()
                ));
            }
            report("Set", &name, &hashes, json)
        }
        UserCommand::Delete { name, mechanism } => {
            let mut deleted = Vec::new();
            for hash in mechanism.map_or(Hash::ALL.to_vec(), |it| vec![it]) {
                let existed = calls::delete(client, &name, hash).await;
                let existed = existed.with_context(|| format!("cannot delete user {name}"))?;
                deleted.extend(existed.then_some(hash));
            }
            report("Deleted", &name, &deleted, json)
        }
        UserCommand::Import(args) => import::run(client, args, json).await,
    }
}

async fn list(client: &mut Client, json: bool) -> Result<()> {
    let users = calls::describe(client, None)
        .await
        .context("cannot read the users")?;
    let all = (users.iter()).flat_map(|(name, held)| {
        held.iter()
            .map(move |(hash, iterations)| (name, hash.name(), iterations))
    });
    if json {
        let objects = all.map(|it| json!({ "name": it.0, "mechanism": it.1, "iterations": it.2 }));
        return output::print_json(&Vec::from_iter(objects));
    }
    let rows = all.map(|it| vec![it.0.clone(), it.1.to_owned(), it.2.to_string()]);
    output::print(table(&["USER", "MECHANISM", "ITERATIONS"], rows))
}

fn report(done: &str, name: &str, hashes: &[Hash], json: bool) -> Result<()> {
    let mechanisms = Vec::from_iter(hashes.iter().map(|it| it.name()));
    if json {
        return output::print_json(&json!({ "name": name, "mechanisms": mechanisms }));
    }
    output::print(match (printable(name), mechanisms.join(" and ")) {
        (name, none) if none.is_empty() => format!("User {name} has no such credential."),
        (name, mechanisms) => format!("{done} {mechanisms} of user {name}."),
    })
}
