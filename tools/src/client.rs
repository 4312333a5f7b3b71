//! The cluster that a command talks to, as the shared flags name it.

use anyhow::Result;
use doppel_cluster::{check_command_config, read_properties};
use doppel_net::admin::AdminRequest;
use doppel_net::{ClientOptions, Cluster};
use doppel_runtime::TokioNetwork;

use crate::args::ClusterArgs;
use crate::output;

const DEFAULT_BOOTSTRAP: &str = "localhost:9092";

/// Connects on first use, so that a command's own input is checked first.
pub struct Client {
    bootstrap: String,
    options: ClientOptions,
    cluster: Option<Cluster<TokioNetwork>>,
}

impl Client {
    pub fn at(bootstrap: &str) -> Self {
        Self {
            bootstrap: bootstrap.to_owned(),
            options: ClientOptions::default(),
            cluster: None,
        }
    }

    pub fn new(args: &ClusterArgs) -> Result<Self> {
        if let Some(path) = &args.command_config {
            let warnings = check_command_config(&read_properties(path)?)?;
            warnings.iter().for_each(output::warn);
        }
        // A variable that is set but empty counts as unset.
        let bootstrap = args.bootstrap_server.as_deref().filter(|it| !it.is_empty());
        Ok(Self::at(bootstrap.unwrap_or(DEFAULT_BOOTSTRAP)))
    }

    pub async fn cluster(&mut self) -> Result<&mut Cluster<TokioNetwork>> {
        Ok(match &mut self.cluster {
            Some(cluster) => cluster,
            none => none.insert(Cluster::connect(&self.bootstrap, &self.options, None).await?),
        })
    }

    pub fn options(&self) -> &ClientOptions {
        &self.options
    }

    /// How long a broker may work on a request, so that its own answer beats our time-out.
    pub fn broker_timeout_ms(&self) -> i32 {
        (self.options.request_timeout.as_millis() * 9 / 10) as i32
    }

    pub async fn admin<R: AdminRequest>(&mut self, request: &R) -> Result<R::Response> {
        let timeout = Some(self.options.request_timeout);
        Ok(self
            .cluster()
            .await?
            .any()
            .await?
            .admin(request, timeout)
            .await?)
    }

    /// As [`Self::admin`], waiting for as long as the node takes.
    pub async fn admin_unhurried<R: AdminRequest>(&mut self, request: &R) -> Result<R::Response> {
        Ok(self
            .cluster()
            .await?
            .any()
            .await?
            .admin(request, None)
            .await?)
    }
}
