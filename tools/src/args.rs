//! The top of the argument tree, and the flags that commands share.

pub use doppel_perf::key_value;
use std::ffi::OsString;
use std::path::PathBuf;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::parser::ValueSource;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::{
    acl, bench, cluster, config, demo, doctor, group, log, manual, mirror, placement, serve, topic,
    user,
};

/// A Kafka-protocol broker that mirrors clusters byte for byte
#[derive(Debug, Parser)]
#[command(
    name = "doppel",
    version,
    after_help = "\
Examples:
  doppel demo
  doppel doctor
  doppel serve
  doppel mirror create dr --source kafka-1:9092
  doppel mirror start dr --topics 'orders,payments-.*'
  doppel mirror describe dr

Exit status: 0 done; 1 failed, timed out, or a difference found; 2 wrong usage."
)]
pub struct Cli {
    #[command(flatten)]
    pub cluster: ClusterArgs,
    /// Print the result as JSON
    #[arg(long, global = true, display_order = 102)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Args)]
pub struct ClusterArgs {
    /// Any nodes of the cluster [default: localhost:9092]
    #[arg(
        long,
        global = true,
        display_order = 100,
        value_name = "HOST:PORT[,...]"
    )]
    #[arg(env = "DOPPEL_BOOTSTRAP_SERVER", hide_env_values = true)]
    pub bootstrap_server: Option<String>,
    /// A Kafka client's properties file, for TLS and SASL
    #[arg(long, global = true, display_order = 101, value_name = "FILE")]
    pub command_config: Option<PathBuf>,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    Serve(serve::ServeArgs),
    Demo(demo::DemoArgs),
    Bench(bench::BenchArgs),
    Doctor(doctor::DoctorArgs),
    /// Mirror another cluster's topics, check them, fail over and back
    #[command(subcommand, after_help = mirror::EXAMPLES)]
    Mirror(mirror::MirrorCommand),
    /// Create, inspect, change, delete, write and read topics, on doppel or on Kafka
    #[command(subcommand, after_help = topic::EXAMPLES)]
    Topic(topic::TopicCommand),
    /// Show consumer and share groups with their lag, and move or delete their offsets
    #[command(subcommand, after_help = group::EXAMPLES)]
    Group(group::GroupCommand),
    /// Show and change the settings of brokers, topics and groups, and clients' quotas
    #[command(subcommand, after_help = config::EXAMPLES)]
    Config(config::ConfigCommand),
    /// Show, add and remove ACLs, on doppel or on Kafka
    #[command(subcommand, after_help = acl::EXAMPLES)]
    Acl(acl::AclCommand),
    /// Show, set, delete and import the users that log in with SCRAM
    #[command(subcommand, after_help = user::EXAMPLES)]
    User(user::UserCommand),
    /// Show the nodes, move replicas between them, elect leaders, and change the voters
    #[command(subcommand, after_help = cluster::EXAMPLES)]
    Cluster(cluster::ClusterCommand),
    /// Read log files without a running node
    #[command(subcommand, after_help = log::EXAMPLES)]
    Log(log::LogCommand),
    /// Show which shard has each partition, and move partitions between shards
    #[command(after_help = placement::EXAMPLES)]
    Placement(placement::PlacementArgs),
    Completions(manual::CompletionsArgs),
    Man(manual::ManArgs),
}

/// The shared flags that mean nothing to a command. Its help hides them, and it refuses them.
const IDLE_FLAGS: &[(&str, &[&str])] = &[
    ("serve", &["bootstrap_server", "command_config", "json"]),
    ("demo", &["bootstrap_server", "command_config", "json"]),
    ("bench", &["bootstrap_server", "command_config"]),
    ("doctor", &["bootstrap_server", "command_config"]),
    (
        "completions",
        &["bootstrap_server", "command_config", "json"],
    ),
    ("man", &["bootstrap_server", "command_config", "json"]),
    ("log", &["bootstrap_server", "command_config"]),
];

