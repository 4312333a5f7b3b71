//! `doppel serve`: logging and settings, and then the process is the broker's.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::{Args, ValueEnum};
use doppel_cluster::{NodeSettings, SettingsError};
use doppel_net::printable;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

use crate::args::key_value;
use crate::output;

const DEFAULT_FILTER: &str = "info,openraft=off,glommio=error";

/// Run a node until SIGTERM or SIGINT
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  doppel serve
  doppel serve server.properties --override shards=4
  doppel serve --override http.listener=localhost:9094 --log-format json
  RUST_LOG=debug doppel serve --override listeners=PLAINTEXT://localhost:9192

With no arguments the node listens on localhost:9092 and keeps its data in ./doppel-data.")]
pub struct ServeArgs {
    #[command(flatten)]
    settings: SettingsArgs,
    /// The form of the log on standard error
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    #[arg(env = "DOPPEL_LOG_FORMAT", hide_env_values = true, ignore_case = true)]
    log_format: LogFormat,
}

#[derive(Debug, Args)]
pub struct SettingsArgs {
    /// A properties file of node settings
    pub file: Option<PathBuf>,
    /// A node setting; wins over the file
    #[arg(long = "override", value_name = "KEY=VALUE", value_parser = key_value)]
    overrides: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl SettingsArgs {
    /// Also gives the warnings.
    pub fn load(&self) -> Result<(NodeSettings, Vec<String>)> {
        let overrides = self.overrides.iter();
        let overrides = Vec::from_iter(overrides.map(|(key, value)| format!("{key}={value}")));
        NodeSettings::load(self.file.as_deref(), &overrides).map_err(|error| match &error {
            SettingsError::Read { path, .. } if path.to_string_lossy().contains('=') => {
                // It is not quoted, since the value may be a password.
                anyhow!("the settings file cannot be read, and its name has an = in it; write --override before a setting")
            }
            _ => error.into(),
        })
    }
}

pub fn run(args: ServeArgs) -> Result<()> {
    start_logging(args.log_format)?;
    serve(&args.settings).map_err(|error| {
        // A collector would drop a last line that is not JSON, and with it the cause.
        if args.log_format == LogFormat::Json && tracing::enabled!(tracing::Level::ERROR) {
            tracing::error!("{}", output::one_line(&error));
            return output::Reported.into();
        }
        error
    })
}

fn serve(args: &SettingsArgs) -> Result<()> {
    let (settings, warnings) = args.load()?;
    for warning in warnings {
        tracing::warn!("{}", printable(&warning));
    }
    doppel_broker::serve(settings).map_err(|error| anyhow!("{error}"))
}

fn start_logging(format: LogFormat) -> Result<()> {
    let mut filter = std::env::var("RUST_LOG")
        .ok()
        .filter(|it| !it.trim().is_empty());
    // A word that is no level is taken for a target, so a slip such as `warning` would silence all.
    let slip = filter.take_if(|it| !it.split(',').any(shows_the_node));
    let filter = filter.as_deref().unwrap_or(DEFAULT_FILTER);
    let filter = EnvFilter::try_new(filter).map_err(|error| {
        anyhow!("RUST_LOG={filter:?} is not a log filter ({error}); try RUST_LOG=debug")
    })?;
    let no_colour = std::env::var_os("NO_COLOR").is_some_and(|it| !it.is_empty());
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        // It would report a closed standard error on standard error, and panic.
        .log_internal_errors(false);
    match format {
        LogFormat::Text => log
            .with_ansi(io::stderr().is_terminal() && !no_colour)
            .init(),
        LogFormat::Json => {
            log.json().flatten_event(true).init();
            std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
        }
    }
    if let Some(slip) = slip {
        tracing::warn!(
            "RUST_LOG={slip:?} is ignored, since it names no level; try error, warn, info, debug or off"
        );
    }
    Ok(())
}

/// Whether a part of a filter has a level, or names one of the program's own targets.
fn shows_the_node(directive: &str) -> bool {
    let targets = ["doppel", "openraft", "glommio"];
    directive.contains('=')
        || directive.trim().parse::<LevelFilter>().is_ok()
        || targets.iter().any(|it| directive.trim().starts_with(it))
}