impl Cli {
    pub fn from_words(
        words: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Result<Self, clap::Error> {
        let mut tree = tree();
        let words = words.into_iter().map(Into::into).collect();
        let words = mirror::kip::respell(&tree, words)
            .map_err(|message| clap::Error::raw(ErrorKind::ArgumentConflict, message + "\n"))?;
        let matches = tree
            .try_get_matches_from_mut(words)
            .map_err(without_setting_value)?;
        let chosen = IDLE_FLAGS
            .iter()
            .find(|(name, _)| matches.subcommand_name() == Some(name));
        if let Some((name, flags)) = chosen
            && let Some(flag) = flags
                .iter()
                .find(|flag| matches.value_source(flag) == Some(ValueSource::CommandLine))
        {
            let flag = flag.replace('_', "-");
            let message = format!("--{flag} does not apply to `doppel {name}`; leave it out");
            return Err(tree.error(ErrorKind::ArgumentConflict, message));
        }
        let cli = Self::from_arg_matches(&matches)?;
        // As from a script's unset variable. The default may be another cluster than it meant.
        if cli.cluster.bootstrap_server.as_deref() == Some("")
            && matches.value_source("bootstrap_server") == Some(ValueSource::CommandLine)
        {
            let message = "--bootstrap-server is empty; give HOST:PORT, or leave it out";
            return Err(tree.error(ErrorKind::InvalidValue, message));
        }
        Ok(cli)
    }
}

pub fn tree() -> clap::Command {
    let mut tree = Cli::command();
    for (name, flags) in IDLE_FLAGS {
        // A command's own argument takes the place of a global one with the same ID.
        let hidden: Vec<_> = tree
            .get_arguments()
            .filter(|arg| flags.contains(&arg.get_id().as_str()))
            .map(|arg| arg.clone().hide(true))
            .collect();
        tree = tree.mut_subcommand(name, |command| command.args(hidden));
    }
    tree
}

/// Clap quotes a word that it refuses, and a mistyped `KEY=VALUE` may hold a password.
fn without_setting_value(mut error: clap::Error) -> clap::Error {
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let word = context(ContextKind::InvalidValue);
    let end_of_key = word.find(|it: char| !it.is_ascii_alphanumeric() && !"._-".contains(it));
    let is_setting = context(ContextKind::InvalidArg).contains("KEY=VALUE");
    if let Some(end) =
        end_of_key.filter(|_| is_setting && error.kind() == ErrorKind::ValueValidation)
    {
        let shown = ContextValue::String(format!("{}...", &word[..end]));
        error.insert(ContextKind::InvalidValue, shown);
    }
    error
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Cli, clap::Error> {
        Cli::from_words(line.split(' '))
    }

    #[test]
    fn the_argument_tree_is_consistent() {
        tree().debug_assert();
    }

    #[test]
    fn shared_flags_stand_before_between_or_after_the_other_arguments() {
        for line in [
            "doppel --json --bootstrap-server a:1 mirror describe dr",
            "doppel mirror --json --bootstrap-server a:1 describe dr",
            "doppel --json mirror describe dr --bootstrap-server a:1",
        ] {
            let cli = parse(line).unwrap();
            assert!(cli.json, "{line}");
            assert_eq!(
                cli.cluster.bootstrap_server.as_deref(),
                Some("a:1"),
                "{line}"
            );
        }
    }

    #[test]
    fn a_shared_flag_that_would_do_nothing_is_wrong_usage() {
        for line in [
            "doppel serve --json",
            "doppel --bootstrap-server a:1 demo",
            "doppel log dump x --command-config y",
        ] {
            let error = parse(line).unwrap_err();
            assert_eq!(error.exit_code(), 2, "{line}");
            assert!(error.to_string().contains("does not apply"), "{error}");
        }
        assert!(parse("doppel log dump x --json").unwrap().json);
    }

    #[test]
    fn an_empty_address_does_not_stand_for_the_default() {
        for line in [
            "doppel mirror stop dr --bootstrap-server ",
            "doppel --bootstrap-server= mirror --stop --mirror dr",
        ] {
            let error = parse(line).unwrap_err();
            assert_eq!(error.exit_code(), 2, "{line}");
            assert!(error.to_string().contains("is empty"), "{error}");
        }
    }

    #[test]
    fn every_command_shows_an_example() {
        fn check(command: &clap::Command) {
            let help = command
                .get_after_help()
                .map(ToString::to_string)
                .unwrap_or_default();
            assert!(
                help.contains("doppel "),
                "{} has no example",
                command.get_name()
            );
            command.get_subcommands().for_each(check);
        }
        check(&tree());
    }

    #[test]
    fn a_setting_is_split_at_its_first_equals_sign() {
        assert_eq!(key_value("a=b=c"), Ok(("a".into(), "b=c".into())));
        assert_eq!(key_value("a="), Ok(("a".into(), String::new())));
        assert!(key_value("a").is_err());
        assert!(key_value("=b").is_err());
    }
}
